//! Faults that are one request's, one connection's or soon over, and must not shut a target for others.

use crate::common::*;

fn saying(text: String) -> ModelRequest {
    request_to(
        "a",
        json!({"messages": [{"role": "user", "content": text}]}),
    )
}

fn holds(received: &llm_tower::testing::Received, word: &str) -> bool {
    String::from_utf8_lossy(received.request.body()).contains(word)
}

#[tokio::test(start_paused = true)]
async fn dead_links_and_missing_files_go_unnoticed_by_others() {
    let known = [
        (404, "No such File object: file-abc"),
        (404, "File not found: file_011"),
        (
            403,
            "You do not have permission to access the File abc or it may not exist.",
        ),
        (
            400,
            "Error while downloading file. Upstream status code: 404",
        ),
    ];
    let cases = known
        .map(|error| (error, 0))
        .into_iter()
        .chain([((404, "Gone fishing."), 1)]);
    for ((code, message), healthy_calls_before) in cases {
        let provider = primary([]).respond("a", move |it| {
            if holds(it, "dead") {
                Answer::error(code, message)
            } else {
                ok()
            }
        });
        let client = stack("ab").layer(provider);
        steady_load(&client, 1, healthy_calls_before).await;
        for number in 0..4 {
            _ = send(&client, saying(format!("dead {number}"))).await;
        }
        assert_eq!(served_by(call(&client).await), "a", "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_request_is_held_back_alone_however_often_it_fails() {
    for code in [500, 401] {
        let provider = primary([]).respond("a", move |it| {
            if holds(it, "poison") {
                status(code)
            } else {
                ok().after(secs(2))
            }
        });
        let client = stack("ab").layer(provider.clone());
        for _ in 0..50 {
            assert_eq!(served_by(send(&client, saying("poison".into())).await), "b");
        }
        assert!(provider.calls("a") <= 5);
        let others = join_all((0..20).map(|number| send(&client, numbered(number)))).await;
        assert!(others.into_iter().all(|outcome| served_by(outcome) == "a"));
    }
}

#[tokio::test(start_paused = true)]
async fn long_prompts_that_are_denied_hold_back_long_ones_only() {
    let provider = primary([]).respond("a", |it| {
        if it.request.body().len() > 1_000 {
            status(401)
        } else {
            ok()
        }
    });
    let client = stack("ab").layer(provider.clone());
    for length in 5_000..5_010 {
        assert_eq!(
            served_by(send(&client, saying("x".repeat(length))).await),
            "b"
        );
    }
    assert_eq!(provider.calls("a"), 3);
    assert_eq!(served_by(call(&client).await), "a");
}

#[tokio::test(start_paused = true)]
async fn recovery_does_not_wait_for_slow_answers() {
    for phase in [0, 50, 119] {
        fastrand::seed(phase);
        let began = Instant::now();
        let provider = primary([]).respond("a", move |_| {
            let is_down = began.elapsed().as_secs() % 120 == phase;
            if is_down {
                status(503).after(ms(50))
            } else {
                ok().after(secs(60))
            }
        });
        let calls = steady_load(&stack("ab").layer(provider.clone()), 5, 3_000).await;
        assert_eq!(success_rate(&calls), 1.0);
        assert!(provider.calls("b") <= 300, "{}", provider.calls("b"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_probes_first_content_is_enough_unless_streams_broke_later_than_that() {
    let long = Answer::partial_stream(["a"]).token(secs(60), "b").finish();
    let broken = Answer::partial_stream(["a"]).then_reset();
    for (failure, state) in [
        (status(504), CircuitState::Closed),
        (broken, CircuitState::HalfOpen),
    ] {
        let stack = stack("ab").breaker(|layer| layer.failures(1).successes(1));
        let client = stack.layer(primary([failure, long.clone()]));
        drain(send(&client, stream_request()).await.unwrap().body_mut()).await;
        sleep(secs(1)).await;
        let _probe = send(&client, stream_request()).await.unwrap();
        assert_eq!(stack.circuits().status(&target("a")).state, state);
    }
}

#[tokio::test(start_paused = true)]
async fn connections_that_died_in_the_pool_say_nothing_of_the_target() {
    for (models, moved_on) in [("a", 0), ("ab", 5)] {
        let provider = primary(
            vec![Answer::reset().after(ms(30)); 20]
                .into_iter()
                .chain([ok().after(secs(3))]),
        );
        let stack = stack(models);
        let calls = steady_load(&stack.layer(provider.clone()), 1, 30).await;
        assert!(calls.iter().all(|took| took.unwrap() < 5.0));
        assert!(provider.calls("b") <= moved_on);
        assert_eq!(stack.circuits().status(&target("a")).longest_streak, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_resets_every_connection_is_still_shut() {
    let provider = primary([Answer::reset()]);
    let calls = steady_load(&stack("ab").layer(provider.clone()), 5, 600).await;
    assert_eq!(success_rate(&calls), 1.0);
    assert!(provider.calls("a") <= 55, "{}", provider.calls("a"));
}

#[tokio::test(start_paused = true)]
async fn a_lone_target_is_back_in_use_within_seconds_of_a_long_outage() {
    for failure in [status(503), Answer::silence()] {
        let began = Instant::now();
        let provider = primary([]).respond("a", move |_| {
            if began.elapsed() < secs(100) {
                failure.clone()
            } else {
                ok().after(secs(2))
            }
        });
        let timeouts = classify::Timeouts::default().first_token(secs(7));
        let client = stack("a")
            .classify(|layer| layer.timeouts(timeouts))
            .layer(provider.clone());
        let calls = at_intervals(ms(200), 700, |number| {
            is_served(&client, numbered(number).with_timeout(secs(8)))
        })
        .await;
        assert_eq!(success_rate(&calls[510..]), 1.0);
        assert!(provider.calls("a") < 400, "{}", provider.calls("a"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stated_reset_is_honoured_with_a_probe_every_five_minutes() {
    let spent = |seconds: u64| {
        let error = json!({"type": "usage_limit_reached", "message": "The usage limit has been reached", "resets_in_seconds": seconds});
        Answer::raw(429, json!({"error": error}).to_string())
    };
    let began = Instant::now();
    let provider = primary([spent(14_400), spent(14_100), spent(90), ok()]);
    let calls = steady_load(&stack("ab").layer(provider.clone()), 1, 700).await;
    assert_eq!(success_rate(&calls), 1.0);
    assert_eq!(
        arrivals(&provider, "a", began)[..5],
        [0, 300_000, 600_000, 690_000, 691_000]
    );
}

#[tokio::test(start_paused = true)]
async fn one_denial_of_a_key_or_model_shuts_nobody_out_though_it_states_a_wait() {
    for code in [401, 404] {
        let client = stack("ab").layer(primary([status(code).header("retry-after", 200), ok()]));
        assert_eq!(
            [call(&client).await, call(&client).await].map(served_by),
            ["b", "a"]
        );
    }
}
