//! Tells what a response or an error really is. See [`ClassifyLayer`].

mod adapter;
mod asked;
mod exchange;
mod failure;
mod finish_history;
mod future;
mod http;
pub(crate) mod layer;
mod reply;
pub(crate) mod rule;
mod settings;
mod stale;
mod stream;
pub(crate) mod timeouts;
mod transport;
mod typed;
mod usage_requests;
mod verdict;
mod whole;

#[doc(hidden)]
pub use self::adapter::Adapter;
#[doc(hidden)]
pub use self::exchange::Exchange;
pub use self::future::ResponseFuture;
#[doc(hidden)]
pub use self::http::Http;
pub use self::layer::{Classify, ClassifyLayer};
pub use self::reply::Reply;
pub use self::rule::Rule;
pub use self::timeouts::{Delivery, Timeouts};
pub use self::typed::{Item, Items};
#[doc(hidden)]
pub use self::typed::{Typed, TypedStream};
pub use self::verdict::Classifier;
pub use self::verdict::Verdict;
