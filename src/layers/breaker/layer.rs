use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;
use tower::{BoxError, Layer, Service};

use super::circuit::CircuitStatus;
use super::future::ResponseFuture;
use super::shared::{Settings, Shared, State, TargetCircuit};
use super::sharing;
use super::thresholds::OpenPeriods;
use crate::call::bounded::Bounded;
use crate::call::event::{CircuitState, Observer};
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::service::inner_accessors;
use crate::fleet::client::Fleet;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::kind_defaults::Effect;
use crate::types::target::Target;

/// Stops calling a target that keeps failing, so that calls go to a backup without waiting for it.
///
/// Each target has a circuit. Five failures in a row open it, or more if the target often has scattered errors.
/// While it is open, calls are refused at once with the code `circuit_open`. After 1 s, doubling to 30 s, one call is
/// let through as a probe. Two probes that pass close the circuit.
///
/// One bad request cannot shut a healthy target. Until three different requests have failed, only those are held
/// back. After that, all requests of about their size are.
///
/// Put it below Fallback and Retry. Above Fallback no target is chosen yet, so a whole route would have one circuit.
///
/// Clones, and all services made from them, share the circuits. Setters work in any order, and never change another
/// clone or a [`handle`](Self::handle): if there is one, the changed layer gets new circuits.
///
/// ```
/// use llm_tower::{CircuitBreakerLayer, CircuitState, Target};
///
/// let layer = CircuitBreakerLayer::default().failures(3);
/// let circuits = layer.handle();
/// assert_eq!(circuits.status(&Target::new("openai", "small")).state, CircuitState::Closed);
/// ```
#[derive(Clone, Default)]
pub struct CircuitBreakerLayer {
    shared: Arc<Shared>,
}

impl CircuitBreakerLayer {
    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.shared.settings.clone();
        let is_sole_owner = Arc::strong_count(&self.shared) == 1;
        let state = is_sole_owner.then(|| self.shared.state.clone());
        change(&mut settings);
        Self::from_parts(settings, state.unwrap_or_default())
    }

    fn from_parts(settings: Settings, state: Arc<State>) -> Self {
        let shared = Shared {
            settings,
            state,
            ..Shared::default()
        };
        Self {
            shared: Arc::new(shared),
        }
    }

    /// Opens on a streak of exactly this many failures, whatever the recent error rate.
    #[must_use]
    pub fn failures(self, streak: u32) -> Self {
        self.with(|settings| {
            settings.thresholds.failures = streak;
            settings.thresholds.is_adaptive = false;
        })
    }

    /// Sets how many probes must succeed to close the circuit. Default: 2.
    #[must_use]
    pub fn successes(self, probes: u32) -> Self {
        self.with(|settings| settings.thresholds.successes = probes)
    }

    /// Sets the first open period, and the longest that failed probes double it to. Under heavy traffic
    /// a probe comes after 100 diverted calls, though never before `first`. Default: 1 s and 30 s.
    #[must_use]
    pub fn open_for(self, first: Duration, longest: Duration) -> Self {
        self.with(|settings| {
            settings.thresholds.open_for = OpenPeriods {
                shortest: first,
                longest,
            }
        })
    }

    /// Changes what one kind of failure does to the circuit.
    #[must_use]
    pub fn on(self, kind: Kind, effect: Effect) -> Self {
        self.with(|settings| {
            settings.effects.insert(kind, effect);
        })
    }

    /// Shares open circuits with other processes.
    #[must_use]
    pub fn fleet(self, fleet: &Fleet) -> Self {
        self.with(|settings| settings.fleet = Some(fleet.clone()).filter(Fleet::shares_everything))
    }

    pub(crate) fn has_fleet(&self) -> bool {
        self.shared.settings.fleet.is_some()
    }

    /// Takes over another layer's circuits, and its list of targets that are out of service.
    #[must_use]
    pub fn inherit(self, older: &Self) -> Self {
        Self::from_parts(self.shared.settings.clone(), older.shared.state.clone())
    }

    /// A view of the circuits.
    pub fn handle(&self) -> Circuits {
        Circuits {
            layer: self.clone(),
        }
    }
}

