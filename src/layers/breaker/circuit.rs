//! The state machine behind model breakers and tool breakers. It does no I/O and reads no clock.
//!
//! It is the usual circuit breaker of three phases. A streak of failures opens it, and it then refuses
//! all calls for a period. After that it is half-open, and lets one probe through at a time. Enough
//! successful probes close it, and a failed one opens it again for twice as long.
//!
//! Calls to a model are slow, so results arrive long after their calls began. Each call therefore
//! carries a [`Ticket`], and a result from before the last change of phase is ignored.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::streak::Streaks;
use super::thresholds::{OpenPeriods, Thresholds};
use crate::call::event::CircuitState;
use crate::types::kind_defaults::Effect;
use crate::util::time::later;

/// A probe that has not ended by then no longer keeps others from probing.
const PROBE_LEASE: Duration = Duration::from_secs(30);
/// Under heavy traffic, a probe goes after this many diverted calls rather than after the whole period.
const DIVERTED_PER_PROBE: u32 = 100;
/// A bad key or an empty account is clearer evidence than an outage, so fewer failures open the circuit.
const DENIALS_TO_SET_ASIDE: u32 = 3;
/// If calls have just been succeeding, a few denials may be the requests' own fault, so it takes more.
const DENIALS_AFTER_SUCCESS: u32 = 5;
const SET_ASIDE_FOR: OpenPeriods = OpenPeriods {
    shortest: Duration::from_secs(30),
    longest: Duration::from_secs(300),
};

/// A circuit's state and counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CircuitStatus {
    /// Closed, open or half-open.
    pub state: CircuitState,
    /// Failures since the last success.
    pub failure_streak: u32,
    /// Successes since the last failure.
    pub success_streak: u32,
    /// The longest failure streak so far.
    pub longest_streak: u32,
    /// How often it has gone from closed to open.
    pub trips: u32,
    /// While open, the longest that it can be until the next probe.
    pub retry_in: Option<Duration>,
}

/// Leave to make one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    /// The call's place in the order of starting.
    pub(super) serial: u64,
    epoch: u32,
    /// It passed an open circuit, because it is unlike the requests that failed.
    is_unsuspected: bool,
}

/// How badly a call needs this target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Ordinary,
    /// The call's other targets are down too. It may probe after the shortest period, even while another
    /// probe is out.
    LastResort,
    /// It has no other, and may probe as soon as that.
    SoleTarget,
}

/// A circuit's refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Denied {
    /// `None` while a probe is under way.
    pub next_probe_in: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    #[default]
    Closed,
    Open {
        until: Instant,
    },
    HalfOpen {
        probe: Option<Probe>,
    },
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    serial: u64,
    expires: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct Circuit {
    phase: Phase,
    /// Counts the times that the circuit has opened or closed.
    epoch: u32,
    last_serial: u64,
    last_probe: u64,
    streaks: Streaks,
    /// Failures in a row that set a target aside.
    denials: u32,
    /// Calls that have come since the last probe.
    diverted: u32,
    last_open_period: Duration,
    /// The least time between probes. Heavy traffic or a call with no other target can bring a probe forward
    /// to this.
    shortest_period: Duration,
    earliest_probe: Option<Instant>,
    /// The serials of the probes that have passed since it last opened.
    passed: Vec<u64>,
    /// Whether a call has succeeded since it last opened.
    has_succeeded: bool,
    counts: CircuitStatus,
}

impl Circuit {
    /// Lets a call through, as the probe if the circuit is not closed. A closed circuit never asks `now`.
    pub(crate) fn admit(
        &mut self,
        need: Need,
        now: impl FnOnce() -> Instant,
    ) -> Result<Ticket, Denied> {
        if self.state() == CircuitState::Closed {
            return Ok(self.next_ticket());
        }
        let now = now();
        self.diverted = self.diverted.saturating_add(1);
        self.check(need, now)?;

        let ticket = self.next_ticket();
        let probe = Probe {
            serial: ticket.serial,
            expires: later(now, PROBE_LEASE),
        };
        self.phase = Phase::HalfOpen { probe: Some(probe) };
        self.last_probe = ticket.serial;
        self.earliest_probe = Some(later(now, self.shortest_period));
        self.diverted = 0;
        Ok(ticket)
    }

    /// Lets through a call that is unlike those that failed. Its success closes the circuit.
    pub(super) fn admit_unsuspected(&mut self) -> Ticket {
        Ticket {
            is_unsuspected: true,
            ..self.next_ticket()
        }
    }

