use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::Either;
use http::header::CONTENT_TYPE;
use tower::{BoxError, Layer, Service};

use crate::call::bounded::{Bounded, BoxedCall};
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::{Classified, ModelResponse};
use crate::call::service::inner_accessors;
use crate::dialect::request::token_count::{ESTIMATED, estimated_answer};
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;

/// Agents count before they ask, so a count must not wait out an outage that the question itself would get around.
const PATIENCE: Duration = Duration::from_secs(5);

/// Answers a request to count tokens, such as Anthropic's `count_tokens`, with our own estimate if no target has counted
/// them within 5 s. Only the vendor of a format has that endpoint, so a backup seldom helps.
///
/// An estimate is four bytes to a token. It has `"estimated": true` in its body, and the header `x-llm-tower-estimated`.
///
/// [`StackLayer`](crate::StackLayer) has it for requests that take a route. In a stack of your own, put it above Fallback.
///
/// ```
/// use llm_tower::Target;
/// use llm_tower::count::CountLayer;
///
/// let layer = CountLayer::only_for(Target::is_route);
/// ```
#[derive(Clone)]
pub struct CountLayer(Arc<dyn Fn(&Target) -> bool + Send + Sync>);

impl CountLayer {
    /// A layer that estimates for requests to these routes or targets.
    pub fn only_for(is_wanted: impl Fn(&Target) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(is_wanted))
    }
}

async fn count<S>(
    mut inner: S,
    mut request: ModelRequest,
    estimate: Bytes,
) -> Result<ModelResponse, ModelError>
where
    S: Service<ModelRequest, Response = ModelResponse, Error: Into<BoxError>> + Clone,
{
    let call = request.call().clone();
    let route = request.target().clone();
    match tokio::time::timeout(PATIENCE, Forward::new(&mut inner, request)).await {
        Ok(Err(error)) if !is_callers_fault(&error) => {}
        Ok(result) => return result,
        Err(_) => {}
    }
    let answer = http::Response::builder()
        .header(CONTENT_TYPE, "application/json")
        .header(ESTIMATED, "true")
        .body(estimate.into());
    let mut response = ModelResponse::new(route, answer.map_err(ModelError::application)?, None);
    response.info().set_attempts(call.attempts());
    Ok(response)
}

/// A target that lacks the endpoint is skipped as if the request were invalid, which it is not.
fn is_callers_fault(error: &ModelError) -> bool {
    let is_rejected = error.kind().defaults().blames_request && !error.is_refusal();
    is_rejected || matches!(error.kind(), Kind::Local | Kind::Cancelled)
}

impl fmt::Debug for CountLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CountLayer").finish_non_exhaustive()
    }
}

impl<S> Layer<S> for CountLayer {
    type Service = Count<S>;

    fn layer(&self, inner: S) -> Count<S> {
        Count {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`CountLayer`] makes.
#[derive(Clone, Debug)]
pub struct Count<S> {
    inner: S,
    layer: CountLayer,
}

inner_accessors!(Count<S>);

impl<S> Service<ModelRequest> for Count<S>
where
    S: Service<ModelRequest, Response = ModelResponse, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = ModelResponse;
    type Error = ModelError;
    type Future = Either<Bounded<Forward<S, HttpRequest>>, BoxedCall<ModelResponse>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: ModelRequest) -> Self::Future {
        let bounds = request.begin();
        match estimated_answer(request.payload()).filter(|_| (self.layer.0)(request.target())) {
            Some(estimate) => Either::Right(bounds.enforce(Box::pin(count(
                self.inner.clone(),
                request,
                estimate,
            )))),
            None => Either::Left(bounds.enforce(Forward::new(&mut self.inner, request))),
        }
    }
}
