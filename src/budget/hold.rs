//! What one attempt holds against the budgets until its usage is known.
//!
//! The most that the attempt may cost is taken first, and replaced with the real cost when it ends. So
//! calls in flight together cannot pass a cap between them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::billing::{Forecast, UsualOutput};
use super::ledger::MAX_ACCOUNTS;
use super::rule::{Budget, Payer, amount};
use super::shared::Shared;
use crate::call::attempt::{AttemptHandle, Guard};
use crate::call::ending::{Bill, Ending};
use crate::call::request::ModelRequest;
use crate::call::scope::RunId;
use crate::dialect::billing;
use crate::fleet::client::Fleet;
use crate::fleet::store::Charge;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::kind::Kind;
use crate::types::price::Price;
use crate::types::usage::Usage;

/// How long a call waits for a fleet's store that is away, and how often it looks whether that is back.
const STORE_PATIENCE: Duration = Duration::from_secs(5);
const STORE_POLL: Duration = Duration::from_millis(50);
/// When a refused caller should ask again while a fleet's store is away.
const STORE_RECHECK: Duration = Duration::from_secs(1);
/// For how long what was spent is kept for that store.
const SPEND_LIFE: Duration = Duration::from_secs(24 * 3_600);

/// What is held in one account.
struct Line {
    /// An index into the layer's budgets.
    budget: usize,
    charge: Charge,
    /// `None` for a budget of tokens.
    price: Option<Price>,
    run: Option<RunId>,
}

pub(super) struct Hold {
    shared: Arc<Shared>,
    taken_at: Instant,
    forecast: Forecast,
    usual_output: Arc<Mutex<UsualOutput>>,
    local: Vec<Line>,
    /// In a fleet's store, under `id`.
    remote: Vec<Line>,
    id: String,
    may_be_in_store: bool,
}

impl Hold {
    /// Holds the most that the request may cost: in this process's accounts, and then in a fleet's.
    pub(super) async fn take<P: 'static>(
        shared: Arc<Shared>,
        request: &mut ModelRequest<P>,
    ) -> Result<Self, ModelError> {
        let mut hold = Self::take_local(shared, request)?;
        hold.take_remote().await?;

        let forecast = hold.forecast;
        let price = hold.shared.prices.get(request.target()).copied();
        request.attempt().bill_with(move |ending| {
            let usage = forecast.charge(ending);
            Bill {
                usage,
                cost: price.map(|price| price.of(usage)),
            }
        });
        Ok(hold)
    }

    fn take_local<P: 'static>(
        shared: Arc<Shared>,
        request: &mut ModelRequest<P>,
    ) -> Result<Self, ModelError> {
        let call = request.call().clone();
        let target = request.target();
        if let Some(budget) = shared.lacks_price(target) {
            return Err(unavailable(format!(
                "the budget `{budget}` counts money, and {target} has no valid price"
            )));
        }
        let usual_output = shared.usual_outputs.get_or(target.listed(), Arc::default);
        let cache = request
            .http()
            .map(billing::cache_writes)
            .unwrap_or_default();
        let usual_tokens = usual_output.lock().tokens();
        let forecast = Forecast::new(request.estimate(), cache, shared.max_output, usual_tokens);

        let mut local = Vec::new();
        let mut remote = Vec::new();
        for (index, budget) in shared
            .budgets
            .iter()
            .enumerate()
            .filter(|(_, budget)| budget.covers(target))
        {
            let price = shared
                .prices
                .get(target)
                .copied()
                .filter(|_| budget.is_money);
            let run = (budget.payer == Payer::Run).then(|| call.run_id());
            let account = budget.account(request.tenant().unwrap_or_default(), run.as_ref());
            let charge = Charge {
                account,
                amount: amount(forecast.most, price),
                cap: budget.cap,
                period: budget.period,
            };
            let lines = if shared.fleet_for(budget).is_some() {
                &mut remote
            } else {
                &mut local
            };
            lines.push(Line {
                budget: index,
                charge,
                price,
                run,
            });
        }

        let now = Instant::now();
        charge_all_or_none(&shared, &local, now)?;
        let id = shared.fleet.as_ref().map(Fleet::new_id).unwrap_or_default();
        Ok(Self {
            shared,
            taken_at: now,
            forecast,
            usual_output,
            local,
            remote,
            id,
            may_be_in_store: false,
        })
    }

    async fn take_remote(&mut self) -> Result<(), ModelError> {
        let Some(fleet) = self.fleet().cloned() else {
            return Ok(());
        };
        let charges: Vec<Charge> = self.remote.iter().map(|line| line.charge.clone()).collect();
        loop {
            let had_unanswered_request = self.may_be_in_store;
            // A request that gets no answer may have been carried out all the same.
            self.may_be_in_store |= fleet.is_connected();
            match fleet.ask(fleet.store().hold(&self.id, &charges)).await {
                Some(None) => return Ok(()),
                Some(Some(full)) => {
                    self.may_be_in_store = had_unanswered_request;
                    let refusal = self
                        .remote
                        .get(full)
                        .map(|line| exceeded(self.budget(line), &line.charge));
                    return refusal.map_or(Ok(()), Err);
                }
                None => {}
            }
            let mut budgets = self.remote.iter().map(|line| self.budget(line));
            let Some(strict) = budgets.find(|budget| !budget.survives_outage) else {
                return Ok(());
            };
            if self.taken_at.elapsed() >= STORE_PATIENCE {
                return Err(unchecked(strict));
            }
            sleep(STORE_POLL).await;
        }
    }

    fn budget(&self, line: &Line) -> &Budget {
        &self.shared.budgets[line.budget]
    }

    /// The fleet, if anything is held there.
    fn fleet(&self) -> Option<&Fleet> {
        self.shared
            .fleet
            .as_ref()
            .filter(|_| !self.remote.is_empty())
    }

    /// Replaces what is held with what `usage` costs. After the first time it does nothing.
    fn spend(&mut self, usage: Usage) {
        let now = Instant::now();
        for Line {
            charge, price, run, ..
        } in self.local.drain(..)
        {
            let used = amount(usage, price);
            self.shared
                .ledger
                .lock()
                .charge(&charge, run.as_ref(), Some(self.taken_at), used, now);
        }
        let Some(fleet) = self.fleet().cloned() else {
            return;
        };
        let used: Vec<u64> = self
            .remote
            .iter()
            .map(|line| amount(usage, line.price))
            .collect();
        let charges: Vec<Charge> = self.remote.drain(..).map(|line| line.charge).collect();
        if !self.may_be_in_store && usage.total() == 0 {
            // There is nothing to settle, and refused calls must not crowd out the updates that matter.
            return;
        }
        let spending = Arc::new((self.id.clone(), charges, used));
        fleet.tell_for(SPEND_LIFE, move |store| {
            let spending = spending.clone();
            async move {
                let (id, charges, used) = &*spending;
                store.spend(id, charges, used).await
            }
        });
    }
}

