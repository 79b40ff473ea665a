//! A call's room in a fleet's store, which it asks for once the local queue has admitted it.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use super::cost::{Cost, NOTHING, difference};
use super::limiter::Limiter;
use super::refusals;
use crate::call::alternatives::{MAX_QUEUE_WAIT, MAX_STATED_WAIT};
use crate::fleet::client::Fleet;
use crate::fleet::store::{Admission, Claim, HEADROOM, LEASE, Levels, Meter, Settlement};
use crate::types::bucket::Rate;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::quota::{Allowance, Quota, RESOURCES};
use crate::util::time::later;

/// A refund can bring a turn forward, so a waiting call asks again this often.
const RECHECK: Duration = Duration::from_secs(1);
/// A fleet's backlog is never this long, so such a wait is for a spent limit over a long window.
const LONGEST_BACKLOG: Duration = Duration::from_secs(3_600);

/// Splits the limits into claims, each with one limit for each resource. The first claim has each resource's
/// longest period, so that its key and stored use stay the same when shorter periods are added or removed.
/// Each shorter period gets a claim of its own.
pub(super) fn claims(limiter: &Limiter, fleet: &Fleet, cost: Cost) -> Vec<Claim> {
    let claim = |key: String| Claim {
        key,
        id: fleet.new_id(),
        limits: [None; RESOURCES],
        concurrency: None,
        cost,
        max_wait: Duration::ZERO,
    };
    let mut first = claim(limiter.store_key.clone());
    first.concurrency = limiter.limits.concurrency;
    let mut of_shorter_periods = IndexMap::new();
    for resource in 0..RESOURCES {
        let rates = limiter
            .limits
            .windows
            .iter()
            .filter_map(|rates| rates[resource]);
        let longest = rates.clone().map(|rate| rate.period).fold(0.0, f64::max);
        for rate in rates {
            let holder = if rate.period < longest {
                let key = format!("{}/{}s", limiter.store_key, rate.period);
                of_shorter_periods
                    .entry(key.clone())
                    .or_insert_with(|| claim(key))
            } else {
                &mut first
            };
            holder.limits[resource] = Some(Meter {
                capacity: rate.burst,
                per_second: rate.per_second,
                level: rate.burst,
            });
        }
    }
    std::iter::once(first)
        .chain(of_shorter_periods.into_values())
        .collect()
}

/// Settles with the store when it is dropped, without delaying anyone.
pub(super) struct Lease {
    fleet: Fleet,
    claim: Claim,
    /// False if the store was already away, so that there is nothing to settle.
    was_asked: bool,
    granted_at: Instant,
    renewal: Option<AbortHandle>,
    /// What the response's headers said.
    pub quota: Quota,
    used: Cost,
    pause: Option<Duration>,
    succeeded: bool,
}

impl Lease {
    /// Waits until the fleet has room. With the store away, the local share has already decided.
    pub(super) async fn acquire(
        claim: Claim,
        limiter: &Limiter,
        fleet: &Fleet,
        give_up_at: Option<Instant>,
    ) -> Result<Self, ModelError> {
        // Made first, so that a claim is also settled if the call is dropped while it waits.
        let mut lease = Self {
            fleet: fleet.clone(),
            claim,
            was_asked: fleet.is_connected(),
            granted_at: Instant::now(),
            renewal: None,
            quota: Quota::default(),
            used: NOTHING,
            pause: None,
            succeeded: false,
        };
        while let Some(wait) = lease.ask(limiter, give_up_at).await? {
            sleep(wait).await;
        }
        lease.granted_at = Instant::now();
        if lease.claim.concurrency.is_some() {
            let renewing = tokio::spawn(keep_renewing(fleet.clone(), lease.claim.clone()));
            lease.renewal = Some(renewing.abort_handle());
        }
        Ok(lease)
    }

    /// How long to wait before asking again. `None` if the call may go.
    async fn ask(
        &mut self,
        limiter: &Limiter,
        give_up_at: Option<Instant>,
    ) -> Result<Option<Duration>, ModelError> {
        let now = Instant::now();
        let own_bound = give_up_at.map(|at| at.saturating_duration_since(now));
        let own_bound = own_bound.unwrap_or(LONGEST_BACKLOG);
        // The store books turns only so far ahead.
        self.claim.max_wait = own_bound.min(MAX_QUEUE_WAIT);

        let reserving = self.fleet.store().reserve_and_read(&self.claim);
        let Some((admission, levels)) = self.fleet.ask(reserving).await else {
            return Ok(None);
        };
        limiter
            .lock()
            .queue
            .room
            .buckets
            .saw_fleet_levels(&self.claim, levels, Instant::now());

        let longest_for_anyone = self.longest_wait(levels);
        let longest = own_bound.min(longest_for_anyone);
        let wait = match admission {
            Admission::Now => return Ok(None),
            Admission::Paused(wait) if wait > longest.min(MAX_STATED_WAIT) => {
                return Err(refusals::paused(wait, Kind::RateLimited));
            }
            Admission::Busy(wait) | Admission::Reserved(wait) if wait > longest => {
                return Err(refusals::wait_too_long(wait).postponed(wait <= longest_for_anyone));
            }
            Admission::Busy(wait) if wait <= MAX_QUEUE_WAIT => return Ok(Some(wait)),
            Admission::Busy(wait) | Admission::Reserved(wait) | Admission::Paused(wait) => wait,
        };
        // Later calls wait in the local queue, in its order, until a little after this one asks again.
        let held_until = later(Instant::now(), wait.min(RECHECK + RECHECK / 4));
        limiter.lock().queue.room.hold(held_until);
        Ok(Some(wait.min(RECHECK)))
    }

    /// The longest that a call waits for the fleet. A backlog is worth waiting out, but a spent limit over a
    /// long window is not.
    fn longest_wait(&self, levels: Levels) -> Duration {
        let is_long_and_spent = |resource: usize| {
            self.claim.limits[resource].is_some_and(|meter| {
                let needed = self.claim.cost[resource] + HEADROOM * meter.capacity;
                Rate::refilling(meter.capacity, meter.per_second).has_long_window()
                    && levels[resource].is_none_or(|level| level < needed)
            })
        };
        if (0..RESOURCES).any(is_long_and_spent) {
            MAX_QUEUE_WAIT
        } else {
            LONGEST_BACKLOG
        }
    }

    pub(super) fn end(mut self, used: Cost, pause: Option<Duration>, succeeded: bool) {
        self.used = used;
        self.pause = pause;
        self.succeeded = succeeded;
    }

    fn settlement(&self) -> Settlement {
        let age = self.granted_at.elapsed().as_secs_f64();
        let as_of_now = |allowance: Allowance| Meter {
            capacity: allowance.limit,
            per_second: allowance.per_second,
            level: allowance.remaining + allowance.per_second * age,
        };
        Settlement {
            claim: self.claim.clone(),
            refund: difference(self.claim.cost, self.used),
            reported: self
                .quota
                .by_index()
                .map(|allowance| allowance.map(as_of_now)),
            pause: self.pause,
            succeeded: self.succeeded,
        }
    }
}

async fn keep_renewing(fleet: Fleet, claim: Claim) {
    loop {
        sleep(LEASE / 3).await;
        fleet.ask(fleet.store().renew(&claim)).await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(renewal) = &self.renewal {
            renewal.abort();
        }
        if self.was_asked {
            let settlement = Arc::new(self.settlement());
            self.fleet.tell(move |store| {
                let settlement = settlement.clone();
                async move { store.settle(&settlement).await }
            });
        }
    }
}