    fn next_ticket(&mut self) -> Ticket {
        self.last_serial += 1;
        self.ticket(self.last_serial)
    }

    fn ticket(&self, serial: u64) -> Ticket {
        Ticket {
            serial,
            epoch: self.epoch,
            is_unsuspected: false,
        }
    }

    /// Whether a call would be admitted.
    pub(crate) fn check(&self, need: Need, now: Instant) -> Result<(), Denied> {
        let is_last_resort = need != Need::Ordinary;
        let earliest = self.earliest_probe.unwrap_or(now);
        match self.phase {
            Phase::Open { until } => {
                let is_busy = self.diverted >= DIVERTED_PER_PROBE && now >= earliest;
                let due = if is_last_resort || is_busy {
                    earliest.min(until)
                } else {
                    until
                };
                if now < due {
                    return Err(Denied {
                        next_probe_in: Some(due - now),
                    });
                }
            }
            Phase::HalfOpen { probe: Some(probe) } => {
                let due = if is_last_resort {
                    earliest.min(probe.expires)
                } else {
                    probe.expires
                };
                if now < due {
                    return Err(Denied {
                        next_probe_in: None,
                    });
                }
            }
            Phase::Closed | Phase::HalfOpen { probe: None } => {}
        }
        Ok(())
    }

    /// False if the circuit has opened or closed since the ticket was given.
    pub(crate) fn is_current(&self, ticket: Ticket) -> bool {
        ticket.epoch == self.epoch
    }

    /// A ticket for a result that arrives without one: the probe's, if a probe is out.
    pub(crate) fn claim(&mut self, now: Instant) -> Option<Ticket> {
        match self.phase {
            Phase::HalfOpen { probe: Some(probe) } => Some(self.ticket(probe.serial)),
            _ => self.admit(Need::Ordinary, || now).ok(),
        }
    }

    pub(crate) fn succeed(&mut self, ticket: Ticket, thresholds: &Thresholds) {
        if !self.is_current(ticket) {
            return;
        }
        self.counts.failure_streak = 0;
        self.counts.success_streak = self.counts.success_streak.saturating_add(1);
        self.denials = 0;
        self.streaks.succeed(ticket.serial);
        self.has_succeeded = true;
        self.pass_probe(ticket, thresholds);
    }

    /// Counts a probe towards closing, once.
    pub(super) fn pass_probe(&mut self, ticket: Ticket, thresholds: &Thresholds) {
        let counts = self.state() != CircuitState::Closed && self.is_current(ticket);
        if !counts || self.passed.contains(&ticket.serial) {
            return;
        }
        self.end_probe(ticket);
        self.passed.push(ticket.serial);
        if ticket.is_unsuspected || self.passed.len() >= thresholds.successes as usize {
            self.enter(Phase::Closed);
        }
    }

    pub(crate) fn fail(
        &mut self,
        ticket: Ticket,
        effect: Effect,
        thresholds: &Thresholds,
        now: Instant,
    ) {
        if !self.is_current(ticket) {
            return;
        }
        let (trips, periods) = match effect {
            Effect::None => {
                self.streaks.skip(ticket.serial);
                self.end_probe(ticket);
                return;
            }
            Effect::Failure => (
                self.streaks.fail(ticket.serial, thresholds),
                thresholds.open_for,
            ),
            Effect::SetAside => {
                self.streaks.skip(ticket.serial);
                self.denials += 1;
                let needed = if self.has_succeeded {
                    DENIALS_AFTER_SUCCESS
                } else {
                    DENIALS_TO_SET_ASIDE
                };
                (self.denials >= needed, SET_ASIDE_FOR)
            }
        };
        self.count_failure();
        // If a later probe has already ended, this one's result is out of date and is ignored.
        if ticket.is_unsuspected || ticket.serial < self.last_probe {
            return;
        }

        let was_probe = self.state() != CircuitState::Closed;
        if was_probe {
            let doubled = self.last_open_period.saturating_mul(2).min(periods.longest);
            self.open(now, doubled.max(periods.shortest), periods.shortest);
        } else if trips {
            self.open(now, periods.shortest, periods.shortest);
        }
    }

    /// Opens until the reset that a provider has stated, though never for longer than any other denial.
    pub(super) fn set_aside_until_reset(&mut self, ticket: Ticket, reset: Duration, now: Instant) {
        if self.is_current(ticket) {
            self.count_failure();
            let period = reset.min(SET_ASIDE_FOR.longest);
            self.open(now, period, period);
        }
    }

