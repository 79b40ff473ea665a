use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::types::bucket::{Bucket, Rate};
use crate::util::time::{rounded, seconds};

/// A token bucket with fractional refill. Clones share it, across threads too.
///
/// ```
/// use std::time::Duration;
/// use llm_tower::limit::{Rate, Shortfall, TokenBucket};
/// use tokio::time::Instant;
///
/// let now = Instant::now();
/// let bucket = TokenBucket::new(Rate::per_minute(60).burst(2), now);
/// assert_eq!(bucket.try_acquire(2, now), Ok(()));
/// assert_eq!(bucket.try_acquire(1, now), Err(Shortfall::Wait(Duration::from_secs(1))));
/// assert_eq!(bucket.try_acquire(3, now), Err(Shortfall::NeverFits));
/// ```
#[derive(Clone, Debug)]
pub struct TokenBucket(Arc<Mutex<Bucket>>);

/// Why a [`TokenBucket`] gave nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortfall {
    /// There will be enough after this long.
    Wait(Duration),
    /// The bucket can never hold that much.
    NeverFits,
}

impl TokenBucket {
    /// A bucket that is full at `now`.
    pub fn new(rate: Rate, now: Instant) -> Self {
        Self(Arc::new(Mutex::new(Bucket::full(rate, now))))
    }

    /// Takes `amount`, or nothing.
    pub fn try_acquire(&self, amount: u64, now: Instant) -> Result<(), Shortfall> {
        let amount = amount as f64;
        let mut bucket = self.0.lock();
        if amount > bucket.rate.burst {
            return Err(Shortfall::NeverFits);
        }
        if bucket.try_take(amount, now) {
            return Ok(());
        }
        match bucket.seconds_until(amount) {
            f64::INFINITY => Err(Shortfall::NeverFits),
            wait => Err(Shortfall::Wait(seconds(wait).max(Duration::from_nanos(1)))),
        }
    }

    /// What the bucket holds.
    pub fn available(&self, now: Instant) -> f64 {
        let mut bucket = self.0.lock();
        bucket.refill(now);
        bucket.level
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wait(wait) => write!(f, "the bucket has enough in {}", rounded(*wait)),
            Self::NeverFits => f.write_str("the bucket can never hold that much"),
        }
    }
}

impl std::error::Error for Shortfall {}
