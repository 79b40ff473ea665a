//! The few facts that the layers need from a request's body, found in one pass and then remembered.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use simdutf8::basic::from_utf8;

use super::estimate;
use super::outline::{Outline, is_set_apart};
use super::routing::restricts_providers;
use crate::dialect::formats::descriptor::RequestKeys;
use crate::dialect::formats::format::Format;
#[cfg(feature = "translate")]
use crate::dialect::json::structure::nests_too_deep;
#[cfg(feature = "translate")]
use crate::dialect::json::surrogates::{with_object, without_halves};
use crate::dialect::json::tree::{NULL, Node, object, without};
use crate::dialect::json::view::{Fields, Json, Path, unescaped};
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::usage::Estimate;

/// Ollama's own format has these, beside those of our formats.
const OLLAMA_OUTPUT_CAPS: [Path; 2] = [&["options", "num_predict"], &["num_predict"]];
const OLLAMA_STOP: Path = &["options", "stop"];

/// Kept in the HTTP request's extensions, and valid for as long as the body is the one it holds.
#[derive(Clone)]
pub(crate) struct Scan {
    body: Bytes,
    /// The `model` value, quotes included.
    model: Option<Range<usize>>,
    pub is_object: bool,
    repeats_key: bool,
    stream: bool,
    /// It only warms a cache, or has a stop sequence that can end an answer before its first character.
    pub allows_empty: bool,
    /// For all of its prompts together.
    pub choices: u32,
    /// The same, with those that the provider writes only to choose the best.
    pub billed_answers: u32,
    pub is_background: bool,
    /// It says which providers may see its prompt.
    pub restricts_providers: bool,
    pub output_cap: Option<u32>,
    pub plain: Option<Plain>,
}

/// A request whose messages and tools are [plain](super::outline), with those set apart.
#[derive(Clone)]
pub(crate) struct Plain {
    pub has_calls: bool,
    /// The request with a placeholder for each of the two.
    fields: Bytes,
    messages: Bytes,
    tools: Bytes,
}

impl Plain {
    fn of(outline: &Outline<'_>, body: &Bytes) -> Self {
        let mut fields = object();
        for (key, value) in outline.fields.all() {
            fields.push(
                key,
                if is_set_apart(key) {
                    NULL
                } else {
                    value.into()
                },
            );
        }
        let part = |key| body.slice_ref(outline.fields.get(key).raw().as_bytes());
        Self {
            has_calls: outline.findings.has_calls,
            fields: fields.to_vec().into(),
            messages: part("messages"),
            tools: part("tools"),
        }
    }
}

impl Scan {
    pub(crate) fn of(request: &mut HttpRequest) -> &mut Self {
        if let Cow::Owned(scan) = Self::peek(request) {
            request.extensions_mut().insert(scan);
        }
        request
            .extensions_mut()
            .get_mut::<Self>()
            .expect("inserted above")
    }

