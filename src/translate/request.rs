//! The way there, from the caller's format to the provider's.

use http::HeaderValue;
use http::header::{ACCEPT, CONTENT_TYPE};

use crate::dialect::codec::conversation::Recipient;
use crate::dialect::codec::translation::{WayBack, translate_request};
use crate::dialect::format::Format;
use crate::dialect::mismatch::Mismatch;
use crate::dialect::request::{Scan, set_written_body};
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

/// Headers that speak of the caller's format.
const FORMAT_HEADERS: [&str; 2] = ["anthropic-beta", "openai-beta"];

pub(super) fn translate(
    http: &mut HttpRequest,
    model: &str,
    mismatch: Mismatch,
) -> Result<WayBack, ModelError> {
    let recipient = Recipient {
        format: mismatch.to,
        model,
        is_stream: mismatch.is_stream,
        output_cap: mismatch.output_cap,
        // Anthropic's newer models reject all sampling parameters.
        takes_sampling: http.uri().host() != Some("api.anthropic.com")
            && !model.contains("anthropic.claude"),
    };
    let (body, way_back) = translate_request(&Scan::peek(http), mismatch.from, &recipient)?;
    set_written_body(http, body);

    let headers = http.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.remove(ACCEPT);
    if mismatch.from == Format::Messages {
        headers.remove("anthropic-version");
    }
    for name in FORMAT_HEADERS {
        // One that is the provider's own is marked as sensitive.
        if headers.get(name).is_some_and(|value| !value.is_sensitive()) {
            headers.remove(name);
        }
    }
    if let Some(repairs) = mismatch.repairs {
        repairs.apply(http, mismatch.to)?;
    }
    Ok(way_back)
}
