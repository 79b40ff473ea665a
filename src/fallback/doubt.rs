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
//! 4. it has taken far longer than any answer, and the target has answered nothing sent after it;
//! 5. the target has never answered such a request, and another attempt has waited even longer; or
//! 6. the call's deadline leaves the backup only just enough time.

use std::time::Duration;

use tokio::time::Instant;

use super::class::{CLASSES, Class};
use crate::call::alternatives::Alternatives;
use crate::types::latencies::{Latencies, Usual};

/// With fewer answers than this, what a target usually takes is not known.
const ANSWERS_TO_KNOW: usize = 3;
/// Added to each limit, so that a quick target's hiccup is no cause.
const GRACE: Duration = Duration::from_secs(1);
const LATE_FOR_SILENCE: u32 = 4;
/// A CUSUM score: an overdue attempt adds one, and a timely answer takes this much off. So it rises while
/// more than one attempt in six is overdue.
const TIMELY_ANSWER: f64 = 0.2;
/// From this score on, what the target usually takes is no longer trusted with a deadline.
const UNRELIABLE_SCORE: f64 = 2.0;
const DOUBTFUL_SCORE: f64 = 5.0;
const HIGHEST_SCORE: f64 = 12.0;
/// For how long a timeout shows that this target hangs.
const TIMEOUT_MEMORY: Duration = Duration::from_secs(30 * 60);
/// One attempt alone shows silence after this many times the slowest answer, and at least this long.
const ALONE_FACTOR: u32 = 4;
const SHORTEST_ALONE: Duration = Duration::from_secs(30);
/// The wait for a target that is not known to have answered such a request.
const UNKNOWN_LIMIT: Duration = Duration::from_secs(120);

/// What one target's attempts have shown.
#[derive(Debug, Default)]
pub(super) struct Responsiveness {
    latencies: [Latencies; CLASSES],
    /// When the latest request was sent that it has answered.
    last_answered: Option<Instant>,
    /// The attempts sent after that one which have become late.
    late_since_answer: u32,
    overdue_score: f64,
    timed_out_at: Option<Instant>,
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

/// The time that a call has for its target and the next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deadline {
    /// When it came to this target.
    pub from: Instant,
    pub until: Instant,
    pub alternatives: Alternatives,
    /// What the next target usually takes.
    pub backup: Option<Usual>,
}

impl Deadline {
    /// Whether it is too late for the backup to have a fair chance.
    pub(super) fn is_hopeless(&self, now: Instant) -> bool {
        let least_time = self
            .backup
            .map_or((self.until - self.from) / 16, |usual| usual.median / 2);
        now + least_time >= self.until
    }

