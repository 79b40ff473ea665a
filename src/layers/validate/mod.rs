//! Checks answers against what was asked. See [`ValidateLayer`].

pub(crate) mod layer;
mod schemas;
mod stream;

pub use self::layer::{Validate, ValidateLayer};
pub use crate::dialect::answer::content::{AnswerContent, ToolCall};
