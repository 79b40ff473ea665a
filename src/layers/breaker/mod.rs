//! Stops calling a target that keeps failing. See [`CircuitBreakerLayer`].

pub(crate) mod circuit;
mod evidence;
mod future;
pub(crate) mod layer;
mod out_of_service;
mod permit;
mod shared;
mod sharing;
mod streak;
pub(crate) mod thresholds;

pub use self::circuit::CircuitStatus;
pub use self::future::ResponseFuture;
pub use self::layer::{CircuitBreaker, CircuitBreakerLayer, Circuits};
pub use crate::types::kind_defaults::Effect;
