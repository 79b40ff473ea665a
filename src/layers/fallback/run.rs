//! Takes one call along its route.
//!
//! This is Happy Eyeballs (RFC 8305): one loop over a [`Plan`] and the attempts in flight. The next target starts
//! when none is running, or when all that are have lost the call's trust: see [`wait`](super::wait). The first answer
//! wins, unless a better target may still give one.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::time::Instant;
use tower::{BoxError, Service};

use super::leg::{Leg, LegEvent, until_probed};
use super::plan::{CallBounds, Departure, Plan, Visit};
use super::report::Report;
use super::router::{Router, mode_of};
use super::sender::Sender;
use super::wait::{Standing, Wait};
use crate::call::event::Event;
use crate::call::extensions::{Hedging, Resumable};
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::state::{Call, DEFAULT_MAX_ATTEMPTS};
use crate::call::view::Repeat;
use crate::types::attempt::Action;
use crate::types::error::ModelError;
use crate::types::hook::contain;
use crate::types::kind::Kind;
use crate::types::target::Target;
use crate::util::time::{Alarm, later};

pub(super) struct Run<S: Service<ModelRequest<P>>, P> {
    sender: Sender<S, P>,
    plan: Plan,
    /// The targets that are being tried, the best first.
    legs: Vec<Leg<S, P>>,
    report: Report,
    hedge: HedgeState,
    /// False if a layer above is trying the route again, which must not multiply the attempts.
    renews_bounds: bool,
    /// False once a backup has failed in a way that must not be got around, as by a filter.
    may_add_backup: bool,
    alarm: Alarm,
}

enum HedgeState {
    None,
    Due(Instant, Hedging),
    /// It is approved, and has not left yet.
    Approved(Hedging),
}

impl<S, P> Run<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified + Send, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    P: Clone + Send + 'static,
{
    /// Sends the first attempt.
    pub(super) fn start(
        inner: S,
        router: Arc<Router<P>>,
        route: usize,
        mut request: ModelRequest<P>,
    ) -> Self {
        let call = request.call().clone();
        let now = Instant::now();
        let mode = mode_of(&request);
        let load_of = |index| router.record(route, index).lock().load(mode, now);
        let mut plan = Plan::new(
            router.route(route),
            request.affinity(),
            fastrand::f64,
            load_of,
        );
        let skipped = router.ineligible(route, &request);
        for skipped in &skipped {
            plan.cross_off(router.route(route), &skipped.target);
        }
        let resumable = request.extensions().get::<Resumable>();
        let is_continuation = resumable.is_some_and(|it| it.is_continuation);
        for target in resumable.iter().flat_map(|it| &it.passed_over) {
            let mut without = plan.clone();
            without.cross_off(router.route(route), target.listed());
            if without.has_more(router.route(route)) {
                plan = without;
            }
        }
        let hedging = request.extensions_mut().remove::<Hedging>();
        let mut run = Self {
            renews_bounds: call.attempts_sent() == 0 || is_continuation,
            sender: Sender {
                inner,
                router,
                route,
                original: request,
                call,
                mode,
                targets_left: 0,
            },
            plan,
            legs: Vec::with_capacity(1),
            report: Report::new(skipped),
            hedge: HedgeState::None,
            may_add_backup: true,
            alarm: Alarm::default(),
        };
        run.add_leg(now);
        if let Some((first, hedging)) = run.legs.first().zip(hedging) {
            let target = run.sender.target(&first.visit);
            if let Ok(Some(delay)) = contain("hedge", || hedging.0.delay(target)) {
                run.hedge = HedgeState::Due(later(now, delay), hedging);
            }
        }
        run.start_last_leg(now);
        run
    }

