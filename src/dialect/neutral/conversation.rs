//! A request, in no vendor's format.

use std::borrow::Cow;

use super::aliases::Aliases;
use super::media::Media;
use crate::dialect::formats::effort::Effort;
use crate::dialect::json::view::Json;
use crate::dialect::request::optional_tools::OptionalTools;

pub(crate) type Text<'a> = Cow<'a, str>;

#[derive(Default)]
pub(crate) struct Conversation<'a> {
    pub turns: Vec<Turn<'a>>,
    pub tools: Vec<Tool<'a>>,
    pub tool_choice: ToolChoice<'a>,
    pub one_call_at_a_time: bool,
    pub output: Output<'a>,
    pub output_cap: Option<u32>,
    pub stop: Vec<Text<'a>>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<u32>,
    pub user: Option<Text<'a>>,
    pub effort: Option<Effort>,
    /// The life of a cache of the whole prompt, if one is asked for.
    pub cache: Option<CacheLife>,
    /// The same, for a cache of the tools alone.
    pub tools_cache: Option<CacheLife>,
    /// The types of the tools that the provider is to run, or that only its own models know.
    pub provider_tools: Vec<&'a str>,
    /// OpenRouter's `provider`, which chooses who may serve the request.
    pub routing: Json<'a>,
    pub answer_options: AnswerOptions,
    /// The fields that have been changed or left out.
    pub changed: Vec<&'a str>,
}

/// What the caller wants of the answer's form.
#[derive(Default)]
pub(crate) struct AnswerOptions {
    pub stream: bool,
    pub usage: bool,
    pub reasoning: bool,
    /// The answer is a summary that is to take the conversation's place.
    pub summary: bool,
    pub aliases: Aliases,
}

/// Whom a request is written for.
pub(crate) struct Recipient<'a> {
    pub model: &'a str,
    /// The name of its provider's preset, or else of its well-known host.
    pub preset: Option<&'a str>,
    pub is_stream: bool,
    /// For a format that needs a cap, where the request has none.
    pub output_cap: Option<u32>,
    pub takes_sampling: bool,
    /// The provider's tools that it may go without.
    pub optional_tools: &'a OptionalTools,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    System,
    User,
    Assistant,
}

pub(crate) struct Turn<'a> {
    pub role: Role,
    pub parts: Vec<Part<'a>>,
}

pub(crate) enum Part<'a> {
    Text(Text<'a>),
    Media(Media<'a>),
    /// Only what no vendor has signed or encrypted.
    Reasoning(Text<'a>),
    /// Reasoning that only its own vendor can use.
    SealedReasoning,
    /// A call or a result of a tool that the provider ran, by its type or name.
    ProviderTool(&'a str),
    Call(FunctionCall<'a>),
    Result(ToolResult<'a>),
    /// All that comes before it is worth caching.
    CachePoint(CacheLife),
}

#[derive(Clone, Copy)]
pub(crate) enum CacheLife {
    Brief,
    Hour,
}

#[derive(Default)]
pub(crate) struct FunctionCall<'a> {
    pub id: Text<'a>,
    pub name: Text<'a>,
    /// As the model wrote them. Once the history is tidy, a JSON object.
    pub arguments: Text<'a>,
    /// Gemini's signature of the thoughts behind it. Empty if it has none.
    pub signature: Text<'a>,
}

#[derive(Default)]
pub(crate) struct ToolResult<'a> {
    pub call_id: Text<'a>,
    pub name: Text<'a>,
    /// Text and media.
    pub content: Vec<Part<'a>>,
    pub is_error: bool,
}

pub(crate) struct Tool<'a> {
    pub name: Text<'a>,
    pub description: Text<'a>,
    /// A JSON Schema. Empty if it has none.
    pub schema: Text<'a>,
    pub is_strict: bool,
}

#[derive(Default)]
pub(crate) enum ToolChoice<'a> {
    #[default]
    Unsaid,
    Auto,
    None,
    Any,
    Named(Text<'a>),
}

#[derive(Default)]
pub(crate) enum Output<'a> {
    #[default]
    Text,
    AnyJson,
    Schema(OutputSchema<'a>),
}

pub(crate) struct OutputSchema<'a> {
    pub name: Text<'a>,
    pub description: Text<'a>,
    pub schema: Text<'a>,
    pub is_strict: bool,
}

impl<'a> OutputSchema<'a> {
    /// For formats in which a schema has no name, and is always enforced.
    pub(crate) fn strict(schema: impl Into<Text<'a>>) -> Self {
        Self {
            name: "output".into(),
            description: "".into(),
            schema: schema.into(),
            is_strict: true,
        }
    }
}

impl<'a> Conversation<'a> {
    pub(crate) fn add(&mut self, role: Role, parts: Vec<Part<'a>>) {
        self.turns.push(Turn { role, parts });
    }

    /// Notes that a field has been changed or left out.
    pub(crate) fn note(&mut self, field: &'a str) {
        if !self.changed.contains(&field) {
            self.changed.push(field);
        }
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &Part<'a>> {
        self.turns.iter().flat_map(|turn| &turn.parts)
    }

    /// Whether the model must call a tool.
    pub(crate) fn forces_call(&self) -> bool {
        self.offers_tools() && matches!(self.tool_choice, ToolChoice::Any | ToolChoice::Named(_))
    }

    /// For formats that have one system prompt, apart from the turns.
    pub(crate) fn system(&self) -> impl Iterator<Item = &Part<'a>> {
        let turns = self.turns.iter().filter(|turn| turn.role == Role::System);
        turns.flat_map(|turn| &turn.parts)
    }

    pub(crate) fn dialogue(&self) -> impl Iterator<Item = &Turn<'a>> {
        self.turns.iter().filter(|turn| turn.role != Role::System)
    }

    /// Whether the model may call a tool.
    pub(crate) fn offers_tools(&self) -> bool {
        !self.tools.is_empty() && !matches!(self.tool_choice, ToolChoice::None)
    }

    /// Keeps only the tools that the model may call.
    pub(crate) fn allow_only(&mut self, names: &[Text<'_>]) {
        let names: foldhash::HashSet<&str> = names.iter().map(|name| &**name).collect();
        self.tools.retain(|tool| names.contains(&*tool.name));
    }
}

impl Part<'_> {
    pub(crate) fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn as_media(&self) -> Option<&Media<'_>> {
        match self {
            Self::Media(media) => Some(media),
            _ => None,
        }
    }
}

/// The text of several parts as one, in paragraphs.
pub(crate) fn joined_text<'p>(parts: &'p [Part<'_>]) -> Text<'p> {
    let texts: Vec<&str> = parts.iter().filter_map(Part::as_text).collect();
    match texts[..] {
        [only] => only.into(),
        _ => texts.join("\n\n").into(),
    }
}

impl ToolResult<'_> {
    /// Its text, for a format that has no flag for an error. The model must still learn that the tool failed.
    pub(crate) fn marked_text(&self) -> Text<'_> {
        let text = joined_text(&self.content);
        if self.is_error {
            format!("Error: {text}").into()
        } else {
            text
        }
    }

    pub(crate) fn media(&self) -> impl Iterator<Item = &Media<'_>> {
        self.content.iter().filter_map(Part::as_media)
    }
}
