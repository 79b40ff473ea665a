//! Which target comes next, and how long it is worth waiting for. It does no I/O and reads no clock.
//!
//! A plan first goes through the route in order, and gives each step no more than the route's *patience* while others
//! are left. A target that fails only because it needs a wait, or has an outage that may pass, is *postponed*. Once
//! nothing untried is left, the plan comes back to those: first to the busy one that frees soonest, and then to
//! those that are down, in turn.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::order::{Load, Member, stable_draw};
use super::route::Route;
use crate::call::alternatives::{Alternatives, MAX_STATED_WAIT};
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::hook::contain;
use crate::types::kind::Kind;
use crate::types::target::Target;
use crate::util::time::{FOREVER, later};

/// How often one call comes to a target that keeps asking it to wait.
const MAX_VISITS: u8 = 3;
/// A target that is down gets its next turn after half of the outage so far, within these bounds.
const TURN_GAP: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(5));

/// One go at one destination.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Visit {
    /// The destination's place in its route.
    pub index: usize,
    /// The step of the route, if that is a pool.
    pool: Option<usize>,
    /// From 1.
    pub number: u8,
    /// Whether the visit may wait in a queue. The first visit to a member of a pool does not, since another
    /// may have room at once.
    waits: bool,
    pub alternatives: Alternatives,
    /// The destination that would come next, if any.
    pub next: Option<usize>,
    /// When to start, if not at once.
    pub not_before: Option<Instant>,
}

impl Visit {
    fn new(index: usize, pool: Option<usize>) -> Self {
        Self {
            index,
            pool,
            number: 1,
            waits: pool.is_none(),
            alternatives: Alternatives::default(),
            next: None,
            not_before: None,
        }
    }
}

/// What the call has left. A bound is `None` unless the application has set it.
#[derive(Clone, Copy)]
pub(crate) struct CallBounds {
    pub now: Instant,
    pub deadline: Option<Instant>,
    pub attempts_left: Option<u32>,
}

/// How a visit ended, as far as the plan cares.
#[derive(Clone, Copy)]
pub(crate) struct Departure {
    pub kind: Kind,
    pub was_sent: bool,
    /// Whether this kind may go to the rest of the route, and not only to its own detour.
    pub moves_on: bool,
    /// When to come back, if the target is worth that.
    pub postponed: Option<Resume>,
}

impl Departure {
    pub(super) fn of(error: &ModelError, moves_on: bool) -> Self {
        Self {
            kind: error.kind(),
            was_sent: !error.is_refusal(),
            moves_on,
            postponed: error.postponed_until(),
        }
    }
}

/// Why a target is postponed, from the most promising on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Busy,
    Down,
    /// Trying it could take all of the call's time.
    Hung,
}

#[derive(Clone, Debug)]
struct Postponed {
    visit: Visit,
    cause: Cause,
    free_at: Instant,
    /// It waits in the target's queue, and holds a place there meanwhile.
    has_queue: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    untried: VecDeque<Visit>,
    /// The destinations that it has been to, or must not go to.
    tried: Vec<usize>,
    /// The most promising first.
    postponed: Vec<Postponed>,
    /// The pool that the call is in. Once a member has failed, also the time at which the call stops waiting
    /// for that pool.
    pool: Option<(usize, Option<Instant>)>,
    /// Since when it has had only targets that are down.
    outage_since: Option<Instant>,
}

impl Plan {
    /// `random` orders the members of pools, unless the request has an affinity key. `load_of` tells of the
    /// destination at an index.
    pub(crate) fn new<P>(
        route: &Route<P>,
        affinity: Option<&str>,
        mut random: impl FnMut() -> f64,
        load_of: impl Fn(usize) -> Load,
    ) -> Self {
        let mut untried = VecDeque::with_capacity(route.destinations.len());
        for (position, step) in route.steps.iter().enumerate() {
            if step.members.len() == 1 {
                untried.push_back(Visit::new(step.members.start, None));
                continue;
            }
            let member = |index: usize| {
                let mut load = load_of(index);
                if affinity.is_some() {
                    // Load comes and goes, and a warm cache is worth more.
                    load.waiting = 0;
                }
                let target = route.target(index);
                let draw = affinity.map_or_else(&mut random, |key| stable_draw(key, target));
                Member {
                    index,
                    target,
                    weight: route.destinations[index].weight,
                    draw,
                    load,
                }
            };
            let mut members: Vec<Member<'_>> = step.members.clone().map(member).collect();
            // An order that panics leaves the members in some order, which is better than no answer.
            _ = contain("pool order", || step.order.sort(&mut members));
            for (rank, member) in members.iter().enumerate() {
                untried.push_back(Visit {
                    // The member with the warm cache is worth waiting for.
                    waits: affinity.is_some() && rank == 0,
                    ..Visit::new(member.index, Some(position))
                });
            }
        }
        Self {
            untried,
            tried: Vec::new(),
            postponed: Vec::new(),
            pool: None,
            outage_since: None,
        }
    }