    fn count_failure(&mut self) {
        self.counts.success_streak = 0;
        self.counts.failure_streak = self.counts.failure_streak.saturating_add(1);
        self.counts.longest_streak = self.counts.longest_streak.max(self.counts.failure_streak);
    }

    /// Opens on another process's word, unless this one is already probing.
    pub(crate) fn adopt(&mut self, now: Instant, period: Duration, thresholds: &Thresholds) {
        if self.state() != CircuitState::HalfOpen {
            self.open(now, period, thresholds.open_for.shortest);
        }
    }

    fn open(&mut self, now: Instant, period: Duration, shortest: Duration) {
        if self.state() == CircuitState::Closed {
            self.counts.trips = self.counts.trips.saturating_add(1);
            self.diverted = 0;
        }
        self.last_open_period = period;
        self.shortest_period = shortest;
        self.earliest_probe = Some(later(now, shortest));
        self.has_succeeded = false;
        self.enter(Phase::Open {
            until: later(now, period),
        });
    }

    /// Frees the probe's place, if this ticket has it.
    fn end_probe(&mut self, ticket: Ticket) {
        if let Phase::HalfOpen { probe } = &mut self.phase {
            probe.take_if(|probe| probe.serial == ticket.serial);
        }
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.epoch = self.epoch.wrapping_add(1);
        self.denials = 0;
        self.passed.clear();
        self.streaks.restart();
    }

    /// Closes the circuit and clears its counts. Calls in flight find their tickets out of date.
    pub(crate) fn reset(&mut self) {
        *self = Self {
            epoch: self.epoch.wrapping_add(1),
            last_serial: self.last_serial,
            ..Self::default()
        };
    }

    pub(crate) fn state(&self) -> CircuitState {
        match self.phase {
            Phase::Closed => CircuitState::Closed,
            Phase::Open { .. } => CircuitState::Open,
            Phase::HalfOpen { .. } => CircuitState::HalfOpen,
        }
    }

    pub(crate) fn status(&self, now: Instant) -> CircuitStatus {
        let retry_in = self
            .check(Need::Ordinary, now)
            .err()
            .and_then(|shut| shut.next_probe_in);
        let state = match self.state() {
            // Its period is over, though no call has come to probe.
            CircuitState::Open if retry_in.is_none() => CircuitState::HalfOpen,
            state => state,
        };
        CircuitStatus {
            state,
            retry_in,
            ..self.counts
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const THRESHOLDS: Thresholds = Thresholds::DEFAULT;

    fn fail(circuit: &mut Circuit, effect: Effect, now: Instant) {
        let ticket = circuit.admit(Need::Ordinary, || now).unwrap();
        circuit.fail(ticket, effect, &THRESHOLDS, now);
    }

    fn opened(now: Instant) -> Circuit {
        let mut circuit = Circuit::default();
        (0..5).for_each(|_| fail(&mut circuit, Effect::Failure, now));
        circuit
    }

    #[test]
    fn a_failed_probe_doubles_the_open_period() {
        let start = Instant::now();
        let mut circuit = opened(start);
        assert_eq!(
            circuit.check(Need::Ordinary, start),
            Err(Denied {
                next_probe_in: Some(SECOND)
            })
        );
        fail(&mut circuit, Effect::Failure, start + SECOND);
        assert_eq!(circuit.status(start + SECOND).retry_in, Some(2 * SECOND));
    }

    #[test]
    fn probes_go_one_at_a_time_until_two_have_succeeded() {
        let start = Instant::now();
        let mut circuit = opened(start);
        for state in [CircuitState::HalfOpen, CircuitState::Closed] {
            let probe = circuit.admit(Need::Ordinary, || start + SECOND).unwrap();
            assert_eq!(
                circuit.check(Need::Ordinary, start + SECOND),
                Err(Denied {
                    next_probe_in: None
                })
            );
            assert_eq!(
                circuit.check(Need::Ordinary, start + SECOND + PROBE_LEASE),
                Ok(())
            );
            circuit.succeed(probe, &THRESHOLDS);
            assert_eq!(circuit.state(), state);
        }
    }

    #[test]
    fn three_denials_set_it_aside_and_an_older_success_changes_nothing() {
        let now = Instant::now();
        let mut circuit = Circuit::default();
        let slow = circuit.admit(Need::Ordinary, || now).unwrap();
        (0..3).for_each(|_| fail(&mut circuit, Effect::SetAside, now));
        circuit.succeed(slow, &THRESHOLDS);
        assert_eq!(circuit.status(now).retry_in, Some(30 * SECOND));
    }
}
