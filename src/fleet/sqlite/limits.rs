//! One target's buckets, pause and leases, as one row. The rules of a bucket are [`Bucket`]'s.
//!
//! A claim takes its cost only when there is room for it. Until then it is told how long that will be, and asks again.

use std::collections::BTreeMap;
use std::time::Duration;

use rusqlite::params;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::tables::{Outcome, Tables, instant, millis};
use crate::fleet::store::{
    Admission, Amounts, Claim, HEADROOM, LEASE, Levels, Meter, PROBE_INTERVAL, REPORT_LIFE,
    Settlement,
};
use crate::types::bucket::{Bucket, Rate};
use crate::types::quota::{RESOURCES, Resource};
use crate::util::time::{later, seconds};

/// When a call that waits for a slot asks again.
const SLOT_RECHECK: Duration = Duration::from_millis(20);
/// A row is kept for this long after its buckets have refilled.
const IDLE_LIFE: Duration = Duration::from_secs(3_600);

#[derive(Default, Serialize, Deserialize)]
struct SharedLimit {
    configured: [Option<StoredBucket>; RESOURCES],
    /// Each with the time of the report that gave it.
    learned: [Option<(StoredBucket, i64)>; RESOURCES],
    /// All that claims have ever taken.
    taken: Amounts,
    /// When the claim left whose response gave the latest report.
    reported_at: i64,
    paused_until: i64,
    /// When the pause next lets a call through, and the claim that it last did.
    probe_at: i64,
    prober: String,
    /// When each claim's lease ends.
    leases: BTreeMap<String, i64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct StoredBucket {
    capacity: f64,
    per_second: f64,
    level: f64,
    at: i64,
    hidden_use: Option<(f64, i64)>,
}

/// Where a claim stands among all that were granted.
#[derive(Serialize, Deserialize)]
struct Grant {
    taken: Amounts,
    at: i64,
}

impl StoredBucket {
    fn of(bucket: Bucket) -> Self {
        Self {
            capacity: bucket.rate.burst,
            per_second: bucket.rate.per_second,
            level: bucket.level,
            at: millis(bucket.refilled_at),
            hidden_use: bucket
                .hidden_use
                .map(|(amount, until)| (amount, millis(until))),
        }
    }

    fn at(self, now: Instant) -> Bucket {
        let mut bucket = Bucket {
            rate: Rate::refilling(self.capacity, self.per_second),
            level: self.level,
            refilled_at: instant(self.at),
            hidden_use: self
                .hidden_use
                .map(|(amount, until)| (amount, instant(until))),
        };
        bucket.refill(now);
        bucket
    }

    fn add(&mut self, amount: f64, now: Instant) {
        let mut bucket = self.at(now);
        bucket.add(amount);
        *self = Self::of(bucket);
    }
}

fn rate_of(meter: Meter) -> Rate {
    Rate::refilling(meter.capacity, meter.per_second)
}

impl SharedLimit {
    /// Brings it up to date with the time, and with the limits that this claim has.
    fn catch_up(&mut self, claim: &Claim, now: Instant) {
        for (stored, meter) in self.configured.iter_mut().zip(claim.limits) {
            if let Some(rate) = meter.map(rate_of) {
                let mut bucket = stored.map_or(Bucket::full(rate, now), |stored| stored.at(now));
                bucket.change_rate(rate, now);
                *stored = Some(StoredBucket::of(bucket));
            }
        }
        for learned in &mut self.learned {
            learned.take_if(|(_, reported_at)| now >= instant(*reported_at) + REPORT_LIFE);
        }
        self.leases.retain(|_, until| now < instant(*until));
    }

    /// The configured buckets that a claim is held to, each with its resource.
    fn configured_for(
        &mut self,
        claim: &Claim,
    ) -> impl Iterator<Item = (usize, &mut StoredBucket)> {
        let buckets = self.configured.iter_mut().enumerate();
        buckets.filter_map(|(resource, bucket)| {
            Some((resource, claim.limits[resource].and(bucket.as_mut())?))
        })
    }

    fn learned(&mut self) -> impl Iterator<Item = (usize, &mut StoredBucket)> {
        let buckets = self.learned.iter_mut().enumerate();
        buckets.filter_map(|(resource, learned)| Some((resource, &mut learned.as_mut()?.0)))
    }

    fn wait_for(&mut self, claim: &Claim, now: Instant) -> Duration {
        let wait = |(resource, bucket): (usize, &mut StoredBucket)| {
            let headroom = if resource == Resource::Requests as usize {
                0.0
            } else {
                HEADROOM
            };
            let needed = claim.cost[resource] + headroom * bucket.capacity;
            seconds(bucket.at(now).seconds_until(needed.min(bucket.capacity)))
        };
        let of_configured = self.configured_for(claim).map(wait).max();
        of_configured
            .max(self.learned().map(wait).max())
            .unwrap_or_default()
    }

