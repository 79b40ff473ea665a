use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tower::{BoxError, Layer, Service};

use super::lookup::Tenants;
use super::permit::TenantPermit;
use super::rates::TenantRates;
use crate::call::bounded::BoxedCall;
use crate::call::extensions::NeedsUsage;
use crate::call::forward::{Forward, Guarded};
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::service::inner_accessors;
use crate::types::error::ModelError;

/// Looks up the [`Terms`](super::Terms) of each call's [tenant](ModelRequest::with_tenant), and holds it to them.
///
/// A call that is over its tenant's rate limit fails at once with the code `tenant_limited`, and says how long
/// to wait. The tenant's caps go down to the budgets, and its keys to the providers. A call with no tenant passes.
///
/// Put it above Fallback. Each process counts the rate limits on its own.
///
/// ```
/// use llm_tower::StackLayer;
/// use llm_tower::limit::Rate;
/// use llm_tower::tenant::{TenantLayer, Terms};
///
/// let tenants = TenantLayer::new(|tenant: &str| match tenant {
///     "acme" => Terms::default().requests(Rate::per_minute(600)),
///     _ => Terms::default().requests(Rate::per_minute(20)),
/// });
/// let stack = StackLayer::default().tenants(tenants);
/// ```
#[derive(Clone)]
pub struct TenantLayer {
    tenants: Arc<dyn Tenants>,
    rates: Arc<Mutex<TenantRates>>,
}

impl TenantLayer {
    /// A layer that asks this lookup.
    pub fn new(tenants: impl Tenants) -> Self {
        Self {
            tenants: Arc::new(tenants),
            rates: Arc::default(),
        }
    }

    /// Takes over what another layer's tenants have used of their rate limits.
    #[must_use]
    pub fn inherit(self, older: &Self) -> Self {
        Self {
            rates: older.rates.clone(),
            ..self
        }
    }

    /// Puts the tenant's terms on the request. It needs a permit only if they have a rate limit.
    async fn admit<P: 'static>(
        self,
        request: &mut ModelRequest<P>,
    ) -> Result<Option<TenantPermit>, ModelError> {
        // A request that has terms already, such as a summary's, is part of a call that has its permit.
        let Some(tenant) = request
            .call()
            .tenant()
            .filter(|_| request.terms().is_none())
        else {
            return Ok(None);
        };
        let terms = Arc::new(self.tenants.terms(&tenant).await.map_err(lookup_failed)?);
        request.extensions_mut().insert(terms.clone());
        let mut estimated_input = 0;
        if terms.tokens.is_some() {
            request.extensions_mut().insert(NeedsUsage);
            estimated_input = request.estimate().input;
        } else if terms.requests.is_none() && terms.concurrency.is_none() {
            return Ok(None);
        }
        TenantPermit::acquire(self.rates, tenant, &terms, estimated_input).map(Some)
    }
}

fn lookup_failed(error: BoxError) -> ModelError {
    ModelError::find_in(&*error)
        .unwrap_or_else(|| ModelError::application(error).with_code("tenant_lookup_failed"))
}

impl fmt::Debug for TenantLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TenantLayer").finish_non_exhaustive()
    }
}

impl<S> Layer<S> for TenantLayer {
    type Service = Tenanted<S>;

    fn layer(&self, inner: S) -> Tenanted<S> {
        Tenanted {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`TenantLayer`] makes.
#[derive(Clone, Debug)]
pub struct Tenanted<S> {
    inner: S,
    layer: TenantLayer,
}

inner_accessors!(Tenanted<S>);

impl<S, P: Send + 'static> Service<ModelRequest<P>> for Tenanted<S>
where
    S: Service<ModelRequest<P>, Response: Classified + Send, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = S::Response;
    type Error = ModelError;
    type Future = BoxedCall<S::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: ModelRequest<P>) -> Self::Future {
        let bounds = request.begin();
        let mut inner = self.inner.clone();
        let layer = self.layer.clone();
        bounds.enforce(Box::pin(async move {
            match layer.admit(&mut request).await {
                Ok(Some(permit)) => Guarded::new(&mut inner, request, permit).await,
                Ok(None) => Forward::new(&mut inner, request).await,
                Err(error) => Err(request.attempt().fail(error)),
            }
        }))
    }
}
