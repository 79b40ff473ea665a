//! Takes one request along its route, one target at a time.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use super::allowance::Outcome;
use super::class::Class;
use super::eligibility;
use super::plan::Visit;
use super::progress::Progress;
use super::record::RacePermit;
use super::router::Router;
use super::watch::{Backup, Remedy, Watch};
use crate::call::attempt::AttemptHandle;
use crate::call::forward::Forward;
use crate::call::lane::Lane;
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

struct Routed<S, P> {
    reserve: Reserve<S, Router<P>>,
    /// Never changed, so that each target starts from what the caller sent.
    original: ModelRequest<P>,
    position: Position,
    /// Most calls to a real provider get one as soon as they wait.
    watch: Option<Box<Watch>>,
    /// Turns false when a doubt finds that the request must not be raced.
    may_race: bool,
}

/// Marks the request of a walk that was started by a doubt, and not by a hedge.
#[derive(Clone)]
struct AfterDoubt;

/// What is done about an attempt that is in doubt.
pub(super) enum Doubt<S, P> {
    Race(Box<RaceStart<S, P>>),
    Leave,
}

/// All that it takes to start a backup.
pub(super) struct RaceStart<S, P> {
    pub target: Target,
    /// That of the side in doubt.
    pub lane: Lane,
    pub request: ModelRequest<P>,
    pub reserve: Reserve<S, Router<P>>,
    pub permit: RacePermit,
}

/// Where a call is on its route.
struct Position {
    route: usize,
    class: Class,
    visit: Visit,
    progress: Option<Box<Progress>>,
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
        let routed = Routed {
            reserve: reserve.clone(),
            original: request,
            position,
            watch: None,
            may_race: true,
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

impl<S, P> Routed<S, P> {
    #[inline]
    fn target(&self) -> &Target {
        let Position { route, visit, .. } = &self.position;
        self.reserve.shared().route(*route).target(visit.index)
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
        let Position {
            route,
            class,
            visit,
            ..
        } = &self.position;
        let mut request = self.original.clone_for(self.target());
        match router.address(*route, visit, *class, &mut request) {
            Ok(()) => Forward::new(inner, request),
            Err(error) => Forward::refused(request, error),
        }
    }

    fn new_watch(&self) -> Box<Watch> {
        let Position {
            route,
            class,
            visit,
            ..
        } = &self.position;
        let record = self.reserve.shared().record(*route, visit.index);
        Watch::new(record.clone(), *class)
    }

    /// The visit's watch, which is made now if it has not had to wait.
    fn take_watch(&mut self) -> Box<Watch> {
        self.watch.take().unwrap_or_else(|| self.new_watch())
    }

    #[inline]
    fn answered(&mut self, attempt: &AttemptHandle) {
        // A first choice that answers with no wait at all is not worth timing.
        if self.watch.is_some() || self.position.progress.is_some() {
            self.take_watch().answered(attempt);
        }
    }

    fn poll_doubt(&mut self, attempt: &AttemptHandle, cx: &mut Context<'_>) -> Poll<Doubt<S, P>> {
        let watch = self.take_watch();
        let watch = self.watch.insert(watch);
        let router = self.reserve.shared();
        let Position {
            route,
            class,
            visit,
            ..
        } = self.position;
        let Some(next) = router.backup_for(route, &visit).filter(|_| self.may_race) else {
            return Poll::Pending;
        };
        let backup = Backup {
            record: router.record(route, next),
            alternatives: visit
                .alternatives
                .next_needs(router.record(route, next).time_needed(class)),
        };
        let remedy = ready!(watch.poll_doubt(attempt, backup, cx));

        self.may_race = attempt.call().attempts_left() > 0
            && eligibility::may_race(router.route(route), &mut self.original)
            && !router.hooks_forbid_race(route, visit.index, &self.original);
        let mut permit = match remedy {
            Remedy::Race(permit) => permit,
            Remedy::Leave if self.may_race => return Poll::Ready(Doubt::Leave),
            Remedy::Leave => return Poll::Pending,
        };
        if !self.may_race {
            permit.outcome = Outcome::Void;
            return Poll::Pending;
        }
        if permit.is_win_luck {
            attempt.discount();
        }
        let target = self.target().clone();
        let lane = self
            .position
            .progress(router, &self.original)
            .enter_race(&target);
        let mut request = self.original.clone();
        request.extensions_mut().insert(lane.backup());
        request.extensions_mut().insert(AfterDoubt);
        let start = RaceStart {
            target,
            lane,
            request,
            reserve: self.reserve.clone(),
            permit,
        };
        Poll::Ready(Doubt::Race(Box::new(start)))
    }

    /// Chooses the next visit, or returns the error that ends the call.
    fn move_on(&mut self, error: ModelError) -> Result<(), ModelError> {
        self.take_watch().failed(&error);
        self.choose_next(error)
    }

    fn choose_next(&mut self, error: ModelError) -> Result<(), ModelError> {
        let router = self.reserve.shared();
        let Position { route, visit, .. } = self.position;
        let moves_on = router.moves_on(error.kind());
        let progress = self.position.progress(router, &self.original);
        self.position.visit = progress.move_on(
            router.route(route),
            visit,
            error,
            moves_on,
            self.original.call(),
        )?;
        Ok(())
    }
}

impl Position {
    fn progress<P>(&mut self, router: &Router<P>, request: &ModelRequest<P>) -> &mut Progress {
        let load_of = |index| router.record(self.route, index).load(self.class);
        let route = router.route(self.route);
        self.progress
            .get_or_insert_with(|| Progress::new(route, request, None, Vec::new(), load_of))
    }
}

/// Finds the request's route and its first visit there. `Ok(None)` if it names a real target.
#[inline]
fn choose_start<P: Clone + 'static>(
    router: &Router<P>,
    request: &mut ModelRequest<P>,
) -> Result<Option<Position>, ModelError> {
    let Some(route) = router.find_route(request)? else {
        return Ok(None);
    };
    let lane = request.extensions_mut().remove::<Lane>();
    let is_after_doubt =
        lane.is_some() && request.extensions_mut().remove::<AfterDoubt>().is_some();
    let mut skipped = router.ineligible(route, request);
    if is_after_doubt {
        skipped.extend(router.unfit_for_race(route, request));
    }
    let class = Class::of(request);
    if let Some(visit) = router.first_visit(route)
        && lane.is_none()
        && skipped.is_empty()
    {
        return Ok(Some(Position {
            route,
            class,
            visit,
            progress: None,
        }));
    }
    let load_of = |index| router.record(route, index).load(class);
    let mut progress = Progress::new(router.route(route), request, lane, skipped, load_of);
    if is_after_doubt {
        progress.start_after_timeout(router.route(route), router.moves_on(Kind::Timeout));
    }
    let visit = progress
        .next_visit(router.route(route), request.call())
        .ok_or_else(none_left)?;
    Ok(Some(Position {
        route,
        class,
        visit,
        progress: Some(progress),
    }))
}

/// What the backup of a race gets when the first side has the only target.
fn none_left() -> ModelError {
    let message = "no target of the route is left that can take the request";
    ModelError::refusal(Kind::Unknown, "unsupported_request", message).without_attempt()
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
