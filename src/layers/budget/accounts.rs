//! A view of what has been spent.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use tokio::time::Instant;

use super::rule::Payer;
use super::shared::Shared;
use super::spend::Spend;
use crate::call::scope::Scope;
use crate::types::target::Target;

/// Shows what is spent or held, in tokens or money. Each method gives `None` for an unknown budget, or
/// while a fleet's store is away.
#[derive(Clone)]
pub struct Accounts(pub(super) Arc<Shared>);

/// One budget, in tokens or money.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BudgetStatus {
    /// Its name.
    pub name: String,
    /// Its cap.
    pub cap: f64,
    /// What is spent or held. `None` if it has an account for each tenant or run, or while a fleet's store is away.
    pub spent: Option<f64>,
}

impl Accounts {
    /// The total of a budget with one account.
    pub async fn spent(&self, budget: &str) -> Option<f64> {
        self.read(budget, "", None).await
    }

    /// One tenant's total.
    pub async fn spent_by_tenant(&self, budget: &str, tenant: &str) -> Option<f64> {
        self.read(budget, tenant, None).await
    }

    /// One run's total.
    pub async fn spent_by_run(&self, budget: &str, run: &Scope) -> Option<f64> {
        self.read(budget, "", Some(run)).await
    }

    /// What this process has been charged for one target.
    pub fn spent_on(&self, target: &Target) -> Spend {
        self.0
            .by_target
            .get(target)
            .map(|spend| *spend.lock())
            .unwrap_or_default()
    }

    /// Every budget, in the order given.
    pub async fn budgets(&self) -> Vec<BudgetStatus> {
        let mut all = Vec::new();
        for budget in &self.0.budgets {
            let spent = match budget.payer {
                Payer::Everyone => self.spent(&budget.name).await,
                Payer::Tenant | Payer::Run => None,
            };
            all.push(BudgetStatus {
                name: budget.name.clone(),
                cap: budget.in_own_units(budget.cap),
                spent,
            });
        }
        all
    }

    async fn read(&self, name: &str, tenant: &str, run: Option<&Scope>) -> Option<f64> {
        let shared = &self.0;
        let budget = shared.budgets.iter().find(|budget| budget.name == name)?;
        let account = budget.account(tenant, run.map(Scope::run_id).as_ref());
        let spent = match shared.fleet_for(budget) {
            Some(fleet) => fleet.ask(fleet.store().spent(&account)).await?,
            None => shared.ledger.lock().spent(&account, Instant::now()),
        };
        Some(budget.in_own_units(spent))
    }
}

impl fmt::Debug for Accounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accounts").finish_non_exhaustive()
    }
}
