//! Decides from a provider's 429s when the next call may go.
//!
//! A lone 429 holds back only its own call. When several calls agree that the provider is full, either a
//! [`Cap`] on calls in flight explains that, or the door shuts until a probe is accepted. Calls then go at
//! the [`Pace`] that the provider was last seen to accept.

use std::time::Duration;

use tokio::time::Instant;

use super::cap::Cap;
use super::detector::Detector;
use super::door::{Grounds, ShutDoor};
use super::pace::{Cycle, Pace};
use super::sizes::{Sizes, is_large};
use super::verdicts::{Sent, Throttle, Verdict, Verdicts};
use super::window::Window;
use crate::limit::opening::Opening;
use crate::types::bucket::{Bucket, Rate};
use crate::types::error::ModelError;

/// A provider that is shut for longer than this had an outage, which says nothing of its rate.
const OUTAGE: Duration = Duration::from_secs(150);
/// One 429 that states a wait is believed, though it may be a stray, at most twice in ten minutes.
const LONE_WAITS: Rate = Rate::refilling(2.0, 1.0 / 300.0);
/// With more calls in flight than this, it is not: the next call will soon tell.
const QUIET: u32 = 8;
/// A call that was always one too many for this many 429s in a row, or twice as many in all, sets a cap.
const TRIES_TO_BE_CROWDED_OUT: u32 = 3;
/// Once calls agree that a provider which states waits is full, one 429 is enough for this many more times.
const UNCONFIRMED_ALARMS: u32 = 8;
/// After this many tries, a 429 may be the request's own fault, and is never enough alone.
const CREDIBLE_TRIES: u32 = 2;

/// What a throttled call should do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::limit) enum Advice {
    /// Others pass, so it may be the request's fault. It backs off by itself, and the attempt counts.
    BackOff,
    /// Nobody passes. It waits about this long in the queue, and the attempt does not count.
    Queue(Duration),
    /// It went above the cap, nobody has passed since the last 429, or 429s are common. It backs off by
    /// itself, and the attempt does not count.
    Probe,
}

/// How a call came to be let go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::limit) enum Entrance {
    /// It found room, and nobody waiting.
    Straight,
    /// It waited in the queue for its first try, or for a later one.
    Queued,
    Retry,
}

#[derive(Debug)]
pub(in crate::limit) struct Pacer {
    verdicts: Verdicts,
    detector: Detector,
    cap: Cap,
    pace: Pace,
    sizes: Sizes,
    /// `None` while the door is open. With it, the cycle that ended when it shut.
    shut: Option<(ShutDoor, Option<Cycle>)>,
    window: Window,
    /// Calls that may go and have not yet left.
    released: usize,
    /// When the first 429 since the last accepted call came.
    throttled_since: Option<Instant>,
    last_throttled_call: Option<u64>,
    lone_waits: Bucket,
    unconfirmed_alarms_left: u32,
}

impl Pacer {
    pub(in crate::limit) fn new(now: Instant) -> Self {
        Self {
            verdicts: Verdicts::default(),
            detector: Detector::default(),
            cap: Cap::default(),
            pace: Pace::default(),
            sizes: Sizes::default(),
            shut: None,
            window: Window::default(),
            released: 0,
            throttled_since: None,
            last_throttled_call: None,
            lone_waits: Bucket::full(LONE_WAITS, now),
            unconfirmed_alarms_left: 0,
        }
    }
}

/// What the queue asks.
impl Pacer {
    /// When a call may join this many in flight.
    #[inline]
    pub(in crate::limit) fn opening(&self, in_flight: u32) -> Opening {
        let unjudged = self.verdicts.unjudged() + self.released;
        let after_next_verdict = || {
            self.verdicts
                .next_due()
                .map_or(Opening::WhenACallEnds, Opening::At)
        };
        match self.door() {
            Some(_) if unjudged > 0 => after_next_verdict(),
            Some(door) => Opening::At(door.next_probe),
            None if self.window.is_full(unjudged) || self.is_about_to_be_full() => {
                after_next_verdict()
            }
            None => self.cap.opening(in_flight).max(self.pace.opening()),
        }
    }

    /// When the passing of time may next settle a verdict.
    pub(in crate::limit) fn next_verdict(&self) -> Option<Instant> {
        self.verdicts
            .next_due()
            .filter(|_| self.verdicts.throttles_waiting() > 0 || self.cap.calls().is_some())
    }

