//! What has been spent on one target.

use serde::Serialize;

use crate::call::ending::Bill;

/// What this process has been charged for one target since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Spend {
    /// Input and output tokens.
    pub tokens: u64,
    /// Their price. It is 0 for a target that has none.
    pub cost: f64,
}

impl Spend {
    pub(super) fn add(&mut self, bill: Bill) {
        self.tokens += bill.usage.total();
        self.cost += bill.cost.unwrap_or(0.0);
    }
}
