//! Reads a 200: a whole answer or one event of a stream, in any of the known APIs.
//!
//! The format is told from the fields and not from the path, since relays answer in whichever they like.

pub(crate) mod content;
pub(crate) mod document;
pub(crate) mod events;
pub(crate) mod formats;
pub(crate) mod read;
pub(crate) mod reader;
pub(crate) mod shortcut;
pub(crate) mod summary;
mod surcharges;
pub(crate) mod usage;
