//! What a response has cost.

use std::sync::Arc;

use super::list::{Listing, PriceList};
use super::tariff::Pricing;
use crate::call::ending::Ending;
use crate::call::requests::Receipt;
use crate::call::response::ModelResponse;

impl<R> ModelResponse<R> {
    /// What its call has cost, with the attempts that failed. A stream has it once it has been read to its end.
    ///
    /// Below a [`BudgetLayer`](crate::BudgetLayer), which needs no budget, it is what that has charged. Otherwise it is in
    /// US dollars, for the usage that providers reported: as they state it, or with the feature `prices` by the catalogue.
    /// `None` if an answer has no price or no usage.
    pub fn cost(&self) -> Option<f64> {
        self.receipts()?.into_iter().map(cost_of).sum()
    }
}

fn cost_of(receipt: Receipt) -> Option<f64> {
    let usage = match (receipt.ending, receipt.bill) {
        (Ending::NotSent | Ending::Rejected, _) | (Ending::CutShort { stated: None, .. }, None) => {
            return Some(0.0);
        }
        (_, Some(bill)) => return bill.cost,
        (Ending::CutShort { stated: usage, .. } | Ending::Finished { usage, .. }, None) => usage?,
    };
    let listing = Listing {
        list: default_list(),
        preset: receipt.preset,
        target: receipt.target,
    };
    Pricing {
        own: None,
        listing,
        is_in_dollars: true,
    }
    .cost(usage)
}

pub(crate) fn default_list() -> Option<Arc<dyn PriceList>> {
    #[cfg(feature = "prices")]
    return Some(Arc::new(super::catalogue::Catalogue::default()));
    #[cfg(not(feature = "prices"))]
    None
}
