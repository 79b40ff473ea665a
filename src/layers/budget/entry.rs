//! The part of a hold that is in one account.

use tokio::time::Instant;

use super::experience::Experience;
use super::forecast::Forecast;
use super::prices::tariff::Tariff;
use super::rule::{Budget, Payer};
use crate::call::request::ModelRequest;
use crate::call::scope::RunId;
use crate::fleet::store::Charge;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::usage::Usage;

pub(super) struct Entry {
    /// An index into the layer's budgets.
    pub budget: usize,
    pub charge: Charge,
    pub run: Option<RunId>,
    pub is_in_fleet: bool,
    pub is_money: bool,
    /// The most that the request allows for, before what is held against an overrun.
    pub expected: u64,
    /// The part of the hold that must fit.
    pub required: u64,
    /// The budget's cap, or the tenant's own.
    cap: u64,
    tariff: Tariff,
}

impl Entry {
    /// `None` if the budget counts money, and the target has no price.
    pub(super) fn new<P: 'static>(
        (index, budget): (usize, &Budget),
        tariff: Tariff,
        is_in_fleet: bool,
        request: &mut ModelRequest<P>,
        forecast: &Forecast,
        experience: &Experience,
    ) -> Option<Self> {
        let required = tariff.amount(forecast.required)?;
        let expected = tariff.amount(forecast.most)?;
        let excess = experience.excess(budget.is_money, expected, Instant::now());
        let amount = expected.max(required) + excess.min(Charge::NO_CAP / 8);
        let cap = budget.cap_under(request.terms());
        let run = (budget.payer == Payer::Run).then(|| request.call().run_id());

        let mut charge = Charge {
            account: budget.account(request.tenant().unwrap_or_default(), run.as_ref()),
            amount,
            cap: cap + (amount - required),
            period: budget.period,
            ..Charge::default()
        };
        if is_in_fleet {
            let in_a_second = Usage {
                tier: forecast.most.tier,
                ..Usage::new(0, experience.speed() as u32)
            };
            charge.if_lost = tariff.amount(forecast.unseen)?;
            charge.per_second = tariff.amount(in_a_second)?;
        }
        Some(Self {
            budget: index,
            charge,
            run,
            is_in_fleet,
            is_money: budget.is_money,
            expected,
            required,
            cap,
            tariff,
        })
    }

    /// What this usage comes to. Usage that a price list turns down is charged all that was held for it.
    pub(super) fn amount(&self, usage: Usage) -> u64 {
        self.tariff.amount(usage).unwrap_or(self.expected)
    }

    /// The refusal for an entry that will never fit.
    pub(super) fn shortfall(&self, budget: &Budget) -> ModelError {
        let cost = budget.in_own_units(self.required);
        let cap = budget.in_own_units(self.cap);
        let message = format!(
            "the budget `{}` of {cap} has no room for a call that may cost {cost}",
            budget.name
        );
        let refusal = ModelError::refusal(Kind::BudgetExceeded, "budget_exceeded", message);
        match budget.payer {
            Payer::Tenant => refusal.with_user_message("Your usage cap has been reached."),
            Payer::Everyone | Payer::Run => refusal,
        }
    }
}
