//! Caps what calls may spend. See [`BudgetLayer`].

pub(crate) mod accounts;
mod admission;
mod backlog;
mod forecast;
mod hold;
pub(crate) mod layer;
mod ledger;
pub(crate) mod rule;
mod shared;
pub(crate) mod spend;
mod tariff;
mod waiting;

pub use self::accounts::{Accounts, BudgetStatus};
pub use self::layer::{BudgetLayer, Budgeted};
pub use self::rule::Budget;
pub use self::spend::Spend;
pub use crate::types::price::Price;
