//! The way there, from the caller's format to the provider's.

use http::HeaderValue;
use http::header::{ACCEPT, CONTENT_TYPE};

use crate::dialect::fixes::vendor::Vendor;
use crate::dialect::neutral::conversation::Recipient;
use crate::dialect::request::scan::{Scan, set_written_body};
use crate::dialect::request::untranslated::Untranslated;
use crate::dialect::translation::{AnswerContext, translate_request};
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

/// Headers that speak of the caller's format.
const FORMAT_HEADERS: [&str; 2] = ["anthropic-beta", "openai-beta"];

pub(super) fn translate(
    http: &mut HttpRequest,
    model: &str,
    untranslated: Untranslated,
) -> Result<AnswerContext, ModelError> {
    let recipient = Recipient {
        model,
        is_stream: untranslated.is_stream,
        output_cap: untranslated.output_cap,
        // Anthropic's newer models reject all sampling parameters.
        takes_sampling: http.uri().host() != Some("api.anthropic.com")
            && !model.contains("anthropic.claude"),
    };
    let (body, context) = translate_request(
        &Scan::peek(http),
        untranslated.from,
        untranslated.to,
        &recipient,
    )?;
    set_written_body(http, body);

    let headers = http.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.remove(ACCEPT);
    for &(name, _) in untranslated.from.descriptor().wire.required_headers {
        headers.remove(name);
    }
    for name in FORMAT_HEADERS {
        // One that is the provider's own is marked as sensitive.
        if headers.get(name).is_some_and(|value| !value.is_sensitive()) {
            headers.remove(name);
        }
    }
    if let Some(vendor) = http.extensions().get::<Vendor>().copied() {
        vendor.repair(http, untranslated.to)?;
    }
    Ok(context)
}
