//! The crate `governor`, on the paused clock.

use std::num::NonZeroU32;

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};

use super::*;

pub struct TokioClock(Instant);

impl Clock for TokioClock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

pub type Governor = RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Duration>>;

pub fn governor(quota: Quota) -> Governor {
    Governor::direct_with_clock(quota, TokioClock(Instant::now()))
}

/// What `until_n_ready` does, on the paused clock.
pub async fn until_ready(governor: &Governor, cost: u32) {
    while let Err(not_yet) = governor.check_n(NonZeroU32::new(cost).unwrap()).unwrap() {
        sleep(not_yet.wait_time_from(governor.clock().now())).await;
    }
}
