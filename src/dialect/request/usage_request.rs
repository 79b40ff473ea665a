//! Asks a Chat Completions stream to report its usage, which by default it does not.

use http::header::AUTHORIZATION;

use super::scan::edit_fields;
use crate::dialect::fixes::vendor::Vendor;
use crate::dialect::json::tree::{Node, field};
use crate::types::payload::HttpRequest;
use crate::util::text::header;

pub(crate) const FIELD: &str = "stream_options";

/// Words in the names of headers that vouch for a body, and that a changed body would break.
const SIGNATURE_WORDS: [&str; 4] = ["signature", "digest", "sha256", "md5"];

/// Returns false if it left the request as it was: the caller has asked already, or it must not change.
pub(crate) fn add(request: &mut HttpRequest) -> bool {
    let vendor = request.extensions().get::<Vendor>();
    if vendor.is_some_and(|vendor| vendor.rejects(FIELD)) || is_signed(request) {
        return false;
    }
    edit_fields(request, |fields| match fields.child(FIELD) {
        Some(options @ Node::Object(_)) => {
            let is_asked_for = options
                .get("include_usage")
                .is_some_and(|it| it.to_text() == "true");
            options.set("include_usage", true);
            !is_asked_for
        }
        _ => {
            fields.set(FIELD, field("include_usage", true));
            true
        }
    })
}

fn is_signed(request: &HttpRequest) -> bool {
    let headers = request.headers();
    let vouches = |name: &str| SIGNATURE_WORDS.iter().any(|word| name.contains(word));
    headers.keys().any(|name| vouches(name.as_str()))
        || header(headers, AUTHORIZATION).is_some_and(|value| value.contains("Signature="))
}
