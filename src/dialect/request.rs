//! The few facts that the layers need from a request's body, found in one pass and then remembered.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use simdutf8::basic::from_utf8;

use super::estimate;
use super::json::Json;
use super::object::Object;
use super::top_level::{Plain, Settings, TopLevel};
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
    pub(super) plain: Option<Plain>,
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
                Self::read(body).unwrap_or_else(|_| Self::new(body, &TopLevel::default(), false)),
            ),
        }
    }

    fn read(body: &Bytes) -> serde_json::Result<Self> {
        Ok(Self::new(body, &TopLevel::read(body)?, true))
    }

    fn new(body: &Bytes, top_level: &TopLevel<'_>, is_object: bool) -> Self {
        let settings = Settings::of(top_level);
        let choices = settings.choices.unwrap_or(1).max(1);
        let output_cap = settings.output_cap;
        let prewarms = settings.cache_options.get("prewarm").is_filled();
        let has_stop = settings.stop.is_present() && settings.stop.raw() != "[]";
        Self {
            model: settings.model.map(|model| top_level.place(model)),
            is_object,
            stream: settings.stream.raw() == "true",
            allows_empty: prewarms || output_cap == Some(0) || has_stop,
            choices,
            is_background: settings.background.raw() == "true",
            output_cap: output_cap.map(|cap| cap.saturating_mul(choices)),
            plain: top_level.plain(body),
            body: body.clone(),
        }
    }

    /// Puts edited fields back around the messages and the tools, without reading those again.
    fn reassembled(&self, mut fields: Object, plain: Plain) -> Self {
        // The model may have been set since the fields were copied.
        let model = self.model.clone().map(|place| &self.body[place]);
        if model.is_some() && fields.raw("model").is_none() {
            fields.set("model", "");
        }
        let mut body = Vec::with_capacity(self.body.len() + 128);
        let mut model_place = None;
        for (key, value) in fields.entries() {
            body.push(if body.is_empty() { b'{' } else { b',' });
            serde_json::to_writer(&mut body, key).expect("a vector takes all");
            body.push(b':');
            let start = body.len();
            body.extend_from_slice(match (key, model) {
                ("messages", _) => &plain.messages,
                ("tools", _) => &plain.tools,
                ("model", Some(model)) => model,
                _ => value.get().as_bytes(),
            });
            if key == "model" {
                model_place = Some(start..body.len());
            }
        }
        body.push(b'}');
        let fields = fields.to_bytes();
        let of_fields = Self::read(&fields).expect("they have just been written");
        Self {
            body: body.into(),
            model: model_place,
            plain: Some(Plain { fields, ..plain }),
            ..of_fields
        }
    }

    pub(super) fn body(&self) -> &Bytes {
        &self.body
    }

    /// The whole body, if it is a JSON object.
    pub(crate) fn json(&self) -> Option<Json<'_>> {
        let text = self.is_object.then(|| from_utf8(&self.body))?;
        text.ok().map(Json::known_valid)
    }

    /// Whether a field at the top has a name that passes this test.
    pub(super) fn has_field(&self, test: impl Fn(&str) -> bool) -> bool {
        let text = from_utf8(self.unusual_part())
            .ok()
            .filter(|_| self.is_object);
        let mut entries = Json::known_valid(text.unwrap_or_default()).entries();
        entries.any(|(key, _)| key.text().is_some_and(|key| test(&key)))
    }

    /// The request, without its messages and tools if they are plain.
    pub(super) fn unusual_part(&self) -> &Bytes {
        self.plain
            .as_ref()
            .map_or(&self.body, |plain| &plain.fields)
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

/// Edits the fields of a JSON body other than its messages and tools. Like `edit`, it says whether any changed.
pub(crate) fn edit_fields<E>(
    request: &mut HttpRequest,
    edit: impl FnOnce(&mut Object) -> Result<bool, E>,
) -> Result<bool, E> {
    let scan = Scan::of(request);
    let Ok(mut fields) = Object::parse(scan.unusual_part()) else {
        return Ok(false);
    };
    if !edit(&mut fields)? {
        return Ok(false);
    }
    let body = match scan.plain.take() {
        Some(plain) => {
            *scan = scan.reassembled(fields, plain);
            scan.body.clone()
        }
        None => fields.to_bytes(),
    };
    set_body(request, body);
    Ok(true)
}

/// The same for all of its fields, which is slower.
pub(crate) fn edit_body<E>(
    request: &mut HttpRequest,
    edit: impl FnOnce(&mut Object) -> Result<bool, E>,
) -> Result<bool, E> {
    let Ok(mut body) = Object::parse(request.body()) else {
        return Ok(false);
    };
    let is_changed = edit(&mut body)?;
    if is_changed {
        set_body(request, body.to_bytes());
    }
    Ok(is_changed)
}

/// Sets a JSON object that we have written as the body.
#[cfg(feature = "translate")]
pub(crate) fn set_written_body(request: &mut HttpRequest, body: Bytes) {
    let text = from_utf8(&body).expect("we write only text");
    let scan = Scan::new(&body, &TopLevel::of_our_own(text), true);
    request.extensions_mut().insert(scan);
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
