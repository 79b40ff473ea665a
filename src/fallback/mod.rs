//! Moves on to another target. See [`FallbackLayer`].

mod allowance;
mod class;
mod deadline;
mod doubt;
mod eligibility;
mod future;
pub(crate) mod layer;
pub(crate) mod order;
pub(crate) mod plan;
mod progress;
mod record;
pub(crate) mod route;
mod routed;
pub(crate) mod router;
pub(crate) mod routes;
mod silence;
mod tenant_keys;
mod walk;
mod watch;

pub use self::future::ResponseFuture;
pub use self::layer::{Fallback, FallbackLayer};
pub use self::order::{Cheapest, Member, PoolOrder, Quickest, Weighted};
pub use self::route::Route;
pub use self::routes::Routes;
pub use crate::provider::destination::Destination;
