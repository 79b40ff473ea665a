//! A view of a limiter's balances and queues.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use super::limiters::Limiters;
use crate::types::target::Target;

/// Shows the balances and queues of a [`RateLimitLayer`](super::RateLimitLayer), as this process knows them.
#[derive(Clone)]
pub struct Balances(pub(super) Arc<Limiters>);

/// One target's room. A balance is `None` where no limit is known, and below zero in debt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LimitStatus {
    /// Requests left.
    pub requests: Option<f64>,
    /// Tokens left.
    pub tokens: Option<f64>,
    /// Input tokens left.
    pub input_tokens: Option<f64>,
    /// Output tokens left.
    pub output_tokens: Option<f64>,
    /// Calls that were admitted and have not ended.
    pub in_flight: u32,
    /// Calls in the queue.
    pub queued: usize,
    /// What is left of a pause.
    pub paused_for: Option<Duration>,
    /// The calls a second that 429s have slowed it to.
    pub pace: Option<f64>,
    /// The limit on calls in flight that 429s have shown.
    pub learned_concurrency: Option<u32>,
}

impl Balances {
    /// One target's room now: in its own limits if it has any, and otherwise in those that it shares.
    pub fn status(&self, target: &Target) -> LimitStatus {
        let now = Instant::now();
        let limiter = self.0.first(target);
        let queue = &mut limiter.lock().queue;
        queue.room.pacer.judge(now);
        let [requests, tokens, input_tokens, output_tokens] = queue.room.buckets.balances(now);
        LimitStatus {
            requests,
            tokens,
            input_tokens,
            output_tokens,
            in_flight: queue.room.calls.len() as u32,
            queued: queue.depth(),
            paused_for: queue
                .room
                .pacer
                .pause(now)
                .map(|(left, _)| left)
                .filter(|left| !left.is_zero()),
            pace: queue.room.pacer.per_second(now),
            learned_concurrency: queue.room.pacer.concurrency(),
        }
    }

    /// Every target that has state, in no order.
    pub fn targets(&self) -> Vec<Target> {
        self.0.by_target.keys()
    }
}

impl fmt::Debug for Balances {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Balances").finish_non_exhaustive()
    }
}
