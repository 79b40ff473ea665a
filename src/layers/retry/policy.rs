//! The decision to try the same target again, as a function of plain values.
//!
//! A retry must pass four checks, in this order, and the first that fails gives the [`Reason`]:
//!
//! 1. The failure is one that a retry can mend.
//! 2. The kind's strategy has an attempt left for this target.
//! 3. The call has an attempt to spare, once one is kept for each untried target.
//! 4. The wait is short enough for this target, and leaves the next one time to meet the deadline.
//!
//! The wait is the strategy's backoff or the wait that was stated, whichever is longer.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::strategy::{Strategy, unit};
use crate::call::alternatives::{Alternatives, MAX_STATED_WAIT};
use crate::types::error::ModelError;
use crate::types::facts::{Resume, Stage};
use crate::types::kind::Kind;
use crate::types::kind_defaults::Pause;

/// While a probe's result is awaited, the circuit is asked after an eighth of the time waited so far.
const RECHECK_DIVISOR: u32 = 8;
const SHORTEST_RECHECK: Duration = Duration::from_millis(100);
const LONGEST_RECHECK: Duration = Duration::from_secs(2);
/// If an open circuit delays a strategy's last try, that try may still be made this long after the strategy's
/// time has run out.
const PERSISTENCE_GRACE: Duration = Duration::from_secs(1);
/// Callers who were told the same wait return within a twentieth of it, or within a second.
const SPREAD_DIVISOR: u32 = 20;
const LONGEST_SPREAD: Duration = Duration::from_secs(1);

/// A [`Strategy`] for each kind, and the bounds on a whole call.
///
/// ```
/// use std::time::Duration;
/// use llm_tower::retry::{RetryPolicy, Strategy};
/// use llm_tower::{Kind, RetryLayer};
///
/// let policy = RetryPolicy::default()
///     .on(Kind::ServerError, Strategy::new("eager").attempts(6))
///     .deadline(Duration::from_secs(90));
/// assert!(policy.strategy(Kind::ServerError).should_retry(4));
/// let layer = RetryLayer::new(policy);
/// ```
#[derive(Clone, Debug, Default)]
pub struct RetryPolicy {
    strategies: BTreeMap<Kind, Strategy>,
    pub(crate) deadline: Option<Duration>,
    pub(crate) max_attempts: Option<u32>,
}

/// Why a failure is or is not retried on the same target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// It is retried after the strategy's delay.
    Backoff,
    /// It is retried after the wait that was stated.
    StatedWait,
    /// The kind is not retried, or the provider said not to.
    NotRetryable,
    /// The kind's attempts on this target are used.
    AttemptsUsed,
    /// The wait is longer than is worth spending on this target.
    WaitTooLong,
    /// The call would pass its deadline.
    Deadline,
    /// The call has no attempt to spare.
    AttemptCap,
}

/// One call's retries on one target so far.
#[derive(Debug, Default)]
pub(crate) struct Retries {
    /// The kinds of the failures that were retried.
    kinds: Vec<Kind>,
    /// How many of them were backed off from, which sets the next delay.
    backoffs: u32,
    pub waited: Duration,
}

impl Retries {
    pub(crate) fn record(&mut self, kind: Kind, next: &NextAttempt) {
        if next.uses_attempt {
            self.kinds.push(kind);
        }
        self.backoffs += u32::from(next.is_backoff);
        self.waited = self.waited.saturating_add(next.delay);
    }

    pub(crate) fn record_backoff(&mut self, kind: Kind, delay: Duration) {
        self.kinds.push(kind);
        self.backoffs += 1;
        self.waited = self.waited.saturating_add(delay);
    }

    fn of_kind(&self, kind: Kind) -> u32 {
        self.kinds
            .iter()
            .filter(|&&retried| retried == kind)
            .count() as u32
    }
}

/// All that the decision depends on, besides the failure at hand.
pub(crate) struct Situation<'a> {
    pub retries: &'a Retries,
    /// Since the first failure on this target.
    pub elapsed: Duration,
    pub alternatives: Alternatives,
    pub time_left: Duration,
    /// Under a deadline, how soon a retry must start if it is to fail while the next target has time.
    pub time_to_retry: Option<Duration>,
    pub attempts_left: u32,
    /// From 0 to 1.
    pub random: f64,
}

/// A retry that is to be made.
#[derive(Debug, PartialEq)]
pub(crate) struct NextAttempt {
    pub delay: Duration,
    pub reason: Reason,
    /// False if a layer below bounds such retries, so that it is not counted among the strategy's.
    pub uses_attempt: bool,
    /// False if a layer below times it.
    pub is_backoff: bool,
    /// Its number on this target, and the most that there can be.
    pub number: u32,
    pub of: u32,
}

