//! Keeps calls within a provider's limits, told or untold. See [`RateLimitLayer`].

mod admission;
mod billing;
mod buckets;
mod cost;
mod future;
pub(crate) mod layer;
mod limiter;
mod limiters;
pub(crate) mod limits;
mod lines;
mod opening;
mod pacing;
mod permit;
mod queue;
mod refusals;
mod room;
mod settings;
mod sharing;
pub(crate) mod status;
mod token_bucket;

pub use self::future::ResponseFuture;
pub use self::layer::{RateLimit, RateLimitLayer};
pub use self::limits::Limits;
pub use self::status::{Balances, LimitStatus};
pub use self::token_bucket::{Shortfall, TokenBucket};
pub use crate::types::bucket::Rate;
