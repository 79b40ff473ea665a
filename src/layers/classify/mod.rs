//! Tells what a response or an error really is. See [`ClassifyLayer`].

pub(crate) mod adapter;
mod asked;
mod exchange;
mod failure;
mod finish_history;
mod future;
pub(crate) mod http;
pub(crate) mod layer;
pub(crate) mod reply;
pub(crate) mod rule;
mod settings;
mod stale;
mod stream;
pub(crate) mod timeouts;
mod transport;
pub(crate) mod typed;
mod usage_requests;
pub(crate) mod verdict;
mod whole;

#[doc(hidden)]
pub use self::adapter::{Adapter, AnswerForm};
#[doc(hidden)]
pub use self::exchange::Exchange;
pub use self::future::ResponseFuture;
#[doc(hidden)]
pub use self::http::{Http, HttpResponse};
pub use self::layer::{Classify, ClassifyLayer};
pub use self::reply::Reply;
pub use self::rule::Rule;
pub use self::timeouts::{Delivery, Timeouts};
pub use self::typed::{Item, Items, Streamed, Whole};
#[doc(hidden)]
pub use self::typed::{Typed, TypedStream};
pub use self::verdict::Classifier;
pub use self::verdict::Verdict;
