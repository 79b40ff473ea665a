//! What a request says about how it will be billed.

use http::Method;

use super::repeat::has_unseen_input;
use super::scan::Scan;
use crate::call::view::{Billing, CacheWrites};
use crate::dialect::formats::descriptor::Attachment;
use crate::dialect::formats::format::Format;
use crate::dialect::json::structure::{Text, each_text};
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

pub(crate) fn of_http(request: &HttpRequest) -> Billing {
    let mut billing = Billing::default();
    if is_free(request) {
        billing.is_free = true;
        return billing;
    }
    // This also finds the words in a tool's schema or arguments. That is harmless, since it only makes a
    // budget's hold larger.
    each_text(request.body(), |text| note(&text, &mut billing));
    billing.is_open_ended =
        billing.is_open_ended || has_unseen_input(request, &Scan::peek(request));
    billing
}

/// Reading what is stored is free, even where the answer repeats the usage that made it.
fn is_free(request: &HttpRequest) -> bool {
    let path = request.uri().path().trim_end_matches('/');
    [Method::GET, Method::HEAD, Method::DELETE].contains(request.method())
        || FREE_ENDINGS.iter().any(|ending| path.ends_with(ending))
}

fn note(text: &Text<'_, '_>, billing: &mut Billing) {
    let &[.., parent, key] = text.path else {
        return;
    };
    let formats = || Format::descriptors().map(|format| &format.request);
    if formats()
        .flat_map(|keys| keys.cache_marks)
        .any(|mark| mark.as_bytes() == parent)
    {
        let asked_for = match (key, text.raw) {
            (b"ttl", b"1h" | b"12h") => CacheWrites::Hour,
            _ => CacheWrites::Brief,
        };
        billing.cache_writes = billing.cache_writes.max(asked_for);
    }
    match formats().find_map(|keys| (keys.attachment)(parent, key, text.raw)) {
        Some(Attachment::Image) => billing.images += 1,
        Some(Attachment::OfAnySize) => billing.is_open_ended = true,
        None => {}
    }
}
