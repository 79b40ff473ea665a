//! From bytes to a [`Summary`].

use super::document::Document;
use super::summary::{Shape, Summary, Unreadable};
use crate::dialect::json::structure;
use crate::dialect::json::view::{Json, lossy_text, without_special_floats};

impl Summary {
    /// `event_name` is the name of the SSE event, if it has one.
    pub(crate) fn read(body: &[u8], event_name: &str) -> Result<Self, Unreadable> {
        if structure::nests_too_deep(body) {
            return Err(Unreadable::TooDeep);
        }
        let text = lossy_text(body);
        let text = text.trim_start_matches('\u{feff}').trim_ascii();
        let mut summary = match Self::read_text(text, event_name) {
            Err(Unreadable::NotJson) => Self::read_text(&without_special_floats(text), event_name)?,
            read => read?,
        };
        if summary.shape == Shape::Unknown && holds_answer_text(body) {
            summary.shape = Shape::ForeignAnswer;
        }
        Ok(summary)
    }

    fn read_text(text: &str, event_name: &str) -> Result<Self, Unreadable> {
        let unreadable = |error: serde_json::Error| {
            if error.is_eof() {
                Unreadable::CutShort
            } else {
                Unreadable::NotJson
            }
        };
        let json = Json::parse(text).map_err(unreadable)?;
        if !json.is_list() {
            return Ok(Self::of(&Document::of(&json.fields()), event_name));
        }
        // Gemini's compatible endpoint wraps an error in a list, and some servers send a bare list of vectors.
        Ok(match json.items().first() {
            Some(first) if first.is_object() => {
                Self::of(&Document::of(&first.fields()), event_name)
            }
            Some(_) => Self {
                shape: Shape::Embeddings,
                ..Self::default()
            },
            None => Self::default(),
        })
    }
}

/// Whether a body of no known format has text where vendors put a model's words.
fn holds_answer_text(body: &[u8]) -> bool {
    #[rustfmt::skip]
    const ANSWER_FIELDS: &[&str] = &[
        "text",             // Yandex, Alibaba, Cohere's first API
        "content",          // Tencent, iFlytek
        "generated_text",   // Text Generation Inference, watsonx
        "result",           // Qianfan
        "response",         // Cloudflare
        "output",           // Replicate
        "outputText",       // Titan
        "generation",       // Llama on Bedrock
        "completion",       // Anthropic's first API
        "reply",            // MiniMax
        "answer",           // Dify
        "data",
        "delta",
        "token",
    ];
    // An error describes itself, and an echo of the request repeats its messages.
    const OTHER_FIELDS: &[&str] = &["error", "errors", "detail", "messages"];

    let is_among = |key: &[u8], fields: &[&str]| {
        fields
            .iter()
            .any(|field| key.eq_ignore_ascii_case(field.as_bytes()))
    };
    let mut found = false;
    structure::each_text(body, |text| {
        let is_placed = text
            .path
            .last()
            .is_some_and(|key| is_among(key, ANSWER_FIELDS));
        let is_word_of_failure = is_among(text.raw, &["", "error", "fail", "failed", "failure"]);
        found |= is_placed
            && !is_word_of_failure
            && !text.path.iter().any(|key| is_among(key, OTHER_FIELDS));
    });
    found
}
