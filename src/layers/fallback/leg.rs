//! One target's part in a call: its attempt, any copies of that, and the wait for them.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::time::Instant;
use tower::{BoxError, Service};

use super::plan::Visit;
use super::responsiveness::Record;
use super::wait::{Standing, Wait};
use crate::call::attempt::AttemptHandle;
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::view::Repeat;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::kind::Kind;
use crate::util::time::rounded;

pub(super) struct Leg<S: Service<ModelRequest<P>>, P> {
    pub visit: Visit,
    pub record: Record,
    pub wait: Wait,
    /// Whether the record counts it among the calls that wait for the target.
    is_waiting: bool,
    /// How the request for this target may be repeated, once that has been asked.
    pub repeat: Option<Repeat>,
    /// Oldest first. Empty until the visit may start, and once it has its answer.
    attempts: Vec<InFlight<S, P>>,
    /// The first attempt's failure, while its copies go on.
    failure: Option<ModelError>,
    /// When the oldest attempt's request left. `None` in a queue and between retries.
    pub sent_at: Option<Instant>,
    /// Whether any request of its own has left.
    pub has_left: bool,
    /// Whether it goes on to the next target if this one is silent before its request has left.
    pub may_skip: bool,
    /// Whether a layer below keeps its newest attempt waiting, as a budget does for room.
    pub is_parked: bool,
    /// Whether it has given up an attempt to make room for a copy.
    has_made_room: bool,
    pub next_review: Option<Instant>,
    /// An answer that is held while a better target may still give one.
    pub answer: Option<S::Response>,
}

struct InFlight<S: Service<ModelRequest<P>>, P> {
    future: Pin<Box<Forward<S, P>>>,
    is_copy: bool,
}

/// What has become of a leg.
pub(super) enum LegEvent {
    Answered,
    Failed(ModelError),
    /// Its request has left, or has come back to be retried.
    Moved,
    /// Its newest attempt has been parked, or is so no longer.
    Parked,
}

/// Has the plan come back to a silent target if no other answers.
pub(super) fn until_probed(error: ModelError) -> ModelError {
    error.with_resume(Resume::AfterProbe(None)).postponed(true)
}

pub(super) fn skipped_for_silence() -> ModelError {
    let message = "the target does not answer probes";
    until_probed(ModelError::refusal(Kind::Timeout, "target_silent", message))
}

impl<S: Service<ModelRequest<P>>, P> Leg<S, P> {
    pub(super) fn new(visit: Visit, record: Record, wait: Wait) -> Self {
        Self {
            visit,
            record,
            wait,
            is_waiting: false,
            repeat: None,
            attempts: Vec::new(),
            failure: None,
            sent_at: None,
            has_left: false,
            may_skip: false,
            is_parked: false,
            has_made_room: false,
            next_review: visit.not_before,
            answer: None,
        }
    }

    /// Comes to the target, and says whether that is silent.
    pub(super) fn arrive(&mut self, now: Instant) -> bool {
        self.is_waiting = true;
        let mut target = self.record.lock();
        target.call_came(now);
        target.is_silent(now)
    }

    pub(super) fn has_started(&self) -> bool {
        !self.attempts.is_empty() || self.answer.is_some()
    }

    pub(super) fn wants_backup(&self) -> bool {
        self.answer.is_none() && self.wait.standing > Standing::Trusted
    }

    pub(super) fn add_attempt(&mut self, future: Forward<S, P>) {
        self.attempts.push(InFlight {
            future: Box::pin(future),
            is_copy: self.has_started(),
        });
    }

    fn oldest(&self) -> Option<&AttemptHandle> {
        Some(self.attempts.first()?.future.attempt())
    }

    /// An answer that only just meets the deadline is no sign of health.
    pub(super) fn discount(&self) {
        for attempt in &self.attempts {
            attempt.future.attempt().discount();
        }
    }

    /// Gives up a stuck attempt whose copy waits for the room that it holds. A long answer looks the same, so that is
    /// done only once.
    pub(super) fn make_room_for_copy(&mut self) {
        if self.is_parked && self.attempts.len() > 1 && !self.has_made_room {
            self.has_made_room = true;
            self.attempts.remove(0);
        }
    }

