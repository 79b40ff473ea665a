//! A request's list of turns, in its own format, for layers that add to it or take from it.

use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::format::Format;
use super::json::Json;
use super::object::Object;
use super::request::set_body;
use crate::types::payload::HttpRequest;

pub(crate) type Turn = Box<RawValue>;

pub(crate) struct Turns {
    format: Format,
    body: Object,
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
        let body = Object::parse(request.body()).ok()?;
        let mut turns = Self {
            format,
            body,
            list: Vec::new(),
        };
        turns.list = match turns.body.text(turns.key()) {
            Some(question) => vec![turns.by_user(&question)],
            None => turns.body.get(turns.key())?,
        };
        Some(turns)
    }

    fn key(&self) -> &'static str {
        match self.format {
            Format::Responses => "input",
            Format::Gemini => "contents",
            Format::Chat | Format::Messages | Format::Converse => "messages",
        }
    }

    /// A copy of the request, with these turns.
    pub(crate) fn into_request(self, original: &HttpRequest) -> HttpRequest {
        let mut request = original.clone();
        let key = self.key();
        set_body(&mut request, self.body.with(key, self.list).to_bytes());
        request
    }

    pub(crate) fn by_user(&self, text: &str) -> Turn {
        self.turn("user", text)
    }

    pub(crate) fn by_model(&self, text: &str) -> Turn {
        self.turn(
            if self.format == Format::Gemini {
                "model"
            } else {
                "assistant"
            },
            text,
        )
    }

    fn turn(&self, role: &str, text: &str) -> Turn {
        let turn = match self.format {
            Format::Gemini => json!({"role": role, "parts": [{"text": text}]}),
            Format::Converse => json!({"role": role, "content": [{"text": text}]}),
            Format::Chat | Format::Responses | Format::Messages => {
                json!({"role": role, "content": text})
            }
        };
        to_raw_value(&turn).expect("the keys are strings")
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

pub(crate) fn is_tool_result(block: Json<'_>) -> bool {
    let block = block.fields();
    block.get("type").word() == "tool_result"
        || block
            .get("toolResult")
            .or(block.either_case("functionResponse"))
            .is_present()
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
    let arguments = blocks(turn).into_iter().map(|block| {
        let block = block.fields();
        let of_bedrock = block.get("toolUse").get("input");
        let of_gemini = block.either_case("functionCall").get("args");
        block.get("input").or(of_bedrock).or(of_gemini)
    });
    arguments.filter(|json| json.is_filled()).collect()
}

/// The same for its tools' results.
pub(crate) fn structured_results(turn: &RawValue) -> Vec<Json<'_>> {
    let mut results = Vec::new();
    for block in blocks(turn) {
        let block = block.fields();
        let of_bedrock = block.get("toolResult").get("content").items();
        results.extend(of_bedrock.into_iter().map(|part| part.get("json")));
        results.push(block.either_case("functionResponse").get("response"));
    }
    results.retain(|json| json.is_filled());
    results
}

/// What is left of a turn once the tool calls that it answers are gone.
pub(crate) fn without_tool_results(turn: &RawValue) -> Option<Turn> {
    let turn = Object::parse(turn.get().as_bytes()).ok()?;
    let key = if turn.raw("parts").is_some() {
        "parts"
    } else {
        "content"
    };
    let mut blocks: Vec<Box<RawValue>> = turn.get(key)?;
    blocks.retain(|block| !is_tool_result(Json::from(&**block)));
    to_raw_value(&turn.with(key, blocks)).ok()
}

/// Whether a string at this path in a turn is what a tool said.
pub(crate) fn is_tools_text(turn: &RawValue, path: &[&[u8]]) -> bool {
    match path {
        [
            ..,
            b"data" | b"bytes" | b"url" | b"image_url" | b"file_data",
        ] => false,
        [b"content"] | [b"content", b"text"] => {
            matches!(Json::from(turn).get("role").word(), "tool" | "function")
        }
        [b"output"]
        | [b"output", b"text"]
        | [b"content", b"content"]
        | [b"content", b"content", b"text"] => true,
        [b"content", b"toolResult", b"content", ..]
        | [
            b"parts",
            b"functionResponse" | b"function_response",
            b"response",
            ..,
        ] => true,
        _ => false,
    }
}
