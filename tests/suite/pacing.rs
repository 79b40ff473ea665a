//! Batches and services against providers whose limits nobody has told us, or has told us wrongly.

use llm_tower::testing::Received;
use tokio::task::JoinHandle;

use crate::common::shapes::{Batch, Figures, Shape, Simulated};
use crate::common::*;

const NO_CREDIT: &str =
    "You exceeded your current quota, please check your plan and billing details.";

fn limited_by(shapes: &[Shape]) -> ScriptedProvider {
    let simulated = Mutex::new(Simulated::new(&Batch {
        shapes: shapes.to_vec(),
        ..Batch::usual()
    }));
    primary([]).respond("a", move |_| simulated.lock().unwrap().answer(1))
}

/// Starts a call, which gives the time that it took.
fn timed(client: &ModelClient, request: ModelRequest) -> JoinHandle<Result<Duration, ModelError>> {
    let began = Instant::now();
    let outcome = client.clone().oneshot(request);
    tokio::spawn(async move { outcome.await.map(|_| began.elapsed()) })
}

async fn steadily(
    client: &ModelClient,
    gap: Duration,
    requests: impl Iterator<Item = ModelRequest>,
) -> Vec<Result<Duration, ModelError>> {
    let mut calls = Vec::new();
    for request in requests {
        calls.push(timed(client, request));
        sleep(gap).await;
    }
    join_all(calls)
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

fn requests(count: usize) -> impl Iterator<Item = ModelRequest> {
    (0..count).map(|_| request())
}

fn slowest(calls: Vec<Result<Duration, ModelError>>, percentile: usize) -> Duration {
    let mut times: Vec<Duration> = calls.into_iter().map(Result::unwrap).collect();
    times.sort();
    times[(times.len() - 1) * percentile / 100]
}

fn run(batch: &Batch, seed: u64) -> Figures {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(batch.through_the_stack())
}

fn batch_under(shape: Shape) -> Batch {
    Batch {
        shapes: vec![shape],
        requests: 2_000,
        ..Batch::usual()
    }
}

/// `time` is against the least possible, and `calls` for each request.
#[track_caller]
fn assert_within(batch: &Batch, time: f64, calls: f64) {
    let figures = run(batch, 1);
    assert_eq!(figures.lost, 0, "{batch:?}");
    assert!(figures.time <= time, "{figures:?} for {batch:?}");
    assert!(figures.calls <= calls, "{figures:?} for {batch:?}");
}

#[test]
fn no_request_is_lost_to_providers_that_are_drawn_at_random() {
    for seed in 0..24 {
        let batch = Batch {
            requests: 400,
            ..Batch::random(seed)
        };
        let figures = run(&batch, seed);
        assert_eq!(figures.lost, 0, "{batch:?}");
        assert!(figures.calls < 3.0, "{figures:?} for {batch:?}");
    }
}

#[test]
fn each_shape_of_limit_is_found() {
    let bucket = Shape::Bucket {
        burst: 100.0,
        per_second: 10.0,
    };
    let sliding = Shape::Sliding {
        amount: 200.0,
        window: 60.0,
    };
    for (shape, time, calls) in [(bucket, 1.05, 1.05), (sliding, 1.12, 1.08)] {
        let batch = Batch {
            requests: 6_000,
            workers: 64,
            ..batch_under(shape)
        };
        assert_within(&batch, time, calls);
    }
}

#[test]
fn a_limit_with_a_small_burst_is_found_whether_it_answers_429_or_503() {
    for (burst, time) in [(1.0, 1.5), (3.0, 1.3), (21.0, 1.3)] {
        for (latency, says_overloaded) in [(0.01, false), (2.0, false), (0.2, true)] {
            let batch = Batch {
                requests: 600,
                latency,
                says_overloaded,
                throttle_time: ms(2),
                ..batch_under(Shape::Bucket {
                    burst,
                    per_second: 30.0,
                })
            };
            assert_within(&batch, time, 1.3);
        }
    }
}

#[test]
fn a_window_of_a_minute_that_answers_503_loses_no_call() {
    let batch = Batch {
        requests: 600,
        says_overloaded: true,
        ..batch_under(Shape::Sliding {
            amount: 50.0,
            window: 60.0,
        })
    };
    assert_within(&batch, 1.3, 1.4);
}

#[test]
fn a_limit_on_tokens_is_found() {
    let bucket = Shape::Bucket {
        burst: 200_000.0,
        per_second: 3_333.0,
    };
    let fixed = Shape::Fixed {
        amount: 40_000.0,
        window: 10.0,
    };
    let sliding = Shape::Sliding {
        amount: 100_000.0,
        window: 60.0,
    };
    for (shape, time, calls) in [
        (bucket, 1.05, 1.1),
        (fixed, 1.2, 1.16),
        (sliding, 1.25, 1.2),
    ] {
        let batch = Batch {
            largest: 4_000,
            workers: 200,
            states_waits: true,
            ..batch_under(shape)
        };
        assert_within(&batch, time, calls);
    }
}

#[test]
fn long_prompts_take_more_of_the_pace() {
    let shape = Shape::Fixed {
        amount: 12_000.0,
        window: 10.0,
    };
    let batch = Batch {
        largest: 4_000,
        states_waits: true,
        ..batch_under(shape)
    };
    assert_within(&batch, 1.18, 1.15);
}

#[test]
fn a_raised_limit_is_found() {
    let quick = Batch {
        requests: 4_000,
        workers: 200,
        change: Some((60.0, 4.0)),
        ..batch_under(Shape::Fixed {
            amount: 10.0,
            window: 1.0,
        })
    };
    assert_within(&quick, 1.3, 1.15);
    let slow = Batch {
        requests: 600,
        change: Some((1_200.0, 4.0)),
        ..batch_under(Shape::Sliding {
            amount: 10.0,
            window: 60.0,
        })
    };
    assert_within(&slow, 1.3, 1.4);
}

#[test]
fn stray_429s_do_not_slow_a_pace() {
    let batch = Batch {
        strays: 0.15,
        ..batch_under(Shape::Bucket {
            burst: 2.0,
            per_second: 5.0,
        })
    };
    assert_within(&batch, 1.15, 1.42);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_spell_does_not_lower_the_pace() {
    fastrand::seed(1);
    let stack = stack("a");
    let client = stack.layer(limited_by(&[Shape::Bucket {
        burst: 5.0,
        per_second: 10.0,
    }]));
    steadily(&client, Duration::ZERO, requests(600)).await;
    steadily(&client, secs(10), requests(6)).await;
    let began = Instant::now();
    steadily(&client, Duration::ZERO, requests(600)).await;
    assert!(began.elapsed() < secs(68), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_large_request_gets_through_a_batch_of_small_ones() {
    fastrand::seed(1);
    let shape = Shape::Bucket {
        burst: 60_000.0,
        per_second: 1_000.0,
    };
    let simulated = Mutex::new(Simulated::new(&batch_under(shape)));
    let answer = move |it: &Received| {
        let size = *it.request.extensions().get().unwrap();
        simulated.lock().unwrap().answer(size)
    };
    let client = stack("a").layer(primary([]).respond("a", answer));
    let of_size = |size: u32| {
        let mut request = request().with_estimate(Estimate::exact(size));
        request.payload_mut().extensions_mut().insert(size);
        request
    };
    let sizes = (0..3_000).map(|number| if number == 500 { 40_000 } else { 500 });
    for outcome in steadily(&client, ms(100), sizes.map(of_size)).await {
        outcome.unwrap();
    }
}

#[test]
fn the_call_that_is_always_one_too_many_gets_a_slot() {
    let batch = Batch {
        workers: 17,
        latency: 11.2,
        states_waits: true,
        ..batch_under(Shape::Concurrency(16))
    };
    assert_within(&batch, 1.1, 1.1);
}

#[tokio::test(start_paused = true)]
async fn twenty_thousand_calls_at_once_all_pass_a_sliding_window_told_or_not() {
    fastrand::seed(1);
    for limits in [
        Limits::default(),
        Limits::default().requests(Rate::per_minute(200)),
    ] {
        let provider = limited_by(&[Shape::Sliding {
            amount: 200.0,
            window: 60.0,
        }]);
        let client = stack("a")
            .limiter(|_| RateLimitLayer::new(limits))
            .layer(provider.clone());
        let took = slowest(
            steadily(&client, Duration::ZERO, requests(20_000)).await,
            100,
        );
        assert!(
            took < secs(110 * 60) && provider.calls("a") <= 23_000,
            "{} in {took:?}",
            provider.calls("a")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_always_throttled_runs_out_of_attempts_and_nobody_notices() {
    fastrand::seed(1);
    for refusal in [status(429), throttle(2)] {
        let answer =
            move |it: &Received| match it.request.body().windows(6).any(|word| word == b"cursed") {
                true => refusal.clone().after(ms(50)),
                false => ok().after(secs(1)),
            };
        let client = stack("a").layer(primary([]).respond("a", answer));
        let cursed = request_to("a", json!({"user": "cursed"}));
        let mut calls = steadily(
            &client,
            ms(50),
            requests(100).chain([cursed]).chain(requests(4_000)),
        )
        .await;
        let error = calls.remove(100).unwrap_err();
        assert!(
            error.kind() == Kind::RateLimited && error.attempts().len() < 20,
            "{error:#}"
        );
        let worst = slowest(calls, 99);
        assert!(worst <= ms(1_100), "{worst:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_headers_claimed_for_a_moment_is_forgotten() {
    let claim = ok()
        .header("x-ratelimit-limit-tokens", 100)
        .header("x-ratelimit-remaining-tokens", 90);
    let client = stack("a").layer(primary([claim, ok()]));
    call(&client).await.unwrap();
    assert_eq!(
        send(&client, costing(5_000)).await.unwrap_err().code(),
        "exceeds_limit"
    );
    sleep(secs(290)).await;
    send(&client, costing(5_000)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_header_is_used_only_if_its_whole_name_is_understood() {
    for name in ["input-images", "tokens-usage-based", "requests-of-audio"] {
        let answer = ok()
            .header(&format!("x-ratelimit-limit-{name}"), 250)
            .header(&format!("x-ratelimit-remaining-{name}"), 9);
        let stack = stack("a");
        call(&stack.layer(primary([answer]))).await.unwrap();
        let status = stack.balances().status(&target("a"));
        assert_eq!(
            [status.requests, status.tokens, status.input_tokens],
            [None; 3]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttle_that_is_worded_like_an_empty_account_is_found_out() {
    fastrand::seed(1);
    for shape in [
        Shape::Bucket {
            burst: 120.0,
            per_second: 2.0,
        },
        Shape::Fixed {
            amount: 120.0,
            window: 60.0,
        },
        Shape::Sliding {
            amount: 120.0,
            window: 60.0,
        },
    ] {
        let simulated = Mutex::new(Simulated::new(&Batch {
            shapes: vec![shape],
            ..Batch::usual()
        }));
        let provider = primary([]).respond("a", move |_| {
            let reply = simulated.lock().unwrap().call(1);
            if reply.is_accepted {
                ok()
            } else {
                Answer::error(429, NO_CREDIT)
            }
            .after(reply.after)
        });
        let calls = steadily(&stack("a").layer(provider), ms(333), requests(3_600)).await;
        let failed = calls[900..].iter().filter(|call| call.is_err()).count();
        assert!(failed <= 27, "{failed} failed under {shape:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_account_that_really_empties_wastes_few_calls_and_is_then_refused_at_once() {
    let provider = primary([]).respond("a", |it| match it.number {
        ..600 => ok().after(secs(2)),
        _ => Answer::error(429, NO_CREDIT).after(ms(50)),
    });
    let client = stack("a").layer(provider.clone());
    steadily(&client, ms(333), requests(3_600)).await;
    let began = Instant::now();
    assert_eq!(
        call(&client).await.unwrap_err().kind(),
        Kind::QuotaExhausted
    );
    assert!(provider.calls("a") <= 660 && began.elapsed() <= ms(50));
}

#[tokio::test(start_paused = true)]
async fn a_target_whose_429s_never_lift_is_soon_passed_over() {
    fastrand::seed(1);
    let provider = primary([status(429).after(ms(50))]).script("b", [ok().after(secs(1))]);
    let p95 = slowest(
        steadily(
            &stack("ab").layer(provider.clone()),
            secs(1),
            requests(1_800),
        )
        .await,
        95,
    );
    assert!(
        p95 <= ms(1_200) && provider.calls("a") <= 90,
        "{p95:?}, {} calls",
        provider.calls("a")
    );
}

#[tokio::test(start_paused = true)]
async fn probing_uses_no_attempts_and_ends_after_five_minutes_with_the_cause() {
    fastrand::seed(1);
    for callers in [1, 30] {
        let client = stack("a").layer(limited_by(&[Shape::Shut {
            from: 0.0,
            seconds: 240.0,
        }]));
        assert!(
            slowest(
                steadily(&client, Duration::ZERO, requests(callers)).await,
                100
            ) < secs(270)
        );

        let client = stack("a").layer(primary([status(429)]));
        let began = Instant::now();
        for outcome in steadily(&client, Duration::ZERO, requests(callers)).await {
            let error = outcome.unwrap_err();
            assert!(
                error.kind() == Kind::RateLimited && error.message().contains("No."),
                "{error}"
            );
        }
        assert!((300..330).contains(&began.elapsed().as_secs()));
    }
}

#[tokio::test(start_paused = true)]
async fn bounds_that_the_caller_sets_hold_in_the_queue() {
    let provider = primary([status(429)]);
    let client = stack("a").layer(provider.clone());
    let began = Instant::now();
    let capped = timed(&client, request().with_max_attempts(3));
    send(&client, request().with_timeout(secs(20)))
        .await
        .unwrap_err();
    assert!(began.elapsed() <= secs(20));
    assert_eq!(
        capped
            .await
            .unwrap()
            .unwrap_err()
            .attempts()
            .iter()
            .filter(|it| it.sent)
            .count(),
        3
    );
}

#[tokio::test(start_paused = true)]
async fn a_quiet_tenant_is_served_beside_a_busy_ones_backlog() {
    fastrand::seed(1);
    for limits in [
        Limits::default().requests(Rate::per_minute(200)),
        Limits::default(),
    ] {
        let provider = limited_by(&[Shape::Bucket {
            burst: 200.0,
            per_second: 200.0 / 60.0,
        }]);
        let client = stack("a")
            .limiter(|_| RateLimitLayer::new(limits))
            .layer(provider);
        let busy: Vec<_> = requests(1_000)
            .map(|it| timed(&client, it.with_tenant("busy")))
            .collect();
        let quiet = requests(50).map(|it| it.with_tenant("quiet").with_timeout(secs(10)));
        slowest(steadily(&client, secs(5), quiet).await, 100);
        assert!(
            join_all(busy)
                .await
                .into_iter()
                .all(|call| call.unwrap().is_ok())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_is_not_polled_holds_nobody_up() {
    for limits in [
        Limits::default().requests(Rate::per_minute(60).burst(1)),
        Limits::default().concurrency(1),
    ] {
        let client = stack("a")
            .limiter(|_| RateLimitLayer::new(limits))
            .layer(primary([ok().after(secs(1))]));
        let first = start(&client, request()).await;
        let mut neglected = Box::pin(call(&client));
        assert!(
            futures_util::future::poll_immediate(&mut neglected)
                .await
                .is_none()
        );
        assert!(slowest(steadily(&client, Duration::ZERO, requests(3)).await, 100) <= secs(6));
        neglected.await.unwrap();
        first.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_at_every_member_of_a_pool_fails_nobody() {
    fastrand::seed(1);
    let limits = Limits::default().requests(Rate::per_minute(10));
    let stack = StackLayer::new(Route::default().pool(["a", "b"].map(target)));
    let client = stack
        .limiter(|_| RateLimitLayer::new(limits))
        .layer(primary([ok()]));
    let took = slowest(
        steadily(&client, Duration::ZERO, requests(1_000)).await,
        100,
    );
    assert!(took < secs(54 * 60), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn cache_reads_are_not_reserved_once_they_are_known_of() {
    let usage =
        json!({"input_tokens": 2_000, "cache_read_input_tokens": 26_000, "output_tokens": 9});
    let answer =
        json!({"type": "message", "content": [{"type": "text", "text": "A"}], "usage": usage});
    let limiter = RateLimitLayer::new(Limits::default().input_tokens(Rate::per_minute(30_000)));
    let client =
        stack("a").limiter(|_| limiter).layer(primary([
            Answer::raw(200, answer.to_string()).after(secs(2))
        ]));
    assert!(
        slowest(
            steadily(&client, Duration::ZERO, (0..10).map(|_| costing(28_000))).await,
            100
        ) <= ms(4_100)
    );
}

#[tokio::test(start_paused = true)]
async fn a_target_keeps_to_every_window_of_its_own_limit_and_to_a_shared_one() {
    let file = "providers.acme.base_url = 'http://acme.example'
        routes = { a.targets = ['acme/a'], b.targets = ['acme/b'] }
        limits.'acme/a' = { requests_per_minute = 60, requests_per_day = 5, windows = [{ every = '10s', requests = 2 }] }
        limits.account = { targets = ['acme/*'], requests_per_day = 7 }";
    let provider = primary([ok()]);
    let client = file
        .parse::<Config>()
        .unwrap()
        .stack()
        .layer(provider.clone());
    let began = Instant::now();
    for model in "aaaaaaabbb".chars() {
        if let Err(error) = send(&client, request_to(&model.to_string(), json!({}))).await {
            assert!(
                error.code() == "queue_wait_too_long" && error.retry_after() > Some(secs(3_600)),
                "{error}"
            );
        }
    }
    assert_eq!(
        arrivals(&provider, "a", began),
        [0, 0, 5_000, 10_000, 15_000]
    );
    assert_eq!(arrivals(&provider, "b", began), [15_000; 2]);
}
