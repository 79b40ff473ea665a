//! Writes an answer's usage.

use crate::dialect::json::tree::{Node, field};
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
