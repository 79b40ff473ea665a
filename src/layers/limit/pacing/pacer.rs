//! Decides from a provider's throttles when the next call may go.
//!
//! A lone throttle holds back only its own call. When several calls agree that the provider is full, it is [`Shut`]
//! until it accepts a trial. Calls then go under a [`Cap`] on those in flight, if that explains the throttles, and
//! otherwise at the [`Pace`] that the provider was seen to accept. Both are lifted once they meet no limit.

use std::time::Duration;

use tokio::time::Instant;

use super::cap::{Cap, Crowding};
use super::detector::Detector;
use super::pace::{Cycle, Pace};
use super::shut::{Reason, Shut};
use super::sizes::{Sizes, is_large};
use super::verdicts::{Sent, Throttle, Verdict, Verdicts};
use super::window::Window;
use crate::layers::limit::opening::Opening;
use crate::types::error::ModelError;

/// A stated wait pauses all calls only if no more than this many are in flight. With more, their answers will
/// soon show whether the provider is shut.
const QUIET: u32 = 8;
/// A call that has been throttled this often is either at fault itself, or crowded out by the others.
const MANY_TRIES: u32 = 3;
/// A run of throttles is over if nobody makes a trial for this long, since the provider may long have been open.
const RUN_LAPSES_AFTER: Duration = Duration::from_secs(60);

/// What a throttled call should do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::layers::limit) enum Advice {
    /// Others pass, so it may be the request's fault. It backs off by itself, and the attempt counts.
    BackOff,
    /// It backs off by itself, and the attempt does not count: it went above the cap, or nobody has passed since the
    /// last throttle.
    BackOffExcused,
    /// Nobody passes. It waits about this long in the queue, and the attempt does not count.
    Queue(Duration),
}

/// How a call came to be let go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::layers::limit) enum Entrance {
    /// It found room, and nobody waiting.
    Straight,
    /// It waited in the queue for its first try, or for a later one.
    Queued,
    Retry,
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Unlimited,
    Paced(Pace),
    Capped(Cap),
    Shut(Shut, Box<Before>),
}

/// How things stood when the provider shut.
#[derive(Debug)]
struct Before {
    phase: Phase,
    cycle: Cycle,
}

#[derive(Debug)]
pub(in crate::layers::limit) struct Pacer {
    phase: Phase,
    cycle: Cycle,
    verdicts: Verdicts,
    detector: Detector,
    crowding: Crowding,
    sizes: Sizes,
    window: Window,
    /// Calls that may go and have not yet left.
    released: usize,
    /// When the first throttle since the last accepted call came.
    throttled_since: Option<Instant>,
    last_throttled_call: Option<u64>,
}

/// What the queue asks.
impl Pacer {
    pub(in crate::layers::limit) fn new(now: Instant) -> Self {
        Self {
            phase: Phase::Unlimited,
            cycle: Cycle::new(now, 0.0),
            verdicts: Verdicts::default(),
            detector: Detector::default(),
            crowding: Crowding::default(),
            sizes: Sizes::default(),
            window: Window::default(),
            released: 0,
            throttled_since: None,
            last_throttled_call: None,
        }
    }

    /// When a call may join this many in flight.
    pub(in crate::layers::limit) fn opening(&self, in_flight: u32, call_id: u64) -> Opening {
        let unjudged = self.verdicts.unjudged() + self.released;
        let waits_for_verdict = match self.phase {
            Phase::Shut(..) => unjudged > 0,
            _ => self.window.is_full(unjudged) || self.is_about_to_be_full(),
        };
        if waits_for_verdict {
            let due = self.verdicts.next_due();
            return due.map_or(Opening::WhenACallEnds, Opening::At);
        }
        // The call that was throttled last may not be the trial. Otherwise one caller could make every trial,
        // and never get a slot.
        let may_be_trial = self.last_throttled_call != Some(call_id) && self.released == 0;
        match &self.phase {
            Phase::Unlimited => Opening::Now,
            Phase::Paced(pace) => Opening::At(pace.next_call()),
            Phase::Capped(cap) if cap.has_room(in_flight, may_be_trial) => Opening::Now,
            Phase::Capped(_) => Opening::WhenACallEnds,
            Phase::Shut(shut, _) => Opening::At(shut.next_trial),
        }
    }

    /// When the passing of time may next settle a verdict that matters.
    pub(in crate::layers::limit) fn next_verdict(&self) -> Option<Instant> {
        let matters = self.verdicts.throttles_waiting() > 0 || self.concurrency().is_some();
        self.verdicts.next_due().filter(|_| matters)
    }

    /// The least wait while the provider is shut, and the failure that shut it.
    pub(in crate::layers::limit) fn pause(&self, now: Instant) -> Option<(Duration, &ModelError)> {
        match &self.phase {
            Phase::Shut(shut, _) => Some((shut.wait(now), &shut.cause)),
            _ => None,
        }
    }

