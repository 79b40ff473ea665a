//! The token bucket behind rate limits, the retry budget and the allowance of hedges.

use std::time::Duration;

use tokio::time::Instant;

use crate::util::time::{later, seconds};

/// Rounding must not leave a waiter a hair short when its timer fires.
const TOLERANCE: f64 = 1e-6;
const LONG_WINDOW_SECONDS: f64 = 600.0;

/// An allowance per period, refilled continuously.
///
/// ```
/// let smooth = llm_tower::limit::Rate::per_minute(600).burst(10);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub(crate) amount: f64,
    pub(crate) per_second: f64,
    /// In seconds.
    pub(crate) period: f64,
    pub(crate) burst: f64,
}

impl Rate {
    /// `amount` in each `period`, all of which may be used at once. An amount of 0 admits nothing.
    pub fn new(amount: u64, period: Duration) -> Self {
        Self::over(amount as f64, period.as_secs_f64().max(1e-9))
    }

    pub(crate) fn over(amount: f64, seconds: f64) -> Self {
        Self {
            amount,
            period: seconds,
            per_second: amount / seconds,
            burst: amount,
        }
    }

    /// `amount` a minute.
    pub fn per_minute(amount: u64) -> Self {
        Self::new(amount, Duration::from_secs(60))
    }

    /// `amount` a day.
    pub fn per_day(amount: u64) -> Self {
        Self::new(amount, Duration::from_secs(86_400))
    }

    /// Sets how much may be used at once, at least 1.
    #[must_use]
    pub fn burst(self, burst: u64) -> Self {
        Self {
            burst: burst.max(1) as f64,
            ..self
        }
    }

    pub(crate) fn has_period_of(&self, other: Self) -> bool {
        (self.period - other.period).abs() < 1e-6
    }

    /// Whether it is an allowance that can be spent, and not only a speed.
    pub(crate) fn has_long_window(&self) -> bool {
        self.period > LONG_WINDOW_SECONDS
    }

    /// The rate of a bucket of this size.
    pub(crate) const fn refilling(capacity: f64, per_second: f64) -> Self {
        Self {
            amount: capacity,
            period: capacity / per_second,
            per_second,
            burst: capacity,
        }
    }
}

/// A level that rises with time up to the rate's burst. It can fall below zero, as debt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bucket {
    pub rate: Rate,
    pub level: f64,
    pub refilled_at: Instant,
    /// After a burst is lowered: the use that no longer fits in the bucket, and when it would have been
    /// refilled. It counts again if the burst is raised before then.
    pub hidden_use: Option<(f64, Instant)>,
}

impl Bucket {
    pub(crate) fn full(rate: Rate, now: Instant) -> Self {
        Self {
            rate,
            level: rate.burst,
            refilled_at: now,
            hidden_use: None,
        }
    }

    pub(crate) fn refill(&mut self, now: Instant) {
        if now > self.refilled_at {
            self.add((now - self.refilled_at).as_secs_f64() * self.rate.per_second);
            self.refilled_at = now;
        }
    }

    pub(crate) fn add(&mut self, amount: f64) {
        self.level = (self.level + amount).min(self.rate.burst);
    }

    /// Goes on at another rate. What has been used stays used, but a lower burst makes no new debt.
    pub(crate) fn change_rate(&mut self, rate: Rate, now: Instant) {
        self.refill(now);
        if rate == self.rate {
            return;
        }
        let hidden = self.hidden_use.filter(|&(_, until)| now < until);
        let used = self.rate.burst - self.level + hidden.map_or(0.0, |(amount, _)| amount);
        self.level = (rate.burst - used).max(self.level.min(0.0));

        let excess = used - (rate.burst - self.level);
        let refill_time = (used / self.rate.per_second).min(self.rate.period);
        let refilled_at = later(now, seconds(refill_time));
        let until = hidden.map_or(refilled_at, |(_, until)| until.max(refilled_at));
        self.hidden_use = (excess > TOLERANCE).then_some((excess, until));
        self.rate = rate;
    }

    /// Whether forgetting it would change nothing.
    pub(crate) fn is_unused(&mut self, now: Instant) -> bool {
        self.refill(now);
        self.level >= self.rate.burst && self.hidden_use.is_none_or(|(_, until)| now >= until)
    }

    /// Takes `amount` if the bucket holds it, and says whether it did.
    pub(crate) fn try_take(&mut self, amount: f64, now: Instant) -> bool {
        self.refill(now);
        let holds_enough = self.seconds_until(amount) == 0.0;
        if holds_enough {
            self.level -= amount;
        }
        holds_enough
    }

    /// Seconds until the bucket has gained enough to hold `amount`.
    pub(crate) fn seconds_until(&self, amount: f64) -> f64 {
        let lack = amount - self.level;
        if lack > TOLERANCE {
            lack / self.rate.per_second
        } else {
            0.0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_refills_up_to_its_burst_and_works_off_debt_first() {
        let start = Instant::now();
        let mut bucket = Bucket::full(Rate::per_minute(60).burst(2), start);
        bucket.add(-5.0);
        assert_eq!(bucket.seconds_until(1.0), 4.0);
        assert!(!bucket.try_take(1.0, start + Duration::from_secs(3)));
        assert!(bucket.try_take(2.0, start + Duration::from_secs(60)));
        assert_eq!(bucket.level, 0.0);
    }
}
