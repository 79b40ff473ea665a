//! What happens while the store is slow, down or restarted.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use llm_tower::budget::Budget;
use llm_tower::fleet::{Admission, Charge, Claim, Fleet, Notice, Settlement, Store};

use crate::common::redis::Redis;
use crate::common::*;

/// A store that knows of three processes, and answers nothing else.
struct Hung;

#[async_trait::async_trait]
impl Store for Hung {
    async fn heartbeat(&self, _: &str) -> Result<u32, BoxError> {
        Ok(3)
    }
    async fn reserve(&self, _: &Claim) -> Result<Admission, BoxError> {
        std::future::pending().await
    }
    async fn renew(&self, _: &Claim) -> Result<(), BoxError> {
        std::future::pending().await
    }
    async fn settle(&self, _: &Settlement) -> Result<(), BoxError> {
        std::future::pending().await
    }
    async fn announce(&self, _: &Notice) -> Result<(), BoxError> {
        std::future::pending().await
    }
    async fn open_circuits(&self) -> Result<Vec<Notice>, BoxError> {
        std::future::pending().await
    }
    async fn hold(&self, _: &str, _: &[Charge]) -> Result<Option<usize>, BoxError> {
        std::future::pending().await
    }
    async fn spend(&self, _: &str, _: &[Charge], _: &[u64]) -> Result<(), BoxError> {
        std::future::pending().await
    }
    async fn spent(&self, _: &str) -> Result<u64, BoxError> {
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn with_the_store_hung_a_decision_takes_under_100_ms_and_limits_use_a_local_share() {
    let (provider, began) = (primary([ok()]), Instant::now());
    let nine = Limits::default().requests(Rate::new(9, secs(3_600)));
    let client = stack("ab")
        .limiter(|it| it.limit(target("a"), nine))
        .fleet(&Fleet::new(Hung))
        .layer(provider.clone());
    for _ in 0..10 {
        call(&client).await.unwrap();
    }
    assert!(
        began.elapsed() < ms(100) && provider.calls("a") == 3,
        "{}",
        provider.calls("a")
    );
}

#[tokio::test(start_paused = true)]
async fn with_the_store_hung_budgets_wait_5_s_and_refuse_unless_set_the_other_way() {
    let cap = || Budget::tokens("cap", 9_000);
    for (budget, code, calls, wait) in [
        (cap(), Some("budget_unavailable"), 0, secs(5)),
        (cap().allow_without_store(), None, 1, secs(0)),
    ] {
        let (provider, began) = (primary([ok()]), Instant::now());
        let outcome = call(
            &stack("a")
                .budget(BudgetLayer::new([budget]))
                .fleet(&Fleet::new(Hung))
                .layer(provider.clone()),
        )
        .await;
        assert_eq!(
            (
                outcome.as_ref().err().map(ModelError::code),
                provider.calls("a")
            ),
            (code, calls)
        );
        assert!((wait..wait + ms(150)).contains(&began.elapsed()));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_were_waiting_when_the_store_hung_keep_to_the_local_share() {
    let (provider, six) = (
        primary([ok().after(secs(1))]),
        Limits::default().concurrency(6),
    );
    let client = stack("a")
        .limiter(|_| RateLimitLayer::new(six))
        .fleet(&Fleet::new(Hung))
        .layer(provider.clone());
    let watch = async {
        sleep(ms(200)).await;
        provider.open_calls()
    };
    let (outcomes, open) = tokio::join!(join_all((0..12).map(|_| call(&client))), watch);
    assert_eq!((outcomes.iter().flatten().count(), open), (12, 2));
}

/// Keeps eight callers busy on two members while `trouble` runs, and returns the codes of their failures.
async fn under_load(
    redis: &mut Redis,
    stack: StackLayer,
    provider: &ScriptedProvider,
    trouble: impl AsyncFnOnce(&mut Redis, &[Fleet; 2]),
) -> Vec<String> {
    let (fleets, stop) = ([redis.join().await, redis.join().await], Scope::new());
    let clients = fleets
        .each_ref()
        .map(|fleet| stack.clone().fleet(fleet).layer(provider.clone()));
    let caller = |client: &ModelClient| {
        let (client, stop) = (client.clone(), stop.clone());
        tokio::spawn(async move {
            let mut codes = Vec::new();
            while !stop.is_ended() {
                let outcome = timeout(secs(20), client.clone().oneshot(costing(15)))
                    .await
                    .expect("a call hung");
                codes.extend(outcome.err().map(|error| error.code().to_owned()));
                sleep(ms(20)).await;
            }
            codes
        })
    };
    let callers: Vec<_> = clients.iter().cycle().take(8).map(caller).collect();
    trouble(redis, &fleets).await;
    stop.cancel();
    join_all(callers)
        .await
        .into_iter()
        .flat_map(Result::unwrap)
        .collect()
}

async fn freeze_kill_and_restart(redis: &mut Redis, fleets: &[Fleet; 2]) {
    let settle = async |is_connected| {
        eventually("both members notice", async || {
            fleets.iter().all(|it| it.is_connected() == is_connected)
        })
        .await;
        sleep(ms(700)).await;
    };
    settle(true).await;
    redis.process.signal("STOP");
    settle(false).await;
    redis.process.signal("CONT");
    settle(true).await;
    redis.process.kill();
    settle(false).await;
    redis.restart().await;
    settle(true).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn no_limited_call_fails_or_hangs_and_sharing_resumes_unaided() {
    let (mut redis, provider, began) = (
        Redis::start("").await,
        primary([ok().after(ms(10))]),
        Instant::now(),
    );
    let limits = Limits::default()
        .requests(Rate::per_minute(3_000).burst(4))
        .concurrency(4);
    let failures = under_load(
        &mut redis,
        stack("a").limiter(|_| RateLimitLayer::new(limits)),
        &provider,
        freeze_kill_and_restart,
    )
    .await;
    assert_eq!(failures, [""; 0]);
    let share_of_limit = provider.calls("a") as f64 / (50.0 * began.elapsed().as_secs_f64());
    assert!((0.5..1.2).contains(&share_of_limit), "{share_of_limit}");
    assert!(redis.command(&["keys", "*"]).contains("buckets"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn no_budget_is_overspent_while_redis_keeps_its_data() {
    let (mut redis, provider) = (
        Redis::start("--appendonly yes --appendfsync always").await,
        primary([ok().after(ms(10))]),
    );
    let stack = stack("a").budget(BudgetLayer::new([Budget::tokens("cap", 15 * 800)]));
    let until_spent = async |redis: &mut Redis, fleets: &[Fleet; 2]| {
        freeze_kill_and_restart(redis, fleets).await;
        eventually("the budget is spent", async || provider.calls("a") >= 790).await;
        sleep(secs(1)).await;
    };
    let failures = under_load(&mut redis, stack.clone(), &provider, until_spent).await;
    assert!(failures.iter().any(|code| code == "budget_exceeded"));
    assert!(provider.calls("a") <= 800, "{}", provider.calls("a"));
    let spent = stack
        .fleet(&redis.join().await)
        .accounts()
        .unwrap()
        .spent("cap")
        .await;
    assert_eq!(spent, Some(15.0 * provider.calls("a") as f64));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn budgeted_calls_wait_out_a_freeze_and_are_charged_once() {
    let redis = Redis::start("").await;
    let fleet = redis.join().await;
    let stack = stack("a")
        .budget(BudgetLayer::new([Budget::tokens("cap", 9_000)]))
        .fleet(&fleet);
    let client = stack.layer(primary([using(10, 0)]));
    redis.process.signal("STOP");
    let thaw = async {
        sleep(ms(1_500)).await;
        redis.process.signal("CONT");
    };
    let (outcomes, ()) = tokio::join!(join_all((0..100).map(|_| send(&client, costing(15)))), thaw);
    assert!(outcomes.iter().all(Result::is_ok) && fleet.flush(secs(20)).await);
    let accounts = stack.accounts().unwrap();
    eventually("the total is read", async || {
        accounts.spent("cap").await == Some(1_000.0)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_charge_whose_reply_was_lost_counts_once_after_a_long_outage() {
    let redis = Redis::start("").await;
    let fleet = redis.join().await;
    let stack = stack("a")
        .budget(BudgetLayer::new([Budget::tokens("cap", 90_000)]))
        .fleet(&fleet);
    let accounts = stack.accounts().unwrap();
    let answer = Answer::partial_stream(["Hi"]).token(ms(10), "!").finish();
    let client = stack.layer(primary([answer.event("[DONE]")]));
    let settled = "llm-tower:v1:{budgets}:settled";
    let let_an_hour_pass = || {
        let then = std::time::UNIX_EPOCH.elapsed().unwrap() + secs(3_600);
        let then = then.as_millis().to_string();
        redis.command(&["zremrangebyscore", settled, "-inf", &then]);
    };

    let mut response = send(&client, stream_request()).await.unwrap();
    redis.process.signal("STOP");
    drain(response.body_mut()).await;
    sleep(ms(1_500)).await;
    // Redis takes the charge only now, when its sender has stopped listening.
    redis.process.signal("CONT");
    let_an_hour_pass();
    assert!(fleet.flush(secs(20)).await);
    assert_eq!(accounts.spent("cap").await, Some(15.0));

    // Charges that were answered do not pile up for a day.
    for _ in 0..10 {
        let mut response = send(&client, stream_request()).await.unwrap();
        drain(response.body_mut()).await;
        assert!(fleet.flush(secs(20)).await);
    }
    let_an_hour_pass();
    assert_eq!(redis.command(&["zcard", settled]).trim(), "1");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn during_a_freeze_limits_go_on_from_the_last_balance() {
    let (redis, provider) = (Redis::start("").await, primary([ok()]));
    let limits = Limits::default().requests(Rate::new(36, secs(36_000)));
    let limited = stack("ab").limiter(|layer| layer.limit(target("a"), limits));
    let mut clients = Vec::new();
    for _ in 0..3 {
        clients.push(
            limited
                .clone()
                .fleet(&redis.join().await)
                .layer(provider.clone()),
        );
    }
    sleep(ms(600)).await;
    for client in clients.iter().cycle().take(27) {
        call(client).await.unwrap();
    }
    redis.process.signal("STOP");
    for client in clients.iter().cycle().take(60) {
        call(client).await.unwrap();
    }
    // They last saw 11, 10 and 9 left, and each takes a third of that.
    assert_eq!(provider.calls("a"), 36);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_is_out_of_memory_is_away_until_it_can_write() {
    let redis = Redis::start("").await;
    let fleet = redis.join().await;
    redis.command(&["config", "set", "maxmemory", "1"]);
    eventually("it is away", async || !fleet.is_connected()).await;
    assert!(!fleet.ready(secs(1)).await);
    redis.command(&["config", "set", "maxmemory", "0"]);
    eventually("it is back", async || fleet.is_connected()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_process_that_reaches_a_target_ignores_the_notice_of_one_that_does_not() {
    let redis = Redis::start("").await;
    let mut stacks = Vec::new();
    for _ in 0..3 {
        let stack = stack("ab").breaker(|it| it.failures(1).open_for(secs(60), secs(60)));
        stacks.push(stack.fleet(&redis.join().await));
    }
    let healthy = stacks[0].layer(primary([ok()]));
    let _idle = stacks[1].layer(primary([ok()]));
    call(&healthy).await.unwrap();
    call(&stacks[2].layer(primary([status(504)])))
        .await
        .unwrap();
    let has_heard = async || stacks[1].circuits().status(&target("a")).state == CircuitState::Open;
    eventually("the idle process adopts it", has_heard).await;
    sleep(ms(500)).await;
    assert_eq!(served_by(call(&healthy).await), "a");
}

/// A store that is away until it is told otherwise, and adds up what is spent and in how many updates.
#[derive(Clone, Default)]
struct Returning(Arc<Mutex<Option<u64>>>, Arc<AtomicU32>);

impl Returning {
    fn total(&self) -> Result<u64, BoxError> {
        self.0.lock().unwrap().ok_or("away".into())
    }
}

#[async_trait::async_trait]
impl Store for Returning {
    async fn heartbeat(&self, _: &str) -> Result<u32, BoxError> {
        self.total().map(|_| 1)
    }
    async fn reserve(&self, _: &Claim) -> Result<Admission, BoxError> {
        self.total().map(|_| Admission::Now)
    }
    async fn renew(&self, _: &Claim) -> Result<(), BoxError> {
        self.total().map(drop)
    }
    async fn settle(&self, _: &Settlement) -> Result<(), BoxError> {
        self.total().map(drop)
    }
    async fn announce(&self, _: &Notice) -> Result<(), BoxError> {
        self.total().map(drop)
    }
    async fn open_circuits(&self) -> Result<Vec<Notice>, BoxError> {
        self.total().map(|_| Vec::new())
    }
    async fn hold(&self, _: &str, _: &[Charge]) -> Result<Option<usize>, BoxError> {
        self.total().map(|_| None)
    }
    async fn spend(&self, _: &str, _: &[Charge], used: &[u64]) -> Result<(), BoxError> {
        let total = self.total()? + used[0];
        *self.0.lock().unwrap() = Some(total);
        self.1.fetch_add(1, Relaxed);
        Ok(())
    }
    async fn spent(&self, _: &str) -> Result<u64, BoxError> {
        self.total()
    }
}

#[tokio::test(start_paused = true)]
async fn spend_outlasts_a_long_outage_and_refused_calls_leave_nothing_to_send() {
    let store = Returning::default();
    let fleet = Fleet::new(store.clone());
    let with = |budget| {
        stack("a")
            .budget(BudgetLayer::new([budget]))
            .fleet(&fleet)
            .layer(primary([using(10, 0)]))
    };
    sleep(secs(1)).await;
    let strict = with(Budget::tokens("cap", 9_000));
    assert!(
        join_all((0..100).map(|_| call(&strict)))
            .await
            .iter()
            .all(Result::is_err)
    );
    assert!(fleet.flush(Duration::ZERO).await);

    let lenient = with(Budget::tokens("cap", 9_000).allow_without_store());
    for _ in 0..1_000 {
        call(&lenient).await.unwrap();
    }
    sleep(secs(600)).await;
    *store.0.lock().unwrap() = Some(0);
    assert!(fleet.flush(secs(5)).await);
    assert_eq!(store.total().unwrap(), 10_000);
    // All those calls took one update.
    assert_eq!(store.1.load(Relaxed), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn calls_that_waited_for_a_frozen_store_still_keep_to_the_rate() {
    let redis = Redis::start("").await;
    let provider = primary([using(1, 1)]);
    let limits = Limits::default().requests(Rate::per_minute(25 * 60).burst(1));
    let client = stack("a")
        .limiter(|_| RateLimitLayer::new(limits))
        .budget(BudgetLayer::new([Budget::tokens("cap", 900_000_000)]))
        .fleet(&redis.join().await)
        .layer(provider.clone());
    let freeze = async {
        sleep(secs(1)).await;
        redis.process.signal("STOP");
        sleep(secs(4)).await;
        redis.process.signal("CONT");
    };
    let (calls, ()) = tokio::join!(steady_load(&client, 25, 200), freeze);
    assert_eq!(success_rate(&calls), 1.0);

    let received = provider.received("a");
    let in_a_second = |first: usize| {
        let end = received[first].at + secs(1);
        received[first..].partition_point(|it| it.at < end)
    };
    let busiest = (0..received.len()).map(in_a_second).max().unwrap();
    assert!(busiest <= 30, "{busiest}");
}
