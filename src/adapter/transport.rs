use std::fmt;
use std::future::{Ready, ready};
use std::marker::PhantomData;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::{Either, MapErr};
use tower::{BoxError, Service};

use crate::call::extensions::NewConnection;
use crate::call::request::ModelRequest;
use crate::types::error::ModelError;
use crate::types::facts::Stage;
use crate::types::payload::correct_content_length;

/// How long a connection may take by default, as in the official SDKs.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Makes any `http` client the bottom of the stack: hyper-util's, an axum router, or reqwest.
///
/// `B` is the request body that the client takes.
///
/// ```
/// use hyper_util::client::legacy::Client;
/// use hyper_util::rt::TokioExecutor;
/// use llm_tower::{StackLayer, Transport};
/// use tower::Layer;
///
/// let hyper = Client::builder(TokioExecutor::new()).build_http::<http_body_util::Full<bytes::Bytes>>();
/// let client = StackLayer::default().layer(Transport::new(hyper));
/// ```
pub struct Transport<S, B> {
    inner: S,
    needs_host: bool,
    body: PhantomData<fn(B)>,
}

impl<S: Service<http::Request<B>>, B> Transport<S, B> {
    /// Wraps a client. It should follow no redirects, which could carry a key to another host.
    pub fn new(inner: S) -> Self {
        Self {
            inner,
            needs_host: true,
            body: PhantomData,
        }
    }

    /// Wraps a service that may be in this process, where a bare path is a whole address.
    pub(super) fn accepting_bare_paths(inner: S) -> Self {
        Self {
            needs_host: false,
            ..Self::new(inner)
        }
    }
}

impl<S, B> Service<ModelRequest> for Transport<S, B>
where
    S: Service<http::Request<B>, Error: Into<BoxError>>,
    B: From<Bytes>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future =
        Either<MapErr<S::Future, fn(S::Error) -> BoxError>, Ready<Result<S::Response, BoxError>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: ModelRequest) -> Self::Future {
        let new_connection = request.extensions().get::<NewConnection>().copied();
        let mut request = request.into_payload();
        if let Some(new_connection) = new_connection {
            request.extensions_mut().insert(new_connection);
        }
        if self.needs_host && request.uri().host().is_none() {
            let message = "the request's URL has no host; give it one, or build its route from `Provider::model`";
            let error = ModelError::application(message)
                .with_code("unknown_provider")
                .with_stage(Stage::Undelivered);
            return Either::Right(ready(Err(error.into())));
        }
        correct_content_length(&mut request);
        Either::Left(
            self.inner
                .call(request.map(B::from))
                .map_err(Into::into as _),
        )
    }
}

impl<S: Clone, B> Clone for Transport<S, B> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            ..*self
        }
    }
}

impl<S, B> fmt::Debug for Transport<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A client's default headers can hold a key.
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}
