//! The settings and the circuits of one [`CircuitBreakerLayer`](super::CircuitBreakerLayer).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::circuit::Circuit;
use super::evidence::Evidence;
use super::out_of_service::OutOfService;
use super::thresholds::Thresholds;
use crate::call::event::Observer;
use crate::fleet::client::Fleet;
use crate::types::error::ModelError;
use crate::types::facts::Stage;
use crate::types::kind::Kind;
use crate::types::kind_defaults::Effect;
use crate::types::target::Target;
use crate::util::state_map::StateMap;

#[derive(Default)]
pub(super) struct Shared {
    pub settings: Settings,
    pub state: Arc<State>,
    /// Hears of circuits that are adopted from a fleet, which belong to no call.
    pub observer: Mutex<Option<Arc<dyn Observer>>>,
    /// Whether the task that reads the fleet's notices has started.
    pub is_watching: AtomicBool,
}

/// What passes to a layer that inherits from this one.
#[derive(Default)]
pub(super) struct State {
    pub circuits: StateMap<Target, Mutex<TargetState>>,
    pub out_of_service: OutOfService,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub thresholds: Thresholds,
    /// Where the application has overruled a kind's default.
    pub effects: BTreeMap<Kind, Effect>,
    pub fleet: Option<Fleet>,
}

/// One target's circuit, and the layer that it is used through.
#[derive(Clone)]
pub(super) struct TargetCircuit {
    pub target: Target,
    pub layer: Arc<Shared>,
    pub state: Arc<Mutex<TargetState>>,
}

#[derive(Default)]
pub(super) struct TargetState {
    pub circuit: Circuit,
    pub evidence: Evidence,
    /// Kept only in a fleet.
    pub last_success: Option<Success>,
    /// The failure that last opened the circuit.
    pub cause: Option<ModelError>,
    /// A limiter below took its last failure for a throttle, and so holds calls back for as long as it must.
    pub is_held_by_limiter: bool,
    /// The id of the fleet's last notice that was sent or acted on.
    pub last_notice: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Success {
    pub at: Instant,
    pub request_size: usize,
}

impl TargetCircuit {
    pub(super) fn of(target: &Target, layer: &Arc<Shared>) -> Self {
        let state = layer.state.circuits.get_or(target, || {
            if target.is_route() {
                tracing::warn!(
                    target: "llm_tower",
                    route = %target,
                    "`CircuitBreakerLayer` is above `FallbackLayer`, so it has one circuit for the whole route; put it below for one for each target",
                );
            }
            Arc::default()
        });
        Self {
            target: target.clone(),
            layer: layer.clone(),
            state,
        }
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.layer.settings
    }

    pub(super) fn check_in_service(&self) -> Result<(), ModelError> {
        self.layer.state.out_of_service.check(&self.target)
    }
}

impl Settings {
    pub(super) fn effect(&self, error: &ModelError) -> Effect {
        if error.is_refusal() || error.ends_call() || error.stage() == Stage::StaleConnection {
            return Effect::None;
        }
        self.effects
            .get(&error.kind())
            .copied()
            .unwrap_or(error.kind().defaults().effect)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            thresholds: Thresholds::DEFAULT,
            effects: BTreeMap::new(),
            fleet: None,
        }
    }
}

impl TargetState {
    /// The kind that a refusal by this circuit has.
    pub(super) fn kind(&self) -> Kind {
        self.cause
            .as_ref()
            .map_or(Kind::Overloaded, ModelError::kind)
    }
}
