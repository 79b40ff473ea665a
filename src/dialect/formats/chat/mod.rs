//! OpenAI's Chat Completions, with the fields that compatible servers add.

#[cfg(feature = "translate")]
mod codec;
mod read_answer;
#[cfg(feature = "translate")]
pub(super) mod read_request;
#[cfg(feature = "translate")]
mod restream;
mod splice;
mod usage;
#[cfg(feature = "translate")]
mod write_answer;
#[cfg(feature = "translate")]
pub(super) mod write_request;

use crate::dialect::formats::descriptor::{
    Attachment, Descriptor, RequestKeys, StreamKeys, TurnKeys, UsageKeys, Wire,
};
use crate::dialect::formats::effort::EffortKeys;
use crate::dialect::formats::messages;
use crate::dialect::json::view::Json;
use crate::dialect::stream::framing::Framing;
use crate::types::usage::Tier;
use crate::util::text::bytes_pattern;

pub(super) static DESCRIPTOR: Descriptor = Descriptor {
    wire: Wire {
        path: "/chat/completions",
        stream_path: "/chat/completions",
        stream_query: None,
        framing: Framing::Sse,
        api: "openai-chat",
        token_count: None,
        always_states_finish: false,
        model_prefix: "",
        compatible_path: "",
        key_header: None,
        required_headers: &[],
        operation: "chat",
    },
    request: RequestKeys {
        output_cap: &[&["max_tokens"], &["max_completion_tokens"]],
        choices: &[&["n"]],
        stop: &[&["stop"]],
        tier: |body| Tier::named(body.get("service_tier").word()),
        output_format: &[&["response_format"]],
        thinking: &[],
        hints: &[],
        parameters: &[
            "reasoning_effort",
            "response_format",
            "seed",
            "frequency_penalty",
            "presence_penalty",
            "chat_template_kwargs",
        ],
        probe_fields: &[],
        tools: &["tools"],
        strict_tools: &[&["tools", "function", "strict"]],
        callers_tool_types: &["function", "custom"],
        callers_tool_keys: &[],
        acting: &[],
        searching: &[
            "web_search_options", // OpenAI
            "data_sources",       // Azure
            "plugins",            // OpenRouter
            "search_parameters",  // xAI
            "enable_search",      // Alibaba
        ],
        stored: &[
            &["messages", "audio", "id"],
            &["extra_body", "google", "cachedContent"],
        ],
        stored_anywhere: &["file_id"],
        cache_marks: &["prompt_cache_options"],
        encoded: &["data", "file_data"],
        attachment,
    },
    effort: EffortKeys {
        levels: &[&["reasoning_effort"], &["reasoning", "effort"]],
        budgets: &[&["reasoning", "max_tokens"], &["thinking", "budget_tokens"]],
        switches: &[
            &["reasoning", "enabled"],
            &["thinking", "type"],
            &["enable_thinking"],
            &["chat_template_kwargs", "enable_thinking"],
        ],
        takes_budget: false,
        set: |body, effort, _| body.set("reasoning_effort", effort.level().name()),
    },
    turns: TurnKeys {
        list: "messages",
        blocks: "content",
        model_role: "assistant",
        takes_bare_text: true,
        call_ids: &["id", "tool_call_id"],
        call_id_paths: &[&["tool_calls", "id"], &["tool_call_id"]],
        arguments: &[],
        is_reasoning: |_| false,
        lacks_signature: |_| false,
        is_result: |_| false,
        structured_results: |_| Vec::new(),
        is_result_text,
    },
    usage: UsageKeys {
        whole_input: &[&["prompt_tokens"]],
        input: &[],
        cache_reads_in_input: &[
            &["prompt_tokens_details", "cached_tokens"],
            &["prompt_cache_hit_tokens"],
        ],
        cache_reads_apart: &[],
        cache_writes: &[&["prompt_tokens_details", "cache_write_tokens"]],
        output: &[&["completion_tokens"]],
        reasoning: &[
            &["completion_tokens_details", "reasoning_tokens"],
            &["completion_tokens_details", "thinking_tokens"],
        ],
        total: &[&["total_tokens"]],
        details: usage::details,
    },
    errors: messages::error::WRITER,
    stream: StreamKeys {
        own_key: "choices",
        call_start: || bytes_pattern!(r#"(?:tool_calls"\s*:\s*\[\s*\{|function_call"\s*:\s*\{)"#),
        keep_alive: |out| out.extend(b": ping\n\n"),
        splicer: || Box::new(splice::Splice::default()),
    },
    is_whole_answer: |body| body.get("choices").is_list(),
    answer_reader: || Box::new(read_answer::Reader::default()),
    #[cfg(feature = "translate")]
    codec: &codec::CODEC,
};

fn attachment(_: &[u8], key: &[u8], text: &[u8]) -> Option<Attachment> {
    match (key, text) {
        (b"type", b"image_url") => Some(Attachment::Image),
        (b"type", b"file" | b"input_audio" | b"document_url" | b"audio_url" | b"video_url") => {
            Some(Attachment::OfAnySize)
        }
        _ => None,
    }
}

fn is_result_text(turn: Json<'_>, path: &[&[u8]]) -> bool {
    matches!(path, [b"content"] | [b"content", b"text"])
        && matches!(turn.get("role").word(), "tool" | "function")
}
