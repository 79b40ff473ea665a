use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tower::{BoxError, Layer, Service};

use super::future::ResponseFuture;
use super::router::Router;
use super::routes::Routes;
use crate::call::bounded::Bounded;
use crate::call::layer::inner_accessors;
use crate::call::request::ModelRequest;
use crate::call::reserve::Reserve;
use crate::call::response::Classified;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;

/// Sends each request along its [`Route`](crate::Route), one target after another, until one of them answers.
///
/// The request's `model` names its route. A request that has a full URL and names no route goes to that URL. If every
/// target fails, you get the first one's error, and its [`attempts`](crate::ModelError::attempts) list the rest.
///
/// A call waits at most 5 s for a busy target while the route has another that is usable. When it has none, the call
/// waits for whichever will be free first.
///
/// When an attempt seems to hang, the next target starts beside it, and the first to send content wins. Both may be
/// billed: see [`Route::race`](crate::Route::race).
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
    #[inline]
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
            router: Arc::new(Router::new(self.router.routes.clone(), kinds, None)),
        }
    }

    /// Takes over what another layer knows of the targets that both have: their latencies, and who made which
    /// stored state. Call it after the setters.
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
        let records = self.router.records_by_target();
        records
            .filter_map(|(target, record)| Some((target.clone(), record.usual_latency()?)))
            .collect()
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

impl<S: Clone, P> Layer<S> for FallbackLayer<P> {
    type Service = Fallback<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Fallback {
            reserve: Reserve::new(inner.clone(), self.router.clone()),
            inner,
        }
    }
}

/// The service that [`FallbackLayer`] makes. It is always ready, and readies its inner service for each target.
#[derive(Clone, Debug)]
pub struct Fallback<S, P = HttpRequest> {
    inner: S,
    reserve: Reserve<S, Router<P>>,
}

inner_accessors!(Fallback<S, P>);

impl<S, P> Service<ModelRequest<P>> for Fallback<S, P>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>> + Clone,
    P: Clone + 'static,
{
    type Response = S::Response;
    type Error = ModelError;
    type Future = Bounded<ResponseFuture<S, P>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: ModelRequest<P>) -> Self::Future {
        let bounds = request.begin();
        bounds.enforce(ResponseFuture::new(&mut self.inner, &self.reserve, request))
    }
}
