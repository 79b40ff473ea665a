//! Makes attempts, and waits between them.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower::{BoxError, Service};

use super::policy::{NextAttempt, Reason, Retries, Situation};
use super::shared::{RETRIES_SPENT, Shared};
use crate::call::alternatives::MAX_STATED_WAIT;
use crate::call::event::Event;
use crate::call::extensions::{NewConnection, NoRetries};
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::state::Call;
use crate::types::attempt::Action;
use crate::types::error::ModelError;
use crate::types::facts::{Resume, Stage};
use crate::types::kind::Kind;
use crate::types::target::Target;
use crate::util::time::{Alarm, later};

pin_project! {
    /// The future of [`Retry`](super::Retry).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S: Service<ModelRequest<P>>, P> {
        #[pin]
        state: State<S, P>,
        inner: S,
        shared: Arc<Shared>,
        // Boxed, because it holds the request and every layer above moves this future.
        tries: Box<Tries<P>>,
        // The target whose allowance has paid for the attempt under way.
        paid_by: Option<Target>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<S: Service<ModelRequest<P>>, P> {
        Called { #[pin] future: Forward<S, P> },
        Waiting { until: Instant, alarm: Alarm },
    }
}

impl<S, P> ResponseFuture<S, P>
where
    S: Service<ModelRequest<P>, Error: Into<BoxError>> + Clone,
    P: Clone + 'static,
{
    pub(super) fn new(mut inner: S, shared: Arc<Shared>, mut request: ModelRequest<P>) -> Self {
        request.attempt();
        let tries = Tries::new(request.clone());
        // A call that Fallback brings back to a target in an outage is a retry too.
        let is_return = request
            .alternatives()
            .is_some_and(|it| !it.outage().is_zero());
        if !is_return {
            shared.record_request(request.target());
        }
        let is_charged = is_return && shared.retries_per_request.is_some();
        let charged_for = is_charged.then_some(Kind::Overloaded);
        let (future, paid_by) = send(&mut inner, request, charged_for, &shared);
        Self {
            state: State::Called { future },
            inner,
            shared,
            tries,
            paid_by,
        }
    }
}

/// Makes an attempt. A retry that is `charged_for` a kind of failure is refused if the allowance cannot pay for it.
fn send<S, P: 'static>(
    inner: &mut S,
    request: ModelRequest<P>,
    charged_for: Option<Kind>,
    shared: &Shared,
) -> (Forward<S, P>, Option<Target>)
where
    S: Service<ModelRequest<P>, Error: Into<BoxError>> + Clone,
{
    let Some(kind) = charged_for else {
        return (Forward::new(inner, request), None);
    };
    let target = request.target().clone();
    match shared.pay(&target, kind) {
        Ok(()) => (Forward::new(inner, request), Some(target)),
        Err(refusal) => (Forward::refused(request, refusal), None),
    }
}

impl<S, P> Future for ResponseFuture<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>> + Clone,
    P: Clone + 'static,
{
    type Output = Result<S::Response, ModelError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            match this.state.as_mut().project() {
                StateProjection::Called { mut future } => match ready!(future.as_mut().poll(cx)) {
                    Ok(response) => {
                        this.tries.record_outcome(this.shared, true);
                        if let Some(target) = this.paid_by {
                            this.shared.reward(target);
                        }
                        return Poll::Ready(Ok(response));
                    }
                    Err(error) => {
                        if let Some(target) = this.paid_by.take().filter(|_| error.is_refusal()) {
                            this.shared.refund(&target);
                        }
                        let sent_at = future.attempt().last_sent_at();
                        let until = this.tries.plan_retry(error, sent_at, this.shared)?;
                        this.state.set(State::Waiting {
                            until,
                            alarm: Alarm::default(),
                        });
                    }
                },
                StateProjection::Waiting { until, alarm } => {
                    if *until > Instant::now() {
                        ready!(alarm.poll_at(*until, cx));
                    }
                    let (future, paid_by) = send(
                        this.inner,
                        this.tries.next_request(),
                        this.tries.charged_for,
                        this.shared,
                    );
                    *this.paid_by = paid_by;
                    this.state.set(State::Called { future });
                }
            }
        }
    }
}

impl<S: Service<ModelRequest<P>>, P> fmt::Debug for ResponseFuture<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

/// One call's tries at this target.
struct Tries<P> {
    request: ModelRequest<P>,
    first_failed_at: Option<Instant>,
    /// Delays that were due and skipped, which still count as time gone by.
    skipped: Duration,
    retries: Retries,
    /// The provider's last failure, which explains more than a refusal after it.
    last_failure: Option<ModelError>,
    /// The kind of that failure, if its retry must be paid for.
    charged_for: Option<Kind>,
}

