//! One run of a tool, from its admission to its outcome.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::report::Outcome;
use super::settings::Settings;
use super::state::{State, Tickets};

/// What the clones of a [`ToolBreakers`](super::ToolBreakers) share.
#[derive(Default)]
pub(super) struct Shared {
    pub settings: Settings,
    pub state: State,
}

/// A tool call that [`ToolBreakers::begin`](super::ToolBreakers::begin) has admitted.
///
/// If it is dropped with no outcome it counts for nothing, and a trial call frees its place at once.
#[must_use = "finish it with the call's outcome"]
pub struct RunningTool {
    pub(super) shared: Arc<Mutex<Shared>>,
    pub(super) tool: String,
    pub(super) tickets: Tickets,
    pub(super) outcome: Option<Outcome>,
}

impl RunningTool {
    /// Reports how the call went.
    pub fn finish(mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }
}

impl Drop for RunningTool {
    fn drop(&mut self) {
        let Shared { settings, state } = &mut *self.shared.lock();
        state.record(
            &self.tool,
            self.tickets,
            self.outcome,
            settings,
            Instant::now(),
        );
    }
}

impl fmt::Debug for RunningTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RunningTool").field(&self.tool).finish()
    }
}
