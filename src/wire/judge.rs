//! Applies the rule tables to an error's envelope, and gathers the facts that it states.

use std::sync::LazyLock;

use http::HeaderMap;
use regex::RegexSet;

use super::envelope::Envelope;
use super::rules::{DECISIVE_CODES, GENERAL_CODES, PHRASES, Row, by_status};
use super::{header, pattern, redact, wait};
use crate::{Facts, Kind};

pub(crate) type Finding = (&'static str, Kind);

/// The kind of a failure. `status` is the one on the wire, which can be 200.
pub(crate) fn kind(status: u16, envelope: &Envelope, facts: &Facts) -> Finding {
    let message = own_words(status, &envelope.message);
    let relayed = pattern!(r"(?:status(?: code)?|error code|http):? ([45]\d\d)\b").captures(&message);
    let stated = envelope.status.or_else(|| relayed?[1].parse().ok());
    // A relay's 200, 400 or 500 says only that something upstream went wrong.
    let status = stated.filter(|_| matches!(status, 200..=299 | 400 | 500 | 502)).unwrap_or(status);
    by_quota(envelope)
        .or_else(|| by_allowance(&message, facts))
        .or_else(|| by_code(DECISIVE_CODES, envelope))
        .or_else(|| by_phrase(status, &message, facts))
        .or_else(|| by_general_code(status, envelope))
        .unwrap_or(match status {
            200..=299 => ("body.error", Kind::ServerError),
            _ => ("status", by_status(status)),
        })
}

/// The message in lower case, less the parts that quote the request. Only an output cap's name is kept.
fn own_words(status: u16, message: &str) -> String {
    let message = redact::without_pydantic_input(message).to_lowercase();
    let message = pattern!(r"https?://\S+").replace_all(&message, "");
    // A relay in Python prints the upstream error as a dict, whose values are no quotes of the request.
    let message = pattern!(r#"'(?:message|code|type)': (?:'([^']*)'|"([^"]*)")"#).replace_all(&message, "$1$2");
    match status {
        400 | 404 | 422 => pattern!(r#"(^|\W)(?:'[^']*'|"[^"]*"|`[^`]*`)"#)
            .replace_all(&message, |quote: &regex::Captures<'_>| {
                match pattern!(r"^\W+max_\w+\W$").is_match(&quote[0]) {
                    true => quote[0].to_owned(),
                    false => format!("{}_", &quote[1]),
                }
            })
            .into_owned(),
        _ => message.into_owned(),
    }
}

/// Google words every quota as billing, and tells them apart only in the details.
fn by_quota(envelope: &Envelope) -> Option<Finding> {
    let any = |window: &str| envelope.quotas.iter().any(|quota| quota.contains(window));
    let none_granted = envelope.field(&["quota_limit_value", "quotavalue"]) == Some("0")
        || pattern!(r"(?i)quota exceeded for metric\S* \S+ limit: 0\b").is_match(&envelope.message);
    if none_granted {
        Some(("quota.zero", Kind::QuotaExhausted))
    } else if any("perday") {
        Some(("quota.daily", Kind::QuotaExhausted))
    } else {
        any("perminute").then_some(("quota.per_minute", Kind::RateLimited))
    }
}

/// A throttle that states a request larger than the whole limit can never pass.
fn by_allowance(message: &str, facts: &Facts) -> Option<Finding> {
    let is_throttle = pattern!(r"per min|\btpm\b|rate limit").is_match(message);
    (is_throttle && facts.tokens_requested? > facts.token_limit?).then_some(("limit.never_fits", Kind::RequestTooLarge))
}

fn by_code(table: &[Row], envelope: &Envelope) -> Option<Finding> {
    let row = table.iter().find(|(.., codes)| codes.split(' ').any(|code| envelope.has_code(code)))?;
    Some((row.0, row.1))
}

fn by_phrase(status: u16, message: &str, facts: &Facts) -> Option<Finding> {
    static SET: LazyLock<RegexSet> = LazyLock::new(|| {
        // ASCII classes compile in a fraction of the time, and the phrases need no others.
        let ascii =
            |phrase: &str| phrase.replace(r"\w", "[a-z0-9_]").replace(r"\b", r"(?-u:\b)").replace(r"\d", "[0-9]");
        RegexSet::new(PHRASES.iter().map(|row| ascii(row.2))).expect("the phrases are valid constants")
    });
    let soon = facts.retry_after.is_some_and(|wait| wait.as_secs() <= 120);
    let fits = |&(_, kind, _): &Row| match (kind, status) {
        // A 429 that names a short wait is a throttle, whatever it says of plans and billing.
        (Kind::QuotaExhausted, 429) => !soon,
        (Kind::ContextLength | Kind::ModelUnavailable | Kind::InvalidRequest | Kind::Authentication, 429) => false,
        (Kind::InvalidRequest, 401 | 403) | (Kind::ModelUnavailable, 503) => false,
        (Kind::RateLimited | Kind::Overloaded, 401 | 402) | (Kind::ContextLength, 402) => false,
        _ => true,
    };
    let row = SET.matches(message).into_iter().map(|index| &PHRASES[index]).find(|row| fits(row));
    row.map(|row| (row.0, row.1)).or_else(|| {
        let timed_out = pattern!(r"timed? ?out|deadline (exceeded|expired)").is_match(message);
        (timed_out && matches!(status, 200..=299 | 500 | 502 | 503)).then_some(("text.timeout", Kind::Timeout))
    })
}

fn by_general_code(status: u16, envelope: &Envelope) -> Option<Finding> {
    by_code(GENERAL_CODES, envelope).filter(|(_, kind)| match status {
        200..=299 => true,
        // Servers label every error of theirs `invalid_request_error` or `server_error`.
        400 | 403 | 500 | 502 => !matches!(kind, Kind::InvalidRequest | Kind::ServerError),
        _ => false,
    })
}

pub(crate) fn facts(headers: &HeaderMap, envelope: &Envelope) -> Facts {
    let message = envelope.message.to_lowercase();
    let number = |fields: &[&str], phrase: &regex::Regex| {
        let in_text = || phrase.captures(&message)?.iter().skip(1).flatten().next().map(|found| found.as_str());
        envelope.field(fields).or_else(in_text)?.replace(',', "").parse().ok()
    };
    let limit = pattern!(
        r"(?-u)(?:limit(?::| of)? |(?:context|prompt|input) (?:length|size|window)(?: is| of(?: only)?)? \(?|tokens allowed \(|supports up to |must be <= |n_ctx: |max size: |should be \[1, |(?:\d|tokens) > )(\d+(?:,\d{3})*)"
    );
    let requested = pattern!(
        r"(?-u)(?:requested:? (?:a total of |about |~)?|resulted in |too long: |token count (?:is |of |\()|(?:request|prompt) (?:contains |has |\()|given: |n_keep: |keep the first )(\d+(?:,\d{3})*)"
    );
    let ids = ["x-request-id", "request-id", "apim-request-id", "x-amzn-requestid"];
    Facts {
        retry_after: wait::stated(headers, envelope),
        token_limit: number(&["n_ctx"], limit).filter(|_| mentions_tokens(&message)),
        tokens_requested: number(&["n_prompt_tokens"], requested).filter(|_| mentions_tokens(&message)),
        request_id: ids
            .iter()
            .find_map(|name| header(headers, *name))
            .or(envelope.field(&["request_id"]))
            .map(Into::into),
        do_not_retry: header(headers, "x-should-retry") == Some("false")
            || envelope.field(&["retryable"]) == Some("false"),
    }
}

fn mentions_tokens(message: &str) -> bool {
    ["token", "context", "length", "tpm"].iter().any(|word| message.contains(word))
}
