//! Caps what calls may spend. See [`BudgetLayer`].

pub(crate) mod accounts;
mod admission;
mod background;
mod backlog;
mod entry;
mod experience;
mod forecast;
mod free;
mod hold;
pub(crate) mod layer;
mod ledger;
pub(crate) mod prices;
pub(crate) mod rule;
mod shared;
pub(crate) mod spend;
mod waiting;

pub use self::accounts::{Accounts, BudgetStatus};
pub use self::layer::{BudgetLayer, Budgeted};
#[cfg(feature = "prices")]
pub use self::prices::catalogue::Catalogue;
pub use self::prices::list::PriceList;
pub use self::rule::Budget;
pub use self::spend::Spend;
pub use crate::types::price::Price;
