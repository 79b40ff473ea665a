//! An effort that a model refuses, and the nearest that it takes.

use super::change::Change;
use super::complaint::Complaint;
use super::hints::REJECTS_FIELD;
use super::output_cap::numbers;
use crate::dialect::formats::effort::{Effort, EffortKeys, LEVELS, Level};
use crate::dialect::json::tree::Node;

const NAMES_EFFORT: &[&str] = &["effort", "thinking", "reasoning"];
/// Words by which a model asks for a level in the place of a budget, or the other way round.
const NAMES_FORM: &[&str] = &[
    "adaptive",
    "effort parameter",
    "thinking level",
    "thinking_level",
    "thinkinglevel",
];
const CANNOT_THINK: &[&str] = &[
    "not support thinking",
    "not support reasoning",
    "not a reasoning model",
];
/// Words by which a model says that it always thinks.
const CANNOT_STOP: &[&str] = &[
    "disable",
    "mandatory",
    "only works in thinking",
    "always",
    "turned off",
];

pub(crate) fn asked_for(
    complaint: &Complaint<'_>,
    keys: &EffortKeys,
    body: &mut Node<'_>,
) -> Option<Change> {
    let refused = keys
        .read(body)
        .filter(|_| complaint.has_any(NAMES_EFFORT))?;
    let other_form = match refused {
        Effort::Budget(_) => Change::EffortAsLevel,
        Effort::Level(_) | Effort::Auto => Change::EffortAsBudget,
    };
    let asks_for_form =
        keys.takes_budget && refused != Effort::OFF && complaint.has_any(NAMES_FORM);
    nearest(complaint, refused)
        .map(|nearest| Change::Effort(refused, nearest))
        .or(asks_for_form.then_some(other_form))
        .or_else(|| without_effort(complaint, keys, body))
}

/// A model that cannot think at all may say so without naming the field.
fn without_effort(
    complaint: &Complaint<'_>,
    keys: &EffortKeys,
    body: &mut Node<'_>,
) -> Option<Change> {
    let own = keys
        .levels
        .iter()
        .find(|path| body.json_at(path).is_some())?;
    complaint.has_any(CANNOT_THINK).then_some(Change::Drop(own))
}

fn nearest(complaint: &Complaint<'_>, refused: Effort) -> Option<Effort> {
    match refused {
        Effort::OFF if complaint.has_any(&["budget"]) => {
            Some(Effort::Budget(Effort::Level(Level::Minimal).budget()))
        }
        Effort::Level(level) => nearest_level(complaint, level).map(Effort::Level),
        Effort::Budget(tokens) if complaint.has_any(&["between", "range"]) => {
            // The ends of the range are the numbers that are not the budget, or a relay's status.
            let ends = numbers(&complaint.text).into_iter();
            let ends = ends.filter(|&number| ![0, 400, tokens].contains(&number));
            ends.min_by_key(|end| end.abs_diff(tokens))
                .map(Effort::Budget)
        }
        Effort::Budget(_) | Effort::Auto => None,
    }
}

/// The nearest of the levels that a refusal lists. If it lists none, the nearest of the three that all models take.
fn nearest_level(complaint: &Complaint<'_>, refused: Level) -> Option<Level> {
    let named = LEVELS
        .iter()
        .filter(|(_, name, _)| complaint.has_word(name));
    let (own, offered): (Vec<Level>, Vec<Level>) =
        named.map(|row| row.0).partition(|&level| level == refused);
    // A caller who asked for some thinking is not to get none.
    let distance = |level: &Level| (*level == Level::Off, (*level as u8).abs_diff(refused as u8));
    if let Some(level) = offered.into_iter().min_by_key(distance) {
        return Some(level);
    }
    let is_about_value = !own.is_empty() || refused == Level::Off && complaint.has_any(CANNOT_STOP);
    let common = refused.clamp(Level::Low, Level::High);
    (is_about_value && common != refused && !complaint.has_any(REJECTS_FIELD)).then_some(common)
}
