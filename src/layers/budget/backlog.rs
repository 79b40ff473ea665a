//! Delivers spend to a fleet's store, however long that is away.
//!
//! Calls that passed while it was away hold nothing there. So their charges are added up, and each account
//! has one update waiting however many calls there were.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::fleet::client::Fleet;
use crate::fleet::store::Charge;

/// For how long what was spent is kept for the store.
const SPEND_LIFE: Duration = Duration::from_secs(24 * 3_600);

/// For each account, the sum that has not been sent yet.
#[derive(Clone, Default)]
pub(super) struct Backlog(Arc<Mutex<foldhash::HashMap<String, Weak<Sum>>>>);

struct Sum {
    backlog: Backlog,
    id: String,
    charge: Charge,
    used: Mutex<u64>,
}

/// Replaces what `id` may hold with what was used.
pub(super) fn settle(fleet: &Fleet, id: String, charges: Vec<Charge>, used: Vec<u64>) {
    let spending = Arc::new((id, charges, used));
    fleet.tell_for(SPEND_LIFE, move |store| {
        let spending = spending.clone();
        async move {
            let (id, charges, used) = &*spending;
            store.spend(id, charges, used).await
        }
    });
}

/// Replaces a charge that was spent at this time with what was used.
pub(super) fn correct(fleet: &Fleet, charge: Charge, spent_at: Instant, used: u64) {
    let correction = Arc::new((fleet.new_id(), charge));
    fleet.tell_for(SPEND_LIFE, move |store| {
        let correction = correction.clone();
        async move {
            let (id, charge) = &*correction;
            store.correct(id, charge, spent_at.elapsed(), used).await
        }
    });
}

impl Backlog {
    /// Adds spend for which nothing was held.
    pub(super) fn add(&self, fleet: &Fleet, charge: Charge, used: u64) {
        let mut sums = self.0.lock();
        if let Some(sum) = sums.get(&charge.account).and_then(Weak::upgrade) {
            *sum.used.lock() += used;
            // Dropping a sum can take this lock.
            drop(sums);
            return;
        }
        let sum = Arc::new(Sum {
            backlog: self.clone(),
            id: fleet.new_id(),
            charge,
            used: used.into(),
        });
        sums.insert(sum.charge.account.clone(), Arc::downgrade(&sum));
        drop(sums);

        fleet.tell_for(SPEND_LIFE, move |store| {
            let sum = sum.clone();
            async move {
                // The store ignores an id that it has seen. Anything added to the sum after the first try
                // could therefore be lost.
                sum.close();
                let used = *sum.used.lock();
                store
                    .spend(&sum.id, std::slice::from_ref(&sum.charge), &[used])
                    .await
            }
        });
    }
}

impl Sum {
    fn close(&self) {
        let mut sums = self.backlog.0.lock();
        let account = &self.charge.account;
        if sums
            .get(account)
            .is_some_and(|open| std::ptr::eq(open.as_ptr(), self))
        {
            sums.remove(account);
        }
    }
}

impl Drop for Sum {
    fn drop(&mut self) {
        self.close();
    }
}
