//! Lowers the numbers in a request to what a model takes.

use super::complaint::Complaint;
use crate::dialect::formats::descriptor::RequestKeys;
use crate::dialect::formats::format::Format;
use crate::dialect::json::tree::Node;
use crate::dialect::json::view::Path;
use crate::util::text::pattern;

/// Anthropic's least budget for thinking.
const LEAST_THINKING: u32 = 1_024;

#[rustfmt::skip]
pub(super) const STATES_CEILING: &[&str] = &[
    "at most",              // OpenAI
    "maximum",              // Anthropic
    "less than",            // Groq
    "<=",                   // Text Generation Inference
    "range",                // DeepSeek, Alibaba, Gemini
    "limit",                // Bedrock
    "exceed", "too large", "between",
];

/// Where a request of any format can have these.
pub(super) fn places(keys: fn(&RequestKeys) -> &'static [Path]) -> impl Iterator<Item = Path> {
    Format::descriptors()
        .flat_map(move |format| keys(&format.request))
        .copied()
}

pub(crate) fn lower(body: &mut Node<'_>, tokens: u32) -> bool {
    let mut changed = false;
    for path in places(|keys| keys.output_cap) {
        changed |= body.edit_at(path, &mut |holder, key| lower_number(holder, key, tokens));
    }
    for path in places(|keys| keys.thinking).filter(|_| changed) {
        body.edit_at(path, &mut |holder, key| {
            keep_thinking_below(holder, key, tokens)
        });
    }
    changed
}

pub(crate) fn lower_number<'a>(
    holder: &mut Node<'a>,
    key: &'a str,
    most: impl Into<f64> + Into<Node<'a>> + Copy,
) -> bool {
    let is_above = holder
        .number(key)
        .is_some_and(|number| number > most.into());
    if is_above {
        holder.set(key, most);
    }
    is_above
}

/// Anthropic rejects a budget for thinking that leaves no room for an answer.
fn keep_thinking_below(holder: &mut Node<'_>, key: &str, cap: u32) -> bool {
    let is_too_large =
        |thinking: &&mut Node<'_>| thinking.number("budget_tokens") >= Some(cap.into());
    let Some(thinking) = holder.child(key).filter(is_too_large) else {
        return false;
    };
    if cap / 2 >= LEAST_THINKING {
        thinking.set("budget_tokens", cap / 2);
    } else {
        holder.remove(key);
    }
    true
}

/// The highest temperature that a refusal states, if the request's is above it.
pub(crate) fn of_temperature(complaint: &Complaint<'_>, own: f64) -> Option<f64> {
    let is_about_it = complaint.has_word("temperature") && complaint.has_any(STATES_CEILING);
    let numbers = pattern!(r"(?-u)\b\d(?:\.\d+)?\b").find_iter(&complaint.text);
    let below = numbers
        .filter_map(|number| number.as_str().parse().ok())
        .filter(|&number| number > 0.0 && number < own);
    below.reduce(f64::max).filter(|_| is_about_it)
}
