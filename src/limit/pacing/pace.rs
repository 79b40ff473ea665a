//! How fast calls may go, from the moments at which the provider was full.
//!
//! A provider has no room left at any such moment. So the calls that it accepted between two of them,
//! divided by the time between, are its rate. That holds for buckets and for fixed and sliding windows.
//!
//! The next cycle starts a little below that rate and speeds up with each accepted call: slowly at first,
//! and then ever faster. As in TCP's CUBIC, most of the time is spent near the last known limit, and a
//! raised one is still found soon. Only accepted calls use up the pace, so stray 429s do not slow it.

use std::time::Duration;

use tokio::time::Instant;

use crate::limit::opening::Opening;
use crate::types::time::{later, seconds};

/// A cycle is meant to last about this many calls, and at high rates this many seconds. Each wastes a few.
const CYCLE_CALLS: f64 = 140.0;
const CYCLE_SECONDS: f64 = 5.0;
/// A rate that few calls have shown is soon doubted: its cycle lasts as many calls as have shown it.
const SHORTEST_CYCLE: f64 = 6.0;
/// The speed-up is `e` to the power of `LINEAR * x + STEEP * x^4`, after `x` cycles' worth of calls.
const LINEAR: f64 = 0.06;
const STEEP: f64 = 0.03;
/// With little traffic, this much time counts as a cycle's worth of calls.
const CYCLE_TIME_LIMIT: Duration = Duration::from_secs(90);
/// Past this speed-up there is no pace. The rate is forgotten once the cycle has also lasted this long,
/// or once the pace has gone unused for that time.
const LAST_SPEED_UP: f64 = 64.0;
const MEMORY: Duration = Duration::from_secs(120);
/// A cycle that left more than this share of its time unused shows only that the rate is no lower.
const MOST_UNUSED: f64 = 0.3;
/// The share of the older cycles' weight that is kept after a cycle that ended early, and after any other.
const KEPT_AFTER_EARLY: f64 = 0.85;
const KEPT: f64 = 0.5;

/// A cycle starts at this share of the rate.
const START: f64 = 0.97;
/// Requests of uneven size need slack at the provider. So each cycle that ends early makes the next go
/// slower still for its first calls, by up to this share, and each other cycle takes some of that back.
const DIP_STEP: f64 = 0.25;
const DEEPEST_DIP: f64 = 0.6;
const DIP_KEPT: f64 = 0.85;
const DIP_CALLS: f64 = 12.0;
const EARLY: f64 = 0.25;

/// A rate that differs from the last by more than this factor is a new limit, and not a better measure.
const NEW_LIMIT: f64 = 1.6;
/// A risen rate counts as if this many calls had shown it, so that one short cycle does not undo it.
const RISEN_WEIGHT: f64 = 20.0;
/// A provider that is shut for longer has a window, which can be used up at any speed.
const BRIEF: Duration = Duration::from_millis(2_500);
/// An outage looks like a very low limit. So below this many calls a second, the rate at most halves at a time.
const SLOW: f64 = 1.0;
/// The most that a rate is lifted by at a time, when other clients seem to crowd it out.
const CROWDED_LIFT: f64 = 1.25;
/// The first rate comes from about this much of the time before.
const LOOK_BACK: Duration = Duration::from_secs(60);
/// A minute refills any limit that is only a speed.
const LONGEST_SKIP: Duration = Duration::from_secs(60);
/// Timers fire a little late. A call this late keeps to its schedule, so a fast pace is not slowed.
const TIMER_SLACK: Duration = Duration::from_millis(5);

#[derive(Debug, Default)]
pub(super) struct Pace {
    learned: Option<Learned>,
    /// The calls accepted since the provider was last full, or lately if it has not been.
    cycle: Option<Cycle>,
    next_call: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cycle {
    began: Instant,
    accepted: f64,
    /// The time in which the pace would have let a call go, and none was waiting.
    unused: Duration,
}

impl Cycle {
    fn new(began: Instant, accepted: f64) -> Self {
        Self {
            began,
            accepted,
            unused: Duration::ZERO,
        }
    }
}

#[derive(Debug)]
struct Learned {
    per_second: f64,
    /// The calls and the seconds of the cycles behind that rate. Older cycles count for less.
    accepted: f64,
    seconds: f64,
    /// All the calls accepted at about this rate.
    experience: f64,
    dip: f64,
}

impl Learned {
    fn first(per_second: f64) -> Self {
        Self {
            per_second,
            accepted: 0.0,
            seconds: 0.0,
            experience: 0.0,
            dip: 0.0,
        }
    }

