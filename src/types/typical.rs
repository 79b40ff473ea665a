//! What a target's calls usually use. Limits reserve by it, and budgets charge by it where a call reports nothing.
//!
//! Most figures are the ratio of two running sums. In all of them, older answers count for less.

use std::time::Duration;

use super::usage::Usage;

/// About how many answers are remembered.
const WINDOW: f64 = 50.0;
const FADING: f64 = 1.0 - 1.0 / WINDOW;
/// The output that is expected of a target which has not answered yet.
const FIRST_OUTPUT: f64 = 256.0;
/// Estimates are corrected by at most this factor, either way.
const MAX_CORRECTION: f64 = 4.0;

#[derive(Clone, Copy, Debug, Default)]
struct Ratio {
    part: f64,
    whole: f64,
}

impl Ratio {
    fn add(&mut self, part: u32, whole: u32) {
        self.part = self.part * FADING + f64::from(part);
        self.whole = self.whole * FADING + f64::from(whole);
    }

    fn known(self) -> Option<f64> {
        (self.whole > 0.0).then(|| self.part / self.whole)
    }

    fn or(self, default: f64) -> f64 {
        self.known().unwrap_or(default)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Typical {
    input_per_estimate: Ratio,
    open_ended_input: Ratio,
    cache_reads: Ratio,
    cache_writes: Ratio,
    hour_cache_writes: Ratio,
    output: Ratio,
    output_per_millisecond: Ratio,
    /// Above 1 where a model reasons without showing it.
    output_per_seen: Ratio,
}

impl Typical {
    /// `rough_input` is `None` where the request's size said nothing of its tokens.
    pub(crate) fn learn(&mut self, rough_input: Option<u32>, output_seen: u32, usage: Usage) {
        match rough_input {
            Some(rough) => self.input_per_estimate.add(usage.input, rough),
            None => self.open_ended_input.add(usage.input, 1),
        }
        self.cache_reads.add(usage.cached_input, usage.input);
        self.cache_writes.add(usage.cache_write, usage.input);
        self.hour_cache_writes
            .add(usage.hour_cache_write, usage.input);
        self.output.add(usage.output, 1);
        if output_seen > 0 {
            self.output_per_seen.add(usage.output, output_seen);
        }
    }

    /// An answer counts as taking a second at least, so that one from a cache makes no record.
    pub(crate) fn learn_speed(&mut self, output: u32, took: Duration) {
        let millis = u32::try_from(took.as_millis()).unwrap_or(u32::MAX);
        self.output_per_millisecond.add(output, millis.max(1_000));
    }

    /// In tokens a second.
    pub(crate) fn speed(&self) -> Option<f64> {
        Some(1e3 * self.output_per_millisecond.known()?)
    }

    /// What to multiply a rough estimate of the input by.
    pub(crate) fn input_scale(&self) -> f64 {
        self.input_per_estimate
            .or(1.0)
            .clamp(1.0 / MAX_CORRECTION, MAX_CORRECTION)
    }

    pub(crate) fn open_ended_input(&self) -> u32 {
        self.open_ended_input.or(0.0) as u32
    }

    /// The share of the input that is read from the provider's cache.
    pub(crate) fn cached_share(&self) -> f64 {
        self.cache_reads.or(0.0).min(1.0)
    }

    pub(crate) fn has_seen_an_answer(&self) -> bool {
        self.output.whole > 0.0
    }

    /// This much input, with the usual shares read from the cache and written to it.
    pub(crate) fn with_cache(&self, input: u32) -> Usage {
        let share = |ratio: Ratio| (f64::from(input) * ratio.or(0.0)) as u32;
        Usage {
            cached_input: share(self.cache_reads),
            cache_write: share(self.cache_writes),
            hour_cache_write: share(self.hour_cache_writes),
            ..Usage::new(input, 0)
        }
    }

    pub(crate) fn output(&self) -> u32 {
        self.output.or(FIRST_OUTPUT).round() as u32
    }

    /// The share of the output that is never shown. `None` until an answer has shown some.
    pub(crate) fn hidden_share(&self) -> Option<f64> {
        // Our count of what is seen is as far off as our count of the input.
        let per_shown = self.output_per_seen.known()? / self.input_scale();
        Some(1.0 - 1.0 / per_shown.max(1.0))
    }

    /// The output that was likely written, given how much was seen.
    pub(crate) fn output_behind(&self, seen: u32) -> u32 {
        (f64::from(seen) * self.output_per_seen.or(1.0)).round() as u32
    }
}
