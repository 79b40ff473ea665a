//! Cuts the middle out of long tool results, and says so in its place.

use serde_json::value::RawValue;

use crate::dialect::structure::each_text;
use crate::dialect::turns::{Turn, is_tools_text};

const MARK: &str = "\n[... part of this result was left out, to fit the context window ...]\n";

pub(super) fn shorten_results(turns: &mut [Turn], longest: usize) {
    for turn in turns.iter_mut().filter(|turn| turn.get().len() > longest) {
        if let Some(shorter) = shortened(turn, longest) {
            *turn = shorter;
        }
    }
}

fn shortened(turn: &RawValue, longest: usize) -> Option<Turn> {
    let json = turn.get();
    let mut written = String::new();
    let mut copied = 0;
    each_text(json.as_bytes(), |text| {
        if text.raw.len() <= longest + MARK.len() || !is_tools_text(turn, text.path) {
            return;
        }
        let start = text.raw.as_ptr().addr() - json.as_ptr().addr();
        written.push_str(&json[copied..start]);
        written.push_str(&ends_of(&json[start..start + text.raw.len()], longest / 2));
        copied = start + text.raw.len();
    });
    if copied == 0 {
        return None;
    }
    RawValue::from_string(written + &json[copied..]).ok()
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
