//! Tries the same target again when that can help. See [`RetryLayer`].

mod budget;
mod future;
pub(crate) mod layer;
pub(crate) mod policy;
mod recovery;
mod shared;
pub(crate) mod strategy;

pub use self::future::ResponseFuture;
pub use self::layer::{Retry, RetryLayer};
pub use self::policy::{Reason, RetryPolicy};
pub use self::strategy::Strategy;
