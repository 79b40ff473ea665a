//! The same scenarios for two processes that share a real Redis. That takes the real clock, so only short ones run.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use llm_tower::fleet::{Fleet, RedisStore};

use crate::client::{self, Record};
use crate::common::redis::Redis;
use crate::scenario::{Cap, Fault, Model, Scenario};
use crate::{Findings, on_a_paused_clock, seeds};

const MOST_CALLS: usize = 60;
const LONGEST: f64 = 40.0;
const AT_ONCE: usize = 60;
/// How late a busy machine may be, in seconds.
const SLACK: f64 = 0.5;

/// Whether it gives Redis something to do, and is soon over.
fn suits(seed: u64, scenario: &Scenario) -> bool {
    let shares_state = scenario.cap != Cap::None || scenario.models.iter().any(Model::is_limited);
    let is_short = |record: Record| record.calls.iter().all(|call| call.at < LONGEST);
    // Chance decides which calls meet a hung or slow model, so one short run shows nothing of those.
    let may_be_slow = |model: &Model| {
        let mut faults = model.faults.iter();
        model.latency > LONGEST || faults.any(|(_, fault)| matches!(fault, Fault::Hang(_)))
    };
    let has_short_deadline = scenario.deadline.is_some_and(|time| time < LONGEST);
    shares_state
        && (has_short_deadline || !scenario.models.iter().any(may_be_slow))
        && (2..=MOST_CALLS).contains(&scenario.calls.len())
        && is_short(on_a_paused_clock(seed, scenario))
}

async fn process(redis: &Redis, seed: u64) -> Option<Fleet> {
    let store = RedisStore::open(&redis.url()).unwrap();
    let fleet = Fleet::new(store.prefix(&format!("seed{seed}")));
    assert!(fleet.ready(Duration::from_secs(30)).await);
    Some(fleet)
}

#[test]
#[ignore = "needs redis-server"]
fn fleets_keep_the_promises() {
    let scenarios: Vec<(u64, Scenario)> = (seeds().start..)
        .map(|seed| (seed, Scenario::draw(seed)))
        .filter(|(seed, scenario)| suits(*seed, scenario))
        .take(seeds().count())
        .collect();

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let redis = runtime.block_on(Redis::start(""));
    let run = async |(seed, scenario): (u64, Scenario)| {
        let processes = [process(&redis, seed).await, process(&redis, seed).await];
        let record = client::run(&scenario, &processes);
        let in_time = tokio::time::timeout(Duration::from_secs(300), record).await;
        let record = in_time.unwrap_or_else(|_| panic!("seed {seed} never ended"));
        (seed, scenario, record)
    };
    let runs = stream::iter(scenarios).map(run).buffer_unordered(AT_ONCE);

    let mut findings = Findings::default();
    for (seed, scenario, record) in runtime.block_on(runs.collect::<Vec<_>>()) {
        findings.judge(seed, &scenario, &record, SLACK);
    }
    findings.assert_none();
}
