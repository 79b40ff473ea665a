//! The ways in which Gemini's own API spells a model's name.

use std::convert::Infallible;

use super::object::Object;
use super::request::edit_body;
use crate::types::payload::HttpRequest;

const PREFIX: &str = "models/";

/// Google lists its models with a prefix, which a path has already.
pub(crate) fn bare(model: &str) -> &str {
    model.strip_prefix(PREFIX).unwrap_or(model)
}

/// Some actions wrap whole requests, and each must name the same model as the path. `action` follows the model there.
pub(crate) fn set_in_inner_requests(request: &mut HttpRequest, action: &str, bare_model: &str) {
    let set_model = |inner: &mut Object| {
        inner.set("model", format!("{PREFIX}{bare_model}"));
        true
    };
    let Ok(_) = match action {
        ":batchEmbedContents" => {
            edit_body::<Infallible>(request, |body| Ok(body.edit_each("requests", set_model)))
        }
        ":countTokens" => edit_body(request, |body| {
            Ok(body.edit("generateContentRequest", set_model))
        }),
        _ => return,
    };
}
