//! Takes one request along its route, one target at a time.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use super::routed::{Doubt, Routed, choose_start};
use super::router::Router;
use crate::call::attempt::AttemptHandle;
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::reserve::Reserve;
use crate::call::response::Classified;
use crate::types::attempt::Action;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::target::Target;
use crate::types::time::{Alarm, rounded};

pin_project! {
    pub(super) struct Walk<S: Service<ModelRequest<P>>, P> {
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

impl<S, P> Walk<S, P>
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
        let routed = Routed::new(reserve.clone(), request, position);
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

    /// Ready once the attempt under way is in doubt. Call it each time that the walk is pending.
    pub(super) fn poll_doubt(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Doubt<S, P>> {
        let this = self.project();
        let Some(routed) = this.routed else {
            return Poll::Pending;
        };
        match this.state.project() {
            StateProjection::Called { future } => routed.poll_doubt(future.attempt(), cx),
            StateProjection::Waiting { .. } => Poll::Pending,
        }
    }

    /// Ends the attempt under way as timed out, and chooses the next visit.
    pub(super) fn leave(self: Pin<&mut Self>) -> Result<(), ModelError> {
        let mut this = self.project();
        let StateProjection::Called { future } = this.state.as_mut().project() else {
            return Ok(());
        };
        let error = abandon(
            future.attempt(),
            "timeout.deadline",
            "the next target needed the rest of the time",
        );
        this.state.set(State::Waiting {
            alarm: Alarm::default(),
        });
        let routed = this.routed.as_mut().expect("only a routed call has doubts");
        // Its watch hears of no result, and so counts the request as given up.
        routed.watch = None;
        routed.choose_next(error)
    }
}

impl<S: Service<ModelRequest<P>>, P> Walk<S, P> {
    /// Ends a walk that has not answered by the end of its race. That counts against the doubted target, unless
    /// it has had less time than it usually takes. With no `winner`, the deadline has passed.
    pub(super) fn concede(self: Pin<&mut Self>, doubted: &Target, winner: Option<&Target>) {
        let mut this = self.project();
        let routed = this
            .routed
            .as_mut()
            .filter(|routed| routed.target() == doubted);
        let watch = routed.and_then(|routed| routed.watch.take());
        if watch.is_some_and(|watch| !watch.is_on_time())
            && let StateProjection::Called { future } = this.state.as_mut().project()
            && future.attempt().in_flight_since().is_some()
        {
            let attempt = future.attempt();
            let error = abandon(attempt, "timeout.race", "its race ended");
            if let Some(winner) = winner {
                attempt
                    .call()
                    .record_action(&error, Action::FellBack(winner.clone()));
            }
        }
        this.state.set(State::Waiting {
            alarm: Alarm::default(),
        });
    }
}

impl<S, P> Future for Walk<S, P>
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
                StateProjection::Called { mut future } => {
                    let result = ready!(future.as_mut().poll(cx));
                    let Some(routed) = this.routed else {
                        return Poll::Ready(result);
                    };
                    match result {
                        Ok(response) => {
                            routed.answered(future.attempt());
                            return Poll::Ready(Ok(response));
                        }
                        Err(error) => routed.move_on(error)?,
                    }
                    this.state.set(State::Waiting {
                        alarm: Alarm::default(),
                    });
                }
                StateProjection::Waiting { alarm } => {
                    let routed = this.routed.as_ref().expect("only a routed call moves on");
                    if let Some(free_at) = routed.not_before() {
                        ready!(alarm.poll_at(free_at, cx));
                    }
                    let future = routed.send_again();
                    this.state.set(State::Called { future });
                }
            }
        }
    }
}

/// Records a timeout for an attempt that is about to be dropped, and has its guards hear of it.
fn abandon(attempt: &AttemptHandle, rule: &'static str, cause: &str) -> ModelError {
    let waited = attempt
        .in_flight_since()
        .map_or(Duration::ZERO, |sent_at| sent_at.elapsed());
    let message = format!("no answer after {}, when {cause}", rounded(waited));
    let error = attempt.fail(ModelError::new(Kind::Timeout, message).with_rule(rule));
    attempt.abandon(error.clone());
    error
}
