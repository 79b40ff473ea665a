//! One suite for two clients that share their state: in process, through Redis, and in an SQLite file.

use std::path::PathBuf;

use llm_tower::budget::Budget;
use llm_tower::fleet::{Fleet, SqliteStore};

use crate::common::process::scratch;
use crate::common::redis::Redis;
use crate::common::*;

enum Sharing {
    InProcess,
    Through(Redis),
    InFile(PathBuf),
}

impl Sharing {
    /// Another process's way to the store.
    async fn join(&self) -> Option<Fleet> {
        match self {
            Self::InProcess => None,
            Self::Through(redis) => Some(redis.join().await),
            Self::InFile(path) => Some(Fleet::new(SqliteStore::open(path).unwrap())),
        }
    }

    async fn stack(&self, stack: StackLayer) -> StackLayer {
        self.join().await.iter().fold(stack, StackLayer::fleet)
    }

    async fn pair(&self, stack: StackLayer, provider: &ScriptedProvider) -> [ModelClient; 2] {
        let stacks = [self.stack(stack.clone()).await, self.stack(stack).await];
        stacks.map(|stack| stack.layer(provider.clone()))
    }
}

macro_rules! everywhere {
    ($($name:ident),*) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn in_process() {
                $name(Sharing::InProcess).await;
            }

            #[tokio::test]
            async fn on_sqlite() {
                $name(Sharing::InFile(scratch().join("llm.db"))).await;
            }

            #[tokio::test]
            #[ignore = "needs redis-server"]
            async fn on_redis() {
                $name(Sharing::Through(Redis::start("").await)).await;
            }
        }
    )*};
}

everywhere!(
    requests,
    tokens,
    concurrency,
    waiting_in_turn,
    callers_who_hang_up,
    callers_whom_a_budget_refuses,
    setters_in_any_order,
    learned_limits,
    pauses,
    circuits,
    budgets,
    budget_periods,
    refunds,
    raised_balances,
    waiting_holds_no_budget,
    waiting_for_holds,
    documents,
    background_responses,
    a_slow_calls_hold_is_waited_for,
    a_probe_replaces_a_pause
);

fn limited(limits: Limits) -> StackLayer {
    stack("ab").limiter(|layer| layer.limit(target("a"), limits))
}

/// Long enough for what one client has seen to reach the other.
async fn a_moment() {
    sleep(ms(600)).await;
}

async fn requests(sharing: Sharing) {
    let provider = primary([ok()]);
    let clients = sharing
        .pair(
            limited(Limits::default().requests(Rate::new(9, secs(3_600)))),
            &provider,
        )
        .await;
    join_all(clients.iter().cycle().take(30).map(call)).await;
    assert_eq!((provider.calls("a"), provider.calls("b")), (9, 21));
}

async fn tokens(sharing: Sharing) {
    let provider = primary([using(100, 0), using(1_500, 0), ok()]);
    let [one, other] = sharing
        .pair(
            limited(Limits::default().tokens(Rate::new(1_000, secs(36_000)))),
            &provider,
        )
        .await;
    for (client, estimate, model) in [(&one, 800, "a"), (&other, 800, "a"), (&one, 1, "b")] {
        assert_eq!(served_by(send(client, costing(estimate)).await), model);
        a_moment().await;
    }
}

async fn concurrency(sharing: Sharing) {
    let provider = primary([Answer::partial_stream(["a"]).then_hang()]);
    let [one, other] = sharing
        .pair(limited(Limits::default().concurrency(1)), &provider)
        .await;
    let stream = call(&one).await.unwrap();
    let waiting = start(&other, request()).await;
    a_moment().await;
    assert_eq!(provider.calls("a"), 1);
    drop(stream);
    assert_eq!(served_by(waiting.await.unwrap()), "a");
}

async fn waiting_in_turn(sharing: Sharing) {
    let provider = primary([ok()]);
    let [busy, quiet] = sharing
        .pair(
            limited(Limits::default().requests(Rate::per_minute(600).burst(1))),
            &provider,
        )
        .await;
    let began = Instant::now();
    let outcomes = join_all([&busy; 15].into_iter().chain([&quiet]).map(call)).await;
    assert!(
        outcomes
            .into_iter()
            .map(served_by)
            .all(|model| model == "a")
            && began.elapsed() >= ms(1_490)
    );
}

fn one_at_a_time() -> StackLayer {
    let limits = Limits::default().requests(Rate::per_minute(60).burst(1));
    stack("a").limiter(|_| RateLimitLayer::new(limits))
}

