//! Small helpers for reading text.

use http::HeaderMap;
use http::header::AsHeaderName;

/// A header's value, if it is text.
pub(crate) fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

/// A regular expression that is compiled on first use.
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new($source).expect("the pattern is a valid constant")
        });
        &*PATTERN
    }};
}
pub(crate) use pattern;

/// What lies between the line breaks.
pub(crate) fn lines_of(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = memchr::memchr2_iter(b'\n', b'\r', text).chain([text.len()]);
    let mut start = 0;
    ends.map(move |end| {
        let line = &text[start..end];
        start = end + 1;
        line
    })
}

/// A regular expression over bytes, which is compiled once.
macro_rules! bytes_pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::bytes::Regex> = std::sync::LazyLock::new(|| {
            regex::bytes::Regex::new($source).expect("the pattern is a valid constant")
        });
        &*PATTERN
    }};
}

pub(crate) use bytes_pattern;

/// Sixteen random hexadecimal digits.
pub(crate) fn unique_id() -> String {
    // `fastrand` seeds itself from the clock, so two processes could draw the same id from it.
    let unique =
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
    format!("{unique:016x}")
}
