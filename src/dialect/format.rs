//! The five formats in which a model can be asked for an answer.

use http::Method;

use super::endpoint::Endpoint;
use super::framing::Framing;
use super::gemini_model;
use crate::types::payload::HttpRequest;
use crate::types::target::escape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Chat,
    Responses,
    Messages,
    Gemini,
    Converse,
}

impl Format {
    pub(crate) fn of_endpoint(endpoint: Endpoint) -> Option<Self> {
        Some(match endpoint {
            Endpoint::Chat => Self::Chat,
            Endpoint::Responses => Self::Responses,
            Endpoint::Messages => Self::Messages,
            Endpoint::Gemini => Self::Gemini,
            Endpoint::Converse => Self::Converse,
            _ => return None,
        })
    }

    pub(crate) fn endpoint(self) -> Endpoint {
        match self {
            Self::Chat => Endpoint::Chat,
            Self::Responses => Endpoint::Responses,
            Self::Messages => Endpoint::Messages,
            Self::Gemini => Endpoint::Gemini,
            Self::Converse => Endpoint::Converse,
        }
    }

    pub(crate) fn of_path(path: &str) -> Option<Self> {
        Self::of_endpoint(Endpoint::of(path))
    }

    /// `None` for a request that asks for no answer.
    pub(crate) fn of(request: &HttpRequest) -> Option<Self> {
        Self::of_path(request.uri().path()).filter(|_| request.method() == Method::POST)
    }

    /// Its path below a base URL, if that does not depend on the model.
    pub(crate) const fn fixed_path(self) -> Option<&'static str> {
        match self {
            Self::Chat => Some("/chat/completions"),
            Self::Responses => Some("/responses"),
            Self::Messages => Some("/messages"),
            Self::Gemini | Self::Converse => None,
        }
    }

    /// Its path below a base URL.
    pub(crate) fn path(self, model: &str, is_stream: bool) -> String {
        if let Some(path) = self.fixed_path() {
            return path.to_owned();
        }
        let google_model = escape(gemini_model::bare(model));
        match (self, is_stream) {
            (Self::Gemini, false) => format!("/models/{google_model}:generateContent"),
            (Self::Gemini, true) => format!("/models/{google_model}:streamGenerateContent"),
            (_, false) => format!("/model/{}/converse", escape(model)),
            (_, true) => format!("/model/{}/converse-stream", escape(model)),
        }
    }

    pub(crate) fn framing(self) -> Framing {
        match self {
            Self::Converse => Framing::Aws,
            _ => Framing::Sse,
        }
    }
}
