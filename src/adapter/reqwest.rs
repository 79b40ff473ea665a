use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tower::Service;

use crate::{ConfigError, HttpRequest, Transport};

/// A reqwest client as an `http` service, whose errors leave out the URL.
#[derive(Clone, Debug)]
pub struct Reqwest(reqwest::Client);

/// A streamed request body. Whoever sends the request takes it, so it goes out once.
#[derive(Clone)]
pub(super) struct Upload(pub Arc<Mutex<Option<reqwest::Body>>>);

impl Transport<Reqwest, Bytes> {
    /// A new reqwest client, with rustls, that follows no redirects.
    pub fn reqwest(connect_timeout: Duration) -> Result<Self, ConfigError> {
        let builder =
            reqwest::Client::builder().connect_timeout(connect_timeout).redirect(reqwest::redirect::Policy::none());
        builder
            .build()
            .map(Self::from)
            .map_err(|cause| ConfigError::new(format!("the HTTP client cannot be built: {cause:?}")))
    }
}

impl From<reqwest::Client> for Transport<Reqwest, Bytes> {
    /// Uses your client. Build it with `redirect(Policy::none())`: reqwest keeps `x-api-key` across hosts.
    fn from(client: reqwest::Client) -> Self {
        Self::new(Reqwest(client))
    }
}

pub(super) fn to_reqwest(mut request: HttpRequest) -> reqwest::Result<reqwest::Request> {
    let upload = request.extensions_mut().remove::<Upload>().and_then(|upload| upload.0.lock().take());
    let is_bodiless = upload.is_none() && request.body().is_empty();
    let mut request = reqwest::Request::try_from(request.map(|bytes| upload.unwrap_or_else(|| bytes.into())))?;
    request.body_mut().take_if(|_| is_bodiless);
    Ok(request)
}

impl Service<HttpRequest> for Reqwest {
    type Response = http::Response<reqwest::Body>;
    type Error = reqwest::Error;
    type Future = BoxFuture<'static, reqwest::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<reqwest::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: HttpRequest) -> Self::Future {
        let sending = to_reqwest(request).map(|request| self.0.execute(request));
        Box::pin(async { sending?.await.map(Into::into).map_err(reqwest::Error::without_url) })
    }
}
