//! Translates between the five native formats. See [`TranslateLayer`].

pub(crate) mod layer;
mod request;
mod response;

pub use self::layer::{Translate, TranslateLayer};
