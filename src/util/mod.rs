//! Plumbing that knows nothing of models.

#[cfg(any(feature = "config", feature = "prices"))]
pub(crate) mod file;
pub(crate) mod latencies;
pub(crate) mod live_map;
pub(crate) mod state_map;
pub(crate) mod text;
pub(crate) mod time;
