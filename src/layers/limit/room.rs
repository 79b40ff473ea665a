//! All that decides whether a target has room for a call, and what each call's end teaches. It reads no clock.

use std::time::Duration;

use slab::Slab;
use tokio::time::Instant;

use super::billing::BillingVerdict;
use super::buckets::{Buckets, Reservation, Windows};
use super::cost::{Cost, NOTHING, expected_cost, less_cached};
use super::limits::Limits;
use super::opening::Opening;
use super::pacing::pacer::{Entrance, Pacer};
use super::pacing::verdicts::Sent;
use super::refusals;
use crate::types::error::ModelError;
use crate::types::quota::Resource;
use crate::types::typical::Typical;
use crate::types::usage::Estimate;
use crate::util::time::{later, seconds};

/// Names an admitted call's entry in a [`Room`].
pub(super) type CallKey = usize;

#[derive(Debug)]
pub(super) struct Admitted {
    pub reservation: Reservation,
    size: f64,
    /// `None` until it leaves.
    pub sent: Option<Sent>,
}

#[derive(Debug)]
pub(super) struct Room {
    pub buckets: Buckets,
    pub typical: Typical,
    pub pacer: Pacer,
    pub billing: BillingVerdict,
    pub calls: Slab<Admitted>,
    /// Set while a fleet's store makes an admitted call wait, or room is saved up for a large request.
    held_until: Option<Instant>,
}

impl Room {
    pub(super) fn new(limits: &Limits, now: Instant) -> Self {
        Self {
            buckets: Buckets::new(limits, now),
            typical: Typical::default(),
            pacer: Pacer::new(now),
            billing: BillingVerdict::default(),
            calls: Slab::new(),
            held_until: None,
        }
    }

    /// Fails if a request can never pass.
    pub(super) fn check_fit(&mut self, estimate: Estimate, now: Instant) -> Result<(), ModelError> {
        self.buckets.forget_stale(now);
        match self.buckets.exceeded_by(estimate) {
            Some(limit) => Err(refusals::never_fits(estimate, limit)),
            None => Ok(()),
        }
    }

    /// What a request is expected to take if none of it is cached, by the answers so far.
    pub(super) fn cost(&self, estimate: Estimate) -> Cost {
        expected_cost(estimate, &self.typical, self.buckets.token_burst())
    }

    /// Under a limit on tokens, requests of unknown size go one at a time until an answer has shown what they take.
    fn must_go_alone(&self, estimate: Estimate) -> bool {
        estimate.is_unknown() && !self.typical.has_seen_an_answer() && self.buckets.counts_tokens()
    }

    /// When a call of this size can go, if nobody is ahead of it.
    pub(super) fn opening(&mut self, estimate: Estimate, call_id: u64, now: Instant) -> Opening {
        self.pacer.judge(now);
        let in_flight = self.calls.len();
        if !self.buckets.has_slot(in_flight) || in_flight > 0 && self.must_go_alone(estimate) {
            return Opening::WhenACallEnds;
        }
        let cost = self.cost(estimate);
        let refill =
            self.buckets
                .wait(less_cached(cost, &self.typical), NOTHING, Windows::All, now);
        let refilled_at = (!refill.is_zero()).then(|| later(now, refill));
        Opening::from(refilled_at.max(self.held_until))
            .max(self.pacer.opening(in_flight as u32, call_id))
    }

    /// About how long a call must wait once `ahead` has been served.
    pub(super) fn expected_wait(&mut self, cost: Cost, ahead: Cost, now: Instant) -> Duration {
        let calls_ahead = ahead[Resource::Requests as usize];
        let paced = self
            .pacer
            .per_second(now)
            .map_or(0.0, |rate| calls_ahead / rate);
        let paused = self
            .pacer
            .pause(now)
            .map_or(Duration::ZERO, |(wait, _)| wait);
        let held = self
            .held_until
            .map_or(Duration::ZERO, |until| until.saturating_duration_since(now));
        self.refill_wait(cost, ahead, Windows::All, now)
            .max(paused + seconds(paced))
            .max(held)
    }

    pub(super) fn refill_wait(
        &mut self,
        cost: Cost,
        ahead: Cost,
        windows: Windows,
        now: Instant,
    ) -> Duration {
        self.buckets.wait(
            less_cached(cost, &self.typical),
            less_cached(ahead, &self.typical),
            windows,
            now,
        )
    }

    /// What a call counts for in its tenant's share. Tenants share tokens if those are limited, and otherwise calls.
    pub(super) fn weight(&self, cost: Cost) -> u64 {
        if self.buckets.counts_tokens() {
            cost[Resource::Tokens as usize].max(1.0) as u64
        } else {
            1
        }
    }

    /// The most calls that may be in flight, if that is what holds the next one back.
    pub(super) fn full_slots(&self) -> Option<u32> {
        let configured = self
            .buckets
            .concurrency
            .filter(|_| !self.buckets.has_slot(self.calls.len()));
        configured.or(self
            .pacer
            .concurrency()
            .filter(|&cap| self.calls.len() >= cap as usize))
    }

    pub(super) fn hold(&mut self, until: Instant) {
        self.held_until = self.held_until.max(Some(until));
    }

    pub(super) fn admit(&mut self, cost: Cost, entry: Entrance, now: Instant) -> CallKey {
        let tokens = cost[Resource::Tokens as usize];
        let size = self
            .pacer
            .release(self.calls.len() as u32, tokens, entry, now);
        let reservation = self.buckets.reserve(less_cached(cost, &self.typical), now);
        self.calls.insert(Admitted {
            reservation,
            size,
            sent: None,
        })
    }

    pub(super) fn send(&mut self, key: CallKey, now: Instant) {
        let sent = self
            .pacer
            .send(self.calls.len() as u32, self.calls[key].size, now);
        self.calls[key].sent = Some(sent);
    }

    /// Gives back the room of a call that never left.
    pub(super) fn withdraw(&mut self, key: CallKey, now: Instant) {
        let call = self.calls.remove(key);
        self.pacer.withdraw();
        self.buckets.settle(&call.reservation, NOTHING, now);
    }
}