    pub(super) fn backup_has_time(&self, now: Instant) -> bool {
        self.backup
            .is_some_and(|usual| now + usual.p95 < self.until)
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

    pub(super) fn answered(&mut self, request: &Waiting, now: Instant) {
        self.latencies[request.class.index()].add(now - request.sent_at, now);
        self.last_answered = self.last_answered.max(Some(request.sent_at));
        if self.is_silent() {
            // The attempts that went unanswered were the silence's, and that is over.
            self.overdue_score = 0.0;
        }
        self.late_since_answer = 0;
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

    /// Notes that a request no longer waits, for whatever reason.
    pub(super) fn left(&mut self, request: &Waiting) {
        self.has_witness &= request.standing != Standing::Witness;
    }

    /// Whether a request is within what this target usually takes, so that losing a race is not its fault.
    pub(super) fn is_on_time(&self, request: &Waiting, now: Instant) -> bool {
        let usual = self
            .known(request.class, now)
            .filter(|_| self.is_reliable());
        usual.is_some_and(|usual| now < request.sent_at + usual.p95)
    }

    /// When a request becomes late. Until then, only a deadline can put it in doubt.
    pub(super) fn late_at(&self, request: &Waiting, now: Instant) -> Instant {
        let p95 = self.known(request.class, now).map(|usual| usual.p95);
        request.sent_at + p95.unwrap_or_default().max(GRACE)
    }

    /// Counts a request's lateness against the target, and says whether rules 1 to 5 put it in doubt.
    pub(super) fn review(&mut self, request: &mut Waiting, now: Instant) -> bool {
        if now < self.late_at(request, now) {
            return false;
        }
        let waited = now - request.sent_at;
        let is_passed_over = self.last_answered > Some(request.sent_at);
        let Some(usual) = self.known(request.class, now) else {
            return !is_passed_over && self.review_unknown(request, waited);
        };
        let is_overdue = waited > 2 * usual.slowest.min(2 * usual.p95) + GRACE;
        self.count(request, is_overdue);

        let has_timed_out = self
            .timed_out_at
            .is_some_and(|at| now < at + TIMEOUT_MEMORY);
        self.is_silent()
            || is_overdue && self.overdue_score >= DOUBTFUL_SCORE
            || has_timed_out && waited > 2 * usual.slowest + GRACE
            || !is_passed_over && waited > SHORTEST_ALONE.max(ALONE_FACTOR * usual.slowest)
    }

    fn count(&mut self, request: &mut Waiting, is_overdue: bool) {
        if request.standing < Standing::Late {
            request.standing = Standing::Late;
            self.late_since_answer += u32::from(self.last_answered < Some(request.sent_at));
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
    pub(super) fn is_reliable(&self) -> bool {
        !self.is_silent() && self.overdue_score < UNRELIABLE_SCORE
    }

    fn review_unknown(&mut self, request: &mut Waiting, waited: Duration) -> bool {
        let limit = if self.is_silent() {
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

    fn is_silent(&self) -> bool {
        self.late_since_answer >= LATE_FOR_SILENCE
    }

    /// When rule 6 puts a request in doubt, if it does.
    pub(super) fn doubt_by_deadline(
        &self,
        request: &Waiting,
        deadline: Deadline,
        now: Instant,
    ) -> Option<Instant> {
        let own = self.known(request.class, now);
        let time = deadline.until.saturating_duration_since(deadline.from);
        // A backup that has never answered is taken to be like this target.
        let backup_takes = deadline
            .backup
            .or(own)
            .map_or(Duration::ZERO, |usual| usual.median);
        let for_slow_backup = (backup_takes * 5 / 4).min(time * 7 / 8);
        let last_moment = deadline.until - deadline.alternatives.reserve(time).max(for_slow_backup);

        // A target that usually answers in time gets as long as that takes.
        let expected_by = own
            .map(|usual| request.sent_at + usual.slowest.min(usual.p95 * 5 / 4))
            .filter(|&by| last_moment < by && by < deadline.until && self.is_reliable());
        match expected_by {
            Some(by) => (by + backup_takes < deadline.until).then_some(by),
            None => Some(last_moment),
        }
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
        let doubts = [(); 4].map(|()| target.review(&mut request(), now));
        assert_eq!(doubts, [false, false, false, true]);
        target.answered(&request(), now);
        assert!(!target.review(&mut request(), now + SECOND));
    }

    #[test]
    fn the_first_request_to_outwait_an_unknown_target_is_left_to_run() {
        let start = Instant::now();
        let mut target = Responsiveness::default();
        let [mut first, mut second] = [(); 2].map(|()| Waiting::new(Class::default(), start));
        let now = start + UNKNOWN_LIMIT;
        assert!(!target.review(&mut first, now) && target.review(&mut second, now));
        target.left(&first);
        assert!(!target.review(&mut second, now));
    }

    #[test]
    fn a_deadline_gives_half_to_an_unknown_backup_unless_the_target_needs_it() {
        let start = Instant::now();
        let deadline = Deadline {
            from: start,
            until: start + 8 * SECOND,
            alternatives: Alternatives::default(),
            backup: None,
        };
        let doubt_after = |target: Responsiveness| {
            let at =
                target.doubt_by_deadline(&Waiting::new(Class::default(), start), deadline, start);
            at.map(|at| (at - start).as_secs())
        };
        assert_eq!(doubt_after(Responsiveness::default()), Some(4));
        assert_eq!(
            [2, 6, 9].map(|time| doubt_after(taking(time * SECOND, start))),
            [Some(4), None, Some(1)]
        );
    }
}
