use std::task::{Context, Poll};

use futures_util::future::Either;
use tower::{BoxError, Layer, Service};

use super::relay;
use crate::call::bounded::{Bounded, BoxedCall};
use crate::call::extensions::Resumable;
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::ModelResponse;
use crate::call::service::inner_accessors;
use crate::dialect::formats::format::Format;
use crate::dialect::request::scan::{Scan, asks_for_array};
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

/// Continues a stream that breaks or stalls after its first content, so that the caller gets one whole answer.
///
/// Text and reasoning pass at once, and tool calls are held until the answer is whole. After a break, a new request
/// goes through all layers below, with the text that the caller has had. Whatever its answer repeats is dropped.
///
/// A request that acts or asks for several choices is not continued.
///
/// [`StackLayer`](crate::StackLayer) has it if the [delivery](crate::classify::Delivery::Resumable) is resumable. In a stack
/// of your own, put it above Fallback and Retry.
///
/// ```
/// use llm_tower::classify::Delivery;
/// use llm_tower::resume::ResumeLayer;
/// use llm_tower::{ClassifyLayer, RetryLayer};
///
/// let classify = ClassifyLayer::default().delivery(Delivery::Resumable);
/// let layers = tower::ServiceBuilder::new().layer(ResumeLayer).layer(RetryLayer::default()).layer(classify);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct ResumeLayer;

impl<S> Layer<S> for ResumeLayer {
    type Service = Resume<S>;

    fn layer(&self, inner: S) -> Resume<S> {
        Resume { inner }
    }
}

/// The service that [`ResumeLayer`] makes.
#[derive(Clone, Debug)]
pub struct Resume<S> {
    inner: S,
}

inner_accessors!(Resume<S>);

impl<S> Service<ModelRequest> for Resume<S>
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
        let is_stream = request.is_stream();
        if is_stream {
            request.extensions_mut().insert(Resumable::default());
        }
        let http = request.payload();
        let has_one_answer = || Scan::peek(http).choices == 1 && !asks_for_array(http);
        match Format::of(http).filter(|_| is_stream && has_one_answer()) {
            Some(format) => Either::Right(bounds.enforce(Box::pin(relay::start(
                self.inner.clone(),
                request,
                format,
            )))),
            None => Either::Left(bounds.enforce(Forward::new(&mut self.inner, request))),
        }
    }
}
