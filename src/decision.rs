//! The layers' decisions as a pure function, for durable executors. See [`Decider`].

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::call::extensions::NoRetries;
use crate::call::request::ModelRequest;
use crate::call::state::{DEFAULT_DEADLINE, DEFAULT_MAX_ATTEMPTS};
use crate::layers::fallback::layer::FallbackLayer;
use crate::layers::fallback::order::Load;
use crate::layers::fallback::plan::{CallBounds, Departure, Plan, Visit};
use crate::layers::fallback::route::Route;
use crate::layers::fallback::router::Router;
use crate::layers::retry::policy::{NextAttempt, Reason, Retries, RetryPolicy, Situation};
use crate::types::attempt::{Action, Attempt};
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;
use crate::util::time::later;

/// Decides what follows a failure with the code that [`RetryLayer`](crate::RetryLayer) and
/// [`FallbackLayer`] run, but with no runtime and no state: the same input gives the same [`Decision`].
///
/// What depends on other calls (the retry budget, learning, circuits, queues and races) plays no part.
///
/// ```
/// use llm_tower::decision::Decider;
/// use llm_tower::{FallbackLayer, Kind, ModelError, Route, Target};
///
/// let [primary, backup] = ["primary", "backup"].map(|provider| Target::new(provider, "small"));
/// let route: Route = Route::new([primary.clone(), backup.clone()]);
/// let decider = Decider::new(Default::default(), FallbackLayer::new(route), "chat");
///
/// let error = ModelError::new(Kind::ServerError, "oops");
/// let first = decider.decide(&error, &primary, &[], 0.5);
/// assert!(first.retry);
/// let second = decider.decide(&error, &primary, &[first.attempt], 0.5);
/// assert_eq!(second.fallback, Some(backup));
/// ```
#[derive(Clone, Debug)]
pub struct Decider<P = HttpRequest> {
    policy: RetryPolicy,
    fallback: FallbackLayer<P>,
    route: Target,
}

/// What to do after a failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// Whether to try the same target again.
    pub retry: bool,
    /// How long to wait first, before a retry or before going back to a target that was passed over.
    pub delay: Duration,
    /// Why it is or is not tried again.
    pub reason: Reason,
    /// The provider and model to go on to. With neither this nor a retry, the call has failed.
    pub fallback: Option<Target>,
    /// Whether the provider may have begun on the request. One that [acts](ModelRequest::acting) must then not be sent again.
    #[serde(default)]
    pub may_have_arrived: bool,
    /// This failure, to append to the attempts that the next decision gets.
    pub attempt: Attempt,
}

impl<P> Decider<P> {
    /// A decider for calls on the route of this name.
    pub fn new(policy: RetryPolicy, fallback: FallbackLayer<P>, route: &str) -> Self {
        let route = Target::route(route);
        let router = fallback.router.serving(&route);
        Self {
            policy,
            fallback: FallbackLayer { router },
            route,
        }
    }

    /// `earlier` holds the call's attempts before this one. `random`, from 0 to 1, sets the jitter and
    /// the order of a pool's untried members.
    pub fn decide(
        &self,
        error: &ModelError,
        target: &Target,
        earlier: &[Attempt],
        random: f64,
    ) -> Decision {
        let mut replay = self.replay(None, random);
        for attempt in earlier {
            replay.repeat(attempt);
        }
        replay.arrive_at(target);
        replay.count(!error.is_refusal());

        let timeout = self.policy.deadline.unwrap_or(DEFAULT_DEADLINE);
        let alternatives = replay
            .visit
            .map(|visit| visit.alternatives)
            .unwrap_or_default();
        let deadline = replay.bounds().deadline;
        let leave_by =
            deadline.and_then(|deadline| alternatives.leave_by(replay.started, deadline));
        let situation = Situation {
            retries: &replay.retries,
            elapsed: replay.retries.waited,
            alternatives,
            time_to_retry: leave_by.map(|time| time.saturating_duration_since(replay.now)),
            time_left: timeout.saturating_sub(replay.elapsed()),
            attempts_left: replay.attempts_left(),
            random,
        };
        let may_have_arrived = !error.shows_nothing_ran();
        let mut attempt = error.to_attempt(target, replay.elapsed());
        let reason = match self.policy.decide(error, &situation) {
            Ok(NextAttempt { delay, reason, .. }) => {
                attempt.action = Action::Retried(delay);
                return Decision {
                    retry: true,
                    delay,
                    reason,
                    fallback: None,
                    may_have_arrived,
                    attempt,
                };
            }
            Err(reason) => reason,
        };

        let left = self.policy.leave(error.clone(), reason, &situation);
        attempt.postponed = left.postponed_until();
        replay.depart(&attempt);
        let Some((next, delay)) = replay.next().filter(|_| !error.ends_call()) else {
            attempt.postponed = None;
            return Decision {
                retry: false,
                delay: Duration::ZERO,
                reason,
                fallback: None,
                may_have_arrived,
                attempt,
            };
        };
        attempt.action = Action::FellBack(next.clone());
        Decision {
            retry: false,
            delay,
            reason,
            fallback: Some(next),
            may_have_arrived,
            attempt,
        }
    }
}

impl<P> Decider<P> {
    fn replay(&self, affinity: Option<&str>, random: f64) -> Replay<'_, P> {
        let router = &*self.fallback.router;
        let mut draws = fastrand::Rng::with_seed(random.to_bits());
        let routing = router.route_for(&self.route).map(|route| {
            let plan = Plan::new(route, affinity, || draws.f64(), |_| Load::default());
            (route, plan)
        });
        // Only differences count, so any instant will do.
        let started = Instant::now();
        Replay {
            router,
            policy: &self.policy,
            routing,
            started,
            now: started,
            target: None,
            visit: None,
            retries: Retries::default(),
            sent: 0,
            sent_on_visit: 0,
        }
    }
}

