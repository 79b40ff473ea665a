//! Estimates a prompt's tokens when no target can count them. See [`CountLayer`].

pub(crate) mod layer;

pub use self::layer::{Count, CountLayer};
