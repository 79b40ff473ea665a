//! When a circuit opens and closes.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Thresholds {
    /// The streak of failures that opens the circuit.
    pub failures: u32,
    /// Whether scattered errors lengthen that streak.
    pub is_adaptive: bool,
    /// The successful probes that close it.
    pub successes: u32,
    pub open_for: OpenPeriods,
}

/// A circuit is first open for the shortest period. Each failed probe doubles that, up to the longest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OpenPeriods {
    pub shortest: Duration,
    pub longest: Duration,
}

impl Thresholds {
    pub(crate) const DEFAULT: Self = Self {
        failures: 5,
        is_adaptive: true,
        successes: 2,
        open_for: OpenPeriods {
            shortest: Duration::from_secs(1),
            longest: Duration::from_secs(30),
        },
    };

    /// An exact streak, and an open period that never grows.
    pub(crate) const fn fixed(failures: u32, open_for: Duration, successes: u32) -> Self {
        Self {
            failures,
            is_adaptive: false,
            successes,
            open_for: OpenPeriods {
                shortest: open_for,
                longest: open_for,
            },
        }
    }
}