    /// Takes a target off the list, wherever the route has it.
    pub(super) fn cross_off<P>(&mut self, route: &Route<P>, target: &Target) {
        let is_it = |index: &usize| route.target(*index) == target;
        self.untried.retain(|visit| !is_it(&visit.index));
        self.tried.extend((0..route.destinations.len()).find(is_it));
    }

    fn has_tried<P>(&self, route: &Route<P>, index: usize) -> bool {
        let is_it = |tried: &usize| route.target(*tried) == route.target(index);
        self.tried.iter().any(is_it)
    }

    /// Undoes a visit whose target was never asked.
    pub(super) fn put_back(&mut self, visit: Visit) {
        self.untried.push_front(visit);
    }

    /// Whether a timeout would leave the call anywhere to go.
    pub(super) fn has_more<P>(&self, route: &Route<P>) -> bool {
        let mut detour = route.detour(Kind::Timeout);
        !self.untried.is_empty()
            || !self.postponed.is_empty()
            || detour.any(|index| !self.has_tried(route, index))
    }

    pub(super) fn has_better_than_silence(&self) -> bool {
        let best = self.postponed.first();
        !self.untried.is_empty() || best.is_some_and(|best| best.cause < Cause::Hung)
    }

    /// Notes that a visit has failed. `visit` is `None` for a target that the route does not have.
    pub(crate) fn depart<P>(
        &mut self,
        route: &Route<P>,
        visit: Option<Visit>,
        departure: Departure,
        now: Instant,
    ) {
        if departure.was_sent && departure.kind.defaults().blames_request {
            // Only busy targets stay on the list to come back to. One that may be dead would probably fail in
            // the same way again.
            self.postponed.retain(|it| it.cause == Cause::Busy);
        }
        if let Some((visit, resume)) = visit.zip(departure.postponed) {
            self.postpone(visit, resume, departure, now);
        }
        if !departure.moves_on {
            self.untried.clear();
            self.postponed.clear();
        }
        self.take_detour(route, departure.kind);
    }

    fn outage(&self, now: Instant) -> Duration {
        self.outage_since
            .map_or(Duration::ZERO, |since| now - since)
    }

    fn postpone(&mut self, visit: Visit, resume: Resume, departure: Departure, now: Instant) {
        let mut wait = resume.wait().unwrap_or_default();
        let has_queue = matches!(resume, Resume::InQueue(_));
        let cause = match resume {
            Resume::AfterProbe(_) if departure.kind == Kind::Timeout => Cause::Hung,
            Resume::AfterProbe(_) => Cause::Down,
            _ => Cause::Busy,
        };
        let is_worth_it = match cause {
            // A queue that moves is worth any wait.
            Cause::Busy => visit.number < MAX_VISITS && (has_queue || wait <= MAX_STATED_WAIT),
            Cause::Down | Cause::Hung => {
                let may_pass =
                    departure.was_sent || departure.kind.defaults().persist_for.is_some();
                let is_first_time = visit.number == 1 || self.outage_since.is_none();
                let is_waited_out = cause == Cause::Down && may_pass;
                (is_first_time || is_waited_out) && self.outage(now) + wait <= MAX_STATED_WAIT
            }
        };
        if cause == Cause::Down {
            wait = wait.max((self.outage(now) / 2).clamp(TURN_GAP.0, TURN_GAP.1));
        }
        if is_worth_it {
            self.postponed.push(Postponed {
                visit,
                cause,
                free_at: later(now, wait),
                has_queue,
            });
            self.postponed.sort_by_key(|it| (it.cause, it.free_at));
        }
    }

    /// Puts the route's targets for this kind of failure first.
    fn take_detour<P>(&mut self, route: &Route<P>, kind: Kind) {
        for index in route.detour(kind).rev() {
            if !self.has_tried(route, index) {
                self.untried.push_front(Visit::new(index, None));
            }
        }
    }

