//! Holds random stacks to the library's first four promises: Reach, Preference, Once and Progress.
//!
//! A seed draws a [`Scenario`]. The [`world`] plays its providers and notes every request that reaches them, and the
//! [`oracle`] judges each call from that record alone.
//!
//! `LLM_TOWER_SEEDS=20000` runs more seeds. `LLM_TOWER_SEEDS=7..8` runs one, and prints all that happened in it.

mod client;
mod oracle;
mod scenario;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use scenario::Scenario;

const USUAL_SEEDS: u64 = 300;

fn seeds() -> Range<u64> {
    let wanted = std::env::var("LLM_TOWER_SEEDS").unwrap_or(USUAL_SEEDS.to_string());
    let (first, end) = wanted.split_once("..").unwrap_or(("0", &wanted));
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_stacks_keep_the_promises() {
    let mut broken = BTreeMap::<&str, Vec<String>>::new();
    for seed in seeds() {
        let scenario = Scenario::draw(seed);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        fastrand::seed(seed);
        let record = runtime.block_on(client::run(&scenario));
        if seeds().count() == 1 {
            println!("{scenario}\n{record}");
        }
        for (promise, detail) in oracle::judge(&scenario, &record) {
            let case = format!("seed {seed}: {detail}");
            broken.entry(promise).or_default().push(case);
        }
    }
    for (promise, cases) in &broken {
        println!("{promise}: {} seeds", cases.len());
        cases.iter().take(8).for_each(|case| println!("  {case}"));
    }
    assert!(broken.is_empty(), "promises were broken");
}
