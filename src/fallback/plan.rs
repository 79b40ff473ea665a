//! Which target comes next, and how long it is worth waiting for. It does no I/O and reads no clock.
//!
//! A plan first goes through the route in order, and gives each target little time while others are
//! left: none to a member of a pool, and 5 s to any other. A target that fails only because it needs a
//! longer wait is *postponed*. Once nothing untried is left, the plan comes back to the postponed
//! target that frees soonest. It also does that before it leaves a pool, if the wait is short.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::order::{Load, Member, stable_draw};
use super::route::Route;
use crate::call::alternatives::{Alternatives, MAX_STATED_WAIT, MAX_WAIT_WITH_OTHERS};
use crate::call::hook::contain;
use crate::types::facts::Resume;
use crate::types::kind::Kind;
use crate::types::target::Target;
use crate::types::time::{FOREVER, later};

/// How often one call comes to a target that keeps asking it to wait.
const MAX_VISITS: u8 = 3;
/// An open circuit is come back to once, for its next probe.
const MAX_VISITS_TO_CIRCUIT: u8 = 2;

/// One go at one destination.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Visit {
    /// The destination's place in its route.
    pub index: usize,
    /// The step of the route, if that is a pool.
    pool: Option<usize>,
    /// From 1.
    number: u8,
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
            alternatives: Alternatives::default(),
            next: None,
            not_before: None,
        }
    }

    /// The first visit of a route that does not begin with a pool. Most calls need no other, and so no [`Plan`].
    pub(super) fn first<P>(route: &Route<P>) -> Option<Self> {
        let members = &route.steps.first()?.members;
        if members.len() > 1 {
            return None;
        }
        let first = route.target(members.start);
        let listed = route.steps.iter().flat_map(|step| step.members.clone());
        let others: Vec<usize> = listed
            .filter(|&index| route.target(index) != first)
            .collect();
        let next = others.first().copied();
        Some(Self {
            alternatives: Alternatives::new(others.len(), next.map(|_| MAX_WAIT_WITH_OTHERS)),
            next,
            ..Self::new(members.start, None)
        })
    }
}

/// How a visit ended, as far as the plan cares.
#[derive(Clone, Copy)]
pub(crate) struct Departure {
    pub kind: Kind,
    pub was_sent: bool,
    /// Whether this kind may go to the rest of the route, and not only to its own detour.
    pub moves_on: bool,
    /// When to come back, if the target was left only because it needs a wait.
    pub postponed: Option<Resume>,
}

#[derive(Debug)]
struct Postponed {
    visit: Visit,
    free_at: Instant,
    resume: Resume,
}

impl Postponed {
    /// A target whose circuit is open may be dead, so it comes after all that are only busy.
    fn awaits_circuit(&self) -> bool {
        matches!(self.resume, Resume::AfterProbe(_))
    }
}

