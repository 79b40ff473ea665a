//! All that is known of providers' wire formats. Nothing here does I/O or decides what happens next.
//!
//! [`FormatReader`] teaches Classify a format of your own, and [`EventEditor`] watches or changes the
//! events of a stream.

pub(crate) mod answer;
pub(crate) mod api;
mod aws_frames;
pub(crate) mod billing;
#[cfg_attr(
    not(feature = "validate"),
    expect(dead_code, reason = "Classify only reads answers")
)]
pub(crate) mod codec;
pub(crate) mod echo;
pub(crate) mod editor;
pub(crate) mod endpoint;
pub(crate) mod envelope;
pub(crate) mod error_body;
pub(crate) mod estimate;
pub(crate) mod facts;
pub(crate) mod format;
pub(crate) mod framing;
mod from_http;
pub(crate) mod gemini_model;
pub(crate) mod ids;
pub(crate) mod json;
pub(crate) mod judge;
pub(crate) mod lookalike;
pub(crate) mod mends;
pub(crate) mod mismatch;
pub(crate) mod object;
mod outline;
pub(crate) mod presets;
pub(crate) mod probe;
pub(crate) mod rate_headers;
pub(crate) mod reader;
pub(crate) mod redact;
pub(crate) mod repair;
pub(crate) mod repeatable;
pub(crate) mod request;
pub(crate) mod rules;
pub(crate) mod span;
pub(crate) mod stored;
pub(crate) mod structure;
pub(crate) mod telemetry;
pub(crate) mod text;
mod top_level;
pub(crate) mod turns;
pub(crate) mod usage;
pub(crate) mod usage_request;
pub(crate) mod wait;

pub use self::editor::{EventEditor, EventWriter, StreamEvent};
pub use self::reader::{FormatReader, Reading};
