//! A request in another format than its provider's.

use crate::dialect::formats::format::Format;
use crate::types::payload::HttpRequest;

/// An extension on an HTTP request that is addressed to a provider of another format.
///
/// [`Provider::model`](crate::Provider::model) sets the URL and the key, adds this, and leaves the body. A layer that
/// translates the body takes this off, and then has the request's [`Vendor`](crate::dialect::Vendor) repair it. Last it applies the
/// [`Parameters`](crate::dialect::Parameters).
/// Classify refuses a request that still has it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Untranslated {
    /// The format of its body.
    pub from: Format,
    /// The format of its URL.
    pub to: Format,
    /// A format that the provider also speaks, and that suits a request with tools better.
    pub for_tools: Option<Format>,
    /// Whether the caller wants a stream, which Gemini's and Bedrock's bodies do not say.
    pub is_stream: bool,
    /// The provider's [output cap](crate::Provider::output_cap), for a format that needs one.
    pub output_cap: Option<u32>,
}

impl Format {
    /// The format of a request's body. Above Translate, its path can already be another's.
    pub(crate) fn of_caller(request: &HttpRequest) -> Option<Self> {
        match request.extensions().get::<Untranslated>() {
            Some(untranslated) => Some(untranslated.from),
            None => Self::of(request),
        }
    }
}