#[derive(Debug)]
pub(crate) struct Plan {
    untried: VecDeque<Visit>,
    tried: Vec<Target>,
    /// The most promising first.
    postponed: Vec<Postponed>,
    /// The pool of the last visit.
    pool: Option<usize>,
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
        let mut untried = VecDeque::new();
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
            untried.extend(
                members
                    .iter()
                    .map(|member| Visit::new(member.index, Some(position))),
            );
        }
        Self {
            untried,
            tried: Vec::new(),
            postponed: Vec::new(),
            pool: None,
        }
    }

    /// Takes a target off the list, wherever the route has it.
    pub(super) fn cross_off<P>(&mut self, route: &Route<P>, target: &Target) {
        self.untried
            .retain(|visit| route.target(visit.index) != target);
        self.tried.push(target.clone());
    }

    /// The targets that it has been to, or must not go to.
    pub(super) fn tried(&self) -> &[Target] {
        &self.tried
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
            // A target that may be dead is not worth waiting for, only to hear the same.
            self.postponed
                .retain(|postponed| !postponed.awaits_circuit());
        }
        if let Some(visit) = visit {
            self.cross_off(route, route.target(visit.index));
            if let Some(resume) = departure.postponed {
                self.postpone(visit, resume, now);
            }
        }
        if !departure.moves_on {
            self.untried.clear();
            self.postponed.clear();
        }
        self.take_detour(route, departure.kind);
    }

    fn postpone(&mut self, visit: Visit, resume: Resume, now: Instant) {
        let (longest_wait, max_visits) = match resume {
            Resume::Never => return,
            Resume::After(_) | Resume::Mended => (MAX_STATED_WAIT, MAX_VISITS),
            // A queue that moves is worth any wait.
            Resume::InQueue(_) => (FOREVER, MAX_VISITS),
            Resume::AfterProbe(_) => (MAX_STATED_WAIT, MAX_VISITS_TO_CIRCUIT),
        };
        let wait = resume.wait().unwrap_or_default();
        if wait <= longest_wait && visit.number < max_visits {
            self.postponed.push(Postponed {
                visit,
                free_at: later(now, wait),
                resume,
            });
            self.postponed
                .sort_by_key(|postponed| (postponed.awaits_circuit(), postponed.free_at));
        }
    }

    /// Puts the route's targets for this kind of failure first.
    fn take_detour<P>(&mut self, route: &Route<P>, kind: Kind) {
        for index in route.detour(kind).rev() {
            if !self.tried.contains(route.target(index)) {
                self.untried.push_front(Visit::new(index, None));
            }
        }
    }

    /// Chooses the next visit.
    pub(crate) fn next<P>(
        &mut self,
        route: &Route<P>,
        now: Instant,
        deadline: Instant,
    ) -> Option<Visit> {
        self.postponed
            .retain(|postponed| postponed.free_at < deadline);
        match self.worth_returning_to(now) {
            Some(position) => Some(self.revisit(position, now)),
            None => self.visit_untried(route, 0, now),
        }
    }

    /// The visit to a target that someone else has chosen, if the plan has one.
    pub(crate) fn visit<P>(
        &mut self,
        route: &Route<P>,
        target: &Target,
        now: Instant,
    ) -> Option<Visit> {
        let is_to_target = |visit: &Visit| route.target(visit.index) == target;
        if let Some(position) = self
            .postponed
            .iter()
            .position(|postponed| is_to_target(&postponed.visit))
        {
            return Some(self.revisit(position, now));
        }
        let position = self.untried.iter().position(is_to_target)?;
        self.visit_untried(route, position, now)
    }

    /// The position of the postponed target that goes before the next untried one, if any does.
    fn worth_returning_to(&self, now: Instant) -> Option<usize> {
        let Some(next_untried) = self.untried.front() else {
            return (!self.postponed.is_empty()).then_some(0);
        };
        let leaves_pool = self.pool.is_some() && next_untried.pool != self.pool;
        if !leaves_pool {
            return None;
        }
        self.postponed.iter().position(|postponed| {
            let was_passed_over_in_pool =
                postponed.visit.pool == self.pool && postponed.visit.number == 1;
            was_passed_over_in_pool
                && !postponed.awaits_circuit()
                && postponed.free_at <= now + MAX_WAIT_WITH_OTHERS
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
        Some(self.start(visit, Duration::ZERO, now))
    }

    fn revisit(&mut self, position: usize, now: Instant) -> Visit {
        let Postponed {
            mut visit,
            free_at,
            resume,
        } = self.postponed.remove(position);
        visit.number += 1;
        visit.not_before = match resume {
            // It waits there, and holds a place meanwhile.
            Resume::InQueue(_) => None,
            _ => Some(free_at),
        };
        self.start(visit, free_at.saturating_duration_since(now), now)
    }

    /// Gives a visit its alternatives. `expected_wait` is how long its target is known to need.
    fn start(&mut self, mut visit: Visit, expected_wait: Duration, now: Instant) -> Visit {
        let rival = self
            .postponed
            .first()
            .filter(|rival| !rival.awaits_circuit());
        let max_wait = if visit.pool.is_some() && visit.number == 1 {
            Some(Duration::ZERO)
        } else if !self.untried.is_empty() {
            Some(MAX_WAIT_WITH_OTHERS)
        } else {
            // Expected waits are rough, so the chosen target gets some slack before the call turns away.
            rival.map(|rival| {
                rival
                    .free_at
                    .saturating_duration_since(now)
                    .max(expected_wait * 2)
                    .max(MAX_WAIT_WITH_OTHERS)
            })
        };
        visit.alternatives = Alternatives::new(self.untried.len(), max_wait);
        let next = self.untried.front().or(rival.map(|rival| &rival.visit));
        visit.next = next.map(|next| next.index);
        self.pool = visit.pool;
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
        while let Some(visit) = plan.next(route, now, now + Duration::from_secs(600)) {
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
