use std::sync::Arc;
use std::task::{Context, Poll};

use tower::{BoxError, Layer, Service};

use super::future::ResponseFuture;
use super::policy::RetryPolicy;
use super::shared::Shared;
use crate::call::bounded::Bounded;
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::service::{Resendable, inner_accessors};
use crate::types::error::ModelError;

const DEFAULT_RETRIES_PER_REQUEST: f64 = 0.3;

/// Tries the same target again after a failure that may pass, such as a throttle, an overload or a broken connection.
///
/// A failure's [`Kind`](crate::Kind) decides how many attempts it gets. An empty account or a bad request gets only one.
/// The delay starts at 200 ms and doubles up to 30 s, and is never shorter than a wait that the provider states. By
/// default a call has 12 attempts on each target, and 20 minutes. A [`RetryPolicy`](super::RetryPolicy) changes all of these.
///
/// A request that [acts](ModelRequest::acting) is sent again only after a failure which shows that nothing ran.
///
/// Retries must not multiply the load on a provider that is down, so each target has a [budget](Self::budget) of them.
/// Clones of this layer, and all services made from them, share it.
///
/// Put it below Fallback, and above the breaker, the limiter and Classify.
///
/// ```
/// use llm_tower::testing::{Answer, ScriptedProvider};
/// use llm_tower::{ClassifyLayer, ModelRequest, RetryLayer};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> Result<(), tower::BoxError> {
/// let provider = ScriptedProvider::default().script("small", [Answer::error(503, "Busy"), Answer::text("Hi")]);
/// let client = ServiceBuilder::new()
///     .layer(RetryLayer::default())
///     .layer(ClassifyLayer::default())
///     .service(provider.clone());
///
/// let body = serde_json::json!({"model": "small"});
/// client.oneshot(ModelRequest::json("https://example.com/v1/chat/completions", &body)?).await?;
/// assert_eq!(provider.calls("small"), 2);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RetryLayer {
    shared: Arc<Shared>,
}

impl RetryLayer {
    /// A layer that follows `policy`.
    pub fn new(policy: RetryPolicy) -> Self {
        let shared = Shared {
            policy,
            retries_per_request: Some(DEFAULT_RETRIES_PER_REQUEST),
            learns: false,
            sleeps: true,
            targets: Arc::default(),
        };
        Self {
            shared: Arc::new(shared),
        }
    }

    /// Takes over another layer's retry budgets, and what it has learned.
    #[must_use]
    pub fn inherit(mut self, older: &Self) -> Self {
        Arc::make_mut(&mut self.shared).targets = older.shared.targets.clone();
        self
    }

    /// Replaces the policy.
    #[must_use]
    pub fn policy(mut self, policy: RetryPolicy) -> Self {
        Arc::make_mut(&mut self.shared).policy = policy;
        self
    }

    /// Sets the retries that each request earns for its target, which stops retry storms. Throttles
    /// are exempt, and 100 retries are there from the start. Default: 0.3. `None` removes the budget.
    #[must_use]
    pub fn budget(mut self, retries_per_request: impl Into<Option<f64>>) -> Self {
        Arc::make_mut(&mut self.shared).retries_per_request =
            retries_per_request.into().map(|ratio| ratio.max(0.0));
        self
    }

    /// Moves on at once where retries of a kind on a target have lately recovered less than one time
    /// in twenty and another target is usable. One such retry in ten is still made, so it can unlearn.
    #[must_use]
    pub fn learning(mut self) -> Self {
        Arc::make_mut(&mut self.shared).learns = true;
        self
    }

    /// Skips this layer's delays, for tests. Attempts still report the delay that was due.
    #[must_use]
    pub fn without_sleeping(mut self) -> Self {
        Arc::make_mut(&mut self.shared).sleeps = false;
        self
    }
}

impl Default for RetryLayer {
    fn default() -> Self {
        Self::new(RetryPolicy::default())
    }
}

impl<S> Layer<S> for RetryLayer {
    type Service = Retry<S>;

    fn layer(&self, inner: S) -> Retry<S> {
        Retry {
            shared: self.shared.clone(),
            inner,
        }
    }
}

/// The service that [`RetryLayer`] makes. It is always ready, and readies its inner service for each attempt.
#[derive(Clone, Debug)]
pub struct Retry<S> {
    inner: S,
    shared: Arc<Shared>,
}

inner_accessors!(Retry<S>);

impl<S, P> Service<ModelRequest<P>> for Retry<S>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>> + Clone,
    P: Resendable + 'static,
{
    type Response = S::Response;
    type Error = ModelError;
    type Future = Bounded<ResponseFuture<S, P>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: ModelRequest<P>) -> Self::Future {
        let bounds = request.begin();
        let RetryPolicy {
            deadline,
            max_attempts,
            ..
        } = self.shared.policy;
        if deadline.is_some() || max_attempts.is_some() {
            request.call().set_default_bounds(deadline, max_attempts);
        }
        bounds.enforce(ResponseFuture::new(
            self.inner.clone(),
            self.shared.clone(),
            request,
        ))
    }
}
