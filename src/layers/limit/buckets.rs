//! One target's token buckets: those that are configured, and those that the provider reports.
//!
//! A call takes its expected cost from every bucket when it is admitted. When it ends, the difference
//! from what it really used is given back, or taken as debt.

use std::time::Duration;

use tokio::time::Instant;

use super::cost::{Cost, NOTHING, difference, scaled, sum};
use super::limits::Limits;
use crate::fleet::store::{Claim, HEADROOM, Levels, REPORT_LIFE};
use crate::types::bucket::{Bucket, Rate};
use crate::types::quota::{Quota, RESOURCES, Resource};
use crate::types::usage::Estimate;
use crate::util::time::seconds;

/// A rough estimate must be this many times the limit before it alone refuses a request.
const DOUBT: f64 = 4.0;

/// Which limits to look at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Windows {
    All,
    /// Those over an hour, a day or the like.
    Long,
}

/// What one admitted call took.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reservation {
    /// The call's place in the order of admission, from 1.
    pub serial: u64,
    pub admitted_at: Instant,
    pub cost: Cost,
    /// How many times it was counted: see [`Buckets::sharers`].
    pub sharers: u32,
    /// The total that had been taken from the buckets, this reservation included. The provider's headers on
    /// this call cannot count anything taken later.
    taken_by_then: Cost,
}

#[derive(Debug)]
struct ResourceBucket {
    /// An index into a [`Cost`].
    resource: usize,
    bucket: Bucket,
    /// The serial of the call whose response last reported it. `None` for a configured limit.
    reported_by: Option<u64>,
    /// When a reported limit is forgotten.
    stale_at: Option<Instant>,
    /// The whole fleet's bucket, as its store last gave it, less our own calls since.
    in_fleet: Option<Bucket>,
}

#[derive(Debug)]
pub(super) struct Buckets {
    buckets: Vec<ResourceBucket>,
    pub concurrency: Option<u32>,
    /// The processes that divide each limit while a fleet's store is away. Counting each call this many
    /// times leaves us our share.
    pub sharers: u32,
    pub last_serial: u64,
    taken: Cost,
}

impl Buckets {
    pub(super) fn new(limits: &Limits, now: Instant) -> Self {
        let mut buckets = Self {
            buckets: Vec::new(),
            concurrency: None,
            sharers: 1,
            last_serial: 0,
            taken: NOTHING,
        };
        buckets.configure(limits, now);
        buckets
    }

    /// Replaces the configured limits. One over the same period as before goes on from what has been used.
    pub(super) fn configure(&mut self, limits: &Limits, now: Instant) {
        let is_configured = |meter: &mut ResourceBucket| meter.reported_by.is_none();
        let before: Vec<ResourceBucket> = self.buckets.extract_if(.., is_configured).collect();
        let rates = limits
            .windows
            .into_iter()
            .flat_map(|rates| rates.into_iter().enumerate());
        for (resource, rate) in rates {
            let Some(rate) = rate else { continue };
            let is_same = |meter: &&ResourceBucket| {
                meter.resource == resource && meter.bucket.rate.has_period_of(rate)
            };
            let earlier = before.iter().find(is_same);
            let mut bucket = earlier.map_or(Bucket::full(rate, now), |meter| meter.bucket);
            bucket.change_rate(rate, now);
            self.buckets.push(ResourceBucket {
                resource,
                bucket,
                reported_by: None,
                stale_at: None,
                in_fleet: None,
            });
        }
        self.concurrency = limits.concurrency;
    }

    pub(super) fn next_stale(&self) -> Option<Instant> {
        self.buckets.iter().filter_map(|meter| meter.stale_at).min()
    }

    pub(super) fn forget_stale(&mut self, now: Instant) {
        self.buckets
            .retain(|meter| meter.stale_at.is_none_or(|at| now < at));
    }

    pub(super) fn counts_tokens(&self) -> bool {
        self.buckets
            .iter()
            .any(|meter| meter.resource != Resource::Requests as usize)
    }

