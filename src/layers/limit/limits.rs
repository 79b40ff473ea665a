use crate::types::bucket::Rate;
use crate::types::quota::{RESOURCES, Resource};

/// Providers limit by the second, the minute, the hour and the day.
const MAX_WINDOWS: usize = 4;

/// Ceilings for one target. All are reserved together, and what the provider reports can lower them.
///
/// Rates over different periods all hold, and a rate over the same period replaces the earlier one. A
/// fifth period on one resource is merged with the fourth, into the lower speed and the lower burst.
///
/// ```
/// use llm_tower::limit::{Limits, Rate};
///
/// let limits = Limits::default().requests(Rate::per_minute(500)).requests(Rate::per_day(10_000)).concurrency(32);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// For each resource, its rates in the order given.
    pub(super) windows: [[Option<Rate>; RESOURCES]; MAX_WINDOWS],
    pub(super) concurrency: Option<u32>,
}

impl Limits {
    fn with(mut self, resource: Resource, rate: Rate) -> Self {
        let gives_way =
            |slot: &&mut Option<Rate>| slot.is_none_or(|known| known.has_period_of(rate));
        let mut slots = self
            .windows
            .iter_mut()
            .map(|rates| &mut rates[resource as usize]);
        if let Some(slot) = slots.find(gives_way) {
            *slot = Some(rate);
        } else if let Some(last) = &mut self.windows[MAX_WINDOWS - 1][resource as usize] {
            *last = Rate::refilling(
                last.burst.min(rate.burst),
                last.per_second.min(rate.per_second),
            );
        }
        self
    }

    pub(super) fn counts_tokens(&self) -> bool {
        let [_requests, tokens @ ..] = self.windows[0];
        tokens.iter().any(Option::is_some)
    }

    pub(super) fn has_long_window(&self) -> bool {
        self.windows
            .iter()
            .flatten()
            .flatten()
            .any(Rate::has_long_window)
    }

    /// Limits requests.
    #[must_use]
    pub fn requests(self, rate: Rate) -> Self {
        self.with(Resource::Requests, rate)
    }

    /// Limits input and output tokens together. The request's output cap is reserved, as OpenAI, Azure
    /// and Bedrock reserve it.
    #[must_use]
    pub fn tokens(self, rate: Rate) -> Self {
        self.with(Resource::Tokens, rate)
    }

    /// Limits input tokens, not counting those read from the provider's cache.
    #[must_use]
    pub fn input_tokens(self, rate: Rate) -> Self {
        self.with(Resource::InputTokens, rate)
    }

    /// Limits output tokens. The target's typical output is reserved rather than the cap, since
    /// Anthropic counts only what is generated.
    #[must_use]
    pub fn output_tokens(self, rate: Rate) -> Self {
        self.with(Resource::OutputTokens, rate)
    }

    /// Limits calls in flight. A stream counts until its last event.
    #[must_use]
    pub fn concurrency(self, calls: u32) -> Self {
        Self {
            concurrency: Some(calls),
            ..self
        }
    }
}
