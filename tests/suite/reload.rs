//! Settings that change while calls run.

use crate::common::*;

fn settings(targets: &str, more: &str) -> StackLayer {
    let file = format!(
        "providers.acme.base_url = 'http://acme/v1'\nroutes.chat.targets = [{targets}]\n{more}"
    );
    file.parse::<Config>().unwrap().stack()
}

fn chat(fields: Value) -> ModelRequest {
    let mut request = request_to("a", fields);
    request.set_target(Target::route("chat"));
    request
}

#[tokio::test(start_paused = true)]
async fn fifty_reloads_under_200_streams_lose_no_call_and_no_spend_and_pass_no_limit() {
    let provider = ScriptedProvider::default();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let provider = provider.clone().respond("a", {
        let seen = seen.clone();
        move |_| {
            seen.lock()
                .unwrap()
                .push((Instant::now(), provider.open_calls()));
            Answer::partial_stream(["A"])
                .token(ms(fastrand::u64(500..3_000)), "!")
                .finish()
        }
    });
    let version = |number: u64| {
        let limits = "limits.'acme/a' = { requests_per_minute = 3_000, request_burst = 50, concurrency = 120 }";
        let targets = if number.is_multiple_of(2) {
            "'acme/a'".to_owned()
        } else {
            format!("'acme/a', 'acme/other{number}'")
        };
        let file = format!("{limits}\nbudgets.all.tokens = {}", 10_000_000 + number);
        settings(&targets, &file).fallback(|layer| layer.move_on(Kind::RateLimited, false))
    };
    let running = RunningStack::new(version(0), provider);
    let client = running.client();

    let stream = async |_| {
        let mut tokens = 0;
        for _ in 0..10 {
            let mut response = send(&client, chat(json!({"stream": true}))).await.unwrap();
            assert_eq!(streamed_text(&drain(response.body_mut()).await.0), "A!");
            tokens += response.usage().unwrap().total();
        }
        tokens
    };
    let reloads = async {
        for number in 1..=50 {
            sleep(ms(600)).await;
            running.reload(version(number));
        }
    };
    let (tokens, ()) = tokio::join!(join_all((0..200).map(stream)), reloads);

    let spent = running.stack().accounts().unwrap().spent("all").await;
    assert_eq!(spent, Some(tokens.iter().sum::<u64>() as f64));
    let seen = seen.lock().unwrap();
    assert_eq!(seen.len(), 2_000);
    assert!(seen.iter().all(|(_, in_flight)| *in_flight <= 120));
    // The burst of 50, and then 50 in each second.
    assert!(seen.windows(102).all(|run| run[101].0 - run[0].0 > secs(1)));
}

#[tokio::test(start_paused = true)]
async fn a_call_in_flight_keeps_its_route_and_an_open_circuit_stays_open() {
    let provider = primary([status(401).after(secs(1))]).script("c", [Answer::text("C")]);
    let running = RunningStack::new(settings("'acme/a', 'acme/b'", ""), provider.clone());
    let client = running.client();
    let early = join_all((0..3).map(|seed| start(&client, chat(json!({"seed": seed}))))).await;
    running.reload(settings("'acme/a', 'acme/c'", "breaker.successes = 1"));
    for call in early {
        assert_eq!(served_by(call.await.unwrap()), "b");
    }
    assert_eq!(
        served_by(send(&client, chat(json!({"seed": 4}))).await),
        "c"
    );
    assert_eq!(provider.calls("a"), 3);
}