    /// Since when every call has been throttled.
    pub(in crate::layers::limit) fn throttled_since(&self) -> Option<Instant> {
        self.throttled_since
    }

    pub(in crate::layers::limit) fn throttled_for(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.throttled_since.unwrap_or(now))
    }

    pub(in crate::layers::limit) fn per_second(&self, now: Instant) -> Option<f64> {
        match self.open_phase() {
            Phase::Paced(pace) => pace.per_second(&self.cycle, now),
            _ => None,
        }
    }

    /// Whether calls go at a pace that is only guessed, and may soon be many times quicker.
    pub(in crate::layers::limit) fn is_guessing(&self) -> bool {
        matches!(self.open_phase(), Phase::Paced(pace) if pace.is_guess())
    }

    pub(in crate::layers::limit) fn concurrency(&self) -> Option<u32> {
        match self.open_phase() {
            Phase::Capped(cap) => Some(cap.calls),
            _ => None,
        }
    }

    /// The phase, or the one before it while the provider is shut.
    fn open_phase(&self) -> &Phase {
        match &self.phase {
            Phase::Shut(_, before) => &before.phase,
            open => open,
        }
    }

    /// Whether the throttles that wait for their turn to be judged will show the provider to be full
    /// (`a_limit_on_tokens_is_found`).
    fn is_about_to_be_full(&self) -> bool {
        let throttles = self.verdicts.throttles_waiting();
        self.detector.would_be_full_after(throttles)
    }
}

/// What becomes of a call.
impl Pacer {
    /// Lets a call join this many in flight. Returns its size, with which it is then [sent](Self::send),
    /// unless it is [withdrawn](Self::withdraw).
    pub(in crate::layers::limit) fn release(
        &mut self,
        in_flight: u32,
        tokens: f64,
        entrance: Entrance,
        now: Instant,
    ) -> f64 {
        let size = self.sizes.measure(tokens, entrance != Entrance::Retry);
        self.released += 1;
        match &mut self.phase {
            Phase::Paced(pace) if pace.is_outgrown(&self.cycle, now) => {
                self.phase = Phase::Unlimited
            }
            Phase::Paced(pace) => {
                let has_queued = entrance != Entrance::Straight;
                pace.release(self.sizes.turns(size), has_queued, &mut self.cycle, now);
            }
            Phase::Capped(cap) => cap.release(in_flight),
            Phase::Unlimited | Phase::Shut(..) => {}
        }
        size
    }

    pub(in crate::layers::limit) fn withdraw(&mut self) {
        self.released -= 1;
    }

    /// `in_flight` includes this call and those that are released.
    pub(in crate::layers::limit) fn send(
        &mut self,
        in_flight: u32,
        size: f64,
        now: Instant,
    ) -> Sent {
        self.released -= 1;
        self.window.sent(self.verdicts.unjudged() + 1);
        self.verdicts
            .send(in_flight - self.released as u32, size, now)
    }

    /// Notes a call's end, for any reason but a throttle.
    pub(in crate::layers::limit) fn ended(&mut self, sent: Sent, reached_provider: bool) {
        if !reached_provider {
            self.verdicts.record(sent, Verdict::Void);
        } else if self.verdicts.take_if_next(sent) {
            self.learn_from_acceptance(sent);
        } else {
            self.verdicts.record(sent, Verdict::Accepted);
        }
        self.judge(sent.at);
    }

    pub(in crate::layers::limit) fn throttled(&mut self, sent: Sent, throttle: Throttle) -> Advice {
        let now = throttle.came_at;
        let stated_wait = throttle.stated_wait.unwrap_or_default();
        let tries = throttle.tries;
        self.judge(now.min(sent.at + self.verdicts.patience() / 2));
        let nobody_passed_since = self.throttled_since.is_some();
        let will_shut = self.pauses_alone(sent, &throttle);

        // A provider that is quite full throttles every size alike.
        if tries <= 1 && self.pause(now).is_none() && !self.is_about_to_be_full() {
            self.sizes.throttled(sent.size);
        }
        if let Phase::Paced(pace) = &mut self.phase {
            pace.refund(self.sizes.turns(sent.size), &self.cycle, now);
        }
        self.verdicts
            .record(sent, Verdict::Throttled(Box::new(throttle)));
        self.judge(now);

        let is_over_cap = matches!(&self.phase, Phase::Capped(cap) if cap.is_trial(sent));
        if let Some((wait, _)) = self.pause(now) {
            Advice::Queue(wait.max(stated_wait))
        } else if will_shut || self.is_about_to_be_full() || is_over_cap && stated_wait.is_zero() {
            Advice::Queue(stated_wait)
        } else if is_over_cap || nobody_passed_since {
            Advice::BackOffExcused
        } else {
            Advice::BackOff
        }
    }

