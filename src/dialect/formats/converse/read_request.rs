//! Reads a request of Bedrock's Converse.

use crate::dialect::json::structure::nests_too_deep;
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::neutral::conversation::{
    Conversation, FunctionCall, Output, OutputSchema, Part, Role, Tool, ToolChoice, ToolResult,
};
use crate::dialect::neutral::reading::{
    Result, cache_life, cannot_carry, cannot_carry_type, check_fields, is_true, objects, schema,
    text, texts,
};
use crate::dialect::neutral::{media, read_media};

const READ: &[&str] = &[
    "messages",
    "system",
    "inferenceConfig",
    "toolConfig",
    "outputConfig",
    "additionalModelRequestFields",
];
const HINTS: &[&str] = &[
    "performanceConfig",
    "serviceTier",
    "requestMetadata",
    "additionalModelResponseFieldPaths",
];
/// The settings of particular models that turn their reasoning on.
const REASONING: &[&str] = &["thinking", "reasoningConfig", "reasoning_effort"];
#[rustfmt::skip]
const MODEL_SETTINGS: &[&str] = &["thinking", "reasoningConfig", "reasoning_effort", "output_config", "top_k", "inferenceConfig"];
#[rustfmt::skip]
const MODEL_HINTS: &[&str] = &["anthropic_beta", "context_management", "seed", "frequency_penalty", "presence_penalty"];

pub(crate) fn read<'a>(body: &Fields<'a>) -> Result<Conversation<'a>> {
    let mut changed = check_fields(body, READ, HINTS)?;
    let of_model = body.get("additionalModelRequestFields").fields();
    changed.extend(check_fields(&of_model, MODEL_SETTINGS, MODEL_HINTS)?);
    if of_model.get("output_config").get("format").is_present() {
        return Err(cannot_carry(
            "an output format among `additionalModelRequestFields`",
        ));
    }
    let settings = body.get("inferenceConfig").fields();
    let tools = body.get("toolConfig").fields();
    let mut conversation = Conversation {
        tool_choice: tool_choice(&tools.get("toolChoice").fields())?,
        output: output(body.get("outputConfig").get("textFormat"))?,
        output_cap: settings.get("maxTokens").count(),
        stop: texts(settings.get("stopSequences"))?,
        temperature: settings.get("temperature").number(),
        top_p: settings.get("topP").number(),
        top_k: of_model
            .get("top_k")
            .or(of_model.get("inferenceConfig").get("topK"))
            .count(),
        changed,
        ..Conversation::default()
    };
    conversation.answer_options.usage = true;
    let is_on = |setting: Json<'_>| setting.is_filled() && setting.get("type").word() != "disabled";
    conversation.answer_options.reasoning =
        REASONING.iter().any(|key| is_on(of_model.either_case(key)));

    conversation.add(Role::System, blocks(body.get("system"))?);
    for message in objects(body.get("messages"))? {
        let role = match message.get("role").word() {
            "system" => Role::System,
            "user" => Role::User,
            "assistant" => Role::Assistant,
            other => return Err(cannot_carry(format_args!("the role `{other:.64}`"))),
        };
        conversation.add(role, blocks(message.get("content"))?);
    }
    for (kind, tool) in objects(tools.get("tools"))?
        .iter()
        .flat_map(Fields::present)
    {
        match kind {
            "toolSpec" => conversation.tools.push(tool_spec(&tool.fields())?),
            "cachePoint" => conversation.tools_cache = cache_life(tool),
            "systemTool" => conversation.provider_tools.push(tool.get("name").word()),
            other => return Err(cannot_carry_type("a tool", other)),
        }
    }
    Ok(conversation)
}

