use std::any::Any;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::requests::{Receipt, Requests};
use super::state::{Call, Completion, WeakCall};
use crate::types::attempt::Attempt;
use crate::types::body::Body;
use crate::types::target::Target;
use crate::types::timing::Timing;
use crate::types::usage::Usage;

/// A good answer, who served it, its usage, and the attempts that came before.
///
/// It dereferences to the answer, which over HTTP is an `http::Response<`[`Body`]`>`.
pub struct ModelResponse<R = http::Response<Body>> {
    answer: R,
    info: ResponseInfo,
}

/// All of a [`ModelResponse`] but the answer, for layers that take any kind of answer.
pub struct ResponseInfo {
    origin: Origin,
    /// Set when a stream that was continued has ended.
    final_origin: Option<Arc<OnceLock<Origin>>>,
    completion: Completion,
    /// The call of a stream, which a layer that edits the stream may still fail.
    call: Option<WeakCall>,
    compacted: Option<Arc<dyn Any + Send + Sync>>,
    /// Set when the outermost layer hands it to the caller.
    record: Option<CallRecord>,
}

/// What a response keeps of its call.
struct CallRecord {
    id: u64,
    started: Instant,
    delivered: Instant,
    requests: Arc<Mutex<Requests>>,
}

/// Where an answer came from.
#[derive(Clone)]
pub(crate) struct Origin {
    pub target: Target,
    pub attempts: Vec<Attempt>,
    pub changed: Vec<String>,
}

/// Where a layer that continues a stream says how that has ended.
#[derive(Clone, Default)]
pub(crate) struct Epilogue {
    pub origin: Arc<OnceLock<Origin>>,
    /// Set only if it has ended well.
    pub usage: Arc<OnceLock<Option<Usage>>>,
}

impl ResponseInfo {
    fn new(target: Target, completion: Completion, call: Option<WeakCall>) -> Self {
        let origin = Origin {
            target,
            attempts: Vec::new(),
            changed: Vec::new(),
        };
        Self {
            origin,
            final_origin: None,
            completion,
            call,
            compacted: None,
            record: None,
        }
    }

    pub(crate) fn origin(&self) -> &Origin {
        let at_end = self.final_origin.as_ref().and_then(|origin| origin.get());
        at_end.unwrap_or(&self.origin)
    }

    pub(crate) fn defer_to(&mut self, epilogue: &Epilogue) {
        self.final_origin = Some(epilogue.origin.clone());
        self.completion = Completion::Streamed(epilogue.usage.clone());
    }

    /// Who served the answer.
    pub fn target(&self) -> &Target {
        &self.origin().target
    }

    /// The usage that the provider reported. A stream has it once it has been read to its end.
    pub fn usage(&self) -> Option<Usage> {
        self.completion.get().flatten()
    }

    /// The attempts that failed before this one, in order.
    pub fn attempts(&self) -> &[Attempt] {
        &self.origin().attempts
    }

    pub(crate) fn completion(&self) -> Completion {
        self.completion.clone()
    }

    pub(crate) fn set_compacted(&mut self, payload: Arc<dyn Any + Send + Sync>) {
        self.compacted = Some(payload);
    }

    pub(crate) fn set_attempts(&mut self, attempts: Vec<Attempt>) {
        self.origin.attempts = attempts;
    }

    pub(crate) fn set_changed(&mut self, fields: Vec<String>) {
        self.origin.changed = fields;
    }

    pub(crate) fn call(&self) -> Option<Call> {
        self.call.as_ref()?.upgrade()
    }

    /// Notes that this is the answer which the caller gets.
    pub(super) fn deliver(&mut self, call: &Call) {
        self.record = Some(CallRecord {
            id: call.id(),
            started: call.started(),
            delivered: Instant::now(),
            requests: call.0.requests.clone(),
        });
        call.record_delivery(self.target(), &self.completion);
    }
}

impl<R> ModelResponse<R> {
    /// A complete answer, for a cache or for a service that does its own classifying.
    pub fn new(target: Target, answer: R, usage: Option<Usage>) -> Self {
        let info = ResponseInfo::new(target, Completion::Whole(usage), None);
        Self { answer, info }
    }

