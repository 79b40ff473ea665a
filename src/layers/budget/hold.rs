//! What one attempt holds against the budgets until its usage is known.
//!
//! The most that the attempt may cost is taken first, and replaced with the real cost when it ends. So
//! calls in flight together cannot pass a cap between them.
//!
//! A document can be of any size, so its hold may be larger than the whole cap. Such a call starts if the
//! rest of it fits, and its hold then keeps others waiting. So one call at most passes the cap. The same goes
//! for a request with no output cap, to a target that has been writing long answers.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::backlog;
use super::forecast::Forecast;
use super::rule::{Budget, Payer};
use super::shared::Shared;
use super::tariff::Tariff;
use crate::call::attempt::{AttemptHandle, Guard};
use crate::call::ending::{Bill, Ending};
use crate::call::request::ModelRequest;
use crate::call::scope::RunId;
use crate::call::view::Billing;
use crate::fleet::client::Fleet;
use crate::fleet::store::Charge;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::typical::Typical;
use crate::types::usage::Usage;

/// The part of a hold that is in one account.
struct Entry {
    /// An index into the layer's budgets.
    budget: usize,
    charge: Charge,
    /// The budget's cap, or the tenant's own.
    cap: u64,
    tariff: Tariff,
    run: Option<RunId>,
    is_in_fleet: bool,
}

/// Why a hold was not taken. A number names one of its entries.
pub(super) enum Obstacle {
    Full(usize),
    StoreAway(usize),
    TooManyAccounts,
}

pub(super) struct Hold {
    shared: Arc<Shared>,
    forecast: Forecast,
    typical: Arc<Mutex<Typical>>,
    /// `None` if the target has no price.
    tariff: Option<Tariff>,
    /// Empty once it is settled.
    entries: Vec<Entry>,
    /// `None` while it holds nothing in this process's accounts.
    taken_at: Option<Instant>,
    /// Its name in a fleet's store.
    id: String,
    may_be_in_store: bool,
}

