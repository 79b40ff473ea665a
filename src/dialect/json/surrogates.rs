//! Makes a provider's or a caller's JSON fit to be read as text.
//!
//! JSON writes an emoji as two escapes. A server that cuts its text between them sends half a character,
//! which no Rust string can hold. In a stream the other half comes with a later event, and they are joined.

use std::borrow::Cow;

use regex::Captures;

use super::structure::nests_too_deep;
use super::view::{Fields, without_special_floats};
use crate::util::text::pattern;

#[derive(Default)]
pub(crate) struct Surrogates {
    /// The escape that a string of an earlier event ended with.
    first_half: Option<String>,
}

impl Surrogates {
    /// Mends a surrogate pair that is split across two events. A first half that ends a string is held back,
    /// and put before the second half when that comes.
    pub(crate) fn join<'a>(&mut self, json: &'a str) -> Cow<'a, str> {
        let mut earlier = None;
        let mut held = None;
        let mended = replace_halves(json, |half, range| {
            let is_first = matches!(half.as_bytes()[3], b'8' | b'9' | b'a' | b'b' | b'A' | b'B');
            if is_first && json[range.end..].starts_with('"') {
                held = Some(half.to_owned());
                return Some(String::new());
            }
            if is_first || !json[..range.start].ends_with('"') {
                return None;
            }
            // Relays repeat a delta under two names, and each copy needs the first half.
            let first = earlier
                .get_or_insert_with(|| self.first_half.take())
                .as_ref()?;
            Some(format!("{first}{half}"))
        });
        if held.is_some() {
            self.first_half = held;
        }
        mended
    }
}

/// Replaces each half that stands alone with U+FFFD.
pub(crate) fn without_halves(json: &str) -> Cow<'_, str> {
    replace_halves(json, |_, _| None)
}

fn replace_halves(
    json: &str,
    mut replace: impl FnMut(&str, std::ops::Range<usize>) -> Option<String>,
) -> Cow<'_, str> {
    // Prose has many escapes, and seldom one of this kind.
    if !pattern!(r"\\u[dD][89a-fA-F]").is_match(json) {
        return json.into();
    }
    let escapes = pattern!(
        r"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?<half>\\ud[89a-f][0-9a-f]{2})"
    );
    escapes.replace_all(json, |found: &Captures<'_>| match found.name("half") {
        Some(half) => replace(half.as_str(), half.range()).unwrap_or_else(|| r"\ufffd".to_owned()),
        None => found[0].to_owned(),
    })
}

/// Reads an object, even with the `NaN` and `Infinity` that Python writes. `None` if it is no object.
pub(crate) fn with_object<T>(text: &str, read: impl FnOnce(&Fields<'_>) -> T) -> Option<T> {
    let text = text.trim_start_matches('\u{feff}').trim_ascii_start();
    if !text.starts_with('{') || nests_too_deep(text.as_bytes()) {
        return None;
    }
    Some(match Fields::parse(text) {
        Ok(fields) => read(&fields),
        Err(_) => read(&Fields::parse(&without_special_floats(text)).ok()?),
    })
}
