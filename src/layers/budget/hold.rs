//! What one attempt holds against the budgets until its usage is known.
//!
//! The most that the attempt may cost is taken first, and replaced with the real cost when it ends. So
//! calls in flight together cannot pass a cap between them.
//!
//! A document, or an answer with no output cap, can be of any size, so its hold may be larger than the whole cap. Such
//! a call starts if the rest of it fits, and its hold then keeps others waiting. So one call at most passes the cap.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::background::Unbooked;
use super::backlog;
use super::entry::Entry;
use super::experience::Experience;
use super::forecast::{Forecast, Hindsight};
use super::prices::tariff::Pricing;
use super::rule::Budget;
use super::shared::Shared;
use crate::call::attempt::{AttemptHandle, Guard};
use crate::call::ending::{Bill, Ending};
use crate::call::extensions::ResponseId;
use crate::call::request::ModelRequest;
use crate::call::view::Billing;
use crate::fleet::client::Fleet;
use crate::fleet::store::Charge;
use crate::types::error::ModelError;
use crate::types::usage::Usage;

/// Why a hold was not taken. A number names one of its entries.
pub(super) enum Obstacle {
    Full(usize),
    StoreAway(usize),
    TooManyAccounts,
}

pub(super) struct Hold {
    meter: Arc<AttemptMeter>,
    /// Empty once it is settled.
    entries: Vec<Entry>,
    /// `None` while it holds nothing in this process's accounts.
    taken_at: Option<Instant>,
    /// Its name in a fleet's store.
    id: String,
    may_be_in_store: bool,
    sent_at: Instant,
    /// Asked for only of a background request.
    response_id: Option<ResponseId>,
}

/// Works out an attempt's bill, for its hold and for its observers.
struct AttemptMeter {
    shared: Arc<Shared>,
    forecast: Forecast,
    experience: Arc<Mutex<Experience>>,
    pricing: Pricing,
}

impl AttemptMeter {
    fn bill(&self, ending: Ending, sent_at: Instant) -> Bill {
        let of_target = *self.experience.lock();
        let of_all = *self.shared.of_all_targets.lock();
        let mut informed = [of_target.typical, of_all].into_iter();
        let hindsight = Hindsight {
            ran: sent_at.elapsed(),
            usual_output: informed
                .find(|it| it.has_seen_an_answer())
                .map(|it| it.output()),
            of_target,
        };
        let usage = if self.forecast.goes_on(ending) {
            Usage::default()
        } else {
            self.forecast.charge(ending, &hindsight)
        };
        Bill {
            usage,
            cost: self.pricing.cost(usage),
        }
    }
}

