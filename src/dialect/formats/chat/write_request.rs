//! Writes a request of Chat Completions.

use crate::dialect::fixes::openai::MAX_OPENAI_STOPS;
use crate::dialect::fixes::reasoning::THOUGHT_SIGNATURE;
use crate::dialect::json::tree::{Node, field, object, raw, typed};
use crate::dialect::neutral::conversation::{
    Conversation, Output, OutputSchema, Part, Recipient, Role, Tool, ToolChoice, Turn, joined_text,
};
use crate::dialect::neutral::media::{Media, MediaKind, PDF, Source};
use crate::dialect::neutral::reading::{Result, cannot_carry};
use crate::dialect::neutral::rules::Names;
use crate::dialect::neutral::schema;

pub(crate) fn write<'a>(
    conversation: &'a Conversation<'_>,
    to: &Recipient<'a>,
) -> Result<Node<'a>> {
    if conversation.stop.len() > MAX_OPENAI_STOPS {
        return Err(cannot_carry("more than four stop sequences"));
    }
    let mut messages = Vec::new();
    for turn in &conversation.turns {
        match turn.role {
            Role::System => {
                messages.push(message("system").with("content", joined_text(&turn.parts)))
            }
            Role::User => write_users(turn, &mut messages)?,
            Role::Assistant => messages.push(assistants(turn, to)),
        }
    }
    let request = object()
        .with("model", to.model)
        .with("messages", messages)
        .with_some("max_tokens", conversation.output_cap)
        .with_some("stream", to.is_stream.then_some(true))
        .with_filled("stop", conversation.stop.iter().collect::<Node<'_>>())
        .with_some("temperature", conversation.temperature)
        .with_some("top_p", conversation.top_p)
        .with_some("response_format", response_format(&conversation.output))
        .with_some("user", conversation.user.as_ref());
    if conversation.tools.is_empty() {
        return Ok(request);
    }
    let tools = conversation.tools.iter().map(|tool| {
        typed("function").with(
            "function",
            function(object(), tool).with_some("strict", tool.is_strict.then_some(true)),
        )
    });
    let named = |name| typed("function").with("function", field("name", name));
    Ok(request
        .with("tools", tools.collect::<Node<'_>>())
        .with_some("tool_choice", tool_choice(&conversation.tool_choice, named))
        .with_some(
            "parallel_tool_calls",
            conversation.one_call_at_a_time.then_some(false),
        ))
}

fn message(role: &str) -> Node<'_> {
    field("role", role)
}

/// Each result is a message of its own, and holds only text. So its media goes with what the user says next.
fn write_users<'a>(turn: &'a Turn<'_>, messages: &mut Vec<Node<'a>>) -> Result<()> {
    let text_part = |text: Node<'a>| typed("text").with("text", text);
    let mut content = Vec::new();
    for part in &turn.parts {
        match part {
            Part::Text(text) => content.push(text_part(text.into())),
            Part::Media(media) => content.push(media_part(media)?),
            Part::Result(result) => {
                messages.push(
                    message("tool")
                        .with("tool_call_id", &result.call_id)
                        .with("content", result.marked_text()),
                );
                for media in result.media() {
                    content.push(text_part(
                        format!("The call {} returned this:", result.call_id).into(),
                    ));
                    content.push(media_part(media)?);
                }
            }
            _ => {}
        }
    }
    match content.len() {
        0 => {}
        // Some servers take nothing but a string.
        1 if turn.parts.iter().any(|part| part.as_text().is_some()) => {
            messages.push(message("user").with("content", joined_text(&turn.parts)));
        }
        _ => messages.push(message("user").with("content", content)),
    }
    Ok(())
}

fn media_part<'a>(media: &'a Media<'_>) -> Result<Node<'a>> {
    Ok(match (media.kind(), &media.source, media.ending()) {
        _ if media.is_common_image() => {
            typed("image_url").with("image_url", field("url", media.url()))
        }
        (_, Source::Base64(_), _) if media.media_type == PDF => typed("file").with(
            "file",
            field("filename", media.file_name()).with("file_data", media.url()),
        ),
        (MediaKind::Audio, Source::Base64(data), Some(format @ ("wav" | "mp3"))) => {
            typed("input_audio").with("input_audio", field("data", data).with("format", format))
        }
        _ => return Err(media.refusal()),
    })
}

fn assistants<'a>(turn: &'a Turn<'_>, to: &Recipient<'_>) -> Node<'a> {
    let mut calls = Vec::new();
    let mut reasoning = String::new();
    for part in &turn.parts {
        match part {
            Part::Call(call) => {
                let signature = if to.preset == Some("gemini") {
                    &*call.signature
                } else {
                    ""
                };
                calls.push(signed(
                    tool_call(&call.id, &call.name, &call.arguments),
                    signature,
                ));
            }
            Part::Reasoning(text) => reasoning.push_str(text),
            _ => {}
        }
    }
    let text = Some(joined_text(&turn.parts)).filter(|text| !text.is_empty());
    message("assistant")
        .with("content", text)
        .with_filled("reasoning_content", reasoning)
        .with_filled("tool_calls", calls)
}

pub(crate) fn tool_call<'a>(id: &'a str, name: &'a str, arguments: &'a str) -> Node<'a> {
    typed("function")
        .with("id", id)
        .with("function", field("name", name).with("arguments", arguments))
}

/// Adds Gemini's signature to a call, if there is one.
pub(super) fn signed<'a>(mut call: Node<'a>, signature: &'a str) -> Node<'a> {
    if !signature.is_empty() {
        call.set_at(THOUGHT_SIGNATURE, signature);
    }
    call
}

/// Adds a function's fields, which Responses has too.
pub(crate) fn function<'a>(holder: Node<'a>, tool: &'a Tool<'_>) -> Node<'a> {
    holder
        .with("name", &tool.name)
        .with_filled("description", &tool.description)
        .with("parameters", schema::parameters(&tool.schema))
}

pub(crate) fn tool_choice<'a>(
    choice: &'a ToolChoice<'_>,
    named: impl FnOnce(&'a str) -> Node<'a>,
) -> Option<Node<'a>> {
    Some(match choice {
        ToolChoice::Unsaid => return None,
        ToolChoice::Auto => "auto".into(),
        ToolChoice::None => "none".into(),
        ToolChoice::Any => "required".into(),
        ToolChoice::Named(name) => named(name),
    })
}

fn response_format<'a>(output: &'a Output<'_>) -> Option<Node<'a>> {
    match output {
        Output::Text => None,
        Output::AnyJson => Some(typed("json_object")),
        Output::Schema(output) => {
            Some(typed("json_schema").with("json_schema", output_schema(object(), output)))
        }
    }
}

/// Adds an output schema's fields, which Responses has too.
pub(crate) fn output_schema<'a>(holder: Node<'a>, output: &'a OutputSchema<'_>) -> Node<'a> {
    let name = if Names::PLAIN.allow(&output.name) {
        &output.name
    } else {
        "output"
    };
    holder
        .with("name", name)
        .with_filled("description", &output.description)
        .with("schema", raw(&output.schema))
        .with("strict", output.is_strict)
}
