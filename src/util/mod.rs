//! Plumbing that knows nothing of models.

pub(crate) mod latencies;
pub(crate) mod live_map;
pub(crate) mod state_map;
pub(crate) mod text;
pub(crate) mod time;
