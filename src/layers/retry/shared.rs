//! The settings of one [`RetryLayer`](super::RetryLayer), and what it knows of each target across calls.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::budget::RetryBudget;
use super::policy::RetryPolicy;
use super::recovery::RecoveryRates;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::kind::Kind;
use crate::types::kind_defaults::Pause;
use crate::types::target::Target;
use crate::util::state_map::StateMap;

pub(super) const RETRIES_SPENT: &str = "retries_spent";

#[derive(Clone)]
pub(super) struct Shared {
    pub policy: RetryPolicy,
    /// The retries that each request earns. `None` if there is no budget.
    pub retries_per_request: Option<f64>,
    pub learns: bool,
    pub sleeps: bool,
    pub targets: Arc<StateMap<Target, Mutex<TargetHistory>>>,
}

/// A target has none until its first retry, and is taken to have a full budget.
pub(super) struct TargetHistory {
    budget: RetryBudget,
    recovery: RecoveryRates,
    /// When a retry last succeeded.
    recovered_at: Option<Instant>,
}

impl Shared {
    fn history(&self, target: &Target) -> Arc<Mutex<TargetHistory>> {
        self.targets.get_or(target, || {
            let history = TargetHistory {
                budget: RetryBudget::full(Instant::now()),
                recovery: RecoveryRates::default(),
                recovered_at: None,
            };
            Arc::new(Mutex::new(history))
        })
    }

    pub(super) fn record_request(&self, target: &Target) {
        if let Some(retries) = self.retries_per_request
            && let Some(history) = self.targets.get(target)
        {
            history.lock().budget.deposit(retries);
        }
    }

    /// Notes whether the retry that followed a failure of this kind succeeded.
    pub(super) fn record_retry(&self, target: &Target, kind: Kind, recovered: bool) {
        if self.learns {
            self.history(target).lock().recovery.record(kind, recovered);
        }
    }

    /// Whether a call that could go to another target had better stay for a retry.
    pub(super) fn is_worth_staying(
        &self,
        target: &Target,
        error: &ModelError,
        now: Instant,
    ) -> bool {
        let history = self.history(target);
        let mut history = history.lock();
        if self.learns && history.recovery.is_hopeless(error.kind(), fastrand::f64()) {
            return false;
        }
        !self.charges_for_retry_of(error) || history.budget.has_retry(now)
    }

    /// The limiter paces the retries of a throttle, so they make no storm.
    pub(super) fn charges_for_retry_of(&self, error: &ModelError) -> bool {
        let is_throttle = error.kind().defaults().pause == Pause::Always
            || matches!(error.resume(), Resume::InQueue(_));
        self.retries_per_request.is_some() && !is_throttle
    }

    /// Pays for a retry, or gives the refusal that has the call wait.
    pub(super) fn pay(&self, target: &Target, kind: Kind) -> Result<(), ModelError> {
        if self.history(target).lock().budget.withdraw(Instant::now()) {
            return Ok(());
        }
        let message = "the target's allowance of retries is spent";
        let refusal = ModelError::refusal(kind, RETRIES_SPENT, message);
        Err(refusal
            .with_resume(Resume::AfterProbe(None))
            .postponed(true))
    }

    /// Notes that a retry which was paid for has been answered.
    pub(super) fn reward(&self, target: &Target) {
        let history = self.history(target);
        let mut history = history.lock();
        history.budget.deposit(2.0);
        history.recovered_at = Some(Instant::now());
    }

    /// Gives back what was paid for a retry that never left.
    pub(super) fn refund(&self, target: &Target) {
        self.history(target).lock().budget.deposit(1.0);
    }

    pub(super) fn recovered_at(&self, target: &Target) -> Option<Instant> {
        self.targets.get(target)?.lock().recovered_at
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.policy.fmt(f)
    }
}
