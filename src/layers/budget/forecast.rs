//! What an attempt holds, and what it is then charged. It does no I/O.
//!
//! The hold is the most that the attempt may cost, so that calls in flight cannot pass a cap together. The
//! charge is the usage that the provider reports. Where there is none, it is what had been stated or seen,
//! and an estimate of the rest.

use crate::call::ending::Ending;
use crate::call::view::{Billing, CacheWrites};
use crate::types::typical::Typical;
use crate::types::usage::{Estimate, Usage};

/// A rough estimate can be low, and a hold must not be.
const CAUTION: f64 = 1.5;
/// What a large image takes on the larger models.
const MOST_TOKENS_PER_IMAGE: u32 = 5_000;

/// The tokens to hold where a request sets no bound of its own.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ceilings {
    pub input: u32,
    pub output: u32,
}

/// What is known of an attempt's cost before it is sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Forecast {
    /// The most that it costs for all that can be seen in the request. It starts only if this fits.
    pub bounded: Usage,
    /// The same, with the most that input or output of unknown size may add. This is what it holds.
    pub most: Usage,
    estimate: Estimate,
    is_open_ended: bool,
    is_stream: bool,
    typical: Typical,
}

impl Forecast {
    pub(super) fn new(
        estimate: Estimate,
        billing: Billing,
        is_stream: bool,
        typical: Typical,
        ceilings: Ceilings,
    ) -> Self {
        let input = if estimate.exact {
            estimate.input
        } else {
            let text = f64::from(estimate.input) * CAUTION * typical.input_scale().max(1.0);
            (text as u32).saturating_add(billing.images.saturating_mul(MOST_TOKENS_PER_IMAGE))
        };
        let is_open_ended = billing.is_open_ended && !estimate.exact;
        let most_input = if is_open_ended {
            input.max(ceilings.input)
        } else {
            input
        };
        let output = estimate.output_cap.unwrap_or(ceilings.output);
        let most_output = estimate
            .output_cap
            .unwrap_or(output.max(typical.longest_output()));
        Self {
            bounded: at_dearest(input, output, billing.cache_writes),
            most: at_dearest(most_input, most_output, billing.cache_writes),
            estimate,
            is_open_ended,
            is_stream,
            typical,
        }
    }

    /// The estimated input, to compare with the real one. `None` if the request's size says nothing of its
    /// tokens.
    pub(super) fn rough_input(&self) -> Option<u32> {
        (!self.estimate.exact && !self.is_open_ended).then_some(self.estimate.input)
    }

    pub(super) fn charge(&self, ending: Ending) -> Usage {
        match ending {
            Ending::NotSent | Ending::Rejected => Usage::default(),
            Ending::Finished {
                usage: Some(usage), ..
            } => usage,
            // Nothing is known of an answer that we cannot read.
            Ending::Finished {
                usage: None,
                output_seen: 0,
            } => self.bounded,
            Ending::Finished {
                usage: None,
                output_seen,
            } => Usage {
                output: self.likely_output(output_seen),
                ..self.likely_input()
            },
            Ending::CutShort {
                stated,
                output_seen,
            } => {
                let so_far = stated
                    .filter(|usage| usage.input > 0)
                    .unwrap_or(self.likely_input());
                Usage {
                    output: self.likely_output(output_seen).max(so_far.output),
                    stated_nano_usd: None,
                    ..so_far
                }
            }
        }
    }

    fn likely_input(&self) -> Usage {
        let tokens = match self.rough_input() {
            Some(rough) => (f64::from(rough) * self.typical.input_scale()) as u32,
            None if self.is_open_ended => self.estimate.input.max(self.typical.open_ended_input()),
            None => self.estimate.input,
        };
        self.typical.with_cache(tokens)
    }

    /// The output to charge an unfinished attempt for. A provider stops a stream when it is closed, but may
    /// have written all of a whole answer that never arrived.
    fn likely_output(&self, seen: u32) -> u32 {
        let likely = match seen {
            0 if self.is_stream => self.typical.hidden_output(),
            0 => self.typical.output(),
            _ => self.typical.output_behind(seen),
        };
        likely.min(self.bounded.output.max(seen))
    }
}

fn at_dearest(input: u32, output: u32, cache: CacheWrites) -> Usage {
    let mut usage = Usage::new(input, output);
    if cache >= CacheWrites::Brief {
        usage.cache_write = input;
    }
    if cache == CacheWrites::Hour {
        usage.hour_cache_write = input;
    }
    usage
}