/// Each block has one field, whose name is its type.
fn blocks(list: Json<'_>) -> Result<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    for (kind, value) in objects(list)?.iter().flat_map(Fields::present) {
        let inner = value.fields();
        match kind {
            "text" => parts.push(Part::Text(text(value)?)),
            "json" => parts.push(Part::Text(value.raw().into())),
            "image" | "document" | "video" | "audio" => read_media_block(&inner, &mut parts)?,
            "citationsContent" => parts.extend(blocks(inner.get("content"))?),
            "searchResult" => {
                parts.push(read_media::titled_text(
                    &text(inner.get("title"))?,
                    text(inner.get("source"))?,
                ));
                parts.extend(blocks(inner.get("content"))?);
            }
            "toolUse" if inner.get("type").word() != "server_tool_use" => {
                parts.push(Part::Call(FunctionCall {
                    id: text(inner.get("toolUseId"))?,
                    name: text(inner.get("name"))?,
                    arguments: inner.get("input").raw().into(),
                    ..FunctionCall::default()
                }))
            }
            "toolResult" => parts.push(Part::Result(ToolResult {
                call_id: text(inner.get("toolUseId"))?,
                content: blocks(inner.get("content"))?,
                is_error: inner.get("status").word() == "error",
                ..ToolResult::default()
            })),
            "reasoningContent" => {
                let reasoning = inner.get("reasoningText").fields();
                parts.push(
                    match reasoning
                        .get("signature")
                        .or(inner.get("redactedContent"))
                        .is_filled()
                    {
                        true => Part::SealedReasoning,
                        false => Part::Reasoning(text(reasoning.get("text"))?),
                    },
                );
            }
            "cachePoint" => parts.extend(cache_life(value).map(Part::CachePoint)),
            // Elsewhere all tools are loaded from the start.
            "toolAddition" => {}
            other => return Err(cannot_carry_type("content", other)),
        }
    }
    Ok(parts)
}

fn read_media_block<'a>(block: &Fields<'a>, parts: &mut Vec<Part<'a>>) -> Result<()> {
    let source = block.get("source").fields();
    let name = text(block.get("name"))?;
    parts.push(Part::Text(text(block.get("context"))?));
    match source.present_keys().next().unwrap_or_default() {
        "bytes" => {
            let format = block.get("format").word();
            let media_type =
                media::type_by_ending(format).ok_or_else(|| cannot_carry_type("media", format))?;
            parts.push(read_media::inline(
                media_type.into(),
                text(source.get("bytes"))?,
                name,
            )?);
        }
        "text" => parts.push(read_media::titled_text(&name, text(source.get("text"))?)),
        "content" => {
            parts.push(Part::Text(name));
            parts.extend(blocks(source.get("content"))?);
        }
        other => return Err(cannot_carry_type("media with a source", other)),
    }
    Ok(())
}

fn tool_spec<'a>(spec: &Fields<'a>) -> Result<Tool<'a>> {
    Ok(Tool {
        name: text(spec.get("name"))?,
        description: text(spec.get("description"))?,
        schema: schema(spec.get("inputSchema").get("json")),
        is_strict: is_true(spec.get("strict")),
    })
}

fn tool_choice<'a>(choice: &Fields<'a>) -> Result<ToolChoice<'a>> {
    Ok(match choice.present().next() {
        None => ToolChoice::Unsaid,
        Some(("auto", _)) => ToolChoice::Auto,
        Some(("any", _)) => ToolChoice::Any,
        Some(("tool", tool)) => ToolChoice::Named(text(tool.get("name"))?),
        Some((other, _)) => return Err(cannot_carry_type("a `toolChoice`", other)),
    })
}

pub(crate) fn output(format: Json<'_>) -> Result<Output<'_>> {
    if !format.is_present() {
        return Ok(Output::Text);
    }
    let holder = format.get("structure").get("jsonSchema").fields();
    // Here the schema is a string.
    let schema = text(holder.get("schema"))?;
    if !Json::parse(&schema).is_ok_and(Json::is_object) || nests_too_deep(schema.as_bytes()) {
        return Err(cannot_carry("an output format that is not a JSON Schema"));
    }
    Ok(Output::Schema(OutputSchema {
        name: text(holder.get("name"))?,
        description: text(holder.get("description"))?,
        ..OutputSchema::strict(schema)
    }))
}