async fn callers_who_hang_up(sharing: Sharing) {
    let provider = primary([ok()]);
    let [one, other] = sharing.pair(one_at_a_time(), &provider).await;
    let [third, fourth] = match &sharing {
        Sharing::InProcess => [one.clone(), other.clone()],
        _ => sharing.pair(one_at_a_time(), &provider).await,
    };
    call(&one).await.unwrap();
    let mut waiting = Vec::new();
    for client in [&other, &third, &fourth] {
        waiting.push(start(client, request()).await);
        sleep(ms(100)).await;
    }
    waiting[0].abort();
    waiting[1].abort();
    let last = timeout(secs(30), waiting.remove(2)).await.unwrap();
    assert_eq!(served_by(last.unwrap()), "a");
    assert_eq!(provider.calls("a"), 2);
}

async fn callers_whom_a_budget_refuses(sharing: Sharing) {
    let provider = primary([using(1, 1)]);
    let stack = one_at_a_time().budget(BudgetLayer::new([Budget::tokens("cap", 1_000)]));
    let clients = sharing.pair(stack, &provider).await;
    let costs = [10, 5_000, 5_000, 10, 5_000, 10];
    let calls = clients.iter().cycle().zip(costs);
    let calls = calls.map(|(client, cost)| send(client, costing(cost)));
    let outcomes = timeout(secs(30), join_all(calls)).await.unwrap();
    let were_served: Vec<bool> = outcomes.iter().map(Result::is_ok).collect();
    assert_eq!(were_served, costs.map(|cost| cost == 10));
}

async fn setters_in_any_order(sharing: Sharing) {
    let replace_layers = |stack: StackLayer| {
        let once = Limits::default().requests(Rate::new(1, secs(3_600)));
        stack
            .limiter(|_| RateLimitLayer::default().limit(target("a"), once))
            .breaker(|_| CircuitBreakerLayer::default())
    };
    let stacks = match &sharing {
        Sharing::InProcess => [(); 2].map({
            let shared = replace_layers(stack("abc"));
            move |()| shared.clone()
        }),
        _ => [
            replace_layers(sharing.stack(stack("abc")).await),
            replace_layers(sharing.stack(stack("abc")).await),
        ],
    };
    let provider = primary([ok()])
        .script("b", [status(401)])
        .script("c", [ok()]);
    let [one, other] = stacks.map(|stack| stack.layer(provider.clone()));
    for _ in 0..10 {
        call(&one).await.unwrap();
    }
    sleep(secs(2)).await;
    let asked_of_b = provider.calls("b");
    assert_eq!(served_by(call(&other).await), "c");
    assert_eq!((provider.calls("a"), provider.calls("b")), (1, asked_of_b));
}

async fn learned_limits(sharing: Sharing) {
    let spent = ok()
        .header("x-ratelimit-limit-requests-day", 10)
        .header("x-ratelimit-remaining-requests-day", 0);
    let [one, other] = sharing.pair(stack("ab"), &primary([spent])).await;
    call(&one).await.unwrap();
    a_moment().await;
    assert_eq!(served_by(call(&other).await), "b");
}

async fn refunds(sharing: Sharing) {
    let provider = primary([ok().after(secs(1))]);
    let stack = stack("a")
        .limiter(|_| RateLimitLayer::new(Limits::default().tokens(Rate::new(1_000, secs(400)))));
    let clients = sharing.pair(stack, &provider).await;
    let outcomes = timeout(
        secs(30),
        join_all(clients.iter().map(|client| send(client, costing(800)))),
    )
    .await
    .unwrap();
    assert!(
        outcomes.iter().all(Result::is_ok)
            && provider.received("a")[1].at - provider.received("a")[0].at >= secs(1)
    );
}

async fn raised_balances(sharing: Sharing) {
    let no_usage = json!({"choices": [{"message": {"content": "A"}}]});
    let plenty =
        Answer::raw(200, no_usage.to_string()).header("x-ratelimit-limit-tokens-day", 1_000);
    let clients = sharing
        .pair(
            stack("ab"),
            &primary([plenty.header("x-ratelimit-remaining-tokens-day", 990)]),
        )
        .await;
    for client in clients.iter().cycle().take(8) {
        assert_eq!(served_by(send(client, costing(300)).await), "a");
        sleep(ms(50)).await;
    }
}

