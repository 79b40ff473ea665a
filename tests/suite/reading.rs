//! What a caller reads from a response: its answer, its cost and its time.

use futures_util::TryStreamExt;
use llm_tower::budget::Price;

use crate::common::*;

const PATHS: [(&str, &str); 5] = [
    ("/v1/chat/completions", "/v1/chat/completions"),
    ("/v1/responses", "/v1/responses"),
    ("/v1/messages", "/v1/messages"),
    (
        "/v1beta/models/a:generateContent",
        "/v1beta/models/a:streamGenerateContent?alt=sse",
    ),
    ("/model/a/converse", "/model/a/converse-stream"),
];

async fn answered(path: &str, is_stream: bool, answer: Answer) -> ModelResponse {
    let request = ModelRequest::json(path, &json!({"model": "a", "stream": is_stream})).unwrap();
    send(&stack("a").layer(primary([answer])), request)
        .await
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn one_line_reads_the_kits_answers_in_every_format() {
    let city = || json!({"city": "Oslo"});
    for (whole_path, stream_path) in PATHS {
        let text = answered(
            whole_path,
            false,
            Answer::text("Hi").usage(7, 3).at_output_cap(),
        )
        .await
        .answer()
        .await
        .unwrap();
        assert_eq!(
            (&*text.text, text.finish),
            ("Hi", FinishReason::Length),
            "{whole_path}"
        );
        assert_eq!(
            text.usage.map(|usage| (usage.input, usage.output)),
            Some((7, 3))
        );

        let streamed = Answer::partial_stream(["One ", "moment"])
            .call("weather", city())
            .finish()
            .usage(7, 3);
        for mut response in [
            answered(
                whole_path,
                false,
                Answer::tool_call("weather", city()).usage(7, 3),
            )
            .await,
            answered(stream_path, true, streamed).await,
        ] {
            let answer = response.answer().await.unwrap();
            assert_eq!(answer.finish, FinishReason::ToolCalls, "{whole_path}");
            assert_eq!(
                (
                    &*answer.calls[0].name,
                    answer.calls[0].json::<Value>().unwrap()
                ),
                ("weather", city())
            );
            assert_eq!(answer.usage.map(|usage| usage.total()), Some(10));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn events_come_as_they_are_written_and_a_cut_ends_them_with_an_error() {
    for (_, path) in PATHS {
        let opening = || {
            Answer::partial_stream(["A"])
                .token(secs(5), "B")
                .call("f", json!({}))
        };
        let mut events = answered(path, true, opening().finish()).await.events();
        let began = Instant::now();
        assert_eq!(
            events.try_next().await.unwrap(),
            Some(AnswerEvent::Text("A".into())),
            "{path}"
        );
        assert_eq!(began.elapsed(), secs(0));
        let rest: Vec<AnswerEvent> = events.try_collect().await.unwrap();
        let [
            AnswerEvent::Text(_),
            AnswerEvent::ToolCall(call),
            AnswerEvent::End(answer),
        ] = &rest[..]
        else {
            panic!("{path}: {rest:?}");
        };
        assert_eq!((&*call.name, &*answer.text), ("f", "AB"));

        let cut: Vec<_> = answered(path, true, opening())
            .await
            .events()
            .collect()
            .await;
        let kinds: Vec<_> = cut
            .iter()
            .map(|event| event.as_ref().map_err(ModelError::kind))
            .collect();
        assert!(
            matches!(
                kinds[..],
                [
                    Ok(AnswerEvent::Text(_)),
                    Ok(AnswerEvent::Text(_)),
                    Err(Kind::Network)
                ]
            ),
            "{path}: {cut:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn reasoning_is_apart_and_other_content_and_choices_are_passed_over() {
    let message =
        json!({"content": "A cat", "reasoning_content": "Hm", "images": [{"url": "data:,"}]});
    let whole = Answer::raw(200, json!({"choices": [{"message": message}]}).to_string());
    let answer = answered(PATHS[0].0, false, whole)
        .await
        .answer()
        .await
        .unwrap();
    assert_eq!((&*answer.text, &*answer.reasoning), ("A cat", "Hm"));
    assert_eq!(answer.unread, ["images"]);

    let piece = |index, text| json!({"choices": [{"index": index, "delta": {"content": text}, "finish_reason": "stop"}]});
    let two = Answer::events()
        .event(piece(1, "No"))
        .event(piece(0, "Yes"))
        .event("[DONE]");
    let request = request_to("a", json!({"stream": true, "n": 2}));
    let mut response = send(&stack("a").layer(primary([two])), request)
        .await
        .unwrap();
    assert_eq!(response.answer().await.unwrap().text, "Yes");
}

#[tokio::test(start_paused = true)]
async fn json_is_read_as_the_users_type_and_a_mismatch_quotes_nothing() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Count {
        cats: u32,
    }
    let read = async |text| {
        answered(PATHS[0].0, false, Answer::text(text))
            .await
            .answer()
            .await
            .unwrap()
            .json::<Count>()
    };
    assert_eq!(read(r#"{"cats": 2}"#).await.unwrap(), Count { cats: 2 });
    assert_eq!(
        read("```json\n{\"cats\": 2}\n```\n").await.unwrap(),
        Count { cats: 2 }
    );
    let error = read(r#"{"cats": "secret"}"#).await.unwrap_err().to_string();
    assert!(error.contains("Count`, at line 1"), "{error}");
    assert!(!error.contains("secret"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_response_knows_the_cost_of_all_its_attempts() {
    let prices = BudgetLayer::new([]).price(target("*"), Price::per_million(3.0, 15.0));
    let provider = primary([
        Answer::text("").usage(1_000, 0),
        status(500),
        Answer::stream(["A"]).usage(1_000, 100),
    ]);
    let mut response = send(&stack("a").budget(prices).layer(provider), stream_request())
        .await
        .unwrap();
    response.answer().await.unwrap();
    assert_eq!(response.cost(), Some(0.007_5));

    let unpriced = call(&stack("a").layer(primary([ok()]))).await.unwrap();
    assert_eq!(unpriced.cost(), None);
}

#[cfg(feature = "prices")]
#[tokio::test(start_paused = true)]
async fn a_stream_knows_its_cost_by_the_catalogue_with_no_budget() {
    let model = Provider::preset("openai", None)
        .unwrap()
        .named("main")
        .model("gpt-4o");
    let provider =
        ScriptedProvider::default().script("gpt-4o", [Answer::stream(["A"]).usage(1_000, 100)]);
    let client = StackLayer::new(Route::new([model])).layer(provider.clone());
    let mut response = send(&client, stream_request()).await.unwrap();
    response.answer().await.unwrap();
    assert_eq!(
        sent_json(&provider, "gpt-4o")["stream_options"]["include_usage"],
        true
    );
    assert_eq!(response.cost(), Some(0.003_5));
}

#[tokio::test(start_paused = true)]
async fn a_wait_in_a_queue_shows_in_the_response() {
    let limits = Limits::default().requests(Rate::per_minute(3).burst(1));
    let client = stack("a")
        .limiter(|_| RateLimitLayer::new(limits))
        .layer(primary([ok(), ok().after(secs(2))]));
    let first = call(&client).await.unwrap();
    let response = call(&client).await.unwrap();

    let timing = response.timing();
    assert_eq!(
        (timing.queued.as_secs(), timing.first_token.as_secs()),
        (20, 22)
    );
    let [attempt] = &timing.attempts[..] else {
        panic!("{timing:?}")
    };
    assert_eq!(
        (attempt.sent_after.as_secs(), attempt.took),
        (20, Some(secs(2)))
    );
    assert!(response.call_id() > first.call_id());
}
