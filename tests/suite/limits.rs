//! Configured limits, the queue and pauses.

use llm_tower::limit::{Balances, Shortfall, TokenBucket};

use crate::common::*;

pub fn limited(layer: RateLimitLayer, provider: &ScriptedProvider) -> (ModelClient, Balances) {
    (
        ModelClient::new(layer.layer(ClassifyLayer::default().layer(provider.clone()))),
        layer.handle(),
    )
}

fn requests(per_minute: u64, burst: u64) -> RateLimitLayer {
    RateLimitLayer::new(Limits::default().requests(Rate::per_minute(per_minute).burst(burst)))
}

fn tokens(per_minute: u64) -> RateLimitLayer {
    RateLimitLayer::new(Limits::default().tokens(Rate::per_minute(per_minute)))
}

fn numbered(number: usize) -> ModelRequest {
    request_to("a", json!({"seed": number}))
}

fn order(provider: &ScriptedProvider) -> Vec<u64> {
    let seed = |body: &[u8]| {
        serde_json::from_slice::<Value>(body).unwrap()["seed"]
            .as_u64()
            .unwrap()
    };
    provider
        .received("a")
        .iter()
        .map(|received| seed(received.request.body()))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn dropped_calls_free_their_slot_whether_queued_in_flight_or_mid_stream() {
    let script = [
        vec![Answer::silence(); 101],
        vec![Answer::partial_stream(["a"]).then_hang(); 100],
        vec![ok()],
    ];
    let provider = primary(script.concat());
    let (client, balances) = limited(
        RateLimitLayer::new(Limits::default().concurrency(1)),
        &provider,
    );
    let holder = start(&client, request()).await;
    join_all((0..100).map(|_| timeout(ms(1), call(&client)))).await;
    holder.abort();
    for _ in 0..100 {
        timeout(ms(1), call(&client)).await.unwrap_err();
    }
    let began = Instant::now();
    for _ in 0..101 {
        call(&client).await.unwrap();
    }
    let left = balances.status(&target("a"));
    assert_eq!(
        (
            began.elapsed(),
            provider.calls("a"),
            left.in_flight,
            left.queued
        ),
        (Duration::ZERO, 202, 0, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn settling_frees_what_was_not_used_and_overuse_becomes_debt() {
    let provider = primary([
        using(9, 1).after(ms(10)),
        using(150, 0).after(ms(20)),
        Answer::silence(),
    ]);
    let (client, balances) = limited(tokens(100), &provider);
    for _ in 0..5 {
        start(&client, costing(40)).await;
    }
    assert_eq!(provider.calls("a"), 2);
    sleep(ms(11)).await;
    assert_eq!(provider.calls("a"), 3);
    sleep(ms(10)).await;
    let left = balances.status(&target("a"));
    assert_eq!(
        (left.tokens.unwrap().round(), left.queued, left.in_flight),
        (-100.0, 2, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn each_retry_reserves_again_and_only_an_unsent_call_is_refunded() {
    let stack = stack("a")
        .retry(RetryLayer::without_sleeping)
        .limiter(|_| tokens(1_000));
    let left = || stack.balances().status(&target("a")).tokens.unwrap();
    send(
        &stack.layer(primary([status(500)])),
        costing(100).with_max_attempts(3),
    )
    .await
    .unwrap_err();
    assert_eq!(left(), 700.0);
    let refused = service_fn(|_| async {
        Err::<http::Response<String>, _>(BoxError::from("connection refused"))
    });
    send(&stack.layer(refused), costing(100).with_max_attempts(1))
        .await
        .unwrap_err();
    assert_eq!(left(), 700.0);
    let mut stream = send(
        &stack.layer(primary([Answer::partial_stream(["a"])
            .token(ms(1), "b")
            .finish()])),
        costing(100),
    )
    .await
    .unwrap();
    assert_eq!(left(), 600.0);
    stream.body_mut().bytes().await.unwrap();
    assert_eq!(left().round(), 685.0);
}

#[tokio::test(start_paused = true)]
async fn ten_callers_go_two_now_and_then_one_a_second_also_after_a_pause() {
    for (first, pause) in [(ok(), 0), (throttle(5), 5_000)] {
        let provider = primary([first, ok()]);
        let (client, _) = limited(requests(60, 2), &provider);
        let _ = call(&client).await;
        sleep(secs(1)).await;
        let began = Instant::now();
        join_all((0..10).map(|number| send(&client, numbered(number)))).await;
        let times: Vec<_> = provider.received("a")[1..]
            .iter()
            .map(|it| (it.at - began).as_millis())
            .collect();
        let expected = [0, 0, 1, 2, 3, 4, 5, 6, 7, 8]
            .map(|second| second * 1_000 + u128::saturating_sub(pause, 1_000));
        assert!(
            times
                .iter()
                .zip(expected)
                .all(|(time, due)| (due..due + 3).contains(time)),
            "{times:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn small_requests_never_starve_a_large_one() {
    let (client, _) = limited(
        tokens(600),
        &primary([Answer::raw(200, r#"{"choices": [{"text": "No usage"}]}"#)]),
    );
    send(&client, costing(580)).await.unwrap();
    let large = start(&client, costing(500)).await;
    for _ in 0..110 {
        start(&client, costing(10)).await;
        sleep(ms(500)).await;
    }
    timeout(ms(1), large).await.unwrap().unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn priorities_pass_each_other_but_nothing_starves() {
    let provider = primary([ok()]);
    let (client, _) = limited(requests(60, 1), &provider);
    let ranks = [
        Priority::Normal,
        Priority::Low,
        Priority::Normal,
        Priority::High,
    ];
    for (number, rank) in ranks.into_iter().chain([Priority::High; 200]).enumerate() {
        start(&client, numbered(number).with_priority(rank)).await;
        sleep(ms(if number < 3 { 0 } else { 900 })).await;
    }
    let order = order(&provider);
    let place = |number| order.iter().position(|it| *it == number).unwrap();
    assert!(
        place(3) == 1 && place(2) < place(1) && place(1) < 75,
        "{order:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_throttled_retry_keeps_its_place() {
    let provider = primary([throttle(1).after(ms(10)), ok()]);
    let client = stack("a")
        .limiter(|_| requests(60, 1))
        .layer(provider.clone());
    join_all((0..4).map(|number| send(&client, numbered(number)))).await;
    assert_eq!(order(&provider), [0, 0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_start_in_time_is_refused_at_once_and_the_backup_takes_it() {
    let limit = |layer: RateLimitLayer| {
        layer.limit(target("a"), Limits::default().requests(Rate::per_minute(1)))
    };
    let (alone, backed) = (
        stack("a").limiter(limit).layer(primary([ok()])),
        stack("ab").limiter(limit).layer(primary([ok()])),
    );
    let began = Instant::now();
    assert_eq!(
        [call(&backed).await, call(&backed).await, call(&alone).await].map(served_by),
        ["a", "b", "a"]
    );
    let error = send(&alone, request().with_timeout(secs(10)))
        .await
        .unwrap_err();
    assert_eq!(
        (error.code(), error.retry_after(), began.elapsed()),
        ("queue_wait_too_long", Some(secs(60)), Duration::ZERO)
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_request_that_surely_cannot_fit_is_refused() {
    let (client, _) = limited(tokens(1_000), &primary([ok()]));
    assert_eq!(
        send(&client, costing(1_001)).await.unwrap_err().kind(),
        Kind::RequestTooLarge
    );
    send(&client, request().with_estimate(Estimate::rough(1_500)))
        .await
        .unwrap();
    send(&client, request_to("a", json!({"max_tokens": 50_000})))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn targets_have_their_own_queues_unless_they_share_a_limit() {
    let one = Limits::default().requests(Rate::per_minute(1));
    let layer = RateLimitLayer::new(one).shared_limit("account", [target("b"), target("c")], one);
    let (client, balances) = limited(layer, &primary([ok()]).script("c", [ok()]));
    for model in ["a", "a", "a", "b", "c"] {
        start(&client, request_to(model, json!({}))).await;
    }
    assert_eq!(
        ["a", "b", "c"].map(|model| balances.status(&target(model)).queued),
        [2, 1, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn the_estimate_counts_the_cap_skips_media_learns_from_usage_and_yields_to_a_tokenizer() {
    let reserved = async |layer: &RateLimitLayer, fields: Value| {
        sleep(secs(60)).await;
        let (client, balances) = limited(layer.clone(), &primary([Answer::silence()]));
        start(&client, request_to("a", fields)).await.abort();
        1e6 - balances.status(&target("a")).tokens.unwrap()
    };
    let (layer, prose) = (
        tokens(1_000_000),
        json!({"prompt": "four ".repeat(8_000), "max_tokens": 0}),
    );
    assert!((500.0..530.0).contains(&reserved(&layer, json!({"max_tokens": 500})).await));
    assert!(reserved(&layer, json!({"image": "QUJD".repeat(250_000)})).await < 2_000.0);
    assert!((10_000.0..10_100.0).contains(&reserved(&layer, prose.clone()).await));
    let (client, _) = limited(layer.clone(), &primary([using(20_000, 0)]));
    join_all((0..40).map(|_| send(&client, request_to("a", prose.clone())))).await;
    assert!((19_500.0..20_100.0).contains(&reserved(&layer, prose.clone()).await));
    assert_eq!(
        reserved(&layer.tokenizer(|_, _| Some(Estimate::exact(77))), prose).await,
        77.0
    );
}

#[tokio::test(start_paused = true)]
async fn input_and_output_are_limited_apart() {
    let limits = Limits::default()
        .input_tokens(Rate::per_minute(1_000))
        .output_tokens(Rate::per_minute(100));
    let (client, balances) = limited(RateLimitLayer::new(limits), &primary([using(300, 40)]));
    call(&client).await.unwrap();
    let left = balances.status(&target("a"));
    assert_eq!(
        (left.input_tokens, left.output_tokens, left.tokens),
        (Some(700.0), Some(60.0), None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_released_gradually_and_a_long_one_is_probed() {
    let (provider, began) = (
        primary([throttle(2).after(ms(50)), ok().after(secs(9))]),
        Instant::now(),
    );
    let (client, _) = limited(RateLimitLayer::default(), &provider);
    call(&client).await.unwrap_err();
    join_all((0..30).map(|_| call(&client))).await;
    let times = arrivals(&provider, "a", began);
    assert!(
        times[1] == 2_050 && times[10] > 2_250 && times[30] < 3_500,
        "{times:?}"
    );

    let (client, _) = limited(
        RateLimitLayer::default(),
        &primary([throttle(36_000), ok()]),
    );
    call(&client).await.unwrap_err();
    sleep(secs(299)).await;
    assert_eq!(call(&client).await.unwrap_err().code(), "target_paused");
    sleep(secs(1)).await;
    assert!(call(&client).await.is_ok() && call(&client).await.is_ok());
}

#[test]
fn a_bucket_is_shared_across_threads_and_refills_in_fractions() {
    let now = Instant::now();
    let bucket = TokenBucket::new(Rate::new(1_000, secs(2_000)), now);
    let takers = [(); 4].map(|()| {
        let bucket = bucket.clone();
        std::thread::spawn(move || {
            (0..400)
                .filter(|_| bucket.try_acquire(1, now).is_ok())
                .count()
        })
    });
    assert_eq!(
        takers
            .map(|taker| taker.join().unwrap())
            .iter()
            .sum::<usize>(),
        1_000
    );
    assert_eq!(
        bucket.try_acquire(1, now + secs(1)),
        Err(Shortfall::Wait(secs(1)))
    );
    assert_eq!(bucket.try_acquire(1, now + secs(2)), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn random_arrivals_drops_and_settlements_never_pass_the_limit_or_leak() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (per_second, burst, slots) = (random.u64(1..8), random.u64(1..6), random.u32(1..6));
        let limits = Limits::default().requests(Rate::per_minute(60 * per_second).burst(burst));
        let layer = RateLimitLayer::new(
            limits
                .tokens(Rate::per_minute(3_000).burst(300))
                .concurrency(slots),
        );
        let (provider, sent) = (
            ScriptedProvider::default(),
            Arc::new(Mutex::new(Vec::new())),
        );
        let (watched, log) = (provider.clone(), sent.clone());
        let provider = provider.respond("a", move |received| {
            assert!(watched.open_calls() <= slots as usize, "seed {seed}");
            let plan: Value = serde_json::from_slice(received.request.body()).unwrap();
            let [used, takes] = ["used", "takes"].map(|field| plan[field].as_u64().unwrap());
            log.lock().unwrap().push((received.at, used as f64));
            if takes % 5 == 0 {
                status(500)
            } else {
                using(used as u32, 0)
            }
            .after(ms(takes))
        });
        let (client, balances) = limited(layer, &provider);
        let mut calls = Vec::new();
        for _ in 0..60 {
            let estimate = random.u32(1..200);
            let request = request_to(
                "a",
                json!({"used": random.u32(1..=estimate), "takes": random.u64(..900)}),
            );
            let request = request.with_estimate(Estimate::exact(estimate).with_output_cap(0));
            let request =
                request.with_priority(random.choice([Priority::High, Priority::Low]).unwrap());
            calls.push(tokio::spawn(timeout(
                ms(random.u64(..40_000)),
                client.clone().oneshot(request),
            )));
            sleep(ms(random.u64(..300))).await;
        }
        assert!(join_all(calls).await.iter().all(Result::is_ok));
        let sent = sent.lock().unwrap();
        for window in (0..sent.len())
            .flat_map(|first| (first..sent.len()).map(move |last| first..=last))
            .map(|it| &sent[it])
        {
            let seconds = (window[window.len() - 1].0 - window[0].0).as_secs_f64();
            assert!(
                window.len() as f64 <= burst as f64 + per_second as f64 * seconds + 0.02,
                "seed {seed}"
            );
            assert!(
                window.iter().map(|it| it.1).sum::<f64>() <= 300.0 + 50.0 * seconds + 0.2,
                "seed {seed}"
            );
        }
        let left = balances.status(&target("a"));
        assert_eq!(
            (left.in_flight, left.queued, provider.open_calls()),
            (0, 0, 0),
            "seed {seed}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_members_overload_does_not_pause_its_group() {
    let stack = stack("ab").limiter(|it| {
        it.shared_limit(
            "both",
            ["a", "b"].map(target),
            Limits::default().concurrency(9),
        )
    });
    assert_eq!(
        served_by(call(&stack.layer(primary([status(503).header("retry-after", 300)]))).await),
        "b"
    );
}

#[tokio::test(start_paused = true)]
async fn a_huge_output_cap_costs_one_bucket_at_most_and_nothing_if_it_is_rejected() {
    for (answer, left) in [
        (status(400), 990.0),
        (Answer::raw(200, "{\"no\": \"usage\"}"), 0.0),
    ] {
        let (client, balances) = limited(tokens(1_000), &primary([answer]));
        let _ = send(
            &client,
            request().with_estimate(Estimate::exact(10).with_output_cap(999_999_999)),
        )
        .await;
        assert_eq!(balances.status(&target("a")).tokens, Some(left));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_of_zero_holds_beside_a_rate_over_another_period() {
    let (none, some) = (Rate::per_day(0), Rate::per_minute(60));
    for (first, second) in [(none, some), (some, none)] {
        let limits = Limits::default().requests(first).requests(second);
        let provider = primary([ok()]);
        let stack = stack("a").limiter(|layer| layer.limit(target("a"), limits));
        send(&stack.layer(provider.clone()), request())
            .await
            .unwrap_err();
        assert_eq!(provider.calls("a"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn tenants_with_one_call_at_a_time_do_not_starve_one_with_several() {
    let limits = Limits::default().tokens(Rate::per_minute(60_000).burst(3_000));
    let stack = stack("a").limiter(|layer| layer.limit(target("a"), limits));
    let client = stack.layer(primary([using(2_000, 0).after(secs(1))]));
    for tenant in ["one", "two", "three"] {
        let client = client.clone();
        tokio::spawn(async move {
            while send(&client, costing(2_000).with_tenant(tenant))
                .await
                .is_ok()
            {}
        });
    }
    sleep(secs(10)).await;

    let began = Instant::now();
    let batch = (0..5).map(|_| send(&client, costing(2_000).with_tenant("batch")));
    assert!(join_all(batch).await.iter().all(Result::is_ok));
    // A call goes every 2 s, and every fourth is this tenant's.
    assert!(began.elapsed() < secs(50), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn calls_wait_for_slots_however_long_the_answers_in_them_take() {
    let limiter = RateLimitLayer::new(Limits::default().concurrency(1));
    let (client, _) = limited(limiter, &primary([ok().after(secs(8 * 60))]));
    let outcomes = join_all((0..3).map(|_| call(&client))).await;
    assert_eq!(outcomes.iter().flatten().count(), 3);
}
