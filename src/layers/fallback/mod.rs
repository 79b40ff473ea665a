//! Moves on to another target. See [`FallbackLayer`].

mod eligibility;
pub(crate) mod layer;
mod leg;
pub(crate) mod order;
pub(crate) mod plan;
mod probe;
mod report;
mod responsiveness;
pub(crate) mod route;
pub(crate) mod router;
pub(crate) mod routes;
mod run;
mod sender;
mod tenant_keys;
mod unrouted;
mod wait;

pub use self::layer::{Fallback, FallbackLayer};
pub use self::order::{Cheapest, Member, PoolOrder, Quickest, Weighted};
pub use self::route::Route;
pub use self::routes::Routes;
pub use crate::provider::destination::Destination;