async fn waiting_holds_no_budget(sharing: Sharing) {
    let stack = limited(Limits::default().requests(Rate::per_minute(30).burst(1)));
    let [one, other] = sharing
        .pair(
            stack.budget(BudgetLayer::new([Budget::tokens("cap", 100)])),
            &primary([ok().after(secs(1))]),
        )
        .await;
    let first = start(&one, costing(60)).await;
    a_moment().await;
    assert_eq!(
        [send(&other, costing(60)).await, first.await.unwrap()].map(served_by),
        ["a", "a"]
    );
}

async fn pauses(sharing: Sharing) {
    let provider = primary([throttle(2), ok()]);
    let [one, other] = sharing.pair(stack("a"), &provider).await;
    send(&one, request().with_max_attempts(1))
        .await
        .unwrap_err();
    a_moment().await;
    assert_eq!(
        send(&other, request().with_timeout(ms(200)))
            .await
            .unwrap_err()
            .code(),
        "target_paused"
    );
    call(&other).await.unwrap();
    assert!(provider.received("a")[1].at - provider.received("a")[0].at >= ms(1_999));
}

async fn circuits(sharing: Sharing) {
    let provider = primary([status(504), ok()]);
    let [one, other] = sharing
        .pair(
            stack("ab").breaker(|it| it.failures(1).open_for(secs(3), secs(3))),
            &provider,
        )
        .await;
    call(&one).await.unwrap();
    a_moment().await;
    let refusal = call(&other).await.unwrap().attempts()[0].clone();
    assert_eq!(
        (&*refusal.code, refusal.kind, provider.calls("a")),
        ("circuit_open", Kind::Timeout, 1)
    );
    eventually("traffic returns", async || {
        served_by(call(&other).await) == "a"
    })
    .await;
}

async fn budgets(sharing: Sharing) {
    let provider = primary([using(100, 0).after(ms(100))]);
    let stack = stack("a").budget(BudgetLayer::new(
        [Budget::tokens("cap", 1_000).per_tenant()],
    ));
    let clients = sharing.pair(stack, &provider).await;
    for (tenant, cost, admitted) in [("{x}", 300, 8), ("{x}", 300, 0), ("y z", 500, 6)] {
        let outcomes = join_all(
            clients
                .iter()
                .cycle()
                .take(10)
                .map(|it| send(it, costing(cost).with_tenant(tenant))),
        )
        .await;
        assert_eq!(outcomes.iter().flatten().count(), admitted);
        a_moment().await;
    }
    assert_eq!(provider.calls("a"), 14);
}

async fn waiting_for_holds(sharing: Sharing) {
    let provider = primary([using(10, 0).after(ms(300))]);
    let stack = stack("a").budget(BudgetLayer::new([Budget::tokens("cap", 100)]));
    let [one, other] = sharing.pair(stack, &provider).await;
    let first = start(&one, costing(80)).await;
    eventually("it holds", async || provider.calls("a") == 1).await;
    let refusal = send(&other, costing(101)).await.unwrap_err();
    assert!(refusal.code() == "budget_exceeded" && !first.is_finished());
    send(&other, costing(80)).await.unwrap();
    assert!(provider.received("a")[1].at - provider.received("a")[0].at >= ms(300));
}

async fn documents(sharing: Sharing) {
    let provider = primary([using(130_000, 0).after(ms(50))]);
    let budgets = BudgetLayer::new([Budget::money("cap", 1.0)]);
    let stack =
        stack("a").budget(budgets.price(target("a"), budget::Price::per_million(3.0, 15.0)));
    let clients = sharing.pair(stack, &provider).await;
    let file =
        json!({"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERi0="}});
    let with_pdf = |client| {
        send(
            client,
            request_to("a", json!({"messages": [{"content": [file]}]})),
        )
    };
    join_all(clients.iter().cycle().take(30).map(with_pdf)).await;
    // Each costs $0.39, so the third passes the cap.
    assert_eq!(provider.calls("a"), 3);
}

async fn background_responses(sharing: Sharing) {
    let stack = sharing
        .stack(stack("a").budget(BudgetLayer::new([Budget::tokens("cap", 200_000)])))
        .await;
    let accounts = stack.accounts().unwrap();
    let response = |status: &str, usage: Value| {
        let response = json!({"id": "resp_1", "object": "response", "status": status, "output": [], "usage": usage});
        Answer::raw(200, response.to_string())
    };
    let done = response(
        "completed",
        json!({"input_tokens": 100, "output_tokens": 9_000}),
    );
    let client = stack.layer(primary([
        response("queued", Value::Null),
        response("in_progress", Value::Null),
        done,
    ]));
    let mut start =
        request_to("a", json!({"background": true})).with_estimate(Estimate::exact(100));
    *start.payload_mut().uri_mut() = "/v1/responses".parse().unwrap();
    send(&client, start).await.unwrap();

    for booked in [128_100.0, 9_100.0, 9_100.0] {
        let poll = http::Request::get("/v1/responses/resp_1")
            .body("".into())
            .unwrap();
        send(&client, ModelRequest::new(target("a"), poll))
            .await
            .unwrap();
        assert!(stack.flush(secs(5)).await);
        assert_eq!(accounts.spent("cap").await, Some(booked));
    }
}