impl<P: Clone + 'static> Tries<P> {
    fn new(request: ModelRequest<P>) -> Box<Self> {
        Box::new(Self {
            request,
            first_failed_at: None,
            skipped: Duration::ZERO,
            retries: Retries::default(),
            last_failure: None,
            charged_for: None,
        })
    }

    /// When to try again, or else the error with which this layer gives up.
    fn plan_retry(
        &mut self,
        error: ModelError,
        sent_at: Option<Instant>,
        shared: &Shared,
    ) -> Result<Instant, ModelError> {
        let error = self.request.guard_against_repeating(error);
        let caller_retries = self.request.extensions().get::<NoRetries>().is_some();
        if caller_retries || self.request.is_probe() {
            return Err(error);
        }
        let now = Instant::now();
        self.first_failed_at.get_or_insert(now);
        let call = self.request.call().clone();
        let target = &self.request.target().clone();
        let alternatives = self.request.alternatives().unwrap_or_default();
        let is_stale = error.stage() == Stage::StaleConnection;
        let is_targets = !error.is_refusal() && !is_stale;
        if is_stale {
            call.excuse_request();
            self.charged_for = None;
        } else if is_targets {
            self.record_outcome(shared, false);
            self.charged_for = shared.charges_for_retry_of(&error).then_some(error.kind());
        } else if error.code() == RETRIES_SPENT {
            self.charged_for = Some(error.kind());
        }

        // A retry that fails will take about as long as this attempt did.
        let took = sent_at.map_or(Duration::ZERO, |sent_at| now - sent_at);
        let leave_by = call
            .chosen_deadline()
            .and_then(|deadline| alternatives.leave_by(call.started(), deadline));
        let situation = Situation {
            time_to_retry: leave_by.map(|time| time.saturating_duration_since(now + took)),
            retries: &self.retries,
            elapsed: self.outage(&call, shared, now),
            alternatives,
            time_left: call.deadline().saturating_duration_since(now),
            attempts_left: call.attempts_left(),
            random: fastrand::f64(),
        };
        let may_move_on = is_targets && alternatives.max_wait().is_some();
        let decision = match shared.policy.decide(&error, &situation) {
            Ok(_) if may_move_on && !shared.is_worth_staying(target, &error, now) => {
                Err(Reason::AttemptsUsed)
            }
            decision => decision,
        };
        let next = match decision {
            Ok(next) => next,
            Err(reason) => return Err(self.give_up(shared.policy.leave(error, reason, &situation))),
        };

        let delay = next.delay;
        call.record_action(&error, Action::Retried(delay));
        call.emit(&Event::Retrying {
            target,
            error: &error,
            delay,
            attempt: next.number,
            of: next.of,
        });
        // A throttled call waits in the limiter's queue, where it keeps its place.
        let waits_here = shared.sleeps && wait_in_queue(&error).is_none_or(|wait| wait < delay);
        if !shared.sleeps {
            self.skipped += delay;
        }
        self.record_retry(error, &next);
        Ok(if waits_here { later(now, delay) } else { now })
    }

    /// For how long the call has been failing with no sign that the target serves others.
    fn outage(&self, call: &Call, shared: &Shared, now: Instant) -> Duration {
        let served_at = call
            .last_heard_from_target()
            .max(shared.recovered_at(self.request.target()));
        let since = served_at.max(self.first_failed_at).unwrap_or(now);
        now - since + self.skipped
    }

    fn record_retry(&mut self, error: ModelError, next: &NextAttempt) {
        self.retries.record(error.kind(), next);
        if !error.is_refusal() && matches!(error.kind(), Kind::Timeout | Kind::Network) {
            self.request.extensions_mut().insert(NewConnection);
        }
        if !error.is_refusal() {
            self.last_failure = Some(error);
        }
    }

    /// Notes whether the retry of the last failure succeeded.
    fn record_outcome(&self, shared: &Shared, recovered: bool) {
        if let Some(failure) = &self.last_failure {
            shared.record_retry(self.request.target(), failure.kind(), recovered);
        }
    }

    fn next_request(&self) -> ModelRequest<P> {
        let mut request = self.request.clone();
        if let Some(alternatives) = request.alternatives() {
            request.set_alternatives(alternatives.after_waiting(self.waited_here()));
        }
        request
    }

    /// The time waited so far, less what is still to be spent in the limiter's queue.
    fn waited_here(&self) -> Duration {
        let in_queue = self.last_failure.as_ref().and_then(wait_in_queue);
        self.retries
            .waited
            .saturating_sub(in_queue.unwrap_or_default())
    }

    fn give_up(&mut self, last: ModelError) -> ModelError {
        let comes_back = last.is_postponed();
        let resume = last.resume();
        let only_holds_back =
            last.is_refusal() && matches!(resume, Resume::InQueue(_) | Resume::AfterProbe(_));
        let Some(mut failure) = self.last_failure.take().filter(|_| only_holds_back) else {
            return last;
        };
        // The provider's own failure is reported, with the wait of the refusal that it led to.
        if let Some(wait) = last.retry_after() {
            failure = failure.with_retry_after(wait);
        }
        if comes_back && matches!(resume, Resume::AfterProbe(_)) {
            failure.set_resume(Some(resume));
        }
        let is_soon_enough = failure.least_wait() <= MAX_STATED_WAIT;
        failure
            .in_place_of(last)
            .postponed(comes_back && is_soon_enough)
    }
}

fn wait_in_queue(error: &ModelError) -> Option<Duration> {
    match error.resume() {
        Resume::InQueue(wait) => Some(wait),
        _ => None,
    }
}
