//! What a target's answers have taught a budget: what they usually use, how fast they come, and how far their bills
//! have passed their holds.

use std::time::Duration;

use tokio::time::Instant;

use crate::types::typical::Typical;

/// The tokens a second that are expected of a target which has not answered yet.
const FIRST_SPEED: f64 = 150.0;
/// An answer's time includes the wait for its first token, so a longer one is written faster than it shows.
const SPEED_MARGIN: f64 = 1.5;
/// An overrun is forgotten if none as large has come for this long.
const OVERRUN_LIFE: Duration = Duration::from_secs(86_400);
/// A larger request can overrun by more, as one does with more images, but by at most this many times as much.
const MAX_OVERRUN_GROWTH: f64 = 10.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Experience {
    pub typical: Typical,
    /// In accounts of tokens, and in those of money.
    overruns: [Option<Overrun>; 2],
}

/// The most by which a bill has passed the cost that its request allowed for.
#[derive(Clone, Copy)]
struct Overrun {
    expected: u64,
    excess: u64,
    at: Instant,
}

impl Experience {
    /// The most tokens that it is taken to write in a second.
    pub(super) fn speed(&self) -> f64 {
        self.typical
            .speed()
            .map_or(FIRST_SPEED, |speed| speed * SPEED_MARGIN)
    }

    /// The tokens that it writes in a second without showing them, as a model does that reasons in secret.
    pub(super) fn hidden_speed(&self) -> f64 {
        let known = self.typical.speed().zip(self.typical.hidden_share());
        known.map_or(FIRST_SPEED, |(speed, share)| speed * share)
    }

    fn overrun(&self, is_money: bool, now: Instant) -> Option<Overrun> {
        self.overruns[usize::from(is_money)].filter(|overrun| now < overrun.at + OVERRUN_LIFE)
    }

    pub(super) fn learn_bill(&mut self, is_money: bool, expected: u64, billed: u64, now: Instant) {
        let excess = billed.saturating_sub(expected);
        let known = self
            .overrun(is_money, now)
            .map_or(1, |overrun| overrun.excess);
        if excess >= known {
            self.overruns[usize::from(is_money)] = Some(Overrun {
                expected,
                excess,
                at: now,
            });
        }
    }

    /// What to hold beyond the cost that a request allows for.
    pub(super) fn excess(&self, is_money: bool, expected: u64, now: Instant) -> u64 {
        self.overrun(is_money, now).map_or(0, |overrun| {
            let growth = expected as f64 / overrun.expected.max(1) as f64;
            (overrun.excess as f64 * growth.clamp(1.0, MAX_OVERRUN_GROWTH)) as u64
        })
    }
}
