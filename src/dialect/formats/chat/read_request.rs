//! Reads a request of Chat Completions.

use crate::dialect::fixes::reasoning::THOUGHT_SIGNATURE;
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::neutral::aliases::flat_name;
use crate::dialect::neutral::conversation::{
    Conversation, FunctionCall, Output, OutputSchema, Part, Role, Tool, ToolChoice, ToolResult,
};
use crate::dialect::neutral::reading::{
    Result, arguments, cache_life, cannot_carry, cannot_carry_type, check_fields, content, is_true,
    objects, schema, text, texts,
};
use crate::dialect::neutral::{media, read_media};

#[rustfmt::skip]
const READ: &[&str] = &[
    "model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "stop", "temperature",
    "top_p", "top_k", "tools", "tool_choice", "parallel_tool_calls", "response_format", "user", "safety_identifier",
    "modalities", "cache_control", "provider", "web_search_options",
    "reasoning_effort", "reasoning", "thinking", "enable_thinking",
];
#[rustfmt::skip]
const HINTS: &[&str] = &[
    "seed", "random_seed", "frequency_penalty", "presence_penalty", "repetition_penalty", "min_p",
    "reasoning_format", "include_reasoning",
    "prompt_mode", "verbosity", "prediction", "store", "metadata", "service_tier",
    "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options",
    "models", "route", "transforms", "usage", "session_id", "chat_template_kwargs",
];

/// Where a message has reasoning. Only Chat Completions takes any that is not its vendor's own.
const REASONING: &[&str] = &[
    "reasoning_content",
    "reasoning",
    "reasoning_details",
    "thinking_blocks",
];

pub(crate) fn read<'a>(body: &Fields<'a>) -> Result<Conversation<'a>> {
    let changed = check_fields(body, READ, HINTS)?;
    if texts(body.get("modalities"))?
        .iter()
        .any(|modality| modality != "text")
    {
        return Err(cannot_carry("output other than text"));
    }
    let mut conversation = Conversation {
        one_call_at_a_time: body.get("parallel_tool_calls").raw() == "false",
        output: output(
            body.get("response_format"),
            body.get("response_format").get("json_schema"),
        )?,
        output_cap: body
            .get("max_completion_tokens")
            .or(body.get("max_tokens"))
            .count(),
        stop: texts(body.get("stop"))?,
        temperature: body.get("temperature").number(),
        top_p: body.get("top_p").number(),
        top_k: body.get("top_k").count(),
        user: body.get("safety_identifier").or(body.get("user")).text(),
        cache: cache_life(body.get("cache_control")),
        changed,
        ..Conversation::default()
    };
    conversation.answer_options.usage = is_true(body.get("stream_options").get("include_usage"));
    conversation.answer_options.reasoning = true;
    for message in objects(body.get("messages"))? {
        read_message(&message, &mut conversation)?;
    }
    for tool in objects(body.get("tools"))? {
        let declared = tool.get("function");
        if declared.is_object() {
            conversation.tools.push(function(&declared.fields())?);
        } else {
            conversation.provider_tools.push(tool.get("type").word());
        }
        conversation.tools_cache =
            cache_life(tool.get("cache_control")).or(conversation.tools_cache);
    }
    if body.get("web_search_options").is_present() {
        conversation.provider_tools.push("web_search_options");
    }
    read_tool_choice(body.get("tool_choice"), &mut conversation)?;
    Ok(conversation)
}

fn read_message<'a>(message: &Fields<'a>, conversation: &mut Conversation<'a>) -> Result<()> {
    if let Some(key) = ["audio", "function_call", "prefix", "images"]
        .iter()
        .find(|key| message.get(key).says_something())
    {
        return Err(cannot_carry(format_args!("a message with `{key}`")));
    }
    let mut parts = content(message.get("content"), read_part)?;
    match message.get("role").word() {
        "system" | "developer" => conversation.add(Role::System, parts),
        "user" => conversation.add(Role::User, parts),
        "tool" => {
            let result = ToolResult {
                call_id: text(message.get("tool_call_id"))?,
                name: text(message.get("name"))?,
                content: parts,
                is_error: false,
            };
            conversation.add(Role::User, vec![Part::Result(result)]);
        }
        "assistant" => {
            if REASONING.iter().any(|key| message.get(key).is_filled()) {
                parts.insert(0, Part::SealedReasoning);
            }
            parts.push(Part::Text(text(message.get("refusal"))?));
            for call in objects(message.get("tool_calls"))? {
                parts.push(Part::Call(read_call(&call)?));
            }
            conversation.add(Role::Assistant, parts);
        }
        other => return Err(cannot_carry(format_args!("the role `{other:.64}`"))),
    }
    Ok(())
}

