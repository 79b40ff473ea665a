//! The formats in which a model can be asked for an answer. Each has a folder, whose `mod.rs` is its
//! [`Descriptor`](descriptor::Descriptor).
//!
//! To add one, write its folder, list it in [`Format`](format::Format), and give it an [`Api`](api::Api).

pub(crate) mod api;
mod chat;
#[cfg(feature = "translate")]
pub(crate) mod codec;
mod converse;
pub(crate) mod descriptor;
pub(crate) mod effort;
pub(crate) mod endpoint;
pub(crate) mod format;
mod gemini;
mod messages;
mod responses;