    /// The same, without remembering it.
    pub(crate) fn peek(request: &HttpRequest) -> Cow<'_, Self> {
        let body = request.body();
        match request.extensions().get::<Self>() {
            Some(known) if std::ptr::eq(&*known.body, &**body) => Cow::Borrowed(known),
            _ => Cow::Owned(
                Self::read(body).unwrap_or_else(|_| Self::new(body, &Outline::default(), false)),
            ),
        }
    }

    fn read(body: &Bytes) -> serde_json::Result<Self> {
        Ok(Self::new(body, &Outline::read(body)?, true))
    }

    fn new(body: &Bytes, outline: &Outline<'_>, is_object: bool) -> Self {
        let fields = &outline.fields;
        let values = |keys: fn(&RequestKeys) -> &'static [Path]| {
            let paths = Format::descriptors().flat_map(move |format| keys(&format.request));
            paths.map(|path| fields.at(path))
        };
        // Of numbers under two names a server may heed either, so a budget must reckon with the larger.
        let caps =
            values(|keys| keys.output_cap).chain(OLLAMA_OUTPUT_CAPS.map(|path| fields.at(path)));
        let output_cap = caps.filter_map(Json::count).max();
        let choices = values(|keys| keys.choices)
            .filter_map(Json::count)
            .fold(1, u32::max);
        let prompts = prompts(fields.get("prompt"));
        let candidates = choices.max(fields.get("best_of").count_or_zero());
        let billed_answers = candidates.saturating_mul(prompts);
        let mut stops = values(|keys| keys.stop).chain([fields.at(OLLAMA_STOP)]);
        let has_stop = stops.any(|stop| stop.is_present() && stop.raw() != "[]");
        let prewarms = fields
            .get("prompt_cache_options")
            .get("prewarm")
            .is_filled();
        let model = Some(fields.get("model")).filter(|model| !model.raw().is_empty());
        Self {
            model: model.map(|model| model.place_in(body)),
            is_object,
            repeats_key: fields.repeats_key,
            stream: fields.get("stream").raw() == "true",
            allows_empty: prewarms || output_cap == Some(0) || has_stop,
            choices: choices.saturating_mul(prompts),
            billed_answers,
            is_background: fields.get("background").raw() == "true",
            restricts_providers: restricts_providers(fields.get("provider")),
            output_cap: output_cap.map(|cap| cap.saturating_mul(billed_answers)),
            plain: outline.is_plain().then(|| Plain::of(outline, body)),
            body: body.clone(),
        }
    }

    /// Of a JSON object that we have written, and so need not check.
    fn of_our_own(body: &Bytes) -> Self {
        let text = from_utf8(body).expect("we write only text");
        Self::new(body, &Outline::of(Json::known_valid(text)), true)
    }

    /// Puts edited fields back around the messages and the tools, without reading those again.
    fn reassembled(&self, mut fields: Node<'_>, plain: &Plain) -> Self {
        // The model may have been set since the fields were copied.
        let model = self.model.clone().map(|place| &self.body[place]);
        if model.is_some() {
            fields.set("model", NULL);
        }
        let mut body = Vec::with_capacity(self.body.len() + 128);
        let mut model_place = None;
        for (key, value) in fields.entries() {
            let opening = if body.is_empty() { "{\"" } else { ",\"" };
            body.extend([opening, key, "\":"].concat().bytes());
            let start = body.len();
            match (&*unescaped(key), model) {
                ("messages", _) => body.extend_from_slice(&plain.messages),
                ("tools", _) => body.extend_from_slice(&plain.tools),
                ("model", Some(model)) => {
                    body.extend_from_slice(model);
                    model_place = Some(start..body.len());
                }
                _ => body.extend(value.to_vec()),
            }
        }
        body.push(b'}');
        let fields = fields.to_vec().into();
        Self {
            body: body.into(),
            model: model_place,
            plain: Some(Plain {
                fields: Bytes::clone(&fields),
                ..plain.clone()
            }),
            ..Self::of_our_own(&fields)
        }
    }

    pub(crate) fn body(&self) -> &Bytes {
        &self.body
    }

    /// The whole body, if it is a JSON object.
    pub(crate) fn json(&self) -> Option<Json<'_>> {
        let text = self.is_object.then(|| from_utf8(&self.body))?;
        text.ok().map(Json::known_valid)
    }

    /// Reads its fields so that every string can be decoded, even with the `NaN` and `Infinity` that Python writes.
    #[cfg(feature = "translate")]
    pub(crate) fn with_decodable_fields<T>(
        &self,
        read: impl FnOnce(&Fields<'_>) -> T,
    ) -> Option<T> {
        let text = without_halves(from_utf8(&self.body).ok()?);
        if !self.is_object {
            return with_object(&text, read);
        }
        (!nests_too_deep(text.as_bytes())).then(|| read(&Json::known_valid(&text).fields()))
    }

    /// The fields of [that part](Self::unusual_part) of it.
    pub(crate) fn unusual_fields(&self) -> Fields<'_> {
        let text = from_utf8(self.unusual_part())
            .ok()
            .filter(|_| self.is_object);
        Json::known_valid(text.unwrap_or_default()).fields()
    }

    /// The request, without its messages and tools if they are plain.
    pub(crate) fn unusual_part(&self) -> &Bytes {
        self.plain
            .as_ref()
            .map_or(&self.body, |plain| &plain.fields)
    }

    pub(crate) fn model(&self) -> Option<String> {
        serde_json::from_slice(&self.body[self.model.clone()?]).ok()
    }

    pub(crate) fn names_model(&self) -> bool {
        self.model.is_some()
    }

    pub(crate) fn estimate(&self) -> Estimate {
        let tokens = if self.is_object {
            estimate::input_tokens(&self.body)
        } else {
            // An upload is billed by what it holds, and a read not at all.
            1
        };
        Estimate {
            output_cap: self.output_cap,
            ..Estimate::rough(tokens)
        }
    }
}