    fn admit(&mut self, claim: &Claim, now: Instant) -> Admission {
        let is_paused = now < instant(self.paused_until);
        if is_paused && now < instant(self.probe_at) {
            return Admission::Paused(instant(self.paused_until) - now);
        }
        match self.wait_for(claim, now) {
            Duration::ZERO => {}
            wait if wait > claim.max_wait => return Admission::Busy(wait),
            wait => return Admission::Reserved(wait),
        }
        if let Some(slots) = claim.concurrency {
            if self.leases.len() >= slots as usize {
                return Admission::Busy(SLOT_RECHECK);
            }
            self.leases.insert(claim.id.clone(), millis(now + LEASE));
        }
        if is_paused {
            self.probe_at = millis(now + PROBE_INTERVAL);
            self.prober.clone_from(&claim.id);
        }
        for (resource, bucket) in self.configured_for(claim) {
            bucket.add(-claim.cost[resource], now);
        }
        for (resource, bucket) in self.learned() {
            bucket.add(-claim.cost[resource].min(bucket.capacity), now);
        }
        for (taken, cost) in self.taken.iter_mut().zip(claim.cost) {
            *taken += cost;
        }
        Admission::Now
    }

    fn settle(&mut self, settlement: &Settlement, grant: &Grant, now: Instant) {
        let claim = &settlement.claim;
        self.leases.remove(&claim.id);
        for (resource, bucket) in self.configured_for(claim) {
            bucket.add(settlement.refund[resource], now);
        }
        // A report on a later call has already counted this one.
        if grant.at >= self.reported_at {
            for (resource, bucket) in self.learned() {
                bucket.add(settlement.refund[resource], now);
            }
            self.learn(settlement.reported, grant, now);
        }
        // What a probe is told replaces the pause. A call that left before it can only lengthen it.
        if self.prober == claim.id && (settlement.succeeded || settlement.pause.is_some()) {
            self.paused_until = 0;
        }
        if let Some(pause) = settlement.pause {
            self.paused_until = self.paused_until.max(millis(later(now, pause)));
            self.probe_at = millis(now + PROBE_INTERVAL);
        }
    }

    fn learn(&mut self, reported: [Option<Meter>; RESOURCES], grant: &Grant, now: Instant) {
        for (resource, meter) in reported.into_iter().enumerate() {
            let Some(meter) = meter else { continue };
            let taken_since = self.taken[resource] - grant.taken[resource];
            let mut bucket = Bucket::full(rate_of(meter), now);
            bucket.add(meter.level - taken_since - meter.capacity);
            self.learned[resource] = Some((StoredBucket::of(bucket), millis(now)));
            self.reported_at = grant.at;
        }
    }

    fn worth_keeping_until(&self, now: Instant) -> Instant {
        let refilled =
            |bucket: &StoredBucket| seconds(bucket.at(now).seconds_until(bucket.capacity));
        let longest = self.configured.iter().flatten().map(refilled).max();
        later(now, longest.unwrap_or_default()).max(instant(self.paused_until)) + IDLE_LIFE
    }
}

impl Tables<'_> {
    fn limit(&self, claim: &Claim) -> Outcome<SharedLimit> {
        let find = "SELECT state FROM limits WHERE key = ?";
        let mut limit = match self.row(find, [&claim.key], |row| row.get::<_, String>(0))? {
            Some(state) => serde_json::from_str(&state)?,
            None => SharedLimit::default(),
        };
        limit.catch_up(claim, self.now);
        Ok(limit)
    }

    fn save_limit(&self, claim: &Claim, limit: &SharedLimit) -> Outcome {
        let until = millis(limit.worth_keeping_until(self.now));
        let row = params![claim.key, serde_json::to_string(limit)?, until];
        self.write("REPLACE INTO limits VALUES (?, ?, ?)", row)?;
        Ok(())
    }

    pub(super) fn reserve(&self, claim: &Claim) -> Outcome<(Admission, Levels)> {
        let mut limit = self.limit(claim)?;
        let find = "SELECT 1 FROM claims WHERE id = ?";
        let was_granted = self.row(find, [&claim.id], |_| Ok(()))?.is_some();
        let admission = if was_granted {
            Admission::Now
        } else {
            limit.admit(claim, self.now)
        };
        if admission == Admission::Now && !was_granted {
            self.save_limit(claim, &limit)?;
            let grant = Grant {
                taken: limit.taken,
                at: millis(self.now),
            };
            self.write(
                "INSERT INTO claims VALUES (?, ?)",
                [&claim.id, &serde_json::to_string(&grant)?],
            )?;
        }
        Ok((
            admission,
            limit.configured.map(|bucket| Some(bucket?.level)),
        ))
    }

    pub(super) fn renew_lease(&self, claim: &Claim) -> Outcome {
        let mut limit = self.limit(claim)?;
        limit
            .leases
            .insert(claim.id.clone(), millis(self.now + LEASE));
        self.save_limit(claim, &limit)
    }

    pub(super) fn settle(&self, settlement: &Settlement) -> Outcome {
        let claim = &settlement.claim;
        let take = "DELETE FROM claims WHERE id = ? RETURNING granted";
        let Some(grant) = self.row(take, [&claim.id], |row| row.get::<_, String>(0))? else {
            return Ok(());
        };
        let mut limit = self.limit(claim)?;
        limit.settle(settlement, &serde_json::from_str(&grant)?, self.now);
        self.save_limit(claim, &limit)
    }
}