    /// The least wait while the door is shut, and the failure that shut it.
    pub(in crate::limit) fn pause(&self, now: Instant) -> Option<(Duration, &ModelError)> {
        self.door().map(|door| (door.wait(now), &door.cause))
    }

    /// For how long every call has been throttled.
    pub(in crate::limit) fn throttled_for(&self, now: Instant) -> Duration {
        self.throttled_since
            .map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }

    pub(in crate::limit) fn per_second(&self, now: Instant) -> Option<f64> {
        self.pace
            .per_second(now)
            .filter(|_| self.cap.calls().is_none())
    }

    pub(in crate::limit) fn concurrency(&self) -> Option<u32> {
        self.cap.calls()
    }

    fn door(&self) -> Option<&ShutDoor> {
        self.shut.as_ref().map(|(door, _)| door)
    }

    fn is_about_to_be_full(&self) -> bool {
        self.detector
            .would_be_full_after(self.verdicts.throttles_waiting())
    }
}

/// What becomes of a call.
impl Pacer {
    /// Lets a call join this many in flight. Returns its size, with which it is then [sent](Self::send),
    /// unless it is [withdrawn](Self::withdraw).
    #[inline]
    pub(in crate::limit) fn release(
        &mut self,
        in_flight: u32,
        tokens: f64,
        entry: Entrance,
        now: Instant,
    ) -> f64 {
        let size = self.sizes.measure(tokens, entry != Entrance::Retry);
        self.released += 1;
        if self.shut.is_none() {
            match self.cap.calls() {
                Some(_) => self.cap.release(in_flight, now),
                None => self
                    .pace
                    .release(self.sizes.turns(size), entry != Entrance::Straight, now),
            }
        }
        size
    }

    pub(in crate::limit) fn withdraw(&mut self) {
        self.released -= 1;
    }

    /// `in_flight` includes this call and those that are released.
    #[inline]
    pub(in crate::limit) fn send(&mut self, in_flight: u32, size: f64, now: Instant) -> Sent {
        self.released -= 1;
        self.window.sent(self.verdicts.unjudged() + 1);
        self.verdicts
            .send(in_flight - self.released as u32, size, now)
    }

    /// Notes a call's end, for any reason but a throttle.
    #[inline]
    pub(in crate::limit) fn ended(&mut self, sent: Sent, reached_provider: bool) {
        if !reached_provider {
            self.verdicts.record(sent, Verdict::Void);
        } else if self.verdicts.take_if_next(sent) {
            self.learn_from_acceptance(sent);
        } else {
            self.verdicts.record(sent, Verdict::Accepted);
        }
        self.judge(sent.at);
    }

    pub(in crate::limit) fn throttled(&mut self, sent: Sent, throttle: Throttle) -> Advice {
        let now = throttle.came_at;
        let tries = throttle.tries;
        let stated_wait = throttle.stated_wait.unwrap_or_default();
        self.judge(now.min(sent.at + self.verdicts.patience() / 2));
        let nobody_passed_since = self.throttled_since.is_some();
        let was_capped = self.cap.is_exceeded_by(sent.in_flight);
        let will_shut = self.speaks_alone(sent, &throttle) || self.is_as_good_as_agreed(&throttle);

        // A provider that is quite full throttles every size alike.
        if tries <= 1 && self.shut.is_none() && !self.is_about_to_be_full() {
            self.sizes.throttled(sent.size);
        }
        self.pace.refund(self.sizes.turns(sent.size), now);
        self.verdicts
            .record(sent, Verdict::Throttled(Box::new(throttle)));
        self.judge(now);

        // Where many calls are throttled, it takes twice as many 429s to show a request's own fault.
        let is_bad_luck = self.detector.strays_are_common() && tries.is_multiple_of(2);
        let is_over_cap = was_capped || self.cap.is_exceeded_by(sent.in_flight);
        if let Some(door) = self.door() {
            Advice::Queue(door.wait(now).max(stated_wait))
        } else if will_shut || self.is_about_to_be_full() || is_over_cap && stated_wait.is_zero() {
            Advice::Queue(stated_wait)
        } else if is_over_cap || nobody_passed_since || is_bad_luck {
            Advice::Probe
        } else {
            Advice::BackOff
        }
    }

