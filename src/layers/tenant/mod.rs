//! Gives each tenant its own caps, rate limits and keys. See [`TenantLayer`].

pub(crate) mod layer;
pub(crate) mod lookup;
mod permit;
mod rates;

pub use self::layer::{TenantLayer, Tenanted};
pub use self::lookup::Tenants;
pub use crate::call::terms::Terms;
