//! Finds the passages of an error that repeat the request's prompt.
//!
//! A provider echoes a prompt as JSON, as a Python string or as plain text, and relays escape it again.
//! So both sides are first cut down to a skeleton, which is the same in all those spellings: escapes
//! are decoded, and white space and backslashes are left out. A passage is an echo if its skeleton is
//! also in the prompt's. The prompt is cut into short pieces, and only around those that the error has too is it
//! compared closely.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use crate::dialect::json::structure;
use crate::dialect::json::structure::Text;

/// The shortest passage that counts as an echo, in bytes of skeleton: about four words.
const PASSAGE: usize = 20;
/// A text is searched for in pieces of half a passage. However a passage is placed, it then holds at least
/// one whole piece.
const PIECE: usize = PASSAGE / 2;
/// A whole prompt counts from this length. Shorter ones would match the provider's own words.
const SHORTEST_PROMPT: usize = 7;

/// Fields under which even a short string is the user's, the model's or a tool's.
const PROMPT_FIELDS: [&str; 14] = [
    "content",
    "contents",
    "text",
    "prompt",
    "input",
    "inputs",
    "system",
    "instructions",
    "arguments",
    "args",
    "query",
    "documents",
    "output",
    "thinking",
];
/// Fields that name things, which an error must be able to quote.
const LABEL_FIELDS: [&str; 14] = [
    "model",
    "type",
    "role",
    "name",
    "id",
    "call_id",
    "tool_call_id",
    "tool_use_id",
    "previous_response_id",
    "file_id",
    "status",
    "media_type",
    "mimeType",
    "detail",
];

/// For each byte of `message`, whether it is part of an echo of the request's body.
pub(crate) fn find(message: &[u8], request: &[u8]) -> Vec<bool> {
    let mut search = Search::new(message);
    if request.trim_ascii_start().starts_with(b"{") {
        structure::each_text(request, |text| search.visit(&text));
    } else {
        search.look_for(request, false);
    }
    search.finish(message.len())
}

struct Search {
    /// The message's skeleton, and for each byte of that, where it came from in the message.
    skeleton: Vec<u8>,
    origins: Vec<Range<usize>>,
    /// Every passage of the skeleton, and whether the prompt has it too.
    passages: HashMap<[u8; PASSAGE], bool>,
    pieces: HashSet<[u8; PIECE]>,
    is_echo: Vec<bool>,
    /// The skeleton of the string at hand.
    prompt: Vec<u8>,
}

impl Search {
    fn new(message: &[u8]) -> Self {
        let mut skeleton = Vec::new();
        let mut origins = Vec::new();
        each_significant_byte(message, |byte, origin| {
            skeleton.push(byte);
            origins.push(origin);
        });
        let passages = skeleton
            .array_windows()
            .map(|passage| (*passage, false))
            .collect();
        Self {
            is_echo: vec![false; skeleton.len()],
            pieces: skeleton.array_windows().copied().collect(),
            skeleton,
            origins,
            passages,
            prompt: Vec::new(),
        }
    }

    fn visit(&mut self, text: &Text<'_, '_>) {
        let is_among =
            |key: &[u8], fields: &[&str]| fields.iter().any(|field| field.as_bytes() == key);
        // The fields of a tool's arguments can have any name.
        let is_argument = text
            .path
            .iter()
            .skip(1)
            .any(|key| is_among(key, &["input", "args", "response", "json"]));
        if is_argument
            || !text
                .path
                .last()
                .is_some_and(|key| is_among(key, &LABEL_FIELDS))
        {
            self.look_for(
                text.raw,
                text.path.iter().any(|key| is_among(key, &PROMPT_FIELDS)),
            );
        }
    }

    fn look_for(&mut self, text: &[u8], counts_if_short: bool) {
        self.prompt.clear();
        each_significant_byte(text, |byte, _| self.prompt.push(byte));
        let (pieces, _) = self.prompt.as_chunks::<PIECE>();
        for index in (0..pieces.len()).filter(|&index| self.pieces.contains(&pieces[index])) {
            let start = index.saturating_sub(1) * PIECE;
            let end = self.prompt.len().min((index + 2) * PIECE);
            for passage in self.prompt[start..end].array_windows() {
                if let Some(is_shared) = self.passages.get_mut(passage) {
                    *is_shared = true;
                }
            }
        }
        if counts_if_short && (SHORTEST_PROMPT..PASSAGE).contains(&self.prompt.len()) {
            for start in memchr::memmem::find_iter(&self.skeleton, &self.prompt) {
                self.is_echo[start..][..self.prompt.len()].fill(true);
            }
        }
    }

    fn finish(mut self, message_length: usize) -> Vec<bool> {
        for (start, passage) in self.skeleton.array_windows().enumerate() {
            if self.passages[passage] {
                self.is_echo[start..][..PASSAGE].fill(true);
            }
        }
        let mut in_message = vec![false; message_length];
        for index in (0..self.skeleton.len()).filter(|&index| self.is_echo[index]) {
            // The white space inside an echo goes with it.
            let follows_echo = index > 0 && self.is_echo[index - 1];
            let start = if follows_echo {
                self.origins[index - 1].start
            } else {
                self.origins[index].start
            };
            in_message[start..self.origins[index].end].fill(true);
        }
        in_message
    }
}

fn is_significant(character: &char) -> bool {
    !character.is_ascii_whitespace() && *character != '\\'
}

/// Visits each byte of a text's skeleton, with the bytes of the text that it stands for.
fn each_significant_byte(text: &[u8], mut visit: impl FnMut(u8, Range<usize>)) {
    let mut at = 0;
    while let Some(&byte) = text.get(at) {
        let start = at;
        at += 1;
        if byte != b'\\' {
            if !byte.is_ascii_whitespace() {
                visit(byte, start..at);
            }
            continue;
        }
        let (character, length) = unescape(&text[start..]);
        at = start + length;
        if let Some(character) = character.filter(is_significant) {
            character
                .encode_utf8(&mut [0; 4])
                .bytes()
                .for_each(|byte| visit(byte, start..at));
        }
    }
}

/// The character of the escape that `text` begins with, if it is one, and the escape's length.
fn unescape(text: &[u8]) -> (Option<char>, usize) {
    let Some((code, length)) = numeric_escape(text) else {
        let backslashes = count_backslashes(text);
        let is_white_space = matches!(text.get(backslashes), Some(b'n' | b'r' | b't' | b'f'));
        return (None, backslashes + usize::from(is_white_space));
    };
    match numeric_escape(&text[length..]) {
        Some((low @ 0xDC00..0xE000, more)) if (0xD800..0xDC00).contains(&code) => (
            char::from_u32(0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00)),
            length + more,
        ),
        _ => (char::from_u32(code), length),
    }
}

/// The number and the length of a `\xNN`, `\uNNNN` or `\UNNNNNNNN`, however often it was escaped again.
fn numeric_escape(text: &[u8]) -> Option<(u32, usize)> {
    let backslashes = count_backslashes(text);
    let digits = match text.get(backslashes).filter(|_| backslashes > 0)? {
        b'x' => 2,
        b'u' => 4,
        b'U' => 8,
        _ => return None,
    };
    let hex = str::from_utf8(text.get(backslashes + 1..)?.get(..digits)?).ok()?;
    Some((u32::from_str_radix(hex, 16).ok()?, backslashes + 1 + digits))
}

fn count_backslashes(text: &[u8]) -> usize {
    text.iter().take_while(|&&byte| byte == b'\\').count()
}
