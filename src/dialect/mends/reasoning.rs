//! Reasoning in earlier turns that the provider can no longer verify, or that it misses.

use super::change::{Change, Complaint};
use crate::dialect::format::Format;
use crate::dialect::object::Object;
use crate::dialect::repair::NO_THOUGHT_SIGNATURE;
use crate::dialect::text::pattern;

#[rustfmt::skip]
const STALE: &[&str] = &[
    "in `thinking` block", "in thinking block",     // Anthropic
    "in `redacted_thinking` block",                 // Anthropic
    "thinking.signature",                           // Anthropic
    "each thinking block must",                     // Anthropic
    "encrypted content", "encrypted_content",       // OpenAI
    "of type 'reasoning'", "'reasoning' item",      // OpenAI
    "item with id 'rs_",                            // OpenAI
];

pub(super) fn asked_for(complaint: &Complaint<'_>, made: &[Change]) -> Option<Change> {
    if complaint.has_any(&["thought signature", "thought_signature"]) {
        return Some(Change::ThoughtSignatures);
    }
    if complaint.has_any(&["reasoning_content"]) && complaint.has_any(&["passed back", "missing"]) {
        return Some(Change::ReasoningContent);
    }
    if !complaint.has_any(STALE) {
        return None;
    }
    // A provider names only the first stale block. After two, there are likely to be many.
    let is_first = !made
        .iter()
        .any(|change| matches!(change, Change::StaleBlock(..)));
    let place = pattern!(r"messages\.(\d+)\.content\.(\d+)")
        .captures(&complaint.text)
        .filter(|_| is_first);
    let block = place.and_then(|place| {
        Some(Change::StaleBlock(
            place[1].parse().ok()?,
            place[2].parse().ok()?,
        ))
    });
    Some(block.unwrap_or(Change::StaleReasoning))
}

/// Removes the block at `place`, or all reasoning if there is none there. A relay may count turns in its own way.
pub(super) fn remove(body: &mut Object, format: Format, place: Option<(usize, usize)>) -> bool {
    match format {
        Format::Responses => remove_items(body),
        Format::Gemini => replace_thought_signatures(body),
        Format::Chat => body.edit_each("messages", |message| {
            let removed = ["reasoning_details", "thinking_blocks"].map(|key| message.remove(key));
            removed.iter().any(Option::is_some)
        }),
        Format::Messages | Format::Converse => {
            place.is_some() && remove_blocks(body, place) || remove_blocks(body, None)
        }
    }
}

fn remove_blocks(body: &mut Object, place: Option<(usize, usize)>) -> bool {
    let is_reasoning = |block: &Object| {
        block.is("type", "thinking")
            || block.is("type", "redacted_thinking")
            || block.raw("reasoningContent").is_some()
    };
    let mut kept = Vec::new();
    let mut changed = false;
    for (turn, message) in body.objects("messages").into_iter().enumerate() {
        let blocks = message.objects("content");
        let count = blocks.len();
        let stays = |(index, block): &(usize, Object)| {
            !is_reasoning(block) || place.is_some_and(|place| place != (turn, *index))
        };
        let blocks: Vec<Object> = blocks
            .into_iter()
            .enumerate()
            .filter(stays)
            .map(|(_, block)| block)
            .collect();
        changed |= blocks.len() < count;
        match blocks.len() {
            left if left == count => kept.push(message),
            // A turn may not be empty.
            0 => {}
            _ => kept.push(message.with("content", blocks)),
        }
    }
    if changed {
        body.set("messages", kept);
    }
    changed
}

/// An item's id ties it to the reasoning before it, so ids go too.
fn remove_items(body: &mut Object) -> bool {
    let mut items = body.objects("input");
    let count = items.len();
    items.retain(|item| !item.is("type", "reasoning"));
    let mut changed = items.len() < count;
    for item in items
        .iter_mut()
        .filter(|item| item.is("type", "function_call") || item.is("role", "assistant"))
    {
        changed |= item.remove("id").is_some();
    }
    if changed {
        body.set("input", items);
    }
    changed
}

/// In Gemini's own format, and in the Chat Completions that Google serves.
pub(super) fn replace_thought_signatures(body: &mut Object) -> bool {
    let of_part = |part: &mut Object| {
        let old = ["thoughtSignature", "thought_signature"]
            .map(|key| part.text(key).filter(|_| part.remove(key).is_some()));
        let is_call = part
            .raw("functionCall")
            .or(part.raw("function_call"))
            .is_some();
        if is_call {
            part.set("thoughtSignature", NO_THOUGHT_SIGNATURE);
        }
        old.iter().flatten().next().map(String::as_str) != is_call.then_some(NO_THOUGHT_SIGNATURE)
    };
    let placeholder = Object::default().with(
        "google",
        Object::default().with("thought_signature", NO_THOUGHT_SIGNATURE),
    );
    let of_call = |call: &mut Object| {
        let has_placeholder = call
            .raw("extra_content")
            .is_some_and(|old| old.get().contains(NO_THOUGHT_SIGNATURE));
        call.set("extra_content", &placeholder);
        !has_placeholder
    };
    body.edit_each("contents", |turn| turn.edit_each("parts", of_part))
        | body.edit_each("messages", |message| {
            message.edit_each("tool_calls", of_call) | message.remove("reasoning_details").is_some()
        })
}

pub(super) fn add_reasoning_content(body: &mut Object) -> bool {
    body.edit_each("messages", |message| {
        let lacks_it =
            message.is("role", "assistant") && message.raw("reasoning_content").is_none();
        if lacks_it {
            message.set(
                "reasoning_content",
                message.text("reasoning").unwrap_or_default(),
            );
        }
        lacks_it
    })
}
