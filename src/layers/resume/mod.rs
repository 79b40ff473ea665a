//! Continues a stream that breaks. See [`ResumeLayer`].

mod continuation;
pub(crate) mod layer;
mod relay;
mod transcript;

pub use self::layer::{Resume, ResumeLayer};
