//! Reads a stream: judges its events, holds it until it commits, and keeps it going after that.

pub(super) mod events;
pub(super) mod gzip;
pub(super) mod opaque;
pub(super) mod progress;
pub(super) mod read_ahead;
pub(super) mod watched;
