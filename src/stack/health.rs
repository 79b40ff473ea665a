//! One snapshot of a whole stack.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexSet;
use serde::Serialize;

use super::layer::StackLayer;
use crate::fleet::client::Fleet;
use crate::layers::breaker::circuit::CircuitStatus;
use crate::layers::budget::accounts::BudgetStatus;
use crate::layers::budget::spend::Spend;
use crate::layers::classify::adapter::AnswerForm;
use crate::layers::limit::status::LimitStatus;
use crate::types::target::Target;

/// A stack as this process sees it now. It is for operators: it names providers and quotes their errors.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// Each route's targets.
    pub routes: BTreeMap<String, Vec<Target>>,
    /// The routes' targets, called or not, and then any others that have been called.
    pub targets: Vec<TargetHealth>,
    /// The budgets.
    pub budgets: Vec<BudgetStatus>,
    /// Whether the fleet's store answers. `None` with no fleet.
    pub is_store_connected: Option<bool>,
}

/// One target in a [`Health`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TargetHealth {
    /// Its provider, its model and its key's fingerprint.
    #[serde(flatten)]
    pub target: Target,
    /// False while an operator has taken it out of service.
    pub is_in_service: bool,
    /// Whether it answers not even [probes](crate::Route::probe), so that calls pass it over.
    pub is_silent: bool,
    /// Its circuit.
    pub circuit: CircuitStatus,
    /// Why the circuit is not closed.
    pub cause: Option<String>,
    /// Its pause, limits and queue.
    pub limits: LimitStatus,
    /// Its median time to the first content, if it is on a route and has answered lately.
    pub latency: Option<Duration>,
    /// What it has cost. `None` unless the stack has a `BudgetLayer`, which may have prices and no budget.
    pub spend: Option<Spend>,
}

impl<P: 'static, A: AnswerForm> StackLayer<P, A> {
    /// A snapshot of every target and budget. It waits only for a fleet's store.
    ///
    /// ```
    /// use llm_tower::{Route, StackLayer, Target};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// let stack = StackLayer::new(Route::new([Target::new("acme", "small")]));
    /// let health = serde_json::json!(stack.health().await);
    /// assert_eq!(health["targets"][0]["circuit"]["state"], "closed");
    /// # }
    /// ```
    pub async fn health(&self) -> Health {
        let routes = self.routes();
        let circuits = self.circuits();
        let balances = self.balances();
        let accounts = self.accounts();
        let latencies = self.fallback.latencies();

        let mut called = circuits.targets();
        called.sort_by_cached_key(Target::to_string);
        let targets: IndexSet<Target> = routes.values().flatten().cloned().chain(called).collect();
        let of_target = |target: Target| TargetHealth {
            is_in_service: circuits.is_in_service(&target),
            is_silent: self.fallback.is_silent(&target),
            circuit: circuits.status(&target),
            cause: circuits
                .cause(&target)
                .map(|cause| format!("{}: {}", cause.kind(), cause.message())),
            limits: balances.status(&target),
            latency: latencies.get(&target).copied(),
            spend: accounts.as_ref().map(|accounts| accounts.spent_on(&target)),
            target,
        };
        Health {
            targets: targets.into_iter().map(of_target).collect(),
            routes,
            budgets: match &accounts {
                Some(accounts) => accounts.budgets().await,
                None => Vec::new(),
            },
            is_store_connected: self.common.fleet.as_ref().map(Fleet::is_connected),
        }
    }
}
