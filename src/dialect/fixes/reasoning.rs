//! Reasoning in earlier turns that the provider does not take, can no longer verify, or misses.
//!
//! Each function that edits says whether it changed anything.

use super::roles::FILLER;
use crate::dialect::formats::descriptor::TurnKeys;
use crate::dialect::formats::format::Format;
use crate::dialect::json::tree::{NULL, Node};
use crate::dialect::json::view::Path;
use crate::util::text::pattern;

/// What Gemini takes for a signature on a call that another model made.
pub(crate) const NO_THOUGHT_SIGNATURE: &str = "skip_thought_signature_validator";
/// Where a call of Chat Completions has Gemini's signature.
pub(crate) const THOUGHT_SIGNATURE: Path = &["extra_content", "google", "thought_signature"];

/// A turn, and a block in it.
type Place = (usize, usize);

/// The block that a refusal names.
pub(crate) fn place_in(complaint: &str) -> Option<Place> {
    let found = pattern!(r"messages\.(\d+)\.content\.(\d+)").captures(complaint)?;
    Some((found[1].parse().ok()?, found[2].parse().ok()?))
}

/// Removes the block at `place`, or all reasoning if there is none there. A relay may count turns in its own way.
pub(crate) fn remove(body: &mut Node<'_>, format: Format, place: Option<Place>) -> bool {
    match format {
        Format::Responses => remove_items(body),
        Format::Gemini => replace_thought_signatures(body),
        Format::Chat => body.edit_each("messages", |message| {
            message.remove("reasoning_details").is_some()
                | message.remove("thinking_blocks").is_some()
        }),
        _ => {
            let keys = &format.descriptor().turns;
            place.is_some() && remove_blocks(body, keys, place) || remove_blocks(body, keys, None)
        }
    }
}

fn remove_blocks(body: &mut Node<'_>, keys: &TurnKeys, place: Option<Place>) -> bool {
    let Some(turns) = body.list(keys.list) else {
        return false;
    };
    let mut changed = false;
    for (turn_index, mut turn) in std::mem::take(turns).into_iter().enumerate() {
        let mut places = (0..).map(|block_index| (turn_index, block_index));
        let has_lost_any = turn.retain(keys.blocks, |block| {
            let is_meant = place.is_none() || place == places.next();
            !(is_meant && (keys.is_reasoning)(block))
        });
        changed |= has_lost_any;
        // A turn may not be empty.
        if !has_lost_any
            || turn
                .list(keys.blocks)
                .is_some_and(|blocks| !blocks.is_empty())
        {
            turns.push(turn);
        }
    }
    changed
}

/// An item's id ties it to the reasoning before it, so ids go too.
fn remove_items(body: &mut Node<'_>) -> bool {
    body.retain("input", |item| !item.is("type", "reasoning"))
        | body.edit_each("input", |item| {
            let is_models = item.is("type", "function_call") || item.is("role", "assistant");
            is_models && item.remove("id").is_some()
        })
}

pub(crate) fn drop_unsigned(turn: &mut Node<'_>, keys: &TurnKeys) -> bool {
    let changed = turn.retain(keys.blocks, |block| !(keys.lacks_signature)(block));
    if changed
        && turn
            .list(keys.blocks)
            .is_some_and(|blocks| blocks.is_empty())
    {
        *turn = keys.of_text(keys.model_role, FILLER);
    }
    changed
}

pub(crate) fn lift_chunks(message: &mut Node<'_>) -> bool {
    let is_models = message.is("role", "assistant");
    let Some(parts) = message.list("content").filter(|_| is_models) else {
        return false;
    };
    let mut chunks: Vec<_> = parts
        .extract_if(.., |part| part.is("type", "thinking"))
        .collect();
    if chunks.is_empty() {
        return false;
    }
    if parts.is_empty() {
        message.set("content", NULL);
    }
    let pieces = chunks
        .iter_mut()
        .filter_map(|chunk| chunk.list("thinking"))
        .flatten();
    let text: String = pieces.filter_map(|piece| piece.text("text")).collect();
    message.set("reasoning_content", text);
    true
}

pub(crate) fn add_content(message: &mut Node<'_>) -> bool {
    let lacks_it = !message.has("reasoning_content");
    if lacks_it {
        message.set(
            "reasoning_content",
            message.text("reasoning").unwrap_or_default(),
        );
    }
    lacks_it
}

/// Gives the first call of each turn the stand-in, unless it has a signature.
pub(crate) fn sign_first_calls(body: &mut Node<'_>) -> bool {
    let in_chat = |message: &mut Node<'_>| {
        let first = message
            .list("tool_calls")
            .and_then(|calls| calls.first_mut());
        first
            .filter(|call| !call.has("extra_content"))
            .is_some_and(sign_call)
    };
    let in_gemini = |turn: &mut Node<'_>| {
        let mut parts = turn.list("parts").into_iter().flatten();
        let Some(first) = parts.find(|part| is_gemini_call(part)) else {
            return false;
        };
        let is_unsigned = first.json_at(&["thoughtSignature"]).is_none();
        if is_unsigned {
            first.set_at(&["thoughtSignature"], NO_THOUGHT_SIGNATURE);
        }
        is_unsigned
    };
    body.edit_each("messages", in_chat) | body.edit_each("contents", in_gemini)
}

fn is_gemini_call(part: &Node<'_>) -> bool {
    part.has("functionCall") || part.has("function_call")
}

/// Gives a call of Chat Completions the stand-in for a signature.
fn sign_call(call: &mut Node<'_>) -> bool {
    let old = call.json_at(THOUGHT_SIGNATURE);
    call.set_at(THOUGHT_SIGNATURE, NO_THOUGHT_SIGNATURE);
    !old.is_some_and(|old| old.contains(NO_THOUGHT_SIGNATURE))
}

/// In Gemini's own format, and in the Chat Completions that Google serves.
pub(crate) fn replace_thought_signatures(body: &mut Node<'_>) -> bool {
    let of_part = |part: &mut Node<'_>| {
        let old = part
            .text("thoughtSignature")
            .or(part.text("thought_signature"));
        part.remove("thoughtSignature");
        part.remove("thought_signature");
        let is_call = is_gemini_call(part);
        if is_call {
            part.set("thoughtSignature", NO_THOUGHT_SIGNATURE);
        }
        old.as_deref() != is_call.then_some(NO_THOUGHT_SIGNATURE)
    };
    body.edit_each("contents", |turn| turn.edit_each("parts", of_part))
        | body.edit_each("messages", |message| {
            message.edit_each("tool_calls", sign_call)
                | message.remove("reasoning_details").is_some()
        })
}