    pub(super) async fn finish(mut self) -> Result<S::Response, ModelError> {
        while !self.legs.is_empty() {
            let change = poll_fn(|cx| self.poll_change(cx)).await;
            let now = Instant::now();
            match change {
                Some((position, LegEvent::Answered)) => self.leg_answered(position),
                Some((position, LegEvent::Failed(error))) => {
                    self.leg_failed(position, error, now)?
                }
                Some((position, LegEvent::Moved)) => self.leg_moved(position, now),
                None if self.has_deadline_passed(now) => return self.miss_deadline(now).await,
                Some((_, LegEvent::Parked)) => self.leg_parked(),
                None if self.stay_ends_at().is_some_and(|at| at <= now) => self.end_stay(),
                None => {}
            }
            self.review(now)?;
            if let Some(response) = self.take_answer(now) {
                return Ok(response);
            }
        }
        Err(self.report.finish(&self.sender.call))
    }

    fn call(&self) -> &Call {
        &self.sender.call
    }

    /// Waits for a leg to change. `None` if a time has come instead.
    fn poll_change(&mut self, cx: &mut Context<'_>) -> Poll<Option<(usize, LegEvent)>> {
        let router = &self.sender.router;
        let is_final = |error: &ModelError| error.ends_call() || !router.moves_on(error.kind());
        for (position, leg) in self.legs.iter_mut().enumerate() {
            if let Poll::Ready(change) = leg.poll(is_final, cx) {
                return Poll::Ready(Some((position, change)));
            }
        }
        let hedge_at = match self.hedge {
            HedgeState::Due(at, _) => Some(at),
            HedgeState::None | HedgeState::Approved(_) => None,
        };
        let reviews = self.legs.iter().filter_map(|leg| leg.next_review);
        let deadline = self
            .call()
            .chosen_deadline()
            .or_else(|| self.stay_ends_at());
        let times = reviews.chain(hedge_at).chain(deadline);
        match times.min() {
            Some(at) if at <= Instant::now() => Poll::Ready(None),
            Some(at) => self.alarm.poll_at(at, cx).map(|()| None),
            None => Poll::Pending,
        }
    }

    /// The default deadline bounds the stay at one target. So when it comes, the call goes on if it has anywhere to go.
    fn stay_ends_at(&self) -> Option<Instant> {
        let is_staying = self
            .legs
            .iter()
            .any(|leg| leg.wait.standing < Standing::Silent);
        let may_go_on = self.renews_bounds && self.plan.has_more(self.sender.route());
        (is_staying && may_go_on).then(|| self.call().deadline())
    }

    fn end_stay(&mut self) {
        for leg in &mut self.legs {
            leg.wait.lower_to(Standing::Silent);
        }
    }

    fn leg_answered(&mut self, position: usize) {
        self.announce_backup(position);
        self.legs.truncate(position + 1);
    }

    fn leg_moved(&mut self, position: usize, now: Instant) {
        self.announce_backup(position);
        self.legs[position].next_review = Some(now);
    }

    /// A call that has had to wait for a budget has no money to spare for a hedge.
    fn leg_parked(&mut self) {
        if matches!(self.hedge, HedgeState::Due(..)) {
            self.hedge = HedgeState::None;
        }
    }

    /// Tells the observers of a backup once it has left, since one that is refused costs nothing.
    fn announce_backup(&mut self, position: usize) {
        let is_news = !std::mem::replace(&mut self.legs[position].has_left, true);
        if is_news && position > 0 {
            let target = self.sender.target(&self.legs[position - 1].visit);
            self.call().emit(&Event::Hedging { target });
            self.hedge = HedgeState::None;
        }
    }

    /// Goes on without the leg, unless its failure ends the call.
    fn leg_failed(
        &mut self,
        position: usize,
        mut error: ModelError,
        now: Instant,
    ) -> Result<(), ModelError> {
        let mut leg = self.legs.remove(position);
        let may_have_arrived = !error.ends_call() && !error.shows_nothing_ran();
        if may_have_arrived && self.sender.repeat(&mut leg) == Repeat::Never {
            error = error.having_run();
        }
        let visit = leg.visit;
        drop(leg);

        let moves_on = !error.ends_call() && self.sender.router.moves_on(error.kind());
        if !moves_on && position > 0 {
            // A better target may yet answer, so the call goes on. This backup can still be tried afterwards
            // if it was only refused.
            self.may_add_backup = false;
            if error.is_refusal() {
                self.plan.put_back(visit);
                self.refund_hedge();
            }
            return Ok(());
        }
        if error.ends_call() {
            return Err(error);
        }
        if !moves_on {
            self.legs.clear();
        }
        let departure = Departure::of(&error, moves_on);
        self.plan
            .depart(self.sender.route(), Some(visit), departure, now);
        if self.legs.is_empty() {
            self.may_add_backup = true;
            self.add_leg(now);
        } else if self.wants_backup() && !self.add_backup(now) && error.is_refusal() {
            self.refund_hedge();
        }
        if let Some(next) = self.legs.get(position) {
            fell_back(self.call(), &error, self.sender.target(&next.visit));
        }
        self.report.add(error, moves_on);
        Ok(())
    }

