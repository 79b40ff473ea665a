//! What an attempt holds, and what it is then charged. It does no I/O.
//!
//! The hold is the most that the attempt may cost, so that calls in flight cannot pass a cap together. The
//! charge is the usage that the provider reports. For an attempt that was cut short, it is what had been
//! stated or seen, and an estimate of the rest.

use crate::call::ending::Ending;
use crate::dialect::billing::CacheWrites;
use crate::types::usage::{Estimate, Usage};

/// A rough estimate can be low, and a hold must not be.
const CAUTION: f64 = 1.5;
/// A target's usual output starts at this, and is then averaged over about this many answers.
const FIRST_USUAL_OUTPUT: f64 = 256.0;
const WINDOW: f64 = 50.0;

/// What is known of an attempt's cost before it is sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Forecast {
    pub most: Usage,
    likely: Usage,
}

impl Forecast {
    pub(super) fn new(
        estimate: Estimate,
        cache: CacheWrites,
        max_output: u32,
        usual_output: u32,
    ) -> Self {
        let caution = if estimate.exact { 1.0 } else { CAUTION };
        let input = (f64::from(estimate.input) * caution) as u32;
        let output = estimate.output_cap.unwrap_or(max_output);
        let most = match cache {
            CacheWrites::None => Usage::new(input, output),
            CacheWrites::Brief => Usage {
                cache_write: input,
                ..Usage::new(input, output)
            },
            CacheWrites::Hour => Usage {
                cache_write: input,
                hour_cache_write: input,
                ..Usage::new(input, output)
            },
        };
        Self {
            most,
            likely: Usage::new(estimate.input, usual_output.min(output)),
        }
    }

    pub(super) fn charge(&self, ending: Ending) -> Usage {
        match ending {
            Ending::NotSent | Ending::Rejected => Usage::default(),
            Ending::Finished {
                usage: Some(usage), ..
            } => usage,
            // Reasoning that was never shown may have used the whole cap.
            Ending::Finished {
                usage: None,
                output_seen,
            } => Usage {
                output: self.most.output.max(output_seen),
                ..self.most
            },
            Ending::CutShort {
                stated,
                output_seen,
            } => {
                let so_far = stated
                    .filter(|usage| usage.input > 0)
                    .unwrap_or(Usage::new(self.likely.input, 0));
                // A provider stops a stream when it is closed. An answer that had not begun may have been written in full.
                let output = if output_seen > 0 {
                    output_seen
                } else {
                    self.likely.output
                };
                Usage {
                    output: output.max(so_far.output),
                    ..so_far
                }
            }
        }
    }
}

/// The average output of a target's answers.
#[derive(Debug)]
pub(super) struct UsualOutput {
    tokens: f64,
    answers: f64,
}

impl Default for UsualOutput {
    fn default() -> Self {
        Self {
            tokens: FIRST_USUAL_OUTPUT,
            answers: 0.0,
        }
    }
}

impl UsualOutput {
    pub(super) fn tokens(&self) -> u32 {
        self.tokens as u32
    }

    pub(super) fn add(&mut self, output: u32) {
        self.answers = (self.answers + 1.0).min(WINDOW);
        self.tokens += (f64::from(output) - self.tokens) / self.answers;
    }
}
