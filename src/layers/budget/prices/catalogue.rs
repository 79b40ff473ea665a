//! The prices of Pydantic's `genai-prices`, with our defaults for what it leaves out.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use genai_prices::{Calculator, PriceRequest, UsageKey};

use super::defaults;
use super::list::PriceList;
use crate::dialect::formats::format::Format;
use crate::dialect::presets::PRESETS;
use crate::types::config_error::ConfigError;
use crate::types::usage::{Tier, Usage};
use crate::util::file::read_at_most;

const MAX_FILE_MEBIBYTES: u64 = 64;
/// What is charged for audio that is billed by its length, where the answer does not give that.
const UNKNOWN_AUDIO_SECONDS: u32 = 600;

/// The [`PriceList`] of Pydantic's [`genai-prices`](https://github.com/pydantic/genai-prices), for providers that
/// have a preset. It makes no requests. The default has the data that came with that crate.
///
/// ```
/// use llm_tower::Usage;
/// use llm_tower::budget::{Catalogue, PriceList};
///
/// let dollars = Catalogue::default().dollars("openai", "gpt-4o", &Usage::new(1_000_000, 0));
/// assert_eq!(dollars, Some(2.5));
/// ```
#[derive(Clone, Default)]
pub struct Catalogue {
    /// `None` for the crate's own data, which is decoded when it is first needed.
    loaded: Option<Arc<Calculator>>,
}

impl Catalogue {
    /// Reads newer data, from a copy of that project's `prices/new_data/v2/data.json`.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let in_file =
            |cause: &dyn fmt::Display| ConfigError::new(format!("{}: {cause}", path.display()));
        let bytes = read_at_most(path, MAX_FILE_MEBIBYTES).map_err(|cause| in_file(&cause))?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let calculator = Calculator::from_json(json).map_err(|cause| in_file(&cause))?;
        Ok(Self {
            loaded: Some(Arc::new(calculator)),
        })
    }
}

impl PriceList for Catalogue {
    fn dollars(&self, provider: &str, model: &str, usage: &Usage) -> Option<f64> {
        let preset = PRESETS
            .iter()
            .find(|preset| preset.name == provider && preset.needs_key)?;
        let entry = Entry {
            calculator: self
                .loaded
                .as_deref()
                .unwrap_or_else(|| Calculator::bundled()),
            provider: preset.name,
            model: Format::Gemini.bare_model(model),
        };
        entry.dollars(*usage)
    }
}

impl fmt::Debug for Catalogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Catalogue").finish_non_exhaustive()
    }
}

/// One model in the catalogue.
struct Entry<'a> {
    calculator: &'a Calculator,
    provider: &'a str,
    model: &'a str,
}

