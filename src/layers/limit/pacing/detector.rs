//! Tells a provider that is full from one that throttles calls at random.
//!
//! This is Page's CUSUM test. Each verdict adds to a score the logarithm of how much likelier it is
//! from a full provider than from one with the usual share of strays. The score never falls below zero,
//! and the provider is full when it passes a threshold.
//!
//! There are two scores. One looks for a provider that throttles most calls, and the other for one that
//! is only just overrun (`each_shape_of_limit_is_found`).
//! With no strays it takes two or three 429s close together, and where one call in
//! five is a stray it takes five in a row.

/// The share of calls that a full provider throttles. The next constant is what a slightly overrun provider
/// adds to its usual share of stray 429s.
const SHARE_WHEN_FULL: f64 = 0.7;
const EXTRA_WHEN_OVERRUN: f64 = 0.12;
/// Strays pass this at about one call in 2,000.
const THRESHOLD: f64 = 6.0;

/// The share of strays is believed within these bounds, and averaged over this many calls.
const FEWEST_STRAYS: f64 = 0.005;
const MOST_STRAYS: f64 = 0.35;
const WINDOW: f64 = 400.0;
/// The first guess counts as if a tenth of them had shown it.
const FIRST_GUESS: f64 = 0.02;

#[derive(Debug)]
pub(super) struct Detector {
    scores: [f64; 2],
    stray_share: f64,
    calls_seen: f64,
}

impl Default for Detector {
    fn default() -> Self {
        Self {
            scores: [0.0; 2],
            stray_share: FIRST_GUESS,
            calls_seen: WINDOW / 10.0,
        }
    }
}

impl Detector {
    pub(super) fn accepted(&mut self) {
        if self.scores != [0.0; 2] {
            self.scores = self.scores_with(|share| ((1.0 - share) / (1.0 - self.strays())).ln());
        }
    }

    /// Says whether the provider is now taken to be full.
    pub(super) fn throttled(&mut self) -> bool {
        let is_full = self.would_be_full_after(1);
        self.scores = if is_full {
            [0.0; 2]
        } else {
            self.scores_after_throttles(1)
        };
        is_full
    }

    /// Learns the share of strays from a call for which there should have been room.
    pub(super) fn sample(&mut self, was_throttled: bool) {
        self.calls_seen = (self.calls_seen + 1.0).min(WINDOW);
        self.stray_share += (f64::from(was_throttled) - self.stray_share) / self.calls_seen;
    }

    pub(super) fn would_be_full_after(&self, throttles: u64) -> bool {
        throttles > 0
            && self
                .scores_after_throttles(throttles)
                .iter()
                .any(|&score| score >= THRESHOLD)
    }

    pub(super) fn knows_of_strays(&self) -> bool {
        self.stray_share > FIRST_GUESS
    }

    /// Whether no recent 429 is still unexplained.
    pub(super) fn is_calm(&self) -> bool {
        let [if_full, _] = self.scores;
        if_full == 0.0
    }

    fn scores_after_throttles(&self, throttles: u64) -> [f64; 2] {
        self.scores_with(|share| throttles as f64 * (share / self.strays()).ln())
    }

    /// `weight` gives what to add, from the share of 429s that a score looks for.
    fn scores_with(&self, weight: impl Fn(f64) -> f64) -> [f64; 2] {
        let shares = [SHARE_WHEN_FULL, self.strays() + EXTRA_WHEN_OVERRUN];
        std::array::from_fn(|index| (self.scores[index] + weight(shares[index])).max(0.0))
    }

    fn strays(&self) -> f64 {
        self.stray_share.clamp(FEWEST_STRAYS, MOST_STRAYS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn used_to_strays(one_in: u32) -> Detector {
        let mut detector = Detector::default();
        (0..1_000).for_each(|call| detector.sample(call % one_in == 0));
        detector
    }

    #[test]
    fn strays_lengthen_the_run_of_429s_that_it_takes() {
        for (one_in, run) in [(1_000, 2), (5, 5)] {
            let mut detector = used_to_strays(one_in);
            assert_eq!((1..).find(|_| detector.throttled()), Some(run));
        }
    }

    #[test]
    fn one_429_in_ten_is_too_many_only_where_there_are_no_strays() {
        for (one_in, throttles) in [(1_000, Some(3)), (10, None)] {
            let mut detector = used_to_strays(one_in);
            let is_full = |_: &u32| {
                (0..9).for_each(|_| detector.accepted());
                detector.throttled()
            };
            assert_eq!((1..100).find(is_full), throttles);
        }
    }
}
