//! Tells what a response or an error really is. See [`ClassifyLayer`].

mod adapter;
mod asked;
mod classifier;
mod events;
mod exchange;
mod failure;
mod finish_history;
mod future;
mod http;
mod judging;
pub(crate) mod layer;
mod progress;
mod read_ahead;
mod reply;
pub(crate) mod rule;
mod settings;
mod skim;
mod stale;
pub(crate) mod timeouts;
mod transport;
mod typed;
mod usage_requests;
mod verdict;
mod watched;
mod whole;

pub use self::adapter::Adapter;
pub use self::classifier::Classifier;
pub use self::exchange::Exchange;
pub use self::future::ResponseFuture;
pub use self::http::Http;
pub use self::layer::{Classify, ClassifyLayer};
pub use self::reply::Reply;
pub use self::rule::Rule;
pub use self::timeouts::{Delivery, Timeouts};
pub use self::typed::{Item, Items, Typed, TypedStream};
pub use self::verdict::Verdict;
