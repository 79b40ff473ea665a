//! How long a target's recent answers took to begin.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// The tail is taken over this many answers. With no answer for this long, all are forgotten.
const WINDOW: usize = 400;
pub(crate) const MEMORY: Duration = Duration::from_secs(30 * 60);
/// The median follows changes sooner. It is taken over this many answers, as far as they are this recent.
const MEDIAN_WINDOW: usize = 50;
const MEDIAN_MEMORY: Duration = Duration::from_secs(5 * 60);
/// The figures are worked out again after this time, or once a quarter of the answers are new.
const BATCH_TIME: Duration = Duration::from_secs(1);

/// A figure that rests on only this many answers may well be half of the true one.
const FEW_ANSWERS: f64 = 4.0;

/// What a target usually takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Usual {
    /// How many answers the figures rest on.
    pub answers: usize,
    pub median: Duration,
    pub p95: Duration,
    pub p99: Duration,
}

impl Usual {
    /// Adds a safety margin to a latency figure. The fewer answers the figure rests on, the larger the
    /// margin.
    pub(crate) fn with_margin(&self, figure: Duration) -> Duration {
        figure.mul_f64(1.0 + FEW_ANSWERS / self.answers as f64)
    }

    /// The time in which it nearly always answers.
    pub(crate) fn nearly_always(&self) -> Duration {
        self.with_margin(self.p95 * 5 / 4)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Latencies {
    /// When each answer came, and what it took.
    recent: VecDeque<(Instant, Duration)>,
    /// The figures, and when they were worked out.
    usual: Option<(Usual, Instant)>,
    added_since: usize,
}

impl Latencies {
    pub(crate) fn usual(&self, now: Instant) -> Option<Usual> {
        let (usual, as_of) = self.usual?;
        (now < as_of + MEMORY).then_some(usual)
    }

    pub(crate) fn add(&mut self, latency: Duration, now: Instant) {
        if self.usual(now).is_none() {
            self.recent.clear();
        } else if self.recent.len() == WINDOW {
            self.recent.pop_front();
        }
        self.recent.push_back((now, latency));
        self.added_since += 1;

        let is_fresh = self
            .usual
            .is_some_and(|(_, as_of)| now < as_of + BATCH_TIME);
        if !is_fresh || self.added_since * 4 >= self.recent.len() {
            self.usual = Some((self.summarise(now), now));
            self.added_since = 0;
        }
    }

    fn summarise(&self, now: Instant) -> Usual {
        let mut newest_first: Vec<Duration> =
            self.recent.iter().rev().map(|(_, took)| *took).collect();
        let latest = self.recent.iter().rev().take(MEDIAN_WINDOW);
        let for_median = latest.filter(|(at, _)| now < *at + MEDIAN_MEMORY).count();
        let median = percentile(&mut newest_first[..for_median], 50);
        Usual {
            answers: newest_first.len(),
            median,
            p95: percentile(&mut newest_first, 95),
            p99: percentile(&mut newest_first, 99),
        }
    }
}

/// `values` must not be empty, and are left in another order.
fn percentile(values: &mut [Duration], percent: usize) -> Duration {
    let (_, value, _) = values.select_nth_unstable(values.len() * percent / 100);
    *value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_answers_leave_the_median_first_and_then_the_tail() {
        let now = Instant::now();
        let mut latencies = Latencies::default();
        (0..20).for_each(|_| latencies.add(Duration::from_secs(9), now));
        (1..400).for_each(|millis| latencies.add(Duration::from_millis(millis), now));
        let now = now + BATCH_TIME;
        latencies.add(Duration::from_millis(400), now);
        let usual = latencies.usual(now).unwrap();
        let figures = [usual.median, usual.p95, usual.p99];
        assert_eq!(figures.map(|time| time.as_millis()), [376, 381, 397]);

        latencies.add(Duration::ZERO, now + MEDIAN_MEMORY);
        let usual = latencies.usual(now + MEMORY).unwrap();
        assert_eq!((usual.median, usual.p95.as_millis()), (Duration::ZERO, 381));
        assert_eq!(latencies.usual(now + 2 * MEMORY), None);
    }
}
