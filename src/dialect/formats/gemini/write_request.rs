//! Writes a request of Gemini.

use crate::dialect::fixes::reasoning::NO_THOUGHT_SIGNATURE;
use crate::dialect::formats::effort::Effort;
use crate::dialect::json::tree::{Node, field, object, raw};
use crate::dialect::neutral::conversation::{
    Conversation, Output, Part, Role, Tool, ToolChoice, ToolResult, joined_text,
};
use crate::dialect::neutral::media::{Media, Source};
use crate::dialect::neutral::reading::{Result, cannot_carry};
use crate::dialect::neutral::schema;

const MAX_STOPS: usize = 5;

pub(crate) fn write<'a>(conversation: &'a Conversation<'_>) -> Result<Node<'a>> {
    if conversation.stop.len() > MAX_STOPS {
        return Err(cannot_carry("more than five stop sequences"));
    }
    let system = conversation
        .system()
        .filter_map(Part::as_text)
        .map(|text| field("text", text));
    let contents = conversation.dialogue().flat_map(|turn| {
        let role = if turn.role == Role::User {
            "user"
        } else {
            "model"
        };
        let groups = results_and_others(&turn.parts).into_iter();
        groups
            .filter(|parts| !parts.is_empty())
            .map(move |parts| field("role", role).with("parts", parts))
    });
    let request = object()
        .with_filled(
            "systemInstruction",
            object().with_filled("parts", system.collect::<Node<'_>>()),
        )
        .with("contents", contents.collect::<Node<'_>>())
        .with_filled("generationConfig", settings(conversation));
    if conversation.tools.is_empty() {
        return Ok(request);
    }
    let functions: Node<'_> = conversation.tools.iter().map(function).collect();
    let calling =
        tool_choice(&conversation.tool_choice).map(|choice| field("functionCallingConfig", choice));
    Ok(request
        .with("tools", vec![field("functionDeclarations", functions)])
        .with_some("toolConfig", calling))
}

/// Each goes in a turn of its own, since Vertex rejects one that has anything after a result.
fn results_and_others<'a>(parts: &'a [Part<'_>]) -> [Vec<Node<'a>>; 2] {
    let mut results = Vec::new();
    let mut others = Vec::new();
    for part in parts {
        match part {
            Part::Text(text) => others.push(field("text", text)),
            Part::Media(media) => others.push(media_part(media)),
            Part::Call(call) => others.push(function_call(
                &call.id,
                &call.name,
                &call.arguments,
                &call.signature,
            )),
            Part::Result(result) => {
                results.push(function_response(result));
                // Only some models take media inside a result.
                for media in result.media() {
                    others.push(field("text", format!("{} returned this:", result.name)));
                    others.push(media_part(media));
                }
            }
            _ => {}
        }
    }
    [results, others]
}

/// Gemini 3 rejects a history in which a call has no signature, so one that another model made gets a stand-in.
pub(crate) fn function_call<'a>(
    id: &'a str,
    name: &'a str,
    arguments: &'a str,
    signature: &'a str,
) -> Node<'a> {
    let call = field("id", id)
        .with("name", name)
        .with("args", raw(arguments));
    let signature = if signature.is_empty() {
        NO_THOUGHT_SIGNATURE
    } else {
        signature
    };
    field("functionCall", call).with("thoughtSignature", signature)
}

fn function_response<'a>(result: &'a ToolResult<'_>) -> Node<'a> {
    let key = if result.is_error { "error" } else { "output" };
    field(
        "functionResponse",
        field("id", &result.call_id)
            .with("name", &result.name)
            .with("response", field(key, joined_text(&result.content))),
    )
}

fn media_part<'a>(media: &'a Media<'_>) -> Node<'a> {
    let typed = field("mimeType", &media.media_type);
    match &media.source {
        Source::Base64(data) => field("inlineData", typed.with("data", data)),
        Source::Url(url) => field("fileData", typed.with("fileUri", url)),
    }
}

fn settings<'a>(conversation: &'a Conversation<'_>) -> Node<'a> {
    let settings = object()
        .with_some("maxOutputTokens", conversation.output_cap)
        .with_filled(
            "stopSequences",
            conversation.stop.iter().collect::<Node<'_>>(),
        )
        .with_some("temperature", conversation.temperature)
        .with_some("topP", conversation.top_p)
        .with_some("topK", conversation.top_k);
    let thinks = conversation
        .effort
        .is_some_and(|effort| effort != Effort::OFF);
    let shows_thoughts = thinks && conversation.answer_options.reasoning;
    let settings = settings.with_some(
        "thinkingConfig",
        shows_thoughts.then(|| field("includeThoughts", true)),
    );
    match &conversation.output {
        Output::Text => settings,
        Output::AnyJson => settings.with("responseMimeType", "application/json"),
        Output::Schema(output) => settings
            .with("responseMimeType", "application/json")
            .with("responseJsonSchema", raw(&output.schema)),
    }
}

fn function<'a>(tool: &'a Tool<'_>) -> Node<'a> {
    field("name", &tool.name)
        .with("description", &tool.description)
        .with("parametersJsonSchema", schema::parameters(&tool.schema))
}

fn tool_choice<'a>(choice: &'a ToolChoice<'_>) -> Option<Node<'a>> {
    Some(match choice {
        ToolChoice::Unsaid => return None,
        ToolChoice::Auto => field("mode", "AUTO"),
        ToolChoice::None => field("mode", "NONE"),
        ToolChoice::Any => field("mode", "ANY"),
        ToolChoice::Named(name) => field("mode", "ANY").with("allowedFunctionNames", vec![name]),
    })
}
