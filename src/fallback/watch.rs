//! Watches one visit's requests: times them for their target's record, and wakes the call when one is in doubt.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Instant;

use super::class::Class;
use super::deadline::Deadline;
use super::doubt::Waiting;
use super::record::{RacePermit, Record};
use crate::call::alternatives::Alternatives;
use crate::call::attempt::AttemptHandle;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::time::Alarm;

/// Doubt also depends on other calls. So a late request is reviewed again after this share of its time.
const REVIEW_DIVISOR: u32 = 8;
const SHORTEST_REVIEW_GAP: Duration = Duration::from_millis(20);
const LONGEST_REVIEW_GAP: Duration = Duration::from_secs(5);

pub(super) struct Watch {
    record: Arc<Record>,
    class: Class,
    since: Instant,
    /// The latest request, from its first review on.
    request: Option<Waiting>,
    next_review: Instant,
    alarm: Alarm,
    /// The call's deadline, if a backup might have met it and none was started.
    unaided_until: Option<Instant>,
    has_result: bool,
}

/// Where a visit could go on to.
#[derive(Clone, Copy)]
pub(super) struct Backup<'a> {
    pub record: &'a Record,
    pub alternatives: Alternatives,
}

pub(super) enum Remedy {
    Race(RacePermit),
    /// The allowance has no race left, and the target has lately been failing to answer in time. The call
    /// stops waiting for it while the next one can still meet the deadline.
    Leave,
}

impl Watch {
    pub(super) fn new(record: Arc<Record>, class: Class) -> Box<Self> {
        let mut state = record.state.lock();
        state.waiting += 1;
        state.allowance.count_call();
        state.responsiveness.count_call();
        drop(state);
        let now = Instant::now();
        Box::new(Self {
            record,
            class,
            since: now,
            request: None,
            next_review: now,
            alarm: Alarm::default(),
            unaided_until: None,
            has_result: false,
        })
    }

    /// Ready once the request in flight is in doubt, and something can be done about it.
    pub(super) fn poll_doubt(
        &mut self,
        attempt: &AttemptHandle,
        backup: Backup<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<Remedy> {
        // Whatever sends the next request wakes this task first.
        let Some(sent_at) = attempt.in_flight_since() else {
            return Poll::Pending;
        };
        if !self.follow(sent_at) {
            ready!(self.alarm.poll_at(self.next_review, cx));
        }
        loop {
            let deadline = attempt.call().chosen_deadline();
            if let Some(remedy) = self.review(deadline, backup) {
                self.unaided_until = None;
                return Poll::Ready(remedy);
            }
            ready!(self.alarm.poll_at(self.next_review, cx));
        }
    }

    /// Turns to the request that left at this time. Returns whether it is a new one.
    fn follow(&mut self, sent_at: Instant) -> bool {
        if self
            .request
            .as_ref()
            .is_some_and(|request| request.sent_at == sent_at)
        {
            return false;
        }
        if let Some(earlier) = self.request.replace(Waiting::new(self.class, sent_at)) {
            self.record.state.lock().responsiveness.left(&earlier);
        }
        true
    }

    /// Says what to do about the request, if anything, and sets the time of the next review.
    fn review(&mut self, deadline: Option<Instant>, backup: Backup<'_>) -> Option<Remedy> {
        let now = Instant::now();
        let deadline = deadline.map(|until| Deadline {
            from: self.since,
            until,
            alternatives: backup.alternatives,
            backup: backup
                .record
                .state
                .lock()
                .responsiveness
                .known(self.class, now),
        });
        let request = self
            .request
            .as_mut()
            .expect("a request is followed before its review");
        let mut state = self.record.state.lock();
        let target = &mut state.responsiveness;
        let is_in_doubt = target.review(request, deadline.is_some(), now);
        let is_reliable = target.is_reliable(now);
        let misses_deadlines = target.has_been_missing_deadlines();
        let is_silent = target.is_silent(now);
        let usual = target.known(self.class, now);
        let late_at = target.late_at(request, now);
        let are_backups_losing = state.allowance.are_backups_losing();
        drop(state);

        if let Some(deadline) =
            deadline.filter(|deadline| deadline.backup.is_none() || deadline.backup_has_time(now))
        {
            self.unaided_until = Some(deadline.until);
        }
        let last_moment =
            deadline.and_then(|deadline| deadline.doubt_at(request.sent_at, usual, is_reliable));
        let soon = now + review_gap(request, deadline, now);
        self.next_review = match last_moment {
            Some(at) if at > now => late_at.max(soon).min(at),
            Some(_) => soon,
            None => late_at.max(soon),
        };

        let is_last_moment = last_moment.is_some_and(|at| at <= now);
        let is_hopeless = deadline.is_some_and(|deadline| deadline.is_hopeless(now));
        if is_hopeless || !is_in_doubt && !is_last_moment {
            return None;
        }
        // Such a call cannot wait to see how other races go.
        let is_urgent = is_last_moment && is_silent;
        if let Some(permit) = self.record.try_race(request, is_urgent) {
            return Some(Remedy::Race(permit));
        }
        let is_backup_safer = !is_reliable
            && (misses_deadlines || !are_backups_losing)
            && deadline.is_some_and(|deadline| deadline.backup_has_time(now))
            && backup.record.is_answering(now);
        (is_last_moment && is_backup_safer).then_some(Remedy::Leave)
    }

    pub(super) fn answered(mut self, attempt: &AttemptHandle) {
        if let Some(sent_at) = attempt.last_sent_at() {
            self.follow(sent_at);
        }
        if let Some(request) = self.request.as_ref().filter(|_| !attempt.is_discounted()) {
            self.record.answered(request, Instant::now());
        }
        self.has_result = true;
    }

    pub(super) fn failed(mut self, error: &ModelError) {
        let is_timeout = error.kind() == Kind::Timeout && !error.is_refusal();
        let mut state = self.record.state.lock();
        state.last_good_answer = None;
        if let Some(request) = self.request.as_ref().filter(|_| is_timeout) {
            state.responsiveness.timed_out(request, Instant::now());
        }
        drop(state);
        self.has_result = true;
    }

    /// Whether the request has so far taken no longer than its target usually does.
    pub(super) fn is_on_time(&self) -> bool {
        let target = &self.record.state.lock().responsiveness;
        self.request
            .as_ref()
            .is_none_or(|request| target.is_on_time(request, Instant::now()))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut state = self.record.state.lock();
        state.waiting -= 1;
        if let Some(request) = &self.request {
            state.responsiveness.left(request);
        }
        if self.has_result {
            return;
        }
        let now = Instant::now();
        let usual = state.responsiveness.usual(self.class, now);
        if usual.is_none_or(|usual| now > self.since + usual.p95) {
            state.last_good_answer = None;
        }
        if let Some(request) = &self.request {
            state.responsiveness.given_up(request, now);
        }
        if self.unaided_until.is_some_and(|deadline| now >= deadline) {
            state.responsiveness.missed_deadline();
            state.allowance.count_miss();
        }
    }
}

fn review_gap(request: &Waiting, deadline: Option<Deadline>, now: Instant) -> Duration {
    let waited = now - request.sent_at;
    let time_left = deadline.map(|deadline| deadline.until.saturating_duration_since(now));
    let scale = time_left.map_or(waited, |left| waited.min(left / 4));
    (scale / REVIEW_DIVISOR).clamp(SHORTEST_REVIEW_GAP, LONGEST_REVIEW_GAP)
}
