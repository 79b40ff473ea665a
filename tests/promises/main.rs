//! Holds random stacks to the library's first five promises: Reach, Preference, Once, Progress and Cap.
//!
//! A seed draws a [`Scenario`]. The [`world`] plays its providers and notes every request that reaches them, and the
//! [`oracle`] judges each call from that record alone.
//!
//! `LLM_TOWER_SEEDS=20000` runs more seeds. `LLM_TOWER_SEEDS=7..8` runs one, and prints all that happened in it.

mod client;
#[path = "../common/mod.rs"]
mod common;
#[cfg(feature = "redis")]
mod on_redis;
mod oracle;
mod restarts;
mod scenario;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use client::Record;
use scenario::Scenario;

const USUAL_SEEDS: u64 = 300;
/// Cases that few seeds draw.
const RARE_SEEDS: [u64; 8] = [
    4_328,  // answers of more than five minutes hold all slots
    9_558,  // a call races 20 keys that all lose it, and still needs an attempt for a copy
    38_962, // a target throttles, and then nobody asks it for an hour
    42_601, // a brief throttle outlasts a call's attempts, and the backup is down
    44_144, // a cap has room for one attempt, which leaves just as the deadline is near
    47_850, // the same, and the next target is down
    96_036, // a pace that was guessed in a brief overload forecasts a long wait
    96_104, // hangs at the last target use up the default deadline, and the first has recovered
];

fn seeds() -> Range<u64> {
    let wanted = std::env::var("LLM_TOWER_SEEDS").unwrap_or(USUAL_SEEDS.to_string());
    let (first, end) = wanted.split_once("..").unwrap_or(("0", &wanted));
    first.parse().unwrap()..end.parse().unwrap()
}

fn on_a_paused_clock(seed: u64, scenario: &Scenario) -> Record {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    fastrand::seed(seed);
    runtime.block_on(client::run(scenario, &[None]))
}

/// The cases in which each promise was broken.
#[derive(Default)]
struct Findings(BTreeMap<&'static str, Vec<String>>);

impl Findings {
    fn judge(&mut self, seed: u64, scenario: &Scenario, record: &Record, slack: f64) {
        if seeds().count() == 1 {
            println!("{scenario}\n{record}");
        }
        for (promise, detail) in oracle::judge(scenario, record, slack) {
            let case = format!("seed {seed}: {detail}");
            self.0.entry(promise).or_default().push(case);
        }
    }

    fn assert_none(self) {
        for (promise, cases) in &self.0 {
            println!("{promise}: {} seeds", cases.len());
            cases.iter().take(8).for_each(|case| println!("  {case}"));
        }
        assert!(self.0.is_empty(), "promises were broken");
    }
}

fn check(seeds: impl IntoIterator<Item = u64>) {
    let mut findings = Findings::default();
    for seed in seeds {
        let scenario = Scenario::draw(seed);
        let record = on_a_paused_clock(seed, &scenario);
        findings.judge(seed, &scenario, &record, 0.01);
    }
    findings.assert_none();
}

#[test]
fn random_stacks_keep_the_promises() {
    check(seeds());
}

#[test]
fn so_do_rare_ones() {
    check(RARE_SEEDS);
}
