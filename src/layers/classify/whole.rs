//! Judges a successful response that is not a stream.

use http::response::Parts;
use http::{HeaderMap, StatusCode};

use super::exchange::Exchange;
use super::failure::Failure;
use super::reply::Reply;
use crate::dialect::answer::content::AnswerContent;
use crate::dialect::answer::summary::{Shape, Summary, Unreadable};
use crate::dialect::errors::fields::ErrorFields;
use crate::dialect::formats::endpoint::Endpoint;
use crate::dialect::json::view::{Fields, lossy_text};
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::usage::Usage;
use crate::util::text::pattern;

/// What a body is, as far as the endpoint lets us tell.
enum Finding {
    Good,
    /// An error, for the error rules to read.
    Error,
    Failure(Failure),
}

/// Returns the usage of a good response. A bad one ends the attempt.
pub(super) fn judge(
    head: &Parts,
    body: &[u8],
    exchange: &Exchange,
) -> Result<Option<Usage>, ModelError> {
    let read = exchange.summarise(body, "");
    let usage = read
        .as_ref()
        .ok()
        .and_then(|summary| summary.counts.usage());
    if let Ok(summary) = &read {
        exchange.sending.saw_output(summary.tokens());
    }
    let mut reply = Reply::http(exchange.target(), head.status, &head.headers, body);
    // A 202 promises an answer for later.
    let expects_answer =
        exchange.asked.endpoint != Endpoint::Other && head.status != StatusCode::ACCEPTED;
    let finding = match read {
        read if expects_answer => on_known_endpoint(read, body, exchange),
        // Elsewhere only a bare error is a failure.
        Ok(summary)
            if !summary.is_record
                && (summary.holds_error() || exchange.is_stray_error(summary.shape, body))
                && !lists_results(body) =>
        {
            Finding::Error
        }
        _ => Finding::Good,
    };
    reply.holds_error = matches!(finding, Finding::Error);
    let failure = match finding {
        Finding::Failure(failure) => Some(failure),
        Finding::Good | Finding::Error => None,
    };
    exchange
        .judge(&reply, failure)
        .map_err(|error| exchange.fail_after_answer(error, usage))?;
    Ok(usage)
}

/// Bedrock sends the images that its filter let through beside an error for the others.
fn lists_results(body: &[u8]) -> bool {
    const ERROR_FIELDS: [&str; 6] = [
        "error", "errors", "detail", "details", "message", "messages",
    ];
    let text = lossy_text(body);
    let fields = Fields::parse(&text).unwrap_or_default();
    let mut lists = fields
        .present()
        .filter(|(_, value)| value.is_list() && value.is_filled());
    lists.any(|(key, _)| !ERROR_FIELDS.contains(&key))
}

/// Only an answer is a success.
fn on_known_endpoint(
    read: Result<Summary, Unreadable>,
    body: &[u8],
    exchange: &Exchange,
) -> Finding {
    let asked = &exchange.asked;
    let failure = |kind, rule, message: &str| Finding::Failure(Failure::new(kind, rule, message));
    let summary = match (read, body.trim_ascii()) {
        (_, b"" | b"{}" | b"[]" | b"null") => {
            return failure(
                Kind::EmptyResponse,
                "body.empty",
                "the response has no body",
            );
        }
        (Ok(summary), _) => summary,
        (Err(Unreadable::TooDeep), _) => return Finding::Failure(Failure::too_deep()),
        (Err(Unreadable::CutShort), _) => {
            return failure(
                Kind::Network,
                "body.cut",
                "the response's JSON is cut short",
            );
        }
        (Err(Unreadable::NotJson), [b'<', ..]) => {
            return failure(
                Kind::ServerError,
                "body.html",
                "the response is a web page, not an answer",
            );
        }
        (Err(Unreadable::NotJson), [b'{' | b'[', ..]) => {
            return failure(
                Kind::ServerError,
                "body.garbled",
                "the response is not valid JSON",
            );
        }
        (Err(Unreadable::NotJson), _) => return Finding::Error,
    };
    if let Some(fault) = &summary.fault {
        return match Failure::of_finish(fault) {
            Some(failure) => Finding::Failure(failure.of_whole_answer()),
            None => Finding::Error,
        };
    }
    let was_meant_empty = summary.may_be_empty || asked.allows_empty && summary.finished != 0;
    match summary.shape {
        Shape::Notice => Finding::Error,
        shape if exchange.is_stray_error(shape, body) => Finding::Error,
        _ if asked.endpoint == Endpoint::Embeddings && has_vector(body) => Finding::Good,
        _ if asked.endpoint == Endpoint::Embeddings => failure(
            Kind::EmptyResponse,
            "answer.empty",
            "the response holds no vectors",
        ),
        Shape::Answer
            if has_garbled_call(body, exchange) && !asked.has_used_cap(summary.counts.usage()) =>
        {
            Finding::Failure(Failure::garbled_call())
        }
        Shape::Answer if summary.has_output || was_meant_empty => Finding::Good,
        Shape::Answer => failure(
            Kind::EmptyResponse,
            "answer.empty",
            "the response holds no answer",
        ),
        Shape::ForeignAnswer => Finding::Good,
        _ if !ErrorFields::read(&HeaderMap::new(), body)
            .message
            .is_empty() =>
        {
            Finding::Error
        }
        Shape::Embeddings | Shape::KeepAlive | Shape::Unknown => failure(
            Kind::ServerError,
            "body.unknown",
            "the response is not an answer in any known format",
        ),
    }
}

/// Only OpenAI's formats have a whole answer's arguments in a string.
fn has_garbled_call(body: &[u8], exchange: &Exchange) -> bool {
    let format = exchange
        .asked
        .format_of_calls()
        .filter(|_| memchr::memmem::find(body, b"\"arguments\"").is_some());
    format
        .and_then(|format| AnswerContent::read(format, None, body))
        .is_some_and(|said| said.has_garbled_call())
}

/// Vectors come in many shapes: lists of numbers, maps of weights, and base64.
fn has_vector(body: &[u8]) -> bool {
    let vector = pattern!(
        r#"(?x)
            \[\s*-?\d
          | "(?:\d+|value)"\s*:\s*-?\d
          | (?:embeddings?|weights)"\s*:\s*\[?\s*\{\s*"[^"]*"\s*:\s*-?\d+\.\d
          | "(?:embeddings?|vectors?|base64|u?binary)"\s*:\s*\[?\s*"[^"]
        "#
    );
    vector.is_match(&lossy_text(body))
}
