use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::poll_immediate;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tower::{BoxError, Layer, Service};

use crate::call::bounded::BoxedCall;
use crate::call::event::Event;
use crate::call::forward::Forward;
use crate::call::lane::{Lane, race};
use crate::call::layer::inner_accessors;
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::state::Call;
use crate::dialect::repeatable::{acts_at_provider, has_answering_endpoint};
use crate::types::bucket::{Bucket, Rate};
use crate::types::error::ModelError;
use crate::types::latencies::Latencies;
use crate::types::state_map::StateMap;
use crate::types::target::Target;
use crate::types::time::later;

/// Hedges that can be saved up, and that are there from the start.
const RESERVE: f64 = 10.0;
const ANSWERS_FOR_P95: usize = 20;
const DEFAULT_MAX_SHARE: f64 = 0.1;

/// Shortens the slowest calls. If a target's first token is late, it starts the route's next target too. The first to
/// send content wins, and the other is cancelled.
///
/// By default a token is late if it takes longer than in 95% of the target's last 400 answers. Both attempts can be
/// billed, so at most a tenth of calls are hedged. Limits, budgets and the call's cap on attempts count each hedge.
///
/// An HTTP request that makes the provider act is never hedged: an upload, or one with tools that the provider runs,
/// background mode or stored state. Nor is a call on a route with [`race(false)`](crate::Route::race).
///
/// Put it above [`FallbackLayer`](crate::FallbackLayer). With none below it, it calls the same target twice.
///
/// ```
/// use std::time::Duration;
/// use llm_tower::HedgeLayer;
///
/// let at_p95 = HedgeLayer::default();
/// let fixed = HedgeLayer::after(Duration::from_secs(4)).max_share(0.05);
/// ```
#[derive(Clone)]
pub struct HedgeLayer {
    delay: Option<Duration>,
    max_share: f64,
    shared: Arc<Shared>,
}

struct Shared {
    /// Each call adds its share of a hedge, and each hedge takes a whole one. Time adds nothing.
    allowance: Mutex<Bucket>,
    latencies: StateMap<Target, Mutex<Latencies>>,
}

impl Default for HedgeLayer {
    /// Hedges after the target's recent p95, once it has answered 20 times.
    fn default() -> Self {
        let allowance = Bucket::full(Rate::refilling(RESERVE, 0.0), Instant::now());
        let shared = Shared {
            allowance: Mutex::new(allowance),
            latencies: StateMap::default(),
        };
        Self {
            delay: None,
            max_share: DEFAULT_MAX_SHARE,
            shared: Arc::new(shared),
        }
    }
}

impl HedgeLayer {
    /// Hedges after a fixed delay.
    pub fn after(delay: Duration) -> Self {
        Self {
            delay: Some(delay),
            ..Self::default()
        }
    }

    /// Caps hedges at this share of calls, beyond a reserve of 10. Default: 0.1.
    #[must_use]
    pub fn max_share(self, share: f64) -> Self {
        Self {
            max_share: share.max(0.0),
            ..self
        }
    }

    /// Takes over another layer's allowance, and the latencies that it has seen.
    #[must_use]
    pub fn inherit(self, older: &Self) -> Self {
        Self {
            shared: older.shared.clone(),
            ..self
        }
    }

    async fn send<S, P>(
        self,
        mut inner: S,
        mut request: ModelRequest<P>,
    ) -> Result<S::Response, ModelError>
    where
        S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>> + Clone,
        P: Clone + 'static,
    {
        let started = Instant::now();
        let call = request.call().clone();
        let lane = Lane::default();
        let asked = request.target().clone();
        let mut start = move |mut request: ModelRequest<P>, lane: Lane| {
            request.extensions_mut().insert(lane);
            Forward::new(&mut inner, request)
        };
        self.shared.allowance.lock().add(self.max_share);

        // Fallback chooses the target as it is called, and that target's p95 sets the delay.
        let mut first = pin!(start(request.clone(), lane.clone()));
        let target = lane.target().unwrap_or(asked);
        let latencies = self.shared.latencies.get_or(&target, Arc::default);
        let usual = latencies.lock().usual(started);
        let p95 = usual
            .filter(|usual| usual.answers >= ANSWERS_FOR_P95)
            .map(|usual| usual.p95);
        let delay = self.delay.or(p95).unwrap_or(Duration::MAX);

        let result = if let Ok(result) = timeout_at(later(started, delay), &mut first).await {
            result
        } else if call.attempts_left() > 0 && is_repeatable(&mut request) && self.take_hedge() {
            let backup = self.announced(start(request.clone(), lane.backup()), &call, &target);
            race(&lane, first, backup).await
        } else {
            first.await
        };
        let mut response = result.map_err(|error| call.record_failure(error, &target))?;

        // Where the hedge won, this is less than the first target would have taken, but still above its p95.
        if response.info().attempts().is_empty() {
            latencies.lock().add(started.elapsed(), Instant::now());
        }
        Ok(response)
    }

    fn take_hedge(&self) -> bool {
        self.shared.allowance.lock().try_take(1.0, Instant::now())
    }

    /// Runs a backup. One that is refused at once is no hedge, and is given back to the allowance.
    async fn announced<T>(
        &self,
        backup: impl Future<Output = Result<T, ModelError>>,
        call: &Call,
        late: &Target,
    ) -> Result<T, ModelError> {
        let mut backup = pin!(backup);
        let at_once = poll_immediate(&mut backup).await;
        match &at_once {
            Some(Err(error)) if error.is_refusal() => self.shared.allowance.lock().add(1.0),
            _ => call.emit(&Event::Hedging { target: late }),
        }
        match at_once {
            Some(result) => result,
            None => backup.await,
        }
    }
}

/// A payload that is not HTTP cannot be read, and its application has chosen to hedge it.
fn is_repeatable<P: 'static>(request: &mut ModelRequest<P>) -> bool {
    request
        .http_mut()
        .is_none_or(|http| has_answering_endpoint(http) && !acts_at_provider(http))
}

impl fmt::Debug for HedgeLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HedgeLayer")
            .field("delay", &self.delay)
            .field("max_share", &self.max_share)
            .finish_non_exhaustive()
    }
}

impl<S> Layer<S> for HedgeLayer {
    type Service = Hedge<S>;

    fn layer(&self, inner: S) -> Hedge<S> {
        Hedge {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`HedgeLayer`] makes.
#[derive(Clone, Debug)]
pub struct Hedge<S> {
    inner: S,
    layer: HedgeLayer,
}

inner_accessors!(Hedge<S>);

impl<S, P> Service<ModelRequest<P>> for Hedge<S>
where
    S: Service<ModelRequest<P>, Response: Classified + Send, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    P: Clone + Send + 'static,
{
    type Response = S::Response;
    type Error = ModelError;
    type Future = BoxedCall<S::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: ModelRequest<P>) -> Self::Future {
        let bounds = request.begin();
        bounds.enforce(Box::pin(
            self.layer.clone().send(self.inner.clone(), request),
        ))
    }
}
