//! Cuts the middle out of long tool results, and says so in its place.

use serde_json::value::RawValue;

use crate::dialect::json::structure::each_text;
use crate::dialect::request::turns::{Turn, is_tools_text, structured_results};

const MARK: &str = "\n[... part of this result was left out, to fit the context window ...]\n";

pub(super) fn shorten_results(turns: &mut [Turn], longest: usize) {
    for turn in turns.iter_mut().filter(|turn| turn.get().len() > longest) {
        replace_parts(turn, |turn| shortened_texts(turn, longest));
        replace_parts(turn, |turn| shortened_structures(turn, longest));
    }
}

/// A part of a turn's JSON, and what takes its place.
type Replacement<'a> = (&'a str, String);

/// `find` gives the parts in order.
fn replace_parts(turn: &mut Turn, find: impl FnOnce(&RawValue) -> Vec<Replacement<'_>>) {
    let replacements = find(turn);
    if replacements.is_empty() {
        return;
    }
    let json = turn.get();
    let mut written = String::new();
    let mut copied = 0;
    for (part, replacement) in replacements {
        let start = part.as_ptr().addr() - json.as_ptr().addr();
        written.push_str(&json[copied..start]);
        written.push_str(&replacement);
        copied = start + part.len();
    }
    if let Ok(shorter) = RawValue::from_string(written + &json[copied..]) {
        *turn = shorter;
    }
}

fn shortened_texts(turn: &RawValue, longest: usize) -> Vec<Replacement<'_>> {
    let mut replacements = Vec::new();
    each_text(turn.get().as_bytes(), |text| {
        if text.raw.len() > longest + MARK.len()
            && is_tools_text(turn, text.path)
            && let Ok(escaped) = str::from_utf8(text.raw)
        {
            replacements.push((escaped, ends_of(escaped, longest / 2)));
        }
    });
    replacements
}

/// A result of many small values has no long text to cut, so it is written as one text, and that is cut.
fn shortened_structures(turn: &RawValue, longest: usize) -> Vec<Replacement<'_>> {
    let mut replacements = Vec::new();
    for result in structured_results(turn) {
        if result.raw().len() > 2 * (longest + MARK.len()) {
            let quoted = serde_json::Value::from(result.raw()).to_string();
            let text = ends_of(&quoted[1..quoted.len() - 1], longest / 2);
            replacements.push((result.raw(), format!(r#"{{"result":"{text}"}}"#)));
        }
    }
    replacements
}

/// The first and the last `bytes` or so of a string that still has its escapes.
fn ends_of(escaped: &str, bytes: usize) -> String {
    let mut head_end = 0;
    let mut tail_start = 0;
    while tail_start < escaped.len() - bytes {
        if tail_start <= bytes {
            head_end = tail_start;
        }
        tail_start += first_character_length(&escaped[tail_start..]);
    }
    format!(
        "{}{}{}",
        &escaped[..head_end],
        MARK.replace('\n', "\\n"),
        &escaped[tail_start..]
    )
}

fn first_character_length(escaped: &str) -> usize {
    match escaped.as_bytes() {
        // The two escapes of an emoji stay together.
        [
            b'\\',
            b'u',
            b'd' | b'D',
            b'8'..=b'9' | b'a'..=b'b' | b'A'..=b'B',
            _,
            _,
            b'\\',
            b'u',
            ..,
        ] => 12,
        [b'\\', b'u', ..] => 6,
        [b'\\', ..] => 2,
        _ => escaped.chars().next().map_or(1, char::len_utf8),
    }
}
