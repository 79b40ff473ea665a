use crate::common::*;

#[tokio::test(start_paused = true)]
async fn a_billing_429_gets_one_call_and_no_sleep_and_is_set_aside_after_three() {
    let billing = json!({"error": {"message": "Check your plan.", "type": "insufficient_quota"}});
    let (provider, began) = (
        primary([Answer::raw(429, billing.to_string())]),
        Instant::now(),
    );
    let client = stack("ab").layer(provider.clone());
    assert_eq!(
        call(&client).await.unwrap().attempts()[0].kind,
        Kind::QuotaExhausted
    );
    assert_eq!(provider.calls("a"), 1);
    for _ in 0..9 {
        assert_eq!(served_by(call(&client).await), "b");
    }
    assert_eq!((provider.calls("a"), began.elapsed()), (3, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_per_minute_quota_in_billing_words_is_retried_after_its_delay() {
    let details =
        json!([{"violations": [{"quotaId": "RequestsPerMinutePerProject"}]}, {"retryDelay": "2s"}]);
    let body = json!({"error": {"message": "You exceeded your current quota; check billing.", "details": details}});
    let (provider, began) = (
        primary([Answer::raw(429, body.to_string()), ok()]),
        Instant::now(),
    );
    assert_eq!(
        served_by(call(&stack("ab").layer(provider.clone())).await),
        "a"
    );
    assert_eq!(arrivals(&provider, "a", began), [0, 2_000]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_fits_the_limit_is_retried_and_one_that_cannot_is_not() {
    let asking = |tokens| {
        Answer::error(
            429,
            &format!("On tokens per min: Limit 1000, Used 950, Requested {tokens}."),
        )
    };
    assert_eq!(
        served_by(call(&stack("a").layer(primary([asking(150), ok()]))).await),
        "a"
    );
    let provider = primary([asking(1_500), ok()]);
    let error = call(&stack("a").layer(provider.clone())).await.unwrap_err();
    assert_eq!(
        (error.kind(), provider.calls("a")),
        (Kind::RequestTooLarge, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn nested_retry_layers_share_one_attempt_cap_and_every_target_is_tried() {
    let provider = primary([status(503)])
        .script("b", [status(503)])
        .script("c", [status(503)]);
    let client = ServiceBuilder::new()
        .layer(RetryLayer::new(RetryPolicy::default().max_attempts(5)))
        .layer(FallbackLayer::new(route("abc")))
        .layer(RetryLayer::default())
        .layer(ClassifyLayer::default())
        .service(provider.clone());
    assert_eq!(call(&client).await.unwrap_err().kind(), Kind::Overloaded);
    assert_eq!(
        ["a", "b", "c"].map(|model| provider.calls(model)),
        [3, 1, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_of_a_day_moves_on_at_once_or_fails_at_once_with_the_wait() {
    let began = Instant::now();
    assert_eq!(
        served_by(call(&stack("ab").layer(primary([throttle(86_400)]))).await),
        "b"
    );
    let error = call(&stack("a").layer(primary([throttle(86_400)])))
        .await
        .unwrap_err();
    assert_eq!(
        (error.retry_after(), began.elapsed()),
        (Some(secs(86_400)), Duration::ZERO)
    );
}

#[tokio::test(start_paused = true)]
async fn no_call_comes_before_a_stated_wait_in_any_form() {
    let forms = [
        throttle(4),
        status(429).header("retry-after-ms", 4_000),
        status(429)
            .header("retry-after-ms", 0)
            .header("retry-after", 4),
        status(503)
            .header("retry-after", "Tue, 03 Mar 2026 10:00:04 GMT")
            .header("date", "Tue, 03 Mar 2026 10:00:00 GMT"),
        Answer::raw(
            429,
            json!({"error": {"details": [{"@type": "RetryInfo", "retryDelay": "4s"}]}}).to_string(),
        ),
        Answer::raw(
            429,
            json!({"error": {"availability": {"retry_after": 4}}}).to_string(),
        ),
        Answer::error(429, "Please try again in 4s."),
        Answer::error(429, "Retry after 4 seconds"),
    ];
    for form in forms {
        let retry_alone = |provider| {
            ModelClient::new(RetryLayer::default().layer(ClassifyLayer::default().layer(provider)))
        };
        let builders: [&dyn Fn(ScriptedProvider) -> ModelClient; 2] =
            [&retry_alone, &|it| stack("ab").layer(it)];
        for build in builders {
            let (provider, began) = (primary([form.clone(), ok()]), Instant::now());
            assert_eq!(served_by(call(&build(provider.clone())).await), "a");
            assert!(
                (4_000..=4_250).contains(&arrivals(&provider, "a", began)[1]),
                "{form:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_absurd_wait_neither_panics_nor_spins() {
    for wait in [
        "0",
        "-1",
        "NaN",
        "inf",
        "1e99",
        "",
        "soon",
        "Thu, 01 Jan 2015 00:00:00 GMT",
    ] {
        let (provider, began) = (
            primary([status(429).header("retry-after", wait)]),
            Instant::now(),
        );
        assert_eq!(
            call(&stack("a").layer(provider.clone()))
                .await
                .unwrap_err()
                .kind(),
            Kind::RateLimited
        );
        let times = arrivals(&provider, "a", began);
        assert!(
            times.len() <= 30 && times.windows(2).all(|pair| pair[1] - pair[0] >= 100),
            "{wait}: {times:?}"
        );
    }
}

#[test]
fn no_delay_passes_the_cap_with_jitter_included() {
    let strategy = Strategy::new("long").attempts(100).jitter(1.0);
    for attempt in (0..100).chain([u32::MAX]) {
        for random in [0.0, 0.5, 1.0, -3.0, 9.0, f64::NAN] {
            assert!(strategy.delay(attempt, random) <= secs(30));
        }
    }
    assert_eq!(
        [0, 1, 2, 99].map(|attempt| strategy.delay(attempt, 0.0)),
        [ms(200), ms(400), ms(800), secs(30)]
    );
    assert_eq!(
        Strategy::new("huge")
            .base_delay(Duration::MAX)
            .multiplier(f64::MAX)
            .delay(9, 0.0),
        secs(30)
    );
}

#[test]
fn a_policy_answers_without_a_runtime() {
    let policy = RetryPolicy::default();
    let network = policy.strategy(Kind::Network);
    assert_eq!(
        (
            network.name(),
            network.should_retry(2),
            network.should_retry(3)
        ),
        ("reconnect", true, false)
    );
    assert!(!policy.strategy(Kind::Authentication).should_retry(0));
}

#[tokio::test(start_paused = true)]
async fn a_wait_past_the_deadline_starts_the_backup_at_once() {
    let (client, began) = (stack("ab").layer(primary([throttle(30)])), Instant::now());
    assert_eq!(
        served_by(send(&client, request().with_timeout(secs(10))).await),
        "b"
    );
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_silent_primary_gets_one_call_and_the_backup_starts_at_the_timeout() {
    let (provider, began) = (primary([Answer::silence()]), Instant::now());
    let timeouts = classify::Timeouts::default().response(secs(3));
    call(
        &stack("ab")
            .classify(|layer| layer.timeouts(timeouts))
            .layer(provider.clone()),
    )
    .await
    .unwrap();
    assert_eq!(
        (
            provider.calls("a"),
            arrivals(&provider, "b", began),
            provider.open_calls()
        ),
        (1, vec![3_000], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn the_deadline_ends_a_call_that_is_in_flight() {
    let (provider, began) = (primary([status(500), Answer::silence()]), Instant::now());
    let client = StackLayer::new(route("ab").race(false))
        .retry(|layer| layer.policy(RetryPolicy::default().deadline(secs(7))))
        .layer(provider.clone());
    let error = call(&client).await.unwrap_err();
    assert_eq!(
        (error.code(), error.kind(), began.elapsed()),
        ("deadline_exceeded", Kind::Timeout, secs(7))
    );
    assert_eq!(
        (
            error.attempts()[0].kind,
            provider.open_calls(),
            provider.calls("b")
        ),
        (Kind::ServerError, 0, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_throttle_gets_four_attempts_where_no_limiter_probes_for_it() {
    let provider = primary([throttle(1)]);
    let unlimited = RetryLayer::default().layer(ClassifyLayer::default().layer(provider.clone()));
    call(&unlimited).await.unwrap_err();
    assert_eq!(provider.calls("a"), 4);
    assert_eq!(
        served_by(call(&stack("ab").layer(provider.clone())).await),
        "b"
    );
    assert_eq!(provider.calls("a"), 8);
}

#[tokio::test(start_paused = true)]
async fn each_kind_gets_its_default_attempts_with_and_without_a_backup() {
    let cases = [
        (Answer::reset().after(secs(1)), 4, 4),
        // The first 32 that break at once are taken for connections that died in the pool.
        (Answer::reset(), 4, 36),
        (status(500), 2, 4),
        (status(504), 1, 2),
        (Answer::error(400, "Failed to call a function."), 2, 2),
        (Answer::raw(200, ""), 2, 2),
        (status(402), 1, 1),
        (status(401), 1, 1),
        (status(404), 1, 1),
        (overflow(), 1, 1),
        (status(413), 1, 1),
        (status(400), 1, 1),
        (status(302), 1, 1),
        (status(500).header("x-should-retry", false), 1, 1),
    ];
    for (answer, with_backup, alone) in cases {
        for (models, attempts) in [("ab", with_backup), ("a", alone)] {
            let provider = primary([answer.clone()]);
            assert_eq!(
                call(&stack(models).layer(provider.clone())).await.is_ok(),
                models == "ab"
            );
            assert_eq!(provider.calls("a"), attempts, "{models}: {answer:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_loading_model_is_waited_out_for_a_minute_and_no_longer() {
    for (loads_in, is_answered) in (1..=60)
        .map(|seconds| (seconds, true))
        .chain([(600, false)])
    {
        fastrand::seed(loads_in);
        let began = Instant::now();
        let loading = move |_: &_| {
            if began.elapsed() < secs(loads_in) {
                Answer::error(503, "Loading model")
            } else {
                ok()
            }
        };
        let outcome =
            call(&stack("a").layer(ScriptedProvider::default().respond("a", loading))).await;
        assert_eq!(
            outcome.is_ok(),
            is_answered,
            "{loads_in} s: {:#}",
            outcome.unwrap_err()
        );
        assert!(began.elapsed() < secs(95));
    }
}

#[tokio::test(start_paused = true)]
async fn the_retry_budget_stops_a_storm_and_spares_throttles() {
    for (answer, calls) in [(status(500), 1_000..1_420), (status(429), 4_000..4_001)] {
        let provider = primary([answer]);
        let client = RetryLayer::default()
            .without_sleeping()
            .layer(ClassifyLayer::default().layer(provider.clone()));
        let began = Instant::now();
        for _ in 0..1_000 {
            call(&client).await.unwrap_err();
        }
        assert!(
            calls.contains(&provider.calls("a")),
            "{}",
            provider.calls("a")
        );
        assert_eq!(began.elapsed(), Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn a_kind_can_be_given_its_own_strategy() {
    let steady = Strategy::new("steady")
        .attempts(3)
        .base_delay(secs(1))
        .multiplier(1.0)
        .jitter(0.0);
    let policy = RetryPolicy::default().on(Kind::InvalidRequest, steady);
    let (provider, began) = (primary([status(400)]), Instant::now());
    call(
        &stack("a")
            .retry(|layer| layer.policy(policy))
            .layer(provider.clone()),
    )
    .await
    .unwrap_err();
    assert_eq!(arrivals(&provider, "a", began), [0, 1_000, 2_000]);
}

#[tokio::test(start_paused = true)]
async fn learning_skips_retries_that_never_help_and_unlearns_when_they_do() {
    fastrand::seed(1);
    let helps = Arc::new(Mutex::new(false));
    let (switch, last) = (helps.clone(), Mutex::new(None));
    let provider = primary([]).respond("a", move |received| {
        let is_retry = last
            .lock()
            .unwrap()
            .replace(received.request.body().clone())
            .as_ref()
            == Some(received.request.body());
        if is_retry && *switch.lock().unwrap() {
            ok()
        } else {
            Answer::raw(200, "")
        }
    });
    let client = stack("ab")
        .retry(|layer| layer.learning().budget(None))
        .layer(provider.clone());
    let retried_in = async |calls: std::ops::Range<usize>| {
        let before = provider.calls("a");
        for seed in calls.clone() {
            send(&client, request_to("a", json!({"seed": seed})))
                .await
                .unwrap();
        }
        provider.calls("a") - before - calls.len()
    };
    assert_eq!(retried_in(0..40).await, 40);
    retried_in(40..100).await;
    assert!((1..25).contains(&retried_in(100..200).await));
    *helps.lock().unwrap() = true;
    retried_in(200..300).await;
    assert_eq!(retried_in(300..400).await, 100);
}

#[tokio::test(start_paused = true)]
async fn a_spent_limits_reset_is_the_wait_where_no_other_is_stated() {
    let spent = status(429)
        .header("x-ratelimit-remaining-requests", 0)
        .header("x-ratelimit-reset-requests", "6s");
    let (provider, began) = (primary([spent, ok()]), Instant::now());
    call(&stack("a").layer(provider.clone())).await.unwrap();
    let times = arrivals(&provider, "a", began);
    assert!(matches!(times[..], [0, 6_000..6_500]), "{times:?}");
}