    /// How many cycles' worth of calls have been accepted.
    fn progress(&self, cycle: Cycle, now: Instant) -> f64 {
        let full_length = CYCLE_CALLS.max(self.per_second * CYCLE_SECONDS);
        let length = (2.0 * self.experience).clamp(SHORTEST_CYCLE, full_length);
        let by_time = now
            .saturating_duration_since(cycle.began)
            .div_duration_f64(CYCLE_TIME_LIMIT);
        (cycle.accepted / length).max(by_time)
    }

    fn speed_up(&self, cycle: Cycle, now: Instant) -> f64 {
        let progress = self.progress(cycle, now);
        let dip = self.dip * (-cycle.accepted / DIP_CALLS).exp();
        START * (1.0 - dip) * (LINEAR * progress + STEEP * progress.powi(4)).exp()
    }

    fn measure(&mut self, cycle: Cycle, ended: Instant, shut_for: Duration) {
        let length = (ended - cycle.began).as_secs_f64().max(1e-3);
        if cycle.unused.as_secs_f64() > MOST_UNUSED * length {
            *self = Self::first(self.per_second.max(cycle.accepted / length));
            return;
        }
        let speed_up = self.speed_up(cycle, ended);
        if (NEW_LIMIT..LAST_SPEED_UP).contains(&speed_up)
            && self.experience >= CYCLE_CALLS
            && shut_for < BRIEF
        {
            // The limit has risen, to somewhere between the cycle's average and its last pace.
            self.per_second = (cycle.accepted / length * self.per_second * speed_up).sqrt();
            self.accepted = RISEN_WEIGHT;
            self.seconds = RISEN_WEIGHT / self.per_second;
            return;
        }
        let is_early = self.progress(cycle, ended) < EARLY;
        let kept = if is_early { KEPT_AFTER_EARLY } else { KEPT };
        self.dip = if is_early {
            (self.dip + DIP_STEP).min(DEEPEST_DIP)
        } else {
            self.dip * DIP_KEPT
        };

        self.accepted = self.accepted * kept + cycle.accepted;
        self.seconds = self.seconds * kept + length;
        self.experience += cycle.accepted;
        let measured = self.accepted / self.seconds;
        if !(1.0 / NEW_LIMIT..NEW_LIMIT).contains(&(measured / self.per_second)) {
            self.experience = cycle.accepted;
        }
        self.per_second = measured.max(SLOW.min(self.per_second / 2.0));
        self.resist_crowding(shut_for);
    }

    /// A provider that had room again after `shut_for` takes about a call in each such time. If we got
    /// less, other clients of the key are crowding us out, so the rate is lifted towards that.
    fn resist_crowding(&mut self, shut_for: Duration) {
        let offered = 1.0 / shut_for.as_secs_f64();
        if offered <= SLOW && offered > self.per_second {
            self.per_second = offered.min(self.per_second * CROWDED_LIFT);
        }
    }
}

impl Pace {
    /// The calls a second that may go now, while there is a pace.
    pub(super) fn per_second(&self, now: Instant) -> Option<f64> {
        let learned = self.learned.as_ref()?;
        let speed_up = learned.speed_up(self.cycle?, now);
        (speed_up < LAST_SPEED_UP).then_some(learned.per_second * speed_up)
    }

    #[inline]
    pub(super) fn is_just_above_known_rate(&self, now: Instant) -> bool {
        let known = self.learned.as_ref().zip(self.cycle);
        known.is_some_and(|(learned, cycle)| {
            (1.0..NEW_LIMIT).contains(&learned.speed_up(cycle, now))
        })
    }

    pub(super) fn gap(&self, now: Instant) -> Duration {
        self.per_second(now)
            .map_or(Duration::ZERO, |rate| seconds(1.0 / rate))
    }

    pub(super) fn opening(&self) -> Opening {
        self.next_call.into()
    }

