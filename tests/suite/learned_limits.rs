//! Limits that come from headers, or from 429s alone.

use llm_tower::limit::LimitStatus;

use crate::common::*;
use crate::limits::limited;

fn reporting(meter: &str, limit: i64, remaining: i64, reset: &str) -> Answer {
    let name = |field| format!("x-ratelimit-{field}-{meter}");
    ok().header(&name("limit"), limit)
        .header(&name("remaining"), remaining)
        .header(&name("reset"), reset)
}

/// The balances ten seconds after this answer.
async fn learned_from(answer: Answer, layer: RateLimitLayer) -> LimitStatus {
    let (client, balances) = limited(layer, &primary([answer]));
    call(&client).await.unwrap();
    sleep(secs(10)).await;
    balances.status(&target("a"))
}

#[tokio::test(start_paused = true)]
async fn an_empty_balance_slows_that_target_only_and_a_late_response_does_not_raise_it() {
    let provider = primary([
        reporting("requests", 3, 2, "30s").after(secs(5)),
        reporting("requests", 3, 0, "1m30s"),
        ok(),
    ]);
    let ((client, balances), began) = (
        limited(RateLimitLayer::default(), &provider),
        Instant::now(),
    );
    join_all([call(&client), call(&client)]).await;
    assert!(balances.status(&target("a")).requests.unwrap() < 1.0);
    join_all(["a", "b"].map(|model| send(&client, request_to(model, json!({}))))).await;
    assert_eq!(
        (
            arrivals(&provider, "a", began)[2] / 1_000,
            arrivals(&provider, "b", began)[0]
        ),
        (30, 5_000)
    );
}

#[tokio::test(start_paused = true)]
async fn each_providers_headers_give_the_right_window() {
    let anthropic = |answer: Answer, meter| {
        let name = |field| format!("anthropic-ratelimit-{meter}-{field}");
        answer
            .header(&name("limit"), 600)
            .header(&name("remaining"), 100)
            .header(&name("reset"), "2001-01-01T00:00:00Z")
    };
    let cases = [
        (
            "OpenAI",
            reporting("requests", 600, 100, "50s"),
            [Some(200.0), None, None],
        ),
        (
            "Groq's day",
            reporting("requests", 8_640, 8_630, "1m40s"),
            [Some(8_631.0), None, None],
        ),
        (
            "Azure's unknown",
            reporting("tokens", -1, -1, "0"),
            [None; 3],
        ),
        (
            "Azure's period",
            reporting("tokens", 600, 0, "1").header("x-ratelimit-renewalperiod-tokens", 20),
            [None, Some(300.0), None],
        ),
        (
            "Mistral",
            reporting("req-minute", 60, 0, ""),
            [Some(10.0), None, None],
        ),
        (
            "Cerebras",
            reporting("requests-day", 8_640, 5, "7.5"),
            [Some(6.0), None, None],
        ),
        (
            "Anthropic",
            ["tokens", "input-tokens", "output-tokens"]
                .into_iter()
                .fold(ok(), anthropic),
            [None, None, Some(200.0)],
        ),
    ];
    for (name, answer, expected) in cases {
        let left = learned_from(answer, RateLimitLayer::default()).await;
        assert_eq!(
            [left.requests, left.tokens, left.input_tokens].map(|it| it.map(f64::round)),
            expected,
            "{name}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_report_overrules_our_books_and_a_configured_limit_stays_a_ceiling() {
    let configured = || RateLimitLayer::new(Limits::default().requests(Rate::per_minute(60)));
    assert_eq!(
        learned_from(reporting("requests", 60, 5, "55s"), configured())
            .await
            .requests,
        Some(15.0)
    );
    assert_eq!(
        learned_from(reporting("requests", 9_000, 8_999, "6ms"), configured())
            .await
            .requests,
        Some(60.0)
    );
}

#[tokio::test(start_paused = true)]
async fn without_headers_it_stays_out_of_the_way_even_after_one_429() {
    let (client, _) = limited(RateLimitLayer::default(), &primary([throttle(1), ok()]));
    call(&client).await.unwrap_err();
    sleep(secs(5)).await;
    let began = Instant::now();
    assert!(
        join_all((0..500).map(|_| call(&client)))
            .await
            .iter()
            .all(Result::is_ok)
    );
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn repeated_429s_set_a_pace_near_the_providers_rate() {
    let bucket = limit::TokenBucket::new(Rate::per_minute(300).burst(10), Instant::now());
    let provider = primary([]).respond("a", move |it| {
        bucket
            .try_acquire(1, it.at)
            .map_or(throttle(1), |()| ok())
            .after(ms(50))
    });
    let (client, began) = (stack("a").layer(provider.clone()), Instant::now());
    let outcomes: Vec<_> = futures_util::stream::iter(0..1_500)
        .map(|_| call(&client))
        .buffer_unordered(50)
        .collect()
        .await;
    assert!(outcomes.iter().all(Result::is_ok));
    assert!(
        provider.calls("a") < 1_650 && began.elapsed() < secs(330),
        "{} in {:?}",
        provider.calls("a"),
        began.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_not_restated_is_forgotten_while_others_are() {
    let script = [
        reporting("tokens", 100, 90, "1s"),
        reporting("requests", 500, 499, "1s"),
    ];
    let (client, _) = limited(RateLimitLayer::default(), &primary(script));
    send(&client, costing(10)).await.unwrap();
    send(&client, costing(900)).await.unwrap_err();
    for _ in 0..5 {
        sleep(secs(60)).await;
        send(&client, costing(10)).await.unwrap();
    }
    send(&client, costing(900)).await.unwrap();
}
