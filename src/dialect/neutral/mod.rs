//! A request and an answer in no vendor's format, which stand between one codec and another.
//!
//! What must hold in every format is done here once, under each format's [`Rules`](rules::Rules), so that codecs only
//! spell things. Readers are strict: what they neither understand nor know to be a hint is an error, and never a gap.

#[cfg(feature = "translate")]
pub(crate) mod aliases;
#[cfg_attr(
    not(feature = "translate"),
    expect(dead_code, reason = "Classify only reads answers")
)]
pub(crate) mod answer;
#[cfg(feature = "translate")]
pub(crate) mod cache;
#[cfg(feature = "translate")]
pub(crate) mod conversation;
#[cfg(feature = "translate")]
pub(crate) mod history;
#[cfg(feature = "translate")]
pub(crate) mod media;
#[cfg(feature = "translate")]
pub(crate) mod playback;
#[cfg(feature = "translate")]
pub(crate) mod read_media;
#[cfg(feature = "translate")]
pub(crate) mod reading;
#[cfg(feature = "translate")]
pub(crate) mod rules;
#[cfg(feature = "translate")]
pub(crate) mod schema;
#[cfg(feature = "translate")]
pub(crate) mod settings;
#[cfg(feature = "translate")]
pub(crate) mod tools;