impl Hold {
    /// Works out what the request must hold, and takes nothing yet.
    pub(super) fn new<P: 'static>(
        shared: Arc<Shared>,
        request: &mut ModelRequest<P>,
        billing: Billing,
    ) -> Self {
        let call = request.call().clone();
        let target = request.target();
        let typical = shared.typical.get_or(target.listed(), Arc::default);
        let forecast = Forecast::new(
            request.estimate(),
            billing,
            request.is_stream(),
            *typical.lock(),
            shared.ceilings,
        );
        let price = shared.prices.get(target).copied();

        let mut entries = Vec::new();
        for (index, budget) in shared.budgets.iter().enumerate() {
            if !budget.covers(target) {
                continue;
            }
            let tariff = budget.tariff(price);
            let run = (budget.payer == Payer::Run).then(|| call.run_id());
            let amount = tariff.amount(forecast.most);
            let need_not_fit = amount.saturating_sub(tariff.amount(forecast.bounded));
            let cap = budget.cap_under(request.terms());
            let charge = Charge {
                account: budget.account(request.tenant().unwrap_or_default(), run.as_ref()),
                amount,
                cap: cap + need_not_fit,
                period: budget.period,
            };
            let is_in_fleet = shared.fleet_for(budget).is_some();
            entries.push(Entry {
                budget: index,
                charge,
                cap,
                tariff,
                run,
                is_in_fleet,
            });
        }

        let of_budgets = entries
            .iter()
            .map(|entry| entry.tariff)
            .find(Tariff::is_money);
        let tariff = of_budgets.or(price.map(Tariff::Prices));
        request.attempt().bill_with(move |ending| {
            let usage = forecast.charge(ending);
            Bill {
                usage,
                cost: tariff.map(|tariff| tariff.cost(usage)),
            }
        });
        Self {
            id: shared.fleet.as_ref().map(Fleet::new_id).unwrap_or_default(),
            shared,
            forecast,
            typical,
            tariff,
            entries,
            taken_at: None,
            may_be_in_store: false,
        }
    }

    pub(super) fn accounts(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| &*entry.charge.account)
    }

    pub(super) fn account(&self, entry: usize) -> &str {
        &self.entries[entry].charge.account
    }

    pub(super) fn budget(&self, entry: usize) -> &Budget {
        &self.shared.budgets[self.entries[entry].budget]
    }

    /// Holds in every account or in none: first in this process's, and then in a fleet's.
    pub(super) async fn try_take(&mut self) -> Result<(), Obstacle> {
        self.take_local()?;
        let result = self.take_in_fleet().await;
        if result.is_err() {
            self.spend_local(Usage::default());
        }
        result
    }

    fn take_local(&mut self) -> Result<(), Obstacle> {
        let now = Instant::now();
        let mut ledger = self.shared.ledger.lock();
        let local = || {
            self.entries
                .iter()
                .enumerate()
                .filter(|(_, entry)| !entry.is_in_fleet)
        };
        for (index, Entry { charge, .. }) in local() {
            if !fits(charge, ledger.spent(&charge.account, now)) {
                return Err(Obstacle::Full(index));
            }
            if !ledger.has_room_for(&charge.account, now) {
                return Err(Obstacle::TooManyAccounts);
            }
        }
        for (_, Entry { charge, run, .. }) in local() {
            ledger.hold(charge, run.as_ref(), now);
        }
        self.taken_at = Some(now);
        Ok(())
    }

    async fn take_in_fleet(&mut self) -> Result<(), Obstacle> {
        let is_in_fleet = |&index: &usize| self.entries[index].is_in_fleet;
        let indices: Vec<usize> = (0..self.entries.len()).filter(is_in_fleet).collect();
        let Some(fleet) = self.shared.fleet.as_ref().filter(|_| !indices.is_empty()) else {
            return Ok(());
        };
        let charge_at = |&index: &usize| self.entries[index].charge.clone();
        let charges: Vec<Charge> = indices.iter().map(charge_at).collect();

        let had_unanswered_request = self.may_be_in_store;
        // A request that gets no answer may have been carried out all the same.
        self.may_be_in_store |= fleet.is_connected();
        match fleet.ask(fleet.store().hold(&self.id, &charges)).await {
            Some(None) => Ok(()),
            Some(Some(full)) => {
                self.may_be_in_store = had_unanswered_request;
                Err(Obstacle::Full(*indices.get(full).unwrap_or(&indices[0])))
            }
            None => {
                // A call passes unchecked only if what it spends can be kept.
                let must_wait =
                    |&index: &usize| !self.budget(index).survives_outage || fleet.is_backlogged();
                let strict = indices.into_iter().find(must_wait);
                strict.map_or(Ok(()), |index| Err(Obstacle::StoreAway(index)))
            }
        }
    }

    /// Whether an entry would fit if the holds in its account cost nothing. `None` if the store is away.
    pub(super) async fn fits_once_settled(&self, entry: usize) -> Option<bool> {
        let charge = &self.entries[entry].charge;
        let settled = match self.shared.fleet_for(self.budget(entry)) {
            Some(fleet) => fleet.ask(fleet.store().settled(&charge.account)).await?,
            None => self
                .shared
                .ledger
                .lock()
                .settled(&charge.account, Instant::now()),
        };
        Some(fits(charge, settled))
    }

    /// The refusal for an entry that will never fit.
    pub(super) fn shortfall(&self, entry: usize) -> ModelError {
        let budget = self.budget(entry);
        let Entry { tariff, cap, .. } = self.entries[entry];
        let cost = budget.in_own_units(tariff.amount(self.forecast.bounded));
        let cap = budget.in_own_units(cap);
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

    /// Replaces what is held with what `usage` costs. After the first time it does nothing.
    fn spend(&mut self, usage: Usage) {
        self.spend_local(usage);
        let in_fleet = self.entries.drain(..).filter(|entry| entry.is_in_fleet);
        let (charges, used): (Vec<Charge>, Vec<u64>) = in_fleet
            .map(|entry| (entry.charge, entry.tariff.amount(usage)))
            .unzip();
        let Some(fleet) = self.shared.fleet.as_ref().filter(|_| !charges.is_empty()) else {
            return;
        };
        if self.may_be_in_store {
            backlog::settle(fleet, self.id.clone(), charges, used);
        } else if usage.total() > 0 {
            for (charge, used) in charges.into_iter().zip(used) {
                self.shared.backlog.add(fleet, charge, used);
            }
        }
    }

    fn spend_local(&mut self, usage: Usage) {
        let Some(taken_at) = self.taken_at.take() else {
            return;
        };
        let now = Instant::now();
        let mut ledger = self.shared.ledger.lock();
        for entry in self.entries.iter().filter(|entry| !entry.is_in_fleet) {
            let used = entry.tariff.amount(usage);
            ledger.settle(&entry.charge, entry.run.as_ref(), taken_at, used, now);
        }
    }
}

fn fits(charge: &Charge, total: u64) -> bool {
    total.saturating_add(charge.amount) <= charge.cap
}

impl Guard for Hold {
    fn end(&mut self, attempt: &AttemptHandle, ending: Ending, _: Option<&mut ModelError>) {
        if let Ending::Finished {
            usage: Some(usage),
            output_seen,
        } = ending
            && !attempt.call().is_probe()
        {
            self.typical
                .lock()
                .learn(self.forecast.rough_input(), output_seen, usage);
        }
        let usage = self.forecast.charge(ending);
        self.spend(usage);
        let of_target = self.shared.by_target.get_or(attempt.target(), Arc::default);
        of_target.lock().add(usage, self.tariff);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.spend(Usage::default());
    }
}
