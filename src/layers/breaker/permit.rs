//! The guard that tells a circuit how an attempt went.

use bytes::Bytes;
use parking_lot::MutexGuard;
use tokio::time::Instant;

use super::circuit::{Need, Ticket};
use super::evidence::{FailedRequest, Fingerprint, Proof, time_allowed};
use super::shared::{Success, TargetCircuit, TargetState};
use super::sharing;
use crate::call::attempt::{AttemptHandle, Guard};
use crate::call::ending::Ending;
use crate::call::event::{CircuitState, Event};
use crate::call::request::ModelRequest;
use crate::call::state::Call;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::kind::Kind;
use crate::types::kind_defaults::Effect;

#[derive(Clone)]
pub(super) struct CircuitPermit {
    shared: TargetCircuit,
    /// Empty unless the payload is HTTP.
    body: Bytes,
    need: Need,
    is_stream: bool,
    ticket: Ticket,
    /// What it has still to show, if it passed a circuit that is not closed.
    pub proof: Option<Proof>,
}

impl CircuitPermit {
    pub(super) fn acquire<P: 'static>(
        shared: TargetCircuit,
        request: &mut ModelRequest<P>,
    ) -> Result<Self, ModelError> {
        shared.check_in_service()?;
        let body = request.view().identity(request.payload());
        let need = match request.alternatives() {
            Some(alternatives) if alternatives.is_sole_target() => Need::SoleTarget,
            Some(alternatives) if alternatives.takes_turns() => Need::LastResort,
            _ => Need::Ordinary,
        };
        let (ticket, proof) = admit(&shared, &body, need, request.call())?;
        let permit = Self {
            shared,
            body,
            need,
            is_stream: request.is_stream(),
            ticket,
            proof,
        };
        permit.watch_for_stall(request.attempt());
        Ok(permit)
    }

    /// A stream that stalls counts as a failure at once. Its timeout is minutes away, and later calls would stall too.
    fn watch_for_stall(&self, attempt: &AttemptHandle) {
        if !self.is_stream {
            return;
        }
        let mut permit = self.clone();
        attempt.on_stall(move |attempt, mut error| {
            let ending = Ending::CutShort {
                stated: None,
                output_seen: 1,
            };
            permit.end(attempt, ending, Some(&mut error));
        });
    }

    /// Asks again if the circuit has opened or closed since this permit was given.
    pub(super) fn renew(&mut self, attempt: &AttemptHandle) -> Result<(), ModelError> {
        let is_in_service = self.shared.check_in_service();
        is_in_service.map_err(|error| attempt.fail(error))?;
        let is_current = self.shared.state.lock().circuit.is_current(self.ticket);
        if !is_current {
            let renewed = admit(&self.shared, &self.body, self.need, attempt.call());
            (self.ticket, self.proof) = renewed.map_err(|error| attempt.fail(error))?;
            self.watch_for_stall(attempt);
        }
        Ok(())
    }

    /// Counts a probe as passed before its answer is complete.
    pub(super) fn pass_early(&mut self, attempt: &AttemptHandle) {
        self.proof = None;
        let mut state = self.shared.state.lock();
        let before = state.circuit.state();
        state
            .circuit
            .pass_probe(self.ticket, &self.shared.settings().thresholds);
        self.announce(state, before, attempt.call());
    }

    fn record_failure(
        &self,
        state: &mut TargetState,
        attempt: &AttemptHandle,
        ending: Ending,
        error: &ModelError,
    ) {
        let now = Instant::now();
        let settings = self.shared.settings();
        let effect = settings.effect(error);
        if effect != Effect::None {
            state.is_held_by_limiter =
                matches!(error.resume(), Resume::InQueue(_) | Resume::AfterBackoff(_));
        }
        let is_spent = effect == Effect::SetAside && error.kind() == Kind::QuotaExhausted;
        if let Some(reset) = error
            .retry_after()
            .filter(|reset| is_spent && !reset.is_zero())
        {
            // The provider speaks of the account, and not of this request.
            state.evidence.clear();
            return state.circuit.set_aside_until_reset(self.ticket, reset, now);
        }
        // A late failure from before the circuit opened may add to the requests that are held back. It must
        // not shorten a wait that the provider stated.
        let is_evidence = state.circuit.is_current(self.ticket) || !state.evidence.is_empty();
        if effect != Effect::None && is_evidence {
            let took = attempt.last_sent_at().map(|sent_at| now - sent_at);
            state.evidence.add(FailedRequest {
                serial: self.ticket.serial,
                request: Fingerprint::of(&self.body, attempt.call()),
                proof: Proof::against(error.kind(), ending, took.unwrap_or_default()),
                time_allowed: time_allowed(attempt.call())
                    .filter(|_| error.kind() == Kind::Timeout),
            });
        }
        state
            .circuit
            .fail(self.ticket, effect, &settings.thresholds, now);
    }

    /// Tells the fleet and the observers, if the circuit's state has changed.
    fn announce(&self, mut state: MutexGuard<'_, TargetState>, before: CircuitState, call: &Call) {
        let after = state.circuit.state();
        if after == before {
            return;
        }
        if after == CircuitState::Closed {
            state.evidence.clear();
        }
        sharing::publish(self.shared.settings(), &self.shared.target, &mut state);
        drop(state);
        call.emit(&Event::CircuitChanged {
            target: &self.shared.target,
            state: after,
        });
    }
}

