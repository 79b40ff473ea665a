//! The built-in rules. The first rule that matches wins, so each table runs from exact to vague.
//!
//! To teach the classifier a new error, add a line to `phrases.rs` or `codes.rs`, and a case to
//! `tests/suite/rules.rs`.

pub(crate) mod codes;
pub(crate) mod matching;
pub(crate) mod phrases;
pub(crate) mod rule;
pub(crate) mod statuses;