impl Guard for Hold {
    fn end(&mut self, _: &AttemptHandle, ending: Ending, _: Option<&mut ModelError>) {
        if let Some(usage) = ending.usage() {
            self.usual_output.lock().add(usage.output);
        }
        self.spend(self.forecast.charge(ending));
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.spend(Usage::default());
    }
}

fn charge_all_or_none(shared: &Shared, lines: &[Line], now: Instant) -> Result<(), ModelError> {
    let mut ledger = shared.ledger.lock();
    for Line { budget, charge, .. } in lines {
        if ledger
            .spent(&charge.account, now)
            .saturating_add(charge.amount)
            > charge.cap
        {
            return Err(exceeded(&shared.budgets[*budget], charge));
        }
        if !ledger.has_room_for(&charge.account, now) {
            return Err(unavailable(format!(
                "the budgets already have {MAX_ACCOUNTS} accounts"
            )));
        }
    }
    for Line { charge, run, .. } in lines {
        ledger.charge(charge, run.as_ref(), None, charge.amount, now);
    }
    Ok(())
}

fn exceeded(budget: &Budget, charge: &Charge) -> ModelError {
    let cost = budget.in_own_units(charge.amount);
    let cap = budget.in_own_units(charge.cap);
    let message = format!(
        "the budget `{}` of {cap} has no room for a call that may cost {cost}",
        budget.name
    );
    ModelError::refusal(Kind::BudgetExceeded, "budget_exceeded", message)
}

fn unchecked(budget: &Budget) -> ModelError {
    let message = format!(
        "the budget `{}` cannot be checked while the fleet's store is away",
        budget.name
    );
    unavailable(message).with_resume(Resume::After(STORE_RECHECK))
}

fn unavailable(message: String) -> ModelError {
    ModelError::refusal(Kind::BudgetExceeded, "budget_unavailable", message)
}
