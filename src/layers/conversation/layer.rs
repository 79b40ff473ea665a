use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::Either;
use tower::{BoxError, Layer, Service};

use super::memory::MemoryStore;
use super::recall::{Named, recall};
use super::remember::{Turn, is_wanted, remember};
use super::shelf::Shelf;
use super::store::ConversationStore;
use crate::call::bounded::{Bounded, BoxedCall};
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::ModelResponse;
use crate::call::service::inner_accessors;
use crate::dialect::formats::format::Format;
use crate::dialect::request::recalled::Recalled;
use crate::dialect::request::scan::Scan;
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;

/// Remembers the turns of Responses conversations, so that one which a provider stores can go on at any target.
///
/// A request with a `previous_response_id` or an `item_reference` goes unchanged to the account that has stored those.
/// Any other target gets the earlier turns written out. Nothing is remembered of a request whose `store` is false.
///
/// Each [tenant](crate::ModelRequest::with_tenant) sees only its own turns, and an id that is known to be another's is
/// refused. An id that is not remembered goes to the account that made it. If translation made it up, the error says to
/// send the whole conversation.
///
/// [`StackLayer`](crate::StackLayer) has it. In a stack of your own, put it above Fallback.
///
/// ```
/// use llm_tower::conversation::ConversationLayer;
/// use llm_tower::{FallbackLayer, Routes};
///
/// let fallback: FallbackLayer = FallbackLayer::new(Routes::default());
/// let layers = tower::ServiceBuilder::new().layer(ConversationLayer::default()).layer(fallback);
/// ```
#[derive(Clone)]
pub struct ConversationLayer(Arc<Settings>);

#[derive(Clone)]
struct Settings {
    store: Arc<dyn ConversationStore>,
    /// Whether the store is one that nobody chose, and so gives way to an older layer's.
    has_default_store: bool,
    remembers: Arc<dyn Fn(&Target) -> bool + Send + Sync>,
}

impl ConversationLayer {
    /// A layer on this store. The default has a [`MemoryStore`].
    pub fn new(store: impl ConversationStore) -> Self {
        Self(Arc::new(Settings {
            store: Arc::new(store),
            has_default_store: false,
            remembers: Arc::new(|_| true),
        }))
    }

    /// Remembers only requests for these routes. [`StackLayer`](crate::StackLayer) leaves out those on which
    /// [nothing can be lost](crate::FallbackLayer::may_lose_conversation).
    #[must_use]
    pub fn only_for(mut self, is_wanted: impl Fn(&Target) -> bool + Send + Sync + 'static) -> Self {
        let earlier = self.0.remembers.clone();
        Arc::make_mut(&mut self.0).remembers =
            Arc::new(move |target| earlier(target) && is_wanted(target));
        self
    }

    /// Takes over another layer's store, unless it was given one of its own.
    #[must_use]
    pub fn inherit(mut self, older: &Self) -> Self {
        if self.0.has_default_store {
            Arc::make_mut(&mut self.0).store = older.0.store.clone();
        }
        self
    }

    async fn send<S>(
        self,
        mut inner: S,
        mut request: ModelRequest,
    ) -> Result<ModelResponse, ModelError>
    where
        S: Service<ModelRequest, Response = ModelResponse, Error: Into<BoxError>> + Clone,
    {
        let shelf = Shelf::of(&request, self.0.store.clone());
        let http = request.payload();
        let scan = Scan::peek(http);
        let fields = scan.json().unwrap_or_default().fields();
        let named = Named::in_request(http.uri().path(), &fields);
        let is_turn = scan.is_object && Format::of(http) == Some(Format::Responses);
        let body = (is_turn && is_wanted(&fields) && (self.0.remembers)(request.target()))
            .then(|| http.body().clone());

        let memories = recall(named, &shelf)
            .await
            .map_err(|error| request.attempt().fail(error))?;
        if !memories.responses.is_empty() || !memories.items.is_empty() {
            request
                .payload_mut()
                .extensions_mut()
                .insert(Recalled(Arc::new(memories)));
        }
        let response = Forward::new(&mut inner, request).await?;
        let Some(request) = body else {
            return Ok(response);
        };
        let answered_by = response.target().clone();
        remember(
            response,
            Turn {
                shelf,
                request,
                answered_by,
            },
        )
        .await
    }
}

impl Default for ConversationLayer {
    fn default() -> Self {
        let mut layer = Self::new(MemoryStore::default());
        Arc::make_mut(&mut layer.0).has_default_store = true;
        layer
    }
}

impl fmt::Debug for ConversationLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConversationLayer").finish_non_exhaustive()
    }
}

impl<S> Layer<S> for ConversationLayer {
    type Service = Conversation<S>;

    fn layer(&self, inner: S) -> Conversation<S> {
        Conversation {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`ConversationLayer`] makes.
#[derive(Clone, Debug)]
pub struct Conversation<S> {
    inner: S,
    layer: ConversationLayer,
}

inner_accessors!(Conversation<S>);

impl<S> Service<ModelRequest> for Conversation<S>
where
    S: Service<ModelRequest, Response = ModelResponse, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = ModelResponse;
    type Error = ModelError;
    type Future = Either<Bounded<Forward<S, HttpRequest>>, BoxedCall<ModelResponse>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: ModelRequest) -> Self::Future {
        let bounds = request.begin();
        if !request.payload().uri().path().contains("/responses") {
            return Either::Left(bounds.enforce(Forward::new(&mut self.inner, request)));
        }
        Either::Right(bounds.enforce(Box::pin(
            self.layer.clone().send(self.inner.clone(), request),
        )))
    }
}
