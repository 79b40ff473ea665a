use std::borrow::Cow;
use std::time::Duration;

use crate::types::kind::Kind;
use crate::util::time::seconds;

/// How often and how soon one kind of failure is retried. It needs no runtime.
///
/// ```
/// use std::time::Duration;
/// use llm_tower::retry::Strategy;
///
/// let strategy = Strategy::new("patient").attempts(4).base_delay(Duration::from_secs(1));
/// assert!(strategy.should_retry(2) && !strategy.should_retry(3));
/// assert_eq!(strategy.delay(2, 0.0), Duration::from_secs(4));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Strategy {
    name: Cow<'static, str>,
    attempts: u32,
    before_fallback: u32,
    persist: Option<Duration>,
    base: Duration,
    multiplier: f64,
    cap: Duration,
    jitter: f64,
}

impl Strategy {
    /// Four attempts, 200 ms apart and doubling to at most 30 s, each delay cut by up to half at random.
    pub fn new(name: impl Into<Cow<'static, str>>) -> Self {
        Self {
            name: name.into(),
            attempts: 4,
            before_fallback: 4,
            persist: None,
            base: Duration::from_millis(200),
            multiplier: 2.0,
            cap: Duration::from_secs(30),
            jitter: 0.5,
        }
    }

    /// The default for a kind.
    pub fn for_kind(kind: Kind) -> Self {
        let defaults = kind.defaults();
        Self {
            attempts: defaults.attempts,
            before_fallback: defaults.attempts_before_fallback,
            persist: defaults.persist_for,
            ..Self::new(defaults.strategy)
        }
    }

    /// Sets the attempts on one target, the first included, whether or not another target is left.
    #[must_use]
    pub fn attempts(self, attempts: u32) -> Self {
        Self {
            attempts,
            before_fallback: attempts,
            persist: None,
            ..self
        }
    }

    /// Sets the attempts on a target while another is left to try.
    #[must_use]
    pub fn attempts_before_fallback(self, attempts: u32) -> Self {
        Self {
            before_fallback: attempts,
            ..self
        }
    }

    /// On the last target, keeps trying for this long even when the attempts are used.
    #[must_use]
    pub fn persist_for(self, time: Duration) -> Self {
        Self {
            persist: Some(time),
            ..self
        }
    }

    /// Sets the first delay.
    #[must_use]
    pub fn base_delay(self, base: Duration) -> Self {
        Self { base, ..self }
    }

    /// Sets how much each delay grows. Anything below 1 counts as 1.
    #[must_use]
    pub fn multiplier(self, multiplier: f64) -> Self {
        Self {
            multiplier: multiplier.max(1.0),
            ..self
        }
    }

    /// Sets the longest delay, jitter included. A wait that the provider states can be longer.
    #[must_use]
    pub fn max_delay(self, cap: Duration) -> Self {
        Self { cap, ..self }
    }

    /// Sets the share of a delay, from 0 to 1, that chance may take off.
    #[must_use]
    pub fn jitter(self, jitter: f64) -> Self {
        Self {
            jitter: unit(jitter),
            ..self
        }
    }

    /// The strategy's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether another attempt follows the failure of this one, counted from 0.
    pub fn should_retry(&self, attempt: u32) -> bool {
        attempt.saturating_add(1) < self.attempts
    }

    pub(super) fn ever_retries(&self) -> bool {
        self.attempts.max(self.before_fallback) > 1 || self.persist.is_some()
    }

    pub(super) fn attempts_allowed(&self, is_last_target: bool) -> u32 {
        if is_last_target {
            self.attempts
        } else {
            self.before_fallback
        }
    }

    pub(super) fn persistence(&self) -> Option<Duration> {
        self.persist
    }

    /// The delay after the failure of this attempt, counted from 0. `random` is from 0 to 1.
    pub fn delay(&self, attempt: u32, random: f64) -> Duration {
        let grown = seconds(self.base.as_secs_f64() * self.multiplier.powf(attempt.into()));
        grown
            .min(self.cap)
            .mul_f64(1.0 - self.jitter * unit(random))
    }
}

pub(super) fn unit(value: f64) -> f64 {
    if value.is_nan() {
        0.0
    } else {
        value.clamp(0.0, 1.0)
    }
}