async fn a_slow_calls_hold_is_waited_for(sharing: Sharing) {
    let provider = primary([using(10, 0).after(fleet::LEASE + secs(2)), ok()]);
    let stack = StackLayer::new(route("a").probe(false))
        .budget(BudgetLayer::new([Budget::tokens("cap", 100)]));
    let [one, other] = sharing.pair(stack, &provider).await;
    let _slow = start(&one, costing(80)).await;
    eventually("it holds", async || provider.calls("a") == 1).await;
    assert_eq!(served_by(send(&other, costing(80)).await), "a");
}

async fn a_probe_replaces_a_pause(sharing: Sharing) {
    let provider = primary([throttle(86_400), throttle(1), ok()]);
    let [one, other] = sharing.pair(stack("a"), &provider).await;
    call(&one).await.unwrap_err();
    a_moment().await;
    match &sharing {
        Sharing::InProcess => {
            tokio::time::pause();
            sleep(fleet::PROBE_INTERVAL).await;
        }
        Sharing::Through(redis) => {
            let key = redis.command(&["keys", "*buckets"]);
            redis.command(&["hset", key.trim(), "probe", "0"]);
        }
        Sharing::InFile(path) => {
            let file = rusqlite::Connection::open(path).unwrap();
            file.execute(
                "UPDATE limits SET state = json_set(state, '$.probe_at', 0)",
                [],
            )
            .unwrap();
        }
    }
    send(&other, request().with_max_attempts(1))
        .await
        .unwrap_err();
    // A process that has itself been shut out for minutes probes less often.
    sleep(if matches!(sharing, Sharing::InProcess) {
        secs(30)
    } else {
        ms(1_600)
    })
    .await;
    call(&other).await.unwrap();
    assert_eq!(provider.calls("a"), 3);
}

