//! Stops retry storms: a target's retries are paid for by its requests.
//!
//! Each request adds a fraction of a retry to a token bucket, and each retry takes a whole one. So in
//! a total outage the target gets that fraction more calls than it would with no retries at all. This
//! is the scheme of Finagle's and tower's retry budgets.
//!
//! A retry that finds the bucket empty waits. One that succeeds is paid back twice, as in TCP's slow start, so the
//! calls that wait are soon served once the target is back.

use tokio::time::Instant;

use crate::types::bucket::{Bucket, Rate};

/// The retries that a target starts with, and the most that it can save up.
const RESERVE: f64 = 100.0;
/// Keeps a quiet client able to retry, however badly its few calls fare.
const REFILL_PER_SECOND: f64 = 1.0;

pub(super) struct RetryBudget(Bucket);

impl RetryBudget {
    pub(super) fn full(now: Instant) -> Self {
        Self(Bucket::full(
            Rate::refilling(RESERVE, REFILL_PER_SECOND),
            now,
        ))
    }

    pub(super) fn deposit(&mut self, retries: f64) {
        self.0.add(retries);
    }

    pub(super) fn has_retry(&mut self, now: Instant) -> bool {
        self.0.refill(now);
        self.0.level >= 1.0
    }

    /// Pays for one retry, and says whether it could.
    pub(super) fn withdraw(&mut self, now: Instant) -> bool {
        self.0.try_take(1.0, now)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn once_the_reserve_is_spent_only_requests_and_time_pay_for_retries() {
        let now = Instant::now();
        let mut budget = RetryBudget::full(now);
        assert_eq!((0..200).filter(|_| budget.withdraw(now)).count(), 100);
        (0..4).for_each(|_| budget.deposit(0.25));
        assert!(budget.withdraw(now) && !budget.withdraw(now));
        assert!(budget.withdraw(now + Duration::from_secs(1)));
    }
}
