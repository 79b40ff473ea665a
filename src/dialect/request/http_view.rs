//! The [`PayloadView`] of an HTTP request, and what a request tells the layers through its view.

use std::any::Any;

use bytes::Bytes;
use serde::Serialize;

use super::scan::{Scan, asks_for_stream};
use super::stored::References;
use super::{billing, estimate, repeat, stored};
use crate::call::request::ModelRequest;
use crate::call::view::{AsJson, Billing, PayloadView, Repeat};
use crate::dialect::formats::endpoint::Endpoint;
use crate::dialect::formats::format::Format;
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;
use crate::types::usage::Estimate;

/// The view of a payload that was given none. It knows HTTP requests, and of strings only what they say.
struct BuiltIn;

fn as_http<P: 'static>(payload: &P) -> Option<&HttpRequest> {
    (payload as &dyn Any).downcast_ref()
}

impl<P: 'static> PayloadView<P> for BuiltIn {
    fn text(&self, payload: &P) -> Bytes {
        let payload: &dyn Any = payload;
        if let Some(http) = payload.downcast_ref::<HttpRequest>() {
            return http.body().clone();
        }
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        let text = owned.or(payload.downcast_ref::<&str>().copied());
        Bytes::copy_from_slice(text.unwrap_or_default().as_bytes())
    }

    fn estimate(&self, payload: &P) -> Estimate {
        as_http(payload)
            .map(|http| Scan::peek(http).estimate())
            .unwrap_or_default()
    }

    fn billing(&self, payload: &P) -> Billing {
        as_http(payload).map(billing::of_http).unwrap_or_default()
    }

    fn is_stream(&self, payload: &P) -> bool {
        as_http(payload).is_some_and(asks_for_stream)
    }

    fn repeat(&self, payload: &P) -> Repeat {
        as_http(payload).map_or(Repeat::Overlap, repeat::of_http)
    }

    fn identity(&self, payload: &P) -> Bytes {
        as_http(payload)
            .map(|http| http.body().clone())
            .unwrap_or_default()
    }
}

impl AsJson {
    fn as_request(payload: &impl Serialize) -> HttpRequest {
        let mut request = HttpRequest::new(AsJson.text(payload));
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = http::Uri::from_static(Format::Chat.descriptor().wire.path);
        request
    }
}

impl<P: Serialize> PayloadView<P> for AsJson {
    fn text(&self, payload: &P) -> Bytes {
        serde_json::to_vec(payload).unwrap_or_default().into()
    }

    fn estimate(&self, payload: &P) -> Estimate {
        let request = Self::as_request(payload);
        Estimate {
            output_cap: Scan::peek(&request).output_cap,
            ..Estimate::rough(estimate::input_tokens(request.body()))
        }
    }

    fn billing(&self, payload: &P) -> Billing {
        billing::of_http(&Self::as_request(payload))
    }

    fn is_stream(&self, payload: &P) -> bool {
        asks_for_stream(&Self::as_request(payload))
    }

    fn repeat(&self, payload: &P) -> Repeat {
        repeat::of_http(&Self::as_request(payload))
    }
}

impl<P: 'static> ModelRequest<P> {
    /// What is known of its payload.
    pub fn view(&self) -> &dyn PayloadView<P> {
        self.given_view().unwrap_or(&BuiltIn)
    }

    /// The tokens that limits and budgets expect of it: the [given](Self::with_estimate) count, or else its view's.
    pub fn estimate(&self) -> Estimate {
        let estimate = self
            .given_estimate()
            .unwrap_or_else(|| self.view().estimate(self.payload()));
        if estimate.is_unknown() && self.is_probe() {
            // Whatever its type, a probe is a few words.
            return Estimate::rough(16);
        }
        estimate
    }

    /// Whether it asks for a stream.
    pub fn is_stream(&self) -> bool {
        self.view().is_stream(self.payload())
    }

    /// Whether sending it twice could do something twice: see [`acting`](Self::acting).
    pub fn acts(&self) -> bool {
        self.repeat() == Repeat::Never
    }

    /// How it may be sent more than once, by its view and by what [`acting`](Self::acting) has said.
    pub fn repeat(&self) -> Repeat {
        let of_payload = self.view().repeat(self.payload());
        match self.is_marked_as_acting() {
            Some(true) => Repeat::Never,
            Some(false) => of_payload.max(Repeat::InTurn),
            None => of_payload,
        }
    }

    /// Makes a failure end the call, if this request acts and may have run.
    pub(crate) fn guard_against_repeating(&self, error: ModelError) -> ModelError {
        // The request is read last, since that takes longest.
        if !error.ends_call() && !error.shows_nothing_ran() && self.acts() {
            error.having_run()
        } else {
            error
        }
    }

    /// The stored state that ties it to one account.
    pub(crate) fn stored_state(&self) -> Option<References> {
        stored::ties(self.http()?)
    }

    pub(crate) fn restricts_providers(&self) -> bool {
        self.http()
            .is_some_and(|http| Scan::peek(http).restricts_providers)
    }

    pub(crate) fn is_embedding(&self) -> bool {
        self.http()
            .is_some_and(|http| Endpoint::of(http.uri().path()) == Endpoint::Embeddings)
    }
}