    /// The size of the smallest bucket of total tokens.
    pub(super) fn token_burst(&self) -> f64 {
        let of_tokens = self
            .buckets
            .iter()
            .filter(|meter| meter.resource == Resource::Tokens as usize);
        of_tokens
            .map(|meter| meter.bucket.rate.burst)
            .fold(f64::INFINITY, f64::min)
    }

    /// The limit that this request could not pass even with a full bucket, if there is one.
    pub(super) fn exceeded_by(&self, estimate: Estimate) -> Option<f64> {
        let doubt = if estimate.exact { 1.0 } else { DOUBT };
        let least_input = f64::from(estimate.input) / doubt;
        // Nearly all of the input may be read from a cache, which limits on input do not count.
        let least_cost: Cost = [1.0, least_input, 0.0, 0.0];
        for meter in &self.buckets {
            let rate = meter.bucket.rate;
            if rate.amount == 0.0 || least_cost[meter.resource] > rate.amount.max(rate.burst) {
                return Some(rate.amount);
            }
        }
        (self.concurrency == Some(0)).then_some(0.0)
    }

    /// The time until `cost` fits, once `ahead` has been served.
    pub(super) fn wait(
        &mut self,
        cost: Cost,
        ahead: Cost,
        windows: Windows,
        now: Instant,
    ) -> Duration {
        let sharers = f64::from(self.sharers);
        let mut longest: f64 = 0.0;
        for ResourceBucket {
            resource, bucket, ..
        } in &mut self.buckets
        {
            if windows == Windows::Long && !bucket.rate.has_long_window() {
                continue;
            }
            bucket.refill(now);
            let counts_requests = *resource == Resource::Requests as usize;
            let headroom = if counts_requests {
                0.0
            } else {
                HEADROOM * bucket.rate.burst
            };
            // More than the burst passes when the bucket is full, and leaves a debt.
            let needed = (cost[*resource] * sharers + headroom).min(bucket.rate.burst);
            longest = bucket
                .seconds_until(needed + ahead[*resource] * sharers)
                .max(longest);
        }
        if longest > 0.0 {
            seconds(longest).max(Duration::from_micros(1))
        } else {
            Duration::ZERO
        }
    }

    pub(super) fn has_slot(&self, in_flight: usize) -> bool {
        let own_slots = |limit: u32| (limit / self.sharers).max(1) as usize;
        self.concurrency
            .is_none_or(|limit| in_flight < own_slots(limit))
    }

    pub(super) fn reserve(&mut self, cost: Cost, now: Instant) -> Reservation {
        let counted = scaled(cost, self.sharers.into());
        for meter in &mut self.buckets {
            meter.bucket.add(-counted[meter.resource]);
            if let Some(in_fleet) = &mut meter.in_fleet {
                in_fleet.add(-counted[meter.resource]);
            }
        }
        self.taken = sum(self.taken, counted);
        self.last_serial += 1;
        Reservation {
            serial: self.last_serial,
            admitted_at: now,
            cost,
            sharers: self.sharers,
            taken_by_then: self.taken,
        }
    }

    /// Replaces a reservation with what was really used.
    pub(super) fn settle(&mut self, reservation: &Reservation, used: Cost, now: Instant) {
        let refund = scaled(
            difference(reservation.cost, used),
            reservation.sharers.into(),
        );
        for meter in &mut self.buckets {
            let is_already_counted = meter.reported_by >= Some(reservation.serial);
            if !is_already_counted {
                meter.bucket.refill(now);
                meter.bucket.add(refund[meter.resource]);
                if let Some(in_fleet) = &mut meter.in_fleet {
                    in_fleet.add(refund[meter.resource]);
                }
            }
        }
    }

