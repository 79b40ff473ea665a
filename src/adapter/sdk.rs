//! Carries a request of an SDK that is built on reqwest through a stack, and back.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::ResponseBuilderExt;
use tower::ServiceExt;

use super::client::to_client_response;
use super::reqwest::Upload;
use crate::call::request::ModelRequest;
use crate::call::service::ModelClient;
use crate::types::error::ModelError;

/// Sends an SDK's request through the stack, after `prepare` has seen it. A provider's final failure comes
/// back as its response, so that the SDK raises its usual error.
pub(super) async fn send(
    client: ModelClient,
    request: reqwest::Request,
    prepare: impl FnOnce(ModelRequest) -> ModelRequest,
) -> Result<reqwest::Response, ModelError> {
    let url = request.url().clone();
    let timeout = request.timeout().copied();
    let request = http::Request::<reqwest::Body>::try_from(request)
        .map_err(|error| ModelError::application(error.without_url()))?;
    let (mut head, body) = request.into_parts();
    let bytes = body.as_bytes().map(Bytes::copy_from_slice);
    let is_replayable = bytes.is_some();
    if !is_replayable {
        let upload = Upload {
            length: head.headers.remove(http::header::CONTENT_LENGTH),
            body: Arc::new(Mutex::new(Some(body))),
        };
        head.extensions.insert(upload);
    }
    let request =
        ModelRequest::from_http(http::Request::from_parts(head, bytes.unwrap_or_default()))?;
    let mut request = prepare(request);
    if let Some(timeout) = timeout {
        request = request.with_timeout(timeout);
    }
    if !is_replayable {
        request = request.with_max_attempts(1);
    }
    let response = to_client_response(client.oneshot(request).await)?;
    let (mut head, body) = response.map(reqwest::Body::wrap).into_parts();
    // reqwest lets only a builder set a response's URL.
    let mut with_url = http::Response::builder().url(url);
    head.extensions.extend(
        with_url
            .extensions_mut()
            .map(std::mem::take)
            .unwrap_or_default(),
    );
    Ok(http::Response::from_parts(head, body).into())
}
