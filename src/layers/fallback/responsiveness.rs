//! What all calls have learned of how one target answers. It does no I/O and reads no clock.
//!
//! A slow answer and a hang look alike, so we ask the target: once it has been quiet for too long, it is sent a
//! probe. If nobody gets an answer within [`PROBE_WAIT`] of that, it is *silent* until somebody does.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::order::Load;
use crate::util::latencies::{Latencies, MEMORY, Usual};

pub(super) const PROBE_WAIT: Duration = Duration::from_secs(5);
/// Copies that lose may waste this share of the time that is spent on answers.
const COPY_SHARE: f64 = 0.05;
const MOST_COPIES_SAVED: f64 = 50.0;
pub(super) const NEARLY_ALWAYS: f64 = 0.95;
/// The weight of the latest case in a running share.
const LEARNING_RATE: f64 = 0.2;

pub(super) type Record = Arc<Mutex<Responsiveness>>;

/// A stream's first token comes far sooner than a whole answer, so their times are kept apart.
#[derive(Clone, Copy, Debug)]
pub(super) enum AnswerMode {
    Whole,
    Stream,
}

#[derive(Debug, Default)]
pub(super) struct Responsiveness {
    latencies: [Latencies; 2],
    /// The calls that wait for it, in a queue or for an answer.
    waiting: u32,
    /// When it last answered anyone.
    pub answered_at: Option<Instant>,
    /// Of the requests that it has answered, when the latest was sent.
    pub latest_answered: Option<Instant>,
    probing: Option<Probing>,
    /// When the last round of probes began.
    probed_at: Option<Instant>,
    /// When it last turned out to have kept a probe waiting behind another request.
    queued_probe_at: Option<Instant>,
    /// In attempts of the usual length.
    pub copy_allowance: f64,
    /// Running shares: of the copies that won, and of the attempts near a deadline that met it.
    pub copies_won: f64,
    deadlines_met: f64,
    /// Until this time the share of deadlines met is too high, since we learn of a met deadline sooner than
    /// of a missed one.
    unproven_until: Option<Instant>,
}

/// A round of probes, which lasts until anyone is answered.
#[derive(Clone, Copy, Debug)]
struct Probing {
    /// `None` while the first waits for a limit or a budget.
    first_sent: Option<Instant>,
    /// When a call last came for the target.
    wanted_at: Instant,
}

/// Names one round of probes, by when it began.
pub(super) type Round = Instant;

impl Responsiveness {
    pub(super) fn usual(&self, mode: AnswerMode, now: Instant) -> Option<Usual> {
        self.latencies[mode as usize].usual(now)
    }

    /// The median of whichever mode it has answered most.
    pub(super) fn median(&self, now: Instant) -> Option<Duration> {
        let usuals = self.latencies.iter().filter_map(|times| times.usual(now));
        let commonest = usuals.max_by_key(|usual| usual.answers)?;
        Some(commonest.median)
    }

    pub(super) fn load(&self, mode: AnswerMode, now: Instant) -> Load {
        Load {
            latency: self.usual(mode, now).map(|usual| usual.median),
            waiting: self.waiting,
        }
    }

    pub(super) fn call_came(&mut self, now: Instant) {
        self.waiting += 1;
        self.add_to_allowance(COPY_SHARE);
        if let Some(probing) = &mut self.probing {
            probing.wanted_at = now;
        }
    }

    pub(super) fn call_left(&mut self) {
        self.waiting -= 1;
    }

    pub(super) fn add_to_allowance(&mut self, copies: f64) {
        self.copy_allowance = (self.copy_allowance + copies).min(MOST_COPIES_SAVED);
    }

    pub(super) fn learn_of_copy(&mut self, has_won: bool) {
        self.copies_won += LEARNING_RATE * (f64::from(has_won) - self.copies_won);
    }

    pub(super) fn learn_of_deadline(&mut self, deadline: Instant, was_met: bool) {
        if self.deadlines_met < NEARLY_ALWAYS {
            self.unproven_until = Some(deadline);
        }
        self.deadlines_met += LEARNING_RATE * (f64::from(was_met) - self.deadlines_met);
    }

    /// Whether its attempts nearly always meet a deadline that is near.
    pub(super) fn meets_deadlines(&self, now: Instant) -> bool {
        self.deadlines_met >= NEARLY_ALWAYS && self.unproven_until < Some(now)
    }

