//! What a provider speaks.

use super::descriptor::Wire;
use super::endpoint::Endpoint;
use super::format::Format;

/// The wire format that a provider speaks. A request in another format is [translated](crate::StackLayer) for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Api {
    /// OpenAI's Chat Completions and Responses, each passed on as it is. Other formats become Chat
    /// Completions. The key is a bearer token.
    #[default]
    #[serde(rename = "openai")]
    OpenAi,
    /// Chat Completions alone, as most servers that call themselves compatible have it.
    #[serde(rename = "openai-chat")]
    OpenAiChat,
    /// Responses alone.
    #[serde(rename = "openai-responses")]
    OpenAiResponses,
    /// Anthropic's Messages, with the key in `x-api-key`.
    Anthropic,
    /// Gemini's `generateContent`, with the key in `x-goog-api-key`. The base URL is what comes before `/models`.
    Gemini,
    /// Bedrock's Converse, with the key as a bearer token. The base URL is the host.
    Bedrock,
}

impl Api {
    /// The format that it is sent for a request in this one.
    pub(crate) fn format_for(self, callers: Format) -> Format {
        match self {
            Self::OpenAi if callers == Format::Responses => Format::Responses,
            _ => self.main_format(),
        }
    }

    pub(crate) const fn main_format(self) -> Format {
        match self {
            Self::OpenAi | Self::OpenAiChat => Format::Chat,
            Self::OpenAiResponses => Format::Responses,
            Self::Anthropic => Format::Messages,
            Self::Gemini => Format::Gemini,
            Self::Bedrock => Format::Converse,
        }
    }

    pub(crate) fn wire(self) -> &'static Wire {
        &self.main_format().descriptor().wire
    }

    /// Whether a path below a base URL is one that only other vendors have, and that is not translated.
    pub(crate) fn lacks(self, suffix: &str) -> bool {
        let endpoint = Endpoint::of(suffix);
        if endpoint.format().is_some() {
            return false;
        }
        let is_googles = suffix.starts_with("/models/") && suffix.contains(':');
        let is_amazons = suffix.starts_with("/model/");
        match self {
            Self::OpenAi => suffix.starts_with("/messages/"),
            Self::OpenAiResponses => suffix.starts_with("/messages/") || is_googles || is_amazons,
            Self::OpenAiChat => {
                Self::OpenAiResponses.lacks(suffix) || suffix.starts_with("/responses/")
            }
            Self::Anthropic => {
                endpoint != Endpoint::Other
                    || suffix.starts_with("/responses/")
                    || is_googles
                    || is_amazons
            }
            Self::Gemini => {
                !is_googles
                    && !["/files", "/cachedContents"]
                        .iter()
                        .any(|it| suffix.starts_with(it))
            }
            Self::Bedrock => !is_amazons,
        }
    }
}
