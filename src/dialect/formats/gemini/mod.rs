//! Gemini's `generateContent`, also on Vertex.

use crate::dialect::formats::descriptor::{
    Attachment, Descriptor, RequestKeys, StreamKeys, TurnKeys, UsageKeys, Wire,
};
use crate::dialect::json::view::Json;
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
mod splice;
mod usage;
#[cfg(feature = "translate")]
mod write_answer;
#[cfg(feature = "translate")]
pub(super) mod write_request;

pub(super) static DESCRIPTOR: Descriptor = Descriptor {
    wire: Wire {
        path: "/models/{model}:generateContent",
        stream_path: "/models/{model}:streamGenerateContent",
        stream_query: Some("alt=sse"),
        framing: Framing::Sse,
        api: "gemini",
        token_count: Some((":countTokens", "totalTokens")),
        always_states_finish: false,
        model_prefix: "models/",
        compatible_path: "/openai",
        key_header: Some("x-goog-api-key"),
        required_headers: &[],
        operation: "generate_content",
    },
    request: RequestKeys {
        output_cap: &[&["generationConfig", "maxOutputTokens"]],
        choices: &[&["generationConfig", "candidateCount"]],
        stop: &[&["generationConfig", "stopSequences"]],
        tier: |body| Tier::named(body.either_case("serviceTier").word()),
        output_format: &[&["generationConfig", "responseMimeType"]],
        thinking: &[],
        hints: &[
            &["generationConfig", "thinkingConfig"],
            &["generationConfig", "topK"],
            &["generationConfig", "seed"],
            &["generationConfig", "presencePenalty"],
            &["generationConfig", "frequencyPenalty"],
        ],
        parameters: &["generationConfig", "safetySettings", "labels"],
        probe_fields: &[],
        tools: &["tools"],
        strict_tools: &[],
        callers_tool_types: &[],
        callers_tool_keys: &["functionDeclarations", "function_declarations"],
        acting: &[],
        searching: &[],
        stored: &[
            &["cachedContent"],
            &["continuationToken"],
            &["modelArmorConfig"],
            &["tools", "retrieval"],
            &["contents", "parts", "toolCall"],
        ],
        stored_anywhere: &["fileSearchStoreNames"],
        cache_marks: &[],
        encoded: &["data", "thoughtSignature", "thought_signature"],
        attachment,
    },
    effort: effort::KEYS,
    turns: TurnKeys {
        list: "contents",
        blocks: "parts",
        model_role: "model",
        takes_bare_text: false,
        call_ids: &["id"],
        call_id_paths: &[
            &["parts", "functionCall", "id"],
            &["parts", "functionResponse", "id"],
        ],
        arguments: &[&["functionCall", "args"]],
        is_reasoning: |_| false,
        lacks_signature: |_| false,
        is_result: |part| part.either_case("functionResponse").is_present(),
        structured_results: |part| vec![part.at(&["functionResponse", "response"])],
        is_result_text,
    },
    usage: UsageKeys {
        whole_input: &[&["promptTokenCount"]],
        input: &[],
        cache_reads_in_input: &[&["cachedContentTokenCount"]],
        cache_reads_apart: &[],
        cache_writes: &[],
        output: &[&["candidatesTokenCount"]],
        reasoning: &[&["thoughtsTokenCount"]],
        total: &[&["totalTokenCount"]],
        details: usage::details,
    },
    errors: error::WRITER,
    stream: StreamKeys {
        own_key: "candidates",
        call_start: || bytes_pattern!(r#""functionCall"\s*:\s*\{"#),
        // Google's client takes no comment.
        keep_alive: |out| out.push(b'\n'),
        splicer: || Box::new(splice::Splice::default()),
    },
    is_whole_answer: |body| {
        body.get("candidates")
            .or(body.get("promptFeedback"))
            .is_present()
    },
    answer_reader: || Box::new(read_answer::Reader),
    #[cfg(feature = "translate")]
    codec: &codec::CODEC,
};

fn attachment(_: &[u8], key: &[u8], text: &[u8]) -> Option<Attachment> {
    match (key, text) {
        (b"mimeType" | b"mime_type", media) if media.starts_with(b"image") => {
            Some(Attachment::Image)
        }
        (b"mimeType" | b"mime_type" | b"fileUri" | b"file_uri", _) => Some(Attachment::OfAnySize),
        _ => None,
    }
}

fn is_result_text(_: Json<'_>, path: &[&[u8]]) -> bool {
    matches!(
        path,
        [
            b"parts",
            b"functionResponse" | b"function_response",
            b"response",
            ..
        ]
    )
}
