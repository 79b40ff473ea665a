//! The few facts that the layers need from a request's body, found in one pass and then remembered.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::estimate;
use super::json::Json;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::usage::Estimate;

/// Kept in the HTTP request's extensions, and valid for as long as the body is the one it holds.
#[derive(Clone)]
pub(crate) struct Scan {
    body: Bytes,
    /// The `model` value, quotes included.
    model: Option<Range<usize>>,
    pub is_object: bool,
    pub stream: bool,
    /// It only warms a cache, or has a stop sequence that can end an answer before its first character.
    pub allows_empty: bool,
    pub choices: u32,
    pub is_background: bool,
    pub output_cap: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields<'a> {
    #[serde(borrow, deserialize_with = "even_null")]
    model: Option<&'a RawValue>,
    stream: Option<&'a RawValue>,
    stop: Option<&'a RawValue>,
    #[serde(alias = "candidateCount")]
    n: Option<&'a RawValue>,
    background: Option<&'a RawValue>,
    prompt_cache_options: Option<&'a RawValue>,
    max_tokens: Option<&'a RawValue>,
    max_completion_tokens: Option<&'a RawValue>,
    #[serde(alias = "maxOutputTokens", alias = "maxTokens", alias = "num_predict")]
    max_output_tokens: Option<&'a RawValue>,
    #[serde(alias = "stopSequences")]
    stop_sequences: Option<&'a RawValue>,
    #[serde(
        alias = "generationConfig",
        alias = "generation_config",
        alias = "inferenceConfig"
    )]
    options: Option<&'a RawValue>,
}

fn even_null<'de, D: serde::Deserializer<'de>>(
    input: D,
) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(input).map(Some)
}

impl Fields<'_> {
    fn output_cap(&self) -> Option<u32> {
        [
            self.max_completion_tokens,
            self.max_tokens,
            self.max_output_tokens,
        ]
        .into_iter()
        .find_map(number)
    }

    fn has_stop(&self) -> bool {
        self.stop
            .or(self.stop_sequences)
            .is_some_and(|stop| stop.get() != "[]")
    }
}

fn number(raw: Option<&RawValue>) -> Option<u32> {
    raw?.get().parse().ok()
}

impl Scan {
    pub(crate) fn of(request: &mut HttpRequest) -> &mut Self {
        if let Cow::Owned(scan) = Self::peek(request) {
            request.extensions_mut().insert(scan);
        }
        request.extensions_mut().get_mut().expect("inserted above")
    }

    /// The same, without remembering it.
    pub(crate) fn peek(request: &HttpRequest) -> Cow<'_, Self> {
        let body = request.body();
        match request.extensions().get::<Self>() {
            Some(known) if std::ptr::eq(&*known.body, &**body) => Cow::Borrowed(known),
            _ => Cow::Owned(
                Self::read(body).unwrap_or_else(|_| Self::new(body, &Fields::default(), false)),
            ),
        }
    }

    fn read(body: &Bytes) -> serde_json::Result<Self> {
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(serde::de::Error::custom("expected an object"));
        }
        Ok(Self::new(body, &serde_json::from_slice(body)?, true))
    }

    fn new(body: &Bytes, fields: &Fields<'_>, is_object: bool) -> Self {
        let nested: Fields<'_> = fields
            .options
            .and_then(|raw| serde_json::from_str(raw.get()).ok())
            .unwrap_or_default();
        let choices = number(fields.n.or(nested.n)).unwrap_or(1).max(1);
        let output_cap = fields.output_cap().or(nested.output_cap());
        let prewarms = fields
            .prompt_cache_options
            .is_some_and(|options| Json::from(options).get("prewarm").is_filled());
        Self {
            model: fields.model.map(|raw| {
                let start = raw.get().as_ptr().addr() - body.as_ptr().addr();
                start..start + raw.get().len()
            }),
            is_object,
            stream: fields.stream.is_some_and(|raw| raw.get() == "true"),
            allows_empty: prewarms
                || output_cap == Some(0)
                || fields.has_stop()
                || nested.has_stop(),
            choices,
            is_background: fields.background.is_some_and(|raw| raw.get() == "true"),
            output_cap: output_cap.map(|cap| cap.saturating_mul(choices)),
            body: body.clone(),
        }
    }

    pub(super) fn model(&self) -> Option<String> {
        serde_json::from_slice(&self.body[self.model.clone()?]).ok()
    }

    pub(crate) fn names_model(&self) -> bool {
        self.model.is_some()
    }

    pub(crate) fn estimate(&self) -> Estimate {
        let tokens = if self.is_object {
            estimate::input_tokens(&self.body)
        } else {
            0
        };
        Estimate {
            output_cap: self.output_cap,
            ..Estimate::rough(tokens)
        }
    }
}

/// Whether it asks for a stream, in its body or, as Gemini and Bedrock do, by its path.
pub(crate) fn asks_for_stream(request: &mut HttpRequest) -> bool {
    streams_by_path(request) || Scan::of(request).stream
}

fn streams_by_path(request: &HttpRequest) -> bool {
    let path = request.uri().path();
    path.ends_with(":streamGenerateContent") || path.ends_with("/converse-stream")
}

/// Without `alt=sse` Gemini streams one JSON array, which we do not read.
pub(crate) fn asks_for_array(request: &HttpRequest) -> bool {
    let uri = request.uri();
    uri.path().ends_with(":streamGenerateContent")
        && !uri.query().is_some_and(|query| query.contains("alt=sse"))
}

/// Sets `model` in a JSON body, and leaves every other byte as it is.
pub(crate) fn set_model(request: &mut HttpRequest, quoted: &str) {
    let scan = Scan::of(request);
    let old = &scan.body;
    let (before, after, key, comma) = match &scan.model {
        Some(span) if old[span.clone()] == *quoted.as_bytes() => return,
        Some(span) => (&old[..span.start], &old[span.end..], "", ""),
        None if scan.is_object => {
            let (before, after) = old.split_at(old.len() - old.trim_ascii_start().len() + 1);
            (
                before,
                after,
                "\"model\":",
                if after.trim_ascii_start().starts_with(b"}") {
                    ""
                } else {
                    ","
                },
            )
        }
        None => return,
    };
    let start = before.len() + key.len();
    scan.body = [
        before,
        key.as_bytes(),
        quoted.as_bytes(),
        comma.as_bytes(),
        after,
    ]
    .concat()
    .into();
    scan.model = Some(start..start + quoted.len());
    let body = scan.body.clone();
    set_body(request, body);
}

pub(crate) fn set_body(request: &mut HttpRequest, body: Bytes) {
    request.headers_mut().remove(http::header::CONTENT_LENGTH);
    *request.body_mut() = body;
}

pub(crate) fn unroutable(body: &Bytes) -> ModelError {
    let message = match Scan::read(body) {
        Ok(_) => "the request's `model` must be a string that names a route".to_owned(),
        Err(error) => format!("the request's body is not a JSON object: {error}"),
    };
    ModelError::new(Kind::InvalidRequest, message)
}
