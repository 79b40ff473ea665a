//! An output cap that is above the model's ceiling, that does not fit beside the input, or that has the wrong name.

use super::ceilings::{STATES_CEILING, places};
use super::change::Change;
use super::complaint::Complaint;
use super::hints::REJECTS_FIELD;
use crate::dialect::json::view::Fields;
use crate::types::kind::Kind;
use crate::util::text::pattern;

pub(crate) const NEW_NAME: Change = Change::Rename("max_tokens", "max_completion_tokens");
pub(crate) const OLD_NAME: Change = Change::Rename("max_completion_tokens", "max_tokens");

#[rustfmt::skip]
const NAMES_CAP: &[&str] = &[
    "max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "maxoutputtokens", "maxtokens",
    "output tokens", "completion tokens", "maximum tokens", "max tokens", "output limit",
];
/// With less room than this, or than half of the cap, the conversation is what must shrink.
const USEFUL_ROOM: u32 = 1_024;

/// The numbers that stand alone, and not in a model's name or an id.
pub(super) fn numbers(text: &str) -> Vec<u32> {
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

pub(crate) fn asked_for(complaint: &Complaint<'_>, body: &Fields<'_>) -> Option<Change> {
    let cap = places(|keys| keys.output_cap)
        .filter_map(|path| body.at(path).count())
        .max()?;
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
    if complaint.has_any(REJECTS_FIELD) && !complaint.has_any(STATES_CEILING) {
        let has_new_name = body.get("max_completion_tokens").is_present();
        return Some(if has_new_name { OLD_NAME } else { NEW_NAME });
    }
    // Relays put the status in their message.
    let is_ceiling = |number: &u32| (16..cap).contains(number) && ![400, 413, 422].contains(number);
    let stated = numbers(&complaint.text)
        .into_iter()
        .filter(is_ceiling)
        .max()?;
    let ceiling = stated - u32::from(complaint.has_any(&["(exclusive)"]));
    complaint
        .has_any(STATES_CEILING)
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
