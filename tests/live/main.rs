//! Against real llama.cpp servers. With `LLAMA_SERVER` and `LLAMA_MODEL` set, and Python's `openai` installed:
//! `cargo test --all-features --test live -- --ignored --test-threads 1`.

#[cfg(feature = "validate")]
mod agent;
mod clients;
#[path = "../common/mod.rs"]
mod common;
mod llama;
mod resume;
mod routes;
mod streams;
