use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower::{BoxError, Layer, Service};

use super::compactor::Compactor;
use crate::call::bounded::BoxedCall;
use crate::call::event::Event;
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::service::inner_accessors;
use crate::types::attempt::Action;
use crate::types::changes::Changes;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::usage::Estimate;

/// Recovers from a conversation that is too long for the model. When a call fails with `context_length`, a
/// [`Compactor`] shrinks the request, and the same target is tried again, up to three times.
///
/// If that does not help, the next target starts from the whole conversation. After a success, go on from the turns
/// in [`ModelResponse::compacted_body`](crate::ModelResponse::compacted_body), or each later call will overflow again.
///
/// Put it between Fallback and Retry.
///
/// ```
/// use llm_tower::compact::{CompactLayer, DropOldest};
///
/// let layer = CompactLayer::new(DropOldest).max_rounds(2);
/// ```
pub struct CompactLayer<P = HttpRequest> {
    compactor: Arc<dyn Compactor<P>>,
    max_rounds: u32,
}

impl<P: 'static> CompactLayer<P> {
    /// A layer that compacts at most three times for one target.
    pub fn new(compactor: impl Compactor<P>) -> Self {
        Self {
            compactor: Arc::new(compactor),
            max_rounds: 3,
        }
    }

    /// Sets how many times a request is compacted for one target.
    #[must_use]
    pub fn max_rounds(self, rounds: u32) -> Self {
        Self {
            max_rounds: rounds,
            ..self
        }
    }

    async fn send<S>(
        self,
        mut inner: S,
        mut request: ModelRequest<P>,
    ) -> Result<S::Response, ModelError>
    where
        S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>> + Clone,
        P: Clone + Send + Sync,
    {
        let call = request.call().clone();
        let kept_for_others = request.alternatives().unwrap_or_default().targets_left();
        let mut rounds_left = self.max_rounds;
        loop {
            let error = match Forward::new(&mut inner, request.clone()).await {
                Err(error) if error.kind() == Kind::ContextLength => error,
                Ok(mut response) if rounds_left < self.max_rounds => {
                    response.info().set_compacted(for_caller(request));
                    return Ok(response);
                }
                result => return result,
            };
            if rounds_left == 0 || call.attempts_left() <= kept_for_others {
                return Err(error);
            }
            rounds_left -= 1;

            let compacted = self.compactor.compact(&request, error.facts()).await;
            let compacted =
                compacted.map_err(|error| call.record_failure(error, request.target()))?;
            if !compacted.is_some_and(|payload| self.replace_if_smaller(&mut request, payload)) {
                return Err(error);
            }
            call.record_action(&error, Action::Compacted);
            call.emit(&Event::Compacted {
                target: request.target(),
            });
        }
    }

    /// Replaces the payload if the new one is smaller, and says whether it did. An estimate that the caller
    /// gave shrinks in proportion.
    fn replace_if_smaller(&self, request: &mut ModelRequest<P>, payload: P) -> bool {
        let before = self.compactor.size(request.payload());
        let after = self.compactor.size(&payload);
        if after >= before {
            return false;
        }
        *request.payload_mut() = payload;
        if let Some(http) = request.http_mut() {
            Changes::note(http, "messages");
        }
        let shrunk = |old: Estimate| {
            let input = f64::from(old.input) * after as f64 / before as f64;
            Estimate {
                input: input as u32,
                exact: false,
                ..old
            }
        };
        request.set_estimate(request.given_estimate().map(shrunk));
        true
    }
}

/// An HTTP request also has the provider's key, so the caller gets only its body.
fn for_caller<P: Send + Sync + 'static>(request: ModelRequest<P>) -> Arc<dyn Any + Send + Sync> {
    match request.http() {
        Some(http) => Arc::new(http.body().clone()),
        None => Arc::new(request.into_payload()),
    }
}

impl<P> Clone for CompactLayer<P> {
    fn clone(&self) -> Self {
        Self {
            compactor: self.compactor.clone(),
            max_rounds: self.max_rounds,
        }
    }
}

impl<P> fmt::Debug for CompactLayer<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompactLayer")
            .field("max_rounds", &self.max_rounds)
            .finish_non_exhaustive()
    }
}

impl<S, P> Layer<S> for CompactLayer<P> {
    type Service = Compact<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Compact {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`CompactLayer`] makes.
#[derive(Clone, Debug)]
pub struct Compact<S, P = HttpRequest> {
    inner: S,
    layer: CompactLayer<P>,
}

inner_accessors!(Compact<S, P>);

impl<S, P: Clone + Send + Sync + 'static> Service<ModelRequest<P>> for Compact<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = S::Response;
    type Error = ModelError;
    type Future = BoxedCall<S::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: ModelRequest<P>) -> Self::Future {
        let bounds = request.begin();
        bounds.enforce(Box::pin(
            self.layer.clone().send(self.inner.clone(), request),
        ))
    }
}
