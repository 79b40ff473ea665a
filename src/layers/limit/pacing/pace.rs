//! How fast calls may go, from the moments at which the provider was full.
//!
//! A provider has no room left at any such moment. So the calls that it accepted between two of them, divided by the
//! time between, are its rate. That is BBR's delivery rate, and it holds for buckets and for fixed and sliding windows.
//!
//! The next cycle starts a little below that rate and speeds up with each accepted call: slowly at first, and then
//! ever faster. As in TCP's CUBIC, most of the time is spent near the last known limit, and a raised one is still
//! found soon.

use std::time::Duration;

use tokio::time::Instant;

use crate::util::time::seconds;

/// A cycle is meant to last about this many calls, since its end wastes a few. A rate that few calls have shown gets a
/// shorter one (`a_limit_on_tokens_is_found`).
const CYCLE_CALLS: f64 = 120.0;
const SHORTEST_CYCLE: f64 = 6.0;
/// With little traffic, this much time counts as a cycle's worth of calls (`a_raised_limit_is_found`). It must outlast
/// a provider's window. No call waits longer than this for its turn.
const CYCLE_TIME: Duration = Duration::from_secs(90);
/// After `x` cycles' worth of calls, the pace is the rate times `START * exp(LINEAR * x + STEEP * x^4)`.
const START: f64 = 0.97;
const LINEAR: f64 = 0.06;
const STEEP: f64 = 0.03;
/// Throttles are expected from the known rate up to this speed-up.
const NEAR_LIMIT: f64 = 1.6;
/// Past this speed-up there is no pace.
const LAST_SPEED_UP: f64 = 64.0;
/// Sliding windows and requests of uneven size need slack. So after a cycle that ended early, about this many calls go
/// slower, by up to this share (`each_shape_of_limit_is_found`).
const DIP_CALLS: f64 = 12.0;
const DEEPEST_DIP: f64 = 0.5;
/// A first guess is at least this many calls a second, since an outage looks like a very low limit.
const SLOWEST_GUESS: f64 = 1.0;
/// Timers fire a little late. A call this late keeps to its schedule, so a fast pace is not slowed.
const TIMER_SLACK: Duration = Duration::from_millis(5);

/// The calls that the provider has accepted since it was last full.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cycle {
    began: Instant,
    pub accepted: f64,
    /// The time in which the pace would have let a call go, and none was waiting. It says nothing of the provider
    /// (`a_quiet_spell_does_not_lower_the_pace`).
    unused: Duration,
}

impl Cycle {
    pub(super) fn new(began: Instant, accepted: f64) -> Self {
        Self {
            began,
            accepted,
            unused: Duration::ZERO,
        }
    }

    fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.began)
    }

    fn seconds_used(&self, now: Instant) -> f64 {
        let used = self.age(now).saturating_sub(self.unused);
        used.max(TIMER_SLACK).as_secs_f64()
    }
}

#[derive(Debug)]
pub(super) struct Pace {
    /// In calls a second.
    rate: f64,
    /// How many calls have shown that rate. Each cycle halves the weight of those before it.
    weight: f64,
    dip: f64,
    next_call: Instant,
}

impl Pace {
    /// A pace from the first cycle. That began with a saved-up burst, so its rate is only a guess, and gets
    /// no weight in later averages.
    pub(super) fn guess(cycle: &Cycle, now: Instant) -> Self {
        Self {
            rate: (cycle.accepted / cycle.seconds_used(now)).max(SLOWEST_GUESS),
            weight: 0.0,
            dip: 0.0,
            next_call: now,
        }
    }

    pub(super) fn is_guess(&self) -> bool {
        self.weight == 0.0
    }

    /// Learns from a cycle that ended with the provider full.
    pub(super) fn measure(&mut self, cycle: &Cycle, full_at: Instant) {
        let speed_up = self.speed_up(cycle, full_at);
        let well_known = CYCLE_CALLS / 2.0;
        if self.weight >= well_known && (NEAR_LIMIT..LAST_SPEED_UP).contains(&speed_up) {
            // The limit has risen, to somewhere between the cycle's average and its last pace
            // (`a_raised_limit_is_found`).
            let average = cycle.accepted / cycle.seconds_used(full_at);
            self.rate = (average * self.rate * speed_up).sqrt().max(self.rate);
            self.weight = well_known;
            self.dip = 0.0;
            return;
        }
        let share_not_run = (1.0 - self.progress(cycle, full_at)).max(0.0);
        self.dip = DEEPEST_DIP * share_not_run;
        let older_calls = self.weight / 2.0;
        let seconds = older_calls / self.rate + cycle.seconds_used(full_at);
        self.weight = (older_calls + cycle.accepted).max(1.0);
        self.rate = self.weight / seconds;
    }