    /// Holds others back so that room builds up for a request of `size` times the usual, which small ones
    /// would otherwise starve. Returns for how long, unless the request or the provider gives no cause.
    pub(in crate::limit) fn save_up_for(
        &mut self,
        size: f64,
        attempts: u32,
        now: Instant,
    ) -> Option<Duration> {
        let has_cause = is_large(size) && attempts > 1 && self.sizes.limit_is_on_tokens();
        has_cause.then(|| {
            let turns = size * f64::from(attempts - 2).exp2();
            self.pace.skip(turns, now) - now
        })
    }

    /// Takes in the verdicts that are due.
    #[inline]
    pub(in crate::limit) fn judge(&mut self, now: Instant) {
        while let Some((sent, verdict)) = self.verdicts.pop(now) {
            match verdict {
                Verdict::Accepted => self.learn_from_acceptance(sent),
                Verdict::Throttled(throttle) => self.learn_from_throttle(sent, &throttle),
                Verdict::Void => {}
            }
        }
    }
}

/// What it learns.
impl Pacer {
    fn learn_from_acceptance(&mut self, sent: Sent) {
        self.throttled_since = None;
        self.window.accepted();
        match self.door() {
            None => {
                self.detector.accepted();
                self.sample(false, sent);
            }
            Some(door) if door.is_probe(sent) => self.reopen(sent.at),
            Some(door) if door.grounds == Grounds::OneStatedWait => self.shut = None,
            Some(_) => {}
        }
        self.cap.accepted(sent);
        self.pace.accepted(sent.at);
    }

    fn learn_from_throttle(&mut self, sent: Sent, throttle: &Throttle) {
        self.throttled_since.get_or_insert(throttle.came_at);
        let is_same_call =
            self.last_throttled_call.replace(throttle.call_id) == Some(throttle.call_id);
        if let Some((door, _)) = &mut self.shut {
            door.throttled(sent, throttle);
            if door.grounds == Grounds::OneStatedWait && !is_same_call {
                door.grounds = Grounds::Agreed;
                self.note_agreement(throttle);
            }
            return;
        }
        if !throttle.is_rate_limit {
            return self.shut_door(Grounds::Pause, sent, throttle);
        }
        // A failed trial shows only what the cap expects.
        if self.cap.is_exceeded_by(sent.in_flight) {
            if is_same_call {
                self.cap.space_out_trials();
            }
            return;
        }
        // With a caller or two too many, the same ones get all the 429s. A cap costs the others little.
        let tries_needed = TRIES_TO_BE_CROWDED_OUT * if is_same_call { 1 } else { 2 };
        if throttle.tries >= tries_needed && self.cap.is_record(sent) {
            return self.cap.guess(throttle.came_at);
        }
        // Otherwise one request never speaks for the target, however often it is throttled.
        if is_same_call {
            return;
        }
        self.cap.throttled(sent, self.detector.is_calm());
        if self.shows_provider_full(sent, throttle) {
            self.provider_is_full(sent, throttle);
        } else if self.speaks_alone(sent, throttle) {
            self.lone_waits.add(-1.0);
            self.shut_door(Grounds::OneStatedWait, sent, throttle);
        }
    }

    fn shows_provider_full(&mut self, sent: Sent, throttle: &Throttle) -> bool {
        if self.is_as_good_as_agreed(throttle) {
            // Strays do not pick out large requests.
            let may_be_stray = self.sample(true, sent) && !self.sizes.limit_is_on_tokens();
            let spent = if may_be_stray { 2 } else { 1 };
            self.unconfirmed_alarms_left = self.unconfirmed_alarms_left.saturating_sub(spent);
            return true;
        }
        let is_agreed = self.detector.throttled();
        self.sample(true, sent);
        if is_agreed {
            self.note_agreement(throttle);
        }
        is_agreed
    }

    /// Sets a cap if that explains it, and otherwise shuts the door.
    fn provider_is_full(&mut self, sent: Sent, throttle: &Throttle) {
        if self.sizes.limit_is_on_tokens() {
            self.cap.start_over();
        }
        if self.cap.explains_full(throttle.came_at) {
            if throttle.stated_wait.is_some() {
                self.shut_door(Grounds::Pause, sent, throttle);
            }
        } else {
            self.shut_door(Grounds::Agreed, sent, throttle);
        }
    }

    fn note_agreement(&mut self, throttle: &Throttle) {
        self.unconfirmed_alarms_left = if throttle.stated_wait.is_some() {
            UNCONFIRMED_ALARMS
        } else {
            0
        };
    }

