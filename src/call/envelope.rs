//! All that a [`ModelRequest`](super::request::ModelRequest) holds beside its payload.

use std::sync::Arc;

use http::Extensions;

use super::alternatives::Alternatives;
use super::attempt::AttemptHandle;
use super::settings::CallSettings;
use super::state::{Call, WeakCall};
use crate::types::credential::{self, NO_CREDENTIALS};
use crate::types::payload::HttpRequest;
use crate::types::target::Target;
use crate::types::usage::Estimate;

#[derive(Clone)]
pub(super) struct Envelope {
    pub target: Target,
    pub estimate: Option<Estimate>,
    pub extensions: Extensions,
    pub settings: Option<Arc<CallSettings>>,
    pub link: Link,
    pub alternatives: Option<Alternatives>,
    /// A layer above enforces the call's bounds.
    pub is_bounded: bool,
    /// The digest of the credentials that the target stands for. `None` until a layer has looked.
    pub credentials: Option<u64>,
    /// The payload or the target may have changed since then.
    pub is_edited: bool,
}

impl Envelope {
    /// Makes the target name the credential that the payload carries, so that one key's failures never
    /// shut out another. A credential that the caller named stands until the payload's changes.
    pub(super) fn follow_credentials(&mut self, http: &HttpRequest) {
        let sent = credential::digest(http.headers(), http.uri().query());
        let expected = match self.credentials.replace(sent) {
            Some(expected) => expected,
            None if self.target.credential().is_some() => sent,
            None => NO_CREDENTIALS,
        };
        if sent != expected && !self.target.is_route() {
            self.target = self.target.under(credential::sent_by(http).as_deref());
        }
    }
}

/// How a request is tied to its call.
pub(super) enum Link {
    /// No layer has seen it.
    New,
    /// Its call has begun, and no layer has needed an attempt yet.
    Begun(Call),
    Own(AttemptHandle),
    /// It is a clone of this attempt's request, and gets an attempt of its own when it needs one.
    ClonedFrom(AttemptHandle),
    /// It has been sent. Setters still reach its call, but a stack further down begins a new one.
    Sent(WeakCall),
}

impl Clone for Link {
    #[inline]
    fn clone(&self) -> Self {
        match self {
            Self::New => Self::New,
            Self::Begun(call) => Self::Begun(call.clone()),
            Self::Own(attempt) | Self::ClonedFrom(attempt) => Self::ClonedFrom(attempt.clone()),
            Self::Sent(call) => Self::Sent(call.clone()),
        }
    }
}