    /// For how long to hold others back, so that room builds up for a request of `size` times the usual, which small
    /// ones would otherwise starve (`a_large_request_gets_through_a_batch_of_small_ones`).
    pub(in crate::layers::limit) fn time_to_save_up(
        &self,
        size: f64,
        tries: u32,
        tokens_are_short: bool,
        now: Instant,
    ) -> Option<Duration> {
        let has_limit = tokens_are_short
            || matches!(self.phase, Phase::Paced(_))
            || self.sizes.limit_is_on_tokens();
        let has_cause = has_limit && is_large(size) && tries >= MANY_TRIES;
        has_cause.then(|| {
            let turns = size * f64::from(tries - MANY_TRIES).exp2();
            match self.open_phase() {
                Phase::Paced(pace) => pace.time_at_known_rate(turns),
                _ => Pace::guess(&self.cycle, now).time_at_known_rate(turns),
            }
        })
    }

    /// Takes in the verdicts that are due.
    pub(in crate::layers::limit) fn judge(&mut self, now: Instant) {
        while let Some((sent, verdict)) = self.verdicts.pop(now) {
            match verdict {
                Verdict::Accepted => self.learn_from_acceptance(sent),
                Verdict::Throttled(throttle) => self.learn_from_throttle(sent, &throttle),
                Verdict::Void => {}
            }
        }
        if let Phase::Shut(shut, _) = &self.phase
            && now > shut.next_trial + RUN_LAPSES_AFTER
        {
            self.throttled_since = None;
        }
    }
}

/// What it learns.
impl Pacer {
    fn learn_from_acceptance(&mut self, sent: Sent) {
        self.throttled_since = None;
        self.window.accepted();
        self.crowding.accepted(sent);
        if let Phase::Capped(cap) = &mut self.phase {
            cap.accepted(sent);
        }
        match &self.phase {
            Phase::Shut(shut, _) if shut.is_ended_by(sent) => self.reopen(sent.at),
            Phase::Shut(..) => {}
            Phase::Capped(cap) if cap.is_lifted() => self.phase = Phase::Unlimited,
            _ => {
                self.detector.accepted();
                self.sample(false, sent);
            }
        }
        self.cycle.accepted += 1.0;
    }

    fn learn_from_throttle(&mut self, sent: Sent, throttle: &Throttle) {
        let run_began = *self.throttled_since.get_or_insert(throttle.came_at);
        let is_same_call =
            self.last_throttled_call.replace(throttle.call_id) == Some(throttle.call_id);
        let is_record = self.crowding.is_record(sent);
        match &mut self.phase {
            Phase::Shut(shut, _) => {
                shut.throttled(sent, throttle, run_began);
                if shut.reason == Reason::OneThrottle && !is_same_call {
                    shut.reason = Reason::Full;
                }
                if shut.is_trial(sent) && !is_record {
                    self.crowding.forget_throttles();
                } else {
                    self.crowding.throttled(sent);
                }
            }
            _ if !throttle.is_rate_limit => self.shut(Reason::Pause, sent, throttle),
            Phase::Capped(cap) if cap.is_trial(sent) => cap.trial_failed(),
            // A call that is throttled whenever it tops the record of calls in flight gets a cap at once,
            // which costs the other calls little (`the_call_that_is_always_one_too_many_gets_a_slot`).
            Phase::Unlimited if is_record && throttle.tries >= MANY_TRIES => {
                self.phase = Phase::Capped(self.crowding.cap());
            }
            // Repeated throttles of one call say nothing of the target, since the request itself may be at
            // fault.
            _ if is_same_call => {}
            _ => self.weigh_throttle(sent, throttle),
        }
    }

    fn weigh_throttle(&mut self, sent: Sent, throttle: &Throttle) {
        if self.detector.is_calm() {
            self.crowding.forget_throttles();
        }
        self.crowding.throttled(sent);
        if self.detector.throttled() {
            self.shut(Reason::Full, sent, throttle);
        } else if self.pauses_alone(sent, throttle) {
            self.shut(Reason::OneThrottle, sent, throttle);
        }
        self.sample(true, sent);
    }

    /// Counts a call towards the share of stray 429s. Large requests, and calls at a pace just above the
    /// known rate, are left out, since we may well have caused their throttles
    /// (`each_shape_of_limit_is_found`, and the benchmark `goodput`).
    fn sample(&mut self, was_throttled: bool, sent: Sent) {
        let is_near_limit = match self.open_phase() {
            Phase::Paced(pace) => pace.is_near_limit(&self.cycle, sent.at),
            _ => false,
        };
        if !is_near_limit && !is_large(sent.size) {
            self.detector.sample(was_throttled);
        }
    }

