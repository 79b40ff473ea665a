//! Reads a request's top level, and tells whether its `messages` and `tools` are *plain*.
//!
//! They are most of a request, and nearly always only text, media, the caller's own tools, their calls and results.
//! Those refer to no stored state and need few fixes, so nothing has to read them again.

use serde::de::Error;

use crate::dialect::fixes::ids::Ids;
use crate::dialect::json::view::{Fields, Json, unescaped};

/// OpenAI's limit, which is the lowest but for Mistral's.
const LONGEST_USUAL_ID: usize = 40;
const USUAL_IN_TOOLS: [&str; 7] = [
    "type",
    "function",
    "name",
    "description",
    "input_schema",
    "strict",
    "cache_control",
];

/// A request's own fields, and what its messages and tools hold.
#[derive(Default)]
pub(crate) struct Outline<'a> {
    pub fields: Fields<'a>,
    pub findings: Findings,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Findings {
    /// A message or a tool has a field, a role or an id that needs a closer look.
    is_unusual: bool,
    pub has_calls: bool,
}

impl<'a> Outline<'a> {
    pub(crate) fn read(body: &'a [u8]) -> serde_json::Result<Self> {
        let text = simdutf8::compat::from_utf8(body).map_err(Error::custom)?;
        let json = Json::parse(text)?;
        if !json.is_object() {
            return Err(Error::custom("expected an object"));
        }
        Ok(Self::of(json))
    }

    pub(crate) fn of(request: Json<'a>) -> Self {
        let mut findings = Findings::default();
        let fields = request.fields_with_objects(is_set_apart, |key, items| match items {
            Some(items) => findings.add_list(key, &items),
            None => findings.is_unusual = true,
        });
        Self { fields, findings }
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.fields.get("messages").is_list()
            && !self.findings.is_unusual
            && !self.fields.repeats_key
    }
}

/// Whether this key at the top is one of the two whose values are checked here.
pub(crate) fn is_set_apart(key: &str) -> bool {
    matches!(&*unescaped(key), "messages" | "tools")
}

/// Whether plain messages or tools may have this key.
pub(crate) fn is_usual(key: &str) -> bool {
    USUAL_IN_TOOLS.contains(&key)
}

impl Findings {
    fn add_list(&mut self, name: &str, items: &[Fields<'_>]) {
        let are_tools = unescaped(name) == "tools";
        for (key, value) in items.iter().flat_map(Fields::all) {
            if are_tools {
                self.is_unusual |= !is_usual(key);
            } else {
                self.add_to_message(key, value);
            }
        }
    }

    fn add_to_message(&mut self, key: &str, value: Json<'_>) {
        match key {
            "content" => self.add_content(value, 2),
            "role" => {
                self.is_unusual |= value.word() == "developer";
                self.has_calls |= value.word() == "tool";
            }
            "tool_call_id" => self.add_id(value),
            "tool_calls" => self.add_calls(value),
            _ => self.is_unusual |= key != "name",
        }
    }

    fn add_calls(&mut self, calls: Json<'_>) {
        self.has_calls = true;
        for call in calls.items().into_iter().map(Json::fields) {
            self.add_id(call.get("id"));
            self.is_unusual |= call
                .all()
                .any(|(key, _)| !matches!(key, "id" | "type" | "function" | "index"));
        }
    }

    fn add_id(&mut self, id: Json<'_>) {
        let id = id.word();
        self.has_calls = true;
        self.is_unusual |= id.len() > LONGEST_USUAL_ID || !Ids::Plain.accepts(id);
    }

    /// Parts are text, media, or Anthropic's calls and results. `depth` is how many lists may still lie inside.
    fn add_content(&mut self, content: Json<'_>, depth: u8) {
        self.is_unusual |= content.is_object() || content.is_list() && depth == 0;
        if self.is_unusual {
            return;
        }
        for part in content.items() {
            for (key, value) in part.fields().all() {
                match key {
                    "type" => self.is_unusual |= value.word() == "thinking",
                    "text" | "name" | "input" | "is_error" | "cache_control" => {}
                    "id" | "tool_use_id" => self.add_id(value),
                    "content" => self.add_content(value, depth - 1),
                    "image_url" | "source" => self.is_unusual |= !is_bytes_or_link(value),
                    _ => self.is_unusual = true,
                }
            }
        }
    }
}

/// Media that is not a stored file.
fn is_bytes_or_link(source: Json<'_>) -> bool {
    source.fields().all().all(|(key, value)| {
        let is_known = matches!(key, "url" | "detail" | "type" | "media_type" | "data");
        is_known && !value.is_object() && !value.is_list()
    })
}
