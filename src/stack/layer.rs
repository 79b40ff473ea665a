//! The whole stack in one layer.

use std::collections::BTreeMap;
use std::fmt;

use tower::Layer;

use super::plugin::{Plugin, Slot};
use crate::call::event::Observer;
use crate::call::service::{ModelClient, ViewLayer};
use crate::call::view::PayloadView;
use crate::fleet::client::Fleet;
use crate::layers::breaker::layer::{CircuitBreakerLayer, Circuits};
use crate::layers::budget::accounts::Accounts;
use crate::layers::budget::layer::BudgetLayer;
use crate::layers::classify::adapter::AnswerForm;
use crate::layers::classify::http::Http;
use crate::layers::classify::layer::ClassifyLayer;
use crate::layers::compact::layer::CompactLayer;
use crate::layers::conversation::layer::ConversationLayer;
use crate::layers::fallback::layer::FallbackLayer;
use crate::layers::fallback::routes::Routes;
use crate::layers::hedge::layer::HedgeLayer;
use crate::layers::limit::layer::RateLimitLayer;
use crate::layers::limit::status::Balances;
use crate::layers::mend::layer::MendLayer;
use crate::layers::observe::layer::ObserveLayer;
use crate::layers::retry::layer::RetryLayer;
use crate::layers::tenant::layer::TenantLayer;
use crate::types::payload::HttpRequest;
use crate::types::target::Target;

/// The whole stack as one layer. Start here, unless you want to choose the layers yourself. It is for HTTP, or with
/// [`typed`](Self::typed) for a client's own types.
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
pub struct StackLayer<P = HttpRequest, A: AnswerForm = Http> {
    pub(super) common: Common,
    pub(super) view: Option<ViewLayer<P>>,
    pub(crate) fallback: FallbackLayer<P>,
    pub(super) compact: Option<CompactLayer<P>>,
    pub(super) classify: ClassifyLayer<A>,
    pub(super) per_call: Slot<P, A::Answer>,
    pub(super) per_attempt: Slot<P, A::Answer>,
}

/// The layers whose types do not depend on the payload. The last three do their work only over HTTP.
#[derive(Clone, Debug, Default)]
pub(super) struct Common {
    pub observe: ObserveLayer,
    pub hedge: Option<HedgeLayer>,
    pub tenants: Option<TenantLayer>,
    pub retry: RetryLayer,
    pub breaker: CircuitBreakerLayer,
    pub limit: RateLimitLayer,
    pub budget: Option<BudgetLayer>,
    pub fleet: Option<Fleet>,
    pub conversations: ConversationLayer,
    pub mend: MendLayer,
    #[cfg(feature = "validate")]
    pub validate: Option<crate::layers::validate::layer::ValidateLayer>,
}

