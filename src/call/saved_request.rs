//! The copy of a request that Retry keeps in case an attempt fails.

use std::sync::Arc;

use http::Extensions;

use super::alternatives::Alternatives;
use super::attempt::AttemptHandle;
use super::envelope::{Envelope, Link};
use super::request::ModelRequest;
use super::settings::CallSettings;
use crate::types::usage::Estimate;

/// Most are never used. So it is cheaper than a clone: it leaves out the target and the call, which the attempt has.
pub(crate) struct SavedRequest<P> {
    payload: P,
    estimate: Option<Estimate>,
    extensions: Extensions,
    settings: Option<Arc<CallSettings>>,
    alternatives: Option<Alternatives>,
    credentials: Option<u64>,
}

impl<P: Clone> SavedRequest<P> {
    /// Of a request that a layer has [begun](ModelRequest::begin).
    #[inline]
    pub(crate) fn of(ModelRequest { payload, envelope }: &ModelRequest<P>) -> Self {
        Self {
            payload: payload.clone(),
            estimate: envelope.estimate,
            extensions: envelope.extensions.clone(),
            settings: envelope.settings.clone(),
            alternatives: envelope.alternatives,
            credentials: envelope.credentials,
        }
    }

    /// Makes it a clone of the request that this attempt was.
    pub(crate) fn restore(self, attempt: &AttemptHandle) -> ModelRequest<P> {
        let Self {
            payload,
            estimate,
            extensions,
            settings,
            alternatives,
            credentials,
        } = self;
        let envelope = Envelope {
            target: attempt.target().clone(),
            estimate,
            extensions,
            settings,
            link: Link::ClonedFrom(attempt.clone()),
            alternatives,
            is_bounded: true,
            credentials,
            is_edited: false,
        };
        ModelRequest { payload, envelope }
    }
}
