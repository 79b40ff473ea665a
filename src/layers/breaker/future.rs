//! Holds a permit while the call runs.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use super::evidence::Proof;
use super::permit::CircuitPermit;
use super::shared::TargetCircuit;
use crate::call::forward::{Forward, Guarded};
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::types::error::ModelError;
use crate::util::time::{Alarm, later};

pin_project! {
    /// The future of [`CircuitBreaker`](super::CircuitBreaker).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S: Service<ModelRequest<P>>, P> {
        #[pin]
        state: State<S, P>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<S: Service<ModelRequest<P>>, P> {
        Called { #[pin] future: Guarded<S, P, CircuitPermit>, alarm: Alarm },
        Unguarded { #[pin] future: Forward<S, P> },
    }
}

impl<S, P: 'static> ResponseFuture<S, P>
where
    S: Service<ModelRequest<P>, Error: Into<BoxError>> + Clone,
{
    pub(super) fn new(inner: &mut S, circuit: TargetCircuit, mut request: ModelRequest<P>) -> Self {
        // Fallback's probes are too small to show how real requests fare, so they count neither way.
        if request.is_probe() && circuit.check_in_service().is_ok() {
            let future = Forward::new(inner, request);
            let state = State::Unguarded { future };
            return Self { state };
        }
        let state = match CircuitPermit::acquire(circuit, &mut request) {
            Ok(permit) => State::Called {
                future: Guarded::new(inner, request, permit),
                alarm: Alarm::default(),
            },
            Err(error) => State::Unguarded {
                future: Forward::refused(request, error),
            },
        };
        Self { state }
    }
}

impl<S, P> Future for ResponseFuture<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>>,
{
    type Output = Result<S::Response, ModelError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().state.project() {
            StateProjection::Called { mut future, alarm } => {
                let (permit, attempt) = future.as_mut().guard().expect("polled after completion");
                // This runs before the layers below, so it catches a call just as it leaves the limiter's queue.
                if !attempt.was_sent() {
                    permit.renew(attempt)?;
                }
                match permit.proof {
                    None | Some(Proof::WholeAnswer) => future.poll(cx),
                    Some(_) => poll_probe(future, alarm, cx),
                }
            }
            StateProjection::Unguarded { future } => future.poll(cx),
        }
    }
}

/// Polls a probe, and lets it pass as soon as it has got further than the failures did.
fn poll_probe<S, P>(
    mut future: Pin<&mut Guarded<S, P, CircuitPermit>>,
    alarm: &mut Alarm,
    cx: &mut Context<'_>,
) -> Poll<Result<S::Response, ModelError>>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>>,
{
    // An answer takes the guard with it.
    let (permit, attempt) = future.as_mut().guard().expect("polled after completion");
    let mut permit = permit.clone();
    let attempt = attempt.clone();
    if let Poll::Ready(result) = future.as_mut().poll(cx) {
        return Poll::Ready(result.inspect(|_| permit.pass_early(&attempt)));
    }
    let (permit, _) = future.guard().expect("kept while it is pending");
    if let Some(Proof::Outliving(time)) = permit.proof
        && let Some(sent_at) = attempt.in_flight_since()
        && alarm.poll_at(later(sent_at, time), cx).is_ready()
    {
        permit.pass_early(&attempt);
    }
    Poll::Pending
}

impl<S: Service<ModelRequest<P>>, P> fmt::Debug for ResponseFuture<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
