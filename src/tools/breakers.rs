use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::advice::{Advice, Ladder};
use super::report::{Blocked, Outcome, ToolReport};
use super::running::{RunningTool, Shared};
use super::settings::Tool;
use crate::layers::breaker::thresholds::Thresholds;

/// A breaker for each tool, and one streak across all of them. Clones share the state and the settings.
///
/// Three failures block a tool for 30 s, and two successes then close its circuit.
///
/// ```
/// use llm_tower::tools::{Outcome, Step, ToolBreakers};
///
/// let tools = ToolBreakers::default();
/// while tools.can_execute("web_search").is_ok() {
///     tools.record("web_search", Outcome::TimedOut);
/// }
/// assert_eq!(tools.report().blocked, ["web_search"]);
/// assert_eq!(tools.advice().step, Step::AskUser);
/// ```
#[derive(Clone, Default)]
pub struct ToolBreakers(Arc<Mutex<Shared>>);

impl ToolBreakers {
    /// Sets the failures that block a tool, for how long, and the successes that then close its circuit.
    #[must_use]
    pub fn thresholds(self, failures: u32, open_for: Duration, successes: u32) -> Self {
        self.0.lock().settings.thresholds = Thresholds::fixed(failures, open_for, successes);
        self
    }

    /// Describes a tool.
    #[must_use]
    pub fn tool(self, name: impl Into<String>, tool: Tool) -> Self {
        self.register(name, tool);
        self
    }

    /// The same, for a tool that turns up while the agent runs. What is known of its server is kept, unless
    /// `tool` names a server.
    pub fn register(&self, name: impl Into<String>, mut tool: Tool) {
        let mut shared = self.0.lock();
        let known = shared.settings.tools.entry(name.into()).or_default();
        if tool.server.is_none() {
            tool.server = known.server.take();
            tool.server_says_repeatable = known.server_says_repeatable;
        }
        *known = tool;
    }

    /// Adds to what is known of a tool.
    #[cfg(feature = "mcp")]
    pub(super) fn describe(&self, name: &str, add: impl FnOnce(&mut Tool)) {
        add(self
            .0
            .lock()
            .settings
            .tools
            .entry(name.to_owned())
            .or_default());
    }

    #[cfg(feature = "mcp")]
    pub(super) fn server_of(&self, tool: &str) -> Option<String> {
        self.0.lock().settings.tool(tool).server.clone()
    }

    pub(super) fn is_repeatable(&self, tool: &str) -> bool {
        let state = self.0.lock();
        let tool = state.settings.tool(tool);
        tool.repeatable || tool.server_says_repeatable
    }

    /// Sets the advice.
    #[must_use]
    pub fn ladder(self, ladder: Ladder) -> Self {
        self.0.lock().settings.ladder = ladder;
        self
    }

    /// Asks to run a tool. A refusal lengthens the streak. Follow each `Ok` with a [`record`](Self::record).
    ///
    /// It reserves nothing, so several callers can try a recovering tool at once. [`begin`](Self::begin) admits one.
    pub fn can_execute(&self, tool: &str) -> Result<(), Blocked> {
        let Shared { settings, state } = &mut *self.0.lock();
        state.ask(tool, settings, Instant::now())
    }

    /// Admits one call of a tool. While a circuit recovers, only one call at a time is admitted.
    pub fn begin(&self, tool: &str) -> Result<RunningTool, Blocked> {
        let Shared { settings, state } = &mut *self.0.lock();
        let tickets = state.admit(tool, settings, Instant::now())?;
        Ok(RunningTool {
            shared: self.0.clone(),
            tool: tool.to_owned(),
            tickets,
            outcome: None,
        })
    }

    /// Reports how a call went.
    pub fn record(&self, tool: &str, outcome: Outcome) {
        let Shared { settings, state } = &mut *self.0.lock();
        let now = Instant::now();
        let tickets = state.claim(tool, settings, now);
        state.record(tool, tickets, Some(outcome), settings, now);
    }

    /// What the agent should do now.
    pub fn advice(&self) -> Advice {
        let shared = self.0.lock();
        shared.state.advice(&shared.settings, Instant::now())
    }

    /// The streak, the troubled tools and the cascade factor.
    pub fn report(&self) -> ToolReport {
        let shared = self.0.lock();
        shared.state.report(&shared.settings, Instant::now())
    }

    /// Closes one tool's circuit, and its server's.
    pub fn reset(&self, tool: &str) {
        let Shared { settings, state } = &mut *self.0.lock();
        state.reset(tool, settings);
    }

    /// Closes every circuit, and clears the streak and the counts.
    pub fn reset_all(&self) {
        self.0.lock().state.reset_all();
    }
}

impl fmt::Debug for ToolBreakers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ToolBreakers").field(&self.report()).finish()
    }
}
