use std::time::Duration;

use super::prices::tariff::BILLION;
use crate::call::scope::RunId;
use crate::call::terms::Terms;
use crate::types::target::{ByTarget, Target, escape, store_key};

/// Stores count in signed integers and doubles.
const MAX_CAP: u64 = 1 << 62;

/// A cap on tokens or money. By default there is one account for all calls, and it never starts again.
///
/// ```
/// use std::time::Duration;
/// use llm_tower::budget::Budget;
///
/// let daily = Budget::money("daily", 25.0).every(Duration::from_secs(86_400)).per_tenant();
/// let run = Budget::tokens("run", 2_000_000).per_run();
/// ```
#[derive(Clone, Debug)]
pub struct Budget {
    pub(super) name: String,
    pub(super) is_money: bool,
    /// `None` if it names no currency.
    pub(super) is_in_dollars: Option<bool>,
    pub(super) cap: u64,
    pub(super) period: Option<Duration>,
    pub(super) payer: Payer,
    pub(super) survives_outage: bool,
    targets: Option<ByTarget<()>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Payer {
    Everyone,
    Tenant,
    Run,
}

impl Budget {
    /// A cap on input and output tokens together. The name must be unique in its layer.
    pub fn tokens(name: impl Into<String>, cap: u64) -> Self {
        let cap = cap.min(MAX_CAP);
        Self {
            name: name.into(),
            is_money: false,
            is_in_dollars: None,
            cap,
            period: None,
            payer: Payer::Everyone,
            survives_outage: false,
            targets: None,
        }
    }

    /// A cap on money. Every target that it covers needs a [price](super::BudgetLayer::price), or a place in the
    /// [price list](super::PriceList).
    pub fn money(name: impl Into<String>, cap: f64) -> Self {
        Self {
            is_money: true,
            ..Self::tokens(name, (cap * BILLION).round() as u64)
        }
    }

    /// Names the currency of the cap and the prices, such as `USD`. Only a budget in US dollars takes its figures from
    /// the price list, or the cost that a provider such as OpenRouter states. By default it is in dollars if the layer
    /// has no prices of yours, and in their currency if it has.
    #[must_use]
    pub fn currency(self, code: &str) -> Self {
        Self {
            is_in_dollars: Some(code.trim().eq_ignore_ascii_case("USD")),
            ..self
        }
    }

    /// Starts an account again once this long has passed since its first charge.
    #[must_use]
    pub fn every(self, period: Duration) -> Self {
        Self {
            period: Some(period),
            ..self
        }
    }

    /// Counts only calls to this target, and to others named the same way.
    #[must_use]
    pub fn for_target(mut self, target: Target) -> Self {
        self.targets.get_or_insert_default().insert(target, ());
        self
    }

    /// Gives each [tenant](crate::ModelRequest::with_tenant) an account. Calls with no tenant share one.
    #[must_use]
    pub fn per_tenant(self) -> Self {
        Self {
            payer: Payer::Tenant,
            ..self
        }
    }

    /// Gives each [`Scope`](crate::Scope), with its children, an account in this process. A call
    /// with no scope is a run of its own.
    #[must_use]
    pub fn per_run(self) -> Self {
        Self {
            payer: Payer::Run,
            ..self
        }
    }

    /// Lets calls pass unchecked while a fleet's store is away. By default they are refused.
    #[must_use]
    pub fn allow_without_store(self) -> Self {
        Self {
            survives_outage: true,
            ..self
        }
    }

    /// The tenant's own cap, or else the budget's.
    pub(super) fn cap_under(&self, terms: Option<&Terms>) -> u64 {
        let own = terms.and_then(|terms| terms.caps.iter().rfind(|(name, _)| *name == self.name));
        own.map_or(self.cap, |(_, cap)| {
            ((cap * self.unit()).round() as u64).min(MAX_CAP)
        })
    }

    fn unit(&self) -> f64 {
        if self.is_money { BILLION } else { 1.0 }
    }

    pub(super) fn covers(&self, target: &Target) -> bool {
        self.targets
            .as_ref()
            .is_none_or(|targets| targets.get(target).is_some())
    }

    /// The name of the account that a call of this tenant and run is charged to.
    pub(super) fn account(&self, tenant: &str, run: Option<&RunId>) -> String {
        let stem = self.account_stem();
        match self.payer {
            Payer::Everyone => stem,
            Payer::Tenant => format!("{stem}:{}", escape(tenant)),
            Payer::Run => format!("{stem}:{}", run.map_or(0, RunId::number)),
        }
    }

    /// How the names of all its accounts begin.
    pub(super) fn account_stem(&self) -> String {
        match self.payer {
            Payer::Everyone => store_key(&[&self.name, self.unit_name()]),
            Payer::Tenant => store_key(&[&self.name, self.unit_name(), "tenant"]),
            Payer::Run => store_key(&[&self.name, self.unit_name(), "run"]),
        }
    }

    /// The unit is part of an account's name, so that a stored total of tokens is never read as money.
    fn unit_name(&self) -> &'static str {
        if self.is_money { "money" } else { "tokens" }
    }

    /// Tokens or billionths as the user counts them.
    pub(super) fn in_own_units(&self, amount: u64) -> f64 {
        amount as f64 / self.unit()
    }
}
