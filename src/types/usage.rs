use serde::{Deserialize, Serialize};

/// The tokens that a provider says an answer used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// All input tokens, cached ones included.
    pub input: u32,
    /// All output tokens, reasoning included.
    pub output: u32,
    /// The part of the input that was read from the provider's cache.
    pub cached_input: u32,
    /// The part of the input that was written to that cache.
    #[serde(default)]
    pub cache_write: u32,
    /// The part of those writes that is kept for an hour or more.
    #[serde(default)]
    pub hour_cache_write: u32,
    /// The part of the output that was reasoning, where the provider says.
    #[serde(default)]
    pub reasoning: u32,
    /// The part of the input that an advisor read: another model, which the target consulted.
    #[serde(default)]
    pub advisor_input: u32,
    /// The part of the output that the advisor wrote.
    #[serde(default)]
    pub advisor_output: u32,
    /// What the provider says it cost, in billionths of a US dollar.
    #[serde(default)]
    pub stated_nano_usd: Option<u64>,
}

impl Usage {
    /// Usage with nothing cached.
    pub const fn new(input: u32, output: u32) -> Self {
        Self {
            input,
            output,
            cached_input: 0,
            cache_write: 0,
            hour_cache_write: 0,
            reasoning: 0,
            advisor_input: 0,
            advisor_output: 0,
            stated_nano_usd: None,
        }
    }

    /// Adds the tokens of another pass. A stated cost already covers all passes.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
            cached_input: self.cached_input.saturating_add(other.cached_input),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            hour_cache_write: self.hour_cache_write.saturating_add(other.hour_cache_write),
            reasoning: self.reasoning.saturating_add(other.reasoning),
            advisor_input: self.advisor_input.saturating_add(other.advisor_input),
            advisor_output: self.advisor_output.saturating_add(other.advisor_output),
            stated_nano_usd: self.stated_nano_usd,
        }
    }

    /// The input that was neither read from a cache nor written to one.
    pub(crate) const fn uncached_input(&self) -> u32 {
        self.input
            .saturating_sub(self.cached_input)
            .saturating_sub(self.cache_write)
    }

    /// Input and output together.
    pub const fn total(&self) -> u64 {
        self.input as u64 + self.output as u64
    }
}

/// The tokens that a request is expected to use. Limits and budgets reserve this much, then settle.
///
/// ```
/// let estimate = llm_tower::Estimate::exact(1_200).with_output_cap(300);
/// assert_eq!(estimate.output_cap, Some(300));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Estimate {
    /// Tokens in the prompt.
    pub input: u32,
    /// The most that the answer may hold, where the request says so.
    pub output_cap: Option<u32>,
    /// Whether a tokenizer counted the input. Rough counts are corrected from real usage.
    pub exact: bool,
}

impl Estimate {
    /// A guess at the input.
    pub const fn rough(input: u32) -> Self {
        Self {
            input,
            output_cap: None,
            exact: false,
        }
    }

    /// A tokenizer's count of the input.
    pub const fn exact(input: u32) -> Self {
        Self {
            input,
            output_cap: None,
            exact: true,
        }
    }

    /// Adds the request's output cap.
    #[must_use]
    pub const fn with_output_cap(mut self, tokens: u32) -> Self {
        self.output_cap = Some(tokens);
        self
    }
}
