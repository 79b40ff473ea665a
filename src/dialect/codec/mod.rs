//! Reads and writes the five formats, through one neutral [`conversation`] and one neutral [`answer`].
//!
//! Each format has four parts: it reads and writes a request, and it reads and writes an answer. What must hold in
//! every format is in [`history`], [`schema`] and [`playback`], so the parts only spell things.
//!
//! Readers are strict. What they neither understand nor know to be a hint is an error, and never a gap.

mod answer;
mod chat;
pub(crate) mod conversation;
mod converse;
pub(crate) mod expectations;
mod gemini;
mod history;
mod media;
mod messages;
mod node;
mod playback;
mod read_media;
mod reading;
mod responses;
pub(crate) mod restream;
pub(crate) mod said;
mod schema;
mod shortcut;
mod surrogates;
mod tools;
pub(crate) mod translation;
