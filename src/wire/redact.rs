//! Keeps credentials and prompts out of errors.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use serde_json::Value;

use super::pattern;
use crate::HttpRequest;

const MARK: &str = "[redacted]";
/// Shorter keys are placeholders such as `x` or `none`, and replacing them would garble the text.
const SHORTEST_SECRET: usize = 5;

pub(crate) fn is_credential_header(name: &HeaderName, value: &HeaderValue) -> bool {
    let name = name.as_str();
    value.is_sensitive()
        || ["authorization", "-key", "apikey", "-token", "-secret", "cookie"].iter().any(|tail| name.ends_with(tail))
            && !matches!(name, "idempotency-key" | "x-ratelimit-key")
}

/// The secret in a `name=value` pair of a query, if it holds one.
pub(crate) fn credential_in_query(pair: &str) -> Option<&str> {
    let (name, value) = pair.split_once('=')?;
    let name = name.to_ascii_lowercase();
    ["key", "token", "secret", "sig", "signature", "credential"]
        .iter()
        .any(|tail| name.ends_with(tail))
        .then_some(value)
}

/// The part of a header that identifies the account: no scheme, and no AWS signature, which changes.
fn secret_of(value: &HeaderValue) -> &[u8] {
    let Ok(text) = value.to_str() else { return value.as_bytes() };
    match text.split_once("Credential=") {
        Some((_, scope)) => scope.split('/').next(),
        None => text.rsplit(' ').next(),
    }
    .unwrap_or(text)
    .as_bytes()
}

/// The key that a request authenticates with.
pub(crate) fn credential(request: &HttpRequest) -> Option<&[u8]> {
    let headers = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];
    let in_header = headers.iter().find_map(|name| request.headers().get(*name)).map(secret_of);
    in_header.or_else(|| request.uri().query()?.split('&').find_map(credential_in_query).map(str::as_bytes))
}

/// What one request holds that must not come back out in an error.
#[derive(Default)]
pub(crate) struct Secrets {
    headers: Vec<HeaderValue>,
    uri: Option<Uri>,
    body: Bytes,
    /// Finds the keys. Only a failure needs it.
    finder: OnceLock<Option<AhoCorasick>>,
}

