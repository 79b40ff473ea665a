//! Writes an answer's usage.

use crate::dialect::json::tree::{Node, field};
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
