//! Well-known providers. A new one is one more entry here, and its name beside the [fixes](super::fixes::list) that it needs.

use super::formats::api::Api;

#[derive(Debug)]
pub(crate) struct Preset {
    pub name: &'static str,
    pub api: Api,
    /// `None` where each account has its own.
    pub base_url: Option<&'static str>,
    /// `None` for the format's usual one.
    pub key_header: Option<&'static str>,
    pub key_variable: &'static str,
    pub needs_key: bool,
}

const fn hosted(name: &'static str, base_url: &'static str, key_variable: &'static str) -> Preset {
    Preset {
        name,
        api: Api::OpenAi,
        base_url: Some(base_url),
        key_header: None,
        key_variable,
        needs_key: true,
    }
}

const fn local(name: &'static str, base_url: &'static str, key_variable: &'static str) -> Preset {
    Preset {
        needs_key: false,
        ..hosted(name, base_url, key_variable)
    }
}

#[rustfmt::skip]
pub(crate) static PRESETS: [Preset; 13] = [
    hosted("openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    Preset { base_url: None, key_header: Some("api-key"), ..hosted("azure", "", "AZURE_OPENAI_API_KEY") },
    Preset { api: Api::Anthropic, ..hosted("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY") },
    hosted("gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    Preset { base_url: None, ..hosted("bedrock", "", "AWS_BEARER_TOKEN_BEDROCK") },
    hosted("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    hosted("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    hosted("mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    hosted("deepseek", "https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    hosted("xai", "https://api.x.ai/v1", "XAI_API_KEY"),
    local("ollama", "http://127.0.0.1:11434/v1", "OLLAMA_API_KEY"),
    local("vllm", "http://127.0.0.1:8000/v1", "VLLM_API_KEY"),
    local("llamacpp", "http://127.0.0.1:8080/v1", "LLAMA_API_KEY"),
];
