//! One call's wait for one target, and the three questions that it asks. It does no I/O and reads no clock.
//!
//! 1. **Is the target there?** If it has answered nobody for longer than its p99, it is probed.
//! 2. **Is this attempt stuck?** If the target has answered a request that was sent well after it, and it is well
//!    past the p99, a copy goes to the same target.
//! 3. **Is the deadline near?** When only the time that the next target needs is left, that one starts as a *cover*.
//!    Its answer is held until the last moment, since the better target may still make it.

use std::time::Duration;

use tokio::time::Instant;

use super::responsiveness::{AnswerMode, NEARLY_ALWAYS, PROBE_WAIT, Responsiveness};
use crate::call::alternatives::Alternatives;
use crate::call::state::DEFAULT_TIMEOUT;

/// Nothing is late before this, however quick the target is.
const SHORTEST_LATE: Duration = Duration::from_secs(1);
/// A target that has been quiet for this long is probed, however slow it is.
pub(super) const LONGEST_QUIET: Duration = Duration::from_secs(30);
/// An attempt counts as stuck after `STUCK` times the p99. While copies nearly always win, the p99 itself is
/// enough. If they mostly lose and their allowance is spent, the next constant applies.
const STUCK: f64 = 1.5;
const SURELY_STUCK: u32 = 10;
/// A backup's held answer is given out when one part in this many of the call's time is left. A late attempt
/// is reviewed at the same interval.
const SLICE: u32 = 16;

/// How far the call still counts on the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Trusted,
    /// The next target runs beside it, and that one's answer is held.
    Covered,
    /// The first answer wins.
    Raced,
    /// The first answer wins, and the call would rather go on than stay.
    Silent,
}

#[derive(Debug)]
pub(super) struct Wait {
    pub mode: AnswerMode,
    /// When the call came to this target.
    began: Instant,
    pub standing: Standing,
    /// When each copy was started.
    copies: Vec<Instant>,
    /// The call's deadline, once that is near.
    near_deadline: Option<Instant>,
    /// The deadline is near, and the attempt in flight has had more time than it should need.
    is_overdue: bool,
}

/// A chosen deadline, and what the next target needs of the time until it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deadline {
    pub at: Instant,
    pub alternatives: Alternatives,
}

/// The midpoint of a wait. What was sent after it was sent "well after" the wait began.
fn halfway(since: Instant, now: Instant) -> Option<Instant> {
    Some(since + (now - since) / 2)
}

impl Wait {
    pub(super) fn new(mode: AnswerMode, now: Instant) -> Self {
        Self {
            mode,
            began: now,
            standing: Standing::Trusted,
            copies: Vec::new(),
            near_deadline: None,
            is_overdue: false,
        }
    }

    pub(super) fn began(&self) -> Instant {
        self.began
    }

    pub(super) fn lower_to(&mut self, standing: Standing) {
        self.standing = self.standing.max(standing);
    }

    fn p99(&self, target: &Responsiveness, now: Instant) -> Option<Duration> {
        let usual = target.usual(self.mode, now)?;
        Some(usual.with_margin(usual.p99).max(SHORTEST_LATE))
    }

    /// Whether to probe for an attempt that left at `sent_at`. `has_remedy` is false if a probe could only extend
    /// the attempt's timeout.
    pub(super) fn needs_probe(
        &self,
        target: &Responsiveness,
        sent_at: Instant,
        has_remedy: bool,
        now: Instant,
    ) -> bool {
        let p99 = self.p99(target, now);
        let before_timeout = DEFAULT_TIMEOUT / 2;
        let limit = if target.queues_probes(now) {
            p99.map_or(Duration::MAX, |time| time * SURELY_STUCK)
        } else if has_remedy {
            p99.unwrap_or(LONGEST_QUIET).min(LONGEST_QUIET)
        } else {
            before_timeout
        };
        // A target that has answered one probe is asked ever more seldom.
        let backoff = ((now - sent_at) * 3 / 4).min(before_timeout);
        let quiet = now - sent_at.max(target.answered_at.unwrap_or(sent_at));
        quiet >= limit.max(backoff)
    }

