//! The whole stack in one layer.

use serde_json::json;
use std::collections::BTreeMap;

use tower::{BoxError, Layer, Service};

use super::plugin::{Plugin, Slot};
use crate::call::event::Observer;
use crate::call::request::ModelRequest;
use crate::call::response::ModelResponse;
use crate::call::service::ModelClient;
use crate::fleet::client::Fleet;
use crate::layers::authorize::layer::AuthorizeLayer;
use crate::layers::breaker::layer::{CircuitBreakerLayer, Circuits};
use crate::layers::budget::accounts::Accounts;
use crate::layers::budget::layer::BudgetLayer;
use crate::layers::classify::layer::ClassifyLayer;
use crate::layers::compact::layer::CompactLayer;
use crate::layers::conversation::layer::ConversationLayer;
use crate::layers::count::layer::CountLayer;
use crate::layers::fallback::layer::FallbackLayer;
use crate::layers::fallback::routes::Routes;
use crate::layers::hedge::layer::HedgeLayer;
use crate::layers::limit::layer::RateLimitLayer;
use crate::layers::limit::status::Balances;
use crate::layers::mend::layer::MendLayer;
use crate::layers::observe::layer::ObserveLayer;
use crate::layers::resume::layer::ResumeLayer;
use crate::layers::retry::layer::RetryLayer;
use crate::layers::tenant::layer::TenantLayer;
#[cfg(feature = "validate")]
use crate::layers::validate::layer::ValidateLayer;
use crate::types::error::ModelError;
use crate::types::target::{ANY_MODEL, Target};

/// The whole stack as one layer, for HTTP. Start here, unless you want to choose the layers yourself.
///
/// From the top, they are Observe, [yours for each call](Self::per_call), Tenant, Count, Conversation, Resume,
/// Hedge, Fallback, Compact, Validate, Retry, Translate, Mend, CircuitBreaker, RateLimit, Budget,
/// [yours for each attempt](Self::per_attempt), Authorize and Classify.
///
/// Tenant, Hedge, Compact, Validate and Budget are there only if you give them, Resume with its delivery, and
/// Translate with its feature. The default has no routes, so each request goes to the URL that it names.
///
/// ```
/// use llm_tower::testing::{Answer, ScriptedProvider};
/// use llm_tower::{ModelRequest, Route, StackLayer, Target};
/// use tower::{Layer, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let provider = ScriptedProvider::default().script("a", [Answer::error(401, "bad key")]).script("b", [Answer::text("Hi")]);
/// let route = Route::new([Target::new("acme", "a"), Target::new("acme", "b")]);
/// let client = StackLayer::new(route).layer(provider);
///
/// let request = ModelRequest::json("/chat/completions", &serde_json::json!({"model": "chat"}))?;
/// assert_eq!(client.oneshot(request).await?.target().model(), "b");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct StackLayer {
    observe: ObserveLayer,
    hedge: Option<HedgeLayer>,
    tenants: Option<TenantLayer>,
    conversations: ConversationLayer,
    pub(crate) fallback: FallbackLayer,
    compact: Option<CompactLayer>,
    #[cfg(feature = "validate")]
    validate: Option<ValidateLayer>,
    retry: RetryLayer,
    mend: MendLayer,
    breaker: CircuitBreakerLayer,
    budget: Option<BudgetLayer>,
    limit: RateLimitLayer,
    classify: ClassifyLayer,
    per_call: Slot,
    per_attempt: Slot,
    pub(crate) fleet: Option<Fleet>,
}

impl Default for StackLayer {
    fn default() -> Self {
        Self::new(Routes::default())
    }
}

impl StackLayer {
    /// The default stack, on these routes.
    pub fn new(routes: impl Into<Routes>) -> Self {
        Self {
            observe: ObserveLayer::default(),
            hedge: None,
            tenants: None,
            conversations: ConversationLayer::default(),
            fallback: FallbackLayer::new(routes),
            compact: None,
            #[cfg(feature = "validate")]
            validate: None,
            retry: RetryLayer::default(),
            mend: MendLayer::default(),
            breaker: CircuitBreakerLayer::default(),
            budget: None,
            limit: RateLimitLayer::default(),
            classify: ClassifyLayer::default(),
            per_call: Slot::default(),
            per_attempt: Slot::default(),
            fleet: None,
        }
    }

    /// Adds an observer.
    #[must_use]
    pub fn observe(self, observer: impl Observer) -> Self {
        Self {
            observe: self.observe.and(observer),
            ..self
        }
    }

    /// Gives each tenant its own caps, rate limits and keys.
    #[must_use]
    pub fn tenants(self, layer: TenantLayer) -> Self {
        let stack = Self {
            tenants: Some(layer),
            ..self
        };
        // Otherwise a tenant's cap for a budget that is missing would be ignored.
        match stack.budget {
            Some(_) => stack,
            None => stack.budget(BudgetLayer::new([])),
        }
    }