    /// Whether this one failure is reason enough to hold the others back.
    fn pauses_alone(&self, sent: Sent, throttle: &Throttle) -> bool {
        let is_credible =
            throttle.tries <= 1 && sent.in_flight <= QUIET && !self.detector.knows_of_strays();
        !throttle.is_rate_limit || throttle.stated_wait.is_some() && is_credible
    }

    fn shut(&mut self, reason: Reason, sent: Sent, throttle: &Throttle) {
        let one_turn = match &self.phase {
            Phase::Paced(pace) => pace.time_for(1.0, &self.cycle, sent.at),
            _ => Duration::ZERO,
        };
        let least_gap = one_turn.max(self.verdicts.patience());
        let last_serial = self.verdicts.last_serial();
        let shut = Shut::new(reason, sent, throttle, last_serial, least_gap);
        let before = Before {
            phase: std::mem::take(&mut self.phase),
            cycle: self.cycle,
        };
        self.phase = Phase::Shut(shut, Box::new(before));
    }

    /// Goes on, since a call which left at `now` has been accepted.
    fn reopen(&mut self, now: Instant) {
        let Phase::Shut(shut, before) = std::mem::take(&mut self.phase) else {
            return;
        };
        if shut.reason == Reason::Full {
            let accepted_since = self.cycle.accepted - before.cycle.accepted;
            self.cycle = Cycle::new(shut.since, accepted_since);
            self.phase = self.phase_after_full(*before, shut.since, now);
        } else {
            self.phase = before.phase;
        }
        if let Phase::Paced(pace) = &mut self.phase {
            pace.restart(&self.cycle, now);
        }
        let per_second = self.per_second(now).unwrap_or(0.0);
        let calls_per_verdict = per_second * self.verdicts.patience().as_secs_f64();
        self.window.restart(calls_per_verdict as usize / 2);
    }

    fn phase_after_full(&mut self, before: Before, full_at: Instant, now: Instant) -> Phase {
        let was_crowded = self.crowding.explains_throttles();
        match before.phase {
            // A burst that meets a rate limit looks like a cap on calls in flight. So a guessed pace is tried
            // before a cap is (`a_limit_on_tokens_is_found`).
            Phase::Paced(mut pace) if pace.is_guess() || !was_crowded => {
                pace.measure(&before.cycle, full_at);
                Phase::Paced(pace)
            }
            _ if was_crowded => Phase::Capped(self.crowding.cap()),
            _ if before.cycle.accepted == 0.0 => Phase::Unlimited,
            _ => {
                // The limit may have fallen, so what was accepted before says no more.
                self.crowding = Crowding::default();
                Phase::Paced(Pace::guess(&before.cycle, now))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::kind::Kind;

    const SECOND: Duration = Duration::from_secs(1);

    fn send(pacer: &mut Pacer, now: Instant) -> Sent {
        assert!(pacer.opening(0, 0).has_come(now));
        pacer.release(0, 0.0, Entrance::Straight, now);
        pacer.send(1, 1.0, now)
    }

    fn throttle(call_id: u64, stated_wait: Option<Duration>, now: Instant) -> Throttle {
        Throttle {
            call_id,
            tries: 1,
            came_at: now,
            stated_wait,
            is_rate_limit: true,
            cause: ModelError::new(Kind::RateLimited, ""),
        }
    }

    #[test]
    fn it_takes_two_different_calls_to_shut_and_one_trial_to_open() {
        let now = Instant::now();
        let mut pacer = Pacer::new(now);
        let advice = [1, 1, 2].map(|call_id| {
            let sent = send(&mut pacer, now);
            pacer.throttled(sent, throttle(call_id, None, now))
        });
        let gap = pacer.verdicts.patience();
        assert_eq!(
            advice,
            [Advice::BackOff, Advice::BackOffExcused, Advice::Queue(gap)]
        );

        let trial = send(&mut pacer, now + gap);
        assert!(!pacer.opening(1, 0).has_come(now + gap));
        pacer.ended(trial, true);
        assert_eq!(pacer.opening(0, 0), Opening::Now);
    }

    #[test]
    fn one_stated_wait_holds_others_back_unless_a_later_call_is_accepted() {
        let now = Instant::now();
        let mut pacer = Pacer::new(now);
        let [first, second] = [(); 2].map(|()| send(&mut pacer, now));
        let stated_wait = Some(9 * SECOND);
        pacer.throttled(first, throttle(1, stated_wait, now));
        assert_eq!(pacer.pause(now).map(|(wait, _)| wait), stated_wait);
        pacer.ended(second, true);
        assert!(pacer.pause(now).is_none());
    }
}
