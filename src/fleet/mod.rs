//! Shares limits, pauses, circuits and budgets between processes. See [`Fleet`].

pub(crate) mod account;
pub(crate) mod client;
#[cfg(feature = "redis")]
pub(crate) mod redis;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
pub(crate) mod store;

pub use self::client::Fleet;
#[cfg(feature = "redis")]
pub use self::redis::RedisStore;
#[cfg(feature = "sqlite")]
pub use self::sqlite::SqliteStore;
pub use self::store::{
    Admission, Amounts, Charge, Claim, HEADROOM, HOLD_PATIENCE, LEASE, Levels, Meter, Notice,
    PROBE_INTERVAL, REPORT_LIFE, Settlement, Store,
};
