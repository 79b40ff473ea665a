//! The slots that a stack has for the application's layers.

use std::fmt;
use std::sync::Arc;

use tower::{BoxError, Layer, Service};

use crate::call::request::ModelRequest;
use crate::call::response::ModelResponse;
use crate::call::service::{BeginLayer, ModelClient};

/// A tower layer that fits a slot of [`StackLayer`](crate::StackLayer). You never implement it.
///
/// Any layer does whose service takes a [`ModelRequest`], gives a [`ModelResponse`], and is `Clone`,
/// `Send` and `Sync`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not fit a slot of the stack",
    note = "it must be a `Layer<ModelClient>` whose service takes a `ModelRequest`, gives a `ModelResponse`, and is `Clone + Send + Sync`"
)]
pub trait Plugin: Send + Sync + 'static {
    /// Puts the layer on a client.
    fn wrap(&self, inner: ModelClient) -> ModelClient;
}

impl<L> Plugin for L
where
    L: Layer<ModelClient> + Send + Sync + 'static,
    L::Service: Service<ModelRequest, Response = ModelResponse, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + Sync,
{
    fn wrap(&self, inner: ModelClient) -> ModelClient {
        // So the call's deadline covers the layer, and an answer that it makes itself counts as no request.
        ModelClient::new(BeginLayer.layer(self.layer(inner)))
    }
}

/// Layers in the order added, the first outermost.
#[derive(Clone, Default)]
pub(crate) struct Slot(Vec<Arc<dyn Plugin>>);

impl Slot {
    pub(crate) fn push(&mut self, layer: impl Plugin) {
        self.0.push(Arc::new(layer));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn wrap(&self, inner: ModelClient) -> ModelClient {
        self.0
            .iter()
            .rev()
            .fold(inner, |inner, layer| layer.wrap(inner))
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot")
            .field("layers", &self.0.len())
            .finish()
    }
}
