//! Writes the event that fails a stream of the Responses API.

use crate::dialect::formats::descriptor::{ErrorText, ErrorWriter};
use crate::dialect::formats::messages;
use crate::dialect::json::tree::{EMPTY_LIST, Node, field, typed};

const FAILED: &str = "response.failed";

pub(super) const WRITER: ErrorWriter = ErrorWriter {
    event_name: FAILED,
    event,
    ..messages::error::WRITER
};

fn event<'a>(error: &ErrorText<'a>) -> Node<'a> {
    let code = match error.status.as_u16() {
        429 if error.is_passing => "rate_limit_exceeded",
        _ if error.is_passing => "server_error",
        _ => error.code,
    };
    let failure = field("code", code).with("message", error.message);
    let response = field("id", &error.stream.response_id)
        .with("object", "response")
        .with("status", "failed")
        .with("error", failure.clone())
        .with("output", EMPTY_LIST);
    typed(FAILED)
        .with("sequence_number", error.stream.next_sequence_number)
        .with("response", response)
        // OpenAI's own SDKs raise only for an event that has this.
        .with("error", failure)
}
