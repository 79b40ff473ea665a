//! Writes an answer's usage, and reads its details.

use crate::dialect::json::tree::{Node, field};
use crate::dialect::json::view::Fields;
use crate::types::usage::Usage;

pub(super) fn usage(usage: Usage) -> Node<'static> {
    field("inputTokens", usage.uncached_input())
        .with("cacheReadInputTokens", usage.cached_input)
        .with("cacheWriteInputTokens", usage.cache_write)
        .with("outputTokens", usage.output)
        .with("totalTokens", usage.total())
}

pub(super) fn details(usage: &Fields<'_>) -> Usage {
    let mut by_lifetime = usage.get("cacheDetails").items().into_iter();
    let of_an_hour = by_lifetime.find(|detail| detail.get("ttl").word() == "1h");
    Usage {
        hour_cache_write: of_an_hour
            .unwrap_or_default()
            .get("inputTokens")
            .count_or_zero(),
        ..Usage::default()
    }
}
