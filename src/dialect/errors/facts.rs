//! Gathers what an error states beyond its kind: token counts, a request id and a wait.

use std::sync::LazyLock;

use http::HeaderMap;
use regex::Regex;

use super::fields::ErrorFields;
use super::wait;
use crate::types::facts::Facts;
use crate::util::text::header;

/// What stands before the limit that was passed, as regular expressions over lower-case text.
#[rustfmt::skip]
const BEFORE_LIMIT: &[&str] = &[
    r"limit(?::| of)? ",                                                      // OpenAI, Copilot
    r"(?:context|prompt|input) (?:length|size|window)(?: is| of(?: only)?)? \(?", // OpenAI, xAI
    r"tokens allowed \(",                                                     // Gemini
    r"supports up to ",                                                       // Vertex
    r"must be <= ",                                                           // Text Generation Inference
    r"must have less than ",                                                  // Text Generation Inference
    r"n_ctx: ",                                                               // LM Studio
    r"max size: ",                                                            // GitHub Models
    r"should be \[1, ",                                                       // Alibaba
    r"(?:\d|tokens) > ",                                                      // Anthropic
];

/// What stands before the size of the request.
#[rustfmt::skip]
const BEFORE_REQUESTED: &[&str] = &[
    r"requested:? (?:a total of |about |~)?",     // OpenAI, SGLang
    r"resulted in ",                              // OpenAI
    r"too long: ",                                // Anthropic
    r"token count (?:is |of |\()",                // Gemini, Copilot
    r"(?:request|prompt) (?:contains |has |\()",  // xAI, llama.cpp
    r"given: ",                                   // Text Generation Inference
    r"n_keep: ",                                  // LM Studio
    r"keep the first ",                           // LM Studio
];

const REQUEST_ID_HEADERS: [&str; 4] = [
    "x-request-id",
    "request-id",
    "apim-request-id",
    "x-amzn-requestid",
];

static LIMIT: LazyLock<Regex> = LazyLock::new(|| number_after(BEFORE_LIMIT));
static REQUESTED: LazyLock<Regex> = LazyLock::new(|| number_after(BEFORE_REQUESTED));

fn number_after(leads: &[&str]) -> Regex {
    let source = format!(r"(?-u)(?:{})(\d+(?:,\d{{3}})*)", leads.join("|"));
    Regex::new(&source).expect("the patterns are valid constants")
}

pub(crate) fn read(headers: &HeaderMap, envelope: &ErrorFields) -> Facts {
    let message = envelope.message.to_lowercase();
    let counts_tokens = ["token", "context", "length", "tpm"]
        .iter()
        .any(|word| message.contains(word));
    let count = |field: &str, in_message: &LazyLock<Regex>| {
        if !counts_tokens {
            return None;
        }
        let digits = match envelope.field(&[field]) {
            Some(digits) => digits,
            None => in_message.captures(&message)?.get(1)?.as_str(),
        };
        digits.replace(',', "").parse().ok()
    };
    let request_id = REQUEST_ID_HEADERS
        .iter()
        .find_map(|name| header(headers, *name));
    Facts {
        retry_after: wait::stated(headers, envelope),
        token_limit: count("n_ctx", &LIMIT),
        tokens_requested: count("n_prompt_tokens", &REQUESTED),
        request_id: request_id
            .or(envelope.field(&["request_id"]))
            .map(str::to_owned),
        do_not_retry: header(headers, "x-should-retry") == Some("false")
            || envelope.field(&["retryable"]) == Some("false"),
        may_have_run: false,
    }
}
