//! Takes one request along its route.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use super::plan::Visit;
use super::progress::Progress;
use super::router::Router;
use crate::call::forward::Forward;
use crate::call::lane::Lane;
use crate::call::request::ModelRequest;
use crate::call::reserve::Reserve;
use crate::call::response::Classified;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::time::Alarm;

pin_project! {
    /// The future of [`Fallback`](super::Fallback).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S: Service<ModelRequest<P>>, P> {
        #[pin]
        state: State<S, P>,
        // `None` if the request takes no route, so that its first attempt is the only one.
        routed: Option<Routed<S, P>>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<S: Service<ModelRequest<P>>, P> {
        Called { #[pin] future: Forward<S, P> },
        // For a target that was postponed, and is not yet free.
        Waiting { alarm: Alarm },
    }
}

struct Routed<S, P> {
    reserve: Reserve<S, Router<P>>,
    /// Never changed, so that each target starts from what the caller sent.
    original: ModelRequest<P>,
    position: Position,
}

/// Where a call is on its route.
struct Position {
    route: usize,
    visit: Visit,
    progress: Option<Box<Progress>>,
}

impl<S, P> ResponseFuture<S, P>
where
    S: Service<ModelRequest<P>, Error: Into<BoxError>> + Clone,
    P: Clone + 'static,
{
    #[inline]
    pub(super) fn new(
        first: &mut S,
        reserve: &Reserve<S, Router<P>>,
        mut request: ModelRequest<P>,
    ) -> Self {
        let position = match choose_start(reserve.shared(), &mut request) {
            Ok(Some(start)) => start,
            Ok(None) => {
                request.set_alternatives(request.alternatives().unwrap_or_default());
                return Self::unrouted(Forward::new(first, request));
            }
            Err(error) => return Self::unrouted(Forward::refused(request, error)),
        };
        let routed = Routed {
            reserve: reserve.clone(),
            original: request,
            position,
        };
        Self {
            state: State::Called {
                future: routed.send(first),
            },
            routed: Some(routed),
        }
    }

    fn unrouted(future: Forward<S, P>) -> Self {
        Self {
            state: State::Called { future },
            routed: None,
        }
    }
}

impl<S, P> Future for ResponseFuture<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>> + Clone,
    P: Clone + 'static,
{
    type Output = Result<S::Response, ModelError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            match this.state.as_mut().project() {
                StateProjection::Called { future } => {
                    match (ready!(future.poll(cx)), &mut *this.routed) {
                        (Err(error), Some(routed)) => {
                            routed.move_on(error)?;
                            this.state.set(State::Waiting {
                                alarm: Alarm::default(),
                            });
                        }
                        (result, _) => return Poll::Ready(result),
                    }
                }
                StateProjection::Waiting { alarm } => {
                    let routed = this.routed.as_ref().expect("only a routed call moves on");
                    if let Some(free_at) = routed.position.visit.not_before {
                        ready!(alarm.poll_at(free_at, cx));
                    }
                    let future = routed.send(&mut routed.reserve.clone_inner());
                    this.state.set(State::Called { future });
                }
            }
        }
    }
}

impl<S, P> Routed<S, P>
where
    S: Service<ModelRequest<P>, Error: Into<BoxError>> + Clone,
    P: Clone + 'static,
{
    #[inline]
    fn send(&self, inner: &mut S) -> Forward<S, P> {
        let router = self.reserve.shared();
        let Position { route, visit, .. } = &self.position;
        let mut request = self
            .original
            .clone_for(router.route(*route).target(visit.index));
        match router.address(*route, visit, &mut request) {
            Ok(()) => Forward::new(inner, request),
            Err(error) => Forward::refused(request, error),
        }
    }

    /// Chooses the next visit, or returns the error that ends the call.
    fn move_on(&mut self, error: ModelError) -> Result<(), ModelError> {
        let router = self.reserve.shared();
        let Position {
            route,
            visit,
            progress,
        } = &mut self.position;
        let route = router.route(*route);
        let moves_on = router.moves_on(error.kind());
        let progress =
            progress.get_or_insert_with(|| Progress::new(route, &self.original, None, Vec::new()));
        *visit = progress.move_on(route, *visit, error, moves_on, self.original.call())?;
        Ok(())
    }
}

/// Finds the request's route and its first visit there. `Ok(None)` if it names a real target.
#[inline]
fn choose_start<P: 'static>(
    router: &Router<P>,
    request: &mut ModelRequest<P>,
) -> Result<Option<Position>, ModelError> {
    let Some(route) = router.find_route(request)? else {
        return Ok(None);
    };
    let lane = request.extensions_mut().remove::<Lane>();
    let skipped = router.ineligible(route, request);
    if let Some(visit) = router.first_visit(route)
        && lane.is_none()
        && skipped.is_empty()
    {
        return Ok(Some(Position {
            route,
            visit,
            progress: None,
        }));
    }
    let mut progress = Progress::new(router.route(route), request, lane, skipped);
    let visit = progress
        .next_visit(router.route(route), request.call())
        .ok_or_else(none_left)?;
    Ok(Some(Position {
        route,
        visit,
        progress: Some(progress),
    }))
}

/// What the backup of a race gets when the first side has the only target.
fn none_left() -> ModelError {
    let message = "no target of the route is left that can take the request";
    ModelError::refusal(Kind::Unknown, "unsupported_request", message).without_attempt()
}

impl<S: Service<ModelRequest<P>>, P> fmt::Debug for ResponseFuture<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