impl NextAttempt {
    fn at_once(number: u32) -> Self {
        Self {
            delay: Duration::ZERO,
            reason: Reason::Backoff,
            uses_attempt: false,
            is_backoff: false,
            number,
            of: number,
        }
    }
}

impl RetryPolicy {
    /// Replaces the strategy for one kind. Cancellations and the application's errors are never retried.
    #[must_use]
    pub fn on(mut self, kind: Kind, strategy: Strategy) -> Self {
        self.strategies.insert(kind, strategy);
        self
    }

    /// Sets the time for a whole call, across all layers, where the request sets none. Default: 20 minutes.
    #[must_use]
    pub fn deadline(self, deadline: Duration) -> Self {
        Self {
            deadline: Some(deadline),
            ..self
        }
    }

    /// Caps the requests of a whole call, across all layers, where the request sets none. By default each
    /// target gets 12.
    #[must_use]
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self {
            max_attempts: Some(attempts.max(1)),
            ..self
        }
    }

    /// The strategy for a kind.
    pub fn strategy(&self, kind: Kind) -> Cow<'_, Strategy> {
        match self.strategies.get(&kind) {
            Some(strategy) => Cow::Borrowed(strategy),
            None => Cow::Owned(Strategy::for_kind(kind)),
        }
    }

    /// The strategy for a failure. A bad gateway is waited for as an overload is, since a server that loads its model
    /// behind a proxy gives one.
    fn strategy_for(&self, error: &ModelError) -> Cow<'_, Strategy> {
        let strategy = self.strategy(error.kind());
        if !error.is_bad_gateway() || *strategy != Strategy::for_kind(error.kind()) {
            return strategy;
        }
        match self.strategy(Kind::Overloaded).persistence() {
            Some(time) => Cow::Owned(strategy.into_owned().persist_for(time)),
            None => strategy,
        }
    }

    /// Marks a failure that Retry gives up on, so that Fallback knows whether to come back to its target.
    pub(crate) fn leave(
        &self,
        mut error: ModelError,
        reason: Reason,
        situation: &Situation<'_>,
    ) -> ModelError {
        let may_recover = situation
            .persistence_left(&error, &self.strategy_for(&error))
            .is_some();
        let is_soon_enough = error.least_wait() <= MAX_STATED_WAIT;
        let is_postponed = match (reason, error.resume()) {
            (Reason::AttemptsUsed, _) if may_recover && is_soon_enough => {
                error.set_resume(Some(Resume::AfterProbe(Some(error.least_wait()))));
                true
            }
            // The limiter would have let it go on, had this been its last target.
            (Reason::AttemptsUsed, _) if self.is_limiters_to_time(&error) => is_soon_enough,
            // A call comes back to an open circuit once. It comes back again only for an outage that is worth
            // waiting out.
            (Reason::WaitTooLong, Resume::AfterProbe(_)) if error.is_refusal() => {
                error.is_postponed() && (may_recover || situation.alternatives.outage().is_zero())
            }
            // The layer that refused knows how long a wait it accepts.
            (Reason::WaitTooLong, Resume::InQueue(_)) if error.is_refusal() => error.is_postponed(),
            (Reason::WaitTooLong, _) => is_soon_enough,
            _ => false,
        };
        error.postponed(is_postponed)
    }

    /// Whether a layer below bounds the retries of this failure, in the place of the strategy's attempts.
    fn is_free(&self, error: &ModelError, situation: &Situation<'_>) -> bool {
        if error.is_refusal() {
            // This call sent nothing and only waits: other calls are trying the target, as a circuit's probe
            // or on the allowance of retries.
            return error.resume() == Resume::AfterProbe(None);
        }
        self.is_limiters_to_time(error) && situation.is_last_target()
    }

    /// Whether it is a throttle for which the limiter has said when to come back.
    fn is_limiters_to_time(&self, error: &ModelError) -> bool {
        let is_throttle = error.kind().defaults().pause == Pause::Always;
        let is_timed = matches!(error.resume(), Resume::InQueue(_) | Resume::AfterBackoff(_));
        // A strategy that the application has set is a bound of its own.
        is_throttle && is_timed && !self.strategies.contains_key(&error.kind())
    }

    /// Whether the failure was only a dead connection's, and the call has nowhere else to go. It then takes
    /// another connection at once, and Classify bounds how often.
    fn takes_next_connection(&self, error: &ModelError, situation: &Situation<'_>) -> bool {
        error.stage() == Stage::StaleConnection
            && situation.is_last_target()
            && situation.attempts_left > 0
            && !self.strategies.contains_key(&error.kind())
    }

    pub(crate) fn decide(
        &self,
        error: &ModelError,
        situation: &Situation<'_>,
    ) -> Result<NextAttempt, Reason> {
        if error.resume() == Resume::Mended
            && situation.attempts_left > situation.alternatives.targets_left()
        {
            return Ok(NextAttempt::at_once(
                situation.retries.of_kind(error.kind()) + 1,
            ));
        }
        let strategy = self.strategy_for(error);
        if error.resume() == Resume::WhenFree {
            return Ok(NextAttempt {
                delay: situation.backoff(error, &strategy),
                ..NextAttempt::at_once(situation.retries.of_kind(error.kind()) + 1)
            });
        }
        situation.check_retryable(error, &strategy)?;

        if self.takes_next_connection(error, situation) {
            return Ok(NextAttempt::at_once(
                situation.retries.of_kind(error.kind()) + 1,
            ));
        }
        let is_free = self.is_free(error, situation);
        let used = situation.retries.of_kind(error.kind()) + 1;
        let allowed = situation.attempts_allowed(&strategy);
        let persists_for = situation
            .persistence_left(error, &strategy)
            .filter(|_| situation.waits_out_outage());
        let is_past_attempts = used >= allowed;
        if is_past_attempts && persists_for.is_none() && !is_free {
            return Err(Reason::AttemptsUsed);
        }

        let spare_attempts = situation
            .attempts_left
            .saturating_sub(situation.alternatives.targets_left());
        if spare_attempts == 0 {
            return Err(Reason::AttemptCap);
        }

        let waits_for_limiter = matches!(error.resume(), Resume::InQueue(_))
            && situation.is_last_target()
            && !self.strategies.contains_key(&error.kind());
        let mut backoff = if waits_for_limiter {
            Duration::ZERO
        } else {
            situation.backoff(error, &strategy)
        };
        if is_past_attempts && let Some(time) = persists_for {
            backoff = backoff.min(time);
        }
        let stated = error.least_wait();
        let least = stated.max(backoff);
        situation.check_wait(stated, least)?;

        let is_backoff = !waits_for_limiter && !error.is_refusal();
        Ok(NextAttempt {
            delay: backoff.max(stated + situation.spread(error, least)),
            reason: if stated >= backoff {
                Reason::StatedWait
            } else {
                Reason::Backoff
            },
            uses_attempt: !is_free || is_backoff,
            is_backoff,
            number: used + 1,
            of: if persists_for.is_some() {
                used.saturating_add(spare_attempts)
            } else {
                allowed.max(used + 1)
            },
        })
    }
}

