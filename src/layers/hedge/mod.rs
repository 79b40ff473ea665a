//! Starts the next target beside a slow one. See [`HedgeLayer`].

pub(crate) mod layer;

pub use self::layer::{Hedge, HedgeLayer};
