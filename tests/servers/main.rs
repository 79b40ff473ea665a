//! Behind real nginx and HAProxy on loopback. They need `nginx`, `haproxy`, `openssl` and `ulimit -n 8192`:
//! `cargo test --all-features --test servers -- --ignored --test-threads 1`.

#[path = "../common/mod.rs"]
mod common;
mod limits;
mod proxy;
mod streams;
