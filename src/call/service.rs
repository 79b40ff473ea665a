//! Services that take a [`ModelRequest`]: a whole stack, a check of one, and the layer that only begins a call.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::TryFutureExt;
use futures_util::future::MapErr;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service};

use super::bounded::Bounded;
use super::request::ModelRequest;
use super::response::{Classified, ModelResponse};
use super::view::PayloadView;
use crate::types::body::Body;
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

/// A service that takes [`ModelRequest`]s, and so can stand below Classify.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot stand below `ClassifyLayer`",
    label = "the layers are in the wrong order, or the stack has no `Transport`",
    note = "if that is another of our layers, move `ClassifyLayer` to the end, directly above your service",
    note = "if it is an HTTP client, wrap it with `Transport::new(client)`, or for reqwest `Transport::from(client)`"
)]
pub trait ModelService<P>: Service<ModelRequest<P>> {}

#[diagnostic::do_not_recommend]
impl<S: Service<ModelRequest<P>>, P> ModelService<P> for S {}

/// An error that Classify can read.
#[diagnostic::on_unimplemented(
    message = "your service's error `{Self}` does not implement `std::error::Error`",
    label = "`ClassifyLayer` cannot read this service's errors",
    note = "implement `Error` for it, and make it `Send + Sync + 'static`"
)]
pub trait ServiceError: Into<BoxError> {}

#[diagnostic::do_not_recommend]
impl<E: Into<BoxError>> ServiceError for E {}

/// A payload that can be sent more than once.
#[diagnostic::on_unimplemented(
    message = "the payload `{Self}` does not implement `Clone`, so it cannot be sent again",
    label = "Retry and Fallback need a copy for each attempt",
    note = "derive `Clone` for it, or put it in an `Arc`"
)]
pub trait Resendable: Clone {}

#[diagnostic::do_not_recommend]
impl<P: Clone> Resendable for P {}

/// Does nothing, and fails to compile with the cause if a stack cannot take requests, of whatever payload.
///
/// Call it when the compiler says only that "`oneshot` exists but its trait bounds were not satisfied".
/// It then names the mistake, such as a missing `ClassifyLayer` or `Transport`, or a payload without `Clone`.
///
/// ```
/// use llm_tower::testing::ScriptedProvider;
/// use llm_tower::{ClassifyLayer, RetryLayer};
///
/// let client = tower::ServiceBuilder::new()
///     .layer(RetryLayer::default())
///     .layer(ClassifyLayer::default())
///     .service(ScriptedProvider::default());
/// llm_tower::call::check(&client);
/// ```
///
/// ```compile_fail,E0277
/// use llm_tower::{RetryLayer, testing::ScriptedProvider};
///
/// let client = tower::ServiceBuilder::new().layer(RetryLayer::default()).service(ScriptedProvider::default());
/// llm_tower::call::check(&client); // "`Response<…>` has not been classified"
/// ```
pub fn check<S: Service<ModelRequest<P>>, P>(_stack: &S) {}

/// A whole stack with its type erased, which takes payloads of the type `P` and answers with an `R`. By default both are
/// HTTP's. Clones share all state, so keep one in your application's.
pub type ModelClient<P = HttpRequest, R = http::Response<Body>> =
    BoxCloneSyncService<ModelRequest<P>, ModelResponse<R>, ModelError>;

/// Gives every request a [`PayloadView`], unless it has one. Put it above all other layers.
///
/// ```
/// use llm_tower::call::{AsJson, ViewLayer};
///
/// let layer: ViewLayer<serde_json::Value> = ViewLayer::new(AsJson);
/// ```
pub struct ViewLayer<P>(Arc<dyn PayloadView<P>>);

impl<P> ViewLayer<P> {
    /// A layer with this view.
    pub fn new(view: impl PayloadView<P>) -> Self {
        Self(Arc::new(view))
    }
}

impl<P> Clone for ViewLayer<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P> fmt::Debug for ViewLayer<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ViewLayer").finish_non_exhaustive()
    }
}

impl<S, P> Layer<S> for ViewLayer<P> {
    type Service = Viewed<S, P>;

    fn layer(&self, inner: S) -> Viewed<S, P> {
        Viewed {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`ViewLayer`] makes.
#[derive(Clone, Debug)]
pub struct Viewed<S, P> {
    inner: S,
    layer: ViewLayer<P>,
}

inner_accessors!(Viewed<S, P>);

impl<S: Service<ModelRequest<P>>, P> Service<ModelRequest<P>> for Viewed<S, P> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: ModelRequest<P>) -> S::Future {
        match request.given_view() {
            Some(_) => self.inner.call(request),
            None => self.inner.call(request.with_view(self.layer.0.clone())),
        }
    }
}

/// Begins the call, so that its deadline and scope also cover the layers below, such as tower's own.
///
/// Our layers each do this when they are the outermost, so most stacks do not need it.
#[derive(Clone, Copy, Debug, Default)]
pub struct BeginLayer;

impl<S> Layer<S> for BeginLayer {
    type Service = Begin<S>;

    fn layer(&self, inner: S) -> Begin<S> {
        Begin { inner }
    }
}

/// The service that [`BeginLayer`] makes.
#[derive(Clone, Debug)]
pub struct Begin<S> {
    inner: S,
}

inner_accessors!(Begin<S>);

impl<S, P: 'static> Service<ModelRequest<P>> for Begin<S>
where
    S: Service<ModelRequest<P>, Response: Classified, Error: Into<BoxError>>,
{
    type Response = S::Response;
    type Error = ModelError;
    type Future = Bounded<MapErr<S::Future, fn(S::Error) -> ModelError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        self.inner.poll_ready(cx).map_err(ModelError::recover)
    }

    fn call(&mut self, mut request: ModelRequest<P>) -> Self::Future {
        let bounds = request.begin();
        let recover: fn(S::Error) -> ModelError = ModelError::recover;
        bounds.enforce(self.inner.call(request).map_err(recover))
    }
}

/// Gives a service the two accessors that tower's have.
macro_rules! inner_accessors {
    ($service:ident<S $(, $parameter:ident)*>) => {
        impl<S $(, $parameter)*> $service<S $(, $parameter)*> {
            /// The inner service.
            pub fn get_ref(&self) -> &S {
                &self.inner
            }

            /// Unwraps the inner service.
            pub fn into_inner(self) -> S {
                self.inner
            }
        }
    };
}
pub(crate) use inner_accessors;
