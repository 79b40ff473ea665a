//! The circuits and streak of one agent's tools. It reads no clock.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::advice::Advice;
use super::report::{Blocked, Outcome, ToolReport};
use super::settings::Settings;
use crate::call::event::CircuitState;
use crate::layers::breaker::circuit::{Circuit, Need, Ticket};
use crate::types::kind_defaults::Effect;

/// Models invent tool names. Past this many, those with a closed circuit are forgotten.
const MAX_TOOLS: usize = 4_096;

#[derive(Default)]
pub(super) struct State {
    tools: BTreeMap<String, Breaker>,
    servers: BTreeMap<String, Breaker>,
    streak: u32,
    last: Option<(String, Outcome)>,
    /// The last tool that was asked for, run or not.
    asked: String,
    /// The streak holds a denial, or a failure of a tool that validates.
    is_guarded: bool,
    after_success: FailureRate,
    after_failure: FailureRate,
}

#[derive(Default)]
struct FailureRate {
    calls: u64,
    failures: u64,
}

impl FailureRate {
    fn add(&mut self, failed: bool) {
        self.calls += 1;
        self.failures += u64::from(failed);
    }

    fn share(&self) -> f64 {
        self.failures as f64 / self.calls as f64
    }
}

/// What an outcome says of a tool, or of its server.
#[derive(Clone, Copy)]
enum Signal {
    Works,
    Fails,
    Nothing,
}

/// For the tool, and then for its server.
fn signals(outcome: Option<Outcome>, has_server: bool) -> [Signal; 2] {
    match outcome {
        Some(Outcome::Success) => [Signal::Works, Signal::Works],
        Some(Outcome::Unreachable) if has_server => [Signal::Nothing, Signal::Fails],
        Some(Outcome::Unreachable | Outcome::TimedOut) => [Signal::Fails, Signal::Nothing],
        // An answer of any kind shows that the server is there.
        Some(Outcome::Failed) => [Signal::Fails, Signal::Works],
        Some(Outcome::BadArguments) => [Signal::Nothing, Signal::Works],
        Some(Outcome::Denied) | None => [Signal::Nothing, Signal::Nothing],
    }
}

#[derive(Default)]
struct Breaker {
    circuit: Circuit,
    cause: Option<Outcome>,
}

/// A call's tickets for its tool's circuit and its server's.
pub(super) type Tickets = [Option<Ticket>; 2];

impl State {
    /// The tool's breaker and its server's.
    fn breakers(&mut self, tool: &str, settings: &Settings) -> [Option<&mut Breaker>; 2] {
        if self.tools.len() >= MAX_TOOLS && !self.tools.contains_key(tool) {
            self.tools
                .retain(|_, breaker| breaker.circuit.state() != CircuitState::Closed);
        }
        let has_room = self.tools.len() < MAX_TOOLS || self.tools.contains_key(tool);
        let server = settings
            .tool(tool)
            .server
            .clone()
            .map(|server| self.servers.entry(server).or_default());
        [
            has_room.then(|| self.tools.entry(tool.to_owned()).or_default()),
            server,
        ]
    }

    fn check(&self, tool: &str, settings: &Settings, now: Instant) -> Result<(), Blocked> {
        let server = settings.tool(tool).server.as_ref();
        let breakers = [
            (server.and_then(|name| self.servers.get(name)), server),
            (self.tools.get(tool), None),
        ];
        breakers.into_iter().try_for_each(|(breaker, server)| {
            let Some(breaker) = breaker else {
                return Ok(());
            };
            let cause = breaker.cause.unwrap_or(Outcome::Failed);
            breaker
                .circuit
                .check(Need::Ordinary, now)
                .map_err(|shut| Blocked {
                    tool: tool.to_owned(),
                    server: server.cloned(),
                    cause,
                    retry_in: shut.next_probe_in,
                })
        })
    }

    /// A refusal lengthens the streak.
    pub(super) fn ask(
        &mut self,
        tool: &str,
        settings: &Settings,
        now: Instant,
    ) -> Result<(), Blocked> {
        self.check(tool, settings, now)
            .inspect_err(|_| self.lengthen(tool, settings))
    }

    pub(super) fn admit(
        &mut self,
        tool: &str,
        settings: &Settings,
        now: Instant,
    ) -> Result<Tickets, Blocked> {
        self.ask(tool, settings, now)?;
        let breakers = self.breakers(tool, settings);
        Ok(breakers.map(|breaker| breaker?.circuit.admit(Need::Ordinary, || now).ok()))
    }

