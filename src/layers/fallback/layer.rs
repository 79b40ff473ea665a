use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;
use tower::{BoxError, Layer, Service};

use super::router::{Router, mode_of};
use super::routes::Routes;
use super::run::Run;
use super::unrouted;
use crate::call::bounded::BoxedCall;
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::service::{Resendable, inner_accessors};
use crate::dialect::formats::format::Format;
use crate::provider::destination::Destination;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;

/// Sends each request along its [`Route`](crate::Route), one target after another, until one of them answers.
///
/// The request's `model` names its route. A request that has a full URL and names no route goes to that URL. If every
/// target fails, you get the first one's error, and its [`attempts`](crate::ModelError::attempts) list the rest.
///
/// A call waits for a busy target no longer than the route's [patience](crate::Route::patience) while another is
/// usable. When none is, the call waits for whichever will be free first.
///
/// A slow target keeps its calls. One that has gone quiet is [probed](crate::Route::probe), and passed over if it does
/// not answer. A stuck attempt gets a copy, and the next target starts when a deadline is near. Both attempts may then
/// be billed: see [`Route::race`](crate::Route::race).
///
/// Put it above Retry, the breaker and the limiter, so that they work on one target at a time.
///
/// ```
/// use llm_tower::{FallbackLayer, Provider, Route, Routes};
///
/// let primary = Provider::new("primary", "https://api.example.com/v1")?.api_key("key-1")?;
/// let local = Provider::new("local", "http://127.0.0.1:8080/v1")?;
/// let routes = Routes::default().route("chat", Route::new([primary.model("large"), local.model("small")]));
/// let layer = FallbackLayer::new(routes);
/// # Ok::<(), llm_tower::ConfigError>(())
/// ```
pub struct FallbackLayer<P = HttpRequest> {
    pub(crate) router: Arc<Router<P>>,
}

impl<P> FallbackLayer<P> {
    /// A layer for named [`Routes`], or for one [`Route`](crate::Route) that takes every request.
    pub fn new(routes: impl Into<Routes<P>>) -> Self {
        Self {
            router: Arc::new(Router::new(routes.into(), BTreeMap::new(), None)),
        }
    }

    /// Sets whether a kind of failure goes on to the next target. By default all do, except
    /// `content_filtered` and `budget_exceeded`. Cancellations and the application's errors never do.
    #[must_use]
    pub fn move_on(self, kind: Kind, moves_on: bool) -> Self {
        let mut kinds = self.router.moves_on.clone();
        kinds.insert(kind, moves_on);
        Self {
            router: Arc::new(Router::new(
                self.router.routes.clone(),
                kinds,
                Some(&self.router),
            )),
        }
    }

    /// Takes over what another layer knows of the targets that both have: their latencies, and who made which
    /// stored state.
    #[must_use]
    pub fn inherit(self, older: &Self) -> Self {
        let Router {
            routes, moves_on, ..
        } = &*self.router;
        Self {
            router: Arc::new(Router::new(
                routes.clone(),
                moves_on.clone(),
                Some(&older.router),
            )),
        }
    }

    /// Each route's targets in the order listed. A route that takes every request is named `*`.
    pub fn routes(&self) -> BTreeMap<String, Vec<Target>> {
        self.router.routes.listing()
    }

    /// For each target that has answered lately, its median time to the first content.
    pub fn latencies(&self) -> HashMap<Target, Duration> {
        let now = Instant::now();
        let by_model = &self.router.by_model;
        let of_models = by_model
            .keys()
            .into_iter()
            .filter_map(|model| by_model.get(&model));
        let mut latencies = HashMap::new();
        for router in of_models.chain([self.router.clone()]) {
            let records = router.records_by_target();
            latencies.extend(
                records.filter_map(|(target, record)| {
                    Some((target.clone(), record.lock().median(now)?))
                }),
            );
        }
        latencies
    }

    /// Whether a request for this target takes a route.
    pub fn has_route(&self, target: &Target) -> bool {
        self.router.route_for(target).is_some()
    }

    /// Whether a Responses request for this target may be answered by a model that cannot look up its earlier turns:
    /// a backup, or one of another format.
    pub fn may_lose_conversation(&self, target: &Target) -> bool {
        let is_translated = |destination: &Destination<P>| {
            destination
                .api
                .is_some_and(|api| api.format_for(Format::Responses) != Format::Responses)
        };
        let route = self.router.route_for(target);
        route.is_some_and(|route| {
            route.destinations.len() > 1 || route.destinations.iter().any(is_translated)
        })
    }

    /// Whether a target has stopped answering even [probes](crate::Route::probe), so that calls pass it over.
    pub fn is_silent(&self, target: &Target) -> bool {
        let of_model = self.router.by_model.get(&target.model().to_owned());
        let mut records = of_model
            .iter()
            .chain([&self.router])
            .flat_map(|router| router.records_by_target());
        let found = records.find(|(listed, _)| *listed == target.listed());
        found.is_some_and(|(_, record)| record.lock().is_silent(Instant::now()))
    }
}

impl<P> Clone for FallbackLayer<P> {
    fn clone(&self) -> Self {
        Self {
            router: self.router.clone(),
        }
    }
}

impl<P> fmt::Debug for FallbackLayer<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FallbackLayer")
            .field(&self.router.routes)
            .finish()
    }
}

// The bounds are not needed yet. They have a mistake in the layers below named where the stack is built.
impl<S, P: Resendable> Layer<S> for FallbackLayer<P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>>,
{
    type Service = Fallback<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Fallback {
            layer: self.clone(),
            inner,
        }
    }
}

/// The service that [`FallbackLayer`] makes. It is always ready, and readies its inner service for each target.
#[derive(Clone, Debug)]
pub struct Fallback<S, P = HttpRequest> {
    inner: S,
    layer: FallbackLayer<P>,
}

inner_accessors!(Fallback<S, P>);

impl<S, P> Service<ModelRequest<P>> for Fallback<S, P>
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
        let router = self.layer.router.serving(request.target());
        bounds.enforce(match router.find_route(&request) {
            Ok(Some(route)) => {
                let run = Run::start(self.inner.clone(), router, route, request);
                Box::pin(run.finish())
            }
            Ok(None) => {
                let record = router.unrouted.get_or(request.target(), Arc::default);
                request.expand_recalled();
                let mode = mode_of(&request);
                request.set_alternatives(request.alternatives().unwrap_or_default());
                let attempt = Forward::new(&mut self.inner, request);
                Box::pin(unrouted::finish(attempt, record, mode))
            }
            Err(error) => Box::pin(Forward::<S, P>::refused(request, error)),
        })
    }
}
