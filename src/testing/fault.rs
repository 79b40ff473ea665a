use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tower::{BoxError, Layer, Service};

use super::answer::{Answer, ScriptedBody};
use crate::call::request::ModelRequest;
use crate::layers::classify::reply::Reply;
use crate::layers::classify::verdict::Verdict;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::target::Target;

/// Answers a share of requests with a fault in place of the real service. Put it below Classify.
///
/// ```
/// use llm_tower::testing::{Answer, FaultLayer};
///
/// let faults = FaultLayer::new(7).fault(0.1, Answer::error(503, "Overloaded")).fault(0.05, Answer::reset());
/// ```
#[derive(Clone, Debug)]
pub struct FaultLayer {
    faults: Vec<(f64, Answer)>,
    random: Arc<Mutex<fastrand::Rng>>,
}

impl FaultLayer {
    /// The same seed gives the same sequence of faults.
    pub fn new(seed: u64) -> Self {
        Self {
            faults: Vec::new(),
            random: Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))),
        }
    }

    /// Gives this answer to a share of requests, from 0 to 1.
    #[must_use]
    pub fn fault(mut self, share: f64, answer: Answer) -> Self {
        self.faults.push((share, answer));
        self
    }

    /// The same faults for a service that has response types of its own. A status comes as the [`ModelError`] that the
    /// built-in rules make of it.
    ///
    /// ```
    /// use llm_tower::testing::{Answer, FaultLayer};
    ///
    /// let faults = FaultLayer::new(7).fault(0.1, Answer::error(503, "Overloaded")).fault(0.01, Answer::silence()).typed();
    /// ```
    pub fn typed(self) -> TypedFaultLayer {
        TypedFaultLayer(Arc::new(self))
    }

    fn draw(&self) -> Option<Answer> {
        let mut draw = self.random.lock().f64();
        let is_drawn = |(share, _): &&(f64, Answer)| {
            draw -= share;
            draw < 0.0
        };
        let (_, answer) = self.faults.iter().find(is_drawn)?;
        Some(answer.clone())
    }
}

impl<S> Layer<S> for FaultLayer {
    type Service = Faulty<S>;

    fn layer(&self, inner: S) -> Faulty<S> {
        Faulty {
            inner,
            layer: Arc::new(self.clone()),
        }
    }
}

/// The service that [`FaultLayer`] makes.
#[derive(Clone, Debug)]
pub struct Faulty<S> {
    inner: S,
    layer: Arc<FaultLayer>,
}

impl<S, R, B> Service<R> for Faulty<S>
where
    S: Service<
            R,
            Response = http::Response<B>,
            Error: Into<BoxError> + 'static,
            Future: Send + 'static,
        >,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = http::Response<ScriptedBody>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: R) -> Self::Future {
        match self.layer.draw() {
            Some(answer) => Box::pin(answer.play(())),
            None => Box::pin(
                self.inner
                    .call(request)
                    .map_ok(|it| it.map(|body| body.map_err(Into::into).boxed_unsync()))
                    .map_err(Into::into),
            ),
        }
    }
}

/// From [`FaultLayer::typed`].
#[derive(Clone, Debug)]
pub struct TypedFaultLayer(Arc<FaultLayer>);

impl<S> Layer<S> for TypedFaultLayer {
    type Service = TypedFaulty<S>;

    fn layer(&self, inner: S) -> TypedFaulty<S> {
        TypedFaulty {
            inner,
            layer: self.0.clone(),
        }
    }
}

/// The service that [`TypedFaultLayer`] makes.
#[derive(Clone, Debug)]
pub struct TypedFaulty<S> {
    inner: S,
    layer: Arc<FaultLayer>,
}

impl<S, P> Service<ModelRequest<P>> for TypedFaulty<S>
where
    S: Service<ModelRequest<P>, Error: Into<BoxError> + 'static, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: ModelRequest<P>) -> Self::Future {
        let Some(answer) = self.layer.draw() else {
            return Box::pin(self.inner.call(request).map_err(Into::into));
        };
        let target = request.target().clone();
        Box::pin(async move { Err(as_error(answer, &target).await?.into()) })
    }
}

async fn as_error(answer: Answer, target: &Target) -> Result<ModelError, BoxError> {
    let (head, body) = answer.play(()).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    let reply = Reply::http(target, head.status, &head.headers, &body);
    let verdict = Verdict::builtin(&reply);
    // No answer of HTTP's can stand for one of the service's own type.
    let kind = verdict
        .as_ref()
        .and_then(|it| it.kind)
        .unwrap_or(Kind::ServerError);
    let error = ModelError::new(kind, reply.message())
        .with_facts(verdict.map(|it| it.facts).unwrap_or_default());
    Ok(error.with_response(http::Response::from_parts(head, body)))
}
