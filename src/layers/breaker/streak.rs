//! Finds streaks of failures in the order in which calls started.
//!
//! Errors return far sooner than answers, so in the order of completion a healthy target under load
//! would show long streaks too. Here each call has a serial number, and results are joined into *runs*
//! of consecutive serials. A call that is still in flight leaves a gap, which keeps the runs on its two
//! sides apart until its own result closes it.
//!
//! A target that fails one call in five fails five in a row now and then. So a run opens the circuit
//! only if the error rate from before it makes a run of its length very unlikely.

use super::thresholds::Thresholds;

/// Failures that are not yet joined up are tracked in at most this many runs.
const MAX_RUNS: usize = 256;
/// The error rate is averaged over about this many calls.
const WINDOW: f64 = 50.0;
/// A run opens the circuit if chance would give it less often than this.
const UNLIKELY: f64 = 1e-8;
/// A higher rate counts as this, so that even a very bad target's circuit can open.
const MAX_ERROR_RATE: f64 = 0.7;

/// Calls with consecutive serials, none of which succeeded.
#[derive(Clone, Copy, Debug)]
struct Run {
    first: u64,
    last: u64,
    failures: u32,
    /// The error rate before the run began. The run is judged against this, since its own failures would make
    /// it look normal.
    rate_before: f64,
}

impl Run {
    fn joined(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            failures: self.failures.saturating_add(other.failures),
            rate_before: self.rate_before.min(other.rate_before),
        }
    }

    fn is_outage(&self, thresholds: &Thresholds) -> bool {
        let by_chance = self
            .rate_before
            .min(MAX_ERROR_RATE)
            .powf(self.failures.into());
        self.failures >= thresholds.failures && (!thresholds.is_adaptive || by_chance < UNLIKELY)
    }
}

#[derive(Debug, Default)]
pub(super) struct Streaks {
    runs: Vec<Run>,
    last_success: u64,
    /// A moving average of the share of calls that fail, as it stood at the call `rate_serial`.
    rate: f64,
    rate_serial: u64,
}

impl Streaks {
    /// Notes a success. It ends any streak of calls that started before it, since the target was working
    /// after them.
    pub(super) fn succeed(&mut self, serial: u64) {
        self.last_success = self.last_success.max(serial);
        self.runs.retain(|run| run.first > serial);
    }

    /// A call that says nothing of the target's health neither ends a streak nor adds to it.
    pub(super) fn skip(&mut self, serial: u64) {
        self.add_to_run(serial, 0);
    }

    /// Whether this failure completes a streak that opens the circuit.
    pub(super) fn fail(&mut self, serial: u64, thresholds: &Thresholds) -> bool {
        let run = self.add_to_run(serial, 1);
        self.rate = self.rate_at(serial) + 1.0 / WINDOW;
        self.rate_serial = self.rate_serial.max(serial);
        run.is_some_and(|run| run.is_outage(thresholds))
    }

    /// Forgets the streaks, and what they added to the error rate.
    pub(super) fn restart(&mut self) {
        for run in self.runs.drain(..) {
            self.rate = self.rate.min(run.rate_before);
        }
    }

    /// The average decays with every call, so that a success need not touch it.
    fn rate_at(&self, serial: u64) -> f64 {
        let calls_since = serial.saturating_sub(self.rate_serial);
        self.rate * (1.0 - 1.0 / WINDOW).powf(calls_since as f64)
    }

    /// The run that the call is now part of. `None` if a later call has succeeded.
    fn add_to_run(&mut self, serial: u64, failures: u32) -> Option<Run> {
        if serial < self.last_success {
            return None;
        }
        let alone = Run {
            first: serial,
            last: serial,
            failures,
            rate_before: self.rate_at(serial),
        };
        let neighbours = self
            .runs
            .extract_if(.., |run| run.last + 1 == serial || run.first == serial + 1);
        let run = neighbours.fold(alone, Run::joined);
        if self.runs.len() == MAX_RUNS {
            self.runs.remove(0);
        }
        self.runs.push(run);
        Some(run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THRESHOLDS: Thresholds = Thresholds::DEFAULT;

    #[test]
    fn a_call_in_flight_keeps_two_runs_apart_until_it_fails_too() {
        let mut streaks = Streaks::default();
        assert!(
            ![1, 2, 3, 5, 6, 7]
                .iter()
                .any(|&serial| streaks.fail(serial, &THRESHOLDS))
        );
        assert!(streaks.fail(4, &THRESHOLDS));
    }

    #[test]
    fn scattered_errors_lengthen_the_streak_that_it_takes() {
        let mut streaks = Streaks::default();
        for serial in (1..500).step_by(5) {
            assert!(!streaks.fail(serial, &THRESHOLDS));
            streaks.succeed(serial + 4);
        }
        let length = (501..)
            .position(|serial| streaks.fail(serial, &THRESHOLDS))
            .unwrap()
            + 1;
        assert_eq!(length, 12);
    }
}
