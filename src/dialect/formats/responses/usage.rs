//! Writes an answer's usage, and reads its details.

use crate::dialect::json::tree::{Node, field};
use crate::dialect::json::view::Fields;
use crate::types::usage::Usage;

pub(super) fn usage(usage: Usage) -> Node<'static> {
    field("input_tokens", usage.input)
        .with(
            "input_tokens_details",
            field("cached_tokens", usage.cached_input)
                .with("cache_write_tokens", usage.cache_write),
        )
        .with("output_tokens", usage.output)
        .with(
            "output_tokens_details",
            field("reasoning_tokens", usage.reasoning),
        )
        .with("total_tokens", usage.total())
}

/// OpenAI's endpoints for images and transcriptions use the same names as this format.
pub(super) fn details(usage: &Fields<'_>) -> Usage {
    let input = usage
        .get("input_tokens_details")
        .or(usage.get("input_token_details"))
        .fields();
    let output = usage.get("output_tokens_details");
    let long_writes = input
        .get("cache_write_tokens_details")
        .get("ttl_12h_tokens");
    Usage {
        hour_cache_write: long_writes.count_or_zero(),
        long_cache_write: long_writes.count_or_zero(),
        audio_input: input.get("audio_tokens").count_or_zero(),
        image_input: input.get("image_tokens").count_or_zero(),
        image_output: output.get("image_tokens").count_or_zero(),
        audio_seconds: usage.get("seconds").number().unwrap_or(0.0).ceil() as u32,
        ..Usage::default()
    }
}
