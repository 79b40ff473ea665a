//! What usage costs at the user's own price.
//!
//! Such a price seldom covers all that is billed. For the rest we ask the price list how many times dearer than a plain
//! token it is, and multiply the user's price by that. A ratio has no currency, so dollars never mix with another.

use super::defaults;
use super::list::Listing;
use crate::types::price::Price;
use crate::types::usage::{Tier, Usage};

/// How many tokens the list is asked about, to find a rate.
const SAMPLE: u32 = 1_000;
const NOTHING: Usage = Usage::new(0, 0);
const INPUT: Usage = Usage::new(SAMPLE, 0);
const OUTPUT: Usage = Usage::new(0, SAMPLE);
/// No vendor's rates for long prompts begin below this.
const SHORT_PROMPT: u32 = 32_000;
/// A price of input above this is taken to be in a currency of small units, and default fees grow with it.
const DEAR_INPUT: f64 = 20.0;

pub(super) struct OwnPrice<'a> {
    pub price: &'a Price,
    pub listing: &'a Listing,
    pub is_in_dollars: bool,
}

/// What these tokens cost at a rate for a million. The rate is looked for only if there are any.
fn at_rate(tokens: u32, rate: impl FnOnce() -> f64) -> f64 {
    match tokens {
        0 => 0.0,
        _ => f64::from(tokens) * rate() / 1e6,
    }
}

/// `None` unless it is a number. It is rounded, since the two costs are.
fn ratio(cost: Option<f64>, plain: Option<f64>) -> Option<f64> {
    let ratio = (cost? / plain? * 1e6).round() / 1e6;
    ratio.is_finite().then_some(ratio)
}

impl OwnPrice<'_> {
    pub(super) fn cost(&self, usage: Usage) -> f64 {
        let by_default = defaults::of_tier(usage.tier.unwrap_or_default());
        let (of_input, of_output) = self.surcharges(usage);
        let input = self.input(usage) * of_input.unwrap_or(by_default);
        let output = self.output(usage) * of_output.unwrap_or(by_default);
        input + output + self.fees(usage)
    }

    /// How many times dearer than usual the list has the input and the output, for the tier and the prompt's length.
    fn surcharges(&self, usage: Usage) -> (Option<f64>, Option<f64>) {
        let tier = usage.tier.filter(|&tier| tier > Tier::Standard);
        if tier.is_none() && usage.input <= SHORT_PROMPT {
            return (None, None);
        }
        let prompt = Usage {
            tier,
            ..Usage::new(usage.input.max(SAMPLE), 0)
        };
        let samples = f64::from(prompt.input) / f64::from(SAMPLE);
        let input = self
            .listing
            .added(NOTHING, prompt)
            .map(|cost| cost / samples);
        let output = self.listing.added(prompt, OUTPUT);
        (
            ratio(input, self.listing.added(NOTHING, INPUT)),
            ratio(output, self.listing.added(NOTHING, OUTPUT)),
        )
    }

    /// How many times dearer than `plain` the list has `special`.
    fn times(&self, special: Usage, plain: Usage) -> Option<f64> {
        ratio(
            self.listing.added(NOTHING, special),
            self.listing.added(NOTHING, plain),
        )
    }

    fn input(&self, usage: Usage) -> f64 {
        let price = self.price;
        let rate = |stated: Option<f64>, times: f64| stated.unwrap_or(times * price.input);
        let listed_rate = |stated: Option<f64>, special: Usage, times: f64| {
            stated.unwrap_or_else(|| self.times(special, INPUT).unwrap_or(times) * price.input)
        };
        let uncached = usage.uncached_input().saturating_sub(usage.advisor_input);
        let audio = usage.audio_input.min(uncached);
        let brief_writes = usage.cache_write.saturating_sub(usage.hour_cache_write);
        let hour_writes = usage
            .hour_cache_write
            .saturating_sub(usage.long_cache_write);

        let all_cached = Usage {
            cached_input: SAMPLE,
            ..INPUT
        };
        let all_audio = Usage {
            audio_input: SAMPLE,
            ..INPUT
        };
        at_rate(uncached - audio, || price.input)
            + at_rate(audio, || {
                listed_rate(price.audio_input, all_audio, defaults::AUDIO_INPUT)
            })
            + at_rate(usage.cached_input, || {
                listed_rate(price.cached_input, all_cached, 1.0)
            })
            + at_rate(brief_writes, || {
                rate(price.cache_write, defaults::CACHE_WRITE)
            })
            + at_rate(hour_writes, || {
                rate(price.hour_cache_write, defaults::HOUR_CACHE_WRITE)
            })
            + at_rate(usage.long_cache_write, || {
                rate(price.hour_cache_write, defaults::LONG_CACHE_WRITE)
            })
            + at_rate(usage.advisor_input, || {
                rate(price.advisor_input, defaults::ADVISOR)
            })
    }

    fn output(&self, usage: Usage) -> f64 {
        let price = self.price;
        let listed_rate = |stated: Option<f64>, special: Usage, times: f64| {
            stated.unwrap_or_else(|| self.times(special, OUTPUT).unwrap_or(times) * price.output)
        };
        let special = [usage.audio_output, usage.image_output, usage.advisor_output];
        let plain = special.into_iter().fold(usage.output, u32::saturating_sub);

        let all_audio = Usage {
            audio_output: SAMPLE,
            ..OUTPUT
        };
        let all_images = Usage {
            image_output: SAMPLE,
            ..OUTPUT
        };
        let advisor_rate = price
            .advisor_output
            .unwrap_or(defaults::ADVISOR * price.output);
        at_rate(plain, || price.output)
            + at_rate(usage.audio_output, || {
                listed_rate(price.audio_output, all_audio, defaults::AUDIO_OUTPUT)
            })
            + at_rate(usage.image_output, || {
                listed_rate(price.image_output, all_images, defaults::IMAGE_OUTPUT)
            })
            + at_rate(usage.advisor_output, || advisor_rate)
    }

    /// What is billed by the piece.
    fn fees(&self, usage: Usage) -> f64 {
        let fee = |count: u32, stated: Option<f64>, one: Usage, default: f64| {
            if count == 0 {
                return 0.0;
            }
            f64::from(count) * stated.unwrap_or_else(|| self.fee_for(one, default))
        };
        let web_search = Usage {
            web_searches: 1,
            ..NOTHING
        };
        let file_search = Usage {
            file_searches: 1,
            ..NOTHING
        };
        let image = Usage {
            tool_images: 1,
            ..NOTHING
        };
        let second = Usage {
            audio_seconds: 1,
            ..NOTHING
        };
        fee(
            usage.web_searches,
            self.price.search,
            web_search,
            defaults::WEB_SEARCH,
        ) + fee(
            usage.file_searches,
            None,
            file_search,
            defaults::FILE_SEARCH,
        ) + fee(usage.tool_images, None, image, defaults::TOOL_IMAGE)
            + fee(usage.audio_seconds, None, second, defaults::AUDIO_SECOND)
    }

    fn fee_for(&self, one: Usage, default: f64) -> f64 {
        if !self.is_in_dollars {
            return default * (self.price.input / DEAR_INPUT).max(1.0);
        }
        let listed = self.listing.added(NOTHING, one);
        listed.filter(|&fee| fee > 0.0).unwrap_or(default)
    }
}