    /// Notes that a call goes now, and sets the time of the next.
    pub(super) fn release(&mut self, turns: f64, has_queued: bool, now: Instant) {
        let Some((learned, cycle)) = self.learned.as_ref().zip(self.cycle.as_mut()) else {
            return;
        };
        let due = self.next_call.unwrap_or(now);
        let is_outgrown =
            learned.speed_up(*cycle, now) >= LAST_SPEED_UP && now > cycle.began + MEMORY;
        if is_outgrown || now > due + MEMORY {
            self.forget();
            return;
        }
        if !has_queued {
            // A call that is late by less than the known rate's gap has lost nothing.
            cycle.unused += now.saturating_duration_since(due + seconds(1.0 / learned.per_second));
        }
        let on_schedule = due.max(now.checked_sub(TIMER_SLACK).unwrap_or(now));
        self.next_call = Some(later(on_schedule, self.gap(now).mul_f64(turns)));
    }

    /// Gives back the turns of a call that was throttled.
    pub(super) fn refund(&mut self, turns: f64, now: Instant) {
        self.next_call = self
            .next_call
            .and_then(|due| due.checked_sub(self.gap(now).mul_f64(turns)));
    }

    /// Leaves this many turns unused, and returns when the next is.
    pub(super) fn skip(&mut self, turns: f64, now: Instant) -> Instant {
        let rate = self.per_second(now).unwrap_or(SLOW);
        let next = now + seconds(turns / rate).min(LONGEST_SKIP);
        self.next_call = self.next_call.max(Some(next));
        next
    }

    pub(super) fn accepted(&mut self, sent_at: Instant) {
        let cycle = self.cycle.get_or_insert(Cycle::new(sent_at, 0.0));
        cycle.accepted += 1.0;
        if self.learned.is_none() && sent_at > cycle.began + LOOK_BACK {
            // Only about the last half is kept.
            let share_kept = (LOOK_BACK / 2).div_duration_f64(sent_at - cycle.began);
            *cycle = Cycle::new(sent_at - LOOK_BACK / 2, cycle.accepted * share_kept);
        }
    }

    /// The cycle so far, to [end](Self::end_cycle) it with if the provider is really full.
    pub(super) fn cycle(&self) -> Option<Cycle> {
        self.cycle
    }

    /// Learns from a provider that was full at `full_at`, and let a call in again at `reopened_at`.
    pub(super) fn end_cycle(
        &mut self,
        ended: Option<Cycle>,
        full_at: Instant,
        reopened_at: Instant,
    ) {
        let Some(ended) = ended else {
            return;
        };
        match &mut self.learned {
            Some(learned) => learned.measure(ended, full_at, reopened_at - full_at),
            // This cycle began with room saved up, so it is only a first guess.
            None => {
                let rate = ended.accepted / (reopened_at - ended.began).as_secs_f64().max(1e-3);
                self.learned = Some(Learned::first(rate.max(SLOW)));
            }
        }
        let accepted_since = self
            .cycle
            .map_or(0.0, |cycle| (cycle.accepted - ended.accepted).max(0.0));
        self.cycle = Some(Cycle::new(full_at, accepted_since));
        self.next_call = Some(later(reopened_at, self.gap(reopened_at)));
    }

    pub(super) fn forget(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has the provider accept `calls` and then be full, `seconds` after `*now`.
    fn run_cycle(pace: &mut Pace, calls: u32, seconds: u64, now: &mut Instant) -> f64 {
        (0..calls).for_each(|_| pace.accepted(*now));
        *now += Duration::from_secs(seconds);
        pace.end_cycle(pace.cycle(), *now, *now);
        pace.per_second(*now).unwrap()
    }

    #[test]
    fn the_first_burst_is_only_a_guess_and_the_next_cycle_replaces_it() {
        let mut now = Instant::now();
        let mut pace = Pace::default();
        assert_eq!(run_cycle(&mut pace, 600, 6, &mut now), 100.0 * START);
        assert_eq!(run_cycle(&mut pace, 20, 2, &mut now), 10.0 * START);
    }

    #[test]
    fn an_outage_does_not_set_a_crawl_and_a_pace_that_meets_no_limit_is_forgotten() {
        let mut now = Instant::now();
        let mut pace = Pace::default();
        assert_eq!(run_cycle(&mut pace, 2, 60, &mut now), SLOW * START);
        (0..30).for_each(|_| pace.accepted(now));
        assert_eq!(pace.per_second(now), None);
    }
}
