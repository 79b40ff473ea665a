//! Reads the top level of a request, in one pass over its body.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use serde::Deserializer;
use serde::de::{Error, MapAccess, Visitor};

use super::json::{Json, Lenient};
use super::outline::{Outline, ToolsOutline};

/// Stands in the place of the messages and the tools.
const PLACEHOLDER: &str = "0";

/// A request whose messages and tools are [plain](super::outline), with those set apart.
#[derive(Clone)]
pub(super) struct Plain {
    pub has_calls: bool,
    /// The request with a placeholder for each of the two.
    pub fields: Bytes,
    pub messages: Bytes,
    pub tools: Bytes,
}

/// A request's own fields.
#[derive(Default)]
pub(super) struct TopLevel<'a> {
    text: &'a str,
    /// Each key with its quotation marks and escapes, and its value. The messages and the tools have no value here.
    fields: Vec<(Json<'a>, Json<'a>)>,
    messages: Option<Outline>,
    tools: Option<ToolsOutline>,
    repeats_field: bool,
}

impl<'de> Visitor<'de> for TopLevel<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        let mut has_model = false;
        while let Some(key) = object.next_key::<Json<'de>>()? {
            let mut value = Json::default();
            match key.text().as_deref() {
                Some("messages") => {
                    let Lenient(outline) = object.next_value()?;
                    self.repeats_field |= self.messages.replace(outline).is_some();
                }
                Some("tools") => {
                    let Lenient(outline) = object.next_value()?;
                    self.repeats_field |= self.tools.replace(outline).is_some();
                }
                // Only one could be swapped for the target's.
                Some("model") if std::mem::replace(&mut has_model, true) => {
                    return Err(A::Error::duplicate_field("model"));
                }
                _ => value = object.next_value()?,
            }
            self.fields.push((key, value));
        }
        Ok(self)
    }
}

impl<'a> TopLevel<'a> {
    pub(super) fn read(body: &'a [u8]) -> serde_json::Result<Self> {
        let text = simdutf8::compat::from_utf8(body).map_err(serde_json::Error::custom)?;
        if !text.trim_ascii_start().starts_with('{') {
            // serde's own message would quote it.
            return Err(serde_json::Error::custom("expected an object"));
        }
        let mut input = serde_json::Deserializer::from_str(text);
        let read = input.deserialize_map(Self {
            text,
            ..Self::default()
        })?;
        input.end().map(|()| read)
    }

    /// For a request that we have just written, and so need not check.
    #[cfg(feature = "translate")]
    pub(super) fn of_our_own(text: &'a str) -> Self {
        let mut top_level = Self {
            text,
            ..Self::default()
        };
        for (key, mut value) in Json::known_valid(text).entries() {
            match key.word() {
                "messages" => top_level.messages = Some(Outline::of(std::mem::take(&mut value))),
                "tools" => top_level.tools = Some(ToolsOutline::of(std::mem::take(&mut value))),
                _ => {}
            }
            top_level.fields.push((key, value));
        }
        top_level
    }

    /// Where a key or a value stands in the body.
    pub(super) fn place(&self, part: Json<'_>) -> Range<usize> {
        let start = part.raw().as_ptr().addr() - self.text.as_ptr().addr();
        start..start + part.raw().len()
    }

    /// `body` is the one that was read.
    pub(super) fn plain(&self, body: &Bytes) -> Option<Plain> {
        let has_unusual_tools = self.tools.is_some_and(|tools| tools.is_unusual);
        let outline = self
            .messages
            .filter(|messages| !messages.is_unusual && !has_unusual_tools && !self.repeats_field)?;
        let (mut messages, mut tools) = Default::default();
        let mut fields = Vec::with_capacity(256);
        for (index, &(key, value)) in self.fields.iter().enumerate() {
            let mut value = value.raw();
            if value.is_empty() {
                let slot = if key.text()? == "tools" {
                    &mut tools
                } else {
                    &mut messages
                };
                *slot = body.slice_ref(self.value_after(index).as_bytes());
                value = PLACEHOLDER;
            }
            for piece in [if index == 0 { "{" } else { "," }, key.raw(), ":", value] {
                fields.extend_from_slice(piece.as_bytes());
            }
        }
        fields.push(b'}');
        Some(Plain {
            has_calls: outline.has_calls,
            fields: fields.into(),
            messages,
            tools,
        })
    }

    /// What lies between one key and the next, or the closing brace.
    fn value_after(&self, index: usize) -> &'a str {
        let start = self.place(self.fields[index].0).end;
        let end = match self.fields.get(index + 1) {
            Some(&(next, _)) => self.place(next).start,
            None => self.text.trim_ascii_end().len() - 1,
        };
        self.text[start..end].trim_matches([':', ',', ' ', '\t', '\n', '\r'])
    }
}

/// The fields that the layers need, under each format's names.
#[derive(Default)]
pub(super) struct Settings<'a> {
    pub model: Option<Json<'a>>,
    pub stream: Json<'a>,
    pub stop: Json<'a>,
    pub choices: Option<u32>,
    pub background: Json<'a>,
    pub cache_options: Json<'a>,
    pub output_cap: Option<u32>,
}

impl<'a> Settings<'a> {
    pub(super) fn of(top_level: &TopLevel<'a>) -> Self {
        let mut settings = Self::default();
        let mut nested = Json::default();
        for &(key, value) in &top_level.fields {
            match &*key.text().unwrap_or_default() {
                "model" => settings.model = Some(value),
                "stream" => settings.stream = value,
                "background" => settings.background = value,
                "prompt_cache_options" => settings.cache_options = value,
                "options" | "generationConfig" | "generation_config" | "inferenceConfig" => {
                    nested = value.or(nested)
                }
                key => settings.add_sampling(key, value),
            }
        }
        for (key, value) in nested.fields().present() {
            settings.add_sampling(key, value);
        }
        settings
    }

    /// These stand at the top in some formats, and in an object of their own in others. Of two numbers a server
    /// may heed either, so a budget must reckon with the larger.
    fn add_sampling(&mut self, key: &str, value: Json<'a>) {
        match key {
            "stop" | "stop_sequences" | "stopSequences" if !self.stop.is_filled() => {
                self.stop = value
            }
            "n" | "candidateCount" => self.choices = self.choices.max(value.count()),
            "max_tokens"
            | "max_completion_tokens"
            | "max_output_tokens"
            | "maxOutputTokens"
            | "maxTokens"
            | "num_predict" => self.output_cap = self.output_cap.max(value.count()),
            _ => {}
        }
    }
}
