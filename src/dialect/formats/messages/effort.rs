//! Claude's settings for thinking. Newer models take a level beside `adaptive`, and older ones a budget.

use crate::dialect::formats::effort::{Effort, EffortKeys, Level};
use crate::dialect::json::tree::Node;
use crate::dialect::json::view::{Json, Path};

/// The least budget that Claude takes.
const LEAST_BUDGET: u32 = 1_024;

/// Where a format that serves Claude has its settings.
pub(crate) struct Places {
    pub thinking: Path,
    pub switch: Path,
    pub budget: Path,
    pub level: Path,
    pub output_cap: Path,
}

const PLACES: Places = Places {
    thinking: &["thinking"],
    switch: &["thinking", "type"],
    budget: &["thinking", "budget_tokens"],
    level: &["output_config", "effort"],
    output_cap: &["max_tokens"],
};

pub(super) const KEYS: EffortKeys = EffortKeys {
    levels: &[PLACES.level],
    budgets: &[PLACES.budget],
    switches: &[PLACES.switch],
    takes_budget: true,
    set: |body, effort, _| PLACES.set(body, effort),
};

impl Places {
    pub(crate) fn set(&self, body: &mut Node<'_>, effort: Effort) {
        body.remove_at(self.budget);
        body.remove_at(self.level);
        match effort {
            Effort::OFF => body.set_at(self.switch, "disabled"),
            Effort::Auto => body.set_at(self.switch, "adaptive"),
            Effort::Level(level) => {
                body.set_at(self.switch, "adaptive");
                body.set_at(self.level, level.max(Level::Low).name());
            }
            Effort::Budget(tokens) => self.set_budget(body, tokens.max(LEAST_BUDGET)),
        }
    }

    /// The budget is part of the output cap, and must leave room for an answer.
    fn set_budget(&self, body: &mut Node<'_>, wanted: u32) {
        let cap = body.json_at(self.output_cap);
        let tokens = match cap.and_then(|cap| Json::known_valid(&cap).count()) {
            Some(cap) if cap <= wanted => cap / 2,
            _ => wanted,
        };
        if tokens >= LEAST_BUDGET {
            body.set_at(self.switch, "enabled");
            body.set_at(self.budget, tokens);
        } else {
            body.remove_at(self.thinking);
        }
    }
}
