//! Turns whose role or place a model does not take. Their words stay as they are.

use serde_json::json;

use super::change::{Change, Complaint};
use crate::dialect::object::Object;
use crate::dialect::repair::FILLER;

pub(super) fn asked_for(complaint: &Complaint<'_>) -> Option<Change> {
    if complaint.has_any(&["developer"]) && complaint.has_any(&["role", "variant"]) {
        Some(Change::DeveloperRole)
    } else if complaint.has_any(&["system message must be at the beginning"]) {
        // Qwen's template.
        Some(Change::OneSystemMessage)
    } else if complaint.has_any(&["tool result blocks cannot be provided in the same turn"]) {
        // Llama on Bedrock.
        Some(Change::ResultsApart)
    } else {
        None
    }
}

/// Joins all system messages into one at the start.
pub(super) fn join_system_messages(body: &mut Object) -> bool {
    let is_system =
        |message: &Object| message.is("role", "system") || message.is("role", "developer");
    let messages = body.objects("messages");
    if !messages.iter().skip(1).any(is_system) {
        return false;
    }
    let (system, mut messages): (Vec<Object>, Vec<Object>) =
        messages.into_iter().partition(is_system);
    let Some(texts) = system.iter().map(text_of).collect::<Option<Vec<_>>>() else {
        return false;
    };
    let joined = Object::default().with("role", "system");
    messages.insert(0, joined.with("content", texts.join("\n\n")));
    body.set("messages", messages);
    true
}

/// `None` if it holds anything but text.
fn text_of(message: &Object) -> Option<String> {
    message.text("content").or_else(|| {
        let parts: Vec<Object> = message.get("content")?;
        let texts: Option<Vec<String>> = parts.iter().map(|part| part.text("text")).collect();
        Some(texts?.join("\n\n"))
    })
}

/// Splits each turn of Converse that has both results and other blocks. The roles must still take turns.
pub(super) fn set_results_apart(body: &mut Object) -> bool {
    let mut messages = Vec::new();
    let mut is_changed = false;
    for message in body.objects("messages") {
        let blocks = message.objects("content").into_iter();
        let (results, others): (Vec<Object>, Vec<Object>) =
            blocks.partition(|block| block.raw("toolResult").is_some());
        // A mark for the cache is no turn by itself.
        if results.is_empty() || others.iter().all(|block| block.raw("cachePoint").is_some()) {
            messages.push(message);
            continue;
        }
        let filler = Object::default().with("role", "assistant");
        messages.push(message.clone().with("content", results));
        messages.push(filler.with("content", json!([{"text": FILLER}])));
        messages.push(message.with("content", others));
        is_changed = true;
    }
    if is_changed {
        body.set("messages", messages);
    }
    is_changed
}
