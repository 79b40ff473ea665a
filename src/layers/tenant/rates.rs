//! What each tenant has used of its rate limits. It reads no clock.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::call::terms::Terms;
use crate::types::bucket::{Bucket, Rate};
use crate::util::live_map::LiveMap;
use crate::util::time::seconds;

/// How long calls in flight will take is unknown.
const WAIT_FOR_A_SLOT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct TenantRates {
    by_tenant: LiveMap<Arc<str>, Used>,
}

#[derive(Default)]
struct Used {
    requests: Option<Bucket>,
    tokens: Option<Bucket>,
    in_flight: u32,
}

pub(super) enum Obstacle {
    Wait(Duration),
    TooManyTenants,
}

impl TenantRates {
    /// Takes one request, one slot and `tokens`, or nothing.
    pub(super) fn take(
        &mut self,
        tenant: &Arc<str>,
        terms: &Terms,
        tokens: f64,
        now: Instant,
    ) -> Result<(), Obstacle> {
        if !self
            .by_tenant
            .has_room_for(tenant, now, |used| !used.is_idle(now))
        {
            return Err(Obstacle::TooManyTenants);
        }
        let used = self.by_tenant.entry(tenant.clone()).or_default();
        follow(&mut used.requests, terms.requests, now);
        follow(&mut used.tokens, terms.tokens, now);

        let mut wait = wait_for(used.requests, 1.0).max(wait_for(used.tokens, tokens));
        if terms
            .concurrency
            .is_some_and(|slots| used.in_flight >= slots)
        {
            wait = wait.max(WAIT_FOR_A_SLOT);
        }
        if !wait.is_zero() {
            return Err(Obstacle::Wait(wait));
        }
        used.in_flight += 1;
        used.requests.iter_mut().for_each(|bucket| bucket.add(-1.0));
        used.tokens
            .iter_mut()
            .for_each(|bucket| bucket.add(-tokens));
        Ok(())
    }

    /// Frees a slot, and gives back tokens. A refund below zero takes more.
    pub(super) fn release(&mut self, tenant: &str, refund: f64, now: Instant) {
        let used = self
            .by_tenant
            .get_mut(tenant)
            .expect("a tenant with a call in flight is kept");
        used.in_flight -= 1;
        if let Some(bucket) = &mut used.tokens {
            bucket.refill(now);
            bucket.add(refund);
        }
    }
}

impl Used {
    fn is_idle(&mut self, now: Instant) -> bool {
        let mut buckets = self.requests.iter_mut().chain(&mut self.tokens);
        self.in_flight == 0 && buckets.all(|bucket| bucket.is_unused(now))
    }
}

/// Terms can change between two calls.
fn follow(bucket: &mut Option<Bucket>, rate: Option<Rate>, now: Instant) {
    match rate {
        Some(rate) => bucket
            .get_or_insert(Bucket::full(rate, now))
            .change_rate(rate, now),
        None => *bucket = None,
    }
}

/// More than the burst passes when the bucket is full, and leaves a debt. A rate of zero admits nothing.
fn wait_for(bucket: Option<Bucket>, amount: f64) -> Duration {
    let needed = |bucket: &Bucket| amount.min(bucket.rate.burst).max(1.0);
    bucket.map_or(Duration::ZERO, |bucket| {
        seconds(bucket.seconds_until(needed(&bucket)))
    })
}