    pub(super) fn is_overtaken(target: &Responsiveness, sent_at: Instant, now: Instant) -> bool {
        target.latest_answered > halfway(sent_at, now)
    }

    /// Whether the attempt that left at `sent_at` is stuck, and so is its latest copy.
    pub(super) fn is_stuck(&self, target: &Responsiveness, sent_at: Instant, now: Instant) -> bool {
        let Some(p99) = self.p99(target, now) else {
            return self.was_lost_in_silence(target, sent_at, now);
        };
        let limit = if target.copies_won >= NEARLY_ALWAYS {
            p99
        } else if target.copies_won > 0.5 || target.copy_allowance >= 1.0 {
            p99.mul_f64(STUCK)
        } else {
            p99 * SURELY_STUCK
        };
        let latest = sent_at.max(self.copies.last().copied().unwrap_or(sent_at));
        now - latest > limit && Self::is_overtaken(target, latest, now)
    }

    /// Where a target's times are not known, no time is too long. But if it answers again after a silence, and has not
    /// merely queued its probes, it has lost them, and most likely the attempt too. Nothing shows that of a copy sent
    /// after the silence, so there is only one.
    fn was_lost_in_silence(&self, target: &Responsiveness, sent_at: Instant, now: Instant) -> bool {
        let has_lost_probes = self.standing == Standing::Silent && !target.queues_probes(now);
        has_lost_probes && self.copies.is_empty() && Self::is_overtaken(target, sent_at, now)
    }

    pub(super) fn is_surely_stuck(
        &self,
        target: &Responsiveness,
        sent_at: Instant,
        now: Instant,
    ) -> bool {
        self.p99(target, now)
            .is_some_and(|p99| now - sent_at > p99 * SURELY_STUCK)
    }

    /// Whether the call would rather have the next target than this one, if it cannot have both.
    pub(super) fn needs_backup(&self) -> bool {
        self.standing == Standing::Silent || self.standing > Standing::Trusted && self.is_overdue
    }

    /// A call may have spent most of its time in a queue, so only the time since `sent_at` counts. A target whose
    /// times are not known gets half of what was left then.
    pub(super) fn mind_attempt(
        &mut self,
        target: &Responsiveness,
        sent_at: Option<Instant>,
        now: Instant,
    ) {
        self.is_overdue = sent_at
            .zip(self.near_deadline)
            .is_some_and(|(sent_at, deadline)| {
                let half = deadline.saturating_duration_since(sent_at) / 2;
                now - sent_at >= self.p99(target, now).unwrap_or(half)
            });
    }

    pub(super) fn start_copy(&mut self, target: &mut Responsiveness, now: Instant) {
        self.copies.push(now);
        target.add_to_allowance(-1.0);
    }

    /// Settles the allowance, from which each copy took one answer's time when it left. That is given back
    /// unless the first attempt won. If it did, a copy that ran for longer is charged for the rest too.
    pub(super) fn settle_copies(&self, target: &mut Responsiveness, is_wasted: bool, now: Instant) {
        let median = target.usual(self.mode, now).map(|usual| usual.median);
        let median = median.unwrap_or_default().max(SHORTEST_LATE);
        for &started in &self.copies {
            let beyond_one = ((now - started).div_duration_f64(median) - 1.0).max(0.0);
            target.add_to_allowance(if is_wasted { -beyond_one } else { 1.0 });
        }
    }

    /// Notes what the target's answer shows of copies and covers.
    pub(super) fn learn_from_answer(&self, target: &mut Responsiveness, is_copys: bool) {
        if !self.copies.is_empty() {
            target.learn_of_copy(is_copys);
        }
        if let Some(deadline) = self.near_deadline {
            target.learn_of_deadline(deadline, true);
        }
    }

    /// Notes that the call has ended without the target's answer.
    pub(super) fn learn_from_loss(&self, target: &mut Responsiveness) {
        if let Some(deadline) = self.near_deadline {
            target.learn_of_deadline(deadline, false);
        }
    }

    fn last_moment(&self, deadline: Deadline) -> Instant {
        deadline.at - deadline.at.saturating_duration_since(self.began) / SLICE
    }

