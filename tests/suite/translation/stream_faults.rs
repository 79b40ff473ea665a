//! Streams that go wrong in ways that callers must hear of, or must not.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use llm_tower::adapter::Responder;
use llm_tower::classify::Delivery;

use super::samples::frames;
use super::*;

/// What a server's caller gets in this format when a Chat stream breaks.
async fn served_after_a_break(format: &str) -> String {
    let client = only(
        &speaking(OPENAI),
        &primary([Answer::partial_stream(["Half"]).then_reset()]),
    );
    let response = send(&client, streamed_question(format)).await.unwrap();
    drain(response.into_http().body_mut()).await.0
}

#[tokio::test(start_paused = true)]
async fn a_break_is_told_in_the_way_that_each_formats_clients_heed() {
    let gemini = served_after_a_break(GEMINI).await;
    let (before, bare) = gemini.trim_end().rsplit_once('\n').unwrap();
    let bare: Value = bare.parse().unwrap();
    assert!(bare["error"]["code"].is_number());
    assert_eq!(events(before).last(), Some(&bare));

    let messages = events(&served_after_a_break(ANTHROPIC).await);
    assert_eq!(
        messages.last().unwrap()["error"]["type"],
        "overloaded_error"
    );

    let responses = events(&served_after_a_break(RESPONSES).await);
    let last = responses.last().unwrap();
    assert_eq!(
        (&last["type"], &last["response"]["status"]),
        (&json!("response.failed"), &json!("failed"))
    );
    assert_eq!(last["response"]["id"], responses[0]["response"]["id"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_is_never_quiet_for_more_than_15_s_and_its_retries_stay_unseen() {
    for format in FORMATS {
        let pings = (0..7).fold(Answer::events(), |answer, _| {
            answer.chunk(secs(10), ": ping\n\n")
        });
        let late = pings
            .clone()
            .token(ms(1), "Hel")
            .token(secs(100), "lo")
            .finish();
        let client = only(&speaking(OPENAI), &primary([pings.then_reset(), late]));
        let request = streamed_question(format);
        let responding = Responder::new(&request).respond(client.oneshot(request));
        let mut response = timeout(secs(16), responding).await.unwrap();
        let mut bytes = Vec::new();
        while let Some(chunk) = timeout(secs(16), response.body_mut().next()).await.unwrap() {
            bytes.extend(chunk.unwrap());
        }
        assert_eq!(
            (
                response.status().as_u16(),
                &*samples::read_stream(format, &bytes).text
            ),
            (200, "Hello")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_has_its_status_if_it_comes_soon_and_is_an_event_if_it_comes_late() {
    for (delay, code) in [(1, 401), (20, 200)] {
        for format in [OPENAI, BEDROCK] {
            let client = only(
                &speaking(OPENAI),
                &primary([Answer::error(401, "Wrong key").after(secs(delay))]),
            );
            let request = streamed_question(format);
            let mut response = Responder::new(&request)
                .respond(client.oneshot(request))
                .await;
            let bytes = response.body_mut().bytes().await.unwrap();
            let told = match (format, code) {
                (BEDROCK, 200) => frames(&bytes).last().unwrap().to_string(),
                _ => String::from_utf8(bytes.into()).unwrap(),
            };
            assert_eq!(
                (response.status() == 200, told.contains("Wrong key")),
                (code == 200, true),
                "{told}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn streams_that_stall_send_later_calls_to_the_backup_within_a_minute() {
    for delivery in [Delivery::Live, Delivery::Buffered, Delivery::Resumable] {
        let provider = primary([Answer::partial_stream(["Hel"]).then_hang()])
            .script("b", [Answer::stream(["lo"])]);
        let client = stack("ab")
            .classify(|layer| layer.delivery(delivery))
            .layer(provider.clone());
        for _ in 0..60 {
            let call = client.clone().oneshot(stream_request());
            tokio::spawn(async { drain(call.await.unwrap().body_mut()).await });
            sleep(secs(1)).await;
        }
        let response = timeout(secs(1), send(&client, stream_request())).await;
        assert_eq!(served_by(response.unwrap()), "b", "{delivery:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_in_another_format_than_the_targets_names_the_likely_api() {
    let chunk =
        json!({"choices": [{"index": 0, "delta": {"content": "Hello"}, "finish_reason": "stop"}]});
    let in_chat = Answer::events().event(chunk).event("[DONE]");
    let client = only(&speaking(ANTHROPIC), &primary([in_chat]));
    let error = send(&client, streamed_question(OPENAI)).await.unwrap_err();
    assert!(format!("{error:#}").contains("openai-chat"), "{error:#}");
}

/// The kind of the error that comes with the response or from its body.
async fn failure(request: ModelRequest, answer: Answer, delivery: Delivery) -> Option<Kind> {
    let client = stack("a")
        .classify(|layer| layer.delivery(delivery))
        .layer(primary([answer]));
    let error = match send(&client, request.with_max_attempts(1)).await {
        Ok(mut response) => drain(response.body_mut()).await.1,
        Err(error) => Some(error),
    };
    error.map(|error| error.kind())
}

#[tokio::test(start_paused = true)]
async fn answers_that_only_look_whole_are_errors() {
    let delta = |delta: Value| {
        Answer::events()
            .event(json!({"choices": [{"delta": delta}]}))
            .finish()
            .event("[DONE]")
    };
    let call = json!({"index": 0, "id": "c", "function": {"name": "f", "arguments": r#"{"a": "#}});
    let embedding =
        || ModelRequest::json("/embeddings", &json!({"model": "chat", "input": "Hi"})).unwrap();
    let array = || {
        ModelRequest::json(
            "/models/chat:streamGenerateContent",
            &question(GEMINI, json!({})),
        )
        .unwrap()
    };
    let chunk = json!({"candidates": [{"content": {"parts": [{"text": "a ] b"}]}}]});
    let last = json!({"candidates": [{"finishReason": "STOP"}]});
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(br#"{"error": {"message": "Overloaded", "type": "overloaded_error"}}"#)
        .unwrap();
    let gzipped = Answer::raw(200, gzip.finish().unwrap()).header("content-encoding", "gzip");

    for delivery in [Delivery::Live, Delivery::Buffered, Delivery::Resumable] {
        for (request, answer, kind) in [
            (
                stream_request(),
                delta(json!({"tool_calls": [call]})),
                Some(Kind::ToolCall),
            ),
            (
                stream_request(),
                delta(json!({"reasoning_content": "Hm."})),
                Some(Kind::EmptyResponse),
            ),
            (
                embedding(),
                Answer::raw(200, r#"{"data": [], "usage": {"cost": 0.01}}"#),
                Some(Kind::EmptyResponse),
            ),
            (
                embedding(),
                Answer::raw(200, r#"{"object": "list", "data": [{"embedding": [0.5]}]}"#),
                None,
            ),
            (
                array(),
                Answer::raw(200, format!("[{chunk},")),
                Some(Kind::Network),
            ),
            (array(), Answer::raw(200, format!("[{chunk},{last}]")), None),
            (request(), gzipped.clone(), Some(Kind::Overloaded)),
        ] {
            let case = format!("{delivery:?} {answer:?}");
            assert_eq!(failure(request, answer, delivery).await, kind, "{case}");
        }
    }
}
