//! What usage comes to in an account.

use super::list::Listing;
use super::own::OwnPrice;
use crate::types::price::Price;
use crate::types::usage::Usage;

/// Money is counted in whole billionths, so that sums are exact.
pub(crate) const BILLION: f64 = 1e9;
/// Stores count in signed integers, and this leaves them room to add.
const MAX_AMOUNT: u64 = 1 << 60;

#[derive(Clone)]
#[expect(
    clippy::large_enum_variant,
    reason = "a box would be allocated for each attempt"
)]
pub(crate) enum Tariff {
    Tokens,
    Money(Pricing),
}

/// All that prices one target in one currency.
#[derive(Clone)]
pub(crate) struct Pricing {
    pub own: Option<Price>,
    pub listing: Listing,
    /// If so, the list's figures and the cost that a provider states can be taken as they are.
    pub is_in_dollars: bool,
}

impl Tariff {
    /// In tokens, or in billionths of the currency. `None` if the target has no price.
    pub(crate) fn amount(&self, usage: Usage) -> Option<u64> {
        let amount = match self {
            Self::Tokens => usage.total(),
            Self::Money(pricing) => pricing.billionths(usage)?,
        };
        Some(amount.min(MAX_AMOUNT))
    }
}

impl Pricing {
    /// In whole units of the currency, rounded as an account rounds it.
    pub(crate) fn cost(&self, usage: Usage) -> Option<f64> {
        Some(self.billionths(usage)? as f64 / BILLION)
    }

    fn billionths(&self, usage: Usage) -> Option<u64> {
        if let Some(stated) = usage.stated_nano_usd.filter(|_| self.is_in_dollars) {
            return Some(stated);
        }
        let cost = match &self.own {
            Some(price) if price.is_valid() => {
                let own = OwnPrice {
                    price,
                    listing: &self.listing,
                    is_in_dollars: self.is_in_dollars,
                };
                own.cost(usage)
            }
            None if self.is_in_dollars => self.listing.dollars(usage)?,
            _ => return None,
        };
        // A list may have a fee for each request, which one that was turned away does not pay.
        let is_unused = usage == Usage::default();
        Some(if is_unused {
            0
        } else {
            (cost * BILLION).round() as u64
        })
    }
}
