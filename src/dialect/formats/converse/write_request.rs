//! Writes a request of Bedrock's Converse.

use crate::dialect::fixes::roles::FILLER;
use crate::dialect::json::tree::{Node, field, object, raw, typed};
use crate::dialect::neutral::conversation::{
    CacheLife, Conversation, Output, OutputSchema, Part, Role, Tool, ToolChoice, ToolResult, Turn,
};
use crate::dialect::neutral::media::{Media, MediaKind, Source};
use crate::dialect::neutral::reading::Result;
use crate::dialect::neutral::schema;

pub(crate) fn write<'a>(conversation: &'a Conversation<'_>) -> Result<Node<'a>> {
    let mut documents = Documents::default();
    let system = blocks(conversation.system(), &mut documents)?;
    let mut messages = Vec::new();
    let mut turns = conversation.dialogue().peekable();
    while let Some(turn) = turns.next() {
        let cache = conversation.cache.filter(|_| turns.peek().is_none());
        messages.push(message(turn, cache, &mut documents)?);
    }
    let settings = object()
        .with_some("maxTokens", conversation.output_cap)
        .with_filled(
            "stopSequences",
            conversation.stop.iter().collect::<Node<'_>>(),
        )
        .with_some("temperature", conversation.temperature)
        .with_some("topP", conversation.top_p);
    let format = match &conversation.output {
        Output::Schema(output) => Some(field("textFormat", text_format(output))),
        Output::Text | Output::AnyJson => None,
    };
    Ok(object()
        .with_filled("system", system)
        .with("messages", messages)
        .with_filled("inferenceConfig", settings)
        .with_some(
            "toolConfig",
            conversation
                .offers_tools()
                .then(|| tool_config(conversation)),
        )
        .with_some("outputConfig", format))
}

fn blocks<'a, 'c: 'a>(
    parts: impl IntoIterator<Item = &'a Part<'c>>,
    documents: &mut Documents,
) -> Result<Vec<Node<'a>>> {
    let mut content = Vec::new();
    for part in parts {
        match part {
            Part::Text(text) => content.push(field("text", text)),
            Part::Media(media) => content.push(media_block(media, documents)?),
            Part::Call(call) => content.push(tool_use(&call.id, &call.name, &call.arguments)),
            Part::Result(result) => content.push(tool_result(result, documents)?),
            Part::CachePoint(life) => mark_for_cache(&mut content, Some(*life)),
            _ => {}
        }
    }
    Ok(content)
}

/// A mark is a block of its own, and must follow one that is no mark.
fn mark_for_cache(blocks: &mut Vec<Node<'_>>, life: Option<CacheLife>) {
    let has_place = blocks.last().is_some_and(|last| !last.has("cachePoint"));
    if let Some(life) = life.filter(|_| has_place) {
        let ttl = matches!(life, CacheLife::Hour).then_some("1h");
        blocks.push(field("cachePoint", typed("default").with_some("ttl", ttl)));
    }
}

/// `cache` is the life of a mark at its end.
fn message<'a>(
    turn: &'a Turn<'_>,
    cache: Option<CacheLife>,
    documents: &mut Documents,
) -> Result<Node<'a>> {
    let mut content = blocks(&turn.parts, documents)?;
    // A document needs text beside it.
    let has_document = turn
        .parts
        .iter()
        .filter_map(Part::as_media)
        .any(|media| media.kind() == MediaKind::Document);
    if has_document && !turn.parts.iter().any(|part| part.as_text().is_some()) {
        content.push(field("text", FILLER));
    }
    mark_for_cache(&mut content, cache);
    let role = if turn.role == Role::User {
        "user"
    } else {
        "assistant"
    };
    Ok(field("role", role).with("content", content))
}

pub(crate) fn tool_use<'a>(id: &'a str, name: &'a str, arguments: &'a str) -> Node<'a> {
    field(
        "toolUse",
        field("toolUseId", id)
            .with("name", name)
            .with("input", raw(arguments)),
    )
}

/// Only some models take a `status`, so an error is marked in its text.
fn tool_result<'a>(result: &'a ToolResult<'_>, documents: &mut Documents) -> Result<Node<'a>> {
    let mut content: Vec<Node<'a>> = result
        .media()
        .map(|media| media_block(media, documents))
        .collect::<Result<_>>()?;
    let text = result.marked_text();
    if !text.is_empty() {
        content.insert(0, field("text", text));
    } else if content.is_empty() {
        content.push(field("text", FILLER));
    }
    Ok(field(
        "toolResult",
        field("toolUseId", &result.call_id).with("content", content),
    ))
}

fn media_block<'a>(media: &'a Media<'_>, documents: &mut Documents) -> Result<Node<'a>> {
    let Source::Base64(data) = &media.source else {
        return Err(media.refusal());
    };
    let format = media.ending().ok_or_else(|| media.refusal())?;
    let block = field("format", format).with("source", field("bytes", data));
    match media.kind() {
        MediaKind::Image => Ok(field("image", block)),
        MediaKind::Document => Ok(field(
            "document",
            block.with("name", documents.name(&media.name)),
        )),
        MediaKind::Audio | MediaKind::Video => Err(media.refusal()),
    }
}

/// Names a request's documents. No two may share a name, and names have few characters to choose from.
#[derive(Default)]
struct Documents {
    count: usize,
}

impl Documents {
    fn name(&mut self, given: &str) -> String {
        const LONGEST: usize = 180;
        self.count += 1;
        let words = given
            .split(|letter: char| !letter.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty());
        let readable: String = words
            .flat_map(|word| word.chars().chain([' ']))
            .take(LONGEST)
            .collect();
        match readable.trim_end() {
            "" => format!("Document {}", self.count),
            readable => format!("{readable} ({})", self.count),
        }
    }
}

fn tool_config<'a>(conversation: &'a Conversation<'_>) -> Node<'a> {
    let choice = match &conversation.tool_choice {
        // Some models take no choice at all, and this is the default.
        ToolChoice::Unsaid | ToolChoice::Auto | ToolChoice::None => None,
        ToolChoice::Any => Some(field("any", object())),
        ToolChoice::Named(name) => Some(field("tool", field("name", name))),
    };
    let mut tools = conversation.tools.iter().map(tool_spec).collect();
    mark_for_cache(&mut tools, conversation.tools_cache);
    field("tools", tools).with_some("toolChoice", choice)
}

fn tool_spec<'a>(tool: &'a Tool<'_>) -> Node<'a> {
    let spec = field("name", &tool.name)
        .with_filled("description", &tool.description)
        .with(
            "inputSchema",
            field("json", schema::parameters(&tool.schema)),
        );
    field("toolSpec", spec)
}

fn text_format<'a>(output: &'a OutputSchema<'_>) -> Node<'a> {
    let holder = field("schema", schema::closed(&output.schema).to_text())
        .with_filled("name", &output.name)
        .with_filled("description", &output.description);
    typed("json_schema").with("structure", field("jsonSchema", holder))
}