    /// How many cycles' worth of calls have been accepted.
    fn progress(&self, cycle: &Cycle, now: Instant) -> f64 {
        let length = (2.0 * self.weight).clamp(SHORTEST_CYCLE, CYCLE_CALLS);
        let by_time = cycle.age(now).div_duration_f64(CYCLE_TIME);
        (cycle.accepted / length).max(by_time)
    }

    /// The pace, as a multiple of the known rate.
    fn speed_up(&self, cycle: &Cycle, now: Instant) -> f64 {
        let progress = self.progress(cycle, now);
        let dip = self.dip * (-cycle.accepted / DIP_CALLS).exp();
        START * (1.0 - dip) * (LINEAR * progress + STEEP * progress.powi(4)).exp()
    }

    pub(super) fn is_near_limit(&self, cycle: &Cycle, now: Instant) -> bool {
        (1.0..NEAR_LIMIT).contains(&self.speed_up(cycle, now))
    }

    /// The calls a second that may go now, while there is a pace.
    pub(super) fn per_second(&self, cycle: &Cycle, now: Instant) -> Option<f64> {
        let speed_up = self.speed_up(cycle, now);
        (speed_up < LAST_SPEED_UP).then_some(self.rate * speed_up)
    }

    /// Whether the pace has run for so long without a throttle that the learned rate no longer applies.
    pub(super) fn is_outgrown(&self, cycle: &Cycle, now: Instant) -> bool {
        self.per_second(cycle, now).is_none() && cycle.age(now) > CYCLE_TIME
    }

    /// The time that this many turns take.
    pub(super) fn time_for(&self, turns: f64, cycle: &Cycle, now: Instant) -> Duration {
        let rate = self.per_second(cycle, now).unwrap_or(f64::INFINITY);
        seconds(turns / rate).min(CYCLE_TIME)
    }

    pub(super) fn next_call(&self) -> Instant {
        self.next_call
    }

    /// Notes that a call goes now, and sets the time of the next.
    pub(super) fn release(
        &mut self,
        turns: f64,
        has_queued: bool,
        cycle: &mut Cycle,
        now: Instant,
    ) {
        if !has_queued {
            // Time counts as unused only beyond one gap of the known rate. A call that is less late than that
            // has cost no throughput.
            let late_from = self.next_call + seconds(1.0 / self.rate);
            cycle.unused += now.saturating_duration_since(late_from);
        }
        let earliest = now.checked_sub(TIMER_SLACK).unwrap_or(now);
        self.next_call = self.next_call.max(earliest) + self.time_for(turns, cycle, now);
    }

    /// Gives back the turns of a call that was throttled, so that strays do not slow the pace
    /// (`stray_429s_do_not_slow_a_pace`).
    pub(super) fn refund(&mut self, turns: f64, cycle: &Cycle, now: Instant) {
        let time = self.time_for(turns, cycle, now);
        self.next_call = self.next_call.checked_sub(time).unwrap_or(now);
    }

    pub(super) fn time_at_known_rate(&self, turns: f64) -> Duration {
        seconds(turns / self.rate).min(CYCLE_TIME)
    }

    /// Goes on after a call that left at `now`.
    pub(super) fn restart(&mut self, cycle: &Cycle, now: Instant) {
        self.next_call = now + self.time_for(1.0, cycle, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_first_burst_is_only_a_guess_and_the_next_cycle_replaces_it() {
        let start = Instant::now();
        let mut pace = Pace::guess(&Cycle::new(start, 600.0), start + 6 * SECOND);
        assert_eq!(pace.rate, 100.0);
        pace.measure(&Cycle::new(start, 20.0), start + 2 * SECOND);
        assert_eq!(pace.rate, 10.0);
    }

    #[test]
    fn an_outage_does_not_set_a_crawl_and_a_pace_that_meets_no_limit_is_lifted() {
        let start = Instant::now();
        let pace = Pace::guess(&Cycle::new(start, 2.0), start + 60 * SECOND);
        let after = |calls| pace.per_second(&Cycle::new(start, calls), start);
        assert_eq!(after(0.0), Some(SLOWEST_GUESS * START));
        assert_eq!(after(30.0), None);
    }
}
