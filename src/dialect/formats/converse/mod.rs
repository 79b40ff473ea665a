//! Bedrock's Converse.

use crate::dialect::formats::descriptor::{
    Attachment, Descriptor, RequestKeys, StreamKeys, TurnKeys, UsageKeys, Wire,
};
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::stream::blocks::Blocks;
use crate::dialect::stream::framing::Framing;
use crate::types::usage::Tier;
use crate::util::text::bytes_pattern;

#[cfg(feature = "translate")]
mod codec;
mod effort;
mod error;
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
        path: "/model/{model}/converse",
        stream_path: "/model/{model}/converse-stream",
        stream_query: None,
        framing: Framing::Aws,
        api: "bedrock",
        token_count: Some(("/count-tokens", "inputTokens")),
        always_states_finish: true,
        model_prefix: "",
        compatible_path: "/openai/v1",
        key_header: None,
        required_headers: &[],
        operation: "chat",
    },
    request: RequestKeys {
        output_cap: &[&["inferenceConfig", "maxTokens"]],
        choices: &[],
        stop: &[&["inferenceConfig", "stopSequences"]],
        tier: |body| Tier::named(body.get("serviceTier").get("type").word()),
        output_format: &[&["outputConfig", "textFormat"]],
        thinking: &[&["additionalModelRequestFields", "thinking"]],
        hints: &[
            &["inferenceConfig", "temperature"],
            &["inferenceConfig", "topP"],
            &["outputConfig", "effort"],
            &["additionalModelRequestFields", "thinking"],
        ],
        parameters: &[
            "inferenceConfig",
            "additionalModelRequestFields",
            "guardrailConfig",
            "performanceConfig",
        ],
        probe_fields: &[],
        tools: &["toolConfig", "tools"],
        strict_tools: &[&["toolConfig", "tools", "toolSpec", "strict"]],
        callers_tool_types: &[],
        callers_tool_keys: &["toolSpec", "cachePoint"],
        acting: &[],
        searching: &[],
        stored: &[
            &["guardrailConfig"],
            &["promptVariables"],
            &["projectIdentifier"],
        ],
        stored_anywhere: &["s3Location"],
        cache_marks: &["cachePoint"],
        encoded: &["bytes", "signature", "redactedContent"],
        attachment,
    },
    effort: effort::KEYS,
    turns: TurnKeys {
        list: "messages",
        blocks: "content",
        model_role: "assistant",
        takes_bare_text: false,
        call_ids: &["toolUseId"],
        call_id_paths: &[
            &["content", "toolUse", "toolUseId"],
            &["content", "toolResult", "toolUseId"],
        ],
        arguments: &[&["toolUse", "input"]],
        is_reasoning: |block| block.has("reasoningContent"),
        lacks_signature: |block| {
            let block = block.to_text();
            let reasoning = Json::known_valid(&block)
                .get("reasoningContent")
                .get("reasoningText");
            reasoning.is_present() && !reasoning.get("signature").is_filled()
        },
        is_result: |block| block.get("toolResult").is_present(),
        structured_results: json_results,
        is_result_text: |_, path| matches!(path, [b"content", b"toolResult", b"content", ..]),
    },
    usage: UsageKeys {
        whole_input: &[],
        input: &[&["inputTokens"]],
        cache_reads_in_input: &[],
        cache_reads_apart: &[&["cacheReadInputTokens"]],
        cache_writes: &[&["cacheWriteInputTokens"]],
        output: &[&["outputTokens"]],
        reasoning: &[],
        total: &[&["totalTokens"]],
        details: usage::details,
    },
    errors: error::WRITER,
    stream: StreamKeys {
        own_key: "contentBlockIndex",
        call_start: || bytes_pattern!(r#""toolUse"\s*:\s*\{"#),
        keep_alive: |out| Framing::Aws.write("ping", b"{}", out),
        splicer: || Box::new(Blocks::<splice::Events>::default()),
    },
    is_whole_answer: |body| body.get("output").get("message").is_object(),
    answer_reader: || Box::new(read_answer::Reader::default()),
    #[cfg(feature = "translate")]
    codec: &codec::CODEC,
};

fn attachment(parent: &[u8], key: &[u8], _: &[u8]) -> Option<Attachment> {
    match (parent, key) {
        (b"image", b"format") => Some(Attachment::Image),
        (b"document" | b"video" | b"audio", b"format") => Some(Attachment::OfAnySize),
        _ => None,
    }
}

fn json_results<'a>(block: &Fields<'a>) -> Vec<Json<'a>> {
    let parts = block.get("toolResult").get("content").items();
    parts.into_iter().map(|part| part.get("json")).collect()
}
