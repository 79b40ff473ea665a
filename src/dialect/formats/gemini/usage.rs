//! Writes an answer's usage.

use crate::dialect::json::tree::{Node, field};
use crate::types::usage::Usage;

pub(super) fn usage(usage: Usage) -> Node<'static> {
    field("promptTokenCount", usage.input)
        .with("cachedContentTokenCount", usage.cached_input)
        .with(
            "candidatesTokenCount",
            usage.output.saturating_sub(usage.reasoning),
        )
        .with("thoughtsTokenCount", usage.reasoning)
        .with("totalTokenCount", usage.total())
}
