//! Puts the layers together: in code or from a file, with reloads and a view of their health.

#[cfg(feature = "config")]
pub(crate) mod config;
pub(crate) mod health;
pub(crate) mod layer;
mod over_http;
pub(crate) mod plugin;
pub(crate) mod running;
mod typed;
