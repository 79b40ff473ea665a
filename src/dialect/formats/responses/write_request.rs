//! Writes a request of the Responses API.

use crate::dialect::formats::chat::write_request::{function, output_schema, tool_choice};
use crate::dialect::json::tree::{Node, field, object, typed};
use crate::dialect::neutral::conversation::{
    Conversation, Output, Part, Recipient, Role, ToolResult, Turn, joined_text,
};
use crate::dialect::neutral::media::{Media, MediaKind, Source};
use crate::dialect::neutral::reading::{Result, cannot_carry};

pub(crate) fn write<'a>(
    conversation: &'a Conversation<'_>,
    to: &Recipient<'a>,
) -> Result<Node<'a>> {
    if !conversation.stop.is_empty() {
        return Err(cannot_carry("stop sequences"));
    }
    let mut input = Vec::new();
    for turn in &conversation.turns {
        write_turn(turn, &mut input)?;
    }
    let format = match &conversation.output {
        Output::Text => None,
        Output::AnyJson => Some(typed("json_object")),
        Output::Schema(output) => Some(output_schema(typed("json_schema"), output)),
    };
    let request = object()
        .with("model", to.model)
        .with("input", input)
        // The caller's own format keeps nothing at the provider, and this one does by default.
        .with("store", false)
        .with_some("max_output_tokens", conversation.output_cap)
        .with_some("stream", to.is_stream.then_some(true))
        .with_some("temperature", conversation.temperature)
        .with_some("top_p", conversation.top_p)
        .with_some("text", format.map(|format| field("format", format)))
        .with_some("safety_identifier", conversation.user.as_ref());
    if conversation.tools.is_empty() {
        return Ok(request);
    }
    // Left out, `strict` would be true.
    let tools = conversation
        .tools
        .iter()
        .map(|tool| function(typed("function"), tool).with("strict", tool.is_strict));
    Ok(request
        .with("tools", tools.collect::<Node<'_>>())
        .with_some(
            "tool_choice",
            tool_choice(&conversation.tool_choice, |name| {
                typed("function").with("name", name)
            }),
        )
        .with_some(
            "parallel_tool_calls",
            conversation.one_call_at_a_time.then_some(false),
        ))
}

/// A turn's calls come last and its results first, since some servers take nothing between the two.
fn write_turn<'a>(turn: &'a Turn<'_>, input: &mut Vec<Node<'a>>) -> Result<()> {
    let mut content = Vec::new();
    let mut calls = Vec::new();
    for part in &turn.parts {
        match part {
            Part::Text(text) => content.push(typed("input_text").with("text", text)),
            Part::Media(media) => content.push(media_part(media)?),
            Part::Call(call) => calls.push(
                typed("function_call")
                    .with("call_id", &call.id)
                    .with("name", &call.name)
                    .with("arguments", &call.arguments),
            ),
            Part::Result(result) => input.push(
                typed("function_call_output")
                    .with("call_id", &result.call_id)
                    .with("output", output(result)?),
            ),
            _ => {}
        }
    }
    if !content.is_empty() {
        input.push(match turn.role {
            Role::System => field("role", "system").with("content", joined_text(&turn.parts)),
            Role::Assistant => field("role", "assistant").with("content", joined_text(&turn.parts)),
            Role::User => field("role", "user").with("content", content),
        });
    }
    input.append(&mut calls);
    Ok(())
}

fn output<'a>(result: &'a ToolResult<'_>) -> Result<Node<'a>> {
    let text = result.marked_text();
    let mut parts: Vec<Node<'a>> = result.media().map(media_part).collect::<Result<_>>()?;
    if parts.is_empty() {
        return Ok(text.into());
    }
    if !text.is_empty() {
        parts.insert(0, typed("input_text").with("text", text));
    }
    Ok(parts.into())
}

fn media_part<'a>(media: &'a Media<'_>) -> Result<Node<'a>> {
    Ok(match (media.kind(), &media.source) {
        _ if media.is_common_image() => typed("input_image")
            .with("image_url", media.url())
            .with("detail", "auto"),
        (MediaKind::Document, Source::Url(url)) => typed("input_file").with("file_url", url),
        (MediaKind::Document, Source::Base64(_)) => typed("input_file")
            .with("filename", media.file_name())
            .with("file_data", media.url()),
        _ => return Err(media.refusal()),
    })
}
