//! Sends one call's attempts, copies and probes to the targets of its route.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tower::{BoxError, Service};

use super::leg::{Leg, skipped_for_silence};
use super::plan::Visit;
use super::probe::Prober;
use super::responsiveness::AnswerMode;
use super::route::Route;
use super::router::Router;
use super::wait::{Deadline, Standing};
use crate::call::alternatives::Alternatives;
use crate::call::event::Event;
use crate::call::extensions::NewConnection;
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::state::{Call, LONGEST_TIMEOUT};
use crate::call::view::Repeat;
use crate::types::target::Target;

pub(super) struct Sender<S, P> {
    pub inner: S,
    pub router: Arc<Router<P>>,
    /// The place of the call's route in the router.
    pub route: usize,
    /// Never changed, so that each target starts from what the caller sent.
    pub original: ModelRequest<P>,
    pub call: Call,
    pub mode: AnswerMode,
    /// How many targets come after the one that was started last. A copy leaves an attempt for each. An earlier leg's own
    /// count would include targets that have since had their turn.
    pub targets_left: u32,
}

impl<S, P> Sender<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified + Send, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    P: Clone + Send + 'static,
{
    pub(super) fn route(&self) -> &Route<P> {
        self.router.route(self.route)
    }

    pub(super) fn target(&self, visit: &Visit) -> &Target {
        self.route().target(visit.index)
    }

    /// How the request may be repeated at the destination of this index.
    pub(super) fn repeat_at(&self, index: usize) -> Repeat {
        self.router.repeat(self.route, index, &self.original)
    }

    pub(super) fn repeat(&self, leg: &mut Leg<S, P>) -> Repeat {
        let index = leg.visit.index;
        *leg.repeat.get_or_insert_with(|| self.repeat_at(index))
    }

    /// A visit's alternatives, with the time that the next target needs.
    fn alternatives(&self, visit: &Visit, now: Instant) -> Alternatives {
        let needs = self.router.backup_for(self.route, visit).and_then(|next| {
            let record = self.router.record(self.route, next);
            Some(record.lock().usual(self.mode, now)?.nearly_always())
        });
        visit.alternatives.next_needs(needs)
    }

    /// Sends a leg's first attempt, unless its target is silent and `may_skip`.
    pub(super) fn start(&mut self, leg: &mut Leg<S, P>, may_skip: bool, now: Instant) {
        let is_silent = leg.arrive(now);
        leg.may_skip = may_skip;
        self.targets_left = leg.visit.alternatives.targets_left();
        let request = self.request_for(&leg.visit);
        let attempt = if is_silent && may_skip {
            Forward::refused(request, skipped_for_silence())
        } else {
            self.send(request, &leg.visit, self.alternatives(&leg.visit, now))
        };
        leg.add_attempt(attempt);
        // That is as soon as it has had to wait.
        leg.next_review = Some(now);
    }

    fn request_for(&self, visit: &Visit) -> ModelRequest<P> {
        self.original.clone_for(self.target(visit))
    }

    fn send(
        &mut self,
        mut request: ModelRequest<P>,
        visit: &Visit,
        alternatives: Alternatives,
    ) -> Forward<S, P> {
        let outer = request.alternatives().unwrap_or_default();
        request.set_alternatives(alternatives.within(outer));
        match self.router.address(self.route, visit.index, &mut request) {
            Ok(()) => Forward::new(&mut self.inner, request),
            Err(error) => Forward::refused(request, error),
        }
    }

    /// Asks a leg's [three questions](super::wait), and sends the probe or the copy that they call for.
    pub(super) fn review(&mut self, leg: &mut Leg<S, P>, now: Instant) {
        let deadline = self.call.chosen_deadline().map(|at| Deadline {
            at,
            alternatives: self.alternatives(&leg.visit, now),
        });
        let has_others = self.route().destinations.len() > 1;
        let may_copy = self.route().races != Some(false);

        let target = leg.record.lock();
        let must_show_itself =
            deadline.is_some_and(|deadline| leg.wait.mind_deadline(&target, deadline, now));
        leg.wait.mind_attempt(&target, leg.sent_at, now);
        if target.is_silent(now) {
            leg.wait.lower_to(Standing::Silent);
        }
        if leg.wait.standing == Standing::Covered {
            leg.discount();
        }
        leg.next_review = leg.wait.next_review(&target, leg.sent_at, deadline, now);
        let Some(sent_at) = leg.sent_at else { return };
        let has_remedy = has_others || may_copy;
        let needs_probe = has_others && must_show_itself
            || leg.wait.needs_probe(&target, sent_at, has_remedy, now);
        let is_stuck = leg.wait.is_stuck(&target, sent_at, now);
        let is_surely_stuck = leg.wait.is_surely_stuck(&target, sent_at, now);
        let answered_at = target.answered_at;
        drop(target);

        if let Some(at) = answered_at.filter(|_| now < leg.wait.began() + LONGEST_TIMEOUT) {
            self.call.heard_from_target(at);
        }
        if needs_probe {
            self.probe(leg, now);
        }
        if is_surely_stuck {
            leg.make_room_for_copy();
        }
        if is_stuck && !leg.is_parked {
            self.copy(leg, now);
        }
    }

    fn probe(&self, leg: &Leg<S, P>, now: Instant) {
        let Some(round) = leg.record.lock().begin_probing(now) else {
            return;
        };
        match self
            .router
            .probe(self.route, leg.visit.index, &self.original)
        {
            Some(probe) => Prober::spawn(self.inner.clone(), probe, &leg.record, round),
            None => leg.record.lock().end_probing(round),
        }
    }

    /// A copy neither queues nor is retried, since the first attempt still waits.
    fn copy(&mut self, leg: &mut Leg<S, P>, now: Instant) {
        let has_attempt = self.call.attempts_left() > self.targets_left;
        if !has_attempt || !self.route().may_copy(self.repeat(leg)) {
            return;
        }
        let target = self.target(&leg.visit);
        self.call.emit(&Event::Hedging { target });
        let others = leg.visit.alternatives.targets_left();
        let at_once = Alternatives::new(others as usize, Some(Duration::ZERO));
        let mut request = self.request_for(&leg.visit);
        request.extensions_mut().insert(NewConnection);
        let attempt = self.send(request, &leg.visit, at_once);
        leg.wait.start_copy(&mut leg.record.lock(), now);
        leg.add_attempt(attempt);
    }
}