#[tokio::test(start_paused = true)]
async fn a_changed_limit_applies_at_once_to_the_calls_that_wait_and_refills_nothing() {
    for name in ["'acme/a' = {", "group = { targets = ['acme/a'],"] {
        let limited = |rate: u32| {
            settings(
                "'acme/a'",
                &format!("limits.{name} requests_per_minute = {rate}, request_burst = 1 }}"),
            )
        };
        let provider = primary([ok()]);
        let running = RunningStack::new(limited(1), provider.clone());
        let (client, began) = (running.client(), Instant::now());
        let calls = join_all((0..3).map(|_| start(&client, chat(json!({}))))).await;
        running.reload(limited(60));
        assert!(
            join_all(calls)
                .await
                .iter()
                .all(|call| matches!(call, Ok(Ok(_))))
        );
        assert_eq!(arrivals(&provider, "a", began), [0, 1_000, 2_000]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_stays_spent_and_follows_a_new_cap_or_period() {
    let capped = |budget: &str| settings("'acme/a'", &format!("budgets.all = {{ {budget} }}"));
    let running = RunningStack::new(capped("tokens = 100"), primary([using(100, 0)]));
    let client = running.client();
    let passes = async || {
        send(
            &client,
            chat(json!({})).with_estimate(Estimate::exact(100).with_output_cap(0)),
        )
        .await
        .is_ok()
    };
    assert!(passes().await);
    running.reload(settings("'acme/a'", ""));
    running.reload(capped("tokens = 100"));
    assert!(!passes().await);
    running.reload(capped("tokens = 200"));
    assert!(passes().await && !passes().await);
    running.reload(capped("tokens = 200, every = '1h'"));
    assert!(!passes().await);
    running.reload(capped("tokens = 200, every = '2h'"));
    sleep(secs(3_600)).await;
    assert!(!passes().await);
    sleep(secs(3_600)).await;
    assert!(passes().await);
}

#[tokio::test(start_paused = true)]
async fn lowering_a_limit_and_raising_it_again_refills_nothing() {
    let daily = |count: u32| {
        settings(
            "'acme/a'",
            &format!("limits.'acme/a'.requests_per_day = {count}"),
        )
    };
    let running = RunningStack::new(daily(10), primary([ok()]));
    let client = running.client();
    let served = async |calls| {
        let outcomes = join_all((0..calls).map(|_| send(&client, chat(json!({}))))).await;
        outcomes.iter().flatten().count()
    };
    assert_eq!(served(8).await, 8);
    running.reload(daily(1));
    assert_eq!(served(1).await, 0);
    let shut =
        RateLimitLayer::default().limit(target("a"), Limits::default().requests(Rate::per_day(0)));
    running.reload(daily(1).limiter(|_| shut));
    assert_eq!(served(1).await, 0);
    running.reload(daily(10));
    assert_eq!(served(10).await, 2);
}

#[tokio::test(start_paused = true)]
async fn use_outlasts_a_second_lowering_of_its_limit() {
    let daily = |count| {
        let limits = Limits::default().requests(Rate::per_day(count));
        stack("a").limiter(|layer| layer.limit(target("a"), limits))
    };
    let running = RunningStack::new(daily(1_000), primary([ok()]));
    let client = running.client();
    let served = async |calls| {
        let call = || send(&client, request().with_timeout(secs(1)));
        let outcomes = join_all((0..calls).map(|_| call())).await;
        outcomes.iter().flatten().count()
    };
    assert_eq!(served(101).await, 101);
    for (count, minutes) in [(100, 120), (0, 30)] {
        running.reload(daily(count));
        assert_eq!(served(1).await, 0);
        sleep(secs(minutes * 60)).await;
    }
    running.reload(daily(100));
    assert!(served(100).await <= 10);
}

#[tokio::test(start_paused = true)]
async fn a_call_from_before_a_reload_opens_its_account_with_the_new_period() {
    let day = secs(86_400);
    let with_period = |period| {
        let budget = llm_tower::budget::Budget::tokens("cap", 20).per_tenant();
        let limits = Limits::default().concurrency(1);
        stack("a")
            .budget(BudgetLayer::new([budget.every(period)]))
            .limiter(|layer| layer.limit(target("a"), limits))
    };
    let running = RunningStack::new(with_period(30 * day), primary([ok().after(secs(1))]));
    let client = running.client();
    let first = start(&client, costing(10).with_tenant("first")).await;
    let queued = start(&client, costing(10).with_tenant("queued")).await;
    running.reload(with_period(day));
    first.await.unwrap().unwrap();
    queued.await.unwrap().unwrap();

    let again = || send(&client, costing(10).with_tenant("queued"));
    assert_eq!(again().await.unwrap_err().code(), "budget_exceeded");
    sleep(2 * day).await;
    again().await.unwrap();
}
