//! The stack as one layer from `http::Request` to `http::Response`.

use std::fmt;
use std::marker::PhantomData;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tower::{BoxError, Layer, Service, ServiceExt};

use super::client::to_client_response;
use super::transport::Transport;
use crate::call::request::ModelRequest;
use crate::call::response::ModelResponse;
use crate::dialect::formats::format::Format;
use crate::types::body::Body;
use crate::types::error::ModelError;
use crate::types::kind::Kind;

/// A body is kept whole so that it can be sent again. Providers take far less than this.
const MAX_REQUEST_BYTES: usize = 128 << 20;
/// The provider of a request that names no host, as one to a router in this process does.
const LOCAL_PROVIDER: &str = "local";

/// Gives an existing `http` client or axum router a stack, or any part of one, in one line.
///
/// The service takes the same requests and has the same error type as the one that it wraps. Every
/// failure comes back as a response, with the [`ModelError`] in its extensions: the provider's own
/// response if there was one, and otherwise that of [`ModelError::to_http`].
///
/// ```
/// use hyper_util::client::legacy::Client;
/// use hyper_util::rt::TokioExecutor;
/// use llm_tower::{ClassifyLayer, HttpLayer, RetryLayer, StackLayer};
/// use tower::{Layer, ServiceBuilder};
///
/// let hyper = Client::builder(TokioExecutor::new()).build_http::<http_body_util::Full<bytes::Bytes>>();
/// let whole = HttpLayer::new(StackLayer::default()).layer(hyper.clone());
///
/// let retries = ServiceBuilder::new().layer(RetryLayer::default()).layer(ClassifyLayer::default());
/// let part = HttpLayer::new(retries).layer(hyper);
/// ```
///
/// A request with no host takes the route that its model names, if there is one. Otherwise it goes to
/// the inner service as it is, and its provider is called `local`.
pub struct HttpLayer<L, B> {
    stack: L,
    body: PhantomData<fn(B)>,
}

impl<L, B> HttpLayer<L, B> {
    /// Takes a [`StackLayer`](crate::StackLayer), or layers of your choice that end in a
    /// [`ClassifyLayer`](crate::ClassifyLayer).
    pub fn new(stack: L) -> Self {
        Self {
            stack,
            body: PhantomData,
        }
    }
}

impl<S, L, B> Layer<S> for HttpLayer<L, B>
where
    S: Service<http::Request<B>>,
    L: Layer<Transport<S, B>>,
{
    type Service = HttpService<L::Service, B, S::Error>;

    fn layer(&self, inner: S) -> Self::Service {
        let stack = self.stack.layer(Transport::accepting_bare_paths(inner));
        HttpService {
            stack,
            types: PhantomData,
        }
    }
}

/// The service that [`HttpLayer`] makes. `B` is the request body and `E` the error of the one it wraps.
pub struct HttpService<S, B, E> {
    stack: S,
    types: PhantomData<fn(B) -> E>,
}

impl<S, B, E> Service<http::Request<B>> for HttpService<S, B, E>
where
    S: Service<ModelRequest, Response = ModelResponse, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = http::Response<Body>;
    type Error = E;
    type Future = BoxFuture<'static, Result<Self::Response, E>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let stack = self.stack.clone();
        let (head, body) = request.into_parts();
        let format = Format::of_path(head.uri.path()).unwrap_or(Format::Chat);
        let body: BoxFuture<'static, _> = Box::pin(Limited::new(body, MAX_REQUEST_BYTES).collect());
        Box::pin(async move {
            let result = async {
                let body = body.await.map_err(unreadable)?.to_bytes();
                let request = ModelRequest::from_http_or_at(
                    http::Request::from_parts(head, body),
                    Some(LOCAL_PROVIDER),
                )?;
                stack.oneshot(request).await.map_err(ModelError::recover)
            };
            Ok(to_client_response(result.await)
                .unwrap_or_else(|error| failure_response(error, format)))
        })
    }
}

fn unreadable(cause: BoxError) -> ModelError {
    if cause.is::<LengthLimitError>() {
        let message = format!(
            "the request's body is larger than {} MiB",
            MAX_REQUEST_BYTES >> 20
        );
        ModelError::new(Kind::RequestTooLarge, message)
    } else {
        ModelError::new(Kind::InvalidRequest, "the request's body could not be read")
            .with_source(cause)
    }
}

fn failure_response(error: ModelError, format: Format) -> http::Response<Body> {
    let mut response = error.to_http_in(format);
    response.extensions_mut().insert(error);
    response
}

impl<L: Clone, B> Clone for HttpLayer<L, B> {
    fn clone(&self) -> Self {
        Self::new(self.stack.clone())
    }
}

impl<S: Clone, B, E> Clone for HttpService<S, B, E> {
    fn clone(&self) -> Self {
        Self {
            stack: self.stack.clone(),
            types: PhantomData,
        }
    }
}

impl<L: fmt::Debug, B> fmt::Debug for HttpLayer<L, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HttpLayer").field(&self.stack).finish()
    }
}

impl<S, B, E> fmt::Debug for HttpService<S, B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpService").finish_non_exhaustive()
    }
}
