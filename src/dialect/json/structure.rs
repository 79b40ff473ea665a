//! Finds the structure of JSON from its brackets and quotation marks alone.
//!
//! Nothing is checked or decoded here, so it is several times quicker than serde. serde checks a body once, and
//! every later look at its parts comes this way.

/// No reader follows JSON deeper than this. Real answers nest a dozen levels, and schemas a few dozen.
pub(crate) const MAX_DEPTH: usize = 256;

/// The items of a valid list. For a valid object, its keys and values in turns.
pub(crate) struct Parts<'a> {
    /// From the next part on, or from the closing bracket.
    rest: &'a str,
}

impl<'a> Parts<'a> {
    /// Of the list or the object that `json` begins with.
    pub(crate) fn of(json: &'a str) -> Self {
        Self { rest: &json[1..] }
    }

    /// The first byte of the next part, if there is one.
    pub(crate) fn peek(&mut self) -> Option<u8> {
        let is_between = |byte: u8| byte == b',' || byte == b':' || byte.is_ascii_whitespace();
        let start = self.rest.bytes().position(|byte| !is_between(byte))?;
        self.rest = &self.rest[start..];
        Some(self.rest.as_bytes()[0]).filter(|byte| !matches!(byte, b'}' | b']'))
    }

    /// Takes the list or the object that [`peek`](Self::peek) has shown, and lets `read` go through its parts on the
    /// way. That saves passing over it twice.
    pub(crate) fn take_reading<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> (&'a str, T) {
        let mut inner = Self::of(self.rest);
        let found = read(&mut inner);
        inner.by_ref().for_each(drop);
        let with_closing_bracket = self.rest.len() - inner.rest.len() + 1;
        (self.take_bytes(with_closing_bracket), found)
    }

    fn take_bytes(&mut self, length: usize) -> &'a str {
        let (part, rest) = self.rest.split_at(length.min(self.rest.len()));
        self.rest = rest;
        part
    }
}

impl<'a> Iterator for Parts<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let first = self.peek()?;
        let json = self.rest.as_bytes();
        let is_in_word =
            |byte: &&u8| !matches!(byte, b',' | b'}' | b']') && !byte.is_ascii_whitespace();
        let length = match first {
            b'"' => end_of_string(&json[1..]) + 2,
            b'{' | b'[' => length_of_container(json),
            _ => json.iter().take_while(is_in_word).count(),
        };
        Some(self.take_bytes(length))
    }
}

fn length_of_container(json: &[u8]) -> usize {
    let mut length = 1;
    let mut depth = 1_usize;
    while depth > 0 && length < json.len() {
        match json[length] {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => length += end_of_string(&json[length + 1..]) + 1,
            _ => {}
        }
        length += 1;
    }
    length
}

/// Where the string that `text` is inside has its closing quotation mark. If it has none, the end of `text`.
pub(crate) fn end_of_string(text: &[u8]) -> usize {
    let is_escaped = |at: usize| {
        let backslashes = text[..at].iter().rev().take_while(|&&byte| byte == b'\\');
        backslashes.count() % 2 == 1
    };
    memchr::memchr_iter(b'"', text)
        .find(|&at| !is_escaped(at))
        .unwrap_or(text.len())
}

/// Whether lists and objects nest past [`MAX_DEPTH`].
pub(crate) fn nests_too_deep(json: &[u8]) -> bool {
    // Most bodies have too few brackets to need a closer look.
    if memchr::memchr2_iter(b'{', b'[', json)
        .nth(MAX_DEPTH)
        .is_none()
    {
        return false;
    }
    let mut depth = 0_usize;
    Tokens(json).any(|token| {
        match token {
            Token::Open(_) => depth += 1,
            Token::Close => depth = depth.saturating_sub(1),
            Token::Key(_) | Token::Text(_) => {}
        }
        depth > MAX_DEPTH
    })
}

/// A string that is a value somewhere in a document.
pub(crate) struct Text<'a, 'p> {
    /// Its escapes are left in.
    pub raw: &'a [u8],
    /// The keys that lead to it, outermost first. Lists add none.
    pub path: &'p [&'a [u8]],
}

/// Visits every string value, in one pass and without recursion. Broken JSON is visited as far as it
/// makes sense, and a string deeper than [`MAX_DEPTH`] has the path of its ancestor at that depth.
pub(crate) fn each_text<'a>(json: &'a [u8], mut visit: impl FnMut(Text<'a, '_>)) {
    let mut path: Vec<&[u8]> = Vec::new();
    // For each open bracket, whether it is an object's, which has a key on the path.
    let mut is_object: Vec<bool> = Vec::new();
    let mut beyond_limit = 0_usize;
    for token in Tokens(json) {
        match token {
            Token::Open(_) if is_object.len() == MAX_DEPTH => beyond_limit += 1,
            Token::Open(bracket) => {
                is_object.push(bracket == b'{');
                if bracket == b'{' {
                    path.push(b"");
                }
            }
            Token::Close if beyond_limit > 0 => beyond_limit -= 1,
            Token::Close => {
                if is_object.pop() == Some(true) {
                    path.pop();
                }
            }
            Token::Key(key) => {
                if let Some(last) = path.last_mut().filter(|_| beyond_limit == 0) {
                    *last = key;
                }
            }
            Token::Text(raw) => visit(Text { raw, path: &path }),
        }
    }
}

/// The parts of JSON that give it its structure.
enum Token<'a> {
    Open(u8),
    Close,
    Key(&'a [u8]),
    Text(&'a [u8]),
}

struct Tokens<'a>(&'a [u8]);

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let start = self
            .0
            .iter()
            .position(|byte| matches!(byte, b'{' | b'[' | b'}' | b']' | b'"'))?;
        let first = self.0[start];
        self.0 = &self.0[start + 1..];
        Some(match first {
            b'{' | b'[' => Token::Open(first),
            b'}' | b']' => Token::Close,
            _ => self.string(),
        })
    }
}

impl<'a> Tokens<'a> {
    /// Takes a string whose opening quotation mark is already taken.
    fn string(&mut self) -> Token<'a> {
        let end = end_of_string(self.0);
        let text = &self.0[..end];
        self.0 = self.0.get(end + 1..).unwrap_or_default().trim_ascii_start();
        if self.0.starts_with(b":") {
            Token::Key(text)
        } else {
            Token::Text(text)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_taken_whole_however_much_of_it_is_read() {
        for read in 0..4 {
            let mut parts = Parts::of(r#"[ [1, {"a":"]"} ] ,2]"#);
            assert_eq!(parts.peek(), Some(b'['));
            let (part, count) = parts.take_reading(|inner| inner.take(read).count());
            assert_eq!((part, count), (r#"[1, {"a":"]"} ]"#, read.min(2)));
            assert!(parts.eq(["2"]));
        }
    }

    #[test]
    fn strings_hide_their_brackets_and_quotation_marks() {
        let items = [
            r#""a\\""#,
            r#""]\"},""#,
            r#"{"k]":[1, {"é":"}"}]}"#,
            "[]",
            "-1.5e3",
            r#""""#,
            "null",
        ];
        for gap in [",", " ,\r\n\t"] {
            let list = format!("[ {} ]", items.join(gap));
            assert!(Parts::of(&list).eq(items));
        }
        assert!(Parts::of(r#"{"a" : 1,"b":true}"#).eq([r#""a""#, "1", r#""b""#, "true"]));
    }
}
