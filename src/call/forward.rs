//! How a layer that is always ready calls an inner service that may not be, with a guard on the attempt or without.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use super::attempt::{AttemptHandle, Guard};
use super::ending::Ending;
use super::request::ModelRequest;
use super::response::{Classified, ResponseInfo};
use super::sending::Sending;
use crate::types::error::ModelError;
use crate::types::facts::Stage;
use crate::types::hook::contain;

pin_project! {
    /// One call to an inner service: waits until it is ready, calls it, and records its failure.
    ///
    /// If the service answers without having said that it sent the request, as one does that makes its
    /// own `ModelResponse`, the request is counted as sent all the same.
    #[must_use = "futures do nothing unless polled"]
    pub struct Forward<S: Service<ModelRequest<P>>, P> {
        #[pin]
        state: State<S, P>,
        // This field comes after the future so that it is dropped last. The future may end the request, which
        // must not then be counted twice.
        handover: Handover,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<S: Service<ModelRequest<P>>, P> {
        // Boxed, because few calls wait here and every layer above moves this future.
        Readying { waiting: Option<Box<(S, ModelRequest<P>)>> },
        Called { #[pin] future: S::Future },
        Failed { error: Option<ModelError> },
        Done,
    }
}

impl<S, P> Forward<S, P>
where
    S: Service<ModelRequest<P>, Error: Into<BoxError>> + Clone,
    P: 'static,
{
    /// Calls `inner` at once if it is ready, and otherwise when it has become so.
    pub fn new(inner: &mut S, mut request: ModelRequest<P>) -> Self {
        let handover = Handover::of(&mut request);
        let state = State::start(inner, request, &handover);
        Self { state, handover }
    }
}

impl<S, P> State<S, P>
where
    S: Service<ModelRequest<P>, Error: Into<BoxError>> + Clone,
{
    fn start(inner: &mut S, request: ModelRequest<P>, handover: &Handover) -> Self {
        match inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => {
                handover.attempt.forward();
                State::Called {
                    future: inner.call(request),
                }
            }
            Poll::Ready(Err(error)) => State::Failed {
                error: Some(ModelError::recover(error)),
            },
            Poll::Pending => {
                // The instance that was asked may hold a place in line, so it goes with the request.
                let asked = std::mem::replace(inner, inner.clone());
                State::Readying {
                    waiting: Some(Box::new((asked, request))),
                }
            }
        }
    }
}

impl<S: Service<ModelRequest<P>>, P: 'static> Forward<S, P> {
    /// Fails with `error` in the place of calling anything.
    pub fn refused(mut request: ModelRequest<P>, error: ModelError) -> Self {
        Self {
            state: State::Failed { error: Some(error) },
            handover: Handover::of(&mut request),
        }
    }
}

impl<S: Service<ModelRequest<P>>, P> Forward<S, P> {
    /// The attempt that it makes.
    pub fn attempt(&self) -> &AttemptHandle {
        &self.handover.attempt
    }
}

impl<S, P> Future for Forward<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>>,
{
    type Output = Result<S::Response, ModelError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let result = loop {
            match this.state.as_mut().project() {
                StateProjection::Readying { waiting } => {
                    let (inner, _) =
                        &mut **waiting.as_mut().expect("taken only on leaving this state");
                    if let Err(error) = ready!(inner.poll_ready(cx)) {
                        break Err(ModelError::recover(error));
                    }
                    let (mut inner, request) = *waiting.take().expect("checked above");
                    this.handover.attempt.forward();
                    this.state.set(State::Called {
                        future: inner.call(request),
                    });
                }
                StateProjection::Called { future } => {
                    let Poll::Ready(result) = future.poll(cx) else {
                        // This notes the time, in case the service has sent the request without saying so.
                        this.handover.attempt.forwarded_at();
                        return Poll::Pending;
                    };
                    break result.map_err(ModelError::recover);
                }
                StateProjection::Failed { error } => {
                    break Err(error.take().expect("taken only on leaving this state"));
                }
                StateProjection::Done => panic!("polled after completion"),
            }
        };
        // tower's `Timeout` still owns the attempt that timed out. Dropping it now ends that attempt before
        // the error goes up.
        this.state.set(State::Done);
        Poll::Ready(match result {
            Ok(mut response) => {
                this.handover.saw_answer(response.info());
                Ok(response)
            }
            Err(error) => Err(this.handover.saw_failure(error)),
        })
    }
}

