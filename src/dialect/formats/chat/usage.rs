//! Writes an answer's usage, and reads its details.

use crate::dialect::json::tree::{Node, field};
use crate::dialect::json::view::Fields;
use crate::types::usage::Usage;

pub(super) fn usage(usage: Usage) -> Node<'static> {
    field("prompt_tokens", usage.input)
        .with("completion_tokens", usage.output)
        .with("total_tokens", usage.total())
        .with(
            "prompt_tokens_details",
            field("cached_tokens", usage.cached_input)
                .with("cache_write_tokens", usage.cache_write),
        )
        .with(
            "completion_tokens_details",
            field("reasoning_tokens", usage.reasoning),
        )
}

pub(super) fn details(usage: &Fields<'_>) -> Usage {
    let input = usage.get("prompt_tokens_details").fields();
    let output = usage.get("completion_tokens_details").fields();
    let long_writes = input
        .get("cache_write_tokens_details")
        .get("ttl_12h_tokens");
    // OpenRouter's.
    let searches = usage
        .get("server_tool_use_details")
        .get("web_search_requests");
    Usage {
        hour_cache_write: long_writes.count_or_zero(),
        long_cache_write: long_writes.count_or_zero(),
        audio_input: input.get("audio_tokens").count_or_zero(),
        audio_output: output.get("audio_tokens").count_or_zero(),
        image_output: output.get("image_tokens").count_or_zero(),
        web_searches: searches.count_or_zero(),
        ..Usage::default()
    }
}