    /// Sets where stored conversations are remembered. By default that is this process's memory.
    #[must_use]
    pub fn conversations(self, layer: ConversationLayer) -> Self {
        Self {
            conversations: layer,
            ..self
        }
    }

    /// Adds hedging.
    #[must_use]
    pub fn hedge(self, layer: HedgeLayer) -> Self {
        Self {
            hedge: Some(layer),
            ..self
        }
    }

    /// Adds compaction.
    #[must_use]
    pub fn compact(self, layer: CompactLayer) -> Self {
        Self {
            compact: Some(layer),
            ..self
        }
    }

    /// Adds validation.
    #[cfg(feature = "validate")]
    #[must_use]
    pub fn validate(self, layer: ValidateLayer) -> Self {
        Self {
            validate: Some(layer),
            ..self
        }
    }

    /// Adds budgets.
    #[must_use]
    pub fn budget(self, layer: BudgetLayer) -> Self {
        Self {
            budget: Some(self.fleet.iter().fold(layer, BudgetLayer::fleet)),
            ..self
        }
    }

    /// Adds a layer of your own that sees each call once, in the caller's format and before a target is
    /// chosen: a cache, say. The first that is added is the outermost.
    ///
    /// ```
    /// use llm_tower::{ModelRequest, StackLayer};
    /// use tower::util::MapRequestLayer;
    ///
    /// let stack = StackLayer::default().per_call(MapRequestLayer::new(|request: ModelRequest| request.with_tenant("acme")));
    /// ```
    #[must_use]
    pub fn per_call(mut self, layer: impl Plugin) -> Self {
        self.per_call.push(layer);
        self
    }

    /// Adds a layer of your own that sees each attempt just before it is sent, with its target's URL, key
    /// and format. The first that is added is the outermost.
    #[must_use]
    pub fn per_attempt(mut self, layer: impl Plugin) -> Self {
        self.per_attempt.push(layer);
        self
    }

    /// Changes the Fallback layer.
    #[must_use]
    pub fn fallback(self, change: impl FnOnce(FallbackLayer) -> FallbackLayer) -> Self {
        Self {
            fallback: change(self.fallback),
            ..self
        }
    }

    /// Changes the Retry layer.
    #[must_use]
    pub fn retry(self, change: impl FnOnce(RetryLayer) -> RetryLayer) -> Self {
        Self {
            retry: change(self.retry),
            ..self
        }
    }

    /// Changes the Mend layer.
    #[must_use]
    pub fn mend(self, change: impl FnOnce(MendLayer) -> MendLayer) -> Self {
        Self {
            mend: change(self.mend),
            ..self
        }
    }

    /// Changes the CircuitBreaker layer.
    #[must_use]
    pub fn breaker(self, change: impl FnOnce(CircuitBreakerLayer) -> CircuitBreakerLayer) -> Self {
        let breaker = change(self.breaker);
        let missing_fleet = self.fleet.as_ref().filter(|_| !breaker.has_fleet());
        Self {
            breaker: missing_fleet
                .into_iter()
                .fold(breaker, CircuitBreakerLayer::fleet),
            ..self
        }
    }

    /// Changes the RateLimit layer.
    #[must_use]
    pub fn limiter(self, change: impl FnOnce(RateLimitLayer) -> RateLimitLayer) -> Self {
        let limit = change(self.limit);
        let missing_fleet = self.fleet.as_ref().filter(|_| !limit.has_fleet());
        Self {
            limit: missing_fleet.into_iter().fold(limit, RateLimitLayer::fleet),
            ..self
        }
    }

    /// Changes the Classify layer.
    #[must_use]
    pub fn classify(self, change: impl FnOnce(ClassifyLayer) -> ClassifyLayer) -> Self {
        Self {
            classify: change(self.classify),
            ..self
        }
    }

    /// Shares limits, pauses, circuits and budgets with other processes.
    #[must_use]
    pub fn fleet(self, fleet: &Fleet) -> Self {
        let budget = self.budget.map(|budget| budget.fleet(fleet));
        Self {
            breaker: self.breaker.fleet(fleet),
            limit: self.limit.fleet(fleet),
            budget,
            fleet: Some(fleet.clone()),
            ..self
        }
    }

    /// Keeps budgets' accounts in an SQLite file, and the limits of any target that has one over more than ten minutes.
    /// They then hold from run to run, and for all processes that name the file.
    #[cfg(feature = "sqlite")]
    pub fn state(
        self,
        path: impl AsRef<std::path::Path>,
    ) -> Result<Self, crate::types::config_error::ConfigError> {
        let store = crate::fleet::sqlite::SqliteStore::open(path)?;
        Ok(self.fleet(&Fleet::for_lasting_state(store)))
    }