    /// Chooses the next visit.
    pub(crate) fn next<P>(&mut self, route: &Route<P>, bounds: CallBounds) -> Option<Visit> {
        if bounds.attempts_left == Some(0) {
            return None;
        }
        let deadline = bounds.deadline.unwrap_or(bounds.now + FOREVER);
        self.postponed.retain(|it| it.free_at < deadline);
        if let Some(position) = self.choose_in_pool(route, bounds) {
            return Some(self.revisit(route, position, bounds.now));
        }
        if self.untried.is_empty() && !self.postponed.is_empty() {
            return Some(self.revisit(route, 0, bounds.now));
        }
        self.visit_untried(route, 0, bounds.now)
    }

    /// Chooses the visit that would follow a timeout, among the destinations that may run beside another.
    pub(super) fn next_beside<P>(
        &mut self,
        route: &Route<P>,
        bounds: CallBounds,
        moves_on: bool,
        may_overlap: impl Fn(usize) -> bool,
    ) -> Option<Visit> {
        let is_detour = |index| route.detour(Kind::Timeout).any(|detour| detour == index);
        self.take_detour(route, Kind::Timeout);
        let mut passed_over = Vec::new();
        let chosen = loop {
            let visit = self.next(route, bounds)?;
            if (moves_on || is_detour(visit.index)) && may_overlap(visit.index) {
                break visit;
            }
            passed_over.push(visit);
        };
        for visit in passed_over.into_iter().rev() {
            self.put_back(visit);
        }
        Some(chosen)
    }

    /// The visit to a target that someone else has chosen, if the plan has one.
    pub(crate) fn visit<P>(
        &mut self,
        route: &Route<P>,
        target: &Target,
        bounds: CallBounds,
    ) -> Option<Visit> {
        self.choose_in_pool(route, bounds);
        let is_to_target = |visit: &Visit| route.target(visit.index) == target;
        if let Some(position) = self.postponed.iter().position(|it| is_to_target(&it.visit)) {
            return Some(self.revisit(route, position, bounds.now));
        }
        let position = self.untried.iter().position(is_to_target)?;
        self.visit_untried(route, position, bounds.now)
    }

    /// Chooses within a pool, and keeps it from using up the time and attempts that later steps need. Once
    /// its share is spent, its untried members go last. If all are tried while it has some left, this returns
    /// the position of a member that will soon have room.
    fn choose_in_pool<P>(&mut self, route: &Route<P>, bounds: CallBounds) -> Option<usize> {
        let (pool, patience_ends) = self.pool.as_mut()?;
        let pool = Some(*pool);
        let time_left = bounds
            .deadline
            .map_or(FOREVER, |at| at - bounds.now.min(at));
        let patience = route.patience.min(time_left / 2);
        let patience_ends = *patience_ends.get_or_insert(later(bounds.now, patience));

        let mut later_steps: Vec<_> = self.untried.iter().filter(|it| it.pool != pool).collect();
        later_steps.dedup_by(|one, other| one.pool.is_some() && one.pool == other.pool);
        let kept = later_steps.len() as u32;
        let is_spent =
            bounds.now > patience_ends || bounds.attempts_left.is_some_and(|left| left <= kept);
        if is_spent {
            let untried = self.untried.make_contiguous();
            untried.sort_by_key(|visit| visit.pool == pool);
            return None;
        }
        if self.untried.front()?.pool == pool {
            return None;
        }
        self.postponed.iter().position(|it| {
            let was_passed_over = it.visit.pool == pool && !it.visit.waits;
            was_passed_over && it.cause == Cause::Busy && it.free_at <= patience_ends
        })
    }

    fn visit_untried<P>(
        &mut self,
        route: &Route<P>,
        position: usize,
        now: Instant,
    ) -> Option<Visit> {
        let visit = self.untried.remove(position)?;
        self.cross_off(route, route.target(visit.index));
        Some(self.start(route, visit, Duration::ZERO, now))
    }

    fn revisit<P>(&mut self, route: &Route<P>, position: usize, now: Instant) -> Visit {
        let Postponed {
            mut visit,
            cause,
            free_at,
            has_queue,
        } = self.postponed.remove(position);
        if cause != Cause::Busy {
            self.outage_since.get_or_insert(now);
        }
        visit.number = visit.number.saturating_add(1);
        visit.waits = true;
        visit.not_before = (!has_queue).then_some(free_at);
        self.start(route, visit, free_at.saturating_duration_since(now), now)
    }

