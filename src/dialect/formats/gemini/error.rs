//! Writes a failure as Google does.

use crate::dialect::formats::descriptor::{ErrorText, ErrorWriter};
use crate::dialect::json::tree::{Node, field};

pub(super) const WRITER: ErrorWriter = ErrorWriter {
    body,
    overflow_opening: "",
    header: |_| None,
    // Google's client takes no line but `data`.
    event_name: "",
    event: body,
    // Its JavaScript client ignores an event with an error, and fails on one that stands alone.
    repeats_unframed: true,
};

fn body<'a>(error: &ErrorText<'a>) -> Node<'a> {
    let status = match error.status.as_u16() {
        _ if error.is_overload => "UNAVAILABLE",
        401 => "UNAUTHENTICATED",
        402 | 429 => "RESOURCE_EXHAUSTED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        504 => "DEADLINE_EXCEEDED",
        400..=499 => "INVALID_ARGUMENT",
        _ => "INTERNAL",
    };
    let code = u32::from(error.status.as_u16());
    field(
        "error",
        field("code", code)
            .with("message", error.message)
            .with("status", status),
    )
}