fn admit(
    shared: &TargetCircuit,
    body: &Bytes,
    need: Need,
    call: &Call,
) -> Result<(Ticket, Option<Proof>), ModelError> {
    let mut state = shared.state.lock();
    let before = state.circuit.state();
    let proof = (before != CircuitState::Closed).then(|| state.evidence.proof_needed());
    // The limiter's queue spares the target as a circuit does, and keeps the call's place too.
    let waits_in_queue = need == Need::SoleTarget && state.is_held_by_limiter;
    if before != CircuitState::Closed && (waits_in_queue || !state.evidence.suspects(body, call)) {
        return Ok((state.circuit.admit_unsuspected(), proof));
    }
    let ticket = state.circuit.admit(need, Instant::now).map_err(|shut| {
        ModelError::refusal(state.kind(), "circuit_open", "the circuit is open")
            .because(state.cause.as_ref())
            .with_resume(Resume::AfterProbe(shut.next_probe_in))
            .postponed(state.kind().is_retryable())
    })?;
    let after = state.circuit.state();
    drop(state);
    if after != before {
        call.emit(&Event::CircuitChanged {
            target: &shared.target,
            state: after,
        });
    }
    Ok((ticket, proof))
}

/// The cause that an open circuit's refusals report. They keep its kind and lose its status, so a bad gateway
/// becomes an overload, which Retry waits out in the same way.
fn cause_of_opening(error: &ModelError) -> ModelError {
    let mut cause = error.summary();
    if error.is_bad_gateway() {
        cause.overturn(Kind::Overloaded);
    }
    cause
}

impl Guard for CircuitPermit {
    fn end(&mut self, attempt: &AttemptHandle, ending: Ending, error: Option<&mut ModelError>) {
        let thresholds = &self.shared.settings().thresholds;
        let mut state = self.shared.state.lock();
        let before = state.circuit.state();
        // A target that needs most of its calls' time must still be able to close its circuit.
        let is_discounted = before == CircuitState::Closed && attempt.is_discounted();
        match error {
            Some(error) => {
                self.record_failure(&mut state, attempt, ending, error);
                if state.circuit.state() != before {
                    state.cause = Some(cause_of_opening(error));
                }
            }
            None if matches!(ending, Ending::Finished { .. }) && !is_discounted => {
                state.circuit.succeed(self.ticket, thresholds);
                if self.shared.settings().fleet.is_some() {
                    state.last_success = Some(Success {
                        at: Instant::now(),
                        request_size: self.body.len(),
                    });
                }
                if before == CircuitState::Closed {
                    state.evidence.outweigh(self.ticket.serial);
                }
            }
            // A call that is dropped or discounted says nothing of the target.
            None => state
                .circuit
                .fail(self.ticket, Effect::None, thresholds, Instant::now()),
        }
        self.announce(state, before, attempt.call());
    }
}
