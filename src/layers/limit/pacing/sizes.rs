//! Whether a provider's limit is on tokens, from the sizes of the requests that it throttles.
//!
//! A limit on requests, like a stray 429, hits requests of every size alike. A limit on tokens mostly
//! hits large ones. The pace then gives each request time in proportion to its size
//! (`long_prompts_take_more_of_the_pace`).

const USUAL_WINDOW: f64 = 200.0;
const THROTTLED_WINDOW: f64 = 10.0;
/// A request is large from this many times the usual size.
const LARGE: f64 = 1.25;
/// One throttled request counts as this large at most, so that it cannot decide alone.
const MOST_FROM_ONE: f64 = 3.0;

#[derive(Debug)]
pub(super) struct Sizes {
    usual_tokens: f64,
    calls_seen: f64,
    /// The average size of the requests that were lately throttled.
    throttled: f64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            usual_tokens: 0.0,
            calls_seen: 0.0,
            throttled: 1.0,
        }
    }
}

impl Sizes {
    /// Notes a request, and returns how many times the usual size it is.
    pub(super) fn measure(&mut self, tokens: f64, is_first_try: bool) -> f64 {
        if tokens <= 0.0 {
            return 1.0;
        }
        // Large requests are retried most, which must not make them usual.
        if is_first_try || self.calls_seen == 0.0 {
            self.calls_seen = (self.calls_seen + 1.0).min(USUAL_WINDOW);
            self.usual_tokens += (tokens - self.usual_tokens) / self.calls_seen;
        }
        tokens / self.usual_tokens
    }

    pub(super) fn throttled(&mut self, size: f64) {
        self.throttled += (size.min(MOST_FROM_ONE) - self.throttled) / THROTTLED_WINDOW;
    }

    pub(super) fn limit_is_on_tokens(&self) -> bool {
        is_large(self.throttled)
    }

    /// How many turns of the pace a request of this size takes.
    pub(super) fn turns(&self, size: f64) -> f64 {
        if self.limit_is_on_tokens() { size } else { 1.0 }
    }
}

pub(super) fn is_large(size: f64) -> bool {
    size >= LARGE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_sets_the_pace_only_while_large_requests_are_the_ones_throttled() {
        let mut sizes = Sizes::default();
        assert_eq!(
            [100.0, 300.0].map(|tokens| sizes.measure(tokens, true)),
            [1.0, 1.5]
        );
        assert_eq!(sizes.turns(3.0), 1.0);
        (0..3).for_each(|_| sizes.throttled(3.0));
        assert_eq!(sizes.turns(3.0), 3.0);
        (0..40).for_each(|_| sizes.throttled(1.0));
        assert_eq!(sizes.turns(3.0), 1.0);
    }
}
