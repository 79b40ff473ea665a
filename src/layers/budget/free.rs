//! A request that costs nothing itself, but may show the usage of a background response.

use std::sync::Arc;

use tokio::time::Instant;

use super::background::Unbooked;
use super::backlog;
use super::shared::Shared;
use crate::call::attempt::{AttemptHandle, Guard};
use crate::call::ending::{Bill, Ending};
use crate::call::request::ModelRequest;
use crate::dialect::request::billing::response_named;
use crate::types::error::ModelError;
use crate::types::usage::Usage;

const FREE: Bill = Bill {
    usage: Usage::new(0, 0),
    cost: Some(0.0),
};

pub(super) struct FreeRequest {
    shared: Arc<Shared>,
    reads: Option<(String, Arc<Unbooked>)>,
}

impl FreeRequest {
    pub(super) fn new<P: 'static>(shared: Arc<Shared>, request: &mut ModelRequest<P>) -> Self {
        let id = request.http().and_then(response_named);
        let reads = id.and_then(|id| Some((id.to_owned(), shared.background.get(id)?)));
        let response = reads.as_ref().map(|(_, response)| response.clone());
        let call_id = request.call().id();
        request.attempt().bill_with(move |ending| {
            let bill = response
                .as_ref()
                .and_then(|it| it.bill(ending.usage(), call_id));
            bill.unwrap_or(FREE)
        });
        Self { shared, reads }
    }

    /// Replaces the hold that was spent for it with what it has used.
    fn book(&self, response: &Unbooked, bill: Bill) {
        let now = Instant::now();
        for entry in &response.entries {
            let used = entry.amount(bill.usage);
            if let Some(fleet) = self.shared.fleet.as_ref().filter(|_| entry.is_in_fleet) {
                backlog::correct(fleet, entry.charge.clone(), response.spent_at, used);
            } else {
                let mut ledger = self.shared.ledger.lock();
                let account = ledger.open(&entry.charge, entry.run.as_ref(), now);
                account.replace(
                    account.still_counts(entry.charge.amount, response.spent_at),
                    used,
                );
            }
        }
        self.shared.add_spend(&response.target, bill);
    }
}

impl Guard for FreeRequest {
    fn end(&mut self, attempt: &AttemptHandle, ending: Ending, _: Option<&mut ModelError>) {
        if let Some((id, response)) = &self.reads
            && let Some(bill) = response.bill(ending.usage(), attempt.call().id())
            && self.shared.background.remove(id)
        {
            self.book(response, bill);
        }
    }
}
