//! Names a format, and finds its descriptor.

use http::Method;

use super::descriptor::Descriptor;
use super::{chat, converse, gemini, messages, responses};
use crate::dialect::stream::framing::Framing;
use crate::types::payload::HttpRequest;
use crate::types::target::escape;

/// Stands for the model's name in a descriptor's paths.
const MODEL: &str = "{model}";

/// A format in which a model can be asked for an answer.
///
/// A streamed or translated response has its format among its extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// OpenAI's Chat Completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Messages,
    /// Gemini's `generateContent`.
    Gemini,
    /// Bedrock's Converse.
    Converse,
}

impl Format {
    pub(crate) const ALL: [Self; 5] = [
        Self::Chat,
        Self::Responses,
        Self::Messages,
        Self::Gemini,
        Self::Converse,
    ];

    pub(crate) fn descriptor(self) -> &'static Descriptor {
        match self {
            Self::Chat => &chat::DESCRIPTOR,
            Self::Responses => &responses::DESCRIPTOR,
            Self::Messages => &messages::DESCRIPTOR,
            Self::Gemini => &gemini::DESCRIPTOR,
            Self::Converse => &converse::DESCRIPTOR,
        }
    }

    pub(crate) fn descriptors() -> impl Iterator<Item = &'static Descriptor> {
        Self::ALL.into_iter().map(Self::descriptor)
    }

    /// The format that a URL's path names, if any.
    pub fn of_path(path: &str) -> Option<Self> {
        let path = path.trim_end_matches('/');
        let format = Self::ALL.into_iter().find(|format| {
            let wire = &format.descriptor().wire;
            ends_like(path, wire.path) || ends_like(path, wire.stream_path)
        });
        // OpenAI's threads have messages too, which are only stored.
        format.filter(|&format| format != Self::Messages || !path.contains("/threads/"))
    }

    /// `None` for a request that asks for no answer.
    pub(crate) fn of(request: &HttpRequest) -> Option<Self> {
        Self::of_path(request.uri().path()).filter(|_| request.method() == Method::POST)
    }

    /// The format whose path for streams this is, where that is not also its path for whole answers.
    pub(crate) fn of_stream_path(path: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|format| {
            let wire = &format.descriptor().wire;
            wire.stream_path != wire.path && ends_like(path, wire.stream_path)
        })
    }

    /// Its path below a base URL, if that does not depend on the model.
    pub(crate) fn fixed_path(self) -> Option<&'static str> {
        Some(self.descriptor().wire.path).filter(|path| !path.contains(MODEL))
    }

    /// Its path below a base URL.
    pub(crate) fn path(self, model: &str, is_stream: bool) -> String {
        let wire = &self.descriptor().wire;
        let path = if is_stream {
            wire.stream_path
        } else {
            wire.path
        };
        path.replace(MODEL, &escape(self.bare_model(model)).to_string())
    }

    /// A model's name as it stands in a path.
    pub(crate) fn bare_model(self, model: &str) -> &str {
        model
            .strip_prefix(self.descriptor().wire.model_prefix)
            .unwrap_or(model)
    }

    pub(crate) fn framing(self) -> Framing {
        self.descriptor().wire.framing
    }
}

/// Whether a path ends as a descriptor's does after the model's name.
fn ends_like(path: &str, template: &str) -> bool {
    let ending = template.bytes().rev().take_while(|&byte| byte != b'}');
    let mut path = path.bytes().rev();
    ending.into_iter().all(|byte| path.next() == Some(byte))
}
