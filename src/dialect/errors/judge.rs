//! Applies the rule tables to an error's envelope.

use std::time::Duration;

use http::HeaderMap;
use regex::Captures;

use super::fields::ErrorFields;
use super::rules::matching::holds_phrase;
use super::rules::rule::Rule;
use super::rules::statuses::by_status;
use super::rules::{codes, phrases};
use super::{facts, rate_headers, redact, wait};
use crate::types::facts::Facts;
use crate::types::kind::Kind;
use crate::util::text::pattern;

/// A 429 that names a wait this short is a throttle, whatever it says of plans and billing.
const THROTTLE_WAIT: Duration = Duration::from_secs(120);
/// A 429 whose body names a wait this long is a spent allowance, whatever it calls itself.
const QUOTA_WAIT: Duration = Duration::from_secs(3_600);

/// The name of a rule, and the kind that it gives.
pub(crate) type RuleMatch = (&'static str, Kind);

/// What the rules look at.
struct Signals<'a> {
    /// The innermost status that can be believed.
    status: u16,
    headers: &'a HeaderMap,
    envelope: &'a ErrorFields,
    facts: &'a Facts,
    /// The message as the phrases are written.
    words: String,
    wait_in_body: Option<Duration>,
}

/// The kind of a failure. `status` is the one on the wire, which can be 200.
pub(crate) fn kind(
    status: u16,
    headers: &HeaderMap,
    envelope: &ErrorFields,
    facts: &Facts,
) -> RuleMatch {
    let evidence = Signals::new(status, headers, envelope, facts);
    evidence.unless_long_wait(evidence.by_rules().unwrap_or_else(|| evidence.by_status()))
}

/// Whether a rule knows this body's codes or words, so that its kind does not rest on the status alone.
pub(crate) fn recognises(status: u16, headers: &HeaderMap, body: &[u8]) -> bool {
    let envelope = ErrorFields::read(headers, body);
    Signals::new(status, headers, &envelope, &facts::read(headers, &envelope))
        .by_rules()
        .is_some()
}

/// The status to judge by. A relay's 200, 400, 500 or 502 says only that something upstream went wrong, so a
/// status inside the body takes its place.
fn innermost_status(status: u16, envelope: &ErrorFields, words: &str) -> u16 {
    let status = if (200..300).contains(&status) {
        200
    } else {
        status
    };
    if !matches!(status, 200 | 400 | 500 | 502) {
        return status;
    }
    let in_words =
        pattern!(r"(?-u)(?:status(?:[ _]code)?|error code|api error|http)[:=]? ?\(?([45]\d\d)\b")
            .captures(words)
            // The status of a link that the provider could not fetch is not the provider's.
            .filter(|_| {
                !["download*", "fetch*"]
                    .iter()
                    .any(|phrase| holds_phrase(words, phrase))
            })
            .and_then(|found| found[1].parse().ok());
    let in_fields = envelope.status.filter(|&stated| stated != status);
    in_fields.or(in_words).unwrap_or(status)
}