    /// Gives a visit its alternatives. `expected_wait` is how long its target is known to need.
    fn start<P>(
        &mut self,
        route: &Route<P>,
        mut visit: Visit,
        expected_wait: Duration,
        now: Instant,
    ) -> Visit {
        if self.pool.map(|(pool, _)| pool) != visit.pool {
            self.pool = visit.pool.map(|pool| (pool, None));
        }
        let patience = match self.pool {
            Some((_, Some(ends))) if visit.number > 1 => ends.saturating_duration_since(now),
            _ => route.patience,
        };
        let rival = self.postponed.first().filter(|it| it.cause == Cause::Busy);
        let max_wait = match rival {
            None if self.untried.is_empty() => None,
            _ if !visit.waits => Some(Duration::ZERO),
            _ if !self.untried.is_empty() => Some(patience),
            // There will be no coming back, so this time the call stays.
            _ if visit.number >= MAX_VISITS => None,
            // Expected waits are rough, so the chosen target gets some slack before the call turns away.
            _ => rival.map(|rival| {
                let rivals_wait = rival.free_at.saturating_duration_since(now);
                rivals_wait.max(expected_wait * 2).max(route.patience)
            }),
        };
        let others_may_recover = self.postponed.iter().any(|it| it.cause != Cause::Hung);
        let outage = self.outage(visit.not_before.unwrap_or(now).max(now));
        visit.alternatives = Alternatives::new(self.untried.len(), max_wait)
            .in_outage(outage, max_wait.is_none() && others_may_recover);
        let next = self.untried.front().or(rival.map(|rival| &rival.visit));
        visit.next = next.map(|next| next.index);
        visit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn targets(models: &str) -> Vec<Target> {
        models
            .chars()
            .map(|model| Target::new("acme", model))
            .collect()
    }

    /// The models visited and their longest waits in seconds, if each visit ends as `end` says.
    fn walk(
        route: &Route,
        end: impl Fn(&str) -> (Kind, Option<Resume>),
    ) -> Vec<(&str, Option<u64>)> {
        let now = Instant::now();
        let mut plan = Plan::new(route, None, || 0.5, |_| Load::default());
        let mut visits = Vec::new();
        let bounds = CallBounds {
            now,
            deadline: None,
            attempts_left: None,
        };
        while let Some(visit) = plan.next(route, bounds) {
            let model = route.target(visit.index).model();
            let (kind, postponed) = end(model);
            let moves_on = kind.defaults().moves_on;
            plan.depart(
                route,
                Some(visit),
                Departure {
                    kind,
                    was_sent: true,
                    moves_on,
                    postponed,
                },
                now,
            );
            visits.push((
                model,
                visit.alternatives.max_wait().map(|wait| wait.as_secs()),
            ));
        }
        visits
    }

    #[test]
    fn each_target_is_tried_once_and_only_the_last_may_take_its_time() {
        let route = Route::new(targets("aba"));
        assert_eq!(
            walk(&route, |_| (Kind::Network, None)),
            [("a", Some(5)), ("b", None)]
        );
    }

    #[test]
    fn a_postponed_target_is_come_back_to_a_bounded_number_of_times() {
        let route = Route::new(targets("ab"));
        let throttled = Some(Resume::After(Duration::from_secs(30)));
        let visits = walk(&route, |model| {
            (Kind::RateLimited, throttled.filter(|_| model == "a"))
        });
        assert_eq!(
            visits,
            [("a", Some(5)), ("b", Some(30)), ("a", None), ("a", None)]
        );
    }

    #[test]
    fn a_briefly_busy_pool_is_waited_for_before_the_next_step() {
        let route = Route::default().pool(targets("ab")).pool(targets("c"));
        let busy = Some(Resume::InQueue(Duration::from_secs(2)));
        let visits = walk(&route, |model| {
            (Kind::RateLimited, busy.filter(|_| model == "b"))
        });
        assert_eq!(
            visits[..4],
            [
                ("a", Some(0)),
                ("b", Some(0)),
                ("b", Some(5)),
                ("c", Some(5))
            ]
        );
    }

    #[test]
    fn a_kind_that_does_not_move_on_has_only_its_detour() {
        let route = Route::new(targets("ab")).on(Kind::BudgetExceeded, targets("z"));
        assert_eq!(
            walk(&route, |_| (Kind::BudgetExceeded, None)),
            [("a", Some(5)), ("z", None)]
        );
    }
}
