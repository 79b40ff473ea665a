//! Shows what the layers decide: live events, a history of failures, and metrics.

mod history;
pub(crate) mod layer;
#[cfg(feature = "metrics")]
mod metrics;

pub use self::history::{Failure, History, Statistics, Tally};
pub use self::layer::{Observe, ObserveLayer};
#[cfg(feature = "metrics")]
pub use self::metrics::Metrics;
