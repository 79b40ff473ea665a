//! Tells whether a request's `messages` and `tools` are plain, while the request is first read.
//!
//! They are most of a request, and nearly always only text, media, the caller's own tools, their calls and results. Those
//! refer to no stored state and need few repairs, so nothing has to read them again.

use serde::de::{MapAccess, SeqAccess};

use super::ids::Ids;
use super::json::{Json, Lenient, Tolerant, skip_value};

/// OpenAI's limit, which is the lowest but for Mistral's.
const LONGEST_USUAL_ID: usize = 40;

/// Of a list of messages, or of one of them.
#[derive(Clone, Copy, Default)]
pub(super) struct Outline {
    /// It has a field, a role or an id that needs a closer look.
    pub is_unusual: bool,
    pub has_calls: bool,
}

impl Outline {
    #[cfg(feature = "translate")]
    pub(super) fn of(messages: Json<'_>) -> Self {
        let mut outline = Self::default();
        for (key, value) in messages.items().into_iter().flat_map(Json::entries) {
            outline.add_field(key.word(), value);
        }
        outline
    }

    fn add_field(&mut self, key: &str, value: Json<'_>) {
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
        for (key, value) in content.items().into_iter().flat_map(Json::entries) {
            match key.word() {
                "type" => self.is_unusual |= value.word() == "thinking",
                "text" | "name" | "input" | "is_error" | "cache_control" => {}
                "id" | "tool_use_id" => self.add_id(value),
                "content" => self.add_content(value, depth - 1),
                "image_url" | "source" => self.is_unusual |= !is_bytes_or_link(value),
                _ => self.is_unusual = true,
            }
        }
    }

    fn merge(&mut self, other: Self) {
        self.is_unusual |= other.is_unusual;
        self.has_calls |= other.has_calls;
    }
}

/// Media that is not a stored file.
fn is_bytes_or_link(source: Json<'_>) -> bool {
    source.entries().all(|(key, value)| {
        let is_known = matches!(
            key.word(),
            "url" | "detail" | "type" | "media_type" | "data"
        );
        is_known && !value.is_object() && !value.is_list()
    })
}

impl<'a> Tolerant<'a> for Outline {
    fn field<A: MapAccess<'a>>(&mut self, key: &'a str, object: &mut A) -> Result<(), A::Error> {
        self.add_field(key, object.next_value()?);
        Ok(())
    }

    fn item<A: SeqAccess<'a>>(&mut self, list: &mut A) -> Result<bool, A::Error> {
        let item = list.next_element()?;
        Ok(item.map(|Lenient(item)| self.merge(item)).is_some())
    }
}

/// Of a list of tools, or of one of them.
#[derive(Clone, Copy, Default)]
pub(super) struct ToolsOutline {
    pub is_unusual: bool,
}

#[cfg(feature = "translate")]
impl ToolsOutline {
    pub(super) fn of(tools: Json<'_>) -> Self {
        let mut fields = tools.items().into_iter().flat_map(Json::entries);
        Self {
            is_unusual: fields.any(|(key, _)| !is_usual_in_tool(key.word())),
        }
    }
}

fn is_usual_in_tool(key: &str) -> bool {
    [
        "type",
        "function",
        "name",
        "description",
        "input_schema",
        "strict",
        "cache_control",
    ]
    .contains(&key)
}

impl<'a> Tolerant<'a> for ToolsOutline {
    fn field<A: MapAccess<'a>>(&mut self, key: &'a str, object: &mut A) -> Result<(), A::Error> {
        self.is_unusual |= !is_usual_in_tool(key);
        skip_value(object)
    }

    fn item<A: SeqAccess<'a>>(&mut self, list: &mut A) -> Result<bool, A::Error> {
        let item = list.next_element::<Lenient<Self>>()?;
        Ok(item
            .map(|Lenient(tool)| self.is_unusual |= tool.is_unusual)
            .is_some())
    }
}
