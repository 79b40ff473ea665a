//! OpenAI's Responses.

#[cfg(feature = "translate")]
mod codec;
mod error;
mod read_answer;
#[cfg(feature = "translate")]
pub(super) mod read_request;
#[cfg(feature = "translate")]
mod read_tools;
#[cfg(feature = "translate")]
mod restream;
mod splice;
mod usage;
#[cfg(feature = "translate")]
mod write_answer;
#[cfg(feature = "translate")]
mod write_items;
#[cfg(feature = "translate")]
pub(super) mod write_request;

use crate::dialect::formats::descriptor::{
    Attachment, Descriptor, RequestKeys, StreamKeys, TurnKeys, UsageKeys, Wire,
};
use crate::dialect::formats::effort::EffortKeys;
use crate::dialect::stream::blocks::Blocks;
use crate::dialect::stream::framing::Framing;
use crate::types::usage::Tier;
use crate::util::text::bytes_pattern;

pub(super) static DESCRIPTOR: Descriptor = Descriptor {
    wire: Wire {
        path: "/responses",
        stream_path: "/responses",
        stream_query: None,
        framing: Framing::Sse,
        api: "openai-responses",
        token_count: Some(("/responses/input_tokens", "input_tokens")),
        always_states_finish: false,
        model_prefix: "",
        compatible_path: "",
        key_header: None,
        required_headers: &[],
        operation: "chat",
    },
    request: RequestKeys {
        output_cap: &[&["max_output_tokens"]],
        choices: &[],
        stop: &[],
        tier: |body| Tier::named(body.get("service_tier").word()),
        output_format: &[&["text", "format"]],
        thinking: &[],
        hints: &[],
        parameters: &["reasoning", "text", "include", "truncation"],
        probe_fields: &[("store", "false")],
        tools: &["tools"],
        strict_tools: &[&["tools", "strict"]],
        callers_tool_types: &[
            "function",
            "custom",
            "namespace",
            "apply_patch",
            "local_shell",
            "computer",
        ],
        callers_tool_keys: &[],
        acting: &["background", "conversation"],
        searching: &[],
        stored: &[
            &["previous_response_id"],
            &["conversation"],
            &["prompt", "id"],
        ],
        stored_anywhere: &[
            "file_id",
            "file_ids",
            "vector_store_ids",
            "container_id",
            "approval_request_id",
        ],
        cache_marks: &["prompt_cache_options"],
        encoded: &["file_data", "encrypted_content"],
        attachment,
    },
    effort: EffortKeys {
        levels: &[&["reasoning", "effort"]],
        budgets: &[],
        switches: &[],
        takes_budget: false,
        set: |body, effort, _| body.set_at(&["reasoning", "effort"], effort.level().name()),
    },
    turns: TurnKeys {
        list: "input",
        blocks: "content",
        model_role: "assistant",
        takes_bare_text: true,
        call_ids: &["id", "call_id"],
        call_id_paths: &[&["call_id"]],
        arguments: &[],
        is_reasoning: |_| false,
        lacks_signature: |_| false,
        is_result: |_| false,
        structured_results: |_| Vec::new(),
        is_result_text: |_, path| matches!(path, [b"output"] | [b"output", b"text"]),
    },
    usage: UsageKeys {
        whole_input: &[],
        input: &[&["input_tokens"]],
        cache_reads_in_input: &[&["input_tokens_details", "cached_tokens"]],
        cache_reads_apart: &[],
        cache_writes: &[&["input_tokens_details", "cache_write_tokens"]],
        output: &[&["output_tokens"]],
        reasoning: &[&["output_tokens_details", "reasoning_tokens"]],
        total: &[&["total_tokens"]],
        details: usage::details,
    },
    errors: error::WRITER,
    stream: StreamKeys {
        own_key: "output_index",
        call_start: || {
            bytes_pattern!(
                r#""type"\s*:\s*"(?:(?:function|custom_tool|tool_search|computer|local_shell|shell|apply_patch)_call"|response\.function_call_arg)"#
            )
        },
        keep_alive: |out| out.extend(b": ping\n\n"),
        splicer: || Box::new(Blocks::<splice::Events>::default()),
    },
    is_whole_answer: |body| body.get("output").is_list(),
    answer_reader: || Box::new(read_answer::Reader::default()),
    #[cfg(feature = "translate")]
    codec: &codec::CODEC,
};

fn attachment(_: &[u8], key: &[u8], text: &[u8]) -> Option<Attachment> {
    match (key, text) {
        (b"type", b"input_image") => Some(Attachment::Image),
        (b"type", b"input_file" | b"input_audio") => Some(Attachment::OfAnySize),
        (b"type", kind) if kind.starts_with(b"compact") => Some(Attachment::OfAnySize),
        _ => None,
    }
}
