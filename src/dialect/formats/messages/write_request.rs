//! Writes a request of Anthropic's Messages.

use crate::dialect::json::tree::{Node, field, object, raw, typed};
use crate::dialect::neutral::conversation::{
    CacheLife, Conversation, Output, Part, Recipient, Role, Tool, ToolChoice,
};
use crate::dialect::neutral::media::{Media, PDF, Source};
use crate::dialect::neutral::reading::{Result, cannot_carry};
use crate::dialect::neutral::schema;

pub(crate) fn write<'a>(
    conversation: &'a Conversation<'_>,
    to: &Recipient<'a>,
) -> Result<Node<'a>> {
    if conversation.stop.iter().any(|stop| stop.trim().is_empty()) {
        return Err(cannot_carry("a stop sequence of white space alone"));
    }
    let system = blocks(conversation.system())?;
    let mut messages = Vec::new();
    for turn in conversation.dialogue() {
        let role = if turn.role == Role::User {
            "user"
        } else {
            "assistant"
        };
        messages.push(field("role", role).with("content", blocks(&turn.parts)?));
    }
    let format = match &conversation.output {
        Output::Schema(output) => {
            Some(typed("json_schema").with("schema", schema::closed(&output.schema)))
        }
        Output::Text | Output::AnyJson => None,
    };
    let has_tools = !conversation.tools.is_empty();
    let mut tools: Vec<Node<'_>> = conversation.tools.iter().map(tool).collect();
    if let Some((last, life)) = tools.last_mut().zip(conversation.tools_cache) {
        last.push("cache_control", cache_control(life));
    }
    Ok(object()
        .with("model", to.model)
        .with("max_tokens", conversation.output_cap)
        .with_filled("system", system)
        .with("messages", messages)
        .with_some("stream", to.is_stream.then_some(true))
        .with_filled(
            "stop_sequences",
            conversation.stop.iter().collect::<Node<'_>>(),
        )
        .with_some("temperature", conversation.temperature)
        .with_some("top_p", conversation.top_p)
        .with_some("top_k", conversation.top_k)
        .with_filled("tools", tools)
        .with_some(
            "tool_choice",
            tool_choice(conversation).filter(|_| has_tools),
        )
        .with_some(
            "output_config",
            format.map(|format| field("format", format)),
        )
        .with_some("cache_control", conversation.cache.map(cache_control))
        .with_some(
            "metadata",
            conversation
                .user
                .as_ref()
                .map(|user| field("user_id", user)),
        ))
}

fn blocks<'a, 'c: 'a>(parts: impl IntoIterator<Item = &'a Part<'c>>) -> Result<Vec<Node<'a>>> {
    let mut written: Vec<Node<'a>> = Vec::new();
    let mut marked = 0;
    for part in parts {
        match part {
            Part::Text(text) => written.push(typed("text").with("text", text)),
            Part::Media(media) => written.push(media_block(media)?),
            Part::Call(call) => written.push(tool_use(&call.id, &call.name, &call.arguments)),
            Part::Result(result) => {
                let mut content = blocks(&result.content)?;
                // An error may not be empty.
                if result.is_error && content.is_empty() {
                    content.push(typed("text").with("text", result.marked_text()));
                }
                let block = typed("tool_result")
                    .with("tool_use_id", &result.call_id)
                    .with_filled("content", content);
                written.push(block.with_some("is_error", result.is_error.then_some(true)));
            }
            Part::CachePoint(life) if written.len() > marked => {
                marked = written.len();
                written[marked - 1].push("cache_control", cache_control(*life));
            }
            _ => {}
        }
    }
    Ok(written)
}

pub(crate) fn tool_use<'a>(id: &'a str, name: &'a str, arguments: &'a str) -> Node<'a> {
    typed("tool_use")
        .with("id", id)
        .with("name", name)
        .with("input", raw(arguments))
}

fn cache_control(life: CacheLife) -> Node<'static> {
    match life {
        CacheLife::Brief => typed("ephemeral"),
        CacheLife::Hour => typed("ephemeral").with("ttl", "1h"),
    }
}

fn media_block<'a>(media: &'a Media<'_>) -> Result<Node<'a>> {
    let source = match &media.source {
        Source::Base64(data) => typed("base64")
            .with("media_type", &media.media_type)
            .with("data", data),
        Source::Url(url) => typed("url").with("url", url),
    };
    if media.is_common_image() {
        Ok(typed("image").with("source", source))
    } else if media.media_type == PDF {
        Ok(typed("document")
            .with("source", source)
            .with_filled("title", &media.name))
    } else {
        Err(media.refusal())
    }
}

fn tool<'a>(tool: &'a Tool<'_>) -> Node<'a> {
    field("name", &tool.name)
        .with_filled("description", &tool.description)
        .with("input_schema", schema::parameters(&tool.schema))
        .with_some("strict", tool.is_strict.then_some(true))
}

fn tool_choice<'a>(conversation: &'a Conversation<'_>) -> Option<Node<'a>> {
    let is_serial = conversation.one_call_at_a_time;
    let choice = match &conversation.tool_choice {
        ToolChoice::Unsaid if !is_serial => return None,
        ToolChoice::None => return Some(typed("none")),
        ToolChoice::Unsaid | ToolChoice::Auto => typed("auto"),
        ToolChoice::Any => typed("any"),
        ToolChoice::Named(name) => typed("tool").with("name", name),
    };
    Some(choice.with_some("disable_parallel_tool_use", is_serial.then_some(true)))
}
