//! JSON as providers and clients write it. There is one [view](view) to read it and one [tree](tree) to write it.
//!
//! Where an object repeats a key, the last value counts, as it does in Python, JavaScript and Go. An object that we
//! rewrite has each key once.

pub(crate) mod lookalike;
pub(crate) mod nesting;
pub(crate) mod structure;
pub(crate) mod surrogates;
#[cfg_attr(
    not(feature = "translate"),
    expect(dead_code, reason = "codecs write the most")
)]
pub(crate) mod tree;
pub(crate) mod view;
