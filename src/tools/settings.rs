//! What the application says of its tools.

use std::collections::BTreeMap;
use std::time::Duration;

use super::advice::Ladder;
use crate::layers::breaker::thresholds::Thresholds;

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) thresholds: Thresholds,
    pub(super) tools: BTreeMap<String, Tool>,
    pub(super) ladder: Ladder,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            thresholds: Thresholds::fixed(3, Duration::from_secs(30), 2),
            tools: BTreeMap::new(),
            ladder: Ladder::default(),
        }
    }
}

impl Settings {
    pub(super) fn tool(&self, name: &str) -> &Tool {
        static PLAIN: Tool = Tool {
            group: None,
            server: None,
            repeatable: false,
            server_says_repeatable: false,
            validates: false,
        };
        self.tools.get(name).unwrap_or(&PLAIN)
    }
}

/// What is special about one tool. Plain tools need no description.
#[derive(Clone, Debug, Default)]
pub struct Tool {
    pub(super) group: Option<String>,
    pub(super) server: Option<String>,
    pub(super) repeatable: bool,
    /// Kept apart from what the application says, since the server can take it back.
    pub(super) server_says_repeatable: bool,
    pub(super) validates: bool,
}

impl Tool {
    /// Puts it in a group, whose tools are flagged when one of them trips.
    #[must_use]
    pub fn group(self, name: impl Into<String>) -> Self {
        Self {
            group: Some(name.into()),
            ..self
        }
    }

    /// Names its server. Failed connections block all of a server's tools together.
    #[must_use]
    pub fn server(self, name: impl Into<String>) -> Self {
        Self {
            server: Some(name.into()),
            ..self
        }
    }

    /// Marks it safe to repeat. [`ToolLayer`](super::ToolLayer) retries no others.
    #[must_use]
    pub fn repeatable(self) -> Self {
        Self {
            repeatable: true,
            ..self
        }
    }

    /// Marks it as enforcing checks, so that advice never suggests another tool in its place.
    #[must_use]
    pub fn validates(self) -> Self {
        Self {
            validates: true,
            ..self
        }
    }
}
