//! The rules of one budget's account. They hold in memory and in SQLite, and Redis has a copy in `budgets.lua`.

use std::time::Duration;

use tokio::time::Instant;

use crate::util::time::later;

/// Stores count in signed integers.
const MAX_TOTAL: u64 = i64::MAX as u64;

/// One period of an account, in tokens or in billionths of the currency.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Account {
    /// What is settled and what is held, together.
    pub spent: u64,
    /// The holds that will be settled, and so are worth waiting for.
    pub held: u64,
    /// The most that one attempt has used.
    pub dearest: u64,
    pub since: Instant,
    pub until: Option<Instant>,
}

impl Account {
    pub(crate) fn open(period: Option<Duration>, now: Instant) -> Self {
        let mut account = Self {
            spent: 0,
            held: 0,
            dearest: 0,
            since: now,
            until: None,
        };
        account.set_period(period);
        account
    }

    /// A period counts from the account's first charge.
    pub(crate) fn set_period(&mut self, period: Option<Duration>) {
        self.until = period.map(|period| later(self.since, period));
    }

    pub(crate) fn is_current(&self, now: Instant) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    pub(crate) fn settled(&self) -> u64 {
        self.spent.saturating_sub(self.held)
    }

    /// What is in the total of an amount that was added at this time. One of an earlier period is not.
    pub(crate) fn still_counts(&self, amount: u64, added_at: Instant) -> u64 {
        if added_at >= self.since { amount } else { 0 }
    }

    pub(crate) fn hold(&mut self, amount: u64) {
        self.replace(0, amount);
        self.held = self.held.saturating_add(amount).min(MAX_TOTAL);
    }

    /// Replaces a hold with what was used.
    pub(crate) fn settle(&mut self, held: u64, used: u64) {
        self.replace(held, used);
        self.held = self.held.saturating_sub(held);
        self.dearest = self.dearest.max(used);
    }

    pub(crate) fn replace(&mut self, old: u64, new: u64) {
        self.spent = self
            .spent
            .saturating_sub(old)
            .saturating_add(new)
            .min(MAX_TOTAL);
    }

    /// Settles a hold whose process has died, after it had run for this long. Returns what it is charged.
    #[cfg(feature = "sqlite")]
    pub(crate) fn write_off(&mut self, charge: &super::store::Charge, ran: Duration) -> u64 {
        let by_time = charge.per_second.saturating_mul(ran.as_secs());
        let likely = charge.if_lost.saturating_add(by_time);
        let used = likely.max(self.dearest).min(charge.amount);
        self.replace(charge.amount, used);
        self.held = self.held.saturating_sub(charge.amount);
        used
    }
}
