//! What the benchmarks share: virtual time, load and statistics.

#![allow(dead_code, reason = "each benchmark uses its own part")]

#[path = "../../tests/common/mod.rs"]
mod common;
pub mod faults;
pub mod loopback;
pub mod metered;
pub mod paused_governor;
pub mod workloads;

pub use common::*;

/// Runs on a paused clock, with the library's jitter seeded too.
pub fn in_virtual_time<T>(seed: u64, run: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(run)
}

pub fn one_thread() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
}

/// What backon is given: 0.5 to 8 s with jitter, for ever.
pub fn endless_backoff() -> backon::ExponentialBuilder {
    backon::ExponentialBuilder::new()
        .with_min_delay(ms(500))
        .with_max_delay(secs(8))
        .without_max_times()
        .with_jitter()
        .with_jitter_seed(fastrand::u64(..))
}

/// Seconds on the real clock.
pub fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}
