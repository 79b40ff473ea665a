//! On a known endpoint a 200 is a success only if it is an answer, and no oddity fails a good one.

use llm_tower::classify::{Delivery, Timeouts};

use crate::common::*;

const KEY: &str = "key-of-the-house";

/// The rule that fails an answer, and all that its caller gets to see.
async fn judge(
    layer: &ClassifyLayer,
    path: &str,
    body: Value,
    answer: Answer,
) -> (Option<String>, String) {
    let http = http::Request::post(path)
        .header("x-api-key", KEY)
        .body(body.to_string().into())
        .unwrap();
    let (bytes, error) = match send(
        &layer.layer(primary([answer])),
        ModelRequest::new(target("a"), http),
    )
    .await
    {
        Ok(mut response) => drain(response.body_mut()).await,
        Err(error) => (String::new(), Some(error)),
    };
    let kept = error.as_ref().and_then(ModelError::response);
    (
        error.as_ref().map(|error| error.rule().unwrap().to_owned()),
        format!("{bytes} {error:?} {kept:?}"),
    )
}

async fn failing_rule(layer: &ClassifyLayer, answer: Answer) -> Option<String> {
    judge(layer, "/chat/completions", json!({"stream": true}), answer)
        .await
        .0
}

async fn whole(body: impl ToString) -> Option<String> {
    judge(
        &ClassifyLayer::default(),
        "/chat/completions",
        json!({}),
        Answer::raw(200, body.to_string()),
    )
    .await
    .0
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

#[tokio::test]
async fn deep_nesting_is_an_error_and_no_crash() {
    let layer = ClassifyLayer::default();
    for opening in [
        r#"{"type":"message_delta","delta":"#,
        r#"{"type":"response.completed","response":"#,
        r#"{"usage":{"tokens":"#,
    ] {
        let deep = format!(
            "{}0{}",
            opening.repeat(2_000),
            "}".repeat(2_000 * opening.matches('{').count())
        );
        assert_eq!(whole(&deep).await.unwrap(), "body.too_deep");
        assert_eq!(
            failing_rule(&layer, Answer::partial_stream(["ab"]).event(&deep))
                .await
                .unwrap(),
            "body.too_deep"
        );
    }
    let brackets = "[{".repeat(2_000);
    assert_eq!(failing_rule(&layer, Answer::text(&brackets)).await, None);
}

#[tokio::test]
async fn a_bare_message_is_a_failure_and_shows_no_key_whole_or_as_an_event() {
    let layer = ClassifyLayer::default();
    let notices = [
        (json!({"message": "Internal server error"}), "text.upstream"),
        (
            json!({"detail": format!("invalid key {KEY}")}),
            "text.bare_key",
        ),
        (
            json!({"status": "error", "data": format!("{KEY} is unwell")}),
            "body.error",
        ),
        (json!({"result": format!("{KEY} is unwell")}), "body.error"),
        (
            json!({"code": 7001, "msg": format!("{KEY} is unwell"), "data": null}),
            "body.error",
        ),
    ];
    for (notice, rule) in notices {
        let event = format!("data: {notice}\n\n");
        let in_pieces = event
            .as_bytes()
            .chunks(7)
            .fold(Answer::partial_stream(["ab"]), |answer, piece| {
                answer.chunk(Duration::ZERO, piece.to_vec())
            });
        let cases = [
            ("/chat/completions", Answer::raw(200, notice.to_string())),
            ("/embeddings", Answer::raw(200, notice.to_string())),
            ("/rerank", Answer::raw(200, notice.to_string())),
            ("/messages", Answer::events().event(&notice)),
            (
                "/responses",
                Answer::events().chunk(Duration::ZERO, notice.to_string()),
            ),
            ("/chat/completions", in_pieces.finish()),
        ];
        for (path, answer) in cases {
            let (found, seen) = judge(&layer, path, json!({}), answer).await;
            assert!(
                found.as_deref() == Some(rule) && !seen.contains(KEY),
                "{path}: {seen}"
            );
        }
    }
    assert_eq!(
        judge(
            &layer,
            "/jobs",
            json!({}),
            Answer::raw(200, r#"{"message": "Queued"}"#)
        )
        .await
        .0,
        None
    );
}

#[tokio::test(start_paused = true)]
async fn what_is_no_answer_goes_to_the_backup() {
    let bodies = [
        "OK",
        r#"{"status": "up"}"#,
        r#"{"object": "list", "data": []}"#,
        r#"{"messages": [{"content": "Hi"}]}"#,
        "{]",
    ];
    let answers = bodies.map(|body| Answer::raw(200, body));
    for answer in answers.into_iter().chain([
        Answer::raw(204, ""),
        Answer::events().event(json!({"status": "up"})),
    ]) {
        assert_eq!(
            served_by(call(&stack("ab").layer(primary([answer]))).await),
            "b"
        );
    }
}

#[tokio::test]
async fn no_oddity_fails_a_good_answer() {
    let choices = [
        r#"{"message": {"content": "A"}, "delta": {"role": "assistant", "content": ""}, "finish_reason": "stop"}"#,
        r#"{"message": {"content": "A", "refusal": "", "function_call": {"name": ""}}, "finish_reason": ""}"#,
        r#"{"message": {"content": null, "content": "A"}, "index": "0", "finish_reason": 3}"#,
        r#"{"message": {"content": "\ud83d"}, "logprobs": [-Infinity, NaN], "error": {"code": 0}}"#,
        r#"{"message": {"content": [{"type": "thinking"}, {"type": "text", "text": "A"}]}}, null"#,
    ];
    for choice in choices {
        assert_eq!(
            whole(format!(
                "\u{feff}\n{{\"choices\": [{choice}], \"id\": 1, \"name\": 2}}"
            ))
            .await,
            None,
            "{choice}"
        );
    }
    let others = [
        json!({"result": {"options": [{"message": {"text": "A"}}]}}),
        json!({"success": true, "data": {"choices": [{"message": {"content": "A"}}]}}),
        json!([{"generated_text": "A"}]),
        json!({"content": [{"type": "text", "text": "A"}], "role": "assistant"}),
    ];
    for body in others {
        assert_eq!(whole(&body).await, None, "{body}");
    }
    let numbered = (0..3).fold(Answer::events(), |answer, index| {
        answer.event(json!({"choices": [{"index": index, "delta": {"content": "A"}}]}))
    });
    let greeting = Answer::events()
        .event(json!({"message": "Connected"}))
        .token(Duration::ZERO, "A");
    for stream in [
        greeting.finish(),
        numbered.finish(),
        Answer::stream(["A"]).header("content-type", "application/json"),
    ] {
        assert_eq!(failing_rule(&ClassifyLayer::default(), stream).await, None);
    }
}

#[tokio::test]
async fn a_body_with_two_kinds_of_usage_is_judged() {
    let body = |text| json!({"choices": [{"message": {"content": text}}], "usage": {"prompt_tokens": 3, "completion_tokens": 2}, "usageMetadata": {}});
    assert_eq!(whole(body("")).await.unwrap(), "answer.empty");
    let client = ClassifyLayer::default().layer(primary([Answer::raw(200, body("A").to_string())]));
    assert_eq!(call(&client).await.unwrap().usage(), Some(Usage::new(3, 2)));
}

#[tokio::test(start_paused = true)]
async fn keep_alives_of_any_form_do_not_commit_a_stream() {
    let pings = [
        "event: ping\ndata: 2026-03-02 10:00:00\n\n",
        "event: ping\ndata: {\"message\": \"10:00\"}\n\n",
        "data: 1772445600\n\n",
        "data: {\"message\": \"ping\"}\n\n",
    ];
    for ping in pings {
        let endless = (0..99).fold(Answer::events(), |answer, _| answer.chunk(secs(1), ping));
        let stack =
            stack("ab").classify(|layer| layer.timeouts(Timeouts::default().first_token(secs(10))));
        let began = Instant::now();
        assert_eq!(
            served_by(send(&stack.layer(primary([endless])), stream_request()).await),
            "b"
        );
        assert_eq!(began.elapsed(), secs(10), "{ping}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_retry_after_of_a_200_is_not_its_errors_wait() {
    let overload = json!({"type": "error", "error": {"type": "overloaded_error"}});
    for answer in [
        Answer::events().event(&overload),
        Answer::raw(200, overload.to_string()),
    ] {
        let answer = answer
            .header("retry-after", 43)
            .header("x-should-retry", "false");
        let (stack, began) = (stack("a"), Instant::now());
        call(&stack.layer(primary([answer, ok()]))).await.unwrap();
        assert!(
            began.elapsed() < secs(1) && stack.balances().status(&target("a")).paused_for.is_none()
        );
    }
}

#[tokio::test]
async fn an_empty_answer_is_good_if_it_was_asked_for_or_ends_a_turn() {
    let layer = ClassifyLayer::default();
    let nothing = json!({"object": "response", "status": "completed", "output": []});
    let prewarm = json!({"prompt_cache_options": {"prewarm": true}});
    let streamed =
        Answer::events().event(json!({"type": "response.completed", "response": nothing}));
    for answer in [Answer::raw(200, nothing.to_string()), streamed] {
        assert_eq!(
            judge(&layer, "/responses", prewarm.clone(), answer.clone())
                .await
                .0,
            None
        );
        assert!(
            judge(&layer, "/responses", json!({}), answer)
                .await
                .0
                .unwrap()
                .ends_with(".empty")
        );
    }
    let relayed = [
        json!({"choices": [{"message": {"content": ""}, "finish_reason": "stop", "native_finish_reason": "end_turn"}]}),
        json!({"id": "msg_01", "choices": [{"message": {"content": null}, "finish_reason": "stop"}]}),
    ];
    for body in relayed {
        assert_eq!(
            (
                whole(&body).await,
                failing_rule(&layer, Answer::events().event(&body)).await
            ),
            (None, None)
        );
    }
}

#[tokio::test]
async fn reasoning_with_no_answer_is_empty() {
    let chat = |message: Value| json!({"choices": [{"message": message, "finish_reason": "stop"}]});
    let bodies = [
        chat(json!({"content": "", "reasoning_content": "Hm."})),
        json!({"choices": [{"message": {"reasoning": "Hm."}, "finish_reason": "stop", "stop_reason": 200_002}]}),
        chat(
            json!({"content": [{"type": "thinking", "thinking": []}], "audio": {"id": "", "expires_at": 0}}),
        ),
        json!({"candidates": [{"content": {"parts": [{"text": "Hm.", "thought": true}]}, "finishReason": "STOP"}]}),
        json!({"object": "response", "status": "completed", "output": [{"type": "reasoning"}]}),
        json!({"object": "response", "status": "completed",
            "output": [{"type": "reasoning"}, {"type": "message", "content": [{"type": "output_text", "text": ""}]}]}),
        json!({"message": {"content": "", "thinking": "Hm."}, "done": true}),
    ];
    for body in bodies {
        assert_eq!(
            whole(&body).await.as_deref(),
            Some("answer.empty"),
            "{body}"
        );
    }
    let stream = Answer::events()
        .event(delta(json!({"reasoning": "Hm."})))
        .finish()
        .event("[DONE]");
    let buffered = ClassifyLayer::default().delivery(Delivery::Buffered);
    assert_eq!(
        failing_rule(&buffered, stream.clone()).await.unwrap(),
        "stream.empty"
    );
    assert_eq!(
        failing_rule(&ClassifyLayer::default(), stream)
            .await
            .unwrap(),
        "stream.empty"
    );
}

#[tokio::test]
async fn usage_and_then_done_is_a_proper_end_but_a_running_count_is_not() {
    let layer = ClassifyLayer::default();
    assert_eq!(failing_rule(&layer, Answer::stream(["A"])).await, None);
    let usage = json!({"prompt_tokens": 3, "completion_tokens": 2});
    let summed_up = Answer::partial_stream(["A"]).event(json!({"choices": [], "usage": usage}));
    assert_eq!(
        failing_rule(&layer, summed_up.clone().event("[DONE]")).await,
        None
    );
    assert_eq!(failing_rule(&layer, summed_up).await.unwrap(), "stream.cut");
    let counted = json!({"choices": [{"delta": {"content": "A"}}], "usage": usage});
    let running = Answer::events()
        .event(&counted)
        .event(&counted)
        .event("[DONE]");
    assert_eq!(failing_rule(&layer, running).await.unwrap(), "stream.cut");
}

#[tokio::test]
async fn a_bare_done_is_judged_by_how_the_targets_streams_have_ended() {
    let with_null_reasons = Answer::partial_stream(["A"]).event("[DONE]");
    let with_no_reasons = Answer::events()
        .event(delta(json!({"content": "A"})))
        .event("[DONE]");
    for (bare, good_before, cuts) in [
        (&with_no_reasons, 0, 0),
        (&with_null_reasons, 0, 2),
        (&with_no_reasons, 9, 6),
    ] {
        let layer = ClassifyLayer::default();
        for _ in 0..good_before {
            assert_eq!(failing_rule(&layer, Answer::stream(["A"])).await, None);
        }
        for call in 0..6 {
            assert_eq!(
                failing_rule(&layer, bare.clone()).await.as_deref(),
                (call < cuts).then_some("stream.cut")
            );
        }
    }
}

#[tokio::test]
async fn an_error_that_is_no_proper_event_is_judged_and_withheld_too() {
    let error = json!({"message": format!("invalid key {KEY}")});
    for stray in [
        format!("{error:#}\n\n"),
        format!("{error}"),
        format!("error: {error}\n\n"),
        format!("data: invalid key {KEY}\n\n"),
    ] {
        for before in [Answer::partial_stream([]), Answer::partial_stream(["ab"])] {
            let answer = before.chunk(Duration::ZERO, stray.clone());
            let (rule, seen) = judge(
                &ClassifyLayer::default(),
                "/chat/completions",
                json!({}),
                answer,
            )
            .await;
            assert!(
                rule.as_deref() == Some("text.bare_key") && !seen.contains(KEY),
                "{stray}: {seen}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_run_of_white_space_does_not_hide_what_a_body_is() {
    let padded = (0..200_000).fold(Answer::events(), |answer, _| {
        answer.chunk(Duration::ZERO, " ")
    });
    let answer = padded.chunk(
        Duration::ZERO,
        r#"{"choices": [{"message": {"content": "A"}}]}"#,
    );
    assert_eq!(failing_rule(&ClassifyLayer::default(), answer).await, None);
}

#[tokio::test]
async fn on_an_unknown_endpoint_only_a_bare_error_or_a_known_format_fails() {
    let whole = |body: Value| Answer::raw(200, body.to_string());
    let one_event = |event: Value| Answer::events().event(event);
    let rows = "{\"id\":\"1\",\"error\":{\"message\":\"No\"}}\n{\"id\":\"2\"}\n";
    for (number, (answer, is_good)) in [
        (
            whole(json!({"images": ["AAAA"], "error": "One was blocked."})),
            true,
        ),
        (
            whole(json!({"images": [], "error": "All were blocked."})),
            false,
        ),
        (
            whole(json!({"success": false, "errors": [{"message": "No"}]})),
            false,
        ),
        (
            Answer::raw(200, rows).header("content-type", "application/x-ndjson"),
            true,
        ),
        (one_event(json!({"error": {"message": "No"}})), false),
        (one_event(json!({"content": "Hi"})), true),
        (one_event(json!({"content": "Hi", "stop": false})), false),
    ]
    .into_iter()
    .enumerate()
    {
        let (rule, seen) = judge(&ClassifyLayer::default(), "/generate", json!({}), answer).await;
        assert_eq!(rule.is_none(), is_good, "{number}: {seen}");
    }
}

#[tokio::test]
async fn a_stream_that_breaks_between_its_choices_is_not_whole() {
    let first = json!({"choices": [{"index": 0, "text": "A", "finish_reason": "stop"}]});
    for (fields, is_whole) in [
        (json!({"prompt": "a", "n": 2}), false),
        (json!({"prompt": ["a", "b"]}), false),
        (json!({"prompt": [17, 42]}), true),
    ] {
        let closed = Answer::events().event(&first);
        for (answer, is_whole) in [
            (closed.clone().then_reset(), is_whole),
            (closed.clone(), is_whole),
            (closed.event("[DONE]"), true),
        ] {
            let layer = ClassifyLayer::default();
            let (rule, _) = judge(&layer, "/completions", fields.clone(), answer).await;
            assert_eq!(rule.is_none(), is_whole, "{fields}");
        }
    }
}
