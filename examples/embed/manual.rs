//! Compiles the code in the pages that need the SDKs.

#![cfg(all(doctest, feature = "sdks"))]
#![doc = include_str!("../../docs/embedding.md")]
#![doc = include_str!("../../docs/recipes.md")]
