//! Writes an answer's usage.

use crate::dialect::json::tree::{Node, field};
use crate::types::usage::Usage;

pub(super) fn usage(usage: Usage) -> Node<'static> {
    field("input_tokens", usage.uncached_input())
        .with("cache_read_input_tokens", usage.cached_input)
        .with("cache_creation_input_tokens", usage.cache_write)
        .with("output_tokens", usage.output)
}
