//! What layers tell each other, so that a layer of your own can take part as an equal.
//!
//! | To | Use |
//! |---|---|
//! | Read or tighten the deadline, count attempts, emit events | [`Call`], from [`ModelRequest::call`](crate::ModelRequest::call) |
//! | Learn how long an attempt may wait, and how many targets are left | [`Alternatives`] |
//! | Call the inner service from a layer that is always ready | [`Forward`] |
//! | Hold something until an attempt has ended, streams included | [`Guard`] and [`Guarded`] |
//! | Refuse a call, and say when to come back | [`ModelError::refusal`](crate::ModelError::refusal) and [`Resume`] |
//! | Watch or change the events of a stream | [`EventEditor`](crate::dialect::EventEditor) |
//! | Say what you changed in a request | [`Changes`] |
//! | Start from what a kind of failure means | [`KindDefaults`] |
//! | Send requests yourself, in the place of Classify | [`Sending`] |
//! | Have Fallback start a second target beside a slow one | [`HedgeTrigger`] |
//!
//! This layer counts the output tokens of all answers, whole and streamed:
//!
//! ```
//! use std::sync::Arc;
//! use std::sync::atomic::{AtomicU32, Ordering};
//! use std::task::{Context, Poll};
//!
//! use llm_tower::call::{AttemptHandle, Bounded, Ending, Guard, Guarded};
//! use llm_tower::{HttpRequest, ModelError, ModelRequest, ModelResponse};
//! use tower::Service;
//!
//! struct Tally(Arc<AtomicU32>);
//!
//! impl Guard for Tally {
//!     fn end(&mut self, _: &AttemptHandle, ending: Ending, _: Option<&mut ModelError>) {
//!         if let Some(usage) = ending.usage() {
//!             self.0.fetch_add(usage.output, Ordering::Relaxed);
//!         }
//!     }
//! }
//!
//! #[derive(Clone)]
//! struct Counting<S> {
//!     inner: S,
//!     total: Arc<AtomicU32>,
//! }
//!
//! impl<S> Service<ModelRequest> for Counting<S>
//! where
//!     S: Service<ModelRequest, Response = ModelResponse, Error = ModelError> + Clone,
//! {
//!     type Response = ModelResponse;
//!     type Error = ModelError;
//!     type Future = Bounded<Guarded<S, HttpRequest, Tally>>;
//!
//!     fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
//!         Poll::Ready(Ok(()))
//!     }
//!
//!     fn call(&mut self, mut request: ModelRequest) -> Self::Future {
//!         let bounds = request.begin();
//!         bounds.enforce(Guarded::new(&mut self.inner, request, Tally(self.total.clone())))
//!     }
//! }
//! ```

pub(crate) mod alternatives;
pub(crate) mod attempt;
pub(crate) mod bounded;
pub(crate) mod ending;
pub(crate) mod event;
pub(crate) mod extensions;
pub(crate) mod forward;
pub(crate) mod owners;
pub(crate) mod request;
pub(crate) mod requests;
pub(crate) mod response;
pub(crate) mod scope;
pub(crate) mod sending;
pub(crate) mod service;
pub(crate) mod settings;
pub(crate) mod state;
pub(crate) mod telemetry;
pub(crate) mod terms;
pub(crate) mod view;

pub use self::alternatives::Alternatives;
pub use self::attempt::{AttemptHandle, Guard, KeptOpen};
pub use self::bounded::{Bounded, Bounds};
pub use self::ending::{Bill, Ending};
pub use self::extensions::{
    FixedTarget, NeedsUsage, NewConnection, NoRetries, OutputCeiling, ResponseId, Resumable,
    TenantKeysChecked, WithholdClientKeys,
};
pub use self::extensions::{HedgeTrigger, Hedging};
pub use self::forward::Forward;
pub use self::forward::Guarded;
pub use self::owners::Owners;
pub use self::response::ResponseInfo;
pub use self::sending::Sending;
pub use self::service::check;
pub use self::service::{Begin, BeginLayer, ViewLayer, Viewed};
#[doc(hidden)]
pub use self::service::{ModelService, Resendable, ServiceError};
pub use self::state::{Call, DeadlineHold};
pub use self::telemetry::Description;
pub use self::view::{AsJson, Billing, CacheWrites, PayloadView, Repeat};
pub use crate::types::changes::Changes;
pub use crate::types::facts::{Resume, Stage};
pub use crate::types::kind_defaults::{Effect, KindDefaults, Pause};
pub use crate::types::quota::{Allowance, Quota, Resource};
pub use crate::types::timing::{AttemptTime, Timing};
