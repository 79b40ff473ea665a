use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower::util::Oneshot;
use tower::{BoxError, Service};

use super::plan::{Plan, Turn};
use super::{Fallback, FallbackLayer, Route};
use crate::model::error::Refusal;
use crate::model::leg::Leg;
use crate::model::time::Alarm;
use crate::{Action, Classified, Event, Kind, ModelError, ModelRequest, Target};

pin_project! {
    /// Takes one request along its route.
    pub struct Routing<S: Service<ModelRequest<P>>, P> {
        #[pin]
        attempt: Option<Oneshot<S, ModelRequest<P>>>,
        service: Fallback<S, P>,
        // Never changed, so that each target starts from what the caller sent.
        original: ModelRequest<P>,
        route: Option<usize>,
        turn: Option<Turn>,
        run: Option<Box<Run>>,
    }
}

/// What a call needs once its way is not simply the route's first target.
struct Run {
    plan: Plan,
    leg: Option<Leg>,
    alarm: Alarm,
    /// The failure to report: the first target's.
    cause: Option<ModelError>,
}

impl<S: Service<ModelRequest<P>>, P> Routing<S, P> {
    pub(super) fn new(service: Fallback<S, P>, original: ModelRequest<P>) -> Self {
        Self { attempt: None, service, original, route: None, turn: None, run: None }
    }
}

impl<S, P: Clone> Future for Routing<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>> + Clone,
{
    type Output = Result<S::Response, ModelError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let Fallback { inner, layer } = &*this.service;
        let routes = &layer.0.routes;
        if this.attempt.is_none() && this.route.is_none() {
            *this.route = routes.find(this.original.target()).map_err(|error| this.original.fail(error))?;
            match *this.route {
                Some(index) => *this.turn = Some(first_turn(&routes.routes[index], this.original, this.run)?),
                None => this.attempt.set(Some(Oneshot::new(inner.clone(), this.original.clone()))),
            }
        }
        loop {
            let route = this.route.map(|index| &routes.routes[index]).zip(this.turn.as_mut());
            let (error, route, turn) = match (this.attempt.as_mut().as_pin_mut(), route) {
                (Some(attempt), route) => match (ready!(attempt.poll(cx)), route) {
                    (Ok(response), _) => return Poll::Ready(Ok(response)),
                    (Err(error), None) => return Poll::Ready(Err(this.original.fail(error))),
                    (Err(error), Some((route, turn))) => (error.into(), route, turn),
                },
                (None, route) => {
                    let (route, turn) = route.expect("a request with no route was sent above");
                    if let Some((at, run)) = turn.not_before.zip(this.run.as_mut()) {
                        ready!(run.alarm.poll_at(at, cx));
                    }
                    let mut request = this.original.clone();
                    request.patience = turn.patience.within(request.patience);
                    match route.destinations[turn.index].prepare(&mut request) {
                        Ok(()) => {
                            this.attempt.set(Some(Oneshot::new(inner.clone(), request)));
                            continue;
                        }
                        Err(error) => (error.into(), route, turn),
                    }
                }
            };
            this.attempt.set(None);
            let run = this.run.get_or_insert_with(|| Run::new(route, this.original, None));
            *turn = run.after(error, *turn, route, layer, this.original)?;
        }
    }
}

fn first_turn<P>(
    route: &Route<P>,
    request: &mut ModelRequest<P>,
    run: &mut Option<Box<Run>>,
) -> Result<Turn, ModelError> {
    let leg = request.extensions_mut().remove::<Leg>();
    if let Some(turn) = Turn::first(route).filter(|_| leg.is_none()) {
        return Ok(turn);
    }
    let turn = run.insert(Run::new(route, request, leg)).next(route, request);
    turn.ok_or_else(|| ModelError::refused(Refusal::Unsupported, Kind::Unknown, "no target is left to hedge with"))
}

impl Run {
    fn new<P>(route: &Route<P>, request: &ModelRequest<P>, leg: Option<Leg>) -> Box<Self> {
        let affinity = request.options().and_then(|options| options.affinity.as_deref());
        Box::new(Self { plan: Plan::new(route, affinity, fastrand::f64), leg, alarm: Alarm::default(), cause: None })
    }

    fn next<P>(&mut self, route: &Route<P>, request: &mut ModelRequest<P>) -> Option<Turn> {
        let (now, deadline) = (Instant::now(), request.call().deadline());
        let mut turns = std::iter::from_fn(|| self.plan.next(route, now, deadline));
        turns.find(|turn| self.leg.as_ref().is_none_or(|leg| leg.claim(&route.destinations[turn.index].target)))
    }

    /// Chooses the next turn, or returns the error that ends the call.
    #[cold]
    fn after<P>(
        &mut self,
        error: BoxError,
        turn: Turn,
        route: &Route<P>,
        layer: &FallbackLayer<P>,
        request: &mut ModelRequest<P>,
    ) -> Result<Turn, ModelError> {
        let call = request.call().clone();
        let from = &route.destinations[turn.index].target;
        let mut error = call.fail(error, from);
        if error.ends_call() && error.0.refusal != Some(Refusal::AttemptCap) {
            return Err(error);
        }
        let moves_on = layer.moves_on(error.kind());
        self.plan.strike(route, from);
        self.plan.defer(turn, &error, Instant::now());
        self.plan.detour(route, error.kind(), moves_on);
        let next = if call.attempts_left() > 0 { self.next(route, request) } else { None };
        if let Some(next) = next {
            let to: &Target = &route.destinations[next.index].target;
            call.act(&error, Action::FellBack(to.clone()));
            call.emit(&Event::FallingBack { from, to, error: &error });
        }
        let keeps = |cause: &mut ModelError| match cause.0.refusal {
            // A target that was skipped or busy has not failed, so a real failure explains more.
            Some(Refusal::Unsupported) => false,
            Some(Refusal::QueueWait | Refusal::QueueFull) => error.is_refusal(),
            _ => (moves_on || next.is_some()) && (cause.target() != error.target() || error.is_refusal()),
        };
        if let Some(cause) = self.cause.take_if(keeps) {
            error = cause;
        }
        match next {
            Some(next) => {
                self.cause = Some(error);
                Ok(next)
            }
            None => {
                // The limiter's pause was for that one target, and says nothing of the route.
                (error.0.attempts, error.0.pause) = (call.attempts(), None);
                Err(error)
            }
        }
    }
}
