//! Reads any provider's error body, once, into common fields.

use std::borrow::Cow;

use http::HeaderMap;
use serde_json::value::RawValue;

use super::redact;
use crate::dialect::json::view::Json;
use crate::util::text::{header, pattern};

/// Gateways wrap errors in errors, and deeper than this is not a real one.
const MAX_DEPTH: usize = 8;
/// Past this a body is read as broken JSON, for its first message.
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_MESSAGE_BYTES: usize = 8 * 1024;
const MAX_CODES: usize = 64;
const MAX_ITEMS: usize = 16;
const MAX_SCALAR_BYTES: usize = 256;

/// Fields that hold more of the error. Others, such as `input` and `failed_generation`, echo the
/// prompt or the answer, and are never read.
const NESTED: [&str; 18] = [
    "error",
    "errors",
    "innererror",
    "inner_error",
    "details",
    "detail",
    "metadata",
    "violations",
    "availability",
    "headers",
    "base_resp",
    "response",
    "choices",
    "delta",
    "x_groq",
    "data",
    "header",
    "body",
];
const MESSAGES: [&str; 12] = [
    "message",
    "msg",
    "error",
    "detail",
    "details",
    "raw",
    "status_msg",
    "error_msg",
    "error_message",
    "errormessage",
    "title",
    "error_description",
];
const CODES: [&str; 10] = [
    "code",
    "type",
    "status",
    "error_type",
    "error_code",
    "reason",
    "__type",
    "status_code",
    "http_code",
    "statuscode",
];

/// An error's fields, gathered from every level of its body.
#[derive(Debug, Default)]
pub(crate) struct ErrorFields {
    /// The messages, outermost first.
    pub message: String,
    /// Codes, types and reasons, each as [`normal`] gives it.
    pub codes: Vec<String>,
    /// The innermost HTTP status that the body states.
    pub status: Option<u16>,
    /// Google's names for the quotas that were exceeded.
    pub quotas: Vec<String>,
    /// Fields that hold a number or a duration, by lower-case name.
    fields: Vec<(String, String)>,
}

/// A code in lower case and without separators, so that `RateLimitError` is `rate_limit_error`.
pub(crate) fn normal(code: &str) -> String {
    significant(code).map(char::from).collect()
}

fn significant(code: &str) -> impl Iterator<Item = u8> {
    code.bytes()
        .filter(u8::is_ascii_alphanumeric)
        .map(|byte| byte.to_ascii_lowercase())
}

