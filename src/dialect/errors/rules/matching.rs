//! Finds a phrase of the rule tables in a message.

/// The most bytes that one `*` stands for.
const MAX_GAP: usize = 48;

/// Whether `text` holds `phrase` as whole words. A `*` stands for a few words of the same clause,
/// or for the rest of a word.
pub(crate) fn holds_phrase(text: &str, phrase: &str) -> bool {
    let opening = phrase.split('*').next().unwrap_or(phrase);
    if !text.contains(opening) {
        return false;
    }
    let text = text.as_bytes();
    let phrase = phrase.as_bytes();
    memchr::memmem::find_iter(text, opening)
        .any(|start| is_boundary(text, start) && matches_at(text, start, phrase))
}

fn matches_at(text: &[u8], start: usize, phrase: &[u8]) -> bool {
    let star = phrase.iter().position(|&byte| byte == b'*');
    let literal = &phrase[..star.unwrap_or(phrase.len())];
    if !text[start..].starts_with(literal) {
        return false;
    }
    let end = start + literal.len();
    let Some(star) = star else {
        return is_boundary(text, end);
    };
    for resume in end..=text.len().min(end + MAX_GAP) {
        if matches_at(text, resume, &phrase[star + 1..]) {
            return true;
        }
        if matches!(text[resume..], [b'.' | b',' | b':' | b';', b' ', ..]) {
            break;
        }
    }
    false
}

/// False in the middle of an ASCII word. Scripts that have no spaces have a boundary everywhere.
fn is_boundary(text: &[u8], at: usize) -> bool {
    let is_word =
        |byte: Option<&u8>| byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    !(is_word(text[..at].last()) && is_word(text.get(at)))
}

#[cfg(test)]
mod tests {
    use super::holds_phrase;

    #[test]
    fn a_phrase_is_whole_words() {
        assert!(holds_phrase("over 3 rpm.", "rpm"));
        assert!(!holds_phrase("the rpms package", "rpm"));
        assert!(!holds_phrase("check_rpm failed", "rpm"));
        assert!(holds_phrase("账户余额不足", "余额不足"));
    }

    #[test]
    fn a_star_stays_within_its_clause() {
        assert!(holds_phrase(
            "model gpt-4.1 is not found",
            "model * not found"
        ));
        assert!(holds_phrase("rate limited", "rate limit*"));
        assert!(!holds_phrase(
            "model is fine. file not found",
            "model * not found"
        ));
    }
}
