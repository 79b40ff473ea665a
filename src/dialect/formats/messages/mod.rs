//! Anthropic's Messages.

use crate::dialect::formats::descriptor::{
    Attachment, Descriptor, ErrorWriter, RequestKeys, StreamKeys, TurnKeys, UsageKeys, Wire,
};
use crate::dialect::stream::blocks::Blocks;
use crate::dialect::stream::framing::Framing;
use crate::util::text::bytes_pattern;

#[cfg(feature = "translate")]
mod codec;
pub(super) mod effort;
pub(super) mod error;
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

pub(super) static DESCRIPTOR: Descriptor = Descriptor {
    wire: Wire {
        path: "/messages",
        stream_path: "/messages",
        stream_query: None,
        framing: Framing::Sse,
        api: "anthropic",
        token_count: Some(("/messages/count_tokens", "input_tokens")),
        always_states_finish: false,
        model_prefix: "",
        compatible_path: "",
        key_header: Some("x-api-key"),
        required_headers: &[("anthropic-version", "2023-06-01")],
        operation: "chat",
    },
    request: RequestKeys {
        output_cap: &[&["max_tokens"]],
        choices: &[],
        stop: &[&["stop_sequences"]],
        tier: usage::tier,
        output_format: &[&["output_config", "format"], &["output_format"]],
        thinking: &[&["thinking"]],
        hints: &[],
        parameters: &[
            "thinking",
            "output_config",
            "context_management",
            "speed",
            "inference_geo",
        ],
        probe_fields: &[],
        tools: &["tools"],
        strict_tools: &[&["tools", "strict"]],
        callers_tool_types: &["custom", "computer", "bash_2", "text_editor_2", "memory_2"],
        callers_tool_keys: &[],
        acting: &["mcp_servers", "container"],
        searching: &[],
        stored: &[
            &["container"],
            &["thread", "previous_message_id"],
            &["resumption_token"],
            &["fallback_credit_token"],
        ],
        stored_anywhere: &["file_id"],
        cache_marks: &["cache_control"],
        encoded: &["data", "signature"],
        attachment,
    },
    effort: effort::KEYS,
    turns: TurnKeys {
        list: "messages",
        blocks: "content",
        model_role: "assistant",
        takes_bare_text: true,
        call_ids: &["id", "tool_use_id"],
        call_id_paths: &[&["content", "id"], &["content", "tool_use_id"]],
        arguments: &[&["input"]],
        is_reasoning: |block| block.is("type", "thinking") || block.is("type", "redacted_thinking"),
        lacks_signature: |block| {
            block.is("type", "thinking") && block.text("signature").is_none_or(|it| it.is_empty())
        },
        is_result: |block| block.get("type").word() == "tool_result",
        structured_results: |_| Vec::new(),
        is_result_text: |_, path| {
            matches!(
                path,
                [b"content", b"content"] | [b"content", b"content", b"text"]
            )
        },
    },
    usage: UsageKeys {
        whole_input: &[],
        input: &[&["input_tokens"]],
        cache_reads_in_input: &[],
        cache_reads_apart: &[&["cache_read_input_tokens"]],
        cache_writes: &[&["cache_creation_input_tokens"]],
        output: &[&["output_tokens"]],
        reasoning: &[&["output_tokens_details", "thinking_tokens"]],
        total: &[],
        details: usage::details,
    },
    errors: ErrorWriter {
        overflow_opening: "prompt is too long",
        event: error::event,
        ..error::WRITER
    },
    stream: StreamKeys {
        own_key: "content_block",
        call_start: || bytes_pattern!(r#""type"\s*:\s*"tool_use""#),
        keep_alive: |out| Framing::Sse.write("ping", br#"{"type":"ping"}"#, out),
        splicer: || Box::new(Blocks::<splice::Events>::default()),
    },
    is_whole_answer: |body| body.get("content").or(body.get("stop_reason")).is_present(),
    answer_reader: || Box::new(read_answer::Reader::default()),
    #[cfg(feature = "translate")]
    codec: &codec::CODEC,
};

fn attachment(_: &[u8], key: &[u8], text: &[u8]) -> Option<Attachment> {
    match (key, text) {
        (b"type", b"image") => Some(Attachment::Image),
        (b"type", b"document") => Some(Attachment::OfAnySize),
        (b"type", kind) if kind.starts_with(b"compact") => Some(Attachment::OfAnySize),
        _ => None,
    }
}
