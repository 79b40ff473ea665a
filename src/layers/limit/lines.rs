//! The order in which waiting calls go: a line for each tenant, and the tenants in turn.
//!
//! This is fair queueing. Each tenant has a count of what it has been served, and the one with the lowest goes
//! next. A tenant that joins starts from the count of the one being served, so it neither waits behind a backlog
//! nor saves up turns. Its count is forgotten when its line is empty, so it pays for its first call on joining.
//!
//! Within a tenant's line, calls go by priority and then by arrival. So that none starves, the call that has waited
//! longest is passed over only [`MOST_OVERTAKEN`] times in a row.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use tokio::time::Instant;

use super::cost::{Cost, NOTHING, difference, scaled, sum};
use crate::call::settings::Priority;

const MOST_OVERTAKEN: u32 = 9;

pub(super) type Tenant = Option<Arc<str>>;

/// A call's place in its tenant's line. The fields compare in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub priority: Priority,
    /// When the call began. A retry keeps it.
    pub arrival: Instant,
    pub is_first_try: bool,
    pub call_id: u64,
    /// Tells the two sides of a hedge apart.
    pub number: u64,
}

#[derive(Debug)]
struct Line {
    served: u64,
    /// The calls of each priority, from the highest on.
    ranks: [Rank; 3],
    /// The turns in a row that have not gone to the call that has waited longest.
    overtaken: u32,
}

#[derive(Debug, Default)]
struct Rank {
    /// Each waiter's key, and the sum of their costs.
    places: BTreeMap<Place, usize>,
    cost: Cost,
}

#[derive(Debug, Default)]
pub(super) struct Lines {
    by_tenant: foldhash::HashMap<Tenant, Line>,
    turns: BTreeSet<(u64, Tenant)>,
    /// The count of the tenant that was served last, as it was before that.
    level: u64,
    len: usize,
    cost: Cost,
}

impl Lines {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn insert(
        &mut self,
        tenant: &Tenant,
        place: Place,
        key: usize,
        cost: Cost,
        weight: u64,
    ) {
        let line = self.by_tenant.entry(tenant.clone()).or_insert_with(|| {
            let served = self.level.saturating_add(weight);
            self.turns.insert((served, tenant.clone()));
            Line {
                served,
                ranks: Default::default(),
                overtaken: 0,
            }
        });
        let rank = &mut line.ranks[place.priority as usize];
        rank.places.insert(place, key);
        rank.cost = sum(rank.cost, cost);
        self.cost = sum(self.cost, cost);
        self.len += 1;
    }

    pub(super) fn remove(&mut self, tenant: &Tenant, place: Place, cost: Cost) {
        let Some(line) = self.by_tenant.get_mut(tenant) else {
            return;
        };
        let rank = &mut line.ranks[place.priority as usize];
        rank.places.remove(&place);
        rank.cost = difference(rank.cost, cost);
        if line.firsts().next().is_none() {
            self.turns.remove(&(line.served, tenant.clone()));
            self.by_tenant.remove(tenant);
        }
        self.len -= 1;
        // Starting from nothing again keeps rounding errors from adding up.
        self.cost = if self.len == 0 {
            NOTHING
        } else {
            difference(self.cost, cost)
        };
    }

    /// Counts a call that is about to leave its line as served.
    pub(super) fn charge(&mut self, tenant: &Tenant, place: Place, weight: u64) {
        if let Some(line) = self.by_tenant.get_mut(tenant) {
            let is_of_oldest_rank = line
                .oldest()
                .is_some_and(|oldest| oldest.priority == place.priority);
            line.overtaken = if is_of_oldest_rank {
                0
            } else {
                line.overtaken + 1
            };
            self.turns.remove(&(line.served, tenant.clone()));
            self.level = line.served;
            line.served = line.served.saturating_add(weight);
            self.turns.insert((line.served, tenant.clone()));
        }
    }

    /// The key of the call whose turn it is. With `after`, the next other call behind that place, if any is.
    pub(super) fn next(&self, after: Option<Place>) -> Option<usize> {
        let (_, tenant) = self.turns.first()?;
        let places = &self.by_tenant[tenant].next_rank()?.places;
        let behind = after.and_then(|place| {
            places
                .range((
                    Bound::Excluded(Place {
                        number: u64::MAX,
                        ..place
                    }),
                    Bound::Unbounded,
                ))
                .next()
        });
        behind.or(places.first_key_value()).map(|(_, key)| *key)
    }

    /// About what will be served before a call that joins at this place.
    pub(super) fn cost_ahead(&self, tenant: &Tenant, place: Place, cost: Cost) -> Cost {
        let own = self.by_tenant.get(tenant);
        let own_ahead = own.map_or(NOTHING, |line| line.cost_ahead_of(place));
        let others = self.by_tenant.len() - usize::from(own.is_some());
        let others_waiting = difference(self.cost, own.map_or(NOTHING, Line::cost));
        let others_turns = scaled(sum(own_ahead, cost), others as f64);
        std::array::from_fn(|resource| {
            own_ahead[resource] + others_turns[resource].min(others_waiting[resource])
        })
    }
}

impl Line {
    /// The first place of each priority that has a call waiting, from the highest on.
    fn firsts(&self) -> impl Iterator<Item = &Place> {
        self.ranks
            .iter()
            .filter_map(|rank| rank.places.keys().next())
    }

    fn oldest(&self) -> Option<&Place> {
        self.firsts().min_by_key(|place| place.arrival)
    }

    fn next_rank(&self) -> Option<&Rank> {
        let next = if self.overtaken >= MOST_OVERTAKEN {
            self.oldest()
        } else {
            self.firsts().next()
        };
        Some(&self.ranks[next?.priority as usize])
    }

    fn cost(&self) -> Cost {
        total(&self.ranks)
    }

    fn cost_ahead_of(&self, place: Place) -> Cost {
        let own = &self.ranks[place.priority as usize];
        let of_higher = total(&self.ranks[..place.priority as usize]);
        sum(of_higher, scaled(own.cost, own.share_ahead_of(place)))
    }
}

fn total(ranks: &[Rank]) -> Cost {
    ranks.iter().map(|rank| rank.cost).fold(NOTHING, sum)
}

impl Rank {
    /// Counting would take a walk along the line, so arrivals are taken to be evenly spread in time.
    fn share_ahead_of(&self, place: Place) -> f64 {
        let Some((first, last)) = self
            .places
            .keys()
            .next()
            .zip(self.places.keys().next_back())
        else {
            return 0.0;
        };
        if place > *last {
            1.0
        } else if place.arrival <= first.arrival {
            0.0
        } else {
            (place.arrival - first.arrival).div_duration_f64(last.arrival - first.arrival)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenants_are_served_alike_by_weight_however_many_calls_they_queue() {
        let arrival = Instant::now();
        let tenant = |key: usize| Some(Arc::from(if key < 6 { "light" } else { "heavy" }));
        let place = |key: usize| Place {
            priority: Priority::Normal,
            arrival,
            is_first_try: true,
            call_id: key as u64,
            number: 0,
        };
        let mut lines = Lines::default();
        let weight = |key: usize| if key < 6 { 10 } else { 30 };
        (0..8).for_each(|key| lines.insert(&tenant(key), place(key), key, NOTHING, weight(key)));
        let order = std::iter::from_fn(|| {
            let key = lines.next(None)?;
            lines.charge(&tenant(key), place(key), weight(key));
            lines.remove(&tenant(key), place(key), NOTHING);
            Some(key)
        });
        assert_eq!(order.collect::<Vec<_>>(), [0, 1, 6, 2, 3, 4, 7, 5]);
    }
}