    /// Reviews the legs that are due, and starts another if they call for it.
    fn review(&mut self, now: Instant) -> Result<(), ModelError> {
        for leg in &mut self.legs {
            if leg.has_started() && leg.next_review.is_some_and(|at| at <= now) {
                self.sender.review(leg, now);
            }
        }
        if self.wants_backup() && !self.add_backup(now) {
            self.leave_if_silent(now)?;
        }
        self.make_room_for_backup(now);
        self.hedge_if_due(now);
        let is_due = |leg: &Leg<S, P>| leg.visit.not_before.is_none_or(|at| at <= now);
        if self
            .legs
            .last()
            .is_some_and(|leg| !leg.has_started() && is_due(leg))
        {
            self.start_last_leg(now);
        }
        Ok(())
    }

    /// The last leg's answer, once no better target is worth waiting for.
    fn take_answer(&mut self, now: Instant) -> Option<S::Response> {
        let (last, better) = self.legs.split_last_mut()?;
        let are_all_raced = better
            .iter()
            .all(|leg| leg.wait.standing >= Standing::Raced);
        let mut response = last.answer.take_if(|_| are_all_raced)?;
        let call = &self.sender.call;
        for timeout in better.iter_mut().filter_map(|leg| leg.give_up(now)) {
            fell_back(call, &timeout, response.info().target());
        }
        if !better.is_empty() || !response.info().attempts().is_empty() {
            response.info().set_attempts(call.attempts());
        }
        Some(response)
    }

    fn has_deadline_passed(&self, now: Instant) -> bool {
        self.call().chosen_deadline().is_some_and(|at| now >= at)
    }

    /// Counts the deadline against the targets that missed it.
    async fn miss_deadline(mut self, now: Instant) -> Result<S::Response, ModelError> {
        let first = &mut self.legs[0];
        let may_have_run = first.sent_at.is_some() && self.sender.repeat(first) == Repeat::Never;
        for leg in &mut self.legs {
            leg.give_up(now);
        }
        if may_have_run {
            let mut error = self.call().deadline_error().without_attempt();
            error.set_attempts(self.call().attempts());
            return Err(error.having_run());
        }
        // The outermost layer ends the call.
        pending().await
    }

    fn bounds(&self, now: Instant) -> CallBounds {
        CallBounds {
            now,
            deadline: self.call().chosen_deadline(),
            attempts_left: self.call().chosen_attempts_left(),
        }
    }

    /// Adds a leg for the plan's next visit, if it has one.
    fn add_leg(&mut self, now: Instant) {
        if let Some(visit) = self.plan.next(self.sender.route(), self.bounds(now)) {
            self.push_leg(visit, now);
        }
    }

    fn push_leg(&mut self, visit: Visit, now: Instant) {
        if self.renews_bounds {
            // The legs that go on beside this one each have a turn's attempts of their own.
            let kept_for_running = self.legs.len() as u32 * DEFAULT_MAX_ATTEMPTS;
            let kept_for_others = visit.alternatives.targets_left() + kept_for_running;
            self.call().renew_default_bounds(kept_for_others);
        }
        let record = self.sender.router.record(self.sender.route, visit.index);
        let wait = Wait::new(self.sender.mode, visit.not_before.unwrap_or(now).max(now));
        self.legs.push(Leg::new(visit, record.clone(), wait));
    }

