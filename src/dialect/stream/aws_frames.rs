//! Bedrock's binary event streams, as named events of JSON. An exception is an event named `error`.

use aws_smithy_eventstream::frame::{read_message_from, write_message_to};
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};

use crate::dialect::json::tree::{field, typed};
use crate::dialect::json::view::{Fields, Json, lossy_text};

/// The length of the frame that `bytes` begin with, once they hold that much.
pub(crate) fn stated_length(bytes: &[u8]) -> Option<usize> {
    const SHORTEST_FRAME: usize = 16;
    let length = u32::from_be_bytes(*bytes.first_chunk()?);
    Some((length as usize).max(SHORTEST_FRAME))
}

/// Where each whole frame in `bytes` ends.
pub(crate) fn frame_ends(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let next_end = |&start: &usize| {
        let end = start + stated_length(&bytes[start..])?;
        (end <= bytes.len()).then_some(end)
    };
    std::iter::successors(Some(0), next_end).skip(1)
}

/// The name and the data of one whole frame. `None` if it is damaged.
pub(crate) fn read(frame: &[u8]) -> Option<(String, Vec<u8>)> {
    let message = read_message_from(frame).ok()?;
    let header = |name: &str| {
        let header = message
            .headers()
            .iter()
            .find(|it| it.name().as_str() == name)?;
        Some(header.value().as_string().ok()?.as_str())
    };
    let Some(kind) = header(":exception-type").or(header(":error-code")) else {
        return Some((
            header(":event-type")?.to_owned(),
            message.payload().to_vec(),
        ));
    };
    let payload = lossy_text(message.payload());
    let payload = Fields::parse(&payload).unwrap_or_default();
    let in_payload = payload.get("message").or(payload.get("Message")).text();
    let text = in_payload.unwrap_or(header(":error-message").unwrap_or_default().into());
    let error = typed(kind)
        .with("status", status_of(kind))
        .with("message", text);
    Some(("error".to_owned(), field("error", error).to_vec()))
}

/// The status that the same exception has outside a stream, so that it is judged in the same way.
fn status_of(exception: &str) -> Option<u32> {
    Some(match exception {
        "validationException" => 400,
        "modelTimeoutException" => 408,
        "modelStreamErrorException" => 424,
        "throttlingException" => 429,
        "internalServerException" => 500,
        "serviceUnavailableException" => 503,
        _ => return None,
    })
}

pub(crate) fn write(name: &str, data: &[u8], out: &mut Vec<u8>) {
    let header = |name: &'static str, value: &str| {
        Header::new(name, HeaderValue::String(value.to_owned().into()))
    };
    let mut headers = Vec::new();
    let payload = if name == "error" {
        let event = lossy_text(data);
        let error = Json::parse(&event).unwrap_or_default().get("error");
        let kind = error.get("type").text();
        headers.push(header(":message-type", "exception"));
        headers.push(header(
            ":exception-type",
            kind.as_deref().unwrap_or("internalServerException"),
        ));
        field("message", error.get("message")).to_vec()
    } else {
        headers.push(header(":message-type", "event"));
        headers.push(header(":event-type", name));
        data.to_vec()
    };
    headers.push(header(":content-type", "application/json"));
    let start = out.len();
    if write_message_to(&Message::new_from_parts(headers, payload), out).is_err() {
        // Writing fails only for a header name of 64 KiB or more. Half a frame would corrupt those that
        // follow, so it is taken back.
        out.truncate(start);
    }
}
