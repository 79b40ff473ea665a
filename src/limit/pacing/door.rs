//! When to ask again while a provider lets nobody in.
//!
//! One probe goes at a time, after half of the time shut so far. That finds the end of a short wait
//! quickly, and the end of a minute's window in about twenty calls.

use std::time::Duration;

use tokio::time::Instant;

use super::verdicts::{Sent, Throttle};
use crate::fleet::store::PROBE_INTERVAL;
use crate::types::error::ModelError;
use crate::types::time::later;

const SHORTEST_GAP: Duration = Duration::from_millis(250);
/// Windows are seldom longer than a minute, so the gap stays at this for most of the first.
const GAP_FOR_WINDOWS: Duration = Duration::from_secs(4);
/// After that it is this share of the time shut, up to the longest.
const LONG_SHUT_DIVISOR: u32 = 14;
const LONGEST_GAP: Duration = Duration::from_secs(60);

/// The wait before the next probe of a provider that has been shut for this long.
fn probe_gap(shut_for: Duration) -> Duration {
    let gap = (shut_for / 2).clamp(SHORTEST_GAP, GAP_FOR_WINDOWS);
    gap.max(shut_for / LONG_SHUT_DIVISOR).min(LONGEST_GAP)
}

/// Why the door is shut, which decides what reopening it teaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Grounds {
    /// Several calls agree that the provider is full.
    Agreed,
    /// One 429 stated a wait. A later call that is accepted outweighs it, and one that is throttled agrees.
    OneStatedWait,
    /// A wait that says nothing of the provider's rate.
    Pause,
}

#[derive(Debug)]
pub(super) struct ShutDoor {
    pub grounds: Grounds,
    /// When the call left whose 429 shut it.
    pub since: Instant,
    /// Calls up to this one left before we knew, so they are no probes.
    pub last_serial: u64,
    pub next_probe: Instant,
    /// The end of the wait that the provider stated, if it did.
    pub stated_end: Option<Instant>,
    pub cause: ModelError,
    /// The time that one call takes at the learned pace. Probing faster than that finds nothing.
    least_gap: Duration,
}

impl ShutDoor {
    pub(super) fn new(
        grounds: Grounds,
        sent: Sent,
        throttle: &Throttle,
        last_serial: u64,
        least_gap: Duration,
    ) -> Self {
        let mut door = Self {
            grounds,
            since: sent.at,
            last_serial,
            next_probe: throttle.came_at,
            stated_end: None,
            cause: throttle.cause.clone(),
            least_gap: least_gap.min(GAP_FOR_WINDOWS),
        };
        door.throttled(sent, throttle);
        door
    }

    pub(super) fn is_probe(&self, sent: Sent) -> bool {
        sent.serial > self.last_serial
    }

    pub(super) fn throttled(&mut self, sent: Sent, throttle: &Throttle) {
        let now = throttle.came_at;
        let is_probe = self.is_probe(sent);
        if is_probe {
            // What a probe is told replaces what was said before.
            self.stated_end = None;
            self.cause = throttle.cause.clone();
        }
        let gap = probe_gap(now.saturating_duration_since(self.since));
        let wait = match throttle.stated_wait {
            Some(stated) if is_probe => stated.min(PROBE_INTERVAL).max(gap),
            Some(stated) => stated.min(PROBE_INTERVAL),
            None => gap.max(self.least_gap),
        };
        self.next_probe = self.next_probe.max(now + wait);
        self.stated_end = self
            .stated_end
            .max(throttle.stated_wait.map(|stated| later(now, stated)));
    }

    /// The least time until calls can go again.
    pub(super) fn wait(&self, now: Instant) -> Duration {
        let end = self
            .stated_end
            .map_or(self.next_probe, |end| end.max(self.next_probe));
        end.saturating_duration_since(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minute_takes_about_twenty_probes_and_half_an_hour_under_eighty() {
        let times = std::iter::successors(Some(Duration::ZERO), |&shut_for| {
            Some(shut_for + probe_gap(shut_for))
        });
        let probes = |seconds| {
            times
                .clone()
                .take_while(|time| time.as_secs() < seconds)
                .count()
        };
        assert!((18..=24).contains(&probes(60)) && probes(1_800) < 80);
    }
}
