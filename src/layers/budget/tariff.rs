//! What usage comes to in an account.

use crate::types::price::Price;
use crate::types::usage::Usage;

/// Money is counted in whole billionths, so that sums are exact.
pub(super) const BILLION: f64 = 1e9;
/// Stores count in signed integers, and this leaves them room to add.
const MAX_AMOUNT: u64 = 1 << 61;

#[derive(Clone, Copy, Debug)]
pub(super) enum Tariff {
    Tokens,
    Prices(Price),
    /// What the provider states in US dollars, or else these prices.
    Dollars(Price),
}

impl Tariff {
    pub(super) fn is_money(&self) -> bool {
        !matches!(self, Self::Tokens)
    }

    /// In tokens, or in billionths of the currency.
    pub(super) fn amount(self, usage: Usage) -> u64 {
        let amount = match (self, usage.stated_nano_usd) {
            (Self::Tokens, _) => usage.total(),
            (Self::Dollars(_), Some(stated)) => stated,
            (Self::Dollars(price) | Self::Prices(price), _) => billionths(usage, price),
        };
        amount.min(MAX_AMOUNT)
    }

    /// In whole units of the currency, rounded as an account rounds it.
    pub(super) fn cost(self, usage: Usage) -> f64 {
        self.amount(usage) as f64 / BILLION
    }
}

fn billionths(usage: Usage, price: Price) -> u64 {
    let plain_input = usage.uncached_input().saturating_sub(usage.advisor_input);
    let brief_writes = usage.cache_write.saturating_sub(usage.hour_cache_write);
    let own_output = usage.output.saturating_sub(usage.advisor_output);
    let parts = [
        (plain_input, price.input),
        (usage.cached_input, price.cached_input),
        (brief_writes, price.cache_write),
        (usage.hour_cache_write, price.hour_cache_write),
        (own_output, price.output),
        (usage.advisor_input, price.advisor_input),
        (usage.advisor_output, price.advisor_output),
    ];
    let per_million: f64 = parts
        .iter()
        .map(|&(tokens, price)| f64::from(tokens) * price)
        .sum();
    (per_million * (BILLION / 1e6)).round() as u64
}
