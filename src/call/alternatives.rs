//! What Fallback and the layers around it tell each other about targets.

use std::time::Duration;

use tokio::time::Instant;

use crate::util::time::FOREVER;

/// The longest stated wait when no other target is usable.
pub(crate) const MAX_STATED_WAIT: Duration = Duration::from_secs(2 * 60);
/// The longest that a queue may stand still, and the longest wait for a spent limit over a long window.
pub(crate) const MAX_QUEUE_WAIT: Duration = Duration::from_secs(5 * 60);

/// Where else a call could go, and so how long this attempt is worth waiting for.
///
/// A layer that would have to wait longer fails at once with a
/// [postponed](crate::ModelError::is_postponed) error. The default describes the last target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alternatives {
    targets_left: u32,
    max_wait: Option<Duration>,
    /// The time in which the next target nearly always answers.
    next_needs: Option<Duration>,
    /// For how long the call has had only targets that are down.
    outage: Duration,
    takes_turns: bool,
}

impl Alternatives {
    /// `max_wait` is `None` where no other target is usable.
    pub fn new(targets_left: usize, max_wait: Option<Duration>) -> Self {
        Self {
            targets_left: u32::try_from(targets_left).unwrap_or(u32::MAX),
            max_wait: max_wait.map(|wait| wait.min(FOREVER)),
            ..Self::default()
        }
    }

    /// Says for how long the call has been waiting for one of its targets to recover, and whether others than this
    /// one still may.
    #[must_use]
    pub fn in_outage(self, lasted: Duration, takes_turns: bool) -> Self {
        Self {
            outage: lasted.min(FOREVER),
            takes_turns,
            ..self
        }
    }

    /// For how long the call has been waiting for one of its targets to recover.
    pub fn outage(self) -> Duration {
        self.outage
    }

    /// Whether other targets are down and may recover first. An outage of this one is then not waited out
    /// here, since Fallback gives each of them its turn.
    pub fn takes_turns(self) -> bool {
        self.takes_turns
    }

    /// Whether the call has no other target to go to, now or later.
    pub fn is_sole_target(self) -> bool {
        self.max_wait.is_none() && !self.takes_turns
    }

    /// Says in what time the next target nearly always answers.
    #[must_use]
    pub fn next_needs(self, time: Option<Duration>) -> Self {
        Self {
            next_needs: time.filter(|time| !time.is_zero()),
            ..self
        }
    }

    /// How much of the `time` until a deadline to keep for the next target: what that needs, from an eighth
    /// to a half, and a half if that is not known.
    pub fn reserve(self, time: Duration) -> Duration {
        self.next_needs.unwrap_or(time).clamp(time / 8, time / 2)
    }

    /// When a call that began at `started` must stop retrying and waiting, for the next target to answer by
    /// its `deadline`. `None` on the last usable target.
    pub fn leave_by(self, started: Instant, deadline: Instant) -> Option<Instant> {
        let reserve = self.reserve(deadline.saturating_duration_since(started));
        self.max_wait.map(|_| deadline - reserve)
    }

    /// The targets not yet tried. One attempt under the call's cap is kept for each.
    pub fn targets_left(self) -> u32 {
        self.targets_left
    }

    /// The longest that is worth waiting. `None` on the last usable target.
    pub fn max_wait(self) -> Option<Duration> {
        self.max_wait
    }

    /// What is left once some of the wait is spent.
    #[must_use]
    pub fn after_waiting(self, waited: Duration) -> Self {
        Self {
            max_wait: self.max_wait.map(|wait| wait.saturating_sub(waited)),
            ..self
        }
    }

    /// Adds the alternatives that a Fallback further up has.
    #[must_use]
    pub fn within(self, outer: Self) -> Self {
        Self {
            targets_left: self.targets_left.saturating_add(outer.targets_left),
            max_wait: self.max_wait.into_iter().chain(outer.max_wait).min(),
            next_needs: self.next_needs.max(outer.next_needs),
            outage: self.outage.max(outer.outage),
            takes_turns: self.takes_turns || outer.takes_turns,
        }
    }
}