/// Each is used once, on little text, so it is built the quickest way.
fn finder(kind: MatchKind, patterns: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Option<AhoCorasick> {
    let mut builder = AhoCorasick::builder();
    builder.kind(Some(AhoCorasickKind::NoncontiguousNFA)).match_kind(kind).prefilter(false).dense_depth(1);
    builder.build(patterns).ok()
}

impl Secrets {
    pub(crate) fn of(request: &HttpRequest) -> Self {
        let secret = request.headers().iter().filter(|(name, value)| is_credential_header(name, value));
        let uri = request.uri();
        let in_uri = uri.query().is_some() || uri.authority().is_some_and(|host| host.as_str().contains('@'));
        Self {
            headers: secret.map(|(_, value)| value.clone()).collect(),
            uri: in_uri.then(|| uri.clone()),
            body: request.body().clone(),
            finder: OnceLock::new(),
        }
    }

    /// Each key as it was sent, and as a URL or JSON would spell it.
    fn keys(&self) -> Vec<Vec<u8>> {
        let query = self.uri.iter().filter_map(Uri::query).flat_map(|query| query.split('&'));
        let password =
            self.uri.iter().filter_map(|uri| uri.authority()?.as_str().rsplit_once('@')?.0.rsplit(':').next());
        let in_uri = query.filter_map(credential_in_query).chain(password).map(str::as_bytes);
        let spellings = self.headers.iter().map(secret_of).chain(in_uri).flat_map(|key| {
            let text = String::from_utf8_lossy(key);
            let encoded = crate::model::target::escape(&text).to_string();
            [
                key.to_vec(),
                percent_encoding::percent_decode(key).collect(),
                text.replace('/', "\\/").into(),
                encoded.into(),
            ]
        });
        spellings.filter(|key| key.len() >= SHORTEST_SECRET).collect()
    }

    /// Replaces this request's keys, and anything shaped like a well-known key.
    pub(crate) fn without_keys(&self, text: &[u8]) -> Vec<u8> {
        static SHAPED: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
            let shapes = r"(?-u)\b(?:sk-|gsk_|xai-|hf_|nvapi-|pplx-|csk-|AIza|AKIA|ASIA)[\w-]{16,}|([?&](?:api[_-]?)?key=)[\w%.-]{5,}|(Bearer )[\w.~+/=-]{16,}";
            regex::bytes::Regex::new(shapes).expect("the pattern is a valid constant")
        });
        let text = match self.finder.get_or_init(|| finder(MatchKind::LeftmostLongest, self.keys())) {
            Some(keys) => keys.replace_all_bytes(text, &vec![MARK; keys.patterns_len()]),
            None => MARK.into(),
        };
        SHAPED.replace_all(&text, format!("${{1}}${{2}}{MARK}").as_bytes()).into_owned()
    }

    pub(crate) fn headers(&self, headers: &HeaderMap) -> HeaderMap {
        let clean = |name: &HeaderName, value: &HeaderValue| match is_credential_header(name, value) {
            true => None,
            false => HeaderValue::from_bytes(&self.without_keys(value.as_bytes())).ok(),
        };
        let mark = HeaderValue::from_static(MARK);
        headers.iter().map(|(name, value)| (name.clone(), clean(name, value).unwrap_or_else(|| mark.clone()))).collect()
    }

    /// Text that is fit for a log: no key, and no passage that it shares with the prompt.
    pub(crate) fn message(&self, text: &str) -> String {
        let text = self.without_keys(text.as_bytes());
        let text = &text[..text.len().min(2_048)];
        let hidden = self.echoes(text);
        let mut clean = Vec::with_capacity(text.len());
        for (index, byte) in text.iter().enumerate() {
            if !hidden[index] {
                clean.push(*byte);
            } else if index == 0 || !hidden[index - 1] {
                clean.extend(MARK.bytes());
            }
        }
        let clean = String::from_utf8_lossy(&clean);
        without_pydantic_input(&clean).into_owned()
    }

    /// Marks the bytes of `text` that repeat a passage of the prompt, or all of a short one.
    fn echoes(&self, text: &[u8]) -> Vec<bool> {
        const PASSAGE: usize = 24;
        const SHORTEST_PROMPT: usize = 8;
        let mut hidden = vec![false; text.len()];
        let Ok(request) = serde_json::from_slice::<Value>(&self.body) else { return hidden };
        let passages = OnceCell::new();
        each_prompt_text(&request, false, &mut |prompt| match prompt.len() {
            ..SHORTEST_PROMPT => {}
            length @ ..PASSAGE => {
                memchr::memmem::find_iter(text, prompt).for_each(|at| hidden[at..at + length].fill(true))
            }
            _ => match passages.get_or_init(|| finder(MatchKind::Standard, text.windows(PASSAGE))) {
                Some(passages) => passages
                    .find_overlapping_iter(prompt)
                    .for_each(|found| hidden[found.pattern().as_usize()..][..PASSAGE].fill(true)),
                None => hidden.fill(true),
            },
        });
        hidden
    }
}

/// Validation errors from Python servers quote the offending part of the request after `'input':`.
pub(crate) fn without_pydantic_input(message: &str) -> Cow<'_, str> {
    pattern!(r#"(?s)(['"]input['"]: |input_value=).*"#).replace(message, format!("${{1}}{MARK}"))
}

fn each_prompt_text(value: &Value, is_prompt: bool, visit: &mut impl FnMut(&str)) {
    const KEYS: [&str; 9] =
        ["content", "text", "prompt", "input", "system", "instructions", "arguments", "query", "output"];
    const LABELS: [&str; 7] = ["type", "role", "id", "call_id", "tool_use_id", "status", "media_type"];
    match value {
        Value::String(text) if is_prompt => visit(text),
        Value::Array(items) => items.iter().for_each(|item| each_prompt_text(item, is_prompt, visit)),
        Value::Object(fields) => {
            let holds_prompt = |key: &str| KEYS.contains(&key) || is_prompt && !LABELS.contains(&key);
            fields.iter().for_each(|(key, field)| each_prompt_text(field, holds_prompt(key), visit))
        }
        _ => {}
    }
}