    fn cover_at(&self, deadline: Deadline) -> Instant {
        let time = deadline.at.saturating_duration_since(self.began);
        self.last_moment(deadline) - deadline.alternatives.reserve(time)
    }

    /// Sets the standing by the deadline. Returns whether the target must now show that it is there.
    pub(super) fn mind_deadline(
        &mut self,
        target: &Responsiveness,
        deadline: Deadline,
        now: Instant,
    ) -> bool {
        if now < self.cover_at(deadline) {
            return false;
        }
        let is_quiet = target.answered_at < Some(self.began);
        let is_unusual = self
            .p99(target, now)
            .is_none_or(|p99| now - self.began > p99);
        if is_quiet || is_unusual || !target.meets_deadlines(now) {
            self.lower_to(Standing::Covered);
        }
        if self.standing == Standing::Covered && now >= self.last_moment(deadline) {
            self.lower_to(Standing::Raced);
        }
        let was_near = self.near_deadline.replace(deadline.at).is_some();
        is_quiet && !was_near && !target.queues_probes(now)
    }

    /// Whether an attempt has had so much time that it is the target's fault if the call goes without its answer.
    pub(super) fn is_at_fault(
        &self,
        target: &Responsiveness,
        sent_at: Instant,
        call_started: Instant,
        now: Instant,
    ) -> bool {
        let had_time = match target.usual(self.mode, now) {
            Some(usual) => now - sent_at > usual.median,
            None => Some(sent_at) < halfway(call_started, now),
        };
        self.standing == Standing::Silent || self.near_deadline.is_some() && had_time
    }

    /// When to ask again. The answers also depend on other calls, so a late attempt keeps asking.
    pub(super) fn next_review(
        &self,
        target: &Responsiveness,
        sent_at: Option<Instant>,
        deadline: Option<Deadline>,
        now: Instant,
    ) -> Option<Instant> {
        let p95 = target.usual(self.mode, now).map(|usual| usual.p95);
        let on_time = p95
            .unwrap_or(PROBE_WAIT)
            .clamp(SHORTEST_LATE, LONGEST_QUIET);
        let regular = sent_at.map(|sent_at| {
            let gap = ((now - sent_at) / SLICE).clamp(SHORTEST_LATE / 4, PROBE_WAIT);
            (sent_at + on_time).max(now + gap)
        });
        let times = [
            regular,
            target.silent_at(),
            deadline.map(|deadline| self.cover_at(deadline)),
            deadline.map(|deadline| self.last_moment(deadline)),
        ];
        times.into_iter().flatten().filter(|&at| at > now).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// A target that has answered 100 requests in 2 s each, the last of them at `now`.
    fn quick(now: Instant) -> Responsiveness {
        let mut target = Responsiveness::default();
        for _ in 0..100 {
            target.call_came(now);
            target.answered(AnswerMode::Whole, now - 2 * SECOND, now);
        }
        target
    }

    #[test]
    fn a_late_attempt_is_stuck_only_once_a_later_request_is_answered() {
        let start = Instant::now() + 2 * SECOND;
        let mut target = quick(start);
        let wait = Wait::new(AnswerMode::Whole, start);
        let now = start + 4 * SECOND;
        assert!(wait.needs_probe(&target, start, true, now));
        assert!(!wait.is_stuck(&target, start, now));

        target.probe_answered(start + 3 * SECOND, true, now);
        assert!(!wait.needs_probe(&target, start, true, now));
        assert!(wait.is_stuck(&target, start, now));
    }

    #[test]
    fn a_cover_starts_when_the_next_target_needs_to_and_wins_at_the_last_moment() {
        let start = Instant::now();
        let deadline = Deadline {
            at: start + 16 * SECOND,
            alternatives: Alternatives::default().next_needs(Some(3 * SECOND)),
        };
        let mut wait = Wait::new(AnswerMode::Whole, start);
        let standings = [11, 12, 14, 15].map(|seconds| {
            wait.mind_deadline(
                &Responsiveness::default(),
                deadline,
                start + seconds * SECOND,
            );
            wait.standing
        });
        let expected = [
            Standing::Trusted,
            Standing::Covered,
            Standing::Covered,
            Standing::Raced,
        ];
        assert_eq!(standings, expected);
    }
}