    fn start_last_leg(&mut self, now: Instant) {
        if let Some(leg) = self.legs.last_mut() {
            let may_skip = leg.visit.number == 1 && self.plan.has_more(self.sender.route());
            self.sender.start(leg, may_skip, now);
        }
    }

    fn wants_backup(&self) -> bool {
        !self.legs.is_empty() && self.legs.iter().all(Leg::wants_backup)
    }

    /// A backup's visit and the plan that would follow it, if it may run beside the other legs.
    fn plan_backup(&mut self, now: Instant) -> Option<(Visit, Plan)> {
        let bounds = self.bounds(now);
        let sender = &self.sender;
        let route = sender.route();
        let is_possible = self.may_add_backup
            && self.plan.has_more(route)
            && self
                .legs
                .iter_mut()
                .all(|leg| route.may_overlap(sender.repeat(leg)));
        let mut plan = is_possible.then(|| self.plan.clone())?;
        let moves_on = sender.router.moves_on(Kind::Timeout);
        let may_overlap = |index| route.may_overlap(sender.repeat_at(index));
        let visit = plan.next_beside(route, bounds, moves_on, may_overlap)?;
        Some((visit, plan))
    }

    fn add_backup(&mut self, now: Instant) -> bool {
        let Some((visit, plan)) = self.plan_backup(now) else {
            return false;
        };
        self.plan = plan;
        self.push_leg(visit, now);
        true
    }

    /// Where nothing may run beside a silent target, the call gives it up for the next.
    fn leave_if_silent(&mut self, now: Instant) -> Result<(), ModelError> {
        let has_attempt = self.call().chosen_attempts_left() != Some(0);
        let [leg] = &mut self.legs[..] else {
            return Ok(());
        };
        let may_leave = leg.wait.standing == Standing::Silent
            && has_attempt
            && self.plan.has_better_than_silence()
            && self.sender.router.moves_on(Kind::Timeout)
            && self.sender.repeat(leg) != Repeat::Never;
        match may_leave.then(|| leg.give_up(now)).flatten() {
            Some(timeout) => self.leg_failed(0, until_probed(timeout), now),
            None => Ok(()),
        }
    }

    /// A backup that a budget keeps waiting may be waiting for this call's own hold. The call then gives up the attempt
    /// that has the hold, if it needs the backup or if that attempt has not left.
    fn make_room_for_backup(&mut self, now: Instant) {
        while let [.., held, backup] = &mut self.legs[..]
            && backup.is_parked
            && backup.sent_at.is_none()
            && (held.wait.needs_backup() || held.sent_at.is_none() && !held.is_parked)
        {
            if let Some(timeout) = held.give_up(now) {
                fell_back(
                    &self.sender.call,
                    &timeout,
                    self.sender.target(&backup.visit),
                );
                self.report.add(timeout, true);
            }
            self.legs.remove(self.legs.len() - 2);
        }
    }

    fn hedge_if_due(&mut self, now: Instant) {
        let hedging = match &self.hedge {
            HedgeState::Due(at, hedging) if *at <= now => hedging.clone(),
            _ => return,
        };
        self.hedge = HedgeState::None;
        let is_alone = matches!(&self.legs[..], [leg] if leg.has_started() && leg.answer.is_none());
        if is_alone
            && self.plan_backup(now).is_some()
            && contain("hedge", || hedging.0.approve()).unwrap_or(false)
        {
            self.legs[0].wait.lower_to(Standing::Raced);
            self.hedge = HedgeState::Approved(hedging);
            self.add_backup(now);
        }
    }

    fn refund_hedge(&mut self) {
        if let HedgeState::Approved(hedging) = &self.hedge {
            _ = contain("hedge", || hedging.0.refund());
            self.hedge = HedgeState::None;
        }
    }
}

fn fell_back(call: &Call, error: &ModelError, to: &Target) {
    call.record_action(error, Action::FellBack(to.clone()));
    if let Some(from) = error.target() {
        call.emit(&Event::FallingBack { from, to, error });
    }
}
