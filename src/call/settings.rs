//! What the caller sets on a request. Most set nothing, so it is kept apart and the request stays small.

use std::sync::Arc;

use tokio::time::Instant;

use super::event::Observer;
use super::scope::Scope;

/// A call's rank in a limiter's queue. Higher ranks go first, but at least one turn in ten goes to the call that has
/// waited longest, so none starves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Somebody is waiting for it.
    High,
    /// The default.
    #[default]
    Normal,
    /// Background work.
    Low,
}

#[derive(Clone, Default)]
pub(super) struct CallSettings {
    pub deadline: Option<Instant>,
    pub max_attempts: Option<u32>,
    pub priority: Priority,
    pub scope: Option<Scope>,
    /// The scope that was running when the request was made. Under tower's `Buffer` the call starts in
    /// another task, which cannot see it.
    pub scope_at_creation: Option<Scope>,
    pub tenant: Option<Arc<str>>,
    pub affinity: Option<String>,
    pub observers: Vec<Arc<dyn Observer>>,
    /// `None` leaves it to the payload.
    pub acts: Option<bool>,
    /// Set for a probe: the run that pays for it. That run's end does not end the probe.
    pub probe_of: Option<Scope>,
}

impl CallSettings {
    /// The scope of a call that starts now.
    pub(super) fn starting_scope(settings: Option<&Self>) -> Option<Scope> {
        let chosen = settings.and_then(|settings| settings.scope.clone());
        chosen
            .or_else(Scope::current)
            .or_else(|| settings?.scope_at_creation.clone())
    }
}
