//! Services that take a [`ModelRequest`]: a whole stack, a check of one, and the layer that only begins a call.

use std::task::{Context, Poll};

use futures_util::TryFutureExt;
use futures_util::future::MapErr;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service};

use super::bounded::Bounded;
use super::request::ModelRequest;
use super::response::{Classified, ModelResponse};
use crate::types::error::ModelError;

/// A service that takes [`ModelRequest`]s, and so can stand below Classify.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not take a `ModelRequest`",
    label = "this stack needs a `Transport` at its bottom",
    note = "wrap an HTTP client with `Transport::new(client)`, or a reqwest client with `Transport::from(client)`"
)]
pub trait ModelService<P>: Service<ModelRequest<P>, Error: Into<BoxError>> {}

#[diagnostic::do_not_recommend]
impl<S, P> ModelService<P> for S where S: Service<ModelRequest<P>, Error: Into<BoxError>> {}

/// Does nothing, and fails to compile with the cause if a stack cannot take HTTP requests.
///
/// Call it when the compiler says only that "`oneshot` exists but its trait bounds were not satisfied".
/// It then names what is missing: a `ClassifyLayer`, or a `Transport`.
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
pub fn check<S: Service<ModelRequest>>(_stack: &S) {}

/// A whole stack over HTTP, with its type erased. Clones share all state, so keep one in your application's.
pub type ModelClient = BoxCloneSyncService<ModelRequest, ModelResponse, ModelError>;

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
