//! What a request says about how it will be billed.

use http::Method;
use memchr::memmem;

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

/// The dearest write to a prompt cache that a request asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

/// It goes by the words alone. A prompt that quotes them only makes its hold larger.
pub(crate) fn cache_writes(request: &HttpRequest) -> CacheWrites {
    let holds = |word: &str| memmem::find(request.body(), word.as_bytes()).is_some();
    if !holds("\"cache_control\"") && !holds("\"cachePoint\"") {
        CacheWrites::None
    } else if holds("\"1h\"") {
        CacheWrites::Hour
    } else {
        CacheWrites::Brief
    }
}