    /// Takes over another stack's circuits, queues, learned limits and accounts, wherever the target or the
    /// budget is the same. Call it after any layer is replaced or added. [`RunningStack`](crate::RunningStack) does it for you.
    ///
    /// The two stacks then share that state, so calls that are still on the old one count against the new one's limits.
    #[must_use]
    pub fn inherit(self, older: &Self) -> Self {
        let stack = match self.fleet.as_ref().zip(older.fleet.as_ref()) {
            Some((own, older)) if own.has_store_of(older) => self.fleet(older),
            _ => self,
        };
        // Accounts outlast a reload that has no budgets, in case the next brings them back.
        let no_budgets = || older.budget.as_ref().map(|_| BudgetLayer::new([]));
        let budget = stack.budget.or_else(no_budgets);
        Self {
            tenants: inherit_if_both(stack.tenants, &older.tenants, TenantLayer::inherit),
            hedge: inherit_if_both(stack.hedge, &older.hedge, HedgeLayer::inherit),
            conversations: stack.conversations.inherit(&older.conversations),
            fallback: stack.fallback.inherit(&older.fallback),
            retry: stack.retry.inherit(&older.retry),
            mend: stack.mend.inherit(&older.mend),
            breaker: stack.breaker.inherit(&older.breaker),
            limit: stack.limit.inherit(&older.limit),
            budget: inherit_if_both(budget, &older.budget, BudgetLayer::inherit),
            classify: stack.classify.inherit(&older.classify),
            ..stack
        }
    }

    /// Each route's targets: see [`FallbackLayer::routes`].
    pub fn routes(&self) -> BTreeMap<String, Vec<Target>> {
        self.fallback.routes()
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

    /// Waits up to `limit` for spend that is still on its way to a fleet's store. Call it before the process exits.
    pub async fn flush(&self, limit: std::time::Duration) -> bool {
        match &self.fleet {
            Some(fleet) => fleet.flush(limit).await,
            None => true,
        }
    }

    /// A view of the circuits. Take it after the last change.
    pub fn circuits(&self) -> Circuits {
        self.breaker.handle()
    }

    /// A view of the limits' balances and queues. Take it after the last change.
    pub fn balances(&self) -> Balances {
        self.limit.handle()
    }

    /// A view of the budgets. `None` if neither this stack nor one that it inherits from has had any.
    pub fn accounts(&self) -> Option<Accounts> {
        self.budget.as_ref().map(BudgetLayer::handle)
    }

    /// This stack on a new reqwest client with the default connect timeout.
    #[cfg(feature = "reqwest")]
    pub fn client(&self) -> Result<ModelClient, crate::types::config_error::ConfigError> {
        Ok(self.layer(crate::adapter::transport::Transport::reqwest(
            crate::adapter::transport::CONNECT_TIMEOUT,
        )?))
    }
}

fn inherit_if_both<L>(layer: Option<L>, older: &Option<L>, inherit: fn(L, &L) -> L) -> Option<L> {
    layer.map(|layer| older.iter().fold(layer, inherit))
}

impl<S, B> Layer<S> for StackLayer
where
    S: Service<ModelRequest, Response = http::Response<B>, Error: Into<BoxError>, Future: Send>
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
        let mut client = if self.budget.is_none() && self.per_attempt.is_empty() {
            self.retrying(classified)
        } else {
            let mut client = self.per_attempt.wrap(ModelClient::new(classified));
            if let Some(budget) = &self.budget {
                client = ModelClient::new(budget.layer(client));
            }
            self.retrying(client)
        };
        #[cfg(feature = "validate")]
        if let Some(validate) = &self.validate {
            client = ModelClient::new(validate.layer(client));
        }
        if let Some(compact) = &self.compact {
            client = ModelClient::new(compact.layer(client));
        }
        let routed = self.fallback.layer(client);
        let mut client = if self.hedge.is_none() && !self.classify.is_resumable() {
            self.above_routes(routed)
        } else {
            let mut client = ModelClient::new(routed);
            if let Some(hedge) = &self.hedge {
                client = ModelClient::new(hedge.layer(client));
            }
            if self.classify.is_resumable() {
                client = ModelClient::new(ResumeLayer.layer(client));
            }
            self.above_routes(client)
        };
        if let Some(tenants) = &self.tenants {
            client = ModelClient::new(tenants.layer(client));
        }
        self.circuits().report_adopted_to(self.observe.clone());
        ModelClient::new(self.observe.layer(self.per_call.wrap(client)))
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
        let conversations = self
            .conversations
            .clone()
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
        let guarded = self.mend.layer(self.breaker.layer(self.limit.layer(inner)));
        #[cfg(feature = "translate")]
        let guarded = crate::layers::translate::layer::TranslateLayer.layer(guarded);
        ModelClient::new(self.retry.layer(guarded))
    }
}
