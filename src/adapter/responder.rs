//! Answers a server's caller, and keeps its connection alive while a stream is slow.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use tokio::time::timeout;

use super::server::format_of_stream;
use crate::call::request::ModelRequest;
use crate::call::response::ModelResponse;
use crate::dialect::errors::body::ErrorEvent;
use crate::dialect::formats::format::Format;
use crate::dialect::request::scan::asks_for_array;
use crate::types::body::Body;
use crate::types::error::ModelError;

/// Load balancers cut a connection that has been quiet for a minute, and some after 30 s.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(15);

/// Turns a call into a server's response, with keep-alives for a stream that is quiet.
///
/// It waits 15 s for the call, and gives its result as [`into_http`](ModelResponse::into_http) or
/// [`to_http`](ModelError::to_http) does. If a stream has not begun by then, it answers 200 and sends keep-alives while
/// the call goes on, retries and all. A failure then comes as an error event. Later pauses get keep-alives too.
///
/// ```
/// use llm_tower::adapter::Responder;
/// use llm_tower::{Body, ModelClient, ModelRequest};
/// use tower::ServiceExt;
///
/// async fn relay(client: ModelClient, request: ModelRequest) -> http::Response<Body> {
///     Responder::new(&request).respond(client.oneshot(request)).await
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Responder {
    format: Format,
    awaits_events: bool,
    is_for_end_user: bool,
    interval: Duration,
}

impl Responder {
    /// A responder in this request's format.
    pub fn new(request: &ModelRequest) -> Self {
        let format = Format::of(request.payload());
        Self {
            format: format.unwrap_or(Format::Chat),
            awaits_events: format.is_some()
                && request.is_stream()
                && !asks_for_array(request.payload()),
            is_for_end_user: false,
            interval: DEFAULT_INTERVAL,
        }
    }

    /// Tells the caller only what [an end user may know](ModelError::for_end_user).
    #[must_use]
    pub fn for_end_user(self) -> Self {
        Self {
            is_for_end_user: true,
            ..self
        }
    }

    /// Sets how long a stream may be quiet before it gets a keep-alive, which is 10 ms at least. Default: 15 s.
    #[must_use]
    pub fn keep_alive_every(self, interval: Duration) -> Self {
        Self {
            interval: interval.max(Duration::from_millis(10)),
            ..self
        }
    }

    /// Runs the call. Dropping this future or the response's body cancels it.
    pub async fn respond(
        self,
        call: impl Future<Output = Result<ModelResponse, ModelError>> + Send + 'static,
    ) -> http::Response<Body> {
        if !self.awaits_events {
            return self.to_http(call.await);
        }
        let mut call = call.boxed();
        let response = match timeout(self.interval, &mut call).await {
            Ok(result) => self.to_http(result),
            Err(_) => self.ahead_of(call),
        };
        match format_of_stream(&response) {
            Some(_) if response.status().is_success() => response.map(|body| self.kept_alive(body)),
            _ => response,
        }
    }

    fn to_http(self, result: Result<ModelResponse, ModelError>) -> http::Response<Body> {
        match result {
            Ok(response) if self.is_for_end_user => response.into_http_for_end_user(),
            Ok(response) => response.into_http(),
            Err(error) => self.told(error).to_http_in(self.format),
        }
    }

    fn told(self, error: ModelError) -> ModelError {
        if self.is_for_end_user {
            error.for_end_user()
        } else {
            error
        }
    }

    /// A response whose head goes out before the call has an answer.
    fn ahead_of(
        self,
        call: impl Future<Output = Result<ModelResponse, ModelError>> + Send + 'static,
    ) -> http::Response<Body> {
        let rest = call.map(move |result| match result {
            Ok(response) => self.to_http(Ok(response)).into_body(),
            Err(error) => ErrorEvent::new(self.format).write(&self.told(error)).into(),
        });
        let body = stream::iter([Ok(self.keep_alive())]).chain(rest.flatten_stream());
        let mut response = http::Response::new(Body::from_stream(body));
        let headers = response.headers_mut();
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static(self.format.framing().media_type()),
        );
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        response
    }

    /// The body gives only whole events, so a keep-alive never lands inside one.
    fn kept_alive(self, body: Body) -> Body {
        Body::from_stream(stream::unfold(body, move |mut body| async move {
            let chunk = timeout(self.interval, body.next()).await;
            Some((chunk.unwrap_or_else(|_| Some(Ok(self.keep_alive())))?, body))
        }))
    }

    fn keep_alive(self) -> Bytes {
        let mut bytes = Vec::new();
        (self.format.descriptor().stream.keep_alive)(&mut bytes);
        bytes.into()
    }
}
