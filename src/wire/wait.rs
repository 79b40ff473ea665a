//! Finds the wait that a failure states: in a header, a field or the message.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

use super::envelope::Envelope;
use super::{header, pattern};
use crate::model::time::{FOREVER, seconds};

pub(crate) fn stated(headers: &HeaderMap, envelope: &Envelope) -> Option<Duration> {
    let positive = |wait: Option<Duration>| wait.filter(|wait| !wait.is_zero());
    let millis = |text: &str| positive(number(text).map(|millis| seconds(millis / 1e3)));
    let in_headers = ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"]
        .iter()
        .find_map(|name| millis(header(headers, *name)?))
        .or_else(|| positive(span(header(headers, "retry-after")?, headers)));
    let in_fields = envelope
        .field(&["retry_after_ms", "retryafterms"])
        .and_then(millis)
        .or_else(|| span(envelope.field(&FIELDS)?, headers));
    // Gemini's `RetryInfo` rounds down what its message states exactly.
    let in_body = positive(in_fields.max(in_message(&envelope.message)));
    // OpenRouter's own 429 gives only the moment at which its limit resets.
    let reset = || {
        let reset = header(headers, "x-ratelimit-reset").or(envelope.field(&["x-ratelimit-reset"]))?;
        let left = header(headers, "x-ratelimit-remaining").or(envelope.field(&["x-ratelimit-remaining"]));
        positive(span(reset, headers)).filter(|_| left == Some("0"))
    };
    in_headers.or(in_body).or_else(reset)
}

const FIELDS: [&str; 7] = [
    "retrydelay",
    "retry_after_seconds",
    "retry_after",
    "retry-after",
    "retryafter",
    "resets_in_seconds",
    "estimated_time",
];

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// The time until a moment given as seconds, a Go duration, an epoch time or a date.
pub(crate) fn span(text: &str, headers: &HeaderMap) -> Option<Duration> {
    let moment = match number(text) {
        Some(epoch) if (1e12..1e13).contains(&epoch) => SystemTime::UNIX_EPOCH + Duration::from_secs_f64(epoch / 1e3),
        Some(epoch) if (1e9..1e10).contains(&epoch) => SystemTime::UNIX_EPOCH + Duration::from_secs_f64(epoch),
        Some(wait) => return Some(seconds(wait)),
        None => match humantime::parse_duration(text) {
            Ok(wait) => return Some(wait.min(FOREVER)),
            Err(_) => httpdate::parse_http_date(text).ok().or_else(|| humantime::parse_rfc3339_weak(text).ok())?,
        },
    };
    // The provider's own clock, where it gives it, is immune to a skew in ours.
    let now = header(headers, "date").and_then(|date| httpdate::parse_http_date(date).ok());
    Some(moment.duration_since(now.unwrap_or_else(SystemTime::now)).unwrap_or_default().min(FOREVER))
}

fn in_message(message: &str) -> Option<Duration> {
    let phrase = pattern!(
        r"(?i)(?:try again|retry(?:ing)?|retried|wait|resets?|available|try later|请在?|请等待)[ -]?(?:again |for |in|after|within)?:? ?(?:about |approximately |at least |~)?((?:\d+(?:\.\d+)? ?(?:milliseconds?|ms|seconds?|secs?|s|minutes?|mins?|m|hours?|hrs?|h|days?|d|秒|分钟)[ ,]*)+)(?:[^a-z]|$)"
    );
    let parts = pattern!(r"(\d+(?:\.\d+)?) ?([^\d ,]+)");
    let found = phrase.captures(message)?[1].to_lowercase();
    let total = parts.captures_iter(&found).filter_map(|part| {
        let unit = match &part[2] {
            unit if unit == "ms" || unit.starts_with("milli") => 1e-3,
            unit if unit.starts_with(['m', '分']) => 60.0,
            unit if unit.starts_with('h') => 3_600.0,
            unit if unit.starts_with('d') => 86_400.0,
            _ => 1.0,
        };
        Some(number(&part[1])? * unit)
    });
    Some(seconds(total.sum()))
}