impl<P: 'static, A: AnswerForm> StackLayer<P, A> {
    pub(super) fn on(routes: Routes<P>, classify: ClassifyLayer<A>) -> Self {
        Self {
            common: Common::default(),
            view: None,
            fallback: FallbackLayer::new(routes),
            compact: None,
            classify,
            per_call: Slot::new(),
            per_attempt: Slot::new(),
        }
    }

    /// Tells the layers about the payloads. They then get token limits, exact holds, probes, redacted errors, and
    /// circuits that one bad request cannot open. HTTP needs none.
    #[must_use]
    pub fn view(mut self, view: impl PayloadView<P>) -> Self {
        self.view = Some(ViewLayer::new(view));
        self
    }

    /// Adds an observer.
    #[must_use]
    pub fn observe(mut self, observer: impl Observer) -> Self {
        self.common.observe = self.common.observe.and(observer);
        self
    }

    /// Gives each tenant its own caps, rate limits and keys.
    #[must_use]
    pub fn tenants(mut self, layer: TenantLayer) -> Self {
        self.common.tenants = Some(layer);
        // Otherwise a tenant's cap for a budget that is missing would be ignored.
        match self.common.budget {
            Some(_) => self,
            None => self.budget(BudgetLayer::new([])),
        }
    }

    /// Adds hedging.
    #[must_use]
    pub fn hedge(mut self, layer: HedgeLayer) -> Self {
        self.common.hedge = Some(layer);
        self
    }

    /// Adds compaction.
    #[must_use]
    pub fn compact(mut self, layer: CompactLayer<P>) -> Self {
        self.compact = Some(layer);
        self
    }

    /// Adds budgets.
    #[must_use]
    pub fn budget(mut self, layer: BudgetLayer) -> Self {
        self.common.budget = Some(self.common.fleet.iter().fold(layer, BudgetLayer::fleet));
        self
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
    pub fn per_call(mut self, layer: impl Plugin<P, A::Answer>) -> Self {
        self.per_call.push(layer);
        self
    }

    /// Adds a layer of your own that sees each attempt just before it is sent, with its target's URL, key
    /// and format. The first that is added is the outermost.
    #[must_use]
    pub fn per_attempt(mut self, layer: impl Plugin<P, A::Answer>) -> Self {
        self.per_attempt.push(layer);
        self
    }

    /// Changes the Fallback layer.
    #[must_use]
    pub fn fallback(mut self, change: impl FnOnce(FallbackLayer<P>) -> FallbackLayer<P>) -> Self {
        self.fallback = change(self.fallback);
        self
    }

    /// Changes the Retry layer.
    #[must_use]
    pub fn retry(mut self, change: impl FnOnce(RetryLayer) -> RetryLayer) -> Self {
        self.common.retry = change(self.common.retry);
        self
    }

    /// Changes the CircuitBreaker layer.
    #[must_use]
    pub fn breaker(
        mut self,
        change: impl FnOnce(CircuitBreakerLayer) -> CircuitBreakerLayer,
    ) -> Self {
        let breaker = change(self.common.breaker);
        let missing_fleet = self
            .common
            .fleet
            .as_ref()
            .filter(|fleet| fleet.shares_everything() && !breaker.has_fleet());
        self.common.breaker = match missing_fleet {
            Some(fleet) => breaker.fleet(fleet),
            None => breaker,
        };
        self
    }

    /// Changes the RateLimit layer.
    #[must_use]
    pub fn limiter(mut self, change: impl FnOnce(RateLimitLayer) -> RateLimitLayer) -> Self {
        let limit = change(self.common.limit);
        self.common.limit = match self.common.fleet.as_ref().filter(|_| !limit.has_fleet()) {
            Some(fleet) => limit.fleet(fleet),
            None => limit,
        };
        self
    }

    /// Changes the Classify layer.
    #[must_use]
    pub fn classify(mut self, change: impl FnOnce(ClassifyLayer<A>) -> ClassifyLayer<A>) -> Self {
        self.classify = change(self.classify);
        self
    }

    /// Shares limits, pauses, circuits and budgets with other processes.
    #[must_use]
    pub fn fleet(mut self, fleet: &Fleet) -> Self {
        self.common = self.common.fleet(fleet);
        self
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
    /// The two stacks then share that state, so calls on either count against the same limits. That also joins a typed
    /// client's stack for whole answers to its stack for streams.
    #[must_use]
    pub fn inherit<B: AnswerForm>(mut self, older: &StackLayer<P, B>) -> Self {
        self.common = self.common.inherit(&older.common);
        self.fallback = self.fallback.inherit(&older.fallback);
        self.classify = self.classify.inherit(&older.classify);
        self
    }

    /// Each route's targets: see [`FallbackLayer::routes`].
    pub fn routes(&self) -> BTreeMap<String, Vec<Target>> {
        self.fallback.routes()
    }

    /// Waits up to `limit` for spend that is still on its way to a fleet's store. Call it before the process exits.
    pub async fn flush(&self, limit: std::time::Duration) -> bool {
        match &self.common.fleet {
            Some(fleet) => fleet.flush(limit).await,
            None => true,
        }
    }

    /// A view of the circuits. Take it after the last change.
    pub fn circuits(&self) -> Circuits {
        self.common.breaker.handle()
    }

    /// A view of the limits' balances and queues. Take it after the last change.
    pub fn balances(&self) -> Balances {
        self.common.limit.handle()
    }

    /// A view of the budgets. `None` if neither this stack nor one that it inherits from has had any.
    pub fn accounts(&self) -> Option<Accounts> {
        self.common.budget.as_ref().map(BudgetLayer::handle)
    }
}

impl Common {
    fn fleet(self, fleet: &Fleet) -> Self {
        Self {
            breaker: self.breaker.fleet(fleet),
            limit: self.limit.fleet(fleet),
            budget: self.budget.map(|budget| budget.fleet(fleet)),
            fleet: Some(fleet.clone()),
            ..self
        }
    }

    fn inherit(self, older: &Self) -> Self {
        let own = match self.fleet.as_ref().zip(older.fleet.as_ref()) {
            Some((own, older)) if own.has_store_of(older) => self.fleet(older),
            _ => self,
        };
        // Accounts outlast a reload that has no budgets, in case the next brings them back.
        let no_budgets = || older.budget.as_ref().map(|_| BudgetLayer::new([]));
        let budget = own.budget.or_else(no_budgets);
        Self {
            tenants: inherit_if_both(own.tenants, &older.tenants, TenantLayer::inherit),
            hedge: inherit_if_both(own.hedge, &older.hedge, HedgeLayer::inherit),
            conversations: own.conversations.inherit(&older.conversations),
            retry: own.retry.inherit(&older.retry),
            mend: own.mend.inherit(&older.mend),
            breaker: own.breaker.inherit(&older.breaker),
            limit: own.limit.inherit(&older.limit),
            budget: inherit_if_both(budget, &older.budget, BudgetLayer::inherit),
            ..own
        }
    }
}

fn inherit_if_both<L>(layer: Option<L>, older: &Option<L>, inherit: fn(L, &L) -> L) -> Option<L> {
    layer.map(|layer| older.iter().fold(layer, inherit))
}

impl<P: Clone + Send + Sync + 'static, A: AnswerForm> StackLayer<P, A> {
    /// Adds Budget and the application's layers for each attempt.
    pub(super) fn around_attempts(
        &self,
        inner: ModelClient<P, A::Answer>,
    ) -> ModelClient<P, A::Answer> {
        let client = self.per_attempt.wrap(inner);
        match &self.common.budget {
            Some(budget) => ModelClient::new(budget.layer(client)),
            None => client,
        }
    }

    /// Adds the layers that see each call once, from Tenant up.
    pub(super) fn around_calls(
        &self,
        mut client: ModelClient<P, A::Answer>,
    ) -> ModelClient<P, A::Answer> {
        let Common {
            observe, tenants, ..
        } = &self.common;
        if let Some(tenants) = tenants {
            client = ModelClient::new(tenants.layer(client));
        }
        self.circuits().report_adopted_to(observe.clone());
        let observed = observe.layer(self.per_call.wrap(client));
        match &self.view {
            Some(view) => ModelClient::new(view.layer(observed)),
            None => ModelClient::new(observed),
        }
    }
}

impl<P, A: AnswerForm> Clone for StackLayer<P, A> {
    fn clone(&self) -> Self {
        Self {
            common: self.common.clone(),
            view: self.view.clone(),
            fallback: self.fallback.clone(),
            compact: self.compact.clone(),
            classify: self.classify.clone(),
            per_call: self.per_call.clone(),
            per_attempt: self.per_attempt.clone(),
        }
    }
}

impl<P, A: AnswerForm> fmt::Debug for StackLayer<P, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StackLayer")
            .field("fallback", &self.fallback)
            .field("classify", &self.classify)
            .field("common", &self.common)
            .finish_non_exhaustive()
    }
}
