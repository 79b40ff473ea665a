//! What earlier releases left in Redis still counts.

use std::process::Command;
use std::time::SystemTime;

use llm_tower::budget::{Budget, Price};

use crate::common::process::{run, scratch};
use crate::common::redis::Redis;
use crate::common::*;

fn restore(redis: &Redis, keys: &str) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let as_of_now = |word: &str| match word.strip_prefix("now") {
        Some(offset) => (now + offset.parse::<i64>().unwrap()).to_string(),
        None => word.to_owned(),
    };
    let words = keys.split(' ');
    let words = words.map(|word| {
        word.split('\n')
            .map(as_of_now)
            .collect::<Vec<_>>()
            .join("\n")
    });
    let commands = scratch().join("commands");
    std::fs::write(&commands, words.collect::<Vec<_>>().join(" ")).unwrap();
    let input = std::fs::File::open(commands).unwrap();
    let replies = run(Command::new("redis-cli")
        .args(["-p", &redis.port.to_string()])
        .stdin(input));
    assert!(
        replies.lines().all(|reply| reply.parse::<u32>().is_ok()),
        "{replies}"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn totals_limits_pauses_and_circuits_all_hold() {
    all_holds(include_str!("../stored/0.1.0/redis-keys.txt")).await;
    all_holds(include_str!("../stored/0.2.0/redis-keys.txt")).await;
}

async fn all_holds(keys: &str) {
    let redis = Redis::start("").await;
    restore(&redis, keys);
    let keyed = |model| target(model).with_credential("key-1");
    let budgets = BudgetLayer::new([
        Budget::tokens("total", 9_000),
        Budget::money("daily", 5.0).per_tenant().every(secs(86_400)),
    ]);
    let once_a_century = Limits::default().requests(Rate::new(1, secs(3_000_000_000)));
    let stack = StackLayer::new(Route::new(["limited", "paused", "broken", "b"].map(keyed)))
        .limiter(|layer| layer.limit(keyed("limited"), once_a_century))
        .budget(budgets.price(target("*"), Price::per_million(3.0, 15.0)))
        .fleet(&redis.join().await);
    let client = stack.layer(primary([ok()]));
    let is_adopted = async || stack.circuits().status(&keyed("broken")).state == CircuitState::Open;
    eventually("the circuit is read", is_adopted).await;

    let response = send(&client, request().with_tenant("one: two"))
        .await
        .unwrap();
    let codes: Vec<&str> = response
        .attempts()
        .iter()
        .map(|attempt| &*attempt.code)
        .collect();
    assert_eq!(
        codes,
        ["queue_wait_too_long", "target_paused", "circuit_open"]
    );
    let accounts = stack.accounts().unwrap();
    eventually("the call is added", async || {
        accounts.spent("total").await == Some(60.0)
    })
    .await;
    assert_eq!(
        accounts.spent_by_tenant("daily", "one: two").await,
        Some(0.000_42)
    );
}