impl fmt::Debug for CircuitBreakerLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CircuitBreakerLayer")
            .field("thresholds", &self.shared.settings.thresholds)
            .finish_non_exhaustive()
    }
}

/// Shows and resets the circuits of a [`CircuitBreakerLayer`].
#[derive(Clone, Debug)]
pub struct Circuits {
    layer: CircuitBreakerLayer,
}

impl Circuits {
    /// One target's circuit. A target that was never called is closed.
    pub fn status(&self, target: &Target) -> CircuitStatus {
        match self.layer.shared.state.circuits.get(target) {
            Some(state) => state.lock().circuit.status(Instant::now()),
            None => CircuitStatus::default(),
        }
    }

    /// The failure that opened a circuit, for as long as it is not closed.
    pub fn cause(&self, target: &Target) -> Option<ModelError> {
        let state = self.layer.shared.state.circuits.get(target)?;
        let state = state.lock();
        state
            .cause
            .clone()
            .filter(|_| state.circuit.state() != CircuitState::Closed)
    }

    /// Every target that has been called, in no order.
    pub fn targets(&self) -> Vec<Target> {
        self.layer.shared.state.circuits.keys()
    }

    /// Sends this process's calls past a target until it is [put back](Self::put_back). Answers that are under way
    /// finish. A target with no credential stands for every key, and the model `*` for the whole provider.
    pub fn take_out_of_service(&self, target: &Target) {
        self.layer
            .shared
            .state
            .out_of_service
            .change(|targets| targets.insert(target.clone(), ()));
    }

    /// Undoes [`take_out_of_service`](Self::take_out_of_service) for a target that is named in the same way.
    pub fn put_back(&self, target: &Target) {
        self.layer
            .shared
            .state
            .out_of_service
            .change(|targets| targets.remove(target));
    }

    /// False while it is taken out of service.
    pub fn is_in_service(&self, target: &Target) -> bool {
        self.layer.shared.state.out_of_service.check(target).is_ok()
    }

    /// Sets who hears of circuits that are adopted from a fleet. No call is there to report them.
    /// [`StackLayer`](crate::StackLayer) sets its own observers.
    pub fn report_adopted_to(&self, observer: impl Observer) {
        *self.layer.shared.observer.lock() = Some(Arc::new(observer));
    }

    /// Closes a circuit and clears its counts.
    pub fn reset(&self, target: &Target) {
        if let Some(state) = self.layer.shared.state.circuits.get(target) {
            let mut state = state.lock();
            state.circuit.reset();
            state.evidence.clear();
            sharing::publish(&self.layer.shared.settings, target, &mut state);
        }
    }
}

impl<S> Layer<S> for CircuitBreakerLayer {
    type Service = CircuitBreaker<S>;

    fn layer(&self, inner: S) -> CircuitBreaker<S> {
        sharing::watch(&self.shared);
        CircuitBreaker {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`CircuitBreakerLayer`] makes. It is always ready: an open circuit fails the call.
#[derive(Clone, Debug)]
pub struct CircuitBreaker<S> {
    inner: S,
    layer: CircuitBreakerLayer,
}

inner_accessors!(CircuitBreaker<S>);

impl<S, P: 'static> Service<ModelRequest<P>> for CircuitBreaker<S>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>> + Clone,
{
    type Response = S::Response;
    type Error = ModelError;
    type Future = Bounded<ResponseFuture<S, P>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: ModelRequest<P>) -> Self::Future {
        let bounds = request.begin();
        // The service may have been made where there was no runtime.
        sharing::watch(&self.layer.shared);
        let circuit = TargetCircuit::of(request.target(), &self.layer.shared);
        bounds.enforce(ResponseFuture::new(&mut self.inner, circuit, request))
    }
}
