//! Recognises events that differ from an earlier one only in their piece of text.
//!
//! Most of a stream is such events, and comparing bytes is much quicker than reading JSON. A pattern is one event
//! as it came, with gaps where its text, its padding and its counters stood. An event that matches has the same
//! fields with the same other values, so it says what the first one said.

use std::ops::Range;

use super::structure::{each_text, end_of_string};

/// Keys whose strings are a piece of the answer.
const TEXT_KEYS: [&[u8]; 9] = [
    b"content",
    b"text",
    b"delta",
    b"arguments",
    b"input",
    b"partial_json",
    b"thinking",
    b"reasoning",
    b"reasoning_content",
];
/// OpenAI and Bedrock pad each event to hide its length.
const PADDING_KEYS: [&[u8]; 2] = [b"obfuscation", b"p"];
const COUNTER_KEYS: [&[u8]; 2] = [b"\"sequence_number\":", b"\"created\":"];
/// A longer event is not worth keeping.
const MAX_BYTES: usize = 2_048;
const MAX_IN_VAIN: u8 = 4;

/// Makes patterns for one stream. Some servers put log probabilities or a running count in every event, so it stops
/// once [`MAX_IN_VAIN`] in a row have matched nothing.
#[derive(Default)]
pub(crate) struct PatternMaker {
    in_vain: u8,
}

impl PatternMaker {
    /// `event` has its framing. The result is `None` too if it holds no text.
    pub(crate) fn make(&mut self, event: &[u8]) -> Option<Pattern> {
        if self.in_vain == MAX_IN_VAIN {
            return None;
        }
        self.in_vain += 1;
        Pattern::of(event)
    }

    pub(crate) fn note_match(&mut self) {
        self.in_vain = 0;
    }
}

pub(crate) struct Pattern {
    event: Vec<u8>,
    /// In order.
    gaps: Vec<(Range<usize>, Gap)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Gap {
    Text,
    Padding,
    Digits,
}

pub(crate) struct Match {
    /// The event's length.
    pub length: usize,
    /// Where its text stands, without the quotation marks. Of several it is the shortest, since some servers repeat
    /// the whole message so far beside each new piece.
    pub text: Range<usize>,
}

impl Pattern {
    fn of(event: &[u8]) -> Option<Self> {
        if event.len() > MAX_BYTES {
            return None;
        }
        let mut gaps = Vec::new();
        each_text(event, |text| {
            let start = text.raw.as_ptr().addr() - event.as_ptr().addr();
            let place = start..start + text.raw.len();
            match text.path.last() {
                Some(key) if TEXT_KEYS.contains(key) && !place.is_empty() => {
                    gaps.push((place, Gap::Text))
                }
                Some(key) if PADDING_KEYS.contains(key) => gaps.push((place, Gap::Padding)),
                _ => {}
            }
        });
        gaps.iter().find(|(_, gap)| *gap == Gap::Text)?;
        for key in COUNTER_KEYS {
            let start = memchr::memmem::find(event, key).map(|at| at + key.len());
            gaps.extend(start.map(|start| (start..start + digits(&event[start..]), Gap::Digits)));
        }
        gaps.sort_by_key(|(place, _)| place.start);
        let are_apart = gaps.is_sorted_by(|(earlier, _), (later, _)| earlier.end < later.start);
        are_apart.then(|| Self {
            event: event.to_vec(),
            gaps,
        })
    }

    pub(crate) fn has_one_text(&self) -> bool {
        self.gaps
            .iter()
            .filter(|(_, gap)| *gap == Gap::Text)
            .count()
            == 1
    }

    /// Matches the event that `bytes` begin with.
    pub(crate) fn find(&self, bytes: &[u8]) -> Option<Match> {
        let mut rest = bytes;
        let mut compared = 0;
        let mut text = 0..0;
        for (place, gap) in &self.gaps {
            rest = rest.strip_prefix(&self.event[compared..place.start])?;
            let length = match gap {
                Gap::Text => string_length(rest).filter(|&length| length > 0)?,
                Gap::Padding => string_length(rest)?,
                Gap::Digits => digits(rest),
            };
            if *gap == Gap::Text && (text.is_empty() || length < text.len()) {
                let start = bytes.len() - rest.len();
                text = start..start + length;
            }
            rest = &rest[length..];
            compared = place.end;
        }
        rest = rest.strip_prefix(&self.event[compared..])?;
        Some(Match {
            length: bytes.len() - rest.len(),
            text,
        })
    }
}

fn digits(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count()
}

/// How far it is to the end of the string that `bytes` are in. `None` if a line ends first.
fn string_length(bytes: &[u8]) -> Option<usize> {
    let length = end_of_string(bytes);
    let ends_line = memchr::memchr2(b'\n', b'\r', &bytes[..length]).is_some();
    (length < bytes.len() && !ends_line).then_some(length)
}