/// The provider's own words, in the lower-case form that phrases are written in. Links and quotations from
/// the request are left out.
fn own_words(status: u16, message: &str) -> String {
    let message = redact::without_pydantic_input(message)
        .to_lowercase()
        .replace('’', "'");
    let message = pattern!(r"https?://\S+").replace_all(&message, "");
    // A relay prints the upstream error as a dict or as broken JSON, whose values are no quotations.
    let upstream_field = pattern!(r#"['"](?:message|code|type)['"]: ?(?:'([^']*)'|"([^"]*)")"#);
    let message = upstream_field.replace_all(&message, "$1$2");
    let quotes_request = matches!(status, 400 | 404 | 422);
    let quotation = pattern!(r#"(^|[^a-z0-9])(?:'([^']*)'|"([^"]*)"|`([^`]*)`)"#);
    let message = quotation.replace_all(&message, |found: &Captures<'_>| {
        let quoted = found
            .iter()
            .skip(2)
            .flatten()
            .next()
            .map_or("", |quoted| quoted.as_str());
        let is_kept = !quotes_request || pattern!(r"^max_[a-z_]*tokens$").is_match(quoted);
        format!("{}{}", &found[1], if is_kept { quoted } else { "_" })
    });
    message.replace('-', " ")
}

impl<'a> Signals<'a> {
    fn new(
        status: u16,
        headers: &'a HeaderMap,
        envelope: &'a ErrorFields,
        facts: &'a Facts,
    ) -> Self {
        let words = own_words(status, &envelope.message);
        Self {
            status: innermost_status(status, envelope, &words),
            headers,
            envelope,
            facts,
            words,
            wait_in_body: wait::in_body(headers, envelope),
        }
    }

    fn by_rules(&self) -> Option<RuleMatch> {
        self.by_zero_limit()
            .or_else(|| self.by_quota_name())
            .or_else(|| self.by_allowance())
            .or_else(|| self.by_overriding_phrase())
            .or_else(|| self.by_code(codes::DECISIVE))
            .or_else(|| self.by_phrase())
            .or_else(|| self.by_code(codes::GENERAL))
    }

    /// Matches a stated limit of zero. Neither a wait nor a smaller request helps an account that is granted
    /// nothing.
    fn by_zero_limit(&self) -> Option<RuleMatch> {
        let in_fields =
            self.envelope
                .field(&["quota_limit_value", "quotavalue", "x-ratelimit-limit"])
                == Some("0");
        let in_words = pattern!(
            r"(?:limit(?: is| of)?|max rpm|max tpm)[:=]? ?0(?:[^a-z0-9.,]|[.,][^0-9]|[.,]?$)"
        );
        let is_limit =
            self.status == 429 || self.status == 413 || holds_phrase(&self.words, "quota");
        let is_zero = in_fields
            || in_words.is_match(&self.words)
            || rate_headers::grants_nothing(self.headers);
        (is_limit && is_zero).then_some(("quota.zero", Kind::QuotaExhausted))
    }

    /// Matches on the name of a Google quota. Its messages speak of billing for every quota, so only the name
    /// tells a throttle from a spent allowance.
    fn by_quota_name(&self) -> Option<RuleMatch> {
        let names = |window: &str| {
            self.envelope
                .quotas
                .iter()
                .any(|quota| quota.contains(window))
        };
        if names("perday") {
            Some(("quota.daily", Kind::QuotaExhausted))
        } else if names("perminute") || pattern!("_per_minute").is_match(&self.words) {
            Some(("quota.per_minute", Kind::RateLimited))
        } else {
            None
        }
    }

    /// Matches a throttle which says that the request is larger than the whole limit. No wait would let that
    /// request pass.
    fn by_allowance(&self) -> Option<RuleMatch> {
        let never_fits = self.facts.tokens_requested? > self.facts.token_limit?;
        let is_throttle = ["per min*", "tpm", "rate limit*"]
            .iter()
            .any(|phrase| holds_phrase(&self.words, phrase));
        (is_throttle && never_fits).then_some(("limit.never_fits", Kind::RequestTooLarge))
    }

    fn by_overriding_phrase(&self) -> Option<RuleMatch> {
        let with_links = self.envelope.message.to_lowercase().replace('-', " ");
        self.first(phrases::OVERRIDING, None, |_, phrase| {
            holds_phrase(&with_links, phrase)
        })
    }

    /// Matches on the error's code. A billing code is ignored if the body states a short wait, but not for a
    /// `retry-after` header, which proxies add to every 429.
    fn by_code(&self, table: &[Rule]) -> Option<RuleMatch> {
        self.first(table, self.wait_in_body, |_, code| {
            self.envelope.has_code(code)
        })
    }

    fn by_phrase(&self) -> Option<RuleMatch> {
        self.first(phrases::PHRASES, self.facts.retry_after, |kind, phrase| {
            holds_phrase(&self.words, phrase) && !self.outranks(kind, phrase)
        })
    }

    /// Whether the status counts for more than this phrase. A 400 blames the request, and one word somewhere in a
    /// sentence is too little to say otherwise.
    fn outranks(&self, kind: Kind, phrase: &str) -> bool {
        const SHORTEST_SENTENCE: usize = 5;
        let is_one_word = phrase.is_ascii() && !phrase.contains([' ', '_']);
        let is_sentence = self.words.split_whitespace().count() >= SHORTEST_SENTENCE;
        let agrees = kind.defaults().blames_request || kind == Kind::ContentFiltered;
        // A word that opens the message with a colon is the error's code.
        let is_code = self.words.starts_with(&format!("{phrase}:"));
        matches!(self.status, 400 | 422) && is_one_word && is_sentence && !agrees && !is_code
    }

    fn by_status(&self) -> RuleMatch {
        match self.status {
            200 => ("body.error", Kind::ServerError),
            status => ("status", by_status(status)),
        }
    }

    /// The first rule of a table that fits the status and the stated wait, and has a line that matches.
    fn first(
        &self,
        table: &[Rule],
        wait: Option<Duration>,
        matches: impl Fn(Kind, &str) -> bool,
    ) -> Option<RuleMatch> {
        let clears_soon = self.status == 429 && wait.is_some_and(|wait| wait <= THROTTLE_WAIT);
        table
            .iter()
            .filter(|rule| rule.statuses.include(self.status))
            .filter(|rule| !(clears_soon && rule.kind == Kind::QuotaExhausted))
            .find(|rule| rule.any_of.iter().any(|line| matches(rule.kind, line)))
            .map(|rule| (rule.name, rule.kind))
    }

    fn unless_long_wait(&self, finding: RuleMatch) -> RuleMatch {
        let waits_long = self.wait_in_body.is_some_and(|wait| wait >= QUOTA_WAIT);
        if finding.1 == Kind::RateLimited && waits_long {
            ("quota.long_wait", Kind::QuotaExhausted)
        } else {
            finding
        }
    }
}