impl ErrorFields {
    pub(crate) fn read(headers: &HeaderMap, body: &[u8]) -> Self {
        let mut envelope = Self::default();
        if let Some(name) =
            header(headers, "x-amzn-errortype").and_then(|value| value.split(':').next())
        {
            envelope.codes.push(normal(name));
        }
        let text = String::from_utf8_lossy(&body[..body.len().min(MAX_BODY_BYTES)]);
        let text = text.trim_start_matches('\u{feff}').trim();
        let json = text.strip_prefix("data:").unwrap_or(text).trim_start();
        match Json::parse(json) {
            Ok(value) if value.is_text() => envelope.text(&text_of(value), 0),
            Ok(value) => envelope.walk(value, 0),
            Err(_) if json.starts_with(['{', '[']) => {
                let found = pattern!(r#""message"\s*:\s*"((?:[^"\\]|\\.)*)"#).captures(json);
                envelope.push_message(found.as_ref().map_or("", |found| &found[1]));
            }
            Err(_) if text.starts_with('<') => {
                let found = pattern!(r"(?is)<(?:title|h1|message)[^>]*>([^<]*)").captures(text);
                envelope.push_message(found.as_ref().map_or("", |found| &found[1]));
            }
            Err(_) => envelope.text(text, 0),
        }
        envelope.find_relayed_codes();
        envelope
    }

    /// Case and separators do not matter.
    pub(crate) fn has_code(&self, code: &str) -> bool {
        self.codes
            .iter()
            .any(|known| known.bytes().eq(significant(code)))
    }

    pub(crate) fn field(&self, names: &[&str]) -> Option<&str> {
        names
            .iter()
            .find_map(|name| self.fields.iter().find(|(key, _)| key == name))
            .map(|(_, value)| &**value)
    }

    /// Relays keep the upstream's code in their message: `litellm.RateLimitError: `, `[server_error]`,
    /// or a field of a Python dict.
    fn find_relayed_codes(&mut self) {
        let message = redact::without_pydantic_input(&self.message);
        let relayed = pattern!(
            r"(?-u)\b(\w+(?:Error|Exception)):|: \[([a-z_]+)\] |'(?:code|type|status)': '(\w+)'"
        );
        for found in relayed.captures_iter(&message).take(MAX_CODES) {
            self.codes.extend(
                found
                    .iter()
                    .skip(1)
                    .flatten()
                    .map(|code| normal(code.as_str())),
            );
        }
    }

    fn walk(&mut self, value: Json<'_>, depth: usize) {
        if depth > MAX_DEPTH {
            return;
        }
        for item in value.items().into_iter().take(MAX_ITEMS) {
            if item.is_text() {
                self.text(&text_of(item), depth + 1);
            } else {
                self.walk(item, depth + 1);
            }
        }
        let fields = value.fields();
        for (key, value) in fields.all() {
            self.scalar(key.to_ascii_lowercase(), value);
        }
        for (key, value) in fields.all() {
            let key = &*key.to_ascii_lowercase();
            let is_message = MESSAGES.contains(&key);
            // In a choice, `message` is the model's answer.
            let is_answer = || {
                value
                    .fields()
                    .all()
                    .any(|(key, _)| matches!(key, "role" | "content"))
            };
            if is_message && value.is_text() {
                self.text(&text_of(value), depth + 1);
            } else if NESTED.contains(&key) || is_message && !is_answer() {
                self.walk(value, depth + 1);
            }
        }
    }

    fn scalar(&mut self, key: String, value: Json<'_>) {
        if value.is_object() || value.is_list() || !value.is_present() {
            return;
        }
        let text = text_of(value).into_owned();
        if text.len() > MAX_SCALAR_BYTES {
            return;
        }
        if CODES.contains(&&*key) && self.codes.len() < MAX_CODES {
            self.status = text
                .parse()
                .ok()
                .filter(|status| (400..600).contains(status))
                .or(self.status);
            self.codes.push(normal(&text));
            // "Throttling.RateQuota" and "com.amazon#ThrottlingException" name their kind last.
            self.codes
                .extend(text.rsplit_once(['.', '#']).map(|(_, last)| normal(last)));
        } else if matches!(&*key, "quotaid" | "quota_limit") && self.quotas.len() < MAX_CODES {
            self.quotas.push(normal(&text));
        } else if self.fields.len() < 4 * MAX_CODES {
            self.fields.push((key, text));
        }
    }

    /// A message, which may hold an upstream error's JSON.
    fn text(&mut self, text: &str, depth: usize) {
        let upstream = text.find('{').and_then(|start| {
            let mut values =
                serde_json::Deserializer::from_str(&text[start..]).into_iter::<&RawValue>();
            let value = Json::from(values.next()?.ok()?);
            let is_error = value
                .fields()
                .all()
                .any(|(key, _)| matches!(key, "error" | "message" | "detail"));
            is_error.then_some((start, value))
        });
        self.push_message(&text[..upstream.as_ref().map_or(text.len(), |(start, _)| *start)]);
        if let Some((_, value)) = upstream {
            self.walk(value, depth);
        }
    }

    fn push_message(&mut self, text: &str) {
        let text = text.trim().trim_end_matches([':', '[']);
        let text =
            &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES.saturating_sub(self.message.len()))];
        if !self.message.contains(text) {
            self.message
                .push_str(if self.message.is_empty() { "" } else { ": " });
            self.message.push_str(text);
        }
    }
}

/// A string's text, or any other value as it stands.
fn text_of(value: Json<'_>) -> Cow<'_, str> {
    value.text().unwrap_or(value.raw().trim_matches('"').into())
}
