//! Writes an answer's usage, and reads its details.

use crate::dialect::json::tree::{Node, field};
use crate::dialect::json::view::Fields;
use crate::types::usage::{Tier, Usage};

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

pub(super) fn details(usage: &Fields<'_>) -> Usage {
    let tokens = |list: &str, modality: &str| {
        let mut entries = usage.get(list).items().into_iter();
        let entry = entries.find(|entry| entry.get("modality").word() == modality);
        entry.unwrap_or_default().get("tokenCount").count_or_zero()
    };
    Usage {
        audio_input: tokens("promptTokensDetails", "AUDIO"),
        image_input: tokens("promptTokensDetails", "IMAGE"),
        audio_output: tokens("candidatesTokensDetails", "AUDIO"),
        image_output: tokens("candidatesTokensDetails", "IMAGE"),
        // Vertex has the second name.
        tier: Tier::named(usage.get("serviceTier").or(usage.get("trafficType")).word()),
        ..Usage::default()
    }
}
