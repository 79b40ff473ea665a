//! Learns whether retries help: a moving average, for each kind, of how often the next try succeeds.

use std::collections::BTreeMap;

use crate::types::kind::Kind;

/// Below this chance of recovering, a retry is not worth making while another target is usable.
const HOPELESS: f64 = 0.05;
const FIRST_GUESS: f64 = 0.5;
const LEARNING_RATE: f64 = 0.05;
/// The share of hopeless retries that are made all the same, to notice when they help again.
const EXPLORATION: f64 = 0.1;

#[derive(Default)]
pub(super) struct RecoveryRates(BTreeMap<Kind, f64>);

impl RecoveryRates {
    /// Notes whether the retry that followed a failure of this kind succeeded.
    pub(super) fn record(&mut self, kind: Kind, recovered: bool) {
        let chance = self.0.entry(kind).or_insert(FIRST_GUESS);
        *chance += LEARNING_RATE * (f64::from(recovered) - *chance);
    }

    /// `random` is from 0 to 1.
    pub(super) fn is_hopeless(&self, kind: Kind, random: f64) -> bool {
        let explores = random < EXPLORATION;
        !explores && self.0.get(&kind).is_some_and(|&chance| chance < HOPELESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hope_is_lost_slowly_for_one_kind_and_regained_quickly() {
        let mut rates = RecoveryRates::default();
        (0..50).for_each(|_| rates.record(Kind::Timeout, false));
        assert!(rates.is_hopeless(Kind::Timeout, 0.5));
        assert!(!rates.is_hopeless(Kind::Timeout, 0.05) && !rates.is_hopeless(Kind::Network, 0.5));
        rates.record(Kind::Timeout, true);
        assert!(!rates.is_hopeless(Kind::Timeout, 0.5));
    }
}
