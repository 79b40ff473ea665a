//! Asks a Chat Completions stream to report its usage, which by default it does not.

use std::convert::Infallible;

use http::header::AUTHORIZATION;

use super::object::Object;
use super::request::edit_fields;
use super::text::header;
use crate::types::payload::HttpRequest;

pub(crate) const FIELD: &str = "stream_options";

/// An extension on a request for a provider that is known to reject the field.
#[derive(Clone)]
pub(crate) struct RejectsField;

/// Words in the names of headers that vouch for a body, and that a changed body would break.
const SIGNATURE_WORDS: [&str; 4] = ["signature", "digest", "sha256", "md5"];

/// Returns false if it left the request as it was: the caller has asked already, or it must not change.
pub(crate) fn add(request: &mut HttpRequest) -> bool {
    if request.extensions().get::<RejectsField>().is_some() || is_signed(request) {
        return false;
    }
    let Ok(is_added) = edit_fields::<Infallible>(request, |fields| {
        let options: Object = fields.get(FIELD).unwrap_or_default();
        let is_asked_for = options.get("include_usage") == Some(true);
        fields.set(FIELD, options.with("include_usage", true));
        Ok(!is_asked_for)
    });
    is_added
}

fn is_signed(request: &HttpRequest) -> bool {
    let headers = request.headers();
    let vouches = |name: &str| SIGNATURE_WORDS.iter().any(|word| name.contains(word));
    headers.keys().any(|name| vouches(name.as_str()))
        || header(headers, AUTHORIZATION).is_some_and(|value| value.contains("Signature="))
}
