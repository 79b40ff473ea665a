//! Writes an answer's usage, and reads its details.

use crate::dialect::json::tree::{Node, field};
use crate::dialect::json::view::Fields;
use crate::types::usage::{Tier, Usage};

pub(super) fn usage(usage: Usage) -> Node<'static> {
    field("input_tokens", usage.uncached_input())
        .with("cache_read_input_tokens", usage.cached_input)
        .with("cache_creation_input_tokens", usage.cache_write)
        .with("output_tokens", usage.output)
}

pub(super) fn details(usage: &Fields<'_>) -> Usage {
    let hour_writes = usage.get("cache_creation").get("ephemeral_1h_input_tokens");
    let searches = usage.get("server_tool_use").get("web_search_requests");
    Usage {
        hour_cache_write: hour_writes.count_or_zero(),
        web_searches: searches.count_or_zero(),
        tier: tier(usage),
        ..Usage::default()
    }
}

/// A request and a usage name it alike.
pub(super) fn tier(fields: &Fields<'_>) -> Option<Tier> {
    match fields.get("speed").word() {
        "fast" => Some(Tier::Fastest),
        _ => Tier::named(fields.get("service_tier").word()),
    }
}
