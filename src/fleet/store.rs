use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tower::BoxError;

use crate::types::kind::Kind;
use crate::types::target::Target;

/// How long a concurrency lease lasts unless it is renewed, and so how long a killed process holds a slot.
pub const LEASE: Duration = Duration::from_secs(6);

/// An account's holds are waited for until this long after the last was taken. Those of a killed process
/// never settle.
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

    /// Notes that a process is alive, and returns how many are.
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

    /// An account's total in its current period.
    async fn spent(&self, account: &str) -> Result<u64, BoxError>;

    /// An account's total without its holds, if the last hold was taken within [`HOLD_PATIENCE`]. A call that
    /// would fit on this total waits for the holds to settle, and is not refused. The default gives `None`,
    /// so no call waits.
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

/// What one call may cost one budget's account, in tokens or in billionths of the currency.
#[derive(Clone, Debug)]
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
}
