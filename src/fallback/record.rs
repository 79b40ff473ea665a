//! What Fallback knows of one target, from all the calls that visit it.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::allowance::{Outcome, RaceAllowance};
use super::class::{CLASSES, Class};
use super::doubt::{Responsiveness, Waiting};
use super::order::Load;

/// The time that a target needs is its p95 and this share more. Few answers say little of the p95, so
/// they add a further share, which is divided by their number.
const MARGIN: f64 = 0.25;
const MARGIN_FOR_FEW: f64 = 4.0;
/// The quickest answers come first. So the slowest is believed once answers have come for this many times as long.
const SPAN_FACTOR: u32 = 2;
/// For how long an answer shows that a target is there.
const ANSWER_MEMORY: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Record {
    pub state: Mutex<State>,
    /// For each class, in milliseconds, or 0 if unknown. Every call reads its backup's, so they take no lock.
    time_needed: [AtomicU32; CLASSES],
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub responsiveness: Responsiveness,
    pub allowance: RaceAllowance,
    /// The calls that wait for it, in a queue or for an answer.
    pub waiting: u32,
    /// When it last answered, unless a visit has failed or been late since.
    pub last_good_answer: Option<Instant>,
}

impl Record {
    /// The time in which it nearly always answers.
    #[inline]
    pub(super) fn time_needed(&self, class: Class) -> Option<Duration> {
        let millis = self.time_needed[class.index()].load(Relaxed);
        (millis > 0).then(|| Duration::from_millis(millis.into()))
    }

    /// An old answer counts for one call at a time. If the target has failed since, that call finds out.
    pub(super) fn is_answering(&self, now: Instant) -> bool {
        let state = self.state.lock();
        state
            .last_good_answer
            .is_some_and(|at| now < at + ANSWER_MEMORY || state.waiting == 0)
    }

    pub(super) fn load(&self, class: Class) -> Load {
        let state = self.state.lock();
        let usual = state.responsiveness.known(class, Instant::now());
        Load {
            latency: usual.map(|usual| usual.median),
            waiting: state.waiting,
        }
    }

    /// The median for the class of requests that it has answered most.
    pub(super) fn usual_latency(&self) -> Option<Duration> {
        let state = self.state.lock();
        let commonest = state
            .responsiveness
            .usuals(Instant::now())
            .max_by_key(|usual| usual.answers);
        commonest.map(|usual| usual.median)
    }

    pub(super) fn answered(&self, request: &Waiting, now: Instant) {
        let mut state = self.state.lock();
        state.responsiveness.answered(request, now);
        state.allowance.target_answered();
        state.last_good_answer = Some(now);
        let usual = state.responsiveness.usual(request.class, now);
        if let Some(usual) = usual.filter(|usual| usual.span >= SPAN_FACTOR * usual.slowest) {
            let needed = usual
                .p95
                .mul_f64(1.0 + MARGIN + MARGIN_FOR_FEW / usual.answers as f64);
            let millis = u32::try_from(needed.as_millis()).unwrap_or(u32::MAX);
            self.time_needed[request.class.index()].store(millis.max(1), Relaxed);
        }
    }

    /// Leave to race this target, if its allowance has room.
    pub(super) fn try_race(
        self: &Arc<Self>,
        request: &Waiting,
        is_urgent: bool,
    ) -> Option<RacePermit> {
        let allowance = &mut self.state.lock().allowance;
        allowance.try_start(is_urgent).then(|| RacePermit {
            record: self.clone(),
            is_win_luck: request.is_late() && !allowance.are_backups_losing(),
            outcome: Outcome::Undecided,
        })
    }
}

/// Settles a race with its target's allowance when it is dropped.
pub(super) struct RacePermit {
    record: Arc<Record>,
    /// Whether a win of the late attempt would say nothing of its target. Where most such races are lost, the
    /// few answers that come hide how long the others would have taken.
    pub is_win_luck: bool,
    pub outcome: Outcome,
}

impl Drop for RacePermit {
    fn drop(&mut self) {
        self.record.state.lock().allowance.end(self.outcome);
    }
}
