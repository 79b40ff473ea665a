//! When to ask again while a provider accepts nobody.
//!
//! One call goes at a time, as a *trial*, after half of the time shut so far. That finds the end of a short wait
//! quickly, and the end of a minute's window in about twenty calls.

use std::time::Duration;

use tokio::time::Instant;

use super::verdicts::{Sent, Throttle};
use crate::fleet::store::PROBE_INTERVAL;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::util::time::later;

/// The gap between trials grows no longer than this during the first minute, since most providers' windows
/// reopen within one.
const GAP_FOR_WINDOWS: Duration = Duration::from_secs(4);
/// After that it is this part of the time shut.
const LONG_SHUT_DIVISOR: u32 = 15;

/// Why calls are held back, which decides what the end of it teaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// The provider has reached its limit.
    Full,
    /// Only one throttle has stated a wait. If a later call is accepted the wait is dropped, and if it is
    /// throttled the wait is confirmed.
    OneThrottle,
    /// A failure that says nothing of the limit.
    Pause,
}

#[derive(Debug)]
pub(super) struct Shut {
    pub reason: Reason,
    /// When the call left whose throttle began it.
    pub since: Instant,
    /// Calls up to this one left before we knew, so they are no trials.
    last_serial: u64,
    pub next_trial: Instant,
    /// The end of the wait that the provider stated, if it did.
    stated_end: Option<Instant>,
    pub cause: ModelError,
    /// One turn of the pace, or the time that a verdict takes. Asking more often than that finds nothing.
    least_gap: Duration,
}

impl Shut {
    pub(super) fn new(
        reason: Reason,
        sent: Sent,
        throttle: &Throttle,
        last_serial: u64,
        least_gap: Duration,
    ) -> Self {
        let mut shut = Self {
            reason,
            since: sent.at,
            last_serial,
            next_trial: throttle.came_at,
            stated_end: None,
            cause: throttle.cause.clone(),
            least_gap,
        };
        shut.throttled(sent, throttle, sent.at);
        shut
    }

    pub(super) fn is_trial(&self, sent: Sent) -> bool {
        sent.serial > self.last_serial
    }

    /// Whether it is over once this call is accepted.
    pub(super) fn is_ended_by(&self, sent: Sent) -> bool {
        self.is_trial(sent) || self.reason == Reason::OneThrottle
    }

    /// `run_began` is when the present run of throttles did.
    pub(super) fn throttled(&mut self, sent: Sent, throttle: &Throttle, run_began: Instant) {
        let now = throttle.came_at;
        let is_trial = self.is_trial(sent);
        if is_trial {
            // What a trial is told replaces what was said before.
            self.stated_end = None;
            self.cause = throttle.cause.clone();
        }
        let gap = self.gap(now.saturating_duration_since(self.since.max(run_began)));
        let wait = match throttle.stated_wait {
            Some(stated) if is_trial => stated.max(gap),
            Some(stated) => stated,
            None => gap,
        };
        self.next_trial = self.next_trial.max(now + wait.min(PROBE_INTERVAL));
        let stated_end = throttle.stated_wait.map(|stated| later(now, stated));
        self.stated_end = self.stated_end.max(stated_end);
    }

    fn gap(&self, shut_for: Duration) -> Duration {
        let gap = (shut_for / 2).max(self.least_gap).min(GAP_FOR_WINDOWS);
        if self.cause.kind() == Kind::Overloaded {
            // Calls are failing meanwhile, so the end of an outage must be noticed soon.
            return gap;
        }
        gap.max(shut_for / LONG_SHUT_DIVISOR)
    }

    /// The least time until calls can go again.
    pub(super) fn wait(&self, now: Instant) -> Duration {
        let end = self.stated_end.unwrap_or(now).max(self.next_trial);
        end.saturating_duration_since(now)
    }
}
