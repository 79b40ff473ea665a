//! Converse has a level for all models, and each family of models has settings of its own.

use crate::dialect::formats::effort::{Effort, EffortKeys, Level};
use crate::dialect::formats::messages::effort::Places;
use crate::dialect::json::tree::Node;

const OF_MODEL: &str = "additionalModelRequestFields";

const CLAUDE: Places = Places {
    thinking: &[OF_MODEL, "thinking"],
    switch: &[OF_MODEL, "thinking", "type"],
    budget: &[OF_MODEL, "thinking", "budget_tokens"],
    level: &["outputConfig", "effort"],
    output_cap: &["inferenceConfig", "maxTokens"],
};

pub(super) const KEYS: EffortKeys = EffortKeys {
    levels: &[
        CLAUDE.level,
        &[OF_MODEL, "output_config", "effort"],
        &[OF_MODEL, "reasoning_effort"],
        &[OF_MODEL, "reasoningConfig", "maxReasoningEffort"],
    ],
    budgets: &[CLAUDE.budget],
    switches: &[CLAUDE.switch, &[OF_MODEL, "reasoningConfig", "type"]],
    takes_budget: true,
    set,
};

fn set(body: &mut Node<'_>, effort: Effort, model: &str) {
    // An inference profile's ARN does not say which model it stands for.
    let is_claude = model.contains("claude") || body.json_at(CLAUDE.thinking).is_some();
    if is_claude {
        CLAUDE.set(body, effort);
    } else if effort != Effort::OFF {
        body.set_at(CLAUDE.level, effort.level().max(Level::Low).name());
    }
}
