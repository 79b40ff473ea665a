use std::pin::pin;
use std::task::{Context, Poll};

use async_trait::async_trait;
use futures_util::future::{BoxFuture, Either, select};
use futures_util::{StreamExt, stream};
use http::Extensions;
use reqwest_middleware::{Error, Middleware, Next};
use tokio::sync::{mpsc, oneshot};
use tower::{BoxError, Layer, Service};

use super::reqwest::{to_reqwest, withhold};
use crate::call::request::ModelRequest;
use crate::call::service::ModelClient;
use crate::types::credential::KEY_HEADERS;
use crate::types::error::ModelError;
use crate::types::payload::correct_content_length;

/// A stack as reqwest-middleware. Middleware added after it runs once for each attempt.
///
/// A provider's final failure comes back as its response, with the [`ModelError`] in the extensions.
///
/// ```
/// use llm_tower::{StackLayer, adapter::ModelMiddleware};
///
/// let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()?;
/// let client = reqwest_middleware::ClientBuilder::new(http).with(ModelMiddleware::new(StackLayer::default())).build();
/// # Ok::<(), reqwest::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ModelMiddleware(ModelClient);

/// The bottom of a [`ModelMiddleware`]'s stack.
///
/// The rest of the chain is only lent for one call, so attempts travel back to that call over a channel.
#[derive(Clone, Copy, Debug)]
pub struct RestOfChain(());

type Relayed = (
    reqwest::Request,
    oneshot::Sender<reqwest_middleware::Result<reqwest::Response>>,
);

/// It holds no more requests than the call has attempts.
#[derive(Clone)]
struct Relay {
    requests: mpsc::UnboundedSender<Relayed>,
    /// The caller's request has no key, so one may be in the client's default headers, out of our sight.
    client_may_hold_key: bool,
}

impl ModelMiddleware {
    /// Takes a [`StackLayer`](crate::StackLayer), or any layer that makes a [`ModelClient`].
    pub fn new(stack: impl Layer<RestOfChain, Service = ModelClient>) -> Self {
        Self(stack.layer(RestOfChain(())))
    }
}

#[async_trait]
impl Middleware for ModelMiddleware {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let (line, mut requests) = mpsc::unbounded_channel::<Relayed>();
        let call = super::sdk::send(self.0.clone(), request, |mut request| {
            let client_may_hold_key = request.target().credential().is_none();
            request.extensions_mut().insert(Relay {
                requests: line,
                client_may_hold_key,
            });
            request
        });
        let relay =
            stream::poll_fn(|cx| requests.poll_recv(cx)).for_each_concurrent(
                None,
                |(request, mut reply)| {
                    let next = next.clone();
                    let mut extensions = extensions.clone();
                    async move {
                        let result =
                            match select(next.run(request, &mut extensions), pin!(reply.closed()))
                                .await
                            {
                                Either::Left((result, _)) => result,
                                Either::Right(_) => return,
                            };
                        _ = reply.send(result);
                    }
                },
            );
        let result = match select(pin!(call), pin!(relay)).await {
            Either::Left((result, _)) => result,
            Either::Right(((), call)) => call.await,
        };
        result.map_err(Error::middleware)
    }
}

impl Service<ModelRequest> for RestOfChain {
    type Response = http::Response<reqwest::Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: ModelRequest) -> Self::Future {
        Box::pin(async move {
            let lost = || ModelError::application("the request has left its middleware chain");
            let line = request
                .extensions_mut()
                .remove::<Relay>()
                .ok_or_else(lost)?;
            let mut request = request.into_payload();
            correct_content_length(&mut request);
            if line.client_may_hold_key {
                withhold(&mut request, KEY_HEADERS.map(http::HeaderName::from_static));
            }
            let (reply, answer) = oneshot::channel();
            line.requests
                .send((to_reqwest(request)?, reply))
                .map_err(|_| lost())?;
            match answer.await.map_err(|_| lost())? {
                Ok(response) => Ok(response.into()),
                Err(Error::Reqwest(error)) => Err(error.without_url().into()),
                Err(Error::Middleware(error)) => Err(error.into()),
            }
        })
    }
}
