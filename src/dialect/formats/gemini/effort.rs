//! Gemini's settings for thinking. Newer models take a level or a budget, older ones a budget, and none takes both.

use crate::dialect::formats::effort::{Effort, EffortKeys, Level};
use crate::dialect::json::tree::{Node, raw};
use crate::dialect::json::view::Path;

const LEVEL: Path = &["generationConfig", "thinkingConfig", "thinkingLevel"];
const BUDGET: Path = &["generationConfig", "thinkingConfig", "thinkingBudget"];

pub(super) const KEYS: EffortKeys = EffortKeys {
    levels: &[LEVEL],
    budgets: &[BUDGET],
    switches: &[],
    takes_budget: true,
    set,
};

fn set(body: &mut Node<'_>, effort: Effort, _: &str) {
    body.remove_at(LEVEL);
    body.remove_at(BUDGET);
    match effort {
        Effort::OFF | Effort::Budget(_) => body.set_at(BUDGET, effort.budget()),
        Effort::Auto => body.set_at(BUDGET, raw("-1")),
        Effort::Level(level) => body.set_at(LEVEL, level.min(Level::High).name().to_uppercase()),
    }
}
