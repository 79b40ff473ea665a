//! The accounts of one process.

use std::time::Duration;

use tokio::time::Instant;

use crate::call::scope::RunId;
use crate::fleet::account::Account;
use crate::fleet::store::Charge;
use crate::util::live_map::LiveMap;

#[derive(Default)]
pub(super) struct Ledger {
    accounts: LiveMap<String, KeptAccount>,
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

struct KeptAccount {
    account: Account,
    run: Option<RunId>,
}

impl KeptAccount {
    fn is_live(&self, now: Instant) -> bool {
        self.account.is_current(now) && !self.run.as_ref().is_some_and(RunId::is_over)
    }
}

impl Ledger {
    fn live(&self, name: &str, now: Instant) -> Option<&Account> {
        let kept = self.accounts.get(name).filter(|kept| kept.is_live(now))?;
        Some(&kept.account)
    }

    pub(super) fn spent(&self, name: &str, now: Instant) -> u64 {
        self.live(name, now).map_or(0, |account| account.spent)
    }

    pub(super) fn settled(&self, name: &str, now: Instant) -> u64 {
        self.live(name, now).map_or(0, Account::settled)
    }

    pub(super) fn set_periods(&mut self, periods: Periods, now: Instant) {
        if periods == self.periods {
            return;
        }
        for (name, kept) in self.accounts.iter_mut() {
            if let Some(period) = periods.of(name).filter(|_| kept.is_live(now)) {
                kept.account.set_period(period);
            }
        }
        self.periods = periods;
    }

    pub(super) fn has_room_for(&mut self, name: &str, now: Instant) -> bool {
        self.accounts
            .has_room_for(name, now, |kept| kept.is_live(now))
    }

    /// The account in its current period, which begins now if there is none.
    pub(super) fn open(
        &mut self,
        charge: &Charge,
        run: Option<&RunId>,
        now: Instant,
    ) -> &mut Account {
        if self.live(&charge.account, now).is_none() {
            let period = self.periods.of(&charge.account).unwrap_or(charge.period);
            let kept = KeptAccount {
                account: Account::open(period, now),
                run: run.cloned(),
            };
            self.accounts.insert(charge.account.clone(), kept);
        }
        let kept = self.accounts.get_mut(&charge.account);
        &mut kept.expect("it was just opened").account
    }
}