    pub(super) fn claim(&mut self, tool: &str, settings: &Settings, now: Instant) -> Tickets {
        self.breakers(tool, settings)
            .map(|breaker| breaker?.circuit.claim(now))
    }

    /// `None` is a call that was dropped.
    pub(super) fn record(
        &mut self,
        tool: &str,
        tickets: Tickets,
        outcome: Option<Outcome>,
        settings: &Settings,
        now: Instant,
    ) {
        let signals = signals(outcome, settings.tool(tool).server.is_some());
        let breakers = self.breakers(tool, settings);
        for ((breaker, ticket), signal) in breakers.into_iter().zip(tickets).zip(signals) {
            let Some((breaker, ticket)) = breaker.zip(ticket) else {
                continue;
            };
            let thresholds = &settings.thresholds;
            match signal {
                Signal::Works => breaker.circuit.succeed(ticket, thresholds),
                Signal::Nothing => breaker.circuit.fail(ticket, Effect::None, thresholds, now),
                Signal::Fails => {
                    breaker
                        .circuit
                        .fail(ticket, Effect::Failure, thresholds, now);
                    breaker.cause = outcome;
                }
            }
        }
        if let Some(outcome) = outcome {
            self.count(tool, outcome, settings);
        }
    }

    /// Adds an outcome to the streak across all tools, and to the rates behind the cascade factor.
    fn count(&mut self, tool: &str, outcome: Outcome, settings: &Settings) {
        let failed = outcome != Outcome::Success;
        match self.last.replace((tool.to_owned(), outcome)) {
            Some((_, Outcome::Success)) => self.after_success.add(failed),
            Some(_) => self.after_failure.add(failed),
            None => {}
        }
        if failed {
            self.lengthen(tool, settings);
            self.is_guarded |= outcome == Outcome::Denied;
        } else {
            self.streak = 0;
            self.is_guarded = false;
        }
    }

    fn lengthen(&mut self, tool: &str, settings: &Settings) {
        self.streak = self.streak.saturating_add(1);
        self.is_guarded |= settings.tool(tool).validates;
        tool.clone_into(&mut self.asked);
    }

    pub(super) fn reset(&mut self, tool: &str, settings: &Settings) {
        self.breakers(tool, settings)
            .into_iter()
            .flatten()
            .for_each(|breaker| breaker.circuit.reset());
    }

    pub(super) fn reset_all(&mut self) {
        let mut tools = std::mem::take(&mut self.tools);
        let mut servers = std::mem::take(&mut self.servers);
        // The circuits stay, so that calls in flight find their tickets out of date.
        tools
            .values_mut()
            .chain(servers.values_mut())
            .for_each(|breaker| breaker.circuit.reset());
        *self = Self {
            tools,
            servers,
            ..Self::default()
        };
    }

    pub(super) fn advice(&self, settings: &Settings, now: Instant) -> Advice {
        let was_rejected = self.last.as_ref().is_some_and(|(tool, outcome)| {
            *outcome == Outcome::BadArguments && *tool == self.asked
        });
        let is_usable = |tool: &str| self.check(tool, settings, now).is_ok();
        settings.ladder.advise(
            self.streak,
            &self.asked,
            !self.is_guarded && !was_rejected,
            is_usable,
        )
    }

    pub(super) fn report(&self, settings: &Settings, now: Instant) -> ToolReport {
        let statuses = self
            .tools
            .iter()
            .map(|(name, breaker)| (name.clone(), breaker.circuit.status(now)));
        let troubled: BTreeMap<_, _> = statuses
            .filter(|(_, status)| status.longest_streak > 0)
            .collect();
        let has_tripped = |name: &str| {
            troubled
                .get(name)
                .is_some_and(|status| status.state != CircuitState::Closed)
        };
        let groups: BTreeSet<_> = troubled
            .keys()
            .filter(|name| has_tripped(name))
            .filter_map(|name| settings.tool(name).group.as_ref())
            .collect();
        let flagged = settings.tools.iter().filter(|(name, tool)| {
            tool.group.as_ref().is_some_and(|it| groups.contains(it)) && !has_tripped(name)
        });
        let known: BTreeSet<&String> = self.tools.keys().chain(settings.tools.keys()).collect();
        ToolReport {
            streak: self.streak,
            last: self.last.clone(),
            blocked: known
                .into_iter()
                .filter(|name| self.check(name, settings, now).is_err())
                .cloned()
                .collect(),
            flagged: flagged.map(|(name, _)| name.clone()).collect(),
            cascade_factor: Some(self.after_failure.share() / self.after_success.share())
                .filter(|factor| factor.is_finite()),
            troubled,
        }
    }
}
