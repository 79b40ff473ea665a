//! What usage costs: by the user's own price, by a price list, or by both.

#[cfg(feature = "prices")]
pub(crate) mod catalogue;
mod defaults;
pub(crate) mod list;
mod own;
pub(super) mod receipt;
pub(super) mod tariff;
