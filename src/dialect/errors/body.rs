//! Writes a failure as a provider would.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::dialect::formats::descriptor::{ErrorText, StreamPosition};
use crate::dialect::formats::format::Format;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::util::text::bytes_pattern;

/// Programs that already handle these two look for OpenAI's names.
fn code(error: &ModelError) -> &str {
    match error.code() {
        "context_length" => "context_length_exceeded",
        "quota_exhausted" => "insufficient_quota",
        code => code,
    }
}

fn message(error: &ModelError) -> String {
    // An application's own message is for its operators, and may hold anything.
    let message = match (error.user_message(), error.message(), error.status()) {
        (Some(message), ..) => message,
        _ if error.kind() == Kind::Local => code(error),
        (None, "", Some(status)) => &format!("the provider answered {status}"),
        (None, "", None) => code(error),
        (None, message, _) => message,
    };
    match error.skip_note() {
        Some(note) => format!("{message} [{note}]"),
        None => message.to_owned(),
    }
}

/// Whether it is an overflow that the format's clients would not know by its message.
pub(crate) fn needs_rewording(error: &ModelError, format: Format) -> bool {
    let opening = format.descriptor().errors.overflow_opening;
    error.kind() == Kind::ContextLength && !error.message().starts_with(opening)
}

fn reworded_overflow(error: &ModelError, format: Format) -> String {
    let opening = format.descriptor().errors.overflow_opening;
    let facts = error.facts();
    // Claude Code reads from these numbers how much it must cut.
    match facts.tokens_requested.zip(facts.token_limit) {
        Some((tokens, limit)) => format!(
            "{opening}: {tokens} tokens > {limit} maximum. {}",
            message(error)
        ),
        None => format!("{opening}: {}", message(error)),
    }
}

/// Gives `write` the failure as a response of this status tells it.
fn with_text<T>(
    error: &ModelError,
    status: StatusCode,
    format: Format,
    stream: &StreamPosition,
    write: impl FnOnce(&ErrorText<'_>) -> T,
) -> T {
    let message = if needs_rewording(error, format) {
        reworded_overflow(error, format)
    } else {
        message(error)
    };
    write(&ErrorText {
        status,
        is_overload: error.kind() == Kind::Overloaded,
        is_passing: error.is_retryable(),
        stream,
        code: code(error),
        message: &message,
    })
}

/// An error body for a client of this format. It also sets the headers that go with it.
pub(crate) fn error_body(
    error: &ModelError,
    status: StatusCode,
    format: Format,
    headers: &mut HeaderMap,
) -> Bytes {
    let writer = &format.descriptor().errors;
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    with_text(error, status, format, &StreamPosition::default(), |text| {
        if let Some((name, value)) = (writer.header)(text) {
            headers.insert(name, HeaderValue::from_static(value));
        }
        (writer.body)(text).to_vec().into()
    })
}

/// Follows a stream, to write the event that fails it.
pub(crate) struct ErrorEvent {
    format: Format,
    response_id: Option<String>,
    latest: Bytes,
}

impl ErrorEvent {
    pub(crate) fn new(format: Format) -> Self {
        Self {
            format,
            response_id: None,
            latest: Bytes::new(),
        }
    }

    /// Notes events that have gone out.
    pub(crate) fn follow(&mut self, events: &Bytes) {
        if self.format != Format::Responses || !events.contains(&b'{') {
            return;
        }
        self.response_id.get_or_insert_with(|| {
            let found =
                bytes_pattern!(r#""id"\s*:\s*"([A-Za-z0-9_.:=-]{1,512})""#).captures(events);
            found
                .map(|found| String::from_utf8_lossy(&found[1]).into_owned())
                .unwrap_or_default()
        });
        self.latest = events.clone();
    }

    fn position(&self) -> StreamPosition {
        let numbers =
            bytes_pattern!(r#""sequence_number"\s*:\s*([0-9]{1,18})"#).captures_iter(&self.latest);
        let last = numbers
            .last()
            .and_then(|found| str::from_utf8(&found[1]).ok()?.parse::<u64>().ok());
        StreamPosition {
            response_id: self.response_id.clone().unwrap_or_default(),
            next_sequence_number: last.map_or(0, |number| number + 1),
        }
    }

    pub(crate) fn write(&self, error: &ModelError) -> Bytes {
        let writer = &self.format.descriptor().errors;
        let status = error.kind().defaults().status;
        let data = with_text(error, status, self.format, &self.position(), |text| {
            (writer.event)(text).to_vec()
        });
        let mut out = Vec::new();
        self.format
            .framing()
            .write(writer.event_name, &data, &mut out);
        if writer.repeats_unframed {
            out.extend(data);
        }
        out.into()
    }
}