    /// The refusal for an attempt that has been parked for so long that its target has fallen silent.
    fn skip_if_silent(&mut self) -> Option<ModelError> {
        let has_waited = self.may_skip && self.is_parked && self.sent_at.is_none();
        if !has_waited || !self.record.lock().is_silent(Instant::now()) {
            return None;
        }
        let refusal = self.oldest()?.fail(skipped_for_silence());
        self.attempts.clear();
        Some(refusal)
    }

    /// Gives up on the target. If that is its fault, the result is a timeout.
    pub(super) fn give_up(&mut self, now: Instant) -> Option<ModelError> {
        let attempt = self.oldest()?;
        let sent_at = attempt.in_flight_since()?;
        let mut target = self.record.lock();
        self.wait.learn_from_loss(&mut target);
        let call_started = attempt.call().started();
        if !self.wait.is_at_fault(&target, sent_at, call_started, now) {
            return None;
        }
        drop(target);
        let (rule, cause) = match self.wait.standing {
            Standing::Silent => ("timeout.silent", "and none to a probe"),
            _ => ("timeout.deadline", "when the call could wait no longer"),
        };
        let message = format!("no answer after {}, {cause}", rounded(now - sent_at));
        let error = attempt.fail(ModelError::new(Kind::Timeout, message).with_rule(rule));
        // A silent target's circuit is left closed. Probes tell when the silence is over, and an open circuit
        // would only delay the return.
        if self.wait.standing != Standing::Silent {
            attempt.abandon(error.clone());
        }
        self.attempts.clear();
        Some(error)
    }
}

impl<S, P> Leg<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>>,
{
    /// The leg fails when its last attempt does, or when its first fails in a way that `is_final`.
    pub(super) fn poll(
        &mut self,
        is_final: impl Fn(&ModelError) -> bool,
        cx: &mut Context<'_>,
    ) -> Poll<LegEvent> {
        if let Some(refusal) = self.skip_if_silent() {
            return Poll::Ready(LegEvent::Failed(refusal));
        }
        let mut position = 0;
        while let Some(attempt) = self.attempts.get_mut(position) {
            match attempt.future.as_mut().poll(cx) {
                Poll::Pending => position += 1,
                Poll::Ready(Ok(response)) => {
                    self.take_answer(position, response);
                    return Poll::Ready(LegEvent::Answered);
                }
                Poll::Ready(Err(error)) => {
                    let is_copy = self.attempts.remove(position).is_copy;
                    if self.attempts.is_empty() || !is_copy && is_final(&error) {
                        return Poll::Ready(LegEvent::Failed(self.failure.take().unwrap_or(error)));
                    }
                    if !is_copy {
                        self.failure = Some(error);
                    }
                }
            }
        }
        let sent_at = self.oldest().and_then(AttemptHandle::in_flight_since);
        if std::mem::replace(&mut self.sent_at, sent_at) != sent_at {
            return Poll::Ready(LegEvent::Moved);
        }
        let newest = self.attempts.last().map(|newest| newest.future.attempt());
        let is_parked = newest.is_some_and(|it| it.is_parked() && it.in_flight_since().is_none());
        if std::mem::replace(&mut self.is_parked, is_parked) != is_parked {
            return Poll::Ready(LegEvent::Parked);
        }
        Poll::Pending
    }

    fn take_answer(&mut self, position: usize, response: S::Response) {
        let now = Instant::now();
        let InFlight { future, is_copy } = self.attempts.swap_remove(position);
        let sent_at = future.attempt().last_sent_at();
        let mut target = self.record.lock();
        // An answer that a layer has made by itself says nothing of the target.
        if let Some(sent_at) = sent_at {
            target.answered(self.wait.mode, sent_at, now);
        }
        self.wait.learn_from_answer(&mut target, is_copy);
        self.wait.settle_copies(&mut target, !is_copy, now);
        target.call_left();
        self.is_waiting = false;
        drop(target);
        self.attempts.clear();
        self.next_review = None;
        self.answer = Some(response);
    }
}

impl<S: Service<ModelRequest<P>>, P> Drop for Leg<S, P> {
    fn drop(&mut self) {
        if self.is_waiting {
            self.record.lock().call_left();
        }
    }
}