    /// Each confirmation wastes a call, which a provider that has lately meant its 429s is spared.
    fn is_as_good_as_agreed(&self, throttle: &Throttle) -> bool {
        let has_record = self.unconfirmed_alarms_left > 0
            && (self.sizes.limit_is_on_tokens() || !self.detector.knows_of_strays());
        let is_credible = has_record || self.sizes.limit_is_surely_on_tokens();
        is_credible && throttle.tries <= CREDIBLE_TRIES && throttle.stated_wait.is_some()
    }

    /// A 429 for a large request, or at a pace just above the known rate, may well be ours, so such calls say
    /// nothing of strays. Returns whether this one does.
    #[inline]
    fn sample(&mut self, was_throttled: bool, sent: Sent) -> bool {
        let is_within_limit =
            self.cap.calls().is_some() || !self.pace.is_just_above_known_rate(sent.at);
        let should_have_room = is_within_limit && !is_large(sent.size);
        if should_have_room {
            self.detector.sample(was_throttled);
        }
        should_have_room
    }

    /// Whether this one failure is reason enough to shut the door.
    fn speaks_alone(&mut self, sent: Sent, throttle: &Throttle) -> bool {
        self.lone_waits.refill(throttle.came_at);
        let is_trusted =
            throttle.tries <= 1 && sent.in_flight <= QUIET && self.lone_waits.level >= 1.0;
        !throttle.is_rate_limit || throttle.stated_wait.is_some() && is_trusted
    }

    fn shut_door(&mut self, grounds: Grounds, sent: Sent, throttle: &Throttle) {
        let least_gap = self.pace.gap(sent.at);
        let door = ShutDoor::new(
            grounds,
            sent,
            throttle,
            self.verdicts.last_serial(),
            least_gap,
        );
        self.shut = Some((door, self.pace.cycle()));
    }

    fn reopen(&mut self, probed_at: Instant) {
        let Some((door, cycle)) = self.shut.take() else {
            return;
        };
        if probed_at > door.since + OUTAGE {
            self.pace.forget();
        } else if door.grounds == Grounds::Agreed {
            self.pace.end_cycle(cycle, door.since, probed_at);
            self.cap.start_over();
        }
        let in_patience =
            self.pace.per_second(probed_at).unwrap_or(0.0) * self.verdicts.patience().as_secs_f64();
        self.window.restart(in_patience as usize / 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::kind::Kind;

    const SECOND: Duration = Duration::from_secs(1);

    fn send(pacer: &mut Pacer, now: Instant) -> Sent {
        assert!(pacer.opening(0).has_come(now));
        pacer.release(0, 0.0, Entrance::Straight, now);
        pacer.send(1, 1.0, now)
    }

    fn throttle(
        pacer: &mut Pacer,
        call_id: u64,
        stated_wait: Option<Duration>,
        now: Instant,
    ) -> Advice {
        let sent = send(pacer, now);
        let cause = ModelError::new(Kind::RateLimited, "");
        pacer.throttled(
            sent,
            Throttle {
                call_id,
                tries: 1,
                came_at: now,
                stated_wait,
                is_rate_limit: true,
                cause,
            },
        )
    }

    #[test]
    fn it_takes_two_different_calls_to_shut_the_door_and_one_probe_to_open_it() {
        let now = Instant::now();
        let mut pacer = Pacer::new(now);
        let advice = [1, 1, 1, 2].map(|call_id| throttle(&mut pacer, call_id, None, now));
        let gap = SECOND / 4;
        assert_eq!(
            advice,
            [
                Advice::BackOff,
                Advice::Probe,
                Advice::Probe,
                Advice::Queue(gap)
            ]
        );

        let probe = send(&mut pacer, now + gap);
        assert!(!pacer.opening(1).has_come(now + gap));
        pacer.ended(probe, true);
        assert_eq!(pacer.opening(0), Opening::Now);
    }

    #[test]
    fn one_stated_wait_shuts_the_door_unless_a_later_call_is_accepted() {
        let now = Instant::now();
        let mut pacer = Pacer::new(now);
        let [first, second] = [(); 2].map(|()| send(&mut pacer, now));
        let cause = ModelError::new(Kind::RateLimited, "");
        let stated_wait = Some(9 * SECOND);
        pacer.throttled(
            first,
            Throttle {
                call_id: 1,
                tries: 1,
                came_at: now,
                stated_wait,
                is_rate_limit: true,
                cause,
            },
        );
        assert_eq!(pacer.pause(now).map(|(wait, _)| wait), stated_wait);
        pacer.ended(second, true);
        assert!(pacer.pause(now).is_none());
    }
}
