//! Streams of events: how they are cut from bytes, and how a layer edits them.

pub(crate) mod aws_frames;
pub(crate) mod blocks;
pub(crate) mod editor;
pub(crate) mod framing;
pub(crate) mod seam;
pub(crate) mod splice;
