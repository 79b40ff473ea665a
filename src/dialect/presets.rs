//! Well-known providers. A new one is one more entry.

use super::api::Api;
use super::ids::Ids;
use super::repair::{Quirk, Reasoning, Repairs};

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
    pub repairs: Repairs,
}

const fn hosted(
    name: &'static str,
    base_url: &'static str,
    key_variable: &'static str,
    repairs: Repairs,
) -> Preset {
    Preset {
        name,
        api: Api::OpenAi,
        base_url: Some(base_url),
        key_header: None,
        key_variable,
        needs_key: true,
        repairs,
    }
}

const fn local(
    name: &'static str,
    base_url: &'static str,
    key_variable: &'static str,
    repairs: Repairs,
) -> Preset {
    Preset {
        needs_key: false,
        ..hosted(name, base_url, key_variable, repairs)
    }
}

const PLAIN: Repairs = Repairs {
    output_cap: None,
    ids: Ids::Any,
    reasoning: Reasoning::Drop,
    drop: &[],
    rename: &[],
    refuse: &[],
    max_temperature: None,
    quirks: &[],
};
const OPENAI: Repairs = Repairs {
    output_cap: Some("max_completion_tokens"),
    ids: Ids::UpTo(40),
    quirks: &[Quirk::OpenAiLimits],
    ..PLAIN
};
const OLD_CAP: Repairs = Repairs {
    output_cap: Some("max_tokens"),
    ..PLAIN
};
const LENIENT: Repairs = Repairs {
    reasoning: Reasoning::Keep,
    ..PLAIN
};

pub(crate) static PRESETS: [Preset; 13] = [
    hosted(
        "openai",
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        OPENAI,
    ),
    Preset {
        base_url: None,
        key_header: Some("api-key"),
        ..hosted("azure", "", "AZURE_OPENAI_API_KEY", OPENAI)
    },
    Preset {
        api: Api::Anthropic,
        ..hosted(
            "anthropic",
            "https://api.anthropic.com/v1",
            "ANTHROPIC_API_KEY",
            Repairs {
                ids: Ids::Plain,
                reasoning: Reasoning::Signed,
                ..PLAIN
            },
        )
    },
    hosted(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        Repairs {
            reasoning: Reasoning::ThoughtSignature,
            drop: &[
                "store",
                "metadata",
                "prompt_cache_key",
                "safety_identifier",
                "prediction",
                "prompt_cache_options",
                "prompt_cache_retention",
                "verbosity",
            ],
            refuse: &["logit_bias"],
            ..PLAIN
        },
    ),
    Preset {
        base_url: None,
        ..hosted(
            "bedrock",
            "",
            "AWS_BEARER_TOKEN_BEDROCK",
            Repairs {
                ids: Ids::Plain,
                ..PLAIN
            },
        )
    },
    hosted(
        "openrouter",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        LENIENT,
    ),
    hosted(
        "groq",
        "https://api.groq.com/openai/v1",
        "GROQ_API_KEY",
        Repairs {
            drop: &[
                "frequency_penalty",
                "prompt_cache_key",
                "prompt_cache_options",
                "prompt_cache_retention",
            ],
            quirks: &[Quirk::Annotations],
            refuse: &["n", "logprobs", "logit_bias"],
            ..PLAIN
        },
    ),
    hosted(
        "mistral",
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        Repairs {
            ids: Ids::Nine,
            drop: &[
                "stream_options",
                "store",
                "user",
                "safety_identifier",
                "service_tier",
                "verbosity",
                "prompt_cache_options",
                "prompt_cache_retention",
            ],
            reasoning: Reasoning::Chunks,
            quirks: &[Quirk::DeveloperRole, Quirk::UserAfterTool],
            rename: &[("seed", "random_seed")],
            refuse: &["logit_bias"],
            max_temperature: Some(1.5),
            ..OLD_CAP
        },
    ),
    hosted(
        "deepseek",
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        Repairs {
            reasoning: Reasoning::Required,
            quirks: &[Quirk::DeveloperRole],
            ..OLD_CAP
        },
    ),
    hosted("xai", "https://api.x.ai/v1", "XAI_API_KEY", PLAIN),
    local(
        "ollama",
        "http://127.0.0.1:11434/v1",
        "OLLAMA_API_KEY",
        Repairs {
            reasoning: Reasoning::Keep,
            refuse: &["n", "tool_choice", "logit_bias"],
            ..OLD_CAP
        },
    ),
    local("vllm", "http://127.0.0.1:8000/v1", "VLLM_API_KEY", LENIENT),
    local(
        "llamacpp",
        "http://127.0.0.1:8080/v1",
        "LLAMA_API_KEY",
        LENIENT,
    ),
];
