//! How hard a model is asked to think. Some vendors take a level, and some a budget of tokens.

use crate::dialect::json::tree::Node;
use crate::dialect::json::view::{Json, Path};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    Level(Level),
    Budget(u32),
    /// It is to think, for as long as it sees fit.
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Off,
    Minimal,
    Low,
    Medium,
    High,
    ExtraHigh,
    Max,
}

/// Each level, its name, and the budget that stands for it.
pub(crate) const LEVELS: [(Level, &str, u32); 7] = [
    (Level::Off, "none", 0),
    (Level::Minimal, "minimal", 1_024),
    (Level::Low, "low", 2_048),
    (Level::Medium, "medium", 8_192),
    (Level::High, "high", 16_000),
    (Level::ExtraHigh, "xhigh", 24_576),
    (Level::Max, "max", 32_000),
];

impl Level {
    pub(crate) fn name(self) -> &'static str {
        LEVELS[self as usize].1
    }

    fn named(name: &str) -> Option<Self> {
        let row = LEVELS.iter().find(|row| row.1.eq_ignore_ascii_case(name));
        row.map(|row| row.0)
    }
}

impl Effort {
    pub(crate) const OFF: Self = Self::Level(Level::Off);

    /// A budget becomes the nearest of the three levels that all models with levels take.
    pub(crate) fn level(self) -> Level {
        match self {
            Self::Level(level) => level,
            Self::Auto => Level::Medium,
            Self::Budget(tokens) => [Level::Low, Level::Medium, Level::High]
                .into_iter()
                .min_by_key(|&level| Self::Level(level).budget().abs_diff(tokens))
                .unwrap_or(Level::Medium),
        }
    }

    /// The same effort for a model that takes no budget.
    pub(crate) fn as_level(self) -> Self {
        match self {
            Self::Budget(_) => Self::Level(self.level()),
            _ => self,
        }
    }

    /// The same effort for a model that takes no level.
    pub(crate) fn as_budget(self) -> Self {
        match self {
            Self::OFF => self,
            _ => Self::Budget(self.budget()),
        }
    }

    pub(crate) fn budget(self) -> u32 {
        match self {
            Self::Budget(tokens) => tokens,
            _ => LEVELS[self.level() as usize].2,
        }
    }
}

/// Where a format has the effort.
pub(crate) struct EffortKeys {
    pub levels: &'static [Path],
    pub budgets: &'static [Path],
    /// Fields that turn thinking on or off, with a boolean or a word such as `disabled`.
    pub switches: &'static [Path],
    /// Whether [`set`](Self::set) writes a budget as one, and not as a level.
    pub takes_budget: bool,
    /// Writes it in the place of what the request has, as far as this model has a setting for it.
    pub set: fn(&mut Node<'_>, Effort, model: &str),
}

impl EffortKeys {
    /// Replaces the request's effort with what `change` makes of it, and says whether that is another.
    pub(crate) fn replace(
        &self,
        body: &mut Node<'_>,
        model: &str,
        change: impl FnOnce(Effort) -> Effort,
    ) -> bool {
        let Some(old) = self.read(body) else {
            return false;
        };
        let new = change(old);
        let own_level = self.levels.iter().find(|path| body.json_at(path).is_some());
        match (old, new, own_level) {
            _ if new == old => return false,
            // The level stays where the caller has it.
            (Effort::Level(_), Effort::Level(level), Some(path))
                if old != Effort::OFF || !self.takes_budget =>
            {
                body.set_at(path, level.name());
            }
            _ => (self.set)(body, new, model),
        }
        self.read(body) != Some(old)
    }

    /// The effort that a request asks for.
    pub(crate) fn read(&self, body: &mut Node<'_>) -> Option<Effort> {
        let mut first = |paths: &[Path]| paths.iter().find_map(|path| body.json_at(path));
        let switch = first(self.switches);
        if matches!(switch.as_deref(), Some("false" | "\"disabled\"")) {
            return Some(Effort::OFF);
        }
        if let Some(budget) = first(self.budgets) {
            return Some(match Json::known_valid(&budget).count() {
                Some(0) => Effort::OFF,
                Some(tokens) => Effort::Budget(tokens),
                // Gemini takes -1.
                None => Effort::Auto,
            });
        }
        match first(self.levels) {
            Some(name) => {
                Some(Level::named(name.trim_matches('"')).map_or(Effort::Auto, Effort::Level))
            }
            None => switch.map(|_| Effort::Auto),
        }
    }
}
