//! Reads a request of Anthropic's Messages.

use crate::dialect::json::view::{Fields, Json};
use crate::dialect::neutral::conversation::{
    Conversation, FunctionCall, Output, OutputSchema, Part, Role, Tool, ToolChoice, ToolResult,
};
use crate::dialect::neutral::reading::{
    Result, cache_life, cannot_carry, cannot_carry_type, check_fields, content, is_true, objects,
    schema, text, texts,
};
use crate::dialect::neutral::{media, read_media};

#[rustfmt::skip]
const READ: &[&str] = &[
    "model", "messages", "system", "stream", "max_tokens", "stop_sequences", "temperature", "top_p", "top_k", "tools",
    "tool_choice", "output_config", "output_format", "metadata", "thinking", "cache_control", "provider",
];
#[rustfmt::skip]
const HINTS: &[&str] = &[
    "service_tier", "speed", "context_management", "compaction", "diagnostics", "fallbacks",
    "server_timeout_minutes",
];

pub(crate) fn read<'a>(body: &Fields<'a>) -> Result<Conversation<'a>> {
    let changed = check_fields(body, READ, HINTS)?;
    let choice = body.get("tool_choice").fields();
    let mut conversation = Conversation {
        tool_choice: tool_choice(&choice)?,
        one_call_at_a_time: is_true(choice.get("disable_parallel_tool_use")),
        output: output(
            body.get("output_config")
                .get("format")
                .or(body.get("output_format")),
        )?,
        output_cap: body.get("max_tokens").count(),
        stop: texts(body.get("stop_sequences"))?,
        temperature: body.get("temperature").number(),
        top_p: body.get("top_p").number(),
        top_k: body.get("top_k").count(),
        user: body.get("metadata").get("user_id").text(),
        cache: cache_life(body.get("cache_control")),
        changed,
        ..Conversation::default()
    };
    conversation.answer_options.usage = true;
    conversation.answer_options.reasoning =
        !matches!(body.get("thinking").get("type").word(), "" | "disabled");
    conversation.add(Role::System, content(body.get("system"), read_block)?);
    for message in objects(body.get("messages"))? {
        let role = match message.get("role").word() {
            "system" => Role::System,
            "user" => Role::User,
            "assistant" => Role::Assistant,
            other => return Err(cannot_carry(format_args!("the role `{other:.64}`"))),
        };
        conversation.add(role, content(message.get("content"), read_block)?);
    }
    for tool in objects(body.get("tools"))? {
        conversation.tools_cache =
            cache_life(tool.get("cache_control")).or(conversation.tools_cache);
        // Anthropic's own tools have no schema, since only its models know them.
        if !tool.get("input_schema").is_present() {
            conversation.provider_tools.push(tool.get("type").word());
            continue;
        }
        conversation.tools.push(Tool {
            name: text(tool.get("name"))?,
            description: text(tool.get("description"))?,
            schema: schema(tool.get("input_schema")),
            is_strict: is_true(tool.get("strict")),
        });
    }
    Ok(conversation)
}

fn read_block<'a>(block: &Fields<'a>, parts: &mut Vec<Part<'a>>) -> Result<()> {
    match block.get("type").word() {
        "text" => parts.push(Part::Text(text(block.get("text"))?)),
        "image" => read_source(block, "image/jpeg", parts)?,
        "document" => {
            parts.push(Part::Text(text(block.get("context"))?));
            read_source(block, media::PDF, parts)?;
        }
        "search_result" => {
            parts.push(read_media::titled_text(
                &text(block.get("title"))?,
                text(block.get("source"))?,
            ));
            parts.extend(content(block.get("content"), read_block)?);
        }
        "tool_use" => parts.push(Part::Call(FunctionCall {
            id: text(block.get("id"))?,
            name: text(block.get("name"))?,
            arguments: block.get("input").raw().into(),
            ..FunctionCall::default()
        })),
        "tool_result" => parts.push(Part::Result(ToolResult {
            call_id: text(block.get("tool_use_id"))?,
            content: content(block.get("content"), read_block)?,
            is_error: is_true(block.get("is_error")),
            ..ToolResult::default()
        })),
        "thinking" if !block.get("signature").is_filled() => {
            parts.push(Part::Reasoning(text(block.get("thinking"))?))
        }
        "thinking" | "redacted_thinking" => parts.push(Part::SealedReasoning),
        "server_tool_use" => parts.push(Part::ProviderTool(block.get("name").word())),
        kind if kind.ends_with("_tool_result") => parts.push(Part::ProviderTool(kind)),
        // Elsewhere all tools are loaded from the start.
        "tool_addition" => {}
        "tool_reference" => parts.push(Part::Text(text(block.get("tool_name"))?)),
        other => return Err(cannot_carry_type("content", other)),
    }
    Ok(())
}

fn read_source<'a>(
    block: &Fields<'a>,
    usual_type: &'a str,
    parts: &mut Vec<Part<'a>>,
) -> Result<()> {
    let source = block.get("source").fields();
    let title = text(block.get("title"))?;
    match source.get("type").word() {
        "base64" => parts.push(read_media::inline(
            text(source.get("media_type"))?,
            text(source.get("data"))?,
            title,
        )?),
        "url" => parts.push(read_media::at_url(
            text(source.get("url"))?,
            usual_type.into(),
            title,
        )?),
        "text" => parts.push(read_media::titled_text(&title, text(source.get("data"))?)),
        "content" => {
            parts.push(Part::Text(title));
            parts.extend(content(source.get("content"), read_block)?);
        }
        other => {
            return Err(cannot_carry_type(
                "an image or a document with a source",
                other,
            ));
        }
    }
    Ok(())
}

fn tool_choice<'a>(choice: &Fields<'a>) -> Result<ToolChoice<'a>> {
    Ok(match choice.get("type").word() {
        "" => ToolChoice::Unsaid,
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "any" => ToolChoice::Any,
        "tool" => ToolChoice::Named(text(choice.get("name"))?),
        other => return Err(cannot_carry_type("a `tool_choice`", other)),
    })
}

pub(crate) fn output(format: Json<'_>) -> Result<Output<'_>> {
    match format.get("type").word() {
        "" => Ok(Output::Text),
        "json_schema" if format.get("schema").is_object() => Ok(Output::Schema(
            OutputSchema::strict(format.get("schema").raw()),
        )),
        other => Err(cannot_carry_type("an output format", other)),
    }
}
