//! Shared state, on the real clock. The tests that start `redis-server` are ignored unless asked for:
//! `cargo test --all-features --test fleet -- --include-ignored --test-threads 1`.
//! `REDIS_SERVER` names another program to start, such as `valkey-server`.

#![cfg(feature = "redis")]

mod behaviour;
#[path = "../common/mod.rs"]
mod common;
mod kills;
mod outages;
mod processes;
mod promotion;
mod stored;
