use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tower::BoxError;

use crate::types::kind::Kind;
use crate::types::target::Target;

/// How long a lease or a hold counts as alive unless it is renewed, and so how long a killed process keeps others waiting.
pub const LEASE: Duration = Duration::from_secs(6);

/// A store that cannot tell whether a hold's process is alive should wait for an account's holds until this long after
/// the last was taken.
pub const HOLD_PATIENCE: Duration = Duration::from_secs(5 * 60);

/// Even a pause of hours lets one call through this often, in case it was lifted. What that call is told
/// replaces the pause.
pub const PROBE_INTERVAL: Duration = Duration::from_secs(5 * 60);

/// A reported limit is forgotten if no response has restated it for this long, in case it was wrong.
pub const REPORT_LIFE: Duration = Duration::from_secs(4 * 60);

/// The share of a token limit that stays unused, to absorb errors in the estimates.
pub const HEADROOM: f64 = 0.03;

/// What is left in each of a claim's configured buckets, if the store says.
pub type Levels = [Option<f64>; 4];

/// One number for each of requests, tokens, input tokens and output tokens.
pub type Amounts = [f64; 4];

/// State that a fleet's processes share. Implement it to use something other than Redis.
///
/// Each method is one atomic decision on the store's own clock, and must be safe to repeat with the same id.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Names the place where the state is kept. After a reload, a fleet whose store has the same name as before
    /// goes on with its old connection. By default it has none.
    fn identity(&self) -> Option<String> {
        None
    }

    /// Whether its methods begin their work when they are first polled, and finish it even if the runtime is shut down.
    /// Updates are then started at once, so that a program need not [flush](super::Fleet::flush) them.
    fn is_embedded(&self) -> bool {
        false
    }

    /// Notes that a process is alive, and returns how many are. The ids of its holds begin with its name and a dash.
    async fn heartbeat(&self, process: &str) -> Result<u32, BoxError>;

    /// Reserves room on a target. It is asked again, with the same id, after each wait.
    async fn reserve(&self, claim: &Claim) -> Result<Admission, BoxError>;

    /// The same, and what is then left in the claim's buckets. Limits go on from there if the store goes away.
    async fn reserve_and_read(&self, claim: &Claim) -> Result<(Admission, Levels), BoxError> {
        Ok((self.reserve(claim).await?, Levels::default()))
    }

    /// Extends a claim's concurrency lease by [`LEASE`].
    async fn renew(&self, claim: &Claim) -> Result<(), BoxError>;

    /// Ends a claim, and takes in what its response taught.
    async fn settle(&self, settlement: &Settlement) -> Result<(), BoxError>;

    /// Records that a circuit opened, or with no open time that it closed.
    async fn announce(&self, notice: &Notice) -> Result<(), BoxError>;

    /// The circuits that are open, each with the time that is left.
    async fn open_circuits(&self) -> Result<Vec<Notice>, BoxError>;

    /// Holds every charge, or none and returns the index of one that would pass its cap.
    async fn hold(&self, id: &str, charges: &[Charge]) -> Result<Option<usize>, BoxError>;

    /// Replaces what was held, if anything was, with what was used.
    async fn spend(&self, id: &str, charges: &[Charge], used: &[u64]) -> Result<(), BoxError>;

    /// Replaces a charge's amount, which was spent this long ago, with what was used. The default gives nothing back.
    async fn correct(
        &self,
        id: &str,
        charge: &Charge,
        _ago: Duration,
        used: u64,
    ) -> Result<(), BoxError> {
        let more = used.saturating_sub(charge.amount);
        self.spend(id, std::slice::from_ref(charge), &[more]).await
    }

    /// An account's total in its current period.
    async fn spent(&self, account: &str) -> Result<u64, BoxError>;

    /// An account's total without the holds of processes that are alive. A call that would fit on this total waits
    /// for those holds to settle, and is not refused. By default it is the whole total, so no call waits.
    async fn settled(&self, account: &str) -> Result<u64, BoxError> {
        self.spent(account).await
    }
}

/// A token bucket's size, speed and level.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Meter {
    /// The most that it holds.
    pub capacity: f64,
    /// The refill.
    pub per_second: f64,
    /// What it holds.
    pub level: f64,
}

/// One call's request for room.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Claim {
    /// Names the target or the shared limit. It holds no credential and no braces.
    pub key: String,
    /// Unique to this claim.
    pub id: String,
    /// The configured buckets, in the order of [`Amounts`].
    pub limits: [Option<Meter>; 4],
    /// The most calls in flight across the fleet.
    pub concurrency: Option<u32>,
    /// What to take from the configured and the learned buckets.
    pub cost: Amounts,
    /// Take nothing if the call could not start within this.
    pub max_wait: Duration,
}

/// The answer to a [`Claim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Send the call.
    Now,
    /// The cost is taken, and its turn comes after this wait.
    Reserved(Duration),
    /// There is no room for about this long.
    Busy(Duration),
    /// The target is paused for this long.
    Paused(Duration),
}

/// The end of a [`Claim`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settlement {
    /// What was claimed.
    pub claim: Claim,
    /// What to give back. Below zero for overuse.
    pub refund: Amounts,
    /// The limits that the provider reported.
    pub reported: [Option<Meter>; 4],
    /// How long to pause the target for everyone.
    pub pause: Option<Duration>,
    /// Whether the call was answered, which ends a pause that it was let through to probe.
    pub succeeded: bool,
}

/// A circuit's opening.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// Tells one opening from the next.
    pub id: u64,
    /// Whose circuit.
    pub target: Target,
    /// The failure that opened it.
    pub kind: Kind,
    /// How much longer it is open.
    pub open_for: Duration,
}

#[cfg(any(feature = "redis", feature = "sqlite"))]
impl Notice {
    /// `None` if it cannot be read, since a newer release in the same fleet may know kinds that this one does not.
    pub(super) fn stored(text: &str, open_for: Duration) -> Option<Self> {
        Some(Self {
            open_for,
            ..serde_json::from_str(text).ok()?
        })
    }
}

/// What one call may cost one budget's account, in tokens or in billionths of the currency.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Charge {
    /// Names the account. It holds no braces.
    pub account: String,
    /// What to hold.
    pub amount: u64,
    /// The most that the account may reach.
    pub cap: u64,
    /// The total starts again this long after its first charge.
    pub period: Option<Duration>,
    /// If its process dies, the hold may be lowered to this and `per_second` for the time that it ran, but not below the
    /// account's dearest call.
    pub if_lost: u64,
    /// What the target can write in a second.
    pub per_second: u64,
}

impl Charge {
    /// A cap that no account reaches.
    pub(crate) const NO_CAP: u64 = i64::MAX as u64;

    pub(crate) fn fits(&self, total: u64) -> bool {
        self.cap == Self::NO_CAP || total.saturating_add(self.amount) <= self.cap
    }
}

/// The process that made an id.
#[cfg(any(feature = "redis", feature = "sqlite"))]
pub(super) fn process_of(id: &str) -> &str {
    id.split('-').next().unwrap_or(id)
}