impl<P: Clone + 'static> Decider<P> {
    /// The caller's request as it goes to the route's first target. `random` orders a pool, unless the
    /// request has an [affinity](ModelRequest::with_affinity).
    ///
    /// An error stands for that target's answer, and goes to [`decide`](Self::decide) like any other.
    pub fn first(
        &self,
        request: &ModelRequest<P>,
        random: f64,
    ) -> Result<ModelRequest<P>, ModelError> {
        let first = self.replay(request.affinity(), random).next();
        let target = first.map_or_else(|| request.target().clone(), |(target, _)| target);
        self.addressed(&target, request)
    }

    /// The caller's request as the decision wants it sent: with the next target's URL, model and key. `None` if the
    /// call has failed. Wait for the decision's `delay`, and send it through a stack that has no routes. That
    /// stack may mend it, but does not retry it, and the same holds for [`first`](Self::first).
    ///
    /// A request that [acts](ModelRequest::acting) has failed for good once it may have run.
    pub fn apply(
        &self,
        decision: &Decision,
        request: &ModelRequest<P>,
    ) -> Option<Result<ModelRequest<P>, ModelError>> {
        let same = decision.retry.then_some(&decision.attempt.target);
        let target = same.or(decision.fallback.as_ref())?;
        // The failure may have come from a client that did not know what the request does.
        if decision.may_have_arrived && request.clone().acts() {
            return None;
        }
        Some(self.addressed(target, request))
    }

    /// The stack that sends it must not add retries and waits of its own.
    fn addressed(
        &self,
        target: &Target,
        request: &ModelRequest<P>,
    ) -> Result<ModelRequest<P>, ModelError> {
        let mut copy = self
            .fallback
            .router
            .copy_for(&self.route, target, request)?;
        copy.extensions_mut().insert(NoRetries);
        Ok(copy)
    }
}

/// Takes a [`Plan`] through a call's attempts, on a clock that only their waits move.
struct Replay<'a, P> {
    router: &'a Router<P>,
    policy: &'a RetryPolicy,
    /// `None` if no route has the decider's name.
    routing: Option<(&'a Route<P>, Plan)>,
    started: Instant,
    now: Instant,
    /// Who is being tried. The visit is `None` for a target that the plan does not have.
    target: Option<Target>,
    visit: Option<Visit>,
    retries: Retries,
    sent: u32,
    sent_on_visit: u32,
}

impl<P> Replay<'_, P> {
    fn count(&mut self, was_sent: bool) {
        self.sent += u32::from(was_sent);
        self.sent_on_visit += u32::from(was_sent);
    }

    fn bounds(&self) -> CallBounds {
        let RetryPolicy {
            deadline,
            max_attempts,
            ..
        } = self.policy;
        CallBounds {
            now: self.now,
            deadline: deadline.map(|timeout| later(self.started, timeout)),
            attempts_left: max_attempts.map(|cap| cap.saturating_sub(self.sent)),
        }
    }

    fn attempts_left(&self) -> u32 {
        let kept = self
            .visit
            .map_or(0, |visit| visit.alternatives.targets_left());
        let by_default = (DEFAULT_MAX_ATTEMPTS + kept).saturating_sub(self.sent_on_visit);
        self.bounds().attempts_left.unwrap_or(by_default)
    }

    fn elapsed(&self) -> Duration {
        self.now - self.started
    }

    fn repeat(&mut self, attempt: &Attempt) {
        self.arrive_at(&attempt.target);
        self.count(attempt.sent);
        match attempt.action {
            Action::Retried(delay) => {
                self.retries.record_backoff(attempt.kind, delay);
                self.now = later(self.started, self.elapsed().saturating_add(delay));
            }
            Action::Mended => {}
            // The layers that do these are above Retry, which then starts again.
            Action::Compacted | Action::AskedAgain | Action::Continued => {
                self.retries = Retries::default()
            }
            Action::FellBack(_) | Action::Stopped => self.depart(attempt),
        }
    }

    /// Begins a visit, unless one to this target is under way.
    fn arrive_at(&mut self, target: &Target) {
        if self.target.as_ref() == Some(target) {
            return;
        }
        self.target = Some(target.clone());
        self.retries = Retries::default();
        self.sent_on_visit = 0;
        let bounds = self.bounds();
        self.visit = self
            .routing
            .as_mut()
            .and_then(|(route, plan)| plan.visit(route, target, bounds));
        if let Some(free_at) = self.visit.and_then(|visit| visit.not_before) {
            self.now = self.now.max(free_at);
        }
    }

    fn depart(&mut self, attempt: &Attempt) {
        self.target = None;
        let departure = Departure {
            kind: attempt.kind,
            was_sent: attempt.sent,
            moves_on: self.router.moves_on(attempt.kind),
            postponed: attempt.postponed,
        };
        if let Some((route, plan)) = &mut self.routing {
            plan.depart(route, self.visit.take(), departure, self.now);
        }
    }

    /// The next target, and the wait for it.
    fn next(&mut self) -> Option<(Target, Duration)> {
        let bounds = self.bounds();
        let (route, plan) = self.routing.as_mut()?;
        let visit = plan.next(route, bounds)?;
        let wait = visit
            .not_before
            .map(|free_at| free_at.saturating_duration_since(self.now));
        Some((route.target(visit.index).clone(), wait.unwrap_or_default()))
    }
}