impl<S: Service<ModelRequest<P>>, P> fmt::Debug for Forward<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Forward").finish_non_exhaustive()
    }
}

/// Counts the request for an inner service that sends it without calling [`ModelRequest::send`].
///
/// Each layer that [begins](ModelRequest::begin) on a request clears its mark as forwarded. So only the innermost
/// layer finds the mark still set when its inner service is done, and the request is counted once.
struct Handover {
    attempt: AttemptHandle,
}

impl Handover {
    fn of<P: 'static>(request: &mut ModelRequest<P>) -> Self {
        Self {
            attempt: request.attempt().clone(),
        }
    }

    fn saw_answer(&self, answer: &mut ResponseInfo) {
        if let Some(sending) = Sending::unannounced(&self.attempt) {
            sending.first_token();
            sending.succeed(answer.usage());
            answer.set_attempts(sending.call().attempts());
        }
    }

    fn saw_failure(&self, mut error: ModelError) -> ModelError {
        let is_targets = !error.is_refusal() && !error.ends_call();
        if is_targets && !self.attempt.call().has_recorded(&error) {
            if let Some(sending) = Sending::unannounced(&self.attempt) {
                let ending = Ending::of_failure(&error, 0);
                return sending.fail(error, ending);
            }
            if !self.attempt.was_sent() {
                // A layer still held the request, so whatever failed was not the target.
                error = error.with_stage(Stage::Refused);
            }
        }
        self.attempt.take_back();
        self.attempt.fail(error)
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        // Dropping it ends it as cut short.
        drop(Sending::unannounced(&self.attempt));
    }
}

pin_project! {
    /// A [`Forward`] with a [`Guard`], which hears exactly one ending whatever becomes of this future.
    #[must_use = "futures do nothing unless polled"]
    pub struct Guarded<S: Service<ModelRequest<P>>, P, G: Guard> {
        #[pin]
        future: Forward<S, P>,
        // Dropped after the future, so that the request has ended when the guard hears how.
        held: HeldGuard<G>,
    }
}

/// Settles its guard when it is dropped, unless that has been done.
struct HeldGuard<G: Guard> {
    guard: Option<G>,
    attempt: AttemptHandle,
}

impl<G: Guard> HeldGuard<G> {
    fn settle(&mut self, error: Option<&mut ModelError>) {
        let Some(mut guard) = self.guard.take() else {
            return;
        };
        if let Some(quota) = self.attempt.quota() {
            _ = contain("guard", || guard.quota(&quota));
        }
        self.attempt.settle(guard, error);
    }
}

impl<G: Guard> Drop for HeldGuard<G> {
    fn drop(&mut self) {
        self.settle(None);
    }
}

impl<S, P, G: Guard> Guarded<S, P, G>
where
    S: Service<ModelRequest<P>, Error: Into<BoxError>> + Clone,
    P: 'static,
{
    /// Calls `inner` as [`Forward::new`] does, with `guard` on the request's attempt.
    pub fn new(inner: &mut S, mut request: ModelRequest<P>, guard: G) -> Self {
        // It is made first, so that the guard is settled even if the inner service panics.
        let held = HeldGuard {
            guard: Some(guard),
            attempt: request.attempt().clone(),
        };
        let future = Forward::new(inner, request);
        Self { future, held }
    }
}

impl<S: Service<ModelRequest<P>>, P, G: Guard> Guarded<S, P, G> {
    /// The guard and its attempt, until this future is done.
    pub fn guard(self: Pin<&mut Self>) -> Option<(&mut G, &AttemptHandle)> {
        let held = self.project().held;
        Some((held.guard.as_mut()?, &held.attempt))
    }
}

impl<S, P, G: Guard> Future for Guarded<S, P, G>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>>,
{
    type Output = Result<S::Response, ModelError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut result = ready!(this.future.poll(cx));
        this.held.settle(result.as_mut().err());
        Poll::Ready(result)
    }
}

impl<S: Service<ModelRequest<P>>, P, G: Guard> fmt::Debug for Guarded<S, P, G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guarded").finish_non_exhaustive()
    }
}
