//! Where one request is on its route: sends it to that target, watches it, and chooses the next.

use std::task::{Context, Poll, ready};

use tokio::time::Instant;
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
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::target::Target;

pub(super) struct Routed<S, P> {
    reserve: Reserve<S, Router<P>>,
    /// Never changed, so that each target starts from what the caller sent.
    original: ModelRequest<P>,
    position: Position,
    /// Most calls to a real provider get one as soon as they wait.
    pub watch: Option<Box<Watch>>,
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
pub(super) struct Position {
    route: usize,
    class: Class,
    visit: Visit,
    progress: Option<Box<Progress>>,
}

impl<S, P> Routed<S, P> {
    #[inline]
    pub(super) fn new(
        reserve: Reserve<S, Router<P>>,
        original: ModelRequest<P>,
        position: Position,
    ) -> Self {
        Self {
            reserve,
            original,
            position,
            watch: None,
            may_race: true,
        }
    }

    /// When the visit may start, if not at once.
    pub(super) fn not_before(&self) -> Option<Instant> {
        self.position.visit.not_before
    }

    #[inline]
    pub(super) fn target(&self) -> &Target {
        let Position { route, visit, .. } = &self.position;
        self.reserve.shared().route(*route).target(visit.index)
    }
}

impl<S, P> Routed<S, P>
where
    S: Service<ModelRequest<P>, Error: Into<BoxError>> + Clone,
    P: Clone + 'static,
{
    #[inline]
    pub(super) fn send(&self, inner: &mut S) -> Forward<S, P> {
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

    /// Sends it through a new clone of the inner service.
    pub(super) fn send_again(&self) -> Forward<S, P> {
        self.send(&mut self.reserve.clone_inner())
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
    pub(super) fn answered(&mut self, attempt: &AttemptHandle) {
        // A first choice that answers with no wait at all is not worth timing.
        if self.watch.is_some() || self.position.progress.is_some() {
            self.take_watch().answered(attempt);
        }
    }

    pub(super) fn poll_doubt(
        &mut self,
        attempt: &AttemptHandle,
        cx: &mut Context<'_>,
    ) -> Poll<Doubt<S, P>> {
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
            alternatives: router.alternatives(route, &visit, Some(next), class),
        };
        let remedy = ready!(watch.poll_doubt(attempt, backup, cx));

        self.may_race = attempt.call().attempts_left() > 0
            && eligibility::may_race(router.route(route), &mut self.original)
            && !router.hooks_forbid_race(route, visit.index, &self.original)
            && !router.refuses_tenant(route, next, &self.original);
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
    pub(super) fn move_on(&mut self, error: ModelError) -> Result<(), ModelError> {
        self.take_watch().failed(&error);
        self.choose_next(error)
    }

    pub(super) fn choose_next(&mut self, error: ModelError) -> Result<(), ModelError> {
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
pub(super) fn choose_start<P: Clone + 'static>(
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
    if let Some(lane) = lane.as_ref().filter(|lane| lane.is_backup()) {
        let unfit: Vec<_> = router.unfit_for_race(route, request).collect();
        // Winning would cut off the other side while its provider acts.
        let is_acting = unfit
            .iter()
            .any(|unfit| lane.is_rivals_target(&unfit.target));
        if is_acting || router.route(route).races == Some(false) {
            return Err(none_left());
        }
        skipped.extend(unfit);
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

/// What the backup of a race gets when there is no target for it.
fn none_left() -> ModelError {
    let message = "no target of the route is left that can take the request";
    ModelError::refusal(Kind::Unknown, "unsupported_request", message).without_attempt()
}
