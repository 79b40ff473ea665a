//! Writes a failure that both Anthropic's and OpenAI's clients read.

use crate::dialect::formats::descriptor::{ErrorText, ErrorWriter};
use crate::dialect::json::tree::{NULL, Node, typed};
use http::StatusCode;

pub(crate) const WRITER: ErrorWriter = ErrorWriter {
    body,
    overflow_opening: "",
    header: |_| None,
    event_name: "error",
    event: body,
    repeats_unframed: false,
};

/// Anthropic's clients try a stream again after an overload, and take any other failure of it as final.
pub(super) fn event<'a>(error: &ErrorText<'a>) -> Node<'a> {
    let is_overload = error.is_passing && error.status != StatusCode::TOO_MANY_REQUESTS;
    body(&ErrorText {
        is_overload,
        ..*error
    })
}

fn body<'a>(error: &ErrorText<'a>) -> Node<'a> {
    let kind = match error.status.as_u16() {
        _ if error.is_overload => "overloaded_error",
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        504 => "timeout_error",
        400..=499 => "invalid_request_error",
        _ => "api_error",
    };
    let inner = typed(kind)
        .with("code", error.code)
        .with("message", error.message)
        .with("param", NULL);
    typed("error").with("error", inner)
}
