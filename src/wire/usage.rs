//! Reads every API's way of reporting usage.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Usage;

/// Counts as one event gives them. Anthropic sends input and output in different events.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counts {
    pub input: Option<u32>,
    pub output: Option<u32>,
    pub cached: Option<u32>,
}

#[derive(Deserialize)]
struct Fields {
    #[serde(alias = "promptTokenCount")]
    prompt_tokens: Option<u32>,
    #[serde(alias = "inputTokens")]
    input_tokens: Option<u32>,
    #[serde(alias = "candidatesTokenCount")]
    completion_tokens: Option<u32>,
    #[serde(alias = "outputTokens")]
    output_tokens: Option<u32>,
    #[serde(alias = "totalTokenCount", alias = "totalTokens")]
    total_tokens: Option<u32>,
    // Anthropic and Bedrock leave these two out of the input.
    #[serde(alias = "cacheReadInputTokens")]
    cache_read_input_tokens: Option<u32>,
    #[serde(alias = "cacheWriteInputTokens")]
    cache_creation_input_tokens: Option<u32>,
    #[serde(rename = "cachedContentTokenCount")]
    cached_content: Option<u32>,
    prompt_tokens_details: Option<Details>,
    input_tokens_details: Option<Details>,
    /// Cohere nests its counts.
    tokens: Option<Box<Fields>>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u32>,
}

impl Counts {
    pub(crate) fn read(usage: &RawValue) -> Self {
        serde_json::from_str(usage.get()).map(Self::from_fields).unwrap_or_default()
    }

    fn from_fields(fields: Fields) -> Self {
        if let Some(nested) = fields.tokens {
            return Self::from_fields(*nested);
        }
        let apart = [fields.cache_read_input_tokens, fields.cache_creation_input_tokens];
        let with_cache = |input| apart.into_iter().flatten().fold(input, u32::saturating_add);
        let input = fields.prompt_tokens.or(fields.input_tokens.map(with_cache));
        // xAI and Gemini count reasoning in the total only.
        let rest = fields.total_tokens.map(|total| total.saturating_sub(input.unwrap_or(0)));
        let details = fields.prompt_tokens_details.or(fields.input_tokens_details);
        Self {
            input,
            output: fields.completion_tokens.or(fields.output_tokens).max(rest),
            cached: details
                .and_then(|it| it.cached_tokens)
                .or(fields.cache_read_input_tokens)
                .or(fields.cached_content),
        }
    }

    /// Later counts are cumulative, so they replace earlier ones.
    pub(crate) fn update(&mut self, newer: Self) {
        *self = Self {
            input: newer.input.filter(|&input| input > 0).or(self.input).or(newer.input),
            output: newer.output.or(self.output),
            cached: newer.cached.or(self.cached),
        };
    }

    /// Servers that do not count send zeros, which must not refund a reservation.
    pub(crate) fn usage(self) -> Option<Usage> {
        let (input, output) = (self.input.unwrap_or(0), self.output.unwrap_or(0));
        (input > 0 || output > 0).then(|| Usage { input, output, cached_input: self.cached.unwrap_or(0).min(input) })
    }
}
