//! What an answer shows to be billed, outside its usage: its tier, and the work of the provider's tools.

use super::document::Document;
use crate::dialect::json::view::Json;
use crate::types::usage::{Tier, Usage};

pub(super) fn of(document: &Document<'_>) -> Usage {
    let tier = document.service_tier;
    let mut usage = Usage {
        // Bedrock has it in an object.
        tier: Tier::named(tier.get("type").or(tier).word()),
        web_searches: gemini_searches(document),
        ..Usage::default()
    };
    for item in document.output.items() {
        add_item(&mut usage, item);
    }
    // Where OpenAI counts the searches that it bills, that is better than our count.
    let billed = document.tool_usage.get("web_search").get("num_requests");
    usage.web_searches = billed.count().unwrap_or(usage.web_searches);
    usage
}

/// Takes an output item of the Responses API.
fn add_item(usage: &mut Usage, item: Json<'_>) {
    let item = item.fields();
    let only_reads_page = || {
        matches!(
            item.get("action").get("type").word(),
            "open_page" | "find_in_page"
        )
    };
    match item.get("type").word() {
        "web_search_call" if !only_reads_page() => usage.web_searches += 1,
        "file_search_call" => usage.file_searches += 1,
        "image_generation_call" => usage.tool_images += 1,
        _ => {}
    }
}

/// Gemini 2 bills a grounded prompt once, and later models bill each query.
fn gemini_searches(document: &Document<'_>) -> u32 {
    let choices = document.choices.iter().flatten();
    let queries = choices.map(|choice| choice.grounding.get("webSearchQueries").items().len());
    let queries = queries.sum::<usize>() as u32;
    if document.model_version.word().starts_with("gemini-2") {
        queries.min(1)
    } else {
        queries
    }
}
