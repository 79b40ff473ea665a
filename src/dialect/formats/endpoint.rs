//! What a request's path says: which API it speaks, and sometimes which model.

use std::ops::Range;

use super::format::Format;

/// What a path serves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Endpoint {
    /// A model's answer in one of our formats.
    Answer(Format),
    Completions,
    Ollama,
    /// A model's answer in a format that the application reads.
    Custom,
    Embeddings,
    #[default]
    Other,
}

/// How the paths end that name no [`Format`].
const ENDINGS: &[(&str, Endpoint)] = &[
    ("/completions", Endpoint::Completions),
    ("/api/chat", Endpoint::Ollama),
    ("/api/generate", Endpoint::Ollama),
    ("/embeddings", Endpoint::Embeddings),
    ("/multimodalembeddings", Endpoint::Embeddings),
    ("/contextualizedembeddings", Endpoint::Embeddings),
    ("/embed", Endpoint::Embeddings),
    (":embedContent", Endpoint::Embeddings),
    (":batchEmbedContents", Endpoint::Embeddings),
];

impl Endpoint {
    pub(crate) const CHAT: Self = Self::Answer(Format::Chat);

    pub(crate) fn of(path: &str) -> Self {
        if let Some(format) = Format::of_path(path) {
            return Self::Answer(format);
        }
        let path = path.trim_end_matches('/');
        match ENDINGS.iter().find(|(ending, _)| path.ends_with(ending)) {
            Some((_, endpoint)) => *endpoint,
            // Bedrock and Vertex have one path for every kind of model.
            None if (path.ends_with("/invoke") || path.ends_with(":predict"))
                && path.contains("embed") =>
            {
                Self::Embeddings
            }
            None => Self::Other,
        }
    }

    pub(crate) fn format(self) -> Option<Format> {
        match self {
            Self::Answer(format) => Some(format),
            _ => None,
        }
    }

    /// Whether a model writes the answer, so that an empty one is a failure.
    pub(crate) fn generates(self) -> bool {
        !matches!(self, Self::Embeddings | Self::Other)
    }
}

/// The part of a path that follows a provider's base URL: `/chat/completions` of `/openai/v1/chat/completions`.
pub(crate) fn suffix(path: &str) -> &str {
    const SHARED: [&str; 3] = ["/chat/completions", "/completions", "/embeddings"];
    if let Some(tail) = SHARED.iter().find(|tail| path.ends_with(**tail)) {
        return tail;
    }
    let mut end = 0;
    for segment in path.split('/') {
        end += segment.len();
        if segment
            .strip_prefix('v')
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        {
            return &path[end..];
        }
        end += 1;
    }
    path
}

/// Where the model's name stands in a Gemini, Azure or Bedrock path.
pub(crate) fn model_in_path(path: &str) -> Option<Range<usize>> {
    let mut start = 0;
    path.as_bytes()
        .split(|&byte| byte == b'/')
        .find_map(|segment| {
            start += segment.len() + 1;
            let stop = match segment {
                b"models" => ':',
                b"deployments" | b"model" => '/',
                _ => return None,
            };
            Some(start..start + path.get(start..)?.find(stop)?)
        })
}

/// The name that OpenTelemetry, or failing that the vendor, uses for a well-known host.
pub(crate) fn provider_of_host(host: &str) -> Option<&'static str> {
    Some(match host {
        "api.openai.com" => "openai",
        "api.anthropic.com" => "anthropic",
        "generativelanguage.googleapis.com" => "gemini",
        "openrouter.ai" => "openrouter",
        "api.groq.com" => "groq",
        "api.mistral.ai" => "mistral",
        "api.deepseek.com" => "deepseek",
        "api.x.ai" => "xai",
        _ => return None,
    })
}