impl Situation<'_> {
    fn is_last_target(&self) -> bool {
        self.alternatives.max_wait().is_none()
    }

    fn waits_out_outage(&self) -> bool {
        self.alternatives.is_sole_target()
    }

    /// For how long the call has been waiting for this target or another to recover.
    fn outage(&self) -> Duration {
        self.alternatives.outage() + self.elapsed
    }

    fn attempts_allowed(&self, strategy: &Strategy) -> u32 {
        let is_one_turn = self.alternatives.takes_turns() && strategy.persistence().is_some();
        if is_one_turn {
            1
        } else {
            strategy.attempts_allowed(self.is_last_target())
        }
    }

    fn check_retryable(&self, error: &ModelError, strategy: &Strategy) -> Result<(), Reason> {
        if error.ends_call() || error.forbids_retry() || !strategy.ever_retries() {
            return Err(Reason::NotRetryable);
        }
        if !error.is_refusal() {
            return Ok(());
        }
        match error.resume() {
            Resume::Never => Err(Reason::NotRetryable),
            Resume::After(_) | Resume::AfterBackoff(_) | Resume::Mended | Resume::WhenFree => {
                Ok(())
            }
            // A circuit is waited for only where there is nowhere else to go.
            Resume::AfterProbe(_) if self.waits_out_outage() && self.outage() < MAX_STATED_WAIT => {
                Ok(())
            }
            // A queue refuses only once it has seen that the wait is longer than was allowed.
            Resume::AfterProbe(_) | Resume::InQueue(_) => Err(Reason::WaitTooLong),
        }
    }

    /// How much longer the outage is worth waiting out, whatever the number of attempts.
    fn persistence_left(&self, error: &ModelError, strategy: &Strategy) -> Option<Duration> {
        let persist_for = strategy.persistence()?;
        let grace = if error.is_refusal() {
            PERSISTENCE_GRACE
        } else {
            Duration::ZERO
        };
        let left = persist_for.saturating_sub(self.outage().saturating_sub(grace));
        (!left.is_zero()).then_some(left)
    }

    fn backoff(&self, error: &ModelError, strategy: &Strategy) -> Duration {
        if error.is_refusal() {
            // Asking a layer again costs the provider nothing.
            (self.elapsed / RECHECK_DIVISOR).clamp(SHORTEST_RECHECK, LONGEST_RECHECK)
        } else {
            strategy.delay(self.retries.backoffs, self.random)
        }
    }

    fn check_wait(&self, stated: Duration, least: Duration) -> Result<(), Reason> {
        let is_too_long = match self.alternatives.max_wait() {
            None => stated > MAX_STATED_WAIT,
            Some(max_wait) => max_wait.is_zero() || self.retries.waited + least > max_wait,
        };
        if is_too_long || self.time_to_retry.is_some_and(|time| least >= time) {
            Err(Reason::WaitTooLong)
        } else if least >= self.time_left {
            Err(Reason::Deadline)
        } else {
            Ok(())
        }
    }

    /// What is added to a stated wait, so that those who were told the same do not all return at once.
    fn spread(&self, error: &ModelError, least: Duration) -> Duration {
        if matches!(error.resume(), Resume::InQueue(_)) {
            // The queue lets them go one by one.
            return Duration::ZERO;
        }
        let room = (self.time_left - least) / 2;
        let widest = (error.least_wait() / SPREAD_DIVISOR)
            .min(LONGEST_SPREAD)
            .min(room);
        widest.mul_f64(unit(self.random))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn alone(retries: &Retries) -> Situation<'_> {
        Situation {
            retries,
            elapsed: retries.waited,
            alternatives: Alternatives::default(),
            time_left: 600 * SECOND,
            time_to_retry: None,
            attempts_left: 11,
            random: 0.0,
        }
    }

    fn with_backup(retries: &Retries) -> Situation<'_> {
        Situation {
            alternatives: Alternatives::new(1, Some(5 * SECOND)),
            ..alone(retries)
        }
    }

    fn decide(error: &ModelError, situation: &Situation<'_>) -> Result<Duration, Reason> {
        RetryPolicy::default()
            .decide(error, situation)
            .map(|next| next.delay)
    }

    #[test]
    fn a_target_gets_fewer_attempts_while_another_is_left() {
        let error = ModelError::new(Kind::ServerError, "");
        let mut retries = Retries::default();
        retries.record_backoff(Kind::ServerError, Duration::ZERO);
        assert_eq!(
            decide(&error, &alone(&retries)),
            Ok(Duration::from_millis(400))
        );
        assert_eq!(
            decide(&error, &with_backup(&retries)),
            Err(Reason::AttemptsUsed)
        );
    }

    #[test]
    fn a_stated_wait_must_fit_the_target_and_the_deadline() {
        let none = Retries::default();
        let error = ModelError::new(Kind::RateLimited, "").with_retry_after(30 * SECOND);
        assert_eq!(decide(&error, &alone(&none)), Ok(30 * SECOND));
        assert_eq!(
            decide(&error, &with_backup(&none)),
            Err(Reason::WaitTooLong)
        );
        assert_eq!(
            decide(
                &error,
                &Situation {
                    time_left: 9 * SECOND,
                    ..alone(&none)
                }
            ),
            Err(Reason::Deadline)
        );
        let is_postponed = |error| {
            let left =
                RetryPolicy::default().leave(error, Reason::WaitTooLong, &with_backup(&none));
            left.is_postponed()
        };
        assert!(is_postponed(error.clone()));
        assert!(!is_postponed(error.with_retry_after(900 * SECOND)));
    }

    #[test]
    fn the_last_attempt_is_kept_for_the_untried_target() {
        let none = Retries::default();
        let situation = Situation {
            attempts_left: 1,
            ..with_backup(&none)
        };
        assert_eq!(
            decide(&ModelError::new(Kind::Network, ""), &situation),
            Err(Reason::AttemptCap)
        );
    }

    #[test]
    fn a_refusal_is_retried_only_as_its_resume_says() {
        let none = Retries::default();
        let refusal =
            |resume| ModelError::refusal(Kind::Overloaded, "busy", "").with_resume(resume);
        assert_eq!(
            decide(&refusal(Resume::Never), &alone(&none)),
            Err(Reason::NotRetryable)
        );
        assert_eq!(
            decide(&refusal(Resume::After(SECOND)), &with_backup(&none)),
            Ok(SECOND)
        );
        assert_eq!(
            decide(&refusal(Resume::InQueue(SECOND)), &alone(&none)),
            Err(Reason::WaitTooLong)
        );
        assert_eq!(
            decide(&refusal(Resume::AfterProbe(None)), &alone(&none)),
            Ok(SHORTEST_RECHECK)
        );
        assert_eq!(
            decide(&refusal(Resume::AfterProbe(None)), &with_backup(&none)),
            Err(Reason::WaitTooLong)
        );
    }
}