impl Hold {
    /// Works out what the request must hold, and takes nothing yet.
    pub(super) fn new<P: 'static>(
        shared: Arc<Shared>,
        request: &mut ModelRequest<P>,
        billing: Billing,
    ) -> Result<Self, ModelError> {
        let target = request.target().clone();
        let experience = shared.experience.get_or(target.listed(), Arc::default);
        // What callers' requests have taught does not hold for a probe.
        let known = if request.is_probe() {
            Experience::default()
        } else {
            *experience.lock()
        };
        let ceilings = shared.ceilings_for(request);
        let forecast = Forecast::new(
            request.estimate(),
            billing,
            request.is_stream(),
            &known.typical,
            ceilings,
        );

        let mut entries = Vec::new();
        for (index, budget) in shared.budgets.iter().enumerate() {
            if budget.covers(&target) {
                let tariff = shared.tariff(budget, shared.listing_for(request));
                let is_in_fleet = shared.fleet_for(budget).is_some();
                let entry = Entry::new(
                    (index, budget),
                    tariff,
                    is_in_fleet,
                    request,
                    &forecast,
                    &known,
                );
                entries.push(entry.ok_or_else(|| shared.no_price(budget, request))?);
            }
        }
        Ok(Self {
            id: shared.fleet.as_ref().map(Fleet::new_id).unwrap_or_default(),
            meter: Arc::new(AttemptMeter {
                pricing: shared.pricing_for(request),
                shared,
                forecast,
                experience,
            }),
            entries,
            taken_at: None,
            may_be_in_store: false,
            sent_at: Instant::now(),
            response_id: billing.is_background.then(ResponseId::default),
        })
    }

    /// Notes that the request is about to leave.
    pub(super) fn start<P: 'static>(&mut self, request: &mut ModelRequest<P>) {
        let sent_at = Instant::now();
        self.sent_at = sent_at;
        let meter = self.meter.clone();
        request
            .attempt()
            .bill_with(move |ending| meter.bill(ending, sent_at));
        if let Some(id) = &self.response_id {
            request.extensions_mut().insert(id.clone());
        }
    }

    fn shared(&self) -> &Shared {
        &self.meter.shared
    }

    pub(super) fn accounts(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| &*entry.charge.account)
    }

    pub(super) fn account(&self, entry: usize) -> &str {
        &self.entries[entry].charge.account
    }

    pub(super) fn budget(&self, entry: usize) -> &Budget {
        &self.shared().budgets[self.entries[entry].budget]
    }

    /// Lets an entry be taken however much its account has.
    pub(super) fn lift_cap(&mut self, entry: usize) {
        self.entries[entry].charge.cap = Charge::NO_CAP;
    }

    /// Holds in every account or in none: first in this process's, and then in a fleet's.
    pub(super) async fn try_take(&mut self) -> Result<(), Obstacle> {
        self.take_local()?;
        let result = self.take_in_fleet().await;
        if result.is_err() {
            self.spend_local(&vec![0; self.entries.len()]);
        }
        result
    }

    fn take_local(&mut self) -> Result<(), Obstacle> {
        let now = Instant::now();
        let mut ledger = self.meter.shared.ledger.lock();
        let local = || {
            self.entries
                .iter()
                .enumerate()
                .filter(|(_, entry)| !entry.is_in_fleet)
        };
        for (index, Entry { charge, .. }) in local() {
            if !charge.fits(ledger.spent(&charge.account, now)) {
                return Err(Obstacle::Full(index));
            }
            if !ledger.has_room_for(&charge.account, now) {
                return Err(Obstacle::TooManyAccounts);
            }
        }
        for (_, Entry { charge, run, .. }) in local() {
            ledger.open(charge, run.as_ref(), now).hold(charge.amount);
        }
        self.taken_at = Some(now);
        Ok(())
    }

    async fn take_in_fleet(&mut self) -> Result<(), Obstacle> {
        let is_in_fleet = |&index: &usize| self.entries[index].is_in_fleet;
        let indices: Vec<usize> = (0..self.entries.len()).filter(is_in_fleet).collect();
        let Some(fleet) = self
            .meter
            .shared
            .fleet
            .as_ref()
            .filter(|_| !indices.is_empty())
        else {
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
    ///
    /// A call that would give up another attempt for this one must be able to pay for both.
    pub(super) async fn fits_once_settled(&self, entry: usize, is_second: bool) -> Option<bool> {
        let shared = self.shared();
        let Entry {
            charge, required, ..
        } = &self.entries[entry];
        let settled = match shared.fleet_for(self.budget(entry)) {
            Some(fleet) => fleet.ask(fleet.store().settled(&charge.account)).await?,
            None => shared
                .ledger
                .lock()
                .settled(&charge.account, Instant::now()),
        };
        let of_first = if is_second { *required } else { 0 };
        Some(charge.fits(settled + of_first))
    }

    /// The refusal for an entry that will never fit.
    pub(super) fn shortfall(&self, entry: usize) -> ModelError {
        self.entries[entry].shortfall(self.budget(entry))
    }

    /// Replaces what each entry holds with what it has used, and gives the entries up.
    fn spend(&mut self, used: &[u64]) -> Vec<Entry> {
        self.spend_local(used);
        let entries = std::mem::take(&mut self.entries);
        let in_fleet = entries
            .iter()
            .zip(used)
            .filter(|(entry, _)| entry.is_in_fleet);
        let (charges, used): (Vec<Charge>, Vec<u64>) = in_fleet
            .map(|(entry, used)| (entry.charge.clone(), used))
            .unzip();
        match self.shared().fleet.as_ref().filter(|_| !charges.is_empty()) {
            Some(fleet) if self.may_be_in_store => {
                backlog::settle(fleet, self.id.clone(), charges, used)
            }
            Some(fleet) => {
                for (charge, used) in charges.into_iter().zip(used).filter(|(_, used)| *used > 0) {
                    self.shared().backlog.add(fleet, charge, used);
                }
            }
            None => {}
        }
        entries
    }

    fn spend_local(&mut self, used: &[u64]) {
        let Some(taken_at) = self.taken_at.take() else {
            return;
        };
        let now = Instant::now();
        let mut ledger = self.shared().ledger.lock();
        for (entry, &used) in self
            .entries
            .iter()
            .zip(used)
            .filter(|(entry, _)| !entry.is_in_fleet)
        {
            let account = ledger.open(&entry.charge, entry.run.as_ref(), now);
            account.settle(account.still_counts(entry.charge.amount, taken_at), used);
        }
    }

    fn learn(&self, usage: Usage, output_seen: u32, used: &[u64]) {
        let now = Instant::now();
        let rough_input = self.meter.forecast.rough_input();
        self.shared()
            .of_all_targets
            .lock()
            .learn(rough_input, output_seen, usage);
        let mut experience = self.meter.experience.lock();
        experience.typical.learn(rough_input, output_seen, usage);
        experience
            .typical
            .learn_speed(usage.output, now - self.sent_at);
        for (entry, &used) in self.entries.iter().zip(used) {
            experience.learn_bill(entry.is_money, entry.expected, used, now);
        }
    }

    /// Nobody may ever ask for the response, so nobody waits for its hold. All of that is spent, until its usage is seen.
    fn leave_in_background(&mut self, attempt: &AttemptHandle) {
        let held: Vec<u64> = self
            .entries
            .iter()
            .map(|entry| entry.charge.amount)
            .collect();
        let unbooked = Unbooked {
            entries: self.spend(&held),
            forecast: self.meter.forecast,
            pricing: self.meter.pricing.clone(),
            target: attempt.target().clone(),
            spent_at: Instant::now(),
            booked_by: Default::default(),
        };
        if let Some(id) = self.response_id.as_ref().and_then(|id| id.0.get()) {
            self.shared().background.insert(id, unbooked);
        }
    }
}

impl Guard for Hold {
    fn end(&mut self, attempt: &AttemptHandle, ending: Ending, _: Option<&mut ModelError>) {
        if self.meter.forecast.goes_on(ending) {
            return self.leave_in_background(attempt);
        }
        let bill = self.meter.bill(ending, self.sent_at);
        let used: Vec<u64> = self
            .entries
            .iter()
            .map(|entry| entry.amount(bill.usage))
            .collect();
        if let Ending::Finished {
            usage: Some(usage),
            output_seen,
        } = ending
            && !attempt.call().is_probe()
        {
            self.learn(usage, output_seen, &used);
        }
        self.spend(&used);
        self.shared().add_spend(attempt.target(), bill);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.spend(&vec![0; self.entries.len()]);
    }
}