fn read_part<'a>(part: &Fields<'a>, parts: &mut Vec<Part<'a>>) -> Result<()> {
    let kind = part.get("type").word();
    let inner = part.get(kind);
    let read = match kind {
        "text" | "refusal" => Part::Text(text(inner)?),
        "image_url" => read_media::at_url(
            text(inner.get("url").or(inner))?,
            "image/jpeg".into(),
            "".into(),
        )?,
        "document_url" => read_media::at_url(
            text(inner)?,
            media::PDF.into(),
            text(part.get("document_name"))?,
        )?,
        "file" => read_media::file(text(inner.get("file_data"))?, text(inner.get("filename"))?)?,
        "input_audio" => {
            let media_type = media::type_by_ending(inner.get("format").word())
                .ok_or_else(|| cannot_carry("this format of `input_audio`"))?;
            read_media::inline(media_type.into(), text(inner.get("data"))?, "".into())?
        }
        "thinking" | "redacted_thinking" => Part::SealedReasoning,
        _ => return Err(cannot_carry_type("content", kind)),
    };
    parts.push(read);
    Ok(())
}

fn read_call<'a>(call: &Fields<'a>) -> Result<FunctionCall<'a>> {
    let function = call.get("function");
    if !function.is_object() {
        return Err(cannot_carry_type("a tool call", call.get("type").word()));
    }
    let function = function.fields();
    Ok(FunctionCall {
        id: text(call.get("id"))?,
        name: text(function.get("name"))?,
        arguments: arguments(function.get("arguments")),
        signature: call.at(THOUGHT_SIGNATURE).text().unwrap_or_default(),
    })
}

/// Responses describes a function in the same words.
pub(crate) fn function<'a>(function: &Fields<'a>) -> Result<Tool<'a>> {
    Ok(Tool {
        name: text(function.get("name"))?,
        description: text(function.get("description"))?,
        schema: schema(function.get("parameters")),
        is_strict: is_true(function.get("strict")),
    })
}

/// Responses has the same choices, with their fields one level up.
pub(crate) fn read_tool_choice<'a>(
    choice: Json<'a>,
    conversation: &mut Conversation<'a>,
) -> Result<()> {
    let name_of = |tool: Json<'a>| {
        let name = text(tool.get("function").or(tool).get("name"))?;
        Ok(flat_name(tool.get("namespace").word(), name))
    };
    let kind = choice.get("type").word();
    conversation.tool_choice = match (choice.word(), kind) {
        _ if !choice.is_present() => ToolChoice::Unsaid,
        ("auto", _) => ToolChoice::Auto,
        ("none", _) => ToolChoice::None,
        ("required" | "any", _) => ToolChoice::Any,
        (_, "function" | "custom") => ToolChoice::Named(name_of(choice)?),
        (_, "allowed_tools") => {
            let allowed = choice.get("allowed_tools").or(choice);
            let names: Result<Vec<_>> = allowed
                .get("tools")
                .items()
                .into_iter()
                .map(name_of)
                .collect();
            conversation.allow_only(&names?);
            if allowed.get("mode").word() == "required" {
                ToolChoice::Any
            } else {
                ToolChoice::Auto
            }
        }
        _ => return Err(cannot_carry("this `tool_choice`")),
    };
    Ok(())
}

/// `holder` has the schema. In Responses that is the format itself.
pub(crate) fn output<'a>(format: Json<'a>, holder: Json<'a>) -> Result<Output<'a>> {
    let holder = holder.fields();
    Ok(match format.get("type").word() {
        "" | "text" => Output::Text,
        "json_schema" if holder.get("schema").is_object() => Output::Schema(OutputSchema {
            name: text(holder.get("name"))?,
            description: text(holder.get("description"))?,
            schema: schema(holder.get("schema")),
            is_strict: is_true(holder.get("strict")),
        }),
        "json_object" | "json_schema" if !format.get("schema").is_present() => Output::AnyJson,
        other => return Err(cannot_carry_type("an output format", other)),
    })
}
