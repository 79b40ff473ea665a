//! The settings and the accounts of one [`BudgetLayer`](super::BudgetLayer).

use std::sync::Arc;

use parking_lot::Mutex;

use super::background::Background;
use super::backlog::Backlog;
use super::experience::Experience;
use super::forecast::Ceilings;
use super::ledger::Ledger;
use super::prices::list::{Listing, PriceList};
use super::prices::tariff::{Pricing, Tariff};
use super::rule::{Budget, Payer};
use super::spend::Spend;
use super::waiting::WaitingLines;
use crate::call::ending::Bill;
use crate::call::extensions::OutputCeiling;
use crate::call::request::ModelRequest;
use crate::call::terms::Terms;
use crate::dialect::fixes::vendor::Vendor;
use crate::fleet::client::Fleet;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::price::Price;
use crate::types::target::{ByTarget, Target};
use crate::types::typical::Typical;
use crate::types::usage::Usage;
use crate::util::state_map::StateMap;

const DEFAULT_CEILINGS: Ceilings = Ceilings {
    input: 1_000_000,
    output: 128_000,
};
/// A probe is tiny, even where its payload cannot be measured.
const PROBE_CEILINGS: Ceilings = Ceilings {
    input: 256,
    output: 256,
};

#[derive(Clone, Default)]
pub(super) struct Shared {
    pub budgets: Vec<Budget>,
    pub prices: ByTarget<Price>,
    /// Whether any of the prices is above zero, and so in some currency.
    pub has_own_currency: bool,
    pub price_list: Option<Arc<dyn PriceList>>,
    pub max_input: Option<u32>,
    pub max_output: Option<u32>,
    pub fleet: Option<Fleet>,

    pub experience: Arc<StateMap<Target, Mutex<Experience>>>,
    pub of_all_targets: Arc<Mutex<Typical>>,
    pub waiting: WaitingLines,
    pub backlog: Backlog,
    pub background: Background,
    pub ledger: Arc<Mutex<Ledger>>,
    pub by_target: Arc<StateMap<Target, Mutex<Spend>>>,
}

impl Shared {
    /// Whether a budget or a price needs to know what calls to this target use.
    pub(super) fn counts(&self, target: &Target) -> bool {
        let has_budget = self.budgets.iter().any(|budget| budget.covers(target));
        has_budget || self.prices.get(target).is_some()
    }

    pub(super) fn ceilings_for<P>(&self, request: &ModelRequest<P>) -> Ceilings {
        if request.is_probe() {
            return PROBE_CEILINGS;
        }
        let of_model = request.extensions().get::<OutputCeiling>().map(|it| it.0);
        let lowest = self.max_output.into_iter().chain(of_model).min();
        Ceilings {
            input: self.max_input.unwrap_or(DEFAULT_CEILINGS.input),
            output: lowest.unwrap_or(DEFAULT_CEILINGS.output),
        }
    }

    pub(super) fn listing(&self, target: &Target, preset: Option<&'static str>) -> Listing {
        Listing {
            list: self.price_list.clone(),
            preset,
            target: target.clone(),
        }
    }

    pub(super) fn listing_for<P: 'static>(&self, request: &ModelRequest<P>) -> Listing {
        let vendor = request
            .http()
            .and_then(|http| http.extensions().get::<Vendor>());
        self.listing(request.target(), vendor.map(|vendor| vendor.name()))
    }

    pub(super) fn is_in_dollars(&self, budget: Option<&Budget>) -> bool {
        let stated = budget.and_then(|budget| budget.is_in_dollars);
        stated.unwrap_or(!self.has_own_currency)
    }

    fn pricing(&self, budget: Option<&Budget>, listing: Listing) -> Pricing {
        Pricing {
            own: self.prices.get(&listing.target).copied(),
            is_in_dollars: self.is_in_dollars(budget),
            listing,
        }
    }

    /// The pricing of the cost that is reported for a request, which is in the currency of its first budget of money.
    pub(super) fn pricing_for<P: 'static>(&self, request: &ModelRequest<P>) -> Pricing {
        let mut of_money = self.budgets.iter().filter(|budget| budget.is_money);
        let covering = of_money
            .clone()
            .find(|budget| budget.covers(request.target()));
        self.pricing(covering.or(of_money.next()), self.listing_for(request))
    }

    pub(super) fn tariff(&self, budget: &Budget, listing: Listing) -> Tariff {
        if budget.is_money {
            Tariff::Money(self.pricing(Some(budget), listing))
        } else {
            Tariff::Tokens
        }
    }

    /// Whether the list has a target, and is passed over only because its dollars may not be the budget's currency.
    pub(super) fn is_barred_by_currency(&self, budget: &Budget, listing: &Listing) -> bool {
        !self.is_in_dollars(Some(budget)) && listing.dollars(Usage::new(1, 1)).is_some()
    }

    pub(super) fn no_price<P: 'static>(
        &self,
        budget: &Budget,
        request: &ModelRequest<P>,
    ) -> ModelError {
        let name = &budget.name;
        let target = request.target();
        let mut message =
            format!("the budget `{name}` counts money, and {target} has no valid price");
        if self.is_barred_by_currency(budget, &self.listing_for(request)) {
            message +=
                "; the price list has it, but counts only for a budget whose currency is USD";
        }
        unavailable(message)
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

    pub(super) fn add_spend(&self, target: &Target, bill: Bill) {
        self.by_target.get_or(target, Arc::default).lock().add(bill);
    }
}

/// The refusal of a call that a budget cannot judge.
pub(super) fn unavailable(message: String) -> ModelError {
    ModelError::refusal(Kind::BudgetExceeded, "budget_unavailable", message)
}
