//! Streams of events: how they are cut from bytes, and how a layer edits them.

pub(crate) mod aws_frames;
pub(crate) mod editor;
pub(crate) mod framing;
