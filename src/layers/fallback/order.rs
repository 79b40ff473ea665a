//! The order in which a pool's members are tried.

use std::time::Duration;

use crate::types::price::Price;
use crate::types::target::{ByTarget, Target};

/// Members are equals up to this many times the best one's expected time.
const EQUAL_WITHIN: f64 = 2.0;
/// The share of its weight that even the slowest member keeps, so that its recovery is noticed.
const SAMPLED_SHARE: f64 = 0.02;
/// Added to each latency, so that differences too small to matter make none.
const NEGLIGIBLE: Duration = Duration::from_millis(50);
/// A member of average weight is expected to take twice as long when this many calls are waiting for it.
const WAITING_TO_DOUBLE: f64 = 8.0;
/// Prices are compared for calls with this many input tokens to each output token.
const INPUT_PER_OUTPUT: f64 = 3.0;

/// Sorts a pool's members for one call. The first that can take the call at once gets it.
///
/// ```
/// use llm_tower::fallback::Member;
/// use llm_tower::{Route, Target};
///
/// let own_first = |members: &mut [Member<'_>]| members.sort_by_key(|member| member.target().provider() != "own");
/// let members = [Target::new("vendor", "small"), Target::new("own", "small")];
/// let route: Route = Route::default().pool_with(members, own_first);
/// ```
pub trait PoolOrder: Send + Sync + 'static {
    /// Puts the members, which come in the order listed, into the order in which to try them.
    fn sort(&self, members: &mut [Member<'_>]);
}

impl<F: Fn(&mut [Member<'_>]) + Send + Sync + 'static> PoolOrder for F {
    fn sort(&self, members: &mut [Member<'_>]) {
        self(members);
    }
}

/// One member of a pool, for a [`PoolOrder`] to place.
#[derive(Debug)]
pub struct Member<'a> {
    /// Its place among the route's destinations.
    pub(super) index: usize,
    pub(super) target: &'a Target,
    pub(super) weight: u32,
    pub(super) draw: f64,
    pub(super) load: Load,
}

/// What is known of a member from other calls.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub(super) latency: Option<Duration>,
    pub(super) waiting: u32,
}

impl Member<'_> {
    /// Who it calls.
    pub fn target(&self) -> &Target {
        self.target
    }

    /// Its [weight](crate::Destination::weight).
    pub fn weight(&self) -> u32 {
        self.weight
    }

    /// A number from 0 to 1, for chance. For calls with one
    /// [affinity](crate::ModelRequest::with_affinity) key it is always the same, in every process.
    pub fn draw(&self) -> f64 {
        self.draw
    }

    /// The median time to its first content for requests like this one, once it has answered a few.
    pub fn latency(&self) -> Option<Duration> {
        self.load.latency
    }

    /// How many calls wait for its first content, in its queue or in flight. For a call with an affinity key
    /// it is 0, so that passing load does not move it.
    pub fn waiting(&self) -> u32 {
        self.load.waiting
    }
}

/// An order by chance, in proportion to the weights and nothing else.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weighted;

impl PoolOrder for Weighted {
    fn sort(&self, members: &mut [Member<'_>]) {
        draw_by(members, |member| member.weight.into());
    }
}

/// Each member draws a time from an exponential distribution whose rate is its weight, and the
/// earliest goes first. With an affinity key this is weighted rendezvous hashing.
fn draw_by(members: &mut [Member<'_>], weight: impl Fn(&Member<'_>) -> f64) {
    let time = |member: &Member<'_>| {
        // Never zero, so that a weight of zero gives an infinite time.
        let at_unit_rate = (-(1.0 - member.draw).ln()).max(f64::MIN_POSITIVE);
        at_unit_rate / weight(member)
    };
    members.sort_by(|one, other| time(one).total_cmp(&time(other)));
}

/// The default order: as [`Weighted`] among equals, with few calls for members that are slow or busy.
///
/// A member's expected time is its median latency, lengthened by the calls that wait for it. Past twice
/// the best one's, its weight falls with the square of that time, to a fiftieth at least.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quickest;

impl PoolOrder for Quickest {
    fn sort(&self, members: &mut [Member<'_>]) {
        let in_use = || members.iter().filter(|member| member.weight > 0);
        let total_weight: f64 = in_use().map(|member| f64::from(member.weight)).sum();
        let average_weight = total_weight / in_use().count() as f64;
        // A member that is not known yet is tried as if it were the quickest.
        let quickest = in_use()
            .filter_map(Member::latency)
            .min()
            .unwrap_or_default();
        let expected_time = |member: &Member<'_>| {
            let latency = member.latency().unwrap_or(quickest) + NEGLIGIBLE;
            let load =
                f64::from(member.waiting()) * average_weight / f64::from(member.weight.max(1));
            latency.as_secs_f64() * (1.0 + load / WAITING_TO_DOUBLE)
        };
        let best = in_use().map(expected_time).fold(f64::INFINITY, f64::min);
        draw_by(members, |member| {
            let slowness = (expected_time(member) / (EQUAL_WITHIN * best)).max(1.0);
            f64::from(member.weight) * slowness.powi(-2).max(SAMPLED_SHARE)
        });
    }
}

/// An order by your prices, for a call with three input tokens to each output token. Members of one price
/// are ordered as by [`Quickest`], and those with no price come last.
///
/// ```
/// use llm_tower::budget::Price;
/// use llm_tower::fallback::Cheapest;
/// use llm_tower::{Route, Target};
///
/// let [one, other] = ["one", "other"].map(|provider| Target::new(provider, "small"));
/// let order = Cheapest::default()
///     .price(one.clone(), Price::per_million(0.3, 1.2))
///     .price(other.clone(), Price::per_million(0.2, 0.8));
/// let route: Route = Route::default().pool_with([one, other], order);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Cheapest {
    prices: ByTarget<Price>,
}

impl Cheapest {
    /// Sets a target's price. The model `*` stands for each of its provider's.
    #[must_use]
    pub fn price(mut self, target: Target, price: Price) -> Self {
        self.prices.insert(target, price);
        self
    }

    pub(crate) fn cost(&self, target: &Target) -> Option<f64> {
        let price = self.prices.get(target)?;
        Some(INPUT_PER_OUTPUT * price.input + price.output)
    }
}

impl PoolOrder for Cheapest {
    fn sort(&self, members: &mut [Member<'_>]) {
        Quickest.sort(members);
        let cost = |member: &Member<'_>| {
            let cost = self.cost(member.target).filter(|_| member.weight > 0);
            cost.unwrap_or(f64::INFINITY)
        };
        members.sort_by(|one, other| cost(one).total_cmp(&cost(other)));
    }
}

/// A number from 0 to 1 that every process derives alike.
pub(super) fn stable_draw(affinity: &str, target: &Target) -> f64 {
    use sha2::{Digest, Sha256};

    let digest = Sha256::new_with_prefix(target.store_key())
        .chain_update(affinity)
        .finalize();
    let number = u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]);
    f64::from(number) / (f64::from(u32::MAX) + 1.0)
}
