//! Turns a call's result into the response that an HTTP client expects.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_LENGTH;

use super::server::format_of_stream;
use crate::call::response::ModelResponse;
use crate::dialect::errors::body::ErrorEvent;
use crate::types::body::Body;
use crate::types::error::ModelError;

/// An answer, or a provider's final failure as the response that it was, with the error in its
/// extensions. So an SDK raises its usual error. A failure with no response stays an error.
pub(super) fn to_client_response(
    result: Result<ModelResponse, ModelError>,
) -> Result<http::Response<Body>, ModelError> {
    let error = match result {
        Ok(response) => return Ok(with_providers_error_event(response.into_inner())),
        Err(error) => error,
    };
    let mut response = match error.response() {
        Some(kept) if kept.status().is_success() => error.to_http(),
        Some(kept) => kept.clone().map(Body::from),
        None => return Err(error),
    };
    // Redaction may have changed it.
    response.headers_mut().remove(CONTENT_LENGTH);
    response.extensions_mut().insert(error);
    Ok(response)
}

/// Where the provider failed a stream with an event, the SDK gets one too, with no key in it.
fn with_providers_error_event(response: http::Response<Body>) -> http::Response<Body> {
    let Some(format) = format_of_stream(&response) else {
        return response;
    };
    let mut error_event = ErrorEvent::new(format);
    let announce = move |chunk: Result<Bytes, ModelError>| {
        let failure = chunk
            .as_ref()
            .inspect(|events| error_event.follow(events))
            .err();
        let event = failure
            .filter(|error| error.response().is_some())
            .map(|error| error_event.write(error));
        stream::iter(event.map(Ok).into_iter().chain([chunk]))
    };
    response.map(|body| Body::from_stream(body.flat_map(announce)))
}
