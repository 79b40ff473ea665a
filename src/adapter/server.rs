//! Turns a call's result into the response that a server sends on.

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderValue};

use super::gather::Gathered;
use crate::call::response::ModelResponse;
use crate::dialect::errors::body::{ErrorEvent, error_body, needs_rewording};
use crate::dialect::formats::format::Format;
use crate::dialect::request::token_count::ESTIMATED;
use crate::dialect::stream::framing::Framing;
use crate::types::body::Body;
use crate::types::error::ModelError;
use crate::types::facts::{Resume, Stage};
use crate::types::target::escape;

const BODYS_HEADERS: [&str; 4] = [
    "content-type",
    "content-encoding",
    "content-disposition",
    "cache-control",
];
const CHANGED: &str = "x-llm-tower-changed";
const PROVIDERS_HEADERS: [&str; 4] = [
    "x-request-id",
    "request-id",
    "x-amzn-errortype",
    "x-amzn-requestid",
];

/// The provider's headers that a server's caller gets. The others describe the provider's connection to us,
/// or our account with it.
fn passed_on(headers: &HeaderMap) -> HeaderMap {
    let is_passed_on = |name: &str| {
        BODYS_HEADERS.contains(&name) || PROVIDERS_HEADERS.contains(&name) || name == ESTIMATED
    };
    headers
        .iter()
        .filter(|(name, _)| is_passed_on(name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

fn list_changes(fields: &[String], headers: &mut HeaderMap) {
    if !fields.is_empty() {
        let names: Vec<String> = fields
            .iter()
            .map(|field| escape(field).to_string())
            .collect();
        let list = HeaderValue::try_from(names.join(", ")).expect("the names are escaped");
        headers.insert(CHANGED, list);
    }
}

impl ModelError {
    /// This failure as a server's response, with `Retry-After` where a wait is known.
    ///
    /// It has the provider's status and redacted body. Where the provider sent no error status, it has
    /// the kind's, and a body that OpenAI's and Anthropic's clients both read. A whole answer that a
    /// filter stopped goes out as the 200 that it was.
    ///
    /// That is for your own programs. For anyone else, call [`for_end_user`](Self::for_end_user) first.
    ///
    /// ```
    /// use std::time::Duration;
    /// use llm_tower::{Kind, ModelError};
    ///
    /// let response = ModelError::new(Kind::Overloaded, "busy").with_retry_after(Duration::from_millis(1500)).to_http();
    /// assert_eq!(response.status(), 503);
    /// assert_eq!(response.headers()["retry-after"], "2");
    /// ```
    pub fn to_http(&self) -> http::Response<Body> {
        self.to_http_in(Format::Chat)
    }

    /// The same as [`to_http`](Self::to_http), for the client of the API that a request's path names. Gemini's
    /// and Bedrock's clients read errors of their own shapes.
    pub fn to_http_for(&self, path: &str) -> http::Response<Body> {
        self.to_http_in(Format::of_path(path).unwrap_or(Format::Chat))
    }

    pub(super) fn to_http_in(&self, format: Format) -> http::Response<Body> {
        let is_fit_to_relay = |kept: &&http::Response<Bytes>| {
            kept.status().as_u16() >= 400 || self.stage() == Stage::Filtered
        };
        let kept = self
            .response()
            .filter(is_fit_to_relay)
            .filter(|_| !needs_rewording(self, format));
        let status = kept.map_or(self.kind().defaults().status, http::Response::status);
        let (mut headers, body) = match kept.filter(|kept| !kept.body().is_empty()) {
            Some(kept) => (passed_on(kept.headers()), kept.body().clone()),
            None => {
                let mut headers = HeaderMap::new();
                let body = error_body(self, status, format, &mut headers);
                (headers, body)
            }
        };
        if let Some(wait) = self.retry_after() {
            headers.insert(
                RETRY_AFTER,
                (wait.as_millis().div_ceil(1_000) as u64).into(),
            );
        }
        if let Some(note) = self
            .skip_note()
            .and_then(|note| HeaderValue::try_from(note).ok())
        {
            headers.insert("x-llm-tower-skipped", note);
        }
        list_changes(self.changed(), &mut headers);
        if self.may_have_run() {
            headers.insert("x-llm-tower-may-have-run", HeaderValue::from_static("true"));
        }
        let may_pass =
            self.is_retryable() || self.is_refusal() && matches!(self.resume(), Resume::After(_));
        if !may_pass {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        let mut response = http::Response::new(body.into());
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        response
    }
}

impl ModelResponse {
    /// This answer as a server's response, without the provider's account and connection headers. The header
    /// `x-llm-tower-changed` lists what was [changed](Self::changed) in the request.
    ///
    /// If a stream fails later, the client gets one error event of its format after the last whole event.
    pub fn into_http(self) -> http::Response<Body> {
        let changed = self.changed().to_vec();
        let mut response = self.into_http_telling(|error| error);
        list_changes(&changed, response.headers_mut());
        response
    }

    /// The same for a browser or a customer. The provider's request id and the changes are left out, and a stream's failure is told
    /// as [`ModelError::for_end_user`] tells it.
    pub fn into_http_for_end_user(self) -> http::Response<Body> {
        let mut response = self.into_http_telling(|error| error.for_end_user());
        for name in PROVIDERS_HEADERS {
            response.headers_mut().remove(name);
        }
        response
    }

    fn into_http_telling(self, tell: fn(ModelError) -> ModelError) -> http::Response<Body> {
        let mut response = self.into_inner();
        *response.headers_mut() = passed_on(response.headers());
        match format_of_stream(&response) {
            Some(format) => response.map(|body| with_error_event(body, format, tell)),
            None => response,
        }
    }
}

/// The format of a stream that can take one more event.
pub(super) fn format_of_stream(response: &http::Response<Body>) -> Option<Format> {
    if response.headers().contains_key("content-encoding") {
        return None;
    }
    let framing = Framing::of(response.headers())?;
    let stated = response.extensions().get::<Format>().copied();
    stated
        .into_iter()
        .chain(Format::ALL)
        .find(|format| format.framing() == framing)
}

/// Ends a stream that fails with an error event. The body gives only whole events, so the event never lands
/// inside another.
fn with_error_event(body: Body, format: Format, tell: fn(ModelError) -> ModelError) -> Body {
    let mut error_event = ErrorEvent::new(format);
    Body::from_stream(Gathered::new(body).map(move |chunk| {
        let chunk = chunk.inspect(|events| error_event.follow(events));
        Ok(chunk.unwrap_or_else(|error| error_event.write(&tell(error))))
    }))
}
