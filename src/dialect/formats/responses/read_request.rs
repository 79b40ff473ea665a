//! Reads a request of the Responses API.

use crate::dialect::fixes::reasoning::FOREIGN_REASONING_ID;
use crate::dialect::formats::chat::read_request::{function, output, read_tool_choice};
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::neutral::conversation::{Conversation, FunctionCall, Part, Role, ToolResult};
use crate::dialect::neutral::reading::{
    Result, arguments, cannot_carry, cannot_carry_type, check_fields, content, objects, text, texts,
};
use crate::dialect::neutral::{media, read_media};

#[rustfmt::skip]
const READ: &[&str] = &[
    "model", "input", "instructions", "stream", "max_output_tokens", "temperature", "top_p", "tools", "tool_choice",
    "parallel_tool_calls", "text", "user", "safety_identifier", "reasoning", "include",
];
#[rustfmt::skip]
const HINTS: &[&str] = &[
    "store", "metadata", "client_metadata", "service_tier", "stream_options", "truncation", "context_management",
    "max_tool_calls", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "provider",
    "seed", "top_k", "frequency_penalty", "presence_penalty", "cache_control", "session_id",
];

pub(crate) fn read<'a>(body: &Fields<'a>) -> Result<Conversation<'a>> {
    check_fields(body, READ, HINTS)?;
    if texts(body.get("include"))?
        .iter()
        .any(|wish| wish.ends_with("logprobs"))
    {
        return Err(cannot_carry("`logprobs`"));
    }
    let format = body.get("text").get("format");
    let mut conversation = Conversation {
        one_call_at_a_time: body.get("parallel_tool_calls").raw() == "false",
        output: output(format, format)?,
        output_cap: body.get("max_output_tokens").count(),
        temperature: body.get("temperature").number(),
        top_p: body.get("top_p").number(),
        user: body.get("safety_identifier").or(body.get("user")).text(),
        ..Conversation::default()
    };
    if body.get("prompt_cache_options").get("prewarm").is_filled() {
        conversation.output_cap = Some(0);
    }
    conversation.answer_options.usage = true;
    conversation.answer_options.reasoning = body.get("reasoning").get("summary").is_filled();
    read_tools(body.get("tools"), &mut conversation)?;

    conversation.add(
        Role::System,
        vec![Part::Text(text(body.get("instructions"))?)],
    );
    match body.get("input").text() {
        Some(input) => conversation.add(Role::User, vec![Part::Text(input)]),
        None => objects(body.get("input"))?
            .iter()
            .try_for_each(|item| read_item(item, &mut conversation))?,
    }
    read_tool_choice(body.get("tool_choice"), &mut conversation)?;
    Ok(conversation)
}

fn read_tools<'a>(tools: Json<'a>, conversation: &mut Conversation<'a>) -> Result<()> {
    for tool in objects(tools)? {
        match tool.get("type").word() {
            "function" => conversation.tools.push(function(&tool)?),
            other => return Err(cannot_carry_type("a tool", other)),
        }
    }
    Ok(())
}

fn read_item<'a>(item: &Fields<'a>, conversation: &mut Conversation<'a>) -> Result<()> {
    match item.get("type").word() {
        "message" | "" if item.get("role").is_present() => {
            let role = match item.get("role").word() {
                "system" | "developer" => Role::System,
                "user" => Role::User,
                "assistant" => Role::Assistant,
                other => return Err(cannot_carry(format_args!("the role `{other:.64}`"))),
            };
            conversation.add(role, content(item.get("content"), read_part)?);
        }
        "function_call" => {
            let call = FunctionCall {
                id: text(item.get("call_id"))?,
                name: text(item.get("name"))?,
                arguments: arguments(item.get("arguments")),
            };
            conversation.add(Role::Assistant, vec![Part::Call(call)]);
        }
        "function_call_output" => {
            let result = ToolResult {
                call_id: text(item.get("call_id"))?,
                content: content(item.get("output"), read_part)?,
                ..ToolResult::default()
            };
            conversation.add(Role::User, vec![Part::Result(result)]);
        }
        "reasoning" => conversation.add(Role::Assistant, open_reasoning(item)?),
        "additional_tools" => read_tools(item.get("tools"), conversation)?,
        "" | "item_reference" => {
            return Err(cannot_carry(
                "an `item_reference`, which SDKs send unless `store` is false,",
            ));
        }
        other => return Err(cannot_carry_type("an item", other)),
    }
    Ok(())
}

/// OpenAI's own summaries stand for reasoning that only it can read.
fn open_reasoning<'a>(item: &Fields<'a>) -> Result<Vec<Part<'a>>> {
    let is_ours = item.get("id").word().starts_with(FOREIGN_REASONING_ID);
    let pieces = match is_ours {
        true => item.get("summary"),
        false if item.get("encrypted_content").is_filled() => return Ok(Vec::new()),
        false => item.get("content"),
    };
    pieces
        .items()
        .into_iter()
        .map(|piece| text(piece.get("text")).map(Part::Reasoning))
        .collect()
}

fn read_part<'a>(part: &Fields<'a>, parts: &mut Vec<Part<'a>>) -> Result<()> {
    parts.push(match part.get("type").word() {
        "input_text" | "output_text" | "text" => Part::Text(text(part.get("text"))?),
        "refusal" => Part::Text(text(part.get("refusal"))?),
        "input_image" => {
            read_media::at_url(text(part.get("image_url"))?, "image/jpeg".into(), "".into())?
        }
        "input_file" if part.get("file_url").is_present() => read_media::at_url(
            text(part.get("file_url"))?,
            media::PDF.into(),
            text(part.get("filename"))?,
        )?,
        "input_file" => {
            read_media::file(text(part.get("file_data"))?, text(part.get("filename"))?)?
        }
        other => return Err(cannot_carry_type("content", other)),
    });
    Ok(())
}