    pub(super) fn answered(&mut self, mode: AnswerMode, sent_at: Instant, now: Instant) {
        self.latencies[mode as usize].add(now - sent_at, now);
        let first_probe = self.probing.and_then(|probing| probing.first_sent);
        let was_ahead_of_probe = first_probe.is_some_and(|probe| sent_at <= probe);
        self.heard(was_ahead_of_probe, now);
        self.latest_answered = self.latest_answered.max(Some(sent_at));
    }

    /// `is_generated` is false for a list of models, which does not wait in line with requests.
    pub(super) fn probe_answered(&mut self, sent_at: Instant, is_generated: bool, now: Instant) {
        self.heard(now > sent_at + PROBE_WAIT, now);
        if is_generated {
            self.latest_answered = self.latest_answered.max(Some(sent_at));
        }
    }

    /// Notes an answer. If its request had waited through a silence, the target was only busy, as a server
    /// with one slot is.
    fn heard(&mut self, has_waited_through: bool, now: Instant) {
        if has_waited_through && self.is_silent(now) {
            self.queued_probe_at = Some(now);
        }
        self.answered_at = Some(now);
        self.probing = None;
    }

    /// Whether it has lately kept a probe waiting, so that its silence says little.
    pub(super) fn queues_probes(&self, now: Instant) -> bool {
        self.queued_probe_at.is_some_and(|at| now < at + MEMORY)
    }

    /// When it is silent, unless it answers before. `None` if no probe is out.
    pub(super) fn silent_at(&self) -> Option<Instant> {
        Some(self.probing?.first_sent? + PROBE_WAIT)
    }

    pub(super) fn is_silent(&self, now: Instant) -> bool {
        self.silent_at().is_some_and(|at| now >= at)
    }

    /// Begins a round of probes, unless one is under way or has only just begun and failed.
    pub(super) fn begin_probing(&mut self, now: Instant) -> Option<Round> {
        let has_just_failed = self
            .probed_at
            .is_some_and(|at| self.answered_at < Some(at) && now < at + PROBE_WAIT);
        if self.probing.is_some() || has_just_failed {
            return None;
        }
        self.probing = Some(Probing {
            first_sent: None,
            wanted_at: now,
        });
        self.probed_at = Some(now);
        self.probed_at
    }

    fn probing_in(&mut self, round: Round) -> Option<&mut Probing> {
        let is_current = self.probed_at == Some(round);
        self.probing.as_mut().filter(|_| is_current)
    }

    pub(super) fn probe_left(&mut self, round: Round, sent_at: Instant) {
        if let Some(probing) = self.probing_in(round) {
            probing.first_sent.get_or_insert(sent_at);
        }
    }

    /// Whether the round is still under way, and calls still come for the target.
    pub(super) fn is_worth_probing(&mut self, round: Round, now: Instant) -> bool {
        let has_callers = self.waiting > 0;
        self.probing_in(round)
            .is_some_and(|probing| has_callers || now < probing.wanted_at + MEMORY)
    }

    /// With no probe out, nothing shows the target to be silent.
    pub(super) fn end_probing(&mut self, round: Round) {
        if self.probing_in(round).is_some() {
            self.probing = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn silent_since(start: Instant) -> Responsiveness {
        let mut target = Responsiveness::default();
        let round = target.begin_probing(start).unwrap();
        target.probe_left(round, start);
        target
    }

    #[test]
    fn silence_counts_from_when_the_probe_left() {
        let start = Instant::now();
        let mut target = Responsiveness::default();
        let round = target.begin_probing(start).unwrap();
        assert!(!target.is_silent(start + 10 * PROBE_WAIT));
        target.probe_left(round, start + 10 * PROBE_WAIT);
        assert_eq!(target.silent_at(), Some(start + 11 * PROBE_WAIT));
    }

    #[test]
    fn only_an_answer_that_waited_through_the_silence_shows_a_queue() {
        let start = Instant::now();
        let end = start + 4 * PROBE_WAIT;
        for (sent_at, queues) in [(start, true), (end, false)] {
            let mut target = silent_since(start);
            target.probe_answered(sent_at, true, end);
            assert!(!target.is_silent(end));
            assert_eq!(target.queues_probes(end), queues);
        }
    }
}
