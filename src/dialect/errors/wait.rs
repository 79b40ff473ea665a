//! Finds the wait that a failure states: in a header, a field or the message.

use std::sync::LazyLock;
use std::time::Duration;

use http::HeaderMap;
use regex::Regex;

use super::fields::ErrorFields;
use super::rate_headers;
use super::span::{number, positive, span};
use crate::util::text::{header, pattern};
use crate::util::time::seconds;

#[rustfmt::skip]
const MILLISECOND_HEADERS: &[&str] = &[
    "retry-after-ms",       // Azure
    "x-ms-retry-after-ms",  // Azure
    "x-amz-retry-after",    // AWS
];

#[rustfmt::skip]
const HEADERS: &[&str] = &[
    "retry-after",
    "x-retry-after",
    "x-ratelimit-user-retry-after",  // Copilot
    "x-ratelimit-timeremaining",     // GitHub Models
];

/// Lengths of time come before moments, which depend on our clock.
#[rustfmt::skip]
const FIELDS: &[&str] = &[
    "retrydelay",           // Gemini
    "quotaresetdelay",      // Gemini
    "retry_after_seconds",  // OpenRouter
    "retryafterseconds",
    "resets_in_seconds",    // OpenAI
    "reset_seconds",        // CLIProxyAPI, OmniRoute
    "reset_after_seconds",
    "estimated_time",       // Hugging Face
    "retry_after",          // OpenRouter, Cloudflare
    "retry-after",
    "retryafter",
    "retry_in",
    "resets_in",
    "reset_in",
    "reset_after",
    "reset_time",           // CLIProxyAPI
    "resets_at",            // OpenAI
    "resetsat",
    "reset_at",
    "resetat",
    "quotaresettimestamp",  // Gemini
];

/// What stands before a wait in a message, as regular expressions over lower-case text.
#[rustfmt::skip]
const LEADS: &[&str] = &[
    "try(?:ing)? again",             // OpenAI, Groq
    "try later",
    "retr(?:y|ying|ied)(?: again)?", // Gemini, Azure
    "wait(?:ing)?",                  // Copilot
    "resets?",                       // Gemini
    "refresh(?:es)?",
    "available(?: again)?",
    "cool(?:ing )?down",
    "请在?",
    "等待",
    "将[在于]",
    "через",
];

/// Each unit's spellings, longest first, and its length in seconds.
#[rustfmt::skip]
const UNITS: &[(&[&str], f64)] = &[
    (&["milliseconds", "millisecond", "ms", "毫秒"], 1e-3),
    (&["seconds", "second", "secs", "sec", "s", "秒", "сек"], 1.0),
    (&["minutes", "minute", "mins", "min", "m", "分钟", "分", "мин"], 60.0),
    (&["hours", "hour", "hrs", "hr", "h", "小时", "час"], 3_600.0),
    (&["days", "day", "d", "天"], 86_400.0),
];

/// The wait from wherever it is stated most exactly.
pub(crate) fn stated(headers: &HeaderMap, envelope: &ErrorFields) -> Option<Duration> {
    in_headers(headers)
        .or_else(|| in_body(headers, envelope))
        .or_else(|| until_reset(headers, envelope))
}

fn in_headers(headers: &HeaderMap) -> Option<Duration> {
    let in_millis = MILLISECOND_HEADERS
        .iter()
        .find_map(|name| milliseconds(header(headers, *name)?));
    in_millis.or_else(|| {
        HEADERS
            .iter()
            .find_map(|name| span(header(headers, *name)?, headers))
    })
}

/// The wait in the body's fields or its message. `headers` only tell the provider's time.
pub(crate) fn in_body(headers: &HeaderMap, envelope: &ErrorFields) -> Option<Duration> {
    let in_millis = envelope
        .field(&["retry_after_ms", "retryafterms"])
        .and_then(milliseconds);
    let in_fields = in_millis.or_else(|| {
        FIELDS
            .iter()
            .find_map(|name| span(envelope.field(&[name])?, headers))
    });
    let in_message = in_message(&envelope.message.to_lowercase(), headers);
    match (in_fields, in_message) {
        // Gemini's field is the message's wait rounded down, so the message is the better figure. Other
        // providers' messages are the rougher one.
        (Some(field), Some(message)) => Some(message.clamp(field, field + Duration::from_secs(1))),
        (field, message) => field.or(message),
    }
}

/// The time until a limit that has nothing left starts again.
fn until_reset(headers: &HeaderMap, envelope: &ErrorFields) -> Option<Duration> {
    // OpenRouter repeats these two headers in its body.
    let find = |name: &str| header(headers, name).or(envelope.field(&[name]));
    let unnamed = ["x-ratelimit", "ratelimit"].iter().find_map(|prefix| {
        let is_spent = find(&format!("{prefix}-remaining")) == Some("0");
        span(
            find(&format!("{prefix}-reset")).filter(|_| is_spent)?,
            headers,
        )
    });
    // The IETF's form, which Hugging Face sends: `"api";r=0;t=30`.
    let structured = header(headers, "ratelimit")
        .and_then(|value| pattern!(r"(?-u)\br=0; ?t=(\d+)").captures(value))
        .and_then(|found| span(&found[1], headers));
    let named = rate_headers::spent_resets(headers)
        .filter_map(|reset| span(reset, headers))
        .max();
    unnamed.max(structured).max(named)
}

fn milliseconds(text: &str) -> Option<Duration> {
    positive(seconds(number(text)? / 1e3))
}

/// A lead such as "try again in", and then either lengths of time or a moment in UTC.
static SENTENCE: LazyLock<Regex> = LazyLock::new(|| {
    let leads = LEADS.join("|");
    let link = "[ _-]?(?:for|in|after|within|at|on)?[:=]? ?(?:about |approximately |at least |~)?";
    let units: Vec<&str> = UNITS
        .iter()
        .flat_map(|(spellings, _)| *spellings)
        .copied()
        .collect();
    let length = format!(r"[0-9]+(?:\.[0-9]+)? ?(?:{})(?:\(s\))?", units.join("|"));
    let lengths = format!("{length}(?:,? ?(?:and )?{length})*");
    let moment = "[0-9-]{10}(?:t| | at )[0-9:.]{5,18}(?:z| utc|\\+00:00)";
    let source =
        format!("(?:{leads}){link}(?:(?<lengths>{lengths})(?:[^a-z]|$)|(?<moment>{moment}))");
    Regex::new(&source).expect("the patterns are valid constants")
});

fn in_message(message: &str, headers: &HeaderMap) -> Option<Duration> {
    let found = SENTENCE.captures(message)?;
    if let Some(moment) = found.name("moment") {
        let parts =
            pattern!(r"^(.{10})[a-z ]+([0-9]+:[0-9]+)(:[0-9.]+)?").captures(moment.as_str())?;
        let seconds = parts.get(3).map_or(":00", |seconds| seconds.as_str());
        return span(&format!("{}T{}{seconds}Z", &parts[1], &parts[2]), headers);
    }
    let mut total = 0.0;
    for length in pattern!(r"([0-9.]+) ?([^0-9 ,(]+)").captures_iter(&found["lengths"]) {
        let (_, unit) = UNITS
            .iter()
            .find(|(spellings, _)| spellings.contains(&&length[2]))?;
        total += number(&length[1])? * unit;
    }
    positive(seconds(total))
}
