//! Writes a failure as a provider would.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::json;

use super::format::Format;
use super::framing::Framing;
use crate::types::error::ModelError;
use crate::types::kind::Kind;

/// What Anthropic, Google and Bedrock each call an error.
struct Names {
    anthropic: &'static str,
    google: &'static str,
    bedrock: &'static str,
}

fn names(error: &ModelError, status: StatusCode) -> Names {
    #[rustfmt::skip]
    let (anthropic, google, bedrock) = match status.as_u16() {
        _ if error.kind() == Kind::Overloaded
                  => ("overloaded_error",      "UNAVAILABLE",        "ServiceUnavailableException"),
        401       => ("authentication_error",  "UNAUTHENTICATED",    "AccessDeniedException"),
        402       => ("billing_error",         "RESOURCE_EXHAUSTED", "ServiceQuotaExceededException"),
        403       => ("permission_error",      "PERMISSION_DENIED",  "AccessDeniedException"),
        404       => ("not_found_error",       "NOT_FOUND",          "ResourceNotFoundException"),
        413       => ("request_too_large",     "INVALID_ARGUMENT",   "ValidationException"),
        429       => ("rate_limit_error",      "RESOURCE_EXHAUSTED", "ThrottlingException"),
        504       => ("timeout_error",         "DEADLINE_EXCEEDED",  "ModelTimeoutException"),
        400..=499 => ("invalid_request_error", "INVALID_ARGUMENT",   "ValidationException"),
        _         => ("api_error",             "INTERNAL",           "InternalServerException"),
    };
    Names {
        anthropic,
        google,
        bedrock,
    }
}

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

/// An error body for a client of this format. OpenAI's and Anthropic's clients read the same one.
pub(crate) fn error_body(error: &ModelError, status: StatusCode, format: Format) -> Bytes {
    let names = names(error, status);
    let message = message(error);
    let body = match format {
        Format::Chat | Format::Responses | Format::Messages => {
            let inner = json!({"type": names.anthropic, "code": code(error), "message": message, "param": null});
            json!({"type": "error", "error": inner})
        }
        Format::Gemini => {
            json!({"error": {"code": status.as_u16(), "message": message, "status": names.google}})
        }
        Format::Converse => json!({"message": message}),
    };
    body.to_string().into()
}

/// Sets the headers that go with [`error_body`].
pub(crate) fn label_error(
    headers: &mut HeaderMap,
    error: &ModelError,
    status: StatusCode,
    format: Format,
) {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if format == Format::Converse {
        headers.insert(
            "x-amzn-errortype",
            HeaderValue::from_static(names(error, status).bedrock),
        );
    }
}

/// The event that fails a stream of this format.
pub(crate) fn error_event(error: &ModelError, format: Format) -> Bytes {
    let status = error.kind().defaults().status;
    let mut out = Vec::new();
    match format {
        Format::Chat | Format::Responses | Format::Messages => {
            Framing::Sse.write("error", &error_body(error, status, format), &mut out);
        }
        // Google's client takes no line but `data`.
        Format::Gemini => Framing::Sse.write("", &error_body(error, status, format), &mut out),
        Format::Converse => {
            let kind = match names(error, status).bedrock {
                "ThrottlingException" => "throttlingException",
                "ServiceUnavailableException" => "serviceUnavailableException",
                "ValidationException" => "validationException",
                _ => "modelStreamErrorException",
            };
            let data = json!({"error": {"type": kind, "message": message(error)}});
            Framing::Aws.write("error", data.to_string().as_bytes(), &mut out);
        }
    }
    out.into()
}
