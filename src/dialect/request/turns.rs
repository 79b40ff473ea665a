//! A request's list of turns, in its own format, for layers that add to it or take from it.

use serde_json::value::RawValue;

use super::scan::{Scan, edit_body};
use crate::dialect::formats::descriptor::{Descriptor, TurnKeys};
use crate::dialect::formats::format::Format;
use crate::dialect::json::tree::{Node, without};
use crate::dialect::json::view::Json;
use crate::types::payload::HttpRequest;

pub(crate) type Turn = Box<RawValue>;

pub(crate) struct Turns {
    format: Format,
    pub list: Vec<Turn>,
}

/// What part a turn plays in an agent's loop.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    System,
    /// The start of an exchange.
    User,
    /// The start of a step within an exchange.
    Assistant,
    /// Tools' results, or a screenshot that follows them.
    Observation,
    /// A recording, a file or a picture with no words. It may be a new request, or a screenshot in a loop with no tools.
    Attachment,
    /// Tools' results, in one message with words of the user's.
    Interjection,
}

impl Turns {
    /// A path that we do not know is taken for Chat Completions.
    pub(crate) fn of(request: &HttpRequest) -> Option<Self> {
        let format = Format::of_caller(request).unwrap_or(Format::Chat);
        let scan = Scan::peek(request);
        let keys = &format.descriptor().turns;
        let listed = scan.json()?.get(keys.list);
        let list = match listed.text() {
            Some(question) => vec![owned(&keys.of_text("user", &question))],
            None => serde_json::from_str(listed.raw()).ok()?,
        };
        Some(Self { format, list })
    }

    /// A copy of the request, with these turns.
    pub(crate) fn into_request(self, original: &HttpRequest) -> HttpRequest {
        let mut request = original.clone();
        edit_body(&mut request, |body| {
            let turns = self
                .list
                .iter()
                .map(|turn| Node::Raw(turn.get().to_owned().into()));
            body.set(self.keys().list, turns.collect::<Node<'_>>());
            true
        });
        request
    }

    fn keys(&self) -> &'static TurnKeys {
        &self.format.descriptor().turns
    }

    pub(crate) fn by_user(&self, text: &str) -> Turn {
        owned(&self.keys().of_text("user", text))
    }

    pub(crate) fn by_model(&self, text: &str) -> Turn {
        owned(&self.keys().of_text(self.keys().model_role, text))
    }

    /// Whether its answer goes on from words that the caller has put in the model's mouth.
    #[cfg(feature = "validate")]
    pub(crate) fn ends_in_prefill(&self) -> bool {
        self.list
            .last()
            .is_some_and(|last| role(last) == Role::Assistant)
    }

    pub(crate) fn roles(&self) -> Vec<Role> {
        let mut roles: Vec<Role> = self.list.iter().map(|turn| role(turn)).collect();
        let has_worded_request = roles.contains(&Role::User);
        for index in (0..roles.len()).rev() {
            let previous = index.checked_sub(1).map(|index| roles[index]);
            roles[index] = match (previous, roles[index]) {
                // In Responses one step is several items, and only the first starts it.
                (Some(Role::Assistant), Role::Assistant) if self.format == Format::Responses => {
                    Role::Observation
                }
                (Some(Role::Observation | Role::Interjection), Role::Attachment) => {
                    Role::Observation
                }
                (_, Role::Attachment) if !has_worded_request => Role::User,
                (_, role) => role,
            };
        }
        roles
    }
}

fn owned(turn: &Node<'_>) -> Turn {
    RawValue::from_string(turn.to_text()).expect("we write only valid JSON")
}

/// A path that we do not know may have turns of any format.
fn of_any_format() -> impl Iterator<Item = &'static TurnKeys> {
    Format::descriptors().map(|format| &format.turns)
}

fn is_tool_result(block: Json<'_>) -> bool {
    let block = block.fields();
    of_any_format().any(|keys| (keys.is_result)(&block))
}

fn role(turn: &RawValue) -> Role {
    let turn = Json::from(turn).fields();
    let content = turn.get("content").or(turn.get("parts"));
    match turn.get("role").word() {
        "system" | "developer" => return Role::System,
        "tool" | "function" => return Role::Observation,
        "user" => {}
        "" if turn.get("type").word().ends_with("_output") => return Role::Observation,
        "" if turn.get("parts").is_present() => {}
        _ => return Role::Assistant,
    }
    let blocks = content.items();
    let has_words = !content.is_list() || blocks.iter().any(|block| block.get("text").is_filled());
    match (has_words, blocks.into_iter().any(is_tool_result)) {
        (false, true) => Role::Observation,
        (false, false) => Role::Attachment,
        (true, true) => Role::Interjection,
        (true, false) => Role::User,
    }
}

fn blocks(turn: &RawValue) -> Vec<Json<'_>> {
    let turn = Json::from(turn).fields();
    turn.get("content").or(turn.get("parts")).items()
}

/// The arguments of a turn's tool calls, in order, where they are JSON and not a string.
pub(crate) fn structured_arguments(turn: &RawValue) -> Vec<Json<'_>> {
    let mut arguments = Vec::new();
    for block in blocks(turn).into_iter().map(Json::fields) {
        let paths = of_any_format().flat_map(|keys| keys.arguments);
        arguments.extend(
            paths
                .map(|path| block.at(path))
                .find(|json| json.is_filled()),
        );
    }
    arguments
}

/// The same for its tools' results.
pub(crate) fn structured_results(turn: &RawValue) -> Vec<Json<'_>> {
    let mut results = Vec::new();
    for block in blocks(turn).into_iter().map(Json::fields) {
        results.extend(of_any_format().flat_map(|keys| (keys.structured_results)(&block)));
    }
    results.retain(|json| json.is_filled());
    results
}

/// What is left of a turn once the tool calls that it answers are gone.
pub(crate) fn without_tool_results(turn: &RawValue) -> Option<Turn> {
    let fields = Json::from(turn).fields();
    let key = of_any_format()
        .map(|keys| keys.blocks)
        .find(|key| fields.get(key).is_list())?;
    let mut blocks = fields.get(key).items();
    blocks.retain(|&block| !is_tool_result(block));
    Some(owned(&without(&fields, &[key]).with(key, blocks)))
}

/// Whether a string under this key is a label, an id, a link or encoded bytes, and so nobody's words.
pub(crate) fn holds_no_words(key: &str) -> bool {
    let is_in_format = |format: &Descriptor| {
        format.turns.call_ids.contains(&key) || format.request.encoded.contains(&key)
    };
    matches!(key, "type" | "status" | "url" | "image_url")
        || Format::descriptors().any(is_in_format)
}

/// Whether a string at this path in a turn is what a tool said.
pub(crate) fn is_tools_text(turn: &RawValue, path: &[&[u8]]) -> bool {
    let is_media = matches!(
        path,
        [
            ..,
            b"data" | b"bytes" | b"url" | b"image_url" | b"file_data"
        ]
    );
    !is_media && of_any_format().any(|keys| (keys.is_result_text)(turn.into(), path))
}
