//! A request in another format than its provider's.

use super::format::Format;
use super::repair::Repairs;
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

/// Marks a request that is addressed to a provider of another format, until it is translated.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "translate"), expect(dead_code))]
pub(crate) struct Mismatch {
    pub from: Format,
    pub to: Format,
    /// Gemini's and Bedrock's bodies do not say so.
    pub is_stream: bool,
    pub output_cap: Option<u32>,
    pub repairs: Option<&'static Repairs>,
}

impl Mismatch {
    pub(crate) fn error(&self) -> ModelError {
        ModelError::unsupported(
            "another format than its own; add `TranslateLayer` (feature `translate`) below Fallback",
        )
    }
}

impl Format {
    /// The format of a request's body. Above Translate, its path can already be another's.
    pub(crate) fn of_caller(request: &HttpRequest) -> Option<Self> {
        match request.extensions().get::<Mismatch>() {
            Some(mismatch) => Some(mismatch.from),
            None => Self::of(request),
        }
    }
}
