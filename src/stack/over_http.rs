//! The stack over HTTP, which also has the layers that read and change requests.

use serde_json::json;
use tower::{BoxError, Layer, Service};

use super::layer::{Common, StackLayer};
use crate::call::request::ModelRequest;
use crate::call::response::ModelResponse;
use crate::call::service::{ModelClient, ModelService, ServiceError};
use crate::layers::authorize::layer::AuthorizeLayer;
use crate::layers::classify::layer::ClassifyLayer;
use crate::layers::conversation::layer::ConversationLayer;
use crate::layers::count::layer::CountLayer;
use crate::layers::fallback::routes::Routes;
use crate::layers::mend::layer::MendLayer;
use crate::layers::resume::layer::ResumeLayer;
#[cfg(feature = "validate")]
use crate::layers::validate::layer::ValidateLayer;
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;
use crate::types::target::ANY_MODEL;

impl Default for StackLayer {
    fn default() -> Self {
        Self::new(Routes::default())
    }
}

impl StackLayer {
    /// The default stack, on these routes.
    pub fn new(routes: impl Into<Routes>) -> Self {
        Self::on(routes.into(), ClassifyLayer::default())
    }

    /// Sets where stored conversations are remembered. By default that is this process's memory.
    #[must_use]
    pub fn conversations(mut self, layer: ConversationLayer) -> Self {
        self.common.conversations = layer;
        self
    }

    /// Adds validation.
    #[cfg(feature = "validate")]
    #[must_use]
    pub fn validate(mut self, layer: ValidateLayer) -> Self {
        self.common.validate = Some(layer);
        self
    }

    /// Changes the Mend layer.
    #[must_use]
    pub fn mend(mut self, change: impl FnOnce(MendLayer) -> MendLayer) -> Self {
        self.common.mend = change(self.common.mend);
        self
    }

    /// The routes' names as a list of models, which OpenAI's and Anthropic's clients both read. A server gives it for `GET /models`.
    pub fn models(&self) -> serde_json::Value {
        let names: Vec<String> = self
            .routes()
            .into_keys()
            .filter(|name| name != ANY_MODEL)
            .collect();
        let model = |name: &String| {
            json!({
                "id": name, "object": "model", "created": 0, "owned_by": "llm-tower",
                "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z",
            })
        };
        let models: Vec<_> = names.iter().map(model).collect();
        json!({"object": "list", "data": models, "has_more": false, "first_id": names.first(), "last_id": names.last()})
    }

    /// This stack on a new reqwest client with the default connect timeout.
    #[cfg(feature = "reqwest")]
    pub fn client(&self) -> Result<ModelClient, crate::types::config_error::ConfigError> {
        Ok(self.layer(crate::adapter::transport::Transport::reqwest(
            crate::adapter::transport::CONNECT_TIMEOUT,
        )?))
    }
}

impl<S, B> Layer<S> for StackLayer
where
    S: ModelService<HttpRequest, Response = http::Response<B>, Error: ServiceError, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
    B: http_body::Body<Data = bytes::Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Service = ModelClient;

    fn layer(&self, transport: S) -> ModelClient {
        // An optional layer is boxed in only where it is present, so that other stacks pay nothing for it.
        let classified = AuthorizeLayer.layer(self.classify.layer(transport));
        let mut client = if self.common.budget.is_none() && self.per_attempt.is_empty() {
            self.retrying(classified)
        } else {
            self.retrying(self.around_attempts(ModelClient::new(classified)))
        };
        #[cfg(feature = "validate")]
        if let Some(validate) = &self.common.validate {
            client = ModelClient::new(validate.layer(client));
        }
        if let Some(compact) = &self.compact {
            client = ModelClient::new(compact.layer(client));
        }
        let routed = self.fallback.layer(client);
        if self.common.hedge.is_none() && !self.classify.is_resumable() {
            return self.around_calls(self.above_routes(routed));
        }
        let mut client = ModelClient::new(routed);
        if let Some(hedge) = &self.common.hedge {
            client = ModelClient::new(hedge.layer(client));
        }
        if self.classify.is_resumable() {
            client = ModelClient::new(ResumeLayer.layer(client));
        }
        self.around_calls(self.above_routes(client))
    }
}

impl StackLayer {
    /// Count and Conversation, which must know the routes.
    fn above_routes<S>(&self, inner: S) -> ModelClient
    where
        S: Service<ModelRequest, Response = ModelResponse, Error = ModelError, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        let fallback = self.fallback.clone();
        // No provider has stored an answer that is made of two streams.
        let may_splice = self.classify.is_resumable();
        let conversations = self.common.conversations.clone();
        let conversations = conversations
            .only_for(move |target| may_splice || fallback.may_lose_conversation(target));
        let fallback = self.fallback.clone();
        let count = CountLayer::only_for(move |target| fallback.has_route(target));
        ModelClient::new(count.layer(conversations.layer(inner)))
    }

    /// The layers from Retry down to RateLimit.
    fn retrying<S>(&self, inner: S) -> ModelClient
    where
        S: Service<ModelRequest, Response = ModelResponse, Error = ModelError, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        let Common {
            retry,
            mend,
            breaker,
            limit,
            ..
        } = &self.common;
        let guarded = mend.layer(breaker.layer(limit.layer(inner)));
        #[cfg(feature = "translate")]
        let guarded = crate::layers::translate::layer::TranslateLayer.layer(guarded);
        ModelClient::new(retry.layer(guarded))
    }
}
