//! What layers may know of a payload.

use bytes::Bytes;

use crate::types::usage::{BYTES_PER_TOKEN, Estimate, Tier};

/// Tells the layers about payloads of the type `P`, so that they need not know that type.
///
/// An HTTP request has a view already. Give any other payload one with [`StackLayer::view`](crate::StackLayer::view), a
/// [`ViewLayer`](super::ViewLayer) or [`ModelRequest::with_view`](crate::ModelRequest::with_view). If it implements
/// `Serialize`, [`AsJson`] will do. Otherwise give its [`text`](Self::text), from which most of the rest follows.
///
/// The methods run inside the call, so keep them quick.
///
/// ```
/// use std::sync::Arc;
/// use llm_tower::call::PayloadView;
/// use llm_tower::{ModelRequest, Target};
///
/// struct Prompts;
///
/// impl PayloadView<String> for Prompts {
///     fn text(&self, prompt: &String) -> bytes::Bytes {
///         prompt.clone().into()
///     }
///
///     fn probe(&self, _: &String) -> Option<String> {
///         Some("Say OK.".to_owned())
///     }
/// }
///
/// let request = ModelRequest::new(Target::route("chat"), "Hello, model".to_owned()).with_view(Arc::new(Prompts));
/// assert_eq!(request.estimate().input, 3);
/// ```
pub trait PayloadView<P>: Send + Sync + 'static {
    /// All that it says, as plain text or as JSON. Errors that quote it are redacted. Empty if that cannot be told.
    fn text(&self, _payload: &P) -> Bytes {
        Bytes::new()
    }

    /// Its input tokens and its output cap. The default goes by the length of its text. With no input, it counts as of
    /// unknown size.
    fn estimate(&self, payload: &P) -> Estimate {
        let tokens = self.text(payload).len().div_ceil(BYTES_PER_TOKEN);
        Estimate::rough(u32::try_from(tokens).unwrap_or(u32::MAX))
    }

    /// What else bears on its cost.
    fn billing(&self, _payload: &P) -> Billing {
        Billing::default()
    }

    /// Whether it asks for a stream.
    fn is_stream(&self, _payload: &P) -> bool {
        false
    }

    /// How it may be sent more than once.
    fn repeat(&self, _payload: &P) -> Repeat {
        Repeat::Overlap
    }

    /// Bytes that two payloads share if they are the same request, so that one bad request cannot open a circuit.
    /// Default: its text.
    fn identity(&self, payload: &P) -> Bytes {
        self.text(payload)
    }

    /// A [probe](crate::Route::probe) in its place: a request for a few tokens, with none of the user's text.
    fn probe(&self, _payload: &P) -> Option<P> {
        None
    }
}

/// The [`PayloadView`] of any type that implements `Serialize`. It reads the payload's JSON as it would a request's body, so
/// it also finds an output cap, images and tools that have a vendor's names. It knows no probe.
#[derive(Clone, Copy, Debug, Default)]
pub struct AsJson;

/// How a request may be sent more than once, from the strictest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Repeat {
    /// It [acts](crate::ModelRequest::acting), so it is not sent again once it may have arrived.
    Never,
    /// One copy at a time. The provider runs tools for it, such as a search, which are too dear to overlap.
    InTurn,
    /// We do not know its endpoint, so it overlaps only where a route [says so](crate::Route::race).
    Unknown,
    /// It refers to what the provider has stored, so it overlaps only with copies for the same target.
    Copy,
    /// Any number of copies may run at once.
    Overlap,
}

/// What bears on a request's cost, beside its text.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Billing {
    /// It costs nothing, as counting tokens does.
    pub is_free: bool,
    /// How many answers it asks for: one for each choice and prompt, and none for embeddings.
    pub answers: u32,
    /// The tier of service that it asks for.
    pub tier: Tier,
    /// The dearest write to a prompt cache that it asks for.
    pub cache_writes: CacheWrites,
    /// How many images it has.
    pub images: u32,
    /// It has the provider search the web, even if the usage does not say so.
    pub always_searches: bool,
    /// Its input can be of any size: it has a document, audio or video, or the provider adds to it.
    pub is_open_ended: bool,
    /// The provider goes on with it after the call has ended.
    pub is_background: bool,
}

impl Default for Billing {
    fn default() -> Self {
        Self {
            is_free: false,
            answers: 1,
            tier: Tier::Standard,
            cache_writes: CacheWrites::None,
            images: 0,
            always_searches: false,
            is_open_ended: false,
            is_background: false,
        }
    }
}

/// For how long a prompt is to be cached, which sets the price of writing it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum CacheWrites {
    /// It is not.
    #[default]
    None,
    /// For a few minutes.
    Brief,
    /// For an hour.
    Hour,
    /// For 12 hours.
    Long,
}
