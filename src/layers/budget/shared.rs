//! The settings and the accounts of one [`BudgetLayer`](super::BudgetLayer).

use std::sync::Arc;

use parking_lot::Mutex;

use super::backlog::Backlog;
use super::forecast::Ceilings;
use super::ledger::Ledger;
use super::rule::{Budget, Payer};
use super::spend::Spend;
use super::waiting::WaitingLines;
use crate::call::terms::Terms;
use crate::fleet::client::Fleet;
use crate::types::price::Price;
use crate::types::target::{ByTarget, Target};
use crate::types::typical::Typical;
use crate::util::state_map::StateMap;

#[derive(Clone)]
pub(super) struct Shared {
    pub budgets: Vec<Budget>,
    pub prices: ByTarget<Price>,
    pub ceilings: Ceilings,
    pub fleet: Option<Fleet>,
    pub typical: Arc<StateMap<Target, Mutex<Typical>>>,
    pub waiting: WaitingLines,
    pub backlog: Backlog,
    pub ledger: Arc<Mutex<Ledger>>,
    pub by_target: Arc<StateMap<Target, Mutex<Spend>>>,
}

impl Shared {
    /// Whether a budget or a price needs to know what calls to this target use.
    pub(super) fn counts(&self, target: &Target) -> bool {
        let has_budget = self.budgets.iter().any(|budget| budget.covers(target));
        has_budget || self.prices.get(target).is_some()
    }

    /// The name of a money budget that covers this target although it has no valid price.
    pub(super) fn lacks_price(&self, target: &Target) -> Option<&str> {
        let budget = self
            .budgets
            .iter()
            .find(|budget| budget.is_money && budget.covers(target))?;
        let has_price = self.prices.get(target).is_some_and(Price::is_valid);
        (!has_price).then_some(&budget.name)
    }

    /// A budget that these terms give a cap for, and that has no account for each tenant.
    pub(super) fn lacks_budget<'t>(&self, terms: &'t Terms) -> Option<&'t str> {
        let is_per_tenant = |name: &str| {
            self.budgets
                .iter()
                .any(|budget| budget.name == name && budget.payer == Payer::Tenant)
        };
        terms
            .caps
            .iter()
            .map(|(name, _)| &**name)
            .find(|name| !is_per_tenant(name))
    }

    /// The fleet that keeps a budget's accounts. A run never leaves its process, so nor does its account.
    pub(super) fn fleet_for(&self, budget: &Budget) -> Option<&Fleet> {
        self.fleet.as_ref().filter(|_| budget.payer != Payer::Run)
    }
}
