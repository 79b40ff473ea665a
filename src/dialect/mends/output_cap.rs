//! An output cap that is above the model's ceiling, that does not fit beside the input, or that has the wrong name.

use super::change::{Change, Complaint};
use crate::dialect::object::Object;
use crate::dialect::text::pattern;
use crate::types::kind::Kind;

/// Where a request can have its cap: the object that holds it, if that is not the body, and its key.
#[rustfmt::skip]
const PLACES: &[(Option<&str>, &str)] = &[
    (None, "max_completion_tokens"), (None, "max_tokens"), (None, "max_output_tokens"),
    (Some("generationConfig"), "maxOutputTokens"), (Some("generationConfig"), "max_output_tokens"),
    (Some("generation_config"), "max_output_tokens"), (Some("inferenceConfig"), "maxTokens"),
];

#[rustfmt::skip]
const NAMES_CAP: &[&str] = &[
    "max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "maxoutputtokens", "maxtokens",
    "output tokens", "completion tokens", "maximum tokens", "max tokens", "output limit",
];
#[rustfmt::skip]
const SETS_CEILING: &[&str] = &[
    "at most",              // OpenAI
    "maximum",              // Anthropic
    "less than",            // Groq
    "<=",                   // Text Generation Inference
    "range",                // DeepSeek, Alibaba, Gemini
    "limit",                // Bedrock
    "exceed", "too large", "between",
];
/// With less room than this, or than half of the cap, the conversation is what must shrink.
const USEFUL_ROOM: u32 = 1_024;
/// Anthropic's least budget for thinking.
const LEAST_THINKING: u32 = 1_024;

fn cap_of(body: &Object) -> Option<u32> {
    PLACES.iter().find_map(|&(holder, key)| match holder {
        Some(holder) => body.get::<Object>(holder)?.get(key),
        None => body.get(key),
    })
}

/// The numbers that stand alone, and not in a model's name or an id.
fn numbers(text: &str) -> Vec<u32> {
    let words = pattern!(r"(?-u)\d{1,3}(?:,\d{3})+\b|[\w.-]+").find_iter(text);
    words
        .filter_map(|word| {
            word.as_str()
                .trim_end_matches('.')
                .replace(',', "")
                .parse()
                .ok()
        })
        .collect()
}

pub(super) fn asked_for(complaint: &Complaint<'_>, body: &Object) -> Option<Change> {
    let cap = cap_of(body)?;
    let is_about_window = complaint.error.kind() == Kind::ContextLength
        || complaint.has_any(&["context", "input tokens", "`inputs` tokens"]);
    // Groq names the window only to say that the ceiling is lower.
    if is_about_window && !complaint.has_any(&["less than the `context_window`"]) {
        let room = room_beside_input(complaint, cap)?;
        return (room >= USEFUL_ROOM.min(cap / 2).max(1)).then_some(Change::OutputRoom(room));
    }
    if !complaint.has_any(NAMES_CAP) {
        return None;
    }
    if complaint.has_any(super::hints::REJECTS_FIELD) && !complaint.has_any(SETS_CEILING) {
        let other_name = if body.raw("max_completion_tokens").is_some() {
            "max_tokens"
        } else {
            "max_completion_tokens"
        };
        return Some(Change::CapName(other_name));
    }
    // Relays put the status in their message.
    let is_ceiling = |number: &u32| (16..cap).contains(number) && ![400, 413, 422].contains(number);
    let stated = numbers(&complaint.text)
        .into_iter()
        .filter(is_ceiling)
        .max()?;
    let ceiling = stated - u32::from(complaint.has_any(&["(exclusive)"]));
    complaint
        .has_any(SETS_CEILING)
        .then_some(Change::OutputCeiling(ceiling))
}

/// `None` unless the refusal shows that it has counted the cap.
fn room_beside_input(complaint: &Complaint<'_>, cap: u32) -> Option<u32> {
    // Anthropic gives a sum.
    if let Some(sum) = pattern!(r"(\d+) \+ \d+ > (\d+)").captures(&complaint.text) {
        return sum[2]
            .parse::<u32>()
            .ok()?
            .checked_sub(sum[1].parse().ok()?);
    }
    if !numbers(&complaint.text).contains(&cap) {
        return None;
    }
    let facts = complaint.error.facts();
    let counted = facts.tokens_requested?;
    let includes_cap = complaint.has_any(&["requested"]) && counted > facts.token_limit?;
    let input = if includes_cap {
        counted.checked_sub(cap.into())?
    } else {
        counted
    };
    facts.token_limit?.checked_sub(input)?.try_into().ok()
}

pub(super) fn lower(body: &mut Object, tokens: u32) -> bool {
    let lower_in = |holder: &mut Object, key: &str| {
        let is_above = holder.get::<u32>(key).is_some_and(|cap| cap > tokens);
        if is_above {
            holder.set(key, tokens);
        }
        is_above
    };
    let mut changed = false;
    for &(holder, key) in PLACES {
        changed |= match holder {
            Some(holder) => body.edit(holder, |holder| lower_in(holder, key)),
            None => lower_in(body, key),
        };
    }
    if changed {
        keep_thinking_below(body, tokens);
        body.edit("additionalModelRequestFields", |fields| {
            keep_thinking_below(fields, tokens)
        });
    }
    changed
}

/// Anthropic rejects a budget for thinking that leaves no room for an answer.
fn keep_thinking_below(holder: &mut Object, cap: u32) -> bool {
    let thinking: Object = holder.get("thinking").unwrap_or_default();
    if thinking
        .get::<u32>("budget_tokens")
        .is_none_or(|budget| budget < cap)
    {
        return false;
    }
    if cap / 2 >= LEAST_THINKING {
        holder.set("thinking", thinking.with("budget_tokens", cap / 2));
    } else {
        holder.remove("thinking");
    }
    true
}

pub(super) fn rename(body: &mut Object, name: &str) -> bool {
    let other_name = if name == "max_tokens" {
        "max_completion_tokens"
    } else {
        "max_tokens"
    };
    let Some(cap) = body.remove(other_name) else {
        return false;
    };
    if body.raw(name).is_none() {
        body.set(name, cap);
    }
    true
}
