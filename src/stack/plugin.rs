//! The slots that a stack has for the application's layers.

use std::sync::Arc;

use tower::{BoxError, Layer, Service};

use crate::call::request::ModelRequest;
use crate::call::response::ModelResponse;
use crate::call::service::{BeginLayer, ModelClient};
use crate::types::body::Body;
use crate::types::payload::HttpRequest;

/// A tower layer that fits a slot of [`StackLayer`](crate::StackLayer). You never implement it.
///
/// Any layer does whose service takes a [`ModelRequest`], gives a [`ModelResponse`], and is `Clone`,
/// `Send` and `Sync`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not fit a slot of the stack",
    note = "it must be a `Layer<ModelClient>` whose service takes a `ModelRequest`, gives a `ModelResponse`, and is `Clone + Send + Sync`"
)]
pub trait Plugin<P = HttpRequest, R = http::Response<Body>>: Send + Sync + 'static {
    /// Puts the layer on a client.
    fn wrap(&self, inner: ModelClient<P, R>) -> ModelClient<P, R>;
}

impl<L, P: Send + 'static, R: Send + 'static> Plugin<P, R> for L
where
    L: Layer<ModelClient<P, R>> + Send + Sync + 'static,
    L::Service: Service<ModelRequest<P>, Response = ModelResponse<R>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + Sync,
{
    fn wrap(&self, inner: ModelClient<P, R>) -> ModelClient<P, R> {
        // So the call's deadline covers the layer, and an answer that it makes itself counts as no request.
        ModelClient::new(BeginLayer.layer(self.layer(inner)))
    }
}

/// Layers in the order added, the first outermost.
pub(crate) struct Slot<P, R>(Vec<Arc<dyn Plugin<P, R>>>);

impl<P: 'static, R: 'static> Slot<P, R> {
    pub(crate) fn new() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn push(&mut self, layer: impl Plugin<P, R>) {
        self.0.push(Arc::new(layer));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn wrap(&self, inner: ModelClient<P, R>) -> ModelClient<P, R> {
        self.0
            .iter()
            .rev()
            .fold(inner, |inner, layer| layer.wrap(inner))
    }
}

impl<P, R> Clone for Slot<P, R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