    /// Sets the buckets by the provider's headers, adding the refill and subtracting the calls since those
    /// were written.
    pub(super) fn learn(&mut self, reservation: &Reservation, quota: &Quota, now: Instant) {
        let taken_since = difference(self.taken, reservation.taken_by_then);
        for (resource, allowance) in quota.by_index().into_iter().enumerate() {
            let Some(allowance) = allowance else {
                continue;
            };
            let rate = Rate::refilling(allowance.limit, allowance.per_second);
            let mut bucket = Bucket::full(rate, reservation.admitted_at);
            bucket.level = (allowance.remaining - taken_since[resource]).max(-allowance.limit);
            bucket.refill(now);
            self.keep_if_newest(ResourceBucket {
                resource,
                bucket,
                reported_by: Some(reservation.serial),
                stale_at: Some(now + REPORT_LIFE),
                in_fleet: None,
            });
        }
    }

    /// Notes what a fleet's store says is left of a claim's limits.
    pub(super) fn saw_fleet_levels(&mut self, claim: &Claim, levels: Levels, now: Instant) {
        for meter in self
            .buckets
            .iter_mut()
            .filter(|meter| meter.reported_by.is_none())
        {
            let rate = meter.bucket.rate;
            let is_claimed = claim.limits[meter.resource].is_some_and(|limit| {
                (limit.capacity, limit.per_second) == (rate.burst, rate.per_second)
            });
            if let Some(level) = levels[meter.resource].filter(|_| is_claimed) {
                meter.in_fleet.insert(Bucket::full(rate, now)).level = level;
            }
        }
    }

    /// Carries on from the fleet's last known balances when its store goes away. Our own buckets know only of
    /// this process's calls.
    pub(super) fn lose_fleet(&mut self, now: Instant) {
        for meter in &mut self.buckets {
            if let Some(mut in_fleet) = meter.in_fleet.take() {
                in_fleet.refill(now);
                meter.bucket.refill(now);
                meter.bucket.level = meter.bucket.level.min(in_fleet.level);
            }
        }
    }

    fn keep_if_newest(&mut self, reported: ResourceBucket) {
        let is_same_limit = |known: &&mut ResourceBucket| {
            known.resource == reported.resource && known.reported_by.is_some()
        };
        match self.buckets.iter_mut().find(is_same_limit) {
            Some(known) if known.reported_by < reported.reported_by => *known = reported,
            Some(_) => {}
            None => self.buckets.push(reported),
        }
    }

    /// For each resource, the lower of the configured and the reported balance.
    pub(super) fn balances(&mut self, now: Instant) -> [Option<f64>; RESOURCES] {
        self.forget_stale(now);
        let mut balances = [None; RESOURCES];
        for meter in &mut self.buckets {
            meter.bucket.refill(now);
            let lowest = balances[meter.resource].get_or_insert(f64::INFINITY);
            *lowest = meter.bucket.level.min(*lowest);
        }
        balances
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::quota::Allowance;

    const CALL: Cost = [1.0, 100.0, 60.0, 40.0];

    fn requests_left(remaining: f64) -> Quota {
        let mut quota = Quota::default();
        quota.set(
            Resource::Requests,
            Some(Allowance {
                limit: 60.0,
                remaining,
                per_second: 1.0,
            }),
        );
        quota
    }

    #[test]
    fn what_a_call_did_not_use_is_given_back() {
        let now = Instant::now();
        let mut buckets = Buckets::new(&Limits::default().tokens(Rate::per_minute(1_000)), now);
        let reservation = buckets.reserve(CALL, now);
        buckets.settle(&reservation, [1.0, 70.0, 60.0, 10.0], now);
        assert_eq!(buckets.balances(now), [None, Some(930.0), None, None]);
    }

    #[test]
    fn a_report_allows_for_later_calls_and_never_replaces_a_newer_one() {
        let now = Instant::now();
        let mut buckets = Buckets::new(&Limits::default(), now);
        let [first, second, _third] = [(); 3].map(|()| buckets.reserve(CALL, now));
        buckets.learn(&second, &requests_left(10.0), now);
        buckets.learn(&first, &requests_left(50.0), now);
        assert_eq!(buckets.balances(now)[0], Some(9.0));
    }
}
