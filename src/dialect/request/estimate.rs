//! Guesses a request's tokens from its size.
//!
//! Media is billed by what it shows and not by its bytes, so it must be left out. Reading a whole body for that
//! would be slow. So the start of each block is sampled, and where base64 begins, the bytes before it tell
//! whether it is media or text that only looks like it, such as DNA.

use crate::dialect::formats::format::Format;
use crate::types::usage::BYTES_PER_TOKEN;

/// About what providers charge for one image.
const TOKENS_PER_MEDIA: usize = 1_000;

const BLOCK: usize = 1_024;
const SAMPLE: usize = 160;

/// The keys under which Ollama and Cohere put encoded bytes. Our own formats list theirs.
const OTHER_MEDIA_KEYS: [&str; 2] = ["image", "images"];

pub(crate) fn input_tokens(body: &[u8]) -> u32 {
    let mut text_bytes = 0;
    let mut media = 0;
    let mut was_encoded = false;
    let mut is_media = false;
    for (index, block) in body.chunks(BLOCK).enumerate() {
        let is_encoded = looks_like_base64(block);
        if is_encoded && !was_encoded {
            let start = index * BLOCK;
            let before = &body[start.saturating_sub(BLOCK + SAMPLE)..start];
            is_media = opens_media(before).unwrap_or(is_media);
            media += usize::from(is_media);
        }
        if !(is_encoded && is_media) {
            text_bytes += block.len();
        }
        was_encoded = is_encoded;
    }
    let tokens = text_bytes.div_ceil(BYTES_PER_TOKEN) + media * TOKENS_PER_MEDIA;
    u32::try_from(tokens).unwrap_or(u32::MAX)
}

fn looks_like_base64(block: &[u8]) -> bool {
    // This test has no branches, since the CPU would mispredict them on the random letters of base64.
    let is_in_alphabet = |byte: u8| {
        let is_letter = (byte | 0x20).is_ascii_lowercase();
        let is_sign =
            (byte == b'+') | (byte == b'/') | (byte == b'-') | (byte == b'_') | (byte == b'\\');
        is_letter | byte.is_ascii_digit() | is_sign
    };
    block.len() == BLOCK
        && block[..SAMPLE]
            .iter()
            .fold(true, |all, &byte| all & is_in_alphabet(byte))
}

/// Whether the string that is open at the end of `before` holds media. `None` for a list's next item, which
/// is like the one before it.
fn opens_media(before: &[u8]) -> Option<bool> {
    let mut pieces = before.rsplit(|&byte| byte == b'"');
    let so_far = pieces.next()?;
    let punctuation = pieces.next().unwrap_or_default();
    let Some(key) = pieces.next() else {
        return Some(false);
    };
    if so_far.starts_with(b"data:") {
        return Some(true);
    }
    let of_formats = Format::descriptors().flat_map(|format| format.request.encoded);
    let is_media_key = of_formats
        .chain(&OTHER_MEDIA_KEYS)
        .any(|known| known.as_bytes() == key);
    (punctuation.trim_ascii() != b",").then_some(is_media_key)
}
