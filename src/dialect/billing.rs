//! What a request says about how it will be billed.

use http::Method;

use super::repeatable::has_unseen_input;
use super::request::asks_for_stream;
use super::structure::{Text, each_text};
use crate::types::payload::HttpRequest;

/// How the paths end that cost nothing.
#[rustfmt::skip]
const FREE_ENDINGS: &[&str] = &[
    "/count_tokens",             // Anthropic
    "/responses/input_tokens",   // OpenAI
    "/moderations",              // OpenAI
    "/cancel",                   // OpenAI, Anthropic
    ":countTokens",              // Gemini
    "/count-tokens",             // Bedrock
    "/tokenize",                 // vLLM, llama.cpp
];

/// The types of content whose tokens cannot be told from their bytes.
#[rustfmt::skip]
const OPEN_ENDED_TYPES: &[&str] = &[
    "document",                             // Anthropic
    "file", "input_file", "input_audio",    // OpenAI
    "document_url",                         // Mistral
    "audio_url", "video_url",               // vLLM, OpenRouter
];

/// What bears on a request's cost, beside its text.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extras {
    pub cache_writes: CacheWrites,
    pub images: u32,
    pub is_stream: bool,
    /// Its input can be of any size: it has a document, audio or video, or the provider adds to it.
    pub is_open_ended: bool,
}

/// The dearest write to a prompt cache that a request asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CacheWrites {
    #[default]
    None,
    Brief,
    Hour,
}

/// Reading what is stored is free, even where the answer repeats the usage that made it.
pub(crate) fn is_free(request: &HttpRequest) -> bool {
    let path = request.uri().path().trim_end_matches('/');
    [Method::GET, Method::HEAD, Method::DELETE].contains(request.method())
        || FREE_ENDINGS.iter().any(|ending| path.ends_with(ending))
}

impl Extras {
    /// A tool's schema or arguments that happen to use these words only make the hold larger.
    pub(crate) fn of(request: &mut HttpRequest) -> Self {
        let mut extras = Self {
            is_stream: asks_for_stream(request),
            ..Self::default()
        };
        each_text(request.body(), |text| extras.note(text));
        extras.is_open_ended = extras.is_open_ended || has_unseen_input(request);
        extras
    }

    fn note(&mut self, Text { raw: value, path }: Text<'_, '_>) {
        let [.., parent, key] = path else {
            return;
        };
        match (*parent, *key, value) {
            (
                b"cache_control" | b"cachePoint" | b"prompt_cache_options",
                b"ttl",
                b"1h" | b"12h",
            ) => self.cache_writes = CacheWrites::Hour,
            (b"cache_control" | b"cachePoint" | b"prompt_cache_options", ..) => {
                self.cache_writes = self.cache_writes.max(CacheWrites::Brief);
            }
            (_, b"type", b"image" | b"image_url" | b"input_image") | (b"image", b"format", _) => {
                self.images += 1;
            }
            (_, b"type", kind) => {
                self.is_open_ended |= OPEN_ENDED_TYPES
                    .iter()
                    .any(|known| known.as_bytes() == kind)
                    || kind.starts_with(b"compact");
            }
            // Bedrock.
            (b"document" | b"video" | b"audio", b"format", _) => self.is_open_ended = true,
            // Gemini.
            (_, b"mimeType" | b"mime_type", media) if media.starts_with(b"image") => {
                self.images += 1
            }
            (_, b"mimeType" | b"mime_type" | b"fileUri" | b"file_uri", _) => {
                self.is_open_ended = true
            }
            _ => {}
        }
    }
}
