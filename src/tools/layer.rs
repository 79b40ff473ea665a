use std::pin::pin;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, Either, select};
use tower::{BoxError, Layer, Service, ServiceExt};

use super::breakers::ToolBreakers;
use super::report::Outcome;
use crate::call::scope::Scope;
use crate::call::service::inner_accessors;
use crate::layers::retry::strategy::Strategy;
use crate::types::hook::contain;

/// Stops an agent from calling a tool that keeps failing. It puts [`ToolBreakers`] around any service that runs tools.
///
/// You give it two functions: one names a call's tool, and one says how a result turned out. While a tool's circuit is
/// open, calls to it fail with a [`Blocked`](super::Blocked), which you can show to the model. A call whose [`Scope`]
/// ends is dropped, and fails with that scope's [`ModelError`](crate::ModelError).
///
/// ```
/// use llm_tower::tools::{Outcome, ToolBreakers, ToolLayer};
///
/// type Call = (String, serde_json::Value);
/// let layer = ToolLayer::new(
///     ToolBreakers::default(),
///     |call: &Call| call.0.clone(),
///     |result: &Result<String, std::io::Error>| if result.is_ok() { Outcome::Success } else { Outcome::Failed },
/// );
/// ```
#[derive(Clone, Debug)]
pub struct ToolLayer<N, J> {
    breakers: ToolBreakers,
    name: N,
    judge: J,
    strategy: Strategy,
}

impl<N, J> ToolLayer<N, J> {
    /// `name` gives a request's tool, and `judge` a result's [`Outcome`].
    pub fn new(breakers: ToolBreakers, name: N, judge: J) -> Self {
        Self {
            breakers,
            name,
            judge,
            strategy: Strategy::new("tool").attempts(3),
        }
    }

    /// Sets how a [repeatable](super::Tool::repeatable) tool is retried after a timeout or a failed
    /// connection. Only its last outcome is recorded. Default: 3 attempts.
    #[must_use]
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }
}

impl<S, N: Clone, J: Clone> Layer<S> for ToolLayer<N, J> {
    type Service = GuardedTools<S, N, J>;

    fn layer(&self, inner: S) -> Self::Service {
        GuardedTools {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`ToolLayer`] makes.
#[derive(Clone, Debug)]
pub struct GuardedTools<S, N, J> {
    inner: S,
    layer: ToolLayer<N, J>,
}

inner_accessors!(GuardedTools<S, N, J>);

impl<S, R, N, J> Service<R> for GuardedTools<S, N, J>
where
    S: Service<R, Response: Send, Error: Into<BoxError> + Send, Future: Send>
        + Clone
        + Send
        + 'static,
    R: Clone + Send + 'static,
    N: Fn(&R) -> String,
    J: Fn(&Result<S::Response, S::Error>) -> Outcome + Clone + Send + 'static,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let ToolLayer {
            breakers,
            name,
            judge,
            strategy,
        } = &self.layer;
        let tool = contain("tool namer", || name(&request));
        let inner = self.inner.clone();
        let breakers = breakers.clone();
        let judge = judge.clone();
        let strategy = strategy.clone();
        let scope = Scope::current();
        let work = async move {
            let tool = tool?;
            let mut running = breakers.begin(&tool)?;
            let is_repeatable = breakers.is_repeatable(&tool);
            let mut attempt = 0;
            loop {
                let result = inner.clone().oneshot(request.clone()).await;
                let outcome = *running.outcome.insert(judge(&result));
                let may_pass = matches!(outcome, Outcome::TimedOut | Outcome::Unreachable);
                if !(is_repeatable && may_pass && strategy.should_retry(attempt)) {
                    return result.map_err(Into::into);
                }
                tokio::time::sleep(strategy.delay(attempt, fastrand::f64())).await;
                attempt += 1;
            }
        };
        Box::pin(async move {
            let Some(scope) = Scope::current().or(scope) else {
                return work.await;
            };
            // The scope comes first, so that a tool never starts in one that has ended.
            match select(pin!(scope.ended()), pin!(work)).await {
                Either::Left((error, _)) => Err(error.into()),
                Either::Right((result, _)) => result,
            }
        })
    }
}
