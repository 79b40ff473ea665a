//! What a request says about how it will be billed.

use http::Method;

use super::repeat::has_unseen_input;
use super::scan::Scan;
use crate::call::view::{Billing, CacheWrites};
use crate::dialect::formats::descriptor::Attachment;
use crate::dialect::formats::endpoint::Endpoint;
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

    let scan = Scan::peek(request);
    let fields = scan.unusual_fields();
    let tiers = Format::descriptors().filter_map(|format| (format.request.tier)(&fields));
    billing.tier = tiers.max().unwrap_or_default();
    billing.answers = match Endpoint::of(request.uri().path()) {
        Endpoint::Embeddings => 0,
        _ => scan.billed_answers,
    };
    billing.always_searches = fields.get("web_search_options").is_present();
    billing.is_background = scan.is_background;
    // With Anthropic's `fallbacks`, each model that declines reads the input again.
    billing.is_open_ended |=
        fields.get("fallbacks").is_filled() || has_unseen_input(request, &scan);
    billing
}

/// The id of the stored response that a request reads or cancels.
pub(crate) fn response_named(request: &HttpRequest) -> Option<&str> {
    let (_, rest) = request.uri().path().split_once("/responses/")?;
    rest.split('/').next()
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
            (b"ttl", b"1h") => CacheWrites::Hour,
            (b"ttl", b"12h") => CacheWrites::Long,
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
