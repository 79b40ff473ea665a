//! The accounts of one process.

use std::time::Duration;

use tokio::time::Instant;

use crate::call::scope::RunId;
use crate::fleet::store::{Charge, HOLD_PATIENCE};
use crate::util::live_map::LiveMap;
use crate::util::time::later;

#[derive(Default)]
pub(super) struct Ledger {
    accounts: LiveMap<String, Account>,
    /// Set by a reload, since a call from before it may still open an account.
    periods: Periods,
}

/// Each budget's period, beside the stem that its accounts' names begin with.
#[derive(Default, PartialEq)]
pub(super) struct Periods(pub Vec<(String, Option<Duration>)>);

impl Periods {
    /// `None` if the account belongs to none of these budgets.
    fn of(&self, account: &str) -> Option<Option<Duration>> {
        let matching = self.0.iter().filter(|(stem, _)| account.starts_with(stem));
        let (_, period) = matching.max_by_key(|(stem, _)| stem.len())?;
        Some(*period)
    }
}

struct Account {
    /// What is settled and what is held, together.
    spent: u64,
    held: u64,
    last_held_at: Instant,
    since: Instant,
    until: Option<Instant>,
    run: Option<RunId>,
}

impl Account {
    fn is_live(&self, now: Instant) -> bool {
        self.until.is_none_or(|until| now < until) && !self.run.as_ref().is_some_and(RunId::is_over)
    }

    /// The holds that are worth waiting for.
    fn fresh_holds(&self, now: Instant) -> u64 {
        if now < self.last_held_at + HOLD_PATIENCE {
            self.held
        } else {
            0
        }
    }
}

impl Ledger {
    fn live(&self, account: &str, now: Instant) -> Option<&Account> {
        self.accounts
            .get(account)
            .filter(|account| account.is_live(now))
    }

    pub(super) fn spent(&self, account: &str, now: Instant) -> u64 {
        self.live(account, now).map_or(0, |account| account.spent)
    }

    /// See [`Store::settled`](crate::fleet::store::Store::settled).
    pub(super) fn settled(&self, account: &str, now: Instant) -> u64 {
        self.live(account, now).map_or(0, |account| {
            account.spent.saturating_sub(account.fresh_holds(now))
        })
    }

    /// A new period counts from each account's first charge.
    pub(super) fn set_periods(&mut self, periods: Periods, now: Instant) {
        if periods == self.periods {
            return;
        }
        for (name, account) in self.accounts.iter_mut() {
            if let Some(period) = periods.of(name).filter(|_| account.is_live(now)) {
                account.until = period.map(|period| later(account.since, period));
            }
        }
        self.periods = periods;
    }

    pub(super) fn has_room_for(&mut self, account: &str, now: Instant) -> bool {
        self.accounts
            .has_room_for(account, now, |account| account.is_live(now))
    }

    pub(super) fn hold(&mut self, charge: &Charge, run: Option<&RunId>, now: Instant) {
        let account = self.open(charge, run, now);
        account.spent = account.spent.saturating_add(charge.amount);
        account.held = account.fresh_holds(now).saturating_add(charge.amount);
        account.last_held_at = now;
    }

    /// Adds `used`, in place of what was held at `held_at` if that was in this period.
    pub(super) fn settle(
        &mut self,
        charge: &Charge,
        run: Option<&RunId>,
        held_at: Instant,
        used: u64,
        now: Instant,
    ) {
        let account = self.open(charge, run, now);
        let held = if held_at >= account.since {
            charge.amount
        } else {
            0
        };
        account.spent = account.spent.saturating_sub(held).saturating_add(used);
        account.held = account.held.saturating_sub(held);
    }

    /// The account in its current period, which begins now if there is none.
    fn open(&mut self, charge: &Charge, run: Option<&RunId>, now: Instant) -> &mut Account {
        if self.live(&charge.account, now).is_none() {
            let period = self.periods.of(&charge.account).unwrap_or(charge.period);
            let account = Account {
                spent: 0,
                held: 0,
                last_held_at: now,
                since: now,
                until: period.map(|period| later(now, period)),
                run: run.cloned(),
            };
            self.accounts.insert(charge.account.clone(), account);
        }
        self.accounts
            .get_mut(&charge.account)
            .expect("it was just opened")
    }
}
