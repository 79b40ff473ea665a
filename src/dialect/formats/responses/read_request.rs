//! Reads a request of the Responses API.

use super::read_tools::{CUSTOM_INPUT, SEARCH, drop_repeated_tools, is_run_by_caller, read_tools};
use crate::dialect::fixes::invented::{is_invented, is_own_summary};
use crate::dialect::formats::chat::read_request::{output, read_tool_choice};
use crate::dialect::json::tree::field;
use crate::dialect::json::view::Fields;
use crate::dialect::neutral::aliases::flat_name;
use crate::dialect::neutral::conversation::{
    Conversation, FunctionCall, Output, Part, Role, Text, ToolChoice, ToolResult,
};
use crate::dialect::neutral::reading::{
    Result, arguments, cache_life, cannot_carry, cannot_carry_type, check_fields, content, objects,
    text, texts,
};
use crate::dialect::neutral::{media, read_media};

#[rustfmt::skip]
const READ: &[&str] = &[
    "model", "input", "instructions", "stream", "max_output_tokens", "temperature", "top_p", "tools", "tool_choice",
    "parallel_tool_calls", "text", "user", "safety_identifier", "reasoning", "provider",
    "cache_control",
];
#[rustfmt::skip]
const HINTS: &[&str] = &[
    "store", "metadata", "client_metadata", "service_tier", "stream_options", "truncation", "context_management",
    "max_tool_calls", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "include",
    "seed", "top_k", "frequency_penalty", "presence_penalty", "session_id",
];

pub(crate) fn read<'a>(body: &Fields<'a>) -> Result<Conversation<'a>> {
    let changed = check_fields(body, READ, HINTS)?;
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
        cache: cache_life(body.get("cache_control")),
        changed,
        ..Conversation::default()
    };
    if body.get("prompt_cache_options").get("prewarm").is_filled() {
        conversation.output_cap = Some(0);
    }
    if body.get("text").get("verbosity").is_filled() {
        conversation.note("text.verbosity");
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
    drop_repeated_tools(&mut conversation);
    read_tool_choice(body.get("tool_choice"), &mut conversation)?;
    if conversation.answer_options.summary {
        ask_for_summary(&mut conversation);
    }
    Ok(conversation)
}

/// Only OpenAI compacts a conversation by itself. Any other model is asked to in words.
fn ask_for_summary(conversation: &mut Conversation<'_>) {
    const REQUEST: &str = "Summarize this conversation for an assistant who will carry on with only your summary. \
        Give the user's goals and constraints, what has been done and found, the names, paths and values that matter, \
        and what is left to do. Write nothing but the summary.";
    conversation.add(Role::User, vec![Part::Text(REQUEST.into())]);
    conversation.tools.clear();
    conversation.provider_tools.clear();
    conversation.tool_choice = ToolChoice::Unsaid;
    conversation.output = Output::Text;
    conversation.note("compaction_trigger");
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
        "function_call" => read_call(
            item,
            text(item.get("name"))?,
            arguments(item.get("arguments")),
            conversation,
        )?,
        "custom_tool_call" => {
            let arguments = field(CUSTOM_INPUT, text(item.get("input"))?).to_text();
            read_call(
                item,
                text(item.get("name"))?,
                arguments.into(),
                conversation,
            )?;
        }
        "tool_search_call" if is_run_by_caller(item) => {
            read_call(
                item,
                SEARCH.into(),
                arguments(item.get("arguments")),
                conversation,
            )?;
        }
        "function_call_output" | "custom_tool_call_output" => {
            read_result(item, content(item.get("output"), read_part)?, conversation)?;
        }
        "tool_search_output" => read_search_output(item, conversation)?,
        // Elsewhere all tools are loaded from the start.
        "tool_search_call" => {}
        "reasoning" => conversation.add(Role::Assistant, open_reasoning(item)?),
        "additional_tools" => read_tools(item.get("tools"), conversation)?,
        "compaction_trigger" => conversation.answer_options.summary = true,
        "compaction" if is_own_summary(item.get("encrypted_content").word()) => {
            conversation.add(
                Role::User,
                vec![Part::Text(text(item.get("encrypted_content"))?)],
            );
        }
        kind if kind.ends_with("_call") => {
            conversation.add(Role::Assistant, vec![Part::ProviderTool(kind)])
        }
        "" | "item_reference" => {
            return Err(cannot_carry(
                "an `item_reference` to an item that is not remembered",
            ));
        }
        other => return Err(cannot_carry_type("an item", other)),
    }
    Ok(())
}

fn read_call<'a>(
    item: &Fields<'a>,
    name: Text<'a>,
    arguments: Text<'a>,
    conversation: &mut Conversation<'a>,
) -> Result<()> {
    let call = FunctionCall {
        id: text(item.get("call_id"))?,
        name: flat_name(item.get("namespace").word(), name),
        arguments,
        ..FunctionCall::default()
    };
    conversation.add(Role::Assistant, vec![Part::Call(call)]);
    Ok(())
}

fn read_result<'a>(
    item: &Fields<'a>,
    content: Vec<Part<'a>>,
    conversation: &mut Conversation<'a>,
) -> Result<()> {
    let result = ToolResult {
        call_id: text(item.get("call_id"))?,
        content,
        ..ToolResult::default()
    };
    conversation.add(Role::User, vec![Part::Result(result)]);
    Ok(())
}

/// The tools that a search has found join the others, and its result names them.
fn read_search_output<'a>(item: &Fields<'a>, conversation: &mut Conversation<'a>) -> Result<()> {
    let known = conversation.tools.len();
    read_tools(item.get("tools"), conversation)?;
    if !is_run_by_caller(item) {
        return Ok(());
    }
    let found: Vec<&str> = conversation.tools[known..]
        .iter()
        .map(|tool| &*tool.name)
        .collect();
    let said = match found[..] {
        [] => "No tools were found.".to_owned(),
        _ => format!("You can now call these tools: {}", found.join(", ")),
    };
    read_result(item, vec![Part::Text(said.into())], conversation)
}

/// OpenAI's own summaries stand for reasoning that only it can read.
fn open_reasoning<'a>(item: &Fields<'a>) -> Result<Vec<Part<'a>>> {
    let is_ours = is_invented(item.get("id").word());
    let pieces = match is_ours {
        true => item.get("summary"),
        false if item.get("encrypted_content").is_filled() => {
            return Ok(vec![Part::SealedReasoning]);
        }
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
