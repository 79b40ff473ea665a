//! What attempts are charged, at $3 and $15 a million tokens and $0.30 for cache reads.

use llm_tower::budget::{Budget, Price};

use crate::common::*;

fn capped_at(dollars: f64, models: &str) -> StackLayer {
    let price = Price::per_million(3.0, 15.0).cached_input(0.3);
    stack(models)
        .budget(BudgetLayer::new([Budget::money("cap", dollars)]).price(target("*"), price))
}

async fn spent(stack: &StackLayer) -> f64 {
    stack.accounts().unwrap().spent("cap").await.unwrap()
}

fn post(path: &str, fields: Value) -> ModelRequest {
    let mut request = request_to("a", fields);
    *request.payload_mut().uri_mut() = path.parse().unwrap();
    request
}

fn anthropic_opening(usage: Value) -> Answer {
    Answer::events()
        .event(json!({"type": "message_start", "message": {"usage": usage}}))
        .event(json!({"type": "content_block_delta", "delta": {"text": "x".repeat(400)}}))
}

fn anthropic_stream(first: Value, last: Value) -> Answer {
    anthropic_opening(first)
        .event(
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last}),
        )
        .event(json!({"type": "message_stop"}))
}

#[tokio::test(start_paused = true)]
async fn every_part_of_a_providers_usage_is_charged_at_its_price() {
    let whole = |mut answer: Value, key: &str, usage: Value| {
        answer[key] = usage;
        Answer::raw(200, answer.to_string())
    };
    let message = json!({"type": "message", "content": [{"type": "text", "text": "A"}], "stop_reason": "end_turn"});
    let gemini =
        json!({"candidates": [{"content": {"parts": [{"text": "A"}]}, "finishReason": "STOP"}]});
    let chat = json!({"choices": [{"message": {"content": "A"}, "finish_reason": "stop"}]});
    let passes = json!([
        {"type": "compaction", "input_tokens": 100_000, "output_tokens": 2_000},
        {"type": "message", "input_tokens": 1_000, "output_tokens": 100},
    ]);
    let cases = [
        (
            anthropic_stream(
                json!({"input_tokens": 10, "cache_read_input_tokens": 1_000_000, "output_tokens": 1}),
                json!({"input_tokens": 10, "cache_read_input_tokens": null, "output_tokens": 100}),
            ),
            0.301_53,
        ),
        (
            whole(
                message.clone(),
                "usage",
                json!({"input_tokens": 1_000, "output_tokens": 100, "iterations": passes}),
            ),
            0.334_5,
        ),
        (
            whole(
                message,
                "usage",
                json!({"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 30_000, "cache_creation": {"ephemeral_1h_input_tokens": 10_000}}),
            ),
            0.135,
        ),
        (
            whole(
                chat,
                "usage",
                json!({"prompt_tokens": 30_000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 10_000, "cache_write_tokens": 10_000}}),
            ),
            0.070_5,
        ),
        (
            whole(
                gemini,
                "usageMetadata",
                json!({"promptTokenCount": 1_000, "toolUsePromptTokenCount": 9_000, "candidatesTokenCount": 100, "thoughtsTokenCount": 900, "totalTokenCount": 11_000}),
            ),
            0.045,
        ),
    ];
    for (answer, dollars) in cases {
        let stack = capped_at(1.0, "a");
        drain(
            call(&stack.layer(primary([answer])))
                .await
                .unwrap()
                .body_mut(),
        )
        .await;
        assert_eq!(spent(&stack).await, dollars);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_stream_is_charged_what_was_stated_and_seen() {
    let stack = capped_at(1.0, "a");
    let client = stack.layer(primary([anthropic_opening(
        json!({"input_tokens": 150_000, "output_tokens": 1}),
    )
    .then_hang()]));
    let mut served = 0;
    while send(
        &client,
        post("/messages", json!({"stream": true, "max_tokens": 1_000})),
    )
    .await
    .is_ok()
    {
        served += 1;
    }
    assert_eq!((served, spent(&stack).await), (3, 1.354_5));
}

#[tokio::test(start_paused = true)]
async fn streams_that_are_cancelled_at_their_first_word_do_not_use_up_their_caps() {
    let stack = capped_at(2.0, "a");
    let client = stack.layer(primary([Answer::partial_stream(["Hi"]).then_hang()]));
    for _ in 0..8 {
        send(
            &client,
            request_to("a", json!({"stream": true, "max_tokens": 32_000})),
        )
        .await
        .unwrap();
    }
    assert!(spent(&stack).await < 0.001);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_breaks_or_loses_a_race_costs_what_its_target_usually_writes() {
    for failure in [Answer::reset().after(secs(1)), Answer::silence()] {
        let stack = capped_at(5.0, "ab");
        let provider =
            primary([using(0, 1_000).after(secs(20)), failure]).script("b", [using(1, 0)]);
        let client = stack.layer(provider.clone());
        let capped = || request().with_estimate(Estimate::exact(0).with_output_cap(64_000));
        send(&client, capped()).await.unwrap();
        send(&client, capped().with_timeout(secs(8))).await.unwrap();
        let answers_charged = provider.calls("a");
        assert_eq!(
            (spent(&stack).await * 1e3).round(),
            15.0 * answers_charged as f64
        );
    }
}

#[tokio::test(start_paused = true)]
async fn reasoning_and_tool_arguments_are_estimated_like_other_text() {
    let text = "x".repeat(400);
    let deltas = [
        json!({"content": text}),
        json!({"reasoning": text, "reasoning_content": text}),
        json!({"tool_calls": [{"index": 0, "function": {"arguments": text}}]}),
    ];
    for delta in deltas {
        let event = json!({"choices": [{"delta": delta}]});
        let answer = (0..400).fold(Answer::events(), |answer, _| answer.event(&event));
        let stack = capped_at(1.0, "a");
        let client = stack.layer(primary([
            answer.event(json!({"choices": [{"finish_reason": "stop"}]}))
        ]));
        drain(send(&client, costing(0)).await.unwrap().body_mut()).await;
        assert_eq!(spent(&stack).await, 0.6, "{delta}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_writes_to_the_cache_holds_the_price_of_that() {
    let stack = capped_at(1.0, "a");
    let client = stack.layer(primary([Answer::silence()]));
    for (fields, held) in [
        (json!({}), 0.03),
        (json!({"cache_control": {"type": "ephemeral"}}), 0.067_5),
        (
            json!({"cache_control": {"type": "ephemeral", "ttl": "1h"}}),
            0.127_5,
        ),
    ] {
        start(
            &client,
            request_to("a", fields).with_estimate(Estimate::exact(10_000).with_output_cap(0)),
        )
        .await;
        assert_eq!(spent(&stack).await, held);
    }
}

#[tokio::test(start_paused = true)]
async fn counting_moderating_and_reading_are_free_even_when_the_budget_is_spent() {
    let stack = capped_at(0.0, "a");
    let client = stack.layer(primary([using(1_000, 1_000)]));
    let mut poll = post("/v1/responses/resp_1", json!({}));
    *poll.payload_mut().method_mut() = http::Method::GET;
    for request in [
        post("/v1/messages/count_tokens", json!({})),
        post("/v1/moderations", json!({})),
        poll,
    ] {
        send(&client, request).await.unwrap();
    }
    assert_eq!(spent(&stack).await, 0.0);
    assert_eq!(
        call(&client).await.unwrap_err().kind(),
        Kind::BudgetExceeded
    );
}

#[tokio::test(start_paused = true)]
async fn hedged_calls_with_a_large_cap_cost_no_more_than_two_answers_each() {
    let stack = capped_at(100.0, "ab").hedge(HedgeLayer::after(secs(1)).max_share(1.0));
    let answer = using(20, 500);
    let client = stack.layer(primary([answer.clone().after(secs(3))]).script("b", [answer]));
    for _ in 0..50 {
        send(&client, request_to("a", json!({"max_tokens": 32_000})))
            .await
            .unwrap();
    }
    let one_each = 50.0 * 0.007_56;
    assert!((1.2 * one_each..=2.0 * one_each).contains(&spent(&stack).await));
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_reports_usage_is_charged_for_it() {
    let failure = json!({"error": {"message": "Stopped."}, "usage": {"prompt_tokens": 1_000, "completion_tokens": 100}});
    for answer in [
        Answer::raw(400, failure.to_string()),
        Answer::raw(200, failure.to_string()),
        Answer::events().event(&failure),
    ] {
        let stack = capped_at(1.0, "a");
        send(
            &stack.layer(primary([answer])),
            request().with_max_attempts(1),
        )
        .await
        .unwrap_err();
        assert_eq!(spent(&stack).await, 0.004_5);
    }
}

async fn charged(budget: Budget, price: Price, usage: &Value) -> f64 {
    let stack = stack("a").budget(BudgetLayer::new([budget]).price(target("a"), price));
    let answer = json!({"choices": [{"message": {"content": "A"}}], "usage": usage});
    call(&stack.layer(primary([Answer::raw(200, answer.to_string())])))
        .await
        .unwrap();
    spent(&stack).await
}

#[tokio::test(start_paused = true)]
async fn a_stated_cost_counts_only_in_the_same_currency() {
    let price = Price::per_million(3.0, 15.0);
    let upstream = json!({"upstream_inference_cost": 0.25});
    for (mut usage, dollars) in [
        (json!({"cost": 0.25, "cost_details": upstream}), 0.25),
        (
            json!({"cost": 0.01, "cost_details": upstream, "is_byok": true}),
            0.26,
        ),
        (json!({"cost": {"total_cost": 0.25}}), 0.25),
        (json!({"cost_in_usd_ticks": 2_500_000_000_u64}), 0.25),
        (json!({"cost": 0.25}), 0.003),
    ] {
        usage["prompt_tokens"] = 1_000.into();
        let cap = || Budget::money("cap", 1.0);
        assert_eq!(charged(cap().currency("usd"), price, &usage).await, dollars);
        assert_eq!(charged(cap().currency("EUR"), price, &usage).await, 0.003);
        assert_eq!(charged(cap(), price, &usage).await, 0.003);
    }
}

#[tokio::test(start_paused = true)]
async fn an_advisor_has_prices_of_its_own() {
    let advice = json!({"type": "advisor_message", "input_tokens": 1_000, "output_tokens": 100});
    let usage = json!({"input_tokens": 1_000, "output_tokens": 0, "iterations": [advice]});
    let price = Price::per_million(3.0, 15.0);
    for (price, dollars) in [(price, 0.048), (price.advisor(5.0, 25.0), 0.010_5)] {
        assert_eq!(
            charged(Budget::money("cap", 1.0), price, &usage).await,
            dollars
        );
    }
}

#[test]
fn text_that_looks_like_base64_is_counted_and_media_is_not() {
    let long = "ACGT".repeat(100_000);
    let tokens = |content: Value| {
        request_to("a", json!({"messages": [content]}))
            .estimate()
            .input
    };
    for text in [long.clone(), format!("Find the \"data\": {long}")] {
        assert!(tokens(json!({"content": text})) >= 100_000);
    }
    for media in [
        json!({"content": [{"image_url": {"url": format!("data:image/png;base64,{long}")}}]}),
        json!({"content": [{"source": {"data": long}}]}),
        json!({"images": [long, long]}),
    ] {
        assert!(tokens(media) < 3_000);
    }
}

#[tokio::test(start_paused = true)]
async fn input_of_unknown_size_passes_a_cap_by_one_call_at_most_and_is_not_slowed_under_a_large_one()
 {
    let content = |part: Value| json!({"messages": [{"content": [part]}]});
    for fields in [
        content(
            json!({"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}}),
        ),
        content(json!({"inline_data": {"mime_type": "video/mp4", "data": "AAAA"}})),
        content(json!({"document": {"format": "pdf"}})),
        json!({"tools": [{"type": "web_search"}]}),
    ] {
        for (cap, served, seconds) in [(1.0, 3, 3), (200.0, 30, 1)] {
            let client = capped_at(cap, "a").layer(primary([using(130_000, 0).after(secs(1))]));
            let began = Instant::now();
            let outcomes =
                join_all((0..30).map(|_| send(&client, request_to("a", fields.clone())))).await;
            assert_eq!(
                (outcomes.iter().flatten().count(), began.elapsed().as_secs()),
                (served, seconds),
                "{fields}"
            );
        }
    }
}
