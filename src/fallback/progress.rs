//! One call's way along its route, and which of its failures the caller gets.

use std::error::Error as _;

use tokio::time::Instant;

use super::eligibility::Skipped;
use super::order::Load;
use super::plan::{Departure, Plan, Visit};
use super::route::Route;
use crate::call::event::Event;
use crate::call::lane::Lane;
use crate::call::request::ModelRequest;
use crate::call::state::Call;
use crate::types::attempt::Action;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::kind::Kind;
use crate::types::target::Target;
use crate::types::time::FOREVER;

/// A call that goes to its route's usual first target has none until that fails.
pub(super) struct Progress {
    plan: Plan,
    /// Set if the call is one side of a race.
    lane: Option<Lane>,
    /// Listed among the attempts if the call runs out of other targets.
    skipped: Vec<Skipped>,
    /// The failure to report if nothing answers.
    to_report: Option<ModelError>,
}

impl Progress {
    pub(super) fn new<P>(
        route: &Route<P>,
        request: &ModelRequest<P>,
        lane: Option<Lane>,
        mut skipped: Vec<Skipped>,
        load_of: impl Fn(usize) -> Load,
    ) -> Box<Self> {
        let mut plan = Plan::new(route, request.affinity(), fastrand::f64, load_of);
        for Skipped { target, .. } in &skipped {
            plan.cross_off(route, target);
        }
        if lane.as_ref().is_some_and(Lane::is_backup) {
            // The first side of the race lists them.
            skipped.clear();
        }
        Box::new(Self {
            plan,
            lane,
            skipped,
            to_report: None,
        })
    }

    /// Goes on as if the attempt that this one races had timed out.
    pub(super) fn start_after_timeout<P>(&mut self, route: &Route<P>, moves_on: bool) {
        let departure = Departure {
            kind: Kind::Timeout,
            was_sent: true,
            moves_on,
            postponed: None,
        };
        self.plan.depart(route, None, departure, Instant::now());
    }

    /// Makes this one side of a race, which keeps the target that it is at and those that it has been to.
    pub(super) fn enter_race(&mut self, current: &Target) -> Lane {
        let lane = self.lane.get_or_insert_default();
        for target in self.plan.tried().iter().chain([current]) {
            lane.claim(target);
        }
        lane.clone()
    }

    /// The plan's next visit, other than to a target that another side of a race has.
    pub(super) fn next_visit<P>(&mut self, route: &Route<P>, call: &Call) -> Option<Visit> {
        loop {
            let now = Instant::now();
            let deadline = call.chosen_deadline().unwrap_or(now + FOREVER);
            let visit = self.plan.next(route, now, deadline)?;
            if self
                .lane
                .as_ref()
                .is_none_or(|lane| lane.claim(route.target(visit.index)))
            {
                return Some(visit);
            }
        }
    }

    /// The visit that follows a failed one, or else the error that ends the call.
    pub(super) fn move_on<P>(
        &mut self,
        route: &Route<P>,
        failed: Visit,
        error: ModelError,
        moves_on: bool,
        call: &Call,
    ) -> Result<Visit, ModelError> {
        if error.ends_call() {
            return Err(error);
        }
        let from = route.target(failed.index);
        if let Some(lane) = &self.lane {
            lane.set_moves_on(moves_on);
            if lane.is_backup() && error.is_refusal() {
                lane.release(from);
            }
        }
        let departure = Departure {
            kind: error.kind(),
            was_sent: !error.is_refusal(),
            moves_on,
            postponed: error.postponed_until(),
        };
        self.plan
            .depart(route, Some(failed), departure, Instant::now());

        let next = if call.attempts_left() > 0 {
            self.next_visit(route, call)
        } else {
            None
        };
        let Some(next) = next else {
            return Err(self.give_up(error, moves_on, call));
        };
        let to = route.target(next.index);
        call.record_action(&error, Action::FellBack(to.clone()));
        call.emit(&Event::FallingBack {
            from,
            to,
            error: &error,
        });
        self.to_report = Some(more_telling(self.to_report.take(), error, true));
        Ok(next)
    }

    fn give_up(&mut self, last: ModelError, moves_on: bool, call: &Call) -> ModelError {
        if moves_on {
            for Skipped { target, reason } in self.skipped.drain(..) {
                call.record_failure(ModelError::unsupported(reason), &target);
            }
        }
        let mut error = more_telling(self.to_report.take(), last, moves_on);
        error.set_attempts(call.attempts());
        if !error.is_refusal() && matches!(error.resume(), Resume::InQueue(_)) {
            // That queue is one target's, and a retry of the whole route would not go back to it.
            error.set_resume(None);
        }
        error
    }
}

/// Which of two failures the caller should get. As a rule it is the earlier, since the first target is
/// the one that the caller wanted.
///
/// `later_moves_on` is false if the later failure is what stops the call, as a filter does.
fn more_telling(
    earlier: Option<ModelError>,
    later: ModelError,
    later_moves_on: bool,
) -> ModelError {
    let Some(earlier) = earlier else {
        return later;
    };
    let is_refusal_of =
        |kind| earlier.is_refusal() && earlier.kind() == kind && earlier.source().is_none();
    let keeps_earlier = if is_refusal_of(Kind::InvalidRequest) {
        // That target was skipped, so it has not failed.
        false
    } else if is_refusal_of(Kind::RateLimited) {
        // Nor has one that was only busy.
        later.is_refusal()
    } else {
        let is_newer_of_same_target = earlier.target() == later.target() && !later.is_refusal();
        later_moves_on && !is_newer_of_same_target
    };
    if keeps_earlier { earlier } else { later }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::target::Target;

    fn failure(model: &str, kind: Kind) -> ModelError {
        ModelError::new(kind, "").with_target(Target::new("acme", model))
    }

    #[test]
    fn the_first_real_failure_is_reported_unless_a_later_one_stops_the_call() {
        let reported =
            |earlier, later, moves_on| more_telling(Some(earlier), later, moves_on).kind();
        let first = || failure("a", Kind::Timeout);
        assert_eq!(
            reported(first(), failure("b", Kind::Network), true),
            Kind::Timeout
        );
        assert_eq!(
            reported(first(), failure("a", Kind::Network), true),
            Kind::Network
        );
        assert_eq!(
            reported(first(), failure("b", Kind::ContentFiltered), false),
            Kind::ContentFiltered
        );
        assert_eq!(
            reported(ModelError::unsupported("audio"), first(), true),
            Kind::Timeout
        );
        assert_eq!(
            reported(
                ModelError::refusal(Kind::RateLimited, "busy", ""),
                first(),
                true
            ),
            Kind::Timeout
        );
    }
}
