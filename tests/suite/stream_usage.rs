//! Asking a Chat stream for its usage, where a budget or a limit needs it.

use llm_tower::budget::{Budget, Price};

use crate::common::*;

fn budgeted(stack: StackLayer) -> StackLayer {
    stack.budget(BudgetLayer::new([Budget::tokens("cap", 1_000_000)]))
}

fn asks(request: &HttpRequest) -> bool {
    let body: Value = serde_json::from_slice(request.body()).unwrap();
    body["stream_options"]["include_usage"] == true
}

fn without_usage() -> Answer {
    Answer::partial_stream(["Hi"])
        .event(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}))
}

fn with_usage() -> Answer {
    without_usage()
        .event(json!({"choices": [], "usage": {"prompt_tokens": 20, "completion_tokens": 2}}))
        .event("[DONE]")
}

async fn read_stream(client: &ModelClient, request: ModelRequest) -> Result<String, ModelError> {
    let (text, failure) = drain(send(client, request).await?.body_mut()).await;
    failure.map_or(Ok(text), Err)
}

fn asked(provider: &ScriptedProvider) -> Vec<bool> {
    provider
        .received("a")
        .iter()
        .map(|it| asks(&it.request))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn small_streams_can_spend_nine_tenths_of_a_dollar() {
    for (answer, cost) in [
        (with_usage(), 9e-5),
        (without_usage().event("[DONE]"), 7.2e-5),
    ] {
        let layer = BudgetLayer::new([Budget::money("cap", 1.0)])
            .price(target("a"), Price::per_million(3.0, 15.0));
        let client = stack("a").budget(layer).layer(primary([answer]));
        let mut bill = 0.0;
        while read_stream(&client, stream_request()).await.is_ok() {
            bill += cost;
        }
        assert!((0.9..=1.0).contains(&bill), "{bill}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_budget_or_a_token_limit_asks_and_the_caller_gets_the_stream_that_it_asked_for() {
    let limited = |limits| stack("a").limiter(|_| RateLimitLayer::new(limits));
    let unasked = read_stream(
        &stack("a").layer(primary([without_usage().event("[DONE]")])),
        stream_request(),
    )
    .await;
    for (stack, needs_usage) in [
        (budgeted(stack("a")), true),
        (
            limited(Limits::default().output_tokens(Rate::per_minute(9_000))),
            true,
        ),
        (limited(Limits::default().concurrency(2)), false),
    ] {
        let provider = primary([with_usage()]);
        let client = stack.layer(provider.clone());
        let text = read_stream(&client, stream_request()).await.unwrap();
        assert_eq!(&text == unasked.as_ref().unwrap(), needs_usage);

        let own = request_to(
            "a",
            json!({"stream": true, "stream_options": {"include_usage": true}}),
        );
        assert!(
            read_stream(&client, own)
                .await
                .unwrap()
                .contains("prompt_tokens")
        );
        read_stream(&client, request()).await.unwrap();
        assert_eq!(asked(&provider), [needs_usage, true, false]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_event_is_hidden_however_the_bytes_are_split() {
    let sse = |answer| async {
        read_stream(&stack("a").layer(primary([answer])), stream_request())
            .await
            .unwrap()
    };
    let wanted = events(&sse(without_usage()).await);
    for line_end in ["\n", "\r\n"] {
        let whole = sse(with_usage()).await.replace('\n', line_end);
        for at in 0..whole.len() {
            let split = Answer::events()
                .chunk(ms(1), whole[..at].to_owned())
                .chunk(ms(1), whole[at..].to_owned());
            let text = read_stream(
                &budgeted(stack("a")).layer(primary([split])),
                stream_request(),
            )
            .await
            .unwrap();
            assert!(
                events(&text) == wanted && text.contains("[DONE]"),
                "{at}: {text}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_refuses_is_asked_again_only_after_minutes_and_loses_no_call() {
    for message in [
        "Unknown field: stream_options",
        "Extra inputs are not permitted",
    ] {
        let refusal = Answer::error(422, message);
        let provider = primary([
            refusal.clone(),
            without_usage(),
            without_usage(),
            refusal,
            without_usage(),
        ]);
        let client = budgeted(stack("ab")).layer(provider.clone());
        for pause in [0, 0, 600] {
            sleep(secs(pause)).await;
            read_stream(&client, stream_request()).await.unwrap();
        }
        assert_eq!(asked(&provider), [true, false, false, true, false]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_does_not_end_the_asking() {
    let provider = primary([
        status(400),
        status(400),
        with_usage(),
        status(400),
        with_usage(),
    ]);
    let client = budgeted(stack("a")).layer(provider.clone());
    for is_good in [false, true, false, true] {
        assert_eq!(
            read_stream(&client, stream_request()).await.is_ok(),
            is_good
        );
    }
    assert_eq!(asked(&provider), [true, false, true, true, true]);
}

#[tokio::test(start_paused = true)]
async fn mistral_and_signed_requests_are_never_asked() {
    let provider = primary([without_usage()]);
    let mistral = Provider::preset("mistral", None).unwrap();
    let client =
        budgeted(StackLayer::new(Route::new([mistral.model("a")]))).layer(provider.clone());
    read_stream(&client, stream_request()).await.unwrap();

    let mut signed = stream_request();
    signed
        .payload_mut()
        .headers_mut()
        .insert("x-amz-content-sha256", "0".parse().unwrap());
    read_stream(&budgeted(stack("a")).layer(provider.clone()), signed)
        .await
        .unwrap();
    assert_eq!(asked(&provider), [false, false]);
}
