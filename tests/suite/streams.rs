use llm_tower::classify::{Delivery, Item, Timeouts};

use crate::common::*;

fn sse(events: impl IntoIterator<Item = Value>) -> String {
    events
        .into_iter()
        .map(|event| format!("data: {event}\n\n"))
        .collect()
}

fn overload() -> Value {
    json!({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})
}

fn with_backup(first: Answer) -> ScriptedProvider {
    primary([first]).script("b", [Answer::stream(["ab", "cd"])])
}

async fn read(client: &ModelClient) -> (String, Option<ModelError>) {
    match send(client, stream_request()).await {
        Ok(mut response) => drain(response.body_mut()).await,
        Err(error) => (String::new(), Some(error)),
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_before_the_first_content_is_never_seen() {
    let opening = Answer::events()
        .event(json!({"type": "message_start", "message": {}}))
        .event(json!({"type": "ping"}));
    let (bytes, error) = read(&stack("ab").layer(with_backup(opening.event(overload())))).await;
    assert_eq!(
        (streamed_text(&bytes), bytes.matches("assistant").count()),
        ("abcd".into(), 1)
    );
    assert!(error.is_none() && !bytes.contains("message_start") && !bytes.contains("ping"));
}

#[tokio::test(start_paused = true)]
async fn a_break_gives_an_error_when_live_and_one_whole_answer_when_buffered() {
    let provider = with_backup(Answer::partial_stream(["ab"]).then_reset());
    let (bytes, error) = read(&stack("ab").layer(provider.clone())).await;
    assert_eq!(
        (
            streamed_text(&bytes),
            error.unwrap().kind(),
            provider.calls("b")
        ),
        ("ab".into(), Kind::Network, 0)
    );
    let (bytes, error) = read(
        &stack("ab")
            .classify(|it| it.delivery(Delivery::Buffered))
            .layer(provider.clone()),
    )
    .await;
    assert_eq!(
        (streamed_text(&bytes), error.is_none()),
        ("abcd".into(), true)
    );
    assert_eq!(
        provider.received("b")[0].request.body(),
        stream_request().payload().body()
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_finish_reason_ends_a_stream_well() {
    let begun = || Answer::partial_stream(["ab"]);
    let cases = [
        (begun(), Some(Kind::Network)),
        (begun().event("[DONE]"), Some(Kind::Network)),
        (
            begun().event(overload()).event("[DONE]"),
            Some(Kind::Overloaded),
        ),
        (begun().finish(), None),
        (begun().finish().then_reset(), None),
        (begun().event("{not json").finish().event("[DONE]"), None),
        (
            Answer::events()
                .event(json!({"type": "ping"}))
                .event(json!({"token": {"text": "A"}})),
            None,
        ),
    ];
    for (answer, kind) in cases {
        let stack = stack("a");
        let (bytes, error) = read(&stack.layer(primary([answer]))).await;
        assert_eq!(error.map(|error| error.kind()), kind, "{bytes}");
        let circuit = stack.circuits().status(&target("a"));
        assert_eq!(
            (circuit.failure_streak, circuit.success_streak),
            if kind.is_some() { (1, 0) } else { (0, 1) }
        );
    }
}

#[tokio::test(start_paused = true)]
async fn each_timeout_ends_what_it_should_and_nothing_else() {
    let pings = |count| {
        (0..count).fold(Answer::partial_stream([]), |answer, _| {
            answer.chunk(secs(1), ": ping\n\n")
        })
    };
    let kept_alive = |keep_alive: &'static str| {
        (0..99).fold(pings(0).token(secs(1), "a"), |answer, _| {
            answer.chunk(ms(700), keep_alive)
        })
    };
    let trickle = (0..99).fold(Answer::events(), |answer, _| answer.token(ms(1_400), "a"));
    let cases = [
        (pings(99), Some("timeout.first_token"), 10),
        (pings(7).token(secs(1), "a").finish(), None, 8),
        (
            pings(0).token(secs(1), "a").then_hang(),
            Some("timeout.idle"),
            3,
        ),
        (kept_alive(": ping\n\n"), Some("timeout.idle"), 3),
        (
            kept_alive("event: ping\ndata: {\"type\":\"ping\"}\n\n"),
            Some("timeout.idle"),
            3,
        ),
        (
            kept_alive("data: {\"choices\":[{\"delta\":{\"content\":\"\"}}]}\n\n"),
            Some("timeout.idle"),
            3,
        ),
        (kept_alive("data: {}\n\n"), Some("timeout.idle"), 3),
        (trickle, Some("timeout.stream"), 30),
    ];
    let layer = ClassifyLayer::default().timeouts(
        Timeouts::default()
            .first_token(secs(10))
            .idle(secs(2))
            .stream(secs(30)),
    );
    for (answer, rule, seconds) in cases {
        let (provider, began) = (primary([answer]), Instant::now());
        let (_, error) = read(&ModelClient::new(layer.layer(provider.clone()))).await;
        assert_eq!(
            (
                error.as_ref().and_then(ModelError::rule),
                began.elapsed(),
                provider.open_calls()
            ),
            (rule, secs(seconds), 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn events_come_without_delay_and_a_slow_reader_is_no_stall() {
    let answer = Answer::partial_stream([])
        .token(secs(1), "a")
        .chunk(secs(1), "data: {\"cho")
        .chunk(secs(1), "ices\":[]}\n\n");
    let layer = ClassifyLayer::default().timeouts(Timeouts::default().idle(secs(2)));
    let (provider, began) = (primary([answer.finish()]), Instant::now());
    let mut response = send(&layer.layer(provider.clone()), stream_request())
        .await
        .unwrap();
    for second in [1, 1, 3] {
        response.body_mut().next().await.unwrap().unwrap();
        assert_eq!(began.elapsed(), secs(second));
    }
    sleep(secs(600)).await;
    assert!(drain(response.body_mut()).await.1.is_none());
    assert_eq!(response.usage(), Some(Usage::new(10, 5)));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_stops_reading_frees_its_slot_and_loses_only_what_never_ends() {
    let tokens = |count| (0..count).fold(Answer::events(), |answer, _| answer.token(ms(100), "a"));
    let cases = [
        (tokens(20).finish(), None, 0),
        (tokens(1).then_hang(), Some("timeout"), 1),
        (tokens(9_000), Some("stream_unread"), 0),
    ];
    for (answer, code, failures) in cases {
        let stack = stack("a")
            .classify(|layer| layer.timeouts(Timeouts::default().idle(secs(2))))
            .limiter(|_| RateLimitLayer::new(Limits::default().concurrency(1)));
        let client = stack.layer(primary([answer, Answer::silence()]));
        let mut unread = send(&client, stream_request()).await.unwrap();
        sleep(secs(4)).await;
        assert_eq!(stack.balances().status(&target("a")).in_flight, 0);
        assert_eq!(
            stack.circuits().status(&target("a")).failure_streak,
            failures
        );

        let (sse, error) = drain(unread.body_mut()).await;
        assert_eq!(error.as_ref().map(ModelError::code), code);
        assert!(code.is_some() || streamed_text(&sse) == "a".repeat(20));
    }
}

#[tokio::test(start_paused = true)]
async fn only_so_much_is_read_ahead_and_the_caller_gets_all_of_it() {
    let text = "a".repeat(100_000);
    let provider = primary([Answer::stream([text.as_str(); 100])]);
    let mut response = send(&stack("a").layer(provider.clone()), stream_request())
        .await
        .unwrap();
    sleep(secs(60)).await;
    assert_eq!((provider.open_calls(), response.usage()), (1, None));
    let (sse, error) = drain(response.body_mut()).await;
    assert_eq!(
        (streamed_text(&sse).len(), error.is_none()),
        (10_000_000, true)
    );
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stops_at_the_last_event_has_succeeded() {
    let (stack, provider) = (stack("a"), primary([Answer::stream(["a"]).then_hang()]));
    let mut response = send(&stack.layer(provider), stream_request())
        .await
        .unwrap();
    assert_eq!(stack.balances().status(&target("a")).in_flight, 1);
    while !response
        .body_mut()
        .next()
        .await
        .unwrap()
        .unwrap()
        .ends_with(b"[DONE]\n\n")
    {}
    assert_eq!(
        (
            stack.balances().status(&target("a")).in_flight,
            stack.circuits().status(&target("a")).success_streak
        ),
        (0, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn an_endless_preamble_is_let_through_at_the_cap() {
    let comment = bytes::Bytes::from(format!(": {}\n\n", "x".repeat(1 << 20)));
    let answer = (0..5).fold(Answer::events(), |answer, _| {
        answer.chunk(Duration::ZERO, comment.clone())
    });
    let client = ClassifyLayer::default().layer(primary([answer.then_hang()]));
    timeout(secs(1), send(&client, stream_request()))
        .await
        .unwrap()
        .unwrap();
}

#[tokio::test]
async fn dropping_a_call_or_a_body_closes_the_real_connection() {
    let provider = primary([Answer::silence(), Answer::partial_stream(["a"]).then_hang()]);
    let server = provider.serve().unwrap();
    let route = Route::new(
        ["a", "b"].map(|model| Provider::new("acme", &server.url()).unwrap().model(model)),
    );
    let client = StackLayer::new(route).client().unwrap();
    let waiting = start(&client, stream_request()).await;
    eventually("the request arrives", async || provider.open_calls() == 1).await;
    waiting.abort();
    eventually("the call closes", async || provider.open_calls() == 0).await;
    drop(send(&client, stream_request()).await.unwrap());
    eventually("the stream closes", async || provider.open_calls() == 0).await;
    assert_eq!((provider.calls("a"), provider.calls("b")), (2, 0));
}

/// Each format's media type, preamble, first content, proper end and error.
fn formats() -> Vec<(&'static str, [String; 4])> {
    let typed = |name: &str| json!({"type": name});
    let chat = |delta: Value, finish: Value| json!({"choices": [{"delta": delta, "finish_reason": finish}]});
    let usage = json!({"input_tokens": 3, "output_tokens": 2});
    let completed =
        json!({"object": "response", "status": "completed", "output": [{}], "usage": usage});
    let gemini = |candidate: Value| json!({"candidates": [candidate], "usageMetadata": {"promptTokenCount": 3, "totalTokenCount": 5}});
    let gemini_parts = [
        String::new(),
        sse([gemini(json!({"content": {"parts": [{"text": "é"}]}}))]),
        sse([gemini(json!({"finishReason": "STOP"}))]),
        sse([json!({"error": {"code": 503, "status": "UNAVAILABLE"}})]),
    ];
    vec![
        (
            "text/event-stream",
            [
                sse([chat(json!({"role": "assistant"}), Value::Null)]) + ": keep-alive\n\n",
                sse([chat(
                    json!({"reasoning_content": "é", "content": "a"}),
                    Value::Null,
                )]),
                sse([
                    chat(json!({}), json!("stop")),
                    json!({"choices": [], "usage": usage}),
                ]) + "data: [DONE]\n\n",
                sse([overload()]),
            ],
        ),
        (
            "text/event-stream",
            [
                sse([
                    typed("response.created"),
                    typed("response.output_item.added"),
                ]),
                sse([typed("response.function_call_arguments.delta")]),
                sse([json!({"type": "response.completed", "response": completed})]),
                sse([
                    json!({"type": "response.failed", "response": {"error": {"code": "server_is_overloaded"}}}),
                ]),
            ],
        ),
        (
            "text/event-stream; charset=utf-8",
            [
                sse([
                    json!({"type": "message_start", "message": {"usage": {"input_tokens": 3}}}),
                    typed("ping"),
                ]),
                sse([
                    json!({"type": "content_block_start", "content_block": {"type": "tool_use"}}),
                ]),
                sse([
                    json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 2}}),
                    typed("message_stop"),
                ]),
                format!("event: error\n{}", sse([overload()])),
            ],
        ),
        (
            "text/event-stream",
            gemini_parts.map(|part| part.replace('\n', "\r\n")),
        ),
        (
            "application/x-ndjson",
            [
                json!({"message": {"content": ""}, "done": false}),
                json!({"message": {"content": "é"}, "done": false}),
                json!({"message": {}, "done": true, "prompt_eval_count": 3, "eval_count": 2}),
                json!({"error": "server busy"}),
            ]
            .map(|line| format!("{line}\n")),
        ),
    ]
}

#[tokio::test(start_paused = true)]
async fn every_format_gives_the_same_bytes_and_verdict_however_it_is_split() {
    let mut random = fastrand::Rng::with_seed(4);
    for (media_type, [preamble, content, end, error]) in formats() {
        let cases = [
            ([&*preamble, &content, &end].concat(), true, None),
            (
                [&*preamble, &content, &error].concat(),
                true,
                Some(Kind::Overloaded),
            ),
            ([&*preamble, &content].concat(), true, Some(Kind::Network)),
            (
                [&*preamble, &content, &end[..9]].concat(),
                true,
                Some(Kind::Network),
            ),
            ([&*preamble, &error].concat(), false, Some(Kind::Overloaded)),
        ];
        for ((stream, commits, kind), longest) in cases
            .iter()
            .flat_map(|case| (0..60).map(move |it| (case, 1 + it * it)))
        {
            let (mut answer, mut rest) = (
                Answer::events().header("content-type", media_type),
                stream.as_bytes(),
            );
            while !rest.is_empty() {
                let chunk = rest
                    .split_off(..random.usize(1..=longest).min(rest.len()))
                    .unwrap();
                answer = answer.chunk(Duration::ZERO, chunk.to_vec());
            }
            match send(
                &ClassifyLayer::default().layer(primary([answer])),
                stream_request(),
            )
            .await
            {
                Ok(mut response) => {
                    let (bytes, failure) = drain(response.body_mut()).await;
                    assert_eq!(
                        (true, failure.map(|it| it.kind())),
                        (*commits, *kind),
                        "{stream}"
                    );
                    // Neither an error event nor half an event is passed on.
                    assert_eq!(
                        bytes,
                        if kind.is_some() {
                            [&*preamble, &content].concat()
                        } else {
                            stream.clone()
                        }
                    );
                    assert_eq!(
                        response.usage(),
                        kind.is_none().then_some(Usage::new(3, 2)),
                        "{stream}"
                    );
                }
                Err(failure) => {
                    assert_eq!((false, Some(failure.kind())), (*commits, *kind), "{stream}")
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_typed_stream_commits_at_its_first_content_too() {
    let sdk = service_fn(|request: ModelRequest<()>| async move {
        let items: &[Result<&str, &str>] = match request.target().model() {
            "a" => &[Ok("open"), Err("connection reset")],
            "b" => &[Ok("open"), Ok("text"), Ok("end")],
            _ => &[Ok("text")],
        };
        Ok::<_, BoxError>(futures_util::stream::iter(items.iter().copied()))
    });
    let layer = ClassifyLayer::typed_stream(|item: &&str| match *item {
        "open" => Item::Other,
        "end" => Item::End(Some(Usage::new(1, 2))),
        _ => Item::Content,
    });
    for (backup, expected) in [
        ("b", vec![Ok("open"), Ok("text"), Ok("end")]),
        ("c", vec![Ok("text"), Err(Kind::Network)]),
    ] {
        let client =
            FallbackLayer::new(Route::new(["a", backup].map(target))).layer(layer.layer(sdk));
        let items = client
            .oneshot(ModelRequest::new(Target::route("chat"), ()))
            .await
            .unwrap()
            .into_inner();
        assert_eq!(
            items
                .map(|item| item.map_err(|error| error.kind()))
                .collect::<Vec<_>>()
                .await,
            expected
        );
    }
}
