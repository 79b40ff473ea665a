//! The way there, from the caller's format to the provider's.

use http::HeaderValue;
use http::header::{ACCEPT, CONTENT_TYPE};

use crate::dialect::fixes::parameters::Parameters;
use crate::dialect::fixes::vendor::Vendor;
use crate::dialect::formats::endpoint::provider_of_host;
use crate::dialect::formats::format::Format;
use crate::dialect::neutral::conversation::Recipient;
use crate::dialect::request::optional_tools::OptionalTools;
use crate::dialect::request::scan::{Scan, set_written_body};
use crate::dialect::request::untranslated::Untranslated;
use crate::dialect::translation::{AnswerContext, Translated, translate_request};
use crate::types::changes::Changes;
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

/// Headers that speak of the caller's format.
const FORMAT_HEADERS: [&str; 2] = ["anthropic-beta", "openai-beta"];

pub(super) fn translate(
    http: &mut HttpRequest,
    model: &str,
    untranslated: Untranslated,
) -> Result<AnswerContext, ModelError> {
    let vendor = http.extensions().get::<Vendor>().copied();
    let optional_tools = http
        .extensions()
        .get::<OptionalTools>()
        .cloned()
        .unwrap_or_default();
    let recipient = Recipient {
        model,
        preset: vendor
            .map(Vendor::name)
            .or(http.uri().host().and_then(provider_of_host)),
        is_stream: untranslated.is_stream,
        output_cap: untranslated.output_cap,
        // Anthropic's newer models reject all sampling parameters.
        takes_sampling: http.uri().host() != Some("api.anthropic.com")
            && !model.contains("anthropic.claude"),
        optional_tools: &optional_tools,
    };
    let Translated {
        body,
        changed,
        context,
    } = in_best_format(&Scan::peek(http), untranslated, &recipient)?;
    set_written_body(http, body);
    for field in changed {
        Changes::note(http, &field);
    }
    if context.providers != untranslated.to {
        change_path(http, untranslated.to, context.providers)?;
    }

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
    if let Some(vendor) = vendor {
        vendor.repair(http, context.providers)?;
    }
    Parameters::apply(http);
    Ok(context)
}

/// A request with tools goes in the format that suits those, unless only the usual one can carry it.
fn in_best_format(
    request: &Scan,
    untranslated: Untranslated,
    recipient: &Recipient<'_>,
) -> Result<Translated, ModelError> {
    let Untranslated {
        from,
        to,
        for_tools,
        ..
    } = untranslated;
    let has_tools = || {
        request
            .json()
            .unwrap_or_default()
            .fields()
            .at(from.descriptor().request.tools)
            .is_filled()
    };
    let better = for_tools.filter(|_| has_tools());
    match better.map(|better| translate_request(request, from, better, recipient)) {
        Some(Ok(translated)) => Ok(translated),
        _ => translate_request(request, from, to, recipient),
    }
}

fn change_path(http: &mut HttpRequest, old: Format, new: Format) -> Result<(), ModelError> {
    let url =
        http.uri()
            .to_string()
            .replacen(old.descriptor().wire.path, new.descriptor().wire.path, 1);
    *http.uri_mut() = url.parse().map_err(ModelError::application)?;
    Ok(())
}
