//! What a request's path says: which API it speaks, and sometimes which model.

use std::ops::Range;

/// What a path serves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Chat,
    Completions,
    Responses,
    Messages,
    Gemini,
    Converse,
    Ollama,
    /// A model's answer in a format that the application reads.
    Custom,
    Embeddings,
    #[default]
    Other,
}

/// How the paths end. A longer ending stands before one that it contains.
const ENDINGS: [(&str, Endpoint); 16] = [
    ("/chat/completions", Endpoint::Chat),
    ("/completions", Endpoint::Completions),
    ("/responses", Endpoint::Responses),
    ("/messages", Endpoint::Messages),
    (":generateContent", Endpoint::Gemini),
    (":streamGenerateContent", Endpoint::Gemini),
    ("/converse", Endpoint::Converse),
    ("/converse-stream", Endpoint::Converse),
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
    pub(crate) fn of(path: &str) -> Self {
        let path = path.trim_end_matches('/');
        match ENDINGS.iter().find(|(ending, _)| path.ends_with(ending)) {
            // OpenAI's threads have messages too, which are only stored.
            Some((_, Self::Messages)) if path.contains("/threads/") => Self::Other,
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
