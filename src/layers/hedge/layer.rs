use std::fmt;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tower::{BoxError, Layer, Service};

use crate::call::attempt::AttemptHandle;
use crate::call::bounded::BoxedCall;
use crate::call::event::Event;
use crate::call::extensions::{HedgeTrigger, Hedging};
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::service::{Resendable, inner_accessors};
use crate::call::view::Repeat;
use crate::types::bucket::{Bucket, Rate};
use crate::types::error::ModelError;
use crate::types::target::Target;
use crate::util::latencies::Latencies;
use crate::util::state_map::StateMap;
use crate::util::time::later;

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
/// A request is hedged only if it [may overlap](crate::Route::race). So one that [acts](ModelRequest::acting) never is.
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
    /// A token bucket that is filled by calls and not by time: each call adds a fraction of a hedge, and each
    /// hedge takes one.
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
        self.shared.allowance.lock().add(self.max_share);
        let trigger = Arc::new(Trigger {
            layer: self,
            first: OnceLock::new(),
        });
        let mut marked = request.clone();
        marked.extensions_mut().insert(Hedging(trigger.clone()));
        let mut first = pin!(Forward::new(&mut inner, marked));

        let delay = trigger.layer.delay(request.target());
        let early = timeout_at(later(started, delay.unwrap_or(Duration::MAX)), &mut first).await;
        let mut response = match early {
            Ok(result) => result,
            Err(_) if trigger.is_for_same_target(first.attempt(), &mut request) => {
                let target = request.target().clone();
                request.call().emit(&Event::Hedging { target: &target });
                let second = pin!(Forward::new(&mut inner, request.clone()));
                first_answer(first, second).await
            }
            Err(_) => first.await,
        }?;

        // If the hedge won, the first target would have taken longer than this. The sample is still above its
        // p95, so that figure is not skewed.
        if response.info().attempts().is_empty() {
            let target = trigger.first.get().unwrap_or(request.target());
            let latencies = trigger.layer.shared.latencies.get_or(target, Arc::default);
            latencies.lock().add(started.elapsed(), Instant::now());
        }
        Ok(response)
    }

    fn delay(&self, target: &Target) -> Option<Duration> {
        self.delay.or_else(|| {
            let latencies = self.shared.latencies.get(target)?;
            let usual = latencies.lock().usual(Instant::now())?;
            (usual.answers >= ANSWERS_FOR_P95).then_some(usual.p95)
        })
    }
}

/// One call's trigger, for the Fallback below.
struct Trigger {
    layer: HedgeLayer,
    /// The target that Fallback has begun with. With no Fallback or no route, it stays empty.
    first: OnceLock<Target>,
}

impl Trigger {
    /// Whether to send a late request to its own target again, since no Fallback has another for it.
    fn is_for_same_target<P: 'static>(
        &self,
        first: &AttemptHandle,
        request: &mut ModelRequest<P>,
    ) -> bool {
        self.first.get().is_none()
            && first.in_flight_since().is_some()
            && first.call().attempts_left() > 0
            && request.repeat() == Repeat::Overlap
            && self.approve()
    }
}

impl HedgeTrigger for Trigger {
    fn delay(&self, first: &Target) -> Option<Duration> {
        _ = self.first.set(first.clone());
        self.layer.delay(first)
    }

    fn approve(&self) -> bool {
        let allowance = &self.layer.shared.allowance;
        allowance.lock().try_take(1.0, Instant::now())
    }

    fn refund(&self) {
        self.layer.shared.allowance.lock().add(1.0);
    }
}

/// A failure never beats a slower success, unless it is one that must not be got around, such as a filter's.
async fn first_answer<T, F>(first: F, second: F) -> Result<T, ModelError>
where
    F: Future<Output = Result<T, ModelError>> + Unpin,
{
    let is_final = |error: &ModelError| error.ends_call() || !error.kind().defaults().moves_on;
    match select(first, second).await {
        Either::Left((Err(error), second)) if !is_final(&error) => second.await.or(Err(error)),
        Either::Right((Err(_), first)) => first.await,
        Either::Left((result, _)) | Either::Right((result, _)) => result,
    }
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
    P: Resendable + Send + 'static,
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
