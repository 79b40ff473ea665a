//! Makes a [`ModelRequest`] of an HTTP request.

use std::borrow::Cow;
use std::fmt;

use http::Uri;
use http::header::CONTENT_TYPE;
use percent_encoding::percent_decode_str;
use serde::Serialize;

use super::form;
use super::scan::{Scan, unroutable};
use crate::call::request::ModelRequest;
use crate::dialect::formats::endpoint;
use crate::types::credential;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;

/// Room for a Bedrock ARN, which is the longest name in use.
const MAX_MODEL_BYTES: usize = 2_048;

impl ModelRequest {
    /// A `POST` of `body` as JSON. With a bare path as `url`, the body's `model` names a route.
    pub fn json(url: &str, body: &impl Serialize) -> Result<Self, ModelError> {
        let body = serde_json::to_vec(body).map_err(invalid)?;
        let request = http::Request::post(url)
            .header(CONTENT_TYPE, "application/json")
            .body(body.into());
        Self::from_http(request.map_err(invalid)?)
    }

    /// Wraps an HTTP request, and works out its target: the provider from the host, the model from the
    /// path (Gemini, Azure, Bedrock), the JSON or the multipart form, and a fingerprint of the credential.
    ///
    /// With no host, the model names a route, and a body that names none is an error.
    pub fn from_http(request: HttpRequest) -> Result<Self, ModelError> {
        Self::from_http_or_at(request, None)
    }

    /// The same, but a request with no host is for the provider `hostless`, if there is one.
    pub(crate) fn from_http_or_at(
        mut request: HttpRequest,
        hostless: Option<&str>,
    ) -> Result<Self, ModelError> {
        credential::move_userinfo_to_header(&mut request)?;
        let model = model_of(&mut request)?;
        let provider = provider_of(request.uri()).or(hostless.map(str::to_owned));
        let target = match (provider, model) {
            (None, Some(route)) => Target::route(route),
            (None, None) => return Err(unroutable(request.body())),
            (Some(provider), model) => {
                let target = Target::new(provider, model.unwrap_or_default());
                credential::sent_by(&request)
                    .map(|secret| target.with_credential(secret))
                    .unwrap_or(target)
            }
        };
        let mut request = Self::new(target, request);
        request.absorb_edits();
        Ok(request)
    }
}

fn model_of(request: &mut HttpRequest) -> Result<Option<String>, ModelError> {
    let in_body = Scan::of(request).model().or_else(|| form::model(request));
    let path = request.uri().path();
    let in_path = endpoint::model_in_path(path)
        .map(|span| percent_decode_str(&path[span]).decode_utf8_lossy());
    match in_path.map(Cow::into_owned).or(in_body) {
        Some(name) if name.len() > MAX_MODEL_BYTES => Err(invalid(format!(
            "the model's name is longer than {MAX_MODEL_BYTES} bytes"
        ))),
        model => Ok(model),
    }
}

fn provider_of(url: &Uri) -> Option<String> {
    let host = url.host()?;
    Some(match (endpoint::provider_of_host(host), url.port()) {
        (Some(name), _) => name.to_owned(),
        (None, Some(port)) => format!("{host}:{port}"),
        (None, None) => host.to_owned(),
    })
}

fn invalid(cause: impl fmt::Display) -> ModelError {
    ModelError::new(Kind::InvalidRequest, cause.to_string())
}
