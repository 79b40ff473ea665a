//! Targets that hang or are slow. Unless a test says otherwise, five calls come a second and `b` is healthy.

use llm_tower::budget::Budget;

use crate::common::*;

const SEEDS: std::ops::Range<u64> = 0..5;

fn healthy() -> Answer {
    ok().after(usual_latency())
}

/// `a` answers as `answer` says for the seconds since now.
fn with_primary(answer: impl Fn(u64) -> Answer + Send + Sync + 'static) -> ScriptedProvider {
    let began = Instant::now();
    primary([])
        .respond("b", |_| healthy())
        .respond("a", move |_| answer(began.elapsed().as_secs()))
}

fn hanging_from(second: u64) -> ScriptedProvider {
    with_primary(move |now| {
        if now < second {
            healthy()
        } else {
            Answer::silence()
        }
    })
}

async fn with_deadlines(client: &ModelClient, count: u32) -> Vec<Option<f64>> {
    at_intervals(ms(200), count, |number| {
        is_served(client, numbered(number).with_timeout(secs(8)))
    })
    .await
}

fn time(calls: &[Option<f64>], share: f64) -> f64 {
    quantile(calls.iter().map(|took| took.unwrap()), share)
}

#[tokio::test(start_paused = true)]
async fn under_a_deadline_a_hung_primary_loses_no_call_and_is_soon_left_alone() {
    for (seed, healthy_for) in SEEDS.flat_map(|seed| [(seed, 0), (seed, 60)]) {
        fastrand::seed(seed);
        let provider = hanging_from(healthy_for);
        let healthy_calls = 5 * healthy_for as usize;
        let calls = with_deadlines(
            &stack("ab").layer(provider.clone()),
            healthy_calls as u32 + 600,
        )
        .await;
        assert_eq!(success_rate(&calls), 1.0);
        assert!(
            provider.calls("a") - healthy_calls <= 90,
            "{}",
            provider.calls("a")
        );
        assert_eq!(provider.open_calls(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_deadline_a_hang_costs_seconds_and_traffic_returns() {
    for seed in SEEDS {
        fastrand::seed(seed);
        let provider = with_primary(|now| {
            if (120..240).contains(&now) {
                Answer::silence()
            } else {
                healthy()
            }
        });
        let client = stack("ab").layer(provider);
        let calls = steady_load(&client, 5, 1_400).await;
        let in_hang = &calls[600..1_200];
        assert!(
            time(in_hang, 0.9) <= 5.0 && time(in_hang, 1.0) <= 15.0,
            "{}",
            time(in_hang, 1.0)
        );
        assert_eq!(served_by(call(&client).await), "a");
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_never_answered_is_left_in_under_a_minute() {
    let calls = steady_load(&stack("ab").layer(hanging_from(0)), 1, 300).await;
    assert!(time(&calls, 1.0) < 40.0);
    assert!(time(&calls[40..], 1.0) <= 3.0);
}

#[tokio::test(start_paused = true)]
async fn one_caller_alone_leaves_a_hang_in_seconds() {
    let client = stack("ab").layer(primary(
        vec![ok().after(secs(2)); 5]
            .into_iter()
            .chain([Answer::silence()]),
    ));
    for _ in 0..5 {
        call(&client).await.unwrap();
    }
    let began = Instant::now();
    let response = call(&client).await.unwrap();
    assert!((7..10).contains(&began.elapsed().as_secs()));
    let [lost] = response.attempts() else {
        panic!("{:?}", response.attempts())
    };
    assert_eq!(
        (lost.kind, &lost.action),
        (Kind::Timeout, &Action::FellBack(target("b")))
    );
}

#[tokio::test(start_paused = true)]
async fn when_many_calls_hang_each_gets_copies() {
    for seed in SEEDS {
        fastrand::seed(seed);
        let provider = with_primary(|_| {
            if fastrand::f64() < 0.4 {
                Answer::silence()
            } else {
                healthy()
            }
        });
        let calls = steady_load(&stack("ab").layer(provider), 5, 600).await;
        // Nine calls in ten need three attempts at most, about 5 s apart.
        assert!(time(&calls, 0.9) <= 20.0, "{}", time(&calls, 0.9));
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_very_slow_answers_are_neither_cut_off_nor_sent_elsewhere() {
    for seed in SEEDS {
        fastrand::seed(seed);
        let provider = with_primary(|now| {
            if fastrand::f64() < 0.04 && now < 599 {
                ok().after(secs(300))
            } else {
                healthy()
            }
        });
        let calls = steady_load(&stack("ab").layer(provider.clone()), 5, 3_000).await;
        assert_eq!((success_rate(&calls), provider.calls("b")), (1.0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn long_tailed_answers_cost_few_copies_and_no_call_to_the_backup() {
    for (gap, count) in [(ms(200), 2_000), (secs(10), 400), (secs(600), 400)] {
        fastrand::seed(1);
        let answer = |it: &llm_tower::testing::Received| {
            ok().after(long_tailed(if it.request.body().len() > 999 {
                6.0
            } else {
                1.5
            }))
        };
        let provider = primary([]).respond("a", answer).respond("b", answer);
        let client = stack("ab").layer(provider.clone());
        let request = |number| {
            request_to(
                "a",
                json!({"seed": number, "user": "x".repeat(fastrand::usize(..2_000))}),
            )
        };
        let calls = at_intervals(gap, count, |number| is_served(&client, request(number))).await;
        assert_eq!((success_rate(&calls), provider.calls("b")), (1.0, 0));
        assert!(provider.calls("a") as u32 <= count * 106 / 100);
    }
}

#[tokio::test(start_paused = true)]
async fn answers_that_need_most_of_the_deadline_are_covered_only_at_first() {
    for (seed, backup) in
        SEEDS.flat_map(|seed| [0..1, 1_000..3_000, 5_000..7_000].map(|millis| (seed, millis)))
    {
        fastrand::seed(seed);
        let provider = with_primary(|_| ok().after(ms(fastrand::u64(5_000..7_000))))
            .respond("b", move |_| ok().after(ms(fastrand::u64(backup.clone()))));
        let calls = with_deadlines(&stack("ab").layer(provider.clone()), 600).await;
        assert!(
            success_rate(&calls) == 1.0 && provider.calls("b") <= 50,
            "{}",
            provider.calls("b")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_meets_the_deadline_only_half_the_time_is_left_for_one_that_always_does() {
    for (seed, healthy_for) in SEEDS.flat_map(|seed| [(seed, 0), (seed, 60)]) {
        fastrand::seed(seed);
        let provider = with_primary(move |now| {
            ok().after(usual_latency() * if now < healthy_for { 1 } else { 4 })
        });
        let calls = with_deadlines(&stack("ab").layer(provider), 1_000).await;
        assert!(
            success_rate(&calls) >= if healthy_for == 0 { 0.97 } else { 1.0 },
            "{}",
            success_rate(&calls)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_slowdown_costs_a_rare_caller_only_the_few_calls_that_reveal_it() {
    for (seed, gap, factor) in (0..30).flat_map(|seed| [(seed, 10, 3), (seed, 60, 4)]) {
        fastrand::seed(seed);
        let provider = with_primary(move |now| {
            ok().after(usual_latency() * if now < 60 { 1 } else { factor })
        });
        let client = stack("ab").layer(provider);
        let send_one = |number| is_served(&client, numbered(number).with_timeout(secs(8)));
        let served = success_rate(&at_intervals(secs(gap), 120, send_one).await);
        assert!(served >= 0.95, "seed {seed}, one call in {gap} s: {served}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_missed_deadline_does_not_drive_calls_from_a_slow_and_healthy_target() {
    let answer = |it: &llm_tower::testing::Received| match it.number {
        0..5 => status(400),
        100 => Answer::silence(),
        _ => ok().after(secs(6)),
    };
    let provider = primary([])
        .respond("a", answer)
        .script("b", [ok().after(secs(3))]);
    let client = stack("ab").layer(provider.clone());
    let send_one = |number| is_served(&client, numbered(number).with_timeout(secs(8)));
    at_intervals(secs(2), 400, send_one).await;
    assert!(provider.calls("b") <= 35, "{}", provider.calls("b"));
}

#[tokio::test(start_paused = true)]
async fn a_target_that_needs_most_of_the_deadline_is_back_in_use_after_a_hang() {
    for seed in SEEDS {
        fastrand::seed(seed);
        let slow = || ok().after(ms(fastrand::u64(5_000..7_000)));
        let provider = with_primary(move |now| {
            if (60..120).contains(&now) {
                Answer::silence()
            } else {
                slow()
            }
        });
        let client = stack("ab").layer(provider.clone());
        let calls = with_deadlines(&client, 2_000).await;
        assert!(success_rate(&calls) >= 0.98, "{}", success_rate(&calls));
        let before = provider.calls("b");
        with_deadlines(&client, 200).await;
        assert!(
            provider.calls("b") - before <= 10,
            "{}",
            provider.calls("b") - before
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_backup_that_hangs_too_gets_a_backup_of_its_own() {
    let provider = primary([Answer::silence()])
        .script("b", [Answer::silence()])
        .script("c", [ok().after(secs(1))]);
    let began = Instant::now();
    let outcome = send(
        &stack("abc").layer(provider.clone()),
        request().with_timeout(secs(8)),
    )
    .await;
    assert_eq!(outcome.as_ref().unwrap().attempts().len(), 2);
    assert_eq!(
        (
            served_by(outcome),
            began.elapsed().as_secs(),
            provider.open_calls()
        ),
        ("c".into(), 7, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn in_a_race_only_a_filter_beats_a_slower_success() {
    let filtered = Answer::error(
        400,
        "Your request was rejected as a result of our safety system.",
    );
    let cases = [
        (ok().after(secs(7)), status(400), Some("a")),
        (status(400).after(secs(5)), ok().after(secs(3)), Some("b")),
        (filtered.after(secs(5)), ok().after(secs(3)), None),
    ];
    for (a, b, winner) in cases {
        let provider = primary([a]).script("b", [b]);
        let outcome = send(
            &stack("ab").layer(provider.clone()),
            request().with_timeout(secs(8)),
        )
        .await;
        assert_eq!(outcome.as_ref().ok().map(|it| it.target().model()), winner);
        assert_eq!((provider.calls("a"), provider.calls("b")), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn what_acts_at_the_provider_is_never_raced() {
    let function = json!({"type": "function", "function": {"name": "search"}});
    let cases = [
        (
            json!({"tools": [function, {"name": "read", "input_schema": {}}, {"type": "bash_20250124"}]}),
            true,
        ),
        (json!({"tools": [{"functionDeclarations": []}]}), true),
        (json!({"tools": [function, {"type": "web_search"}]}), false),
        (
            json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
            false,
        ),
        (
            json!({"tools": [{"functionDeclarations": [], "googleSearch": {}}]}),
            false,
        ),
        (
            json!({"toolConfig": {"tools": [{"systemTool": {"name": "grounding"}}]}}),
            false,
        ),
        (json!({"web_search_options": {}}), false),
        (
            json!({"mcp_servers": [{"url": "https://example.com"}]}),
            false,
        ),
        (json!({"tools": {"googleSearch": {}}}), false),
        (
            json!({"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}),
            false,
        ),
        (json!({"background": true}), false),
        (json!({"previous_response_id": "resp_1"}), false),
    ];
    for (fields, is_raced) in cases {
        let client = stack("ab").layer(primary([Answer::silence()]));
        let outcome = send(
            &client,
            request_to("a", fields.clone()).with_timeout(secs(8)),
        )
        .await;
        assert_eq!(outcome.is_ok(), is_raced, "{fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_says_whether_to_race_where_we_cannot_tell_or_the_user_knows_better() {
    let cases = [
        ("/chat/completions", Some(false), 0),
        ("/files", None, 0),
        ("/generate-text", Some(true), 1),
    ];
    for (path, races, backups) in cases {
        let provider = primary([Answer::silence()]);
        let client = StackLayer::new(races.into_iter().fold(route("ab"), Route::race))
            .layer(provider.clone());
        let request = ModelRequest::json(path, &json!({"model": "chat"})).unwrap();
        _ = send(&client, request.with_timeout(secs(8))).await;
        assert_eq!(provider.calls("b"), backups, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_counts_both_sides_of_a_race() {
    let budget = BudgetLayer::new([Budget::tokens("cap", 9_000)]);
    let stack = StackLayer::new(route("ab").probe(false)).budget(budget);
    let provider = primary([Answer::silence()]).script("b", [using(60, 5)]);
    send(&stack.layer(provider), costing(60).with_timeout(secs(8)))
        .await
        .unwrap();
    assert_eq!(stack.accounts().unwrap().spent("cap").await, Some(125.0));
}

#[tokio::test(start_paused = true)]
async fn under_a_deadline_retries_and_waits_leave_the_next_target_its_time() {
    let one_in_five_seconds = Limits::default().requests(Rate::per_minute(13).burst(1));
    let cases = [
        (status(503).after(ms(1_800)), Limits::default()),
        (throttle(4), Limits::default()),
        (status(503), one_in_five_seconds),
    ];
    for (answer, limits) in cases {
        let provider = primary([answer]).script("b", [ok().after(ms(3_500))]);
        let stack = StackLayer::new(route("ab").race(false))
            .limiter(|layer| layer.limit(target("a"), limits));
        assert_eq!(
            served_by(send(&stack.layer(provider), request().with_timeout(secs(8))).await),
            "b"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_retry_policys_deadline_is_covered_too() {
    let stack = stack("ab").retry(|layer| layer.policy(RetryPolicy::default().deadline(secs(8))));
    assert_eq!(
        served_by(call(&stack.layer(primary([Answer::silence()]))).await),
        "b"
    );
}

#[tokio::test(start_paused = true)]
async fn callers_in_too_great_a_hurry_do_not_shut_a_healthy_target() {
    let provider = primary([ok().after(secs(5))]);
    let stack = stack("ab");
    let client = stack.layer(provider);
    steady_load(&client, 1, 10).await;
    for number in 0..10 {
        assert_eq!(
            served_by(send(&client, numbered(number).with_timeout(secs(2))).await),
            "b"
        );
    }
    assert_eq!(stack.circuits().status(&target("a")).longest_streak, 0);
}

#[tokio::test(start_paused = true)]
async fn patient_callers_keep_a_target_that_is_too_slow_for_others() {
    let provider = primary([ok().after(secs(5))]).script("b", [ok().after(ms(300))]);
    let client = stack("ab").layer(provider);
    let send_one = |number: u32| {
        let is_patient = number % 10 == 9;
        let hurried =
            request_to("a", json!({"seed": number, "max_tokens": 9})).with_timeout(secs(2));
        let outcome = client.clone().oneshot(if is_patient {
            numbered(number)
        } else {
            hurried
        });
        async move { served_by(outcome.await) == "a" || !is_patient }
    };
    assert_eq!(
        success_rate(&at_intervals(ms(200), 500, send_one).await),
        1.0
    );
}

#[tokio::test(start_paused = true)]
async fn a_backups_bad_past_does_not_keep_it_from_a_race() {
    fastrand::seed(1);
    let provider =
        primary(vec![status(400); 3].into_iter().chain([Answer::silence()])).respond("b", |it| {
            if it.number < 3 {
                ok().after(secs(20))
            } else {
                healthy()
            }
        });
    let client = stack("ab").layer(provider);
    steady_load(&client, 1, 3).await;
    assert_eq!(success_rate(&with_deadlines(&client, 300).await), 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_live_attempt_is_not_left_for_a_backup_that_has_died() {
    let mut served = Vec::new();
    for races in [true, false] {
        fastrand::seed(1);
        let answer = |it: &llm_tower::testing::Received| match it.number {
            0..20 => status(400),
            number if number % 5 == 0 => Answer::silence(),
            number => ok().after(secs(1 + number as u64 % 7)),
        };
        let provider = primary([]).respond("a", answer).respond("b", |it| {
            if it.number < 20 {
                healthy()
            } else {
                Answer::silence()
            }
        });
        let client = StackLayer::new(route("ab").race(races)).layer(provider);
        steady_load(&client, 1, 20).await;
        served.push(success_rate(&with_deadlines(&client, 600).await));
    }
    assert!(served[0] >= served[1] - 0.01, "{served:?}");
}

#[tokio::test(start_paused = true)]
async fn two_hung_targets_are_both_left_for_a_third() {
    for seed in SEEDS {
        fastrand::seed(seed);
        let provider = hanging_from(0)
            .script("b", [Answer::silence()])
            .respond("c", |_| healthy());
        let calls = with_deadlines(&stack("abc").layer(provider), 600).await;
        assert!(success_rate(&calls) >= 0.96, "{}", success_rate(&calls));
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_saved_from_a_known_target_that_has_gone_silent() {
    fastrand::seed(1);
    let client = stack("ab").layer(hanging_from(70).script("b", [ok().after(secs(3))]));
    with_deadlines(&client, 300).await;
    sleep(secs(10)).await;
    let burst = at_intervals(Duration::ZERO, 200, |number| {
        is_served(&client, numbered(number).with_timeout(secs(8)))
    });
    assert_eq!(success_rate(&burst.await), 1.0);
}

/// Loses every request until `outage` has passed, probes included, and hands later ones to `provider`.
fn after_losing_requests(
    stack: &StackLayer,
    outage: Duration,
    provider: ScriptedProvider,
) -> ModelClient {
    let began = Instant::now();
    stack.layer(service_fn(move |request: ModelRequest| {
        let provider = provider.clone();
        async move {
            if began.elapsed() < outage {
                std::future::pending::<()>().await;
            }
            provider.oneshot(request).await
        }
    }))
}

#[tokio::test(start_paused = true)]
async fn a_first_call_outlives_an_outage_that_loses_its_request_at_every_target() {
    for (models, outage, takes) in [
        ("a", 50, 2),
        ("ab", 100, 2),
        ("abc", 200, 2),
        ("ab", 100, 13 * 60),
    ] {
        let mut provider = ScriptedProvider::default();
        for model in ["a", "b", "c"] {
            provider = provider.script(model, [ok().after(secs(takes))]);
        }
        let began = Instant::now();
        let client = after_losing_requests(&stack(models), secs(outage), provider.clone());
        call(&client).await.unwrap();

        let waited = began.elapsed();
        assert!(waited < secs(outage + 40 + takes), "{models}: {waited:?}");
        for model in ["a", "b", "c"] {
            assert!(provider.calls(model) <= 1, "{models}: {model}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn so_does_a_burst_that_queues_for_each_key_of_a_large_pool() {
    fastrand::seed(1);
    let members = keys(20);
    let mut provider = ScriptedProvider::default();
    for member in &members {
        provider = provider.respond(member.model(), |_| healthy());
    }
    let pool = Route::default().pool(members);
    let limits = Limits::default().requests(Rate::new(10, secs(1)));
    let stack = StackLayer::new(pool).limiter(|_| RateLimitLayer::new(limits));
    let began = Instant::now();
    let client = after_losing_requests(&stack, secs(60), provider);
    let calls = (0..60).map(|number| tokio::spawn(client.clone().oneshot(numbered(number))));
    for outcome in join_all(calls).await {
        outcome.unwrap().unwrap();
    }
    assert!(began.elapsed() < secs(120), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_target_that_has_only_become_slower_is_back_in_use_within_minutes() {
    fastrand::seed(1);
    let client = stack("ab").layer(with_primary(|now| {
        ok().after(usual_latency() * if now < 60 { 1 } else { 5 })
    }));
    steady_load(&client, 1, 400).await;
    let served = join_all((0..10).map(|number| send(&client, numbered(number)))).await;
    assert!(served.into_iter().all(|outcome| served_by(outcome) == "a"));
}

#[tokio::test(start_paused = true)]
async fn one_caller_alone_gets_even_very_slow_answers_from_its_first_target() {
    let provider = primary([]).respond("a", |it| {
        ok().after(secs(if it.number % 25 == 24 { 300 } else { 2 }))
    });
    let client = stack("ab").layer(provider.clone());
    for number in 0..500 {
        send(&client, numbered(number)).await.unwrap();
    }
    assert_eq!(provider.calls("b"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_backup_goes_only_where_a_timeout_would_and_where_no_hook_adds_a_providers_tool() {
    let searching = |model| {
        Destination::new(target(model)).rewrite(|request: &mut ModelRequest| {
            *request.payload_mut().body_mut() = json!({"tools": [{"type": "web_search"}]})
                .to_string()
                .into();
            Ok(())
        })
    };
    let cases = [
        (
            stack("ab").fallback(|layer| layer.move_on(Kind::Timeout, false)),
            None,
        ),
        (
            StackLayer::new(route("ab").on(Kind::Timeout, [target("c")])),
            Some("c"),
        ),
        (
            StackLayer::new(route("a").on(Kind::Timeout, [target("c")])),
            Some("c"),
        ),
        (
            StackLayer::new(Route::new([searching("a")]).then(target("b"))),
            None,
        ),
        (
            StackLayer::new(route("a").then(searching("b")).then(target("c"))),
            Some("c"),
        ),
    ];
    for (stack, winner) in cases {
        let provider = primary([Answer::silence()]).script("c", [ok()]);
        let outcome = send(
            &stack.layer(provider.clone()),
            request().with_timeout(secs(8)),
        )
        .await;
        assert_eq!(outcome.as_ref().ok().map(|it| it.target().model()), winner);
        assert_eq!(provider.calls("b"), 0);
    }
}