impl Entry<'_> {
    fn dollars(&self, usage: Usage) -> Option<f64> {
        let tokens = self.tokens_in_tier(usage)?;
        let is_billed_otherwise =
            tokens == 0.0 && usage.total() > 0 && !self.model.ends_with(":free");
        if is_billed_otherwise && usage.audio_seconds == 0 {
            // A model that is billed by the character or the page is one that we cannot price.
            let by_length = self.listed(&seconds(UNKNOWN_AUDIO_SECONDS), None);
            return by_length.filter(|&dollars| dollars > 0.0);
        }
        let web_searches = self.fee(usage.web_searches, defaults::WEB_SEARCH, |count| {
            counts([(UsageKey::WEB_SEARCHES, count)])
        });
        let file_searches = self.fee(usage.file_searches, defaults::FILE_SEARCH, |count| {
            counts([(UsageKey::STORAGE_SEARCHES, count)])
        });
        let audio = self.fee(usage.audio_seconds, defaults::AUDIO_SECOND, seconds);
        let images = f64::from(usage.tool_images) * defaults::TOOL_IMAGE;
        Some(tokens + web_searches? + file_searches? + audio? + images)
    }

    /// For a tier that it has no rates for, the catalogue gives the standard ones.
    fn tokens_in_tier(&self, usage: Usage) -> Option<f64> {
        let tier = usage.tier.unwrap_or_default();
        let name = match tier {
            Tier::Standard => return self.tokens(usage, None),
            Tier::Flex => return self.tokens(usage, Some("flex")),
            Tier::Priority => "priority",
            Tier::Fastest => "ultrafast",
        };
        let standard = self.tokens(usage, None)?;
        let listed = self
            .tokens(usage, Some(name))
            .filter(|&listed| listed > standard);
        Some(listed.unwrap_or(standard * defaults::of_tier(tier)))
    }

    fn tokens(&self, usage: Usage, tier: Option<&str>) -> Option<f64> {
        let plain = |input, output| match (input, output) {
            (0, 0) => Some(0.0),
            _ => self.listed(&own_tokens(Usage::new(input, output)), tier),
        };
        let own = self.listed(&own_tokens(usage), tier)?;
        let advisor = plain(usage.advisor_input, usage.advisor_output)? * defaults::ADVISOR;
        // The catalogue has no rate for 12 hours, and has counted those writes as brief ones.
        let beyond_brief = defaults::LONG_CACHE_WRITE - defaults::CACHE_WRITE;
        let long_writes = plain(usage.long_cache_write, 0)? * beyond_brief;
        Some(own + advisor + long_writes)
    }

    /// What is billed by the piece.
    fn fee(
        &self,
        count: u32,
        default: f64,
        as_counts: impl Fn(u32) -> genai_prices::Usage,
    ) -> Option<f64> {
        if count == 0 {
            return Some(0.0);
        }
        let listed = self.listed(&as_counts(count), None)? - self.listed(&as_counts(0), None)?;
        Some(if listed > 0.0 {
            listed
        } else {
            f64::from(count) * default
        })
    }

    fn listed(&self, counts: &genai_prices::Usage, tier: Option<&str>) -> Option<f64> {
        let mut request = PriceRequest::new(self.model, counts).with_provider_id(self.provider);
        if let Some(tier) = tier {
            request = request.with_price_context("service_tier", tier);
        }
        Some(self.calculator.calculate(&request).ok()?.total_price)
    }
}

fn counts(entries: impl IntoIterator<Item = (UsageKey, u32)>) -> genai_prices::Usage {
    entries
        .into_iter()
        .map(|(key, count)| (key, f64::from(count)))
        .collect()
}

fn seconds(count: u32) -> genai_prices::Usage {
    counts([
        (UsageKey::AUDIO_SECONDS, count),
        (UsageKey::INPUT_AUDIO_SECONDS, count),
    ])
}

/// The tokens of the model itself. The catalogue refuses parts that add up to more than their whole.
fn own_tokens(usage: Usage) -> genai_prices::Usage {
    let input = usage.input.saturating_sub(usage.advisor_input);
    let cache_reads = usage.cached_input.min(input);
    let cache_writes = usage.cache_write.min(input - cache_reads);
    let hour_writes = usage
        .hour_cache_write
        .saturating_sub(usage.long_cache_write);
    // We do not know which media were cached, and take it that as few were as can be.
    let uncached = input - cache_reads - cache_writes;
    let audio_input = usage.audio_input.min(uncached);
    let image_input = usage.image_input.min(uncached - audio_input);
    let cached_audio = (usage.audio_input - audio_input).min(cache_reads);
    let cached_images = (usage.image_input - image_input).min(cache_reads - cached_audio);

    let output = usage.output.saturating_sub(usage.advisor_output);
    let audio_output = usage.audio_output.min(output);
    let image_output = usage.image_output.min(output - audio_output);
    let reasoning = usage.reasoning.min(output - audio_output - image_output);
    counts([
        (UsageKey::INPUT_TOKENS, input),
        (UsageKey::CACHE_READ_TOKENS, cache_reads),
        (UsageKey::CACHE_WRITE_TOKENS, cache_writes),
        (
            UsageKey::CACHE_WRITE_1H_TOKENS,
            hour_writes.min(cache_writes),
        ),
        (UsageKey::INPUT_AUDIO_TOKENS, audio_input + cached_audio),
        (UsageKey::INPUT_IMAGE_TOKENS, image_input + cached_images),
        (UsageKey::CACHE_AUDIO_READ_TOKENS, cached_audio),
        (UsageKey::CACHE_IMAGE_READ_TOKENS, cached_images),
        (UsageKey::OUTPUT_TOKENS, output),
        (UsageKey::OUTPUT_AUDIO_TOKENS, audio_output),
        (UsageKey::OUTPUT_IMAGE_TOKENS, image_output),
        (UsageKey::OUTPUT_REASONING_TOKENS, reasoning),
    ])
}