/// Completions takes a list of prompts. A list of numbers is one prompt's tokens.
fn prompts(prompt: Json<'_>) -> u32 {
    let listed = prompt.items().into_iter();
    let prompts = listed.filter(|item| item.is_text() || item.is_list());
    prompts.count().max(1) as u32
}

/// Whether it asks for a stream, in its body or, as Gemini and Bedrock do, by its path.
pub(crate) fn asks_for_stream(request: &HttpRequest) -> bool {
    Format::of_stream_path(request.uri().path()).is_some() || Scan::peek(request).stream
}

/// Without its query, Gemini streams one JSON array, which we do not read.
pub(crate) fn asks_for_array(request: &HttpRequest) -> bool {
    let uri = request.uri();
    let needed =
        Format::of_stream_path(uri.path()).and_then(|format| format.descriptor().wire.stream_query);
    needed.is_some_and(|needed| !uri.query().unwrap_or_default().contains(needed))
}

/// Sets `model` in a JSON body, and leaves every other byte as it is.
pub(crate) fn set_model(request: &mut HttpRequest, quoted: &str) {
    if Scan::of(request).repeats_key {
        // If the body repeats the key `model`, a server might read the one that we did not change. Writing it
        // anew leaves only ours.
        edit_body(request, |_| true);
    }
    let scan = Scan::of(request);
    let old = &scan.body;
    let (replaced, key, comma) = match scan.model.clone() {
        Some(place) if old[place.clone()] == *quoted.as_bytes() => return,
        Some(place) => (place, "", ""),
        None if scan.is_object => {
            let start = old.len() - old.trim_ascii_start().len() + "{".len();
            let is_empty = old[start..].trim_ascii_start().starts_with(b"}");
            (start..start, "\"model\":", if is_empty { "" } else { "," })
        }
        None => return,
    };
    let value = [key, quoted, comma].concat();
    let body = Bytes::from(
        [
            &old[..replaced.start],
            value.as_bytes(),
            &old[replaced.end..],
        ]
        .concat(),
    );
    let start = replaced.start + key.len();
    scan.model = Some(start..start + quoted.len());
    scan.body = body.clone();
    set_body(request, body);
}

/// Edits the fields of a JSON body other than its messages and tools. Like `edit`, it says whether any changed.
pub(crate) fn edit_fields(
    request: &mut HttpRequest,
    edit: impl FnOnce(&mut Node<'_>) -> bool,
) -> bool {
    let scan = Scan::of(request).clone();
    let Some(plain) = &scan.plain else {
        return edit_body(request, edit);
    };
    let mut fields = without(&scan.unusual_fields(), &[]);
    let is_changed = edit(&mut fields);
    if is_changed {
        set_scanned_body(request, scan.reassembled(fields, plain));
    }
    is_changed
}

/// The same for all of its fields, which is slower.
pub(crate) fn edit_body(
    request: &mut HttpRequest,
    edit: impl FnOnce(&mut Node<'_>) -> bool,
) -> bool {
    let scan = Scan::of(request).clone();
    let Some(json) = scan.json() else {
        return false;
    };
    let mut body = without(&json.fields(), &[]);
    let is_changed = edit(&mut body);
    if is_changed {
        set_written_body(request, body.to_vec_of_about(scan.body.len() + 128).into());
    }
    is_changed
}

/// Sets a JSON object that we have written as the body.
pub(crate) fn set_written_body(request: &mut HttpRequest, body: Bytes) {
    set_scanned_body(request, Scan::of_our_own(&body));
}

fn set_scanned_body(request: &mut HttpRequest, scan: Scan) {
    set_body(request, scan.body.clone());
    request.extensions_mut().insert(scan);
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
