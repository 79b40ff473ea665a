//! When an unanswered attempt is in doubt, so that a backup should start beside it. It reads no clock.
//!
//! A slow answer and a hang look alike, and a race can be billed twice. So lateness alone is no cause. An
//! attempt is *late* past its target's p95 for such requests, and *overdue* past twice its slowest answer
//! or four times that p95. There is doubt when:
//!
//! 1. the attempt is late, and the target is silent: several attempts are late, and it has answered none
//!    since;
//! 2. it is overdue, and so are far more of the target's attempts than a p95 allows;
//! 3. it has taken twice as long as any answer, and one like it has lately timed out;
//! 4. it has taken far longer than any answer, and the target has answered nothing sent after it, unless
//!    that has lately been a false alarm;
//! 5. the target has never answered such a request, and another attempt has waited even longer; or
//! 6. the call's [deadline](super::deadline) leaves the backup only just enough time.

use std::time::Duration;

use tokio::time::Instant;

use super::class::{CLASSES, Class};
use super::silence::Silence;
use crate::types::latencies::{Latencies, Usual};

/// With fewer answers than this, what a target usually takes is not known.
const ANSWERS_TO_KNOW: usize = 3;
/// Added to each limit, so that a quick target's hiccup is no cause.
const GRACE: Duration = Duration::from_secs(1);
/// A target may have become slower and not silent. So a call with no deadline waits for this share of the
/// silence so far, up to a limit, and an answer that ends a long silence starts the learning afresh.
const SILENCE_DIVISOR: u32 = 16;
const LONGEST_WAIT_IN_SILENCE: Duration = Duration::from_secs(45);
const LONG_SILENCE: Duration = Duration::from_secs(60);
/// A CUSUM score: an overdue attempt adds one, and a timely answer takes this much off. So it rises while
/// more than one attempt in six is overdue.
const TIMELY_ANSWER: f64 = 0.2;
/// From this score on, what the target usually takes is no longer trusted with a deadline.
const UNRELIABLE_SCORE: f64 = 2.0;
const DOUBTFUL_SCORE: f64 = 5.0;
const HIGHEST_SCORE: f64 = 12.0;
/// After a call has missed its deadline, the target is not trusted with one for this many calls. Many more would
/// let one straggler drive all calls from a target that needs most of their time.
const CALLS_AFTER_A_MISS: u32 = 5;
/// For how long a timeout shows that this target hangs, and a false alarm that it only straggles.
const MEMORY: Duration = Duration::from_secs(30 * 60);
/// One attempt alone shows silence after this many times the slowest answer, and at least this long.
const ALONE_FACTOR: u32 = 4;
const SHORTEST_ALONE: Duration = Duration::from_secs(30);
/// The wait for a target that is not known to have answered such a request.
const UNKNOWN_LIMIT: Duration = Duration::from_secs(120);

/// What one target's attempts have shown.
#[derive(Debug, Default)]
pub(super) struct Responsiveness {
    latencies: [Latencies; CLASSES],
    silence: Silence,
    overdue_score: f64,
    calls_until_trusted: u32,
    timed_out_at: Option<Instant>,
    /// Whether rule 4 has raised doubt since the last answer, and when that last proved to be one straggler.
    has_lone_doubt: bool,
    false_alarm_at: Option<Instant>,
    has_witness: bool,
}

/// One request that waits for its answer.
#[derive(Debug)]
pub(super) struct Waiting {
    pub class: Class,
    pub sent_at: Instant,
    standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    OnTime,
    Late,
    Overdue,
    /// It is left to run, to show how long an unknown target takes. Otherwise a slow one would lose every race.
    Witness,
}

impl Waiting {
    pub(super) fn new(class: Class, sent_at: Instant) -> Self {
        Self {
            class,
            sent_at,

            standing: Standing::OnTime,
        }
    }

    pub(super) fn is_late(&self) -> bool {
        self.standing > Standing::OnTime
    }
}

impl Responsiveness {
    pub(super) fn usual(&self, class: Class, now: Instant) -> Option<Usual> {
        self.latencies[class.index()].usual(now)
    }

    pub(super) fn known(&self, class: Class, now: Instant) -> Option<Usual> {
        self.usual(class, now)
            .filter(|usual| usual.answers >= ANSWERS_TO_KNOW)
    }

    /// The figures of each class that has any.
    pub(super) fn usuals(&self, now: Instant) -> impl Iterator<Item = Usual> {
        self.latencies
            .iter()
            .filter_map(move |latencies| latencies.usual(now))
    }

    pub(super) fn answered(&mut self, request: &Waiting, now: Instant) {
        let latencies = &mut self.latencies[request.class.index()];
        if let Some(length) = self.silence.length(now) {
            // The attempts that went unanswered were the silence's, and that is over.
            self.overdue_score = 0.0;
            if length >= LONG_SILENCE && request.is_late() {
                *latencies = Latencies::default();
            }
        }
        latencies.add(now - request.sent_at, now);
        if std::mem::take(&mut self.has_lone_doubt) && self.silence.is_one_request() {
            self.false_alarm_at = Some(now);
        }
        self.silence.answered(request.sent_at, now);
        if request.standing < Standing::Overdue {
            self.overdue_score = (self.overdue_score - TIMELY_ANSWER).max(0.0);
        }
    }

    pub(super) fn timed_out(&mut self, request: &Waiting, now: Instant) {
        if request.standing == Standing::Overdue {
            self.timed_out_at = Some(now);
        }
    }

    /// Notes that a request was given up, after a lost race or at its deadline. If it was late, it might have
    /// become overdue.
    pub(super) fn given_up(&mut self, request: &Waiting, now: Instant) {
        let is_known = self.known(request.class, now).is_some();
        if is_known && request.standing < Standing::Overdue && !self.is_on_time(request, now) {
            self.count_overdue();
        }
    }

