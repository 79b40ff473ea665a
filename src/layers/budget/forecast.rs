//! What an attempt holds, and what it is then charged. It does no I/O and reads no clock.
//!
//! The hold is the most that the attempt may cost, so that calls in flight cannot pass a cap together. The
//! charge is the usage that the provider reports. Where there is none, it is what had been stated or seen,
//! and an estimate of the rest.

use std::time::Duration;

use super::experience::Experience;
use crate::call::ending::Ending;
use crate::call::view::{Billing, CacheWrites};
use crate::types::typical::Typical;
use crate::types::usage::{Estimate, Tier, Usage};

/// A rough estimate can be low, and a hold must not be.
const CAUTION: f64 = 1.5;
/// What a large image takes on the larger models.
const MOST_TOKENS_PER_IMAGE: u32 = 5_000;
/// The length that is charged for an answer of which nothing is known.
const UNSEEN_OUTPUT: u32 = 4_096;

/// The tokens to hold where a request sets no bound of its own.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ceilings {
    pub input: u32,
    /// For each answer.
    pub output: u32,
}

/// What is known of an attempt's cost before it is sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Forecast {
    /// All that the request allows for, with a typical answer if it has no output cap. It starts only if this fits.
    pub required: Usage,
    /// The same, with the most that input or output of unknown size may add. This is what it holds.
    pub most: Usage,
    /// What is charged if nothing is ever learned of its answer.
    pub unseen: Usage,
    pub billing: Billing,
    estimate: Estimate,
    is_open_ended: bool,
    is_stream: bool,
}

/// What is known when an attempt ends.
pub(super) struct Hindsight {
    pub ran: Duration,
    pub of_target: Experience,
    /// The usual length of an answer. It depends on the requests more than on the target, so another's will do.
    pub usual_output: Option<u32>,
}

impl Forecast {
    pub(super) fn new(
        estimate: Estimate,
        billing: Billing,
        is_stream: bool,
        typical: &Typical,
        ceilings: Ceilings,
    ) -> Self {
        let input = if estimate.exact {
            estimate.input
        } else {
            let text = f64::from(estimate.input) * CAUTION * typical.input_scale().max(1.0);
            (text as u32).saturating_add(billing.images.saturating_mul(MOST_TOKENS_PER_IMAGE))
        };
        let is_open_ended = billing.is_open_ended && !estimate.exact || estimate.is_unknown();
        let most_input = if is_open_ended {
            input.max(ceilings.input)
        } else {
            input
        };
        let output = |of_one_answer: u32| {
            let of_all = of_one_answer
                .min(ceilings.output)
                .saturating_mul(billing.answers);
            estimate.output_cap.unwrap_or(of_all)
        };
        Self {
            required: at_dearest(input, output(typical.output()), billing),
            most: at_dearest(most_input, output(ceilings.output), billing),
            unseen: at_dearest(input, output(typical.output().max(UNSEEN_OUTPUT)), billing),
            billing,
            estimate,
            is_open_ended,
            is_stream,
        }
    }

    /// The estimated input, to compare with the real one. `None` if the request's size says nothing of its
    /// tokens.
    pub(super) fn rough_input(&self) -> Option<u32> {
        (!self.estimate.exact && !self.is_open_ended).then_some(self.estimate.input)
    }

    /// Whether the provider goes on with it after this ending, so that its usage can only be seen later.
    pub(super) fn goes_on(&self, ending: Ending) -> bool {
        self.billing.is_background && ending.is_estimated()
    }

    pub(super) fn charge(&self, ending: Ending, hindsight: &Hindsight) -> Usage {
        let typical = &hindsight.of_target.typical;
        let usage = match ending {
            Ending::NotSent | Ending::Rejected => return Usage::default(),
            Ending::Finished {
                usage: Some(usage), ..
            } => usage,
            Ending::Finished {
                usage: None,
                output_seen: 0,
            } => self.unseen,
            Ending::Finished {
                usage: None,
                output_seen,
            } => Usage {
                output: self.bounded(typical.output_behind(output_seen), output_seen),
                ..self.likely_input(typical)
            },
            Ending::CutShort {
                stated,
                output_seen,
            } => {
                let so_far = stated
                    .filter(|usage| usage.input > 0)
                    .unwrap_or(self.likely_input(typical));
                let output =
                    self.bounded(self.abandoned_output(output_seen, hindsight), output_seen);
                Usage {
                    output: output.max(so_far.output),
                    stated_nano_usd: None,
                    ..so_far
                }
            }
        };
        self.as_asked(usage)
    }

    /// Adds what the request asked for, where the usage does not say.
    pub(super) fn as_asked(&self, usage: Usage) -> Usage {
        Usage {
            tier: usage.tier.or(self.most.tier),
            web_searches: usage.web_searches.max(self.most.web_searches),
            ..usage
        }
    }

    fn likely_input(&self, typical: &Typical) -> Usage {
        let tokens = match self.rough_input() {
            Some(rough) => (f64::from(rough) * typical.input_scale()) as u32,
            None if self.is_open_ended => self.estimate.input.max(typical.open_ended_input()),
            None => self.estimate.input,
        };
        typical.with_cache(tokens)
    }

    /// The output to charge an unfinished attempt for: at least what its target could have written unseen in the time
    /// that it ran. A provider stops a stream when it is closed, but may write all of a whole answer.
    fn abandoned_output(&self, seen: u32, hindsight: &Hindsight) -> u32 {
        let Hindsight {
            ran,
            of_target,
            usual_output,
        } = hindsight;
        let typical = &of_target.typical;
        let seconds = ran.as_secs_f64().round();
        let written_at = |speed: f64| (seconds * speed * f64::from(self.billing.answers)) as u32;
        if !self.is_stream && seen == 0 {
            // One that broke at once is unlikely to be written at all.
            let if_unknown = if seconds > 0.0 {
                self.unseen.output
            } else {
                typical.output()
            };
            return usual_output
                .unwrap_or(if_unknown)
                .max(written_at(of_target.speed()));
        }
        let likely = match seen {
            0 => {
                (f64::from(typical.output()) * typical.hidden_share().unwrap_or(0.0)).round() as u32
            }
            _ => typical.output_behind(seen),
        };
        likely.max(written_at(of_target.hidden_speed()))
    }

    fn bounded(&self, output: u32, seen: u32) -> u32 {
        output.min(self.most.output.max(seen))
    }
}

fn at_dearest(input: u32, output: u32, billing: Billing) -> Usage {
    let written = |lifetime| {
        if billing.cache_writes >= lifetime {
            input
        } else {
            0
        }
    };
    Usage {
        cache_write: written(CacheWrites::Brief),
        hour_cache_write: written(CacheWrites::Hour),
        long_cache_write: written(CacheWrites::Long),
        web_searches: billing.always_searches.into(),
        tier: Some(billing.tier).filter(|&tier| tier > Tier::Standard),
        ..Usage::new(input, output)
    }
}
