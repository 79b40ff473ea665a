//! Writes an answer's usage.

use crate::dialect::json::tree::{Node, field};
use crate::types::usage::Usage;

pub(super) fn usage(usage: Usage) -> Node<'static> {
    field("inputTokens", usage.uncached_input())
        .with("cacheReadInputTokens", usage.cached_input)
        .with("cacheWriteInputTokens", usage.cache_write)
        .with("outputTokens", usage.output)
        .with("totalTokens", usage.total())
}