    pub(super) fn count_call(&mut self) {
        self.calls_until_trusted = self.calls_until_trusted.saturating_sub(1);
    }

    /// Notes that a call ran out of time here, although a backup might have served it.
    pub(super) fn missed_deadline(&mut self) {
        self.calls_until_trusted = CALLS_AFTER_A_MISS;
    }

    pub(super) fn has_been_missing_deadlines(&self) -> bool {
        self.calls_until_trusted > 0
    }

    /// Notes that a request no longer waits, for whatever reason.
    pub(super) fn left(&mut self, request: &Waiting) {
        self.has_witness &= request.standing != Standing::Witness;
    }

    /// Whether a request is within what this target usually takes, so that losing a race is not its fault.
    pub(super) fn is_on_time(&self, request: &Waiting, now: Instant) -> bool {
        let usual = self
            .known(request.class, now)
            .filter(|_| self.is_reliable(now));
        usual.is_some_and(|usual| now < request.sent_at + usual.p95)
    }

    /// When a request becomes late. Until then, only a deadline can put it in doubt.
    pub(super) fn late_at(&self, request: &Waiting, now: Instant) -> Instant {
        let p95 = self.known(request.class, now).map(|usual| usual.p95);
        request.sent_at + p95.unwrap_or_default().max(GRACE)
    }

    /// Counts a request's lateness against the target, and says whether rules 1 to 5 put it in doubt.
    pub(super) fn review(
        &mut self,
        request: &mut Waiting,
        has_deadline: bool,
        now: Instant,
    ) -> bool {
        if now < self.late_at(request, now) {
            return false;
        }
        let waited = now - request.sent_at;
        let is_passed_over = self.silence.has_passed_over(request.sent_at);
        let Some(usual) = self.known(request.class, now) else {
            return !is_passed_over && self.review_unknown(request, now);
        };
        let is_overdue = waited > 2 * usual.slowest.min(2 * usual.p95) + GRACE;
        self.count(request, is_overdue, now);

        let is_recent = |time: Option<Instant>| time.is_some_and(|time| now < time + MEMORY);
        let has_outwaited = |silence: Duration| {
            has_deadline || waited >= LONGEST_WAIT_IN_SILENCE.min(silence / SILENCE_DIVISOR)
        };
        if let Some(silence) = self.silence.length(now) {
            return has_outwaited(silence);
        }
        let is_one_of_many = is_overdue && self.overdue_score >= DOUBTFUL_SCORE;
        let is_like_a_timeout = is_recent(self.timed_out_at) && waited > 2 * usual.slowest + GRACE;
        let is_silent_alone = !is_passed_over
            && !is_recent(self.false_alarm_at)
            && waited > SHORTEST_ALONE.max(ALONE_FACTOR * usual.slowest);
        self.has_lone_doubt |= is_silent_alone;
        is_one_of_many || is_like_a_timeout || is_silent_alone
    }

    fn count(&mut self, request: &mut Waiting, is_overdue: bool, now: Instant) {
        if request.standing < Standing::Late {
            request.standing = Standing::Late;
            self.silence.became_late(request.sent_at, now);
        }
        if request.standing < Standing::Overdue && is_overdue {
            request.standing = Standing::Overdue;
            self.count_overdue();
        }
    }

    fn count_overdue(&mut self) {
        self.overdue_score = (self.overdue_score + 1.0).min(HIGHEST_SCORE);
    }

    /// Whether its recent attempts have been answered in its usual time.
    pub(super) fn is_reliable(&self, now: Instant) -> bool {
        !self.is_silent(now)
            && self.overdue_score < UNRELIABLE_SCORE
            && !self.has_been_missing_deadlines()
    }

    fn review_unknown(&mut self, request: &mut Waiting, now: Instant) -> bool {
        let waited = now - request.sent_at;
        let limit = if self.is_silent(now) {
            SHORTEST_ALONE
        } else {
            UNKNOWN_LIMIT
        };
        if waited < limit || request.standing == Standing::Witness {
            return false;
        }
        if !self.has_witness && waited >= UNKNOWN_LIMIT {
            self.has_witness = true;
            request.standing = Standing::Witness;
            return false;
        }
        true
    }

    pub(super) fn is_silent(&self, now: Instant) -> bool {
        self.silence.length(now).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// A target that has answered 20 requests, all sent at `start`, in this time.
    fn taking(time: Duration, start: Instant) -> Responsiveness {
        let mut target = Responsiveness::default();
        (0..20).for_each(|_| target.answered(&Waiting::new(Class::default(), start), start + time));
        target
    }

    #[test]
    fn it_takes_four_late_requests_to_show_silence_and_one_answer_to_end_it() {
        let start = Instant::now();
        let mut target = taking(2 * SECOND, start);
        let request = || Waiting::new(Class::default(), start + SECOND);
        let now = start + 4 * SECOND;
        let doubts = [(); 4].map(|()| target.review(&mut request(), false, now));
        assert_eq!(doubts, [false, false, false, true]);
        target.answered(&request(), now);
        assert!(!target.review(&mut request(), false, now + SECOND));
    }

    #[test]
    fn the_first_request_to_outwait_an_unknown_target_is_left_to_run() {
        let start = Instant::now();
        let mut target = Responsiveness::default();
        let [mut first, mut second] = [(); 2].map(|()| Waiting::new(Class::default(), start));
        let now = start + UNKNOWN_LIMIT;
        assert!(!target.review(&mut first, false, now) && target.review(&mut second, false, now));
        target.left(&first);
        assert!(!target.review(&mut second, false, now));
    }
}