async fn budget_periods(sharing: Sharing) {
    let stack = stack("a").budget(BudgetLayer::new(
        [Budget::tokens("cap", 100).every(secs(2))],
    ));
    let [one, other] = sharing.pair(stack, &primary([using(80, 0)])).await;
    send(&one, costing(80)).await.unwrap();
    assert_eq!(
        send(&other, costing(80)).await.unwrap_err().code(),
        "budget_exceeded"
    );
    sleep(secs(2)).await;
    send(&other, costing(80)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_have_a_prefix_a_version_and_an_expiry_and_hold_no_credential() {
    let redis = Redis::start("").await;
    let (fleet, odd) = (
        redis.join().await,
        Target::new("acme} {", "a").with_credential("SECRET-key"),
    );
    let budgets = BudgetLayer::new([
        Budget::tokens("forever", 9_000),
        Budget::tokens("daily", 9_000).every(secs(86_400)),
    ]);
    let stack = StackLayer::new(Route::new([odd]))
        .limiter(|_| RateLimitLayer::new(Limits::default().concurrency(2)));
    let client = stack
        .breaker(|it| it.failures(1))
        .budget(budgets)
        .fleet(&fleet)
        .layer(primary([ok(), status(504)]));
    call(&client).await.unwrap();
    send(&client, request().with_max_attempts(1))
        .await
        .unwrap_err();
    assert!(fleet.flush(secs(5)).await);
    let keys = redis.command(&["keys", "*"]);
    assert!(
        keys.lines().count() >= 6 && !keys.contains("SECRET"),
        "{keys}"
    );
    for key in keys.lines() {
        assert!(
            key.starts_with("llm-tower:v1:{") && key.matches(['{', '}']).count() == 2,
            "{key}"
        );
        assert_eq!(
            redis.command(&["ttl", key]).trim() == "-1",
            key.ends_with("account:forever:tokens"),
            "{key}"
        );
    }
}

/// How many of 20 calls the first target takes, in a new process with these limits.
async fn admitted(redis: &Redis, limits: Limits) -> usize {
    let provider = primary([ok()]);
    let client = limited(limits)
        .fleet(&redis.join().await)
        .layer(provider.clone());
    for _ in 0..20 {
        send(&client, request().with_timeout(secs(2)))
            .await
            .unwrap();
    }
    a_moment().await;
    provider.calls("a")
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn use_of_a_limit_outlasts_a_new_amount_and_a_change_of_the_other_periods() {
    let redis = Redis::start("").await;
    let daily = |limits: Limits, amount| limits.requests(Rate::per_day(amount));
    let hourly = Limits::default().requests(Rate::new(4, secs(3_600)));
    for (limits, calls) in [
        (daily(hourly, 10), 4),
        (daily(Limits::default(), 10), 6),
        (daily(Limits::default(), 15), 5),
        (daily(Limits::default(), 12), 0),
    ] {
        assert_eq!(admitted(&redis, limits).await, calls, "{limits:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn processes_that_disagree_on_an_amount_do_not_erase_each_others_use() {
    let redis = Redis::start("").await;
    let daily = |amount| Limits::default().requests(Rate::per_day(amount));
    let slow = primary([ok().after(secs(3))]);
    let with_less = limited(daily(2)).fleet(&redis.join().await).layer(slow);
    let running = start(&with_less, request()).await;
    a_moment().await;
    assert_eq!(admitted(&redis, daily(10)).await, 9);
    running.await.unwrap().unwrap();
    a_moment().await;
    assert_eq!(admitted(&redis, daily(10)).await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_daily_limit_with_room_does_not_fail_a_call_that_waits_for_a_shorter_one() {
    let redis = Redis::start("").await;
    let limits = Limits::default()
        .requests(Rate::per_day(100))
        .tokens(Rate::new(1_000, secs(500)));
    let stack = stack("a").limiter(|layer| layer.limit(target("a"), limits));
    let sharing = Sharing::Through(redis);
    let [one, other] = sharing.pair(stack, &primary([using(900, 0)])).await;
    send(&one, costing(900)).await.unwrap();
    assert!(timeout(secs(2), send(&other, costing(900))).await.is_err());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reported_limit_is_forgotten_when_its_report_is_old() {
    let redis = Redis::start("").await;
    let spent = ok()
        .header("x-ratelimit-limit-requests-day", 10)
        .header("x-ratelimit-remaining-requests-day", 0);
    let client = stack("a")
        .fleet(&redis.join().await)
        .layer(primary([spent]));
    call(&client).await.unwrap();
    a_moment().await;
    assert_eq!(admitted(&redis, Limits::default()).await, 0);

    let port = redis.port.to_string();
    let buckets = "llm-tower:v1:{limit:acme:a:}:buckets";
    let set_long_ago = ["-p", &port, "HSET", buckets, "l1_at", "1"];
    let added =
        crate::common::process::run(std::process::Command::new("redis-cli").args(set_long_ago));
    assert_eq!(added.trim(), "0");
    assert_eq!(admitted(&redis, Limits::default()).await, 20);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_budgets_new_period_or_unit_takes_effect() {
    let redis = Redis::start("").await;
    let (fleet, tokens) = (redis.join().await, || Budget::tokens("cap", 20));
    let cases = [
        (Budget::money("cap", 9.0), true),
        (tokens(), true),
        (tokens(), false),
        (tokens().every(ms(100)), true),
    ];
    for (budget, fits) in cases {
        let layer =
            BudgetLayer::new([budget]).price(target("a"), budget::Price::per_million(1.0, 1.0));
        assert_eq!(
            send(
                &stack("a")
                    .budget(layer)
                    .fleet(&fleet)
                    .layer(primary([ok()])),
                costing(15)
            )
            .await
            .is_ok(),
            fits
        );
        a_moment().await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_adopted_circuit_is_reported_also_after_a_reload() {
    let redis = Redis::start("").await;
    let opened = Arc::new(Mutex::new(Vec::new()));
    let settings = async || {
        let opened = opened.clone();
        let note = move |event: &Event<'_>| {
            if let Event::CircuitChanged { target, state } = event {
                opened.lock().unwrap().push(format!("{target} {state:?}"));
            }
        };
        stack("ab").observe(note).fleet(&redis.join().await)
    };
    let idle = RunningStack::new(settings().await, primary([ok()]));
    idle.reload(settings().await);

    let failing = stack("ab")
        .breaker(|it| it.failures(1))
        .fleet(&redis.join().await);
    call(&failing.layer(primary([status(504)]))).await.unwrap();
    eventually("it is reported", async || {
        *opened.lock().unwrap() == ["acme/a Open"]
    })
    .await;
}
