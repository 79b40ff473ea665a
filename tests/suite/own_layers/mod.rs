//! A retry layer and a breaker that use public items only, in the place of ours and under the same tests.

mod breaker;
mod retry;

use crate::common::*;

/// The stack with our Retry and our breaker, and then with either or both replaced.
fn stacks(models: &str, script: &[Answer]) -> Vec<(ModelClient, ScriptedProvider)> {
    let build = |(own_retry, own_breaker)| {
        let provider = primary(script.to_vec());
        let limited =
            RateLimitLayer::default().layer(ClassifyLayer::default().layer(provider.clone()));
        let limited = ModelClient::new(limited);
        let guarded = match own_breaker {
            true => ModelClient::new(breaker::Breaker::new(limited)),
            false => ModelClient::new(CircuitBreakerLayer::default().layer(limited)),
        };
        let retried = match own_retry {
            true => ModelClient::new(retry::Retry(guarded)),
            false => ModelClient::new(RetryLayer::default().layer(guarded)),
        };
        (
            ModelClient::new(FallbackLayer::new(route(models)).layer(retried)),
            provider,
        )
    };
    [(false, false), (true, false), (false, true), (true, true)]
        .map(build)
        .into()
}

#[tokio::test(start_paused = true)]
async fn a_passing_failure_is_retried_after_the_stated_wait_and_listed() {
    for (client, provider) in stacks("ab", &[throttle(3), ok()]) {
        let began = Instant::now();
        let response = call(&client).await.unwrap();
        assert_eq!(arrivals(&provider, "a", began), [0, 3_000]);
        assert_eq!(response.attempts()[0].action, Action::Retried(secs(3)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_final_failure_goes_to_the_backup_at_once() {
    for (client, provider) in stacks("ab", &[status(400)]) {
        assert_eq!(
            (served_by(call(&client).await), provider.calls("a")),
            ("b".into(), 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_is_put_off_and_come_back_to_when_the_backup_fails() {
    for (client, provider) in stacks("ac", &[throttle(30), ok()]) {
        let began = Instant::now();
        assert_eq!(served_by(call(&client).await), "a");
        assert_eq!(arrivals(&provider, "c", began), [0]);
        assert_eq!(arrivals(&provider, "a", began), [0, 30_000]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_cap_keeps_an_attempt_for_the_backup_and_the_deadline_holds() {
    for (client, _) in stacks("ab", &[Answer::reset()]) {
        assert_eq!(
            served_by(send(&client, request().with_max_attempts(2)).await),
            "b"
        );
    }
    for (client, provider) in stacks("a", &[status(500), Answer::silence()]) {
        let error = send(&client, request().with_timeout(secs(9)))
            .await
            .unwrap_err();
        assert_eq!(
            (error.code(), provider.open_calls()),
            ("deadline_exceeded", 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn streams_that_break_open_the_circuit_and_a_probe_closes_it() {
    let mut script = vec![Answer::partial_stream(["Hi"]).then_reset(); 5];
    script.push(ok());
    for (client, _) in stacks("ab", &script) {
        for _ in 0..5 {
            let mut response = send(&client, stream_request()).await.unwrap();
            assert!(drain(response.body_mut()).await.1.is_some());
        }
        let diverted = send(&client, stream_request()).await.unwrap();
        assert_eq!(
            (diverted.target().model(), &*diverted.attempts()[0].code),
            ("b", "circuit_open")
        );
        sleep(secs(1)).await;
        for _ in 0..3 {
            assert_eq!(served_by(call(&client).await), "a");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn bad_requests_and_dropped_calls_open_no_circuit() {
    for answer in [status(400), Answer::silence()] {
        for (client, provider) in stacks("ab", &[answer]) {
            for _ in 0..10 {
                _ = timeout(ms(10), call(&client)).await;
            }
            assert_eq!(provider.calls("a"), 10);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_target_with_an_open_circuit_is_waited_for() {
    let mut script = vec![status(500); 5];
    script.push(ok());
    for (client, _) in stacks("a", &script) {
        for _ in 0..5 {
            send(&client, request().with_max_attempts(1))
                .await
                .unwrap_err();
        }
        assert_eq!(served_by(call(&client).await), "a");
    }
}
