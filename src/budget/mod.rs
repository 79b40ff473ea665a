//! Caps what calls may spend. See [`BudgetLayer`].

pub(crate) mod accounts;
mod billing;
mod hold;
pub(crate) mod layer;
mod ledger;
pub(crate) mod rule;
mod shared;

pub use self::accounts::Accounts;
pub use self::layer::{BudgetLayer, Budgeted};
pub use self::rule::Budget;
pub use crate::types::price::Price;
