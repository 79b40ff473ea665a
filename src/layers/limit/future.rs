//! Waits for a permit, and then makes the call.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use super::admission::{Admission, FuturePermit, apply_again};
use super::limiter::Limiter;
use super::permit::Permit;
use crate::call::attempt::AttemptHandle;
use crate::call::forward::{Forward, Guarded};
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::types::error::ModelError;

pin_project! {
    /// The future of [`RateLimit`](super::RateLimit).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S: Service<ModelRequest<P>>, P> {
        #[pin]
        state: State<S, P>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<S: Service<ModelRequest<P>>, P> {
        // The inner service is not readied before its turn, or the call would hold its capacity meanwhile.
        Waiting { permit: FuturePermit, unsent: Option<Box<(S, ModelRequest<P>)>> },
        Called { #[pin] future: Guarded<S, P, Permit>, parking: Parking },
        Refused { #[pin] future: Forward<S, P> },
    }
}

/// A call that a layer below keeps waiting gives its permit back, and queues again afterwards. Otherwise all that
/// waited would leave at once, whatever the rate.
enum Parking {
    NotParked,
    /// With the limiter of its shared limit, if it has one.
    Parked(Option<Arc<Limiter>>),
    Returning(FuturePermit),
}

impl Parking {
    fn follow(&mut self, permit: &mut Permit, attempt: &AttemptHandle) -> Result<(), ModelError> {
        match self {
            Self::NotParked if attempt.is_parked() => *self = Self::Parked(permit.give_back()),
            Self::Parked(shared) if !attempt.is_parked() => {
                *self = Self::Returning(apply_again(permit, shared.take(), attempt)?);
            }
            _ => {}
        }
        Ok(())
    }

    /// Ready unless the call is queueing again.
    fn poll_permit(
        &mut self,
        permit: &mut Permit,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), ModelError>> {
        if let Self::Returning(new_permit) = self {
            *permit = ready!(new_permit.as_mut().poll(cx))?;
            *self = Self::NotParked;
        }
        Poll::Ready(Ok(()))
    }
}

impl<S, P: 'static> ResponseFuture<S, P>
where
    S: Service<ModelRequest<P>, Error: Into<BoxError>> + Clone,
{
    pub(super) fn new(
        inner: &mut S,
        request: ModelRequest<P>,
        admission: Result<Admission, ModelError>,
    ) -> Self {
        let state = match admission {
            Ok(Admission::Now(permit)) => State::Called {
                future: Guarded::new(inner, request, permit),
                parking: Parking::NotParked,
            },
            Ok(Admission::Later(permit)) => State::Waiting {
                permit,
                unsent: Some(Box::new((inner.clone(), request))),
            },
            Err(error) => State::Refused {
                future: Forward::refused(request, error),
            },
        };
        Self { state }
    }
}

impl<S, P: 'static> Future for ResponseFuture<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>> + Clone,
{
    type Output = Result<S::Response, ModelError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                StateProjection::Waiting { permit, unsent } => {
                    let admission = ready!(permit.as_mut().poll(cx)).map(Admission::Now);
                    let (mut inner, request) =
                        *unsent.take().expect("taken only on leaving this state");
                    state.set(Self::new(&mut inner, request, admission).state);
                }
                StateProjection::Called {
                    mut future,
                    parking,
                } => {
                    let (permit, attempt) =
                        future.as_mut().guard().expect("polled after completion");
                    ready!(parking.poll_permit(permit, cx)).map_err(|error| attempt.fail(error))?;
                    if let Poll::Ready(result) = future.as_mut().poll(cx) {
                        return Poll::Ready(result);
                    }
                    let (permit, attempt) = future.guard().expect("kept while it is pending");
                    parking
                        .follow(permit, attempt)
                        .map_err(|error| attempt.fail(error))?;
                    if !matches!(parking, Parking::Returning(_)) {
                        return Poll::Pending;
                    }
                }
                StateProjection::Refused { future } => return future.poll(cx),
            }
        }
    }
}

impl<S: Service<ModelRequest<P>>, P> fmt::Debug for ResponseFuture<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
