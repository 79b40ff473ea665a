use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower::{BoxError, Layer, Service};

use super::admission::apply_for_permit;
use super::future::ResponseFuture;
use super::limiters::Limiters;
use super::limits::Limits;
use super::settings::{Settings, SharedLimits};
use super::status::Balances;
use crate::call::bounded::Bounded;
use crate::call::extensions::{FixedTarget, NeedsUsage};
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::service::inner_accessors;
use crate::fleet::client::Fleet;
use crate::types::error::ModelError;
use crate::types::hook::contain;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;
use crate::types::usage::Estimate;

/// Keeps calls within a provider's rate limits. Each call waits in its target's queue until there is room for it.
///
/// It needs no settings, since it learns the limits from response headers and from 429s. Any [`Limits`] that you set
/// hold as well. Tenants take turns in the queue. A call waits for as long as the queue keeps moving, so a service
/// should give its requests a [timeout](ModelRequest::with_timeout). One that cannot start in time is refused at once.
///
/// Put it below Fallback and Retry, so that it counts every attempt. Above Fallback no target is chosen yet, so it
/// would limit a whole route. If it has [limits for one target](Self::limit) there, calls fail with `misplaced_layer`.
///
/// Clones, and all services made from them, share the limits and the queues. Setters work in any order, and never
/// change another clone or a [`handle`](Self::handle): if there is one, the changed layer gets new queues.
///
/// ```
/// use llm_tower::limit::{Limits, Rate};
/// use llm_tower::{RateLimitLayer, Target};
///
/// let target = Target::new("openai", "small");
/// let layer = RateLimitLayer::default().limit(target.clone(), Limits::default().requests(Rate::per_minute(500)));
/// assert_eq!(layer.handle().status(&target).requests, Some(500.0));
/// ```
#[derive(Clone, Default)]
pub struct RateLimitLayer {
    limiters: Arc<Limiters>,
}

impl RateLimitLayer {
    /// Gives every target these limits, each on its own.
    pub fn new(limits: Limits) -> Self {
        Self::default().with(|settings| settings.otherwise = limits)
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut limiters = Arc::try_unwrap(self.limiters).unwrap_or_else(|shared| shared.afresh());
        change(Arc::make_mut(&mut limiters.settings));
        Self {
            limiters: Arc::new(limiters.with_new_settings()),
        }
    }

    /// Sets one target's limits. A target with no credential stands for each credential on its own, and
    /// the model `*` for each of the provider's models.
    #[must_use]
    pub fn limit(self, target: Target, limits: Limits) -> Self {
        self.with(|settings| settings.own.insert(target, limits))
    }

    /// Has several targets draw on one limit, with one queue. `name` identifies it across a fleet.
    ///
    /// A target that also has [limits of its own](Self::limit) must pass both, and its headers and 429s
    /// then count for it alone. A target shares one limit at most: the last that names it.
    #[must_use]
    pub fn shared_limit(
        self,
        name: &str,
        targets: impl IntoIterator<Item = Target>,
        limits: Limits,
    ) -> Self {
        self.with(|settings| {
            for target in targets {
                settings.shared.insert(
                    target,
                    SharedLimits {
                        name: name.to_owned(),
                        limits,
                    },
                );
            }
        })
    }

    /// Counts an HTTP request's tokens in place of the built-in estimate, unless it returns `None`.
    /// For other payloads, use [`ModelRequest::with_estimate`].
    #[must_use]
    pub fn tokenizer(
        self,
        count: impl Fn(&Target, &HttpRequest) -> Option<Estimate> + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.tokenizer = Some(Arc::new(count)))
    }

    /// Sets whether a kind of failure pauses its target. By default `rate_limited` does once calls
    /// agree on it, and `overloaded` when it states a wait.
    #[must_use]
    pub fn pause_on(self, kind: Kind, pauses: bool) -> Self {
        self.with(|settings| {
            settings.pauses.insert(kind, pauses);
        })
    }

    /// Shares limits, learned limits and pauses with other processes.
    #[must_use]
    pub fn fleet(self, fleet: &Fleet) -> Self {
        self.with(|settings| settings.fleet = Some(fleet.clone()))
    }

    pub(crate) fn has_fleet(&self) -> bool {
        self.limiters.settings.fleet.is_some()
    }

    /// Takes over another layer's queues, balances and learned limits. Once this one has made a
    /// service, both keep to its limits.
    #[must_use]
    pub fn inherit(self, older: &Self) -> Self {
        let settings = self.limiters.settings.clone();
        Self {
            limiters: Arc::new(Limiters::inheriting(settings, &older.limiters)),
        }
    }

    /// A view of the balances and queues.
    pub fn handle(&self) -> Balances {
        Balances(self.limiters.clone())
    }

    /// Counts the request's tokens, and guards against a Fallback below.
    fn prepare<P: 'static>(&self, request: &mut ModelRequest<P>) -> Result<(), ModelError> {
        let settings = &self.limiters.settings;
        if let Some(count) = &settings.tokenizer
            && request.given_estimate().is_none()
            && let Some(http) = request.http()
        {
            let estimate = contain("tokenizer", || count(request.target(), http))?;
            request.set_estimate(estimate);
        }
        if request.alternatives().is_none() && settings.names_targets() {
            let settings = settings.clone();
            let has_limits = move |target: &Target| settings.names(target);
            request
                .extensions_mut()
                .insert(FixedTarget::new("RateLimitLayer", has_limits));
        }
        Ok(())
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer")
            .field("own", &self.limiters.settings.own)
            .field("shared", &self.limiters.settings.shared)
            .finish_non_exhaustive()
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        self.limiters.apply_to_queues();
        RateLimit {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`RateLimitLayer`] makes. It is always ready: calls wait inside their futures.
#[derive(Clone, Debug)]
pub struct RateLimit<S> {
    inner: S,
    layer: RateLimitLayer,
}

inner_accessors!(RateLimit<S>);

impl<S, P: 'static> Service<ModelRequest<P>> for RateLimit<S>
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
        let target = request.target();
        let limiter = self.layer.limiters.first(target);
        let shared = self.layer.limiters.second(target, &limiter);
        if limiter.limits.counts_tokens()
            || shared.as_ref().is_some_and(|it| it.limits.counts_tokens())
        {
            request.extensions_mut().insert(NeedsUsage);
        }
        let admission = self
            .layer
            .prepare(&mut request)
            .and_then(|()| apply_for_permit(limiter, shared, &mut request));
        bounds.enforce(ResponseFuture::new(&mut self.inner, request, admission))
    }
}
