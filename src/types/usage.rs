use serde::{Deserialize, Serialize};

/// About what a token of English takes.
pub(crate) const BYTES_PER_TOKEN: usize = 4;

/// What a provider says an answer used: its tokens, and whatever else is billed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// All input tokens, cached ones included.
    pub input: u32,
    /// All output tokens, reasoning included.
    pub output: u32,
    /// The part of the input that was read from the provider's cache.
    pub cached_input: u32,
    /// The part of the input that was written to that cache.
    pub cache_write: u32,
    /// The part of those writes that is kept for an hour or more.
    pub hour_cache_write: u32,
    /// The part of those that is kept for 12 hours.
    pub long_cache_write: u32,
    /// The part of the output that was reasoning, where the provider says.
    pub reasoning: u32,
    /// The part of the input that an advisor read: another model, which the target consulted.
    pub advisor_input: u32,
    /// The part of the output that the advisor wrote.
    pub advisor_output: u32,
    /// The part of the input that was audio.
    pub audio_input: u32,
    /// The part of the output that was audio.
    pub audio_output: u32,
    /// The part of the input that was images.
    pub image_input: u32,
    /// The part of the output that was images.
    pub image_output: u32,
    /// Audio that is billed by its length, as a transcription may be.
    pub audio_seconds: u32,
    /// Searches of the web that the provider ran.
    pub web_searches: u32,
    /// Searches of stored files.
    pub file_searches: u32,
    /// Images that a tool of the provider's drew. Their tokens are not in the output.
    pub tool_images: u32,
    /// The tier that served it, where the provider says.
    pub tier: Option<Tier>,
    /// What the provider says it cost, in billionths of a US dollar.
    pub stated_nano_usd: Option<u64>,
}

/// A provider's level of service, from the cheapest on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Tier {
    /// Slower, for less.
    Flex,
    /// The usual one.
    #[default]
    Standard,
    /// Quicker, for about twice the price.
    Priority,
    /// OpenAI's `ultrafast`, and Anthropic's fast mode.
    Fastest,
}

impl Tier {
    /// The tier that a request or an answer names. `None` for a word that names none, such as `auto`.
    pub(crate) fn named(word: &str) -> Option<Self> {
        let is_among = |names: &[&str]| names.iter().any(|name| word.eq_ignore_ascii_case(name));
        let tiers: [(Self, &[&str]); 4] = [
            (Self::Standard, &["default", "standard", "on_demand"]),
            (Self::Flex, &["flex", "on_demand_flex"]),
            (Self::Priority, &["priority", "fast", "on_demand_priority"]),
            (Self::Fastest, &["ultrafast"]),
        ];
        let (tier, _) = tiers.into_iter().find(|(_, names)| is_among(names))?;
        Some(tier)
    }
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
            long_cache_write: 0,
            reasoning: 0,
            advisor_input: 0,
            advisor_output: 0,
            audio_input: 0,
            audio_output: 0,
            image_input: 0,
            image_output: 0,
            audio_seconds: 0,
            web_searches: 0,
            file_searches: 0,
            tool_images: 0,
            tier: None,
            stated_nano_usd: None,
        }
    }

    /// Adds the counts of another pass. A stated cost already covers all passes.
    pub(crate) fn plus(self, other: Self) -> Self {
        self.combine(other, u32::saturating_add)
    }

    /// The larger of each count, for two reports of the same answer.
    pub(crate) fn or_more(self, other: Self) -> Self {
        self.combine(other, u32::max)
    }

    fn combine(self, other: Self, both: impl Fn(u32, u32) -> u32) -> Self {
        Self {
            input: both(self.input, other.input),
            output: both(self.output, other.output),
            cached_input: both(self.cached_input, other.cached_input),
            cache_write: both(self.cache_write, other.cache_write),
            hour_cache_write: both(self.hour_cache_write, other.hour_cache_write),
            long_cache_write: both(self.long_cache_write, other.long_cache_write),
            reasoning: both(self.reasoning, other.reasoning),
            advisor_input: both(self.advisor_input, other.advisor_input),
            advisor_output: both(self.advisor_output, other.advisor_output),
            audio_input: both(self.audio_input, other.audio_input),
            audio_output: both(self.audio_output, other.audio_output),
            image_input: both(self.image_input, other.image_input),
            image_output: both(self.image_output, other.image_output),
            audio_seconds: both(self.audio_seconds, other.audio_seconds),
            web_searches: both(self.web_searches, other.web_searches),
            file_searches: both(self.file_searches, other.file_searches),
            tool_images: both(self.tool_images, other.tool_images),
            tier: self.tier.max(other.tier),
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

    /// No request is empty, so a guess of nothing means that its payload could not be measured.
    pub(crate) const fn is_unknown(&self) -> bool {
        self.input == 0 && !self.exact
    }

    /// Adds the request's output cap.
    #[must_use]
    pub const fn with_output_cap(mut self, tokens: u32) -> Self {
        self.output_cap = Some(tokens);
        self
    }
}
