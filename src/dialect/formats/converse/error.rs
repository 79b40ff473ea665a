//! Writes a failure as Bedrock does.

use crate::dialect::formats::descriptor::{ErrorText, ErrorWriter};
use crate::dialect::json::tree::{Node, field, typed};

pub(super) const WRITER: ErrorWriter = ErrorWriter {
    body: |error| field("message", error.message),
    overflow_opening: "",
    header: |error| Some(("x-amzn-errortype", exception(error))),
    event_name: "error",
    event,
    repeats_unframed: false,
};

fn exception(error: &ErrorText<'_>) -> &'static str {
    match error.status.as_u16() {
        _ if error.is_overload => "ServiceUnavailableException",
        401 | 403 => "AccessDeniedException",
        402 => "ServiceQuotaExceededException",
        404 => "ResourceNotFoundException",
        429 => "ThrottlingException",
        504 => "ModelTimeoutException",
        400..=499 => "ValidationException",
        _ => "InternalServerException",
    }
}

fn event<'a>(error: &ErrorText<'a>) -> Node<'a> {
    let kind = match exception(error) {
        "ThrottlingException" => "throttlingException",
        "ServiceUnavailableException" => "serviceUnavailableException",
        "ValidationException" => "validationException",
        _ => "modelStreamErrorException",
    };
    field("error", typed(kind).with("message", error.message))
}