    /// A stream of this call, whose usage is set when it ends well.
    pub(crate) fn streamed(
        target: Target,
        answer: R,
        usage: Arc<OnceLock<Option<Usage>>>,
        call: &Call,
    ) -> Self {
        let info = ResponseInfo::new(target, Completion::Streamed(usage), Some(call.downgrade()));
        Self { answer, info }
    }

    /// Who served the answer.
    pub fn target(&self) -> &Target {
        self.info.target()
    }

    /// The usage that the provider reported. A stream has it once it has been read to its end.
    pub fn usage(&self) -> Option<Usage> {
        self.info.usage()
    }

    /// The attempts that failed before this one, in order.
    pub fn attempts(&self) -> &[Attempt] {
        self.info.attempts()
    }

    /// The [id](Call::id) of its call, which that call's span and events have too. 0 for one that no layer has handed on.
    pub fn call_id(&self) -> u64 {
        self.info.record.as_ref().map_or(0, |record| record.id)
    }

    /// Where its call's time went.
    pub fn timing(&self) -> Timing {
        let Some(record) = &self.info.record else {
            return Timing::default();
        };
        let requests = record.requests.lock();
        Timing {
            queued: requests.queued,
            first_token: record.delivered - record.started,
            attempts: requests.times(record.started),
        }
    }

    /// `None` until all of its call's requests have ended.
    pub(crate) fn receipts(&self) -> Option<Vec<Receipt>> {
        self.info.record.as_ref()?.requests.lock().receipts()
    }

    /// The fields that were changed in the request which got this answer, or left out of it: by translation, a preset's
    /// repairs, a mend or compaction. The model's name is not listed.
    pub fn changed(&self) -> &[String] {
        &self.info.origin().changed
    }

    /// Whether the answer is to a request that a compactor made smaller.
    pub fn was_compacted(&self) -> bool {
        self.info.compacted.is_some()
    }

    /// The body of that smaller request, in the caller's format and with the target's name for the model. Go on from
    /// its turns, or every later call overflows and is compacted again.
    pub fn compacted_body(&self) -> Option<&bytes::Bytes> {
        self.compacted_payload()
    }

    /// The same, for a payload that is not HTTP.
    pub fn compacted_payload<P: 'static>(&self) -> Option<&P> {
        self.info.compacted.as_ref()?.downcast_ref()
    }

    /// Unwraps the answer.
    pub fn into_inner(self) -> R {
        self.answer
    }

    /// Changes the answer and keeps the rest.
    pub fn map<T>(self, change: impl FnOnce(R) -> T) -> ModelResponse<T> {
        ModelResponse {
            answer: change(self.answer),
            info: self.info,
        }
    }
}

impl<R> Deref for ModelResponse<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.answer
    }
}

impl<R> DerefMut for ModelResponse<R> {
    fn deref_mut(&mut self) -> &mut R {
        &mut self.answer
    }
}

impl<R> fmt::Debug for ModelResponse<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ModelResponse").field(&self.info).finish()
    }
}

impl fmt::Debug for ResponseInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseInfo")
            .field("target", self.target())
            .field("usage", &self.usage())
            .field("attempts", &self.attempts())
            .finish_non_exhaustive()
    }
}

/// A response that is known to be good: a [`ModelResponse`].
///
/// The policy layers require it, because over raw HTTP they would take a 429 for a success:
///
/// ```compile_fail,E0277
/// use llm_tower::{ModelRequest, RetryLayer};
/// use tower::{Layer, Service, service_fn};
///
/// fn callable(_: impl Service<ModelRequest>) {}
/// let raw = service_fn(|_: ModelRequest| async { Ok::<_, std::io::Error>(http::Response::new(())) });
/// callable(RetryLayer::default().layer(raw));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` has not been classified, so this layer would take a 429 for a success",
    label = "this service needs a `ClassifyLayer`",
    note = "add `.layer(ClassifyLayer::default())` as the last layer, directly above your service"
)]
pub trait Classified {
    /// Who served it, its usage and the attempts before it.
    fn info(&mut self) -> &mut ResponseInfo;
}

impl<R> Classified for ModelResponse<R> {
    fn info(&mut self) -> &mut ResponseInfo {
        &mut self.info
    }
}
