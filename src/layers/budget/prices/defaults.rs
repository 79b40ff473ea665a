//! What is charged where neither a price nor a list says. Each figure is near the top of what large vendors ask.

use crate::types::usage::Tier;

// As multiples of the price of plain tokens.
pub(super) const CACHE_WRITE: f64 = 1.25;
pub(super) const HOUR_CACHE_WRITE: f64 = 2.0;
pub(super) const LONG_CACHE_WRITE: f64 = 2.5;
/// An advisor can be a vendor's dearest model, and the target its cheapest.
pub(super) const ADVISOR: f64 = 10.0;
pub(super) const AUDIO_INPUT: f64 = 16.0;
pub(super) const AUDIO_OUTPUT: f64 = 8.0;
pub(super) const IMAGE_OUTPUT: f64 = 12.0;

// For each one, in dollars or a currency like them.
pub(super) const WEB_SEARCH: f64 = 0.035;
pub(super) const FILE_SEARCH: f64 = 0.0025;
pub(super) const TOOL_IMAGE: f64 = 0.25;
pub(super) const AUDIO_SECOND: f64 = 0.0002;

/// A cheaper tier gets no discount, since the user's price may already be that tier's.
pub(super) fn of_tier(tier: Tier) -> f64 {
    match tier {
        Tier::Flex | Tier::Standard => 1.0,
        Tier::Priority => 2.0,
        Tier::Fastest => 6.0,
    }
}
