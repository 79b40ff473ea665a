//! A stream that breaks goes on where it stopped.

mod cuts;
mod model;
mod shape;

use llm_tower::classify::{Delivery, Timeouts};

use self::model::{answer_of, stream_of};
use self::shape::assert_well_formed;
use super::samples::{AnswerContent, binary, frame, frames, read_stream};
use super::*;

fn resumable(route: Route) -> StackLayer {
    StackLayer::new(route).classify(|layer| layer.delivery(Delivery::Resumable))
}

fn broken(text: &str) -> Answer {
    Answer::partial_stream([text]).then_reset()
}

/// The text that the caller gets, the error that ends it, and the response.
async fn read(
    client: &ModelClient,
    request: ModelRequest,
) -> (String, Option<ModelError>, ModelResponse) {
    let mut response = send(client, request).await.unwrap();
    let (sse, error) = drain(response.body_mut()).await;
    (streamed_text(&sse), error, response)
}

#[tokio::test(start_paused = true)]
async fn a_continuation_is_an_attempt_that_asks_for_what_is_left() {
    let first = "word ".repeat(80);
    let provider = primary([broken(&first), Answer::stream(["and the end."])]);
    let client = resumable(route("ab")).layer(provider.clone());
    let (text, error, response) = read(
        &client,
        request_to("a", json!({"stream": true, "max_tokens": 500})),
    )
    .await;
    assert_eq!(
        (text, error.is_none()),
        (format!("{first}and the end."), true)
    );

    let sent = sent_json(&provider, "a");
    assert_eq!(
        sent["messages"][1],
        json!({"role": "assistant", "content": first})
    );
    assert_eq!(sent["messages"][2]["role"], "user");
    assert!(
        (350..500).contains(&sent["max_tokens"].as_u64().unwrap()),
        "{sent}"
    );
    let attempts: Vec<_> = response
        .attempts()
        .iter()
        .map(|it| (it.kind, it.action.clone()))
        .collect();
    assert_eq!(attempts, [(Kind::Network, Action::Continued)]);
    assert!(response.usage().unwrap().input > 10 && response.usage().unwrap().output > 5);
    assert_eq!((provider.calls("b"), provider.open_calls()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_backup_goes_on_only_when_the_first_target_cannot() {
    for (second, calls) in [(broken("two "), 2), (status(401), 2)] {
        let provider = primary([broken("One, "), second]).script("b", [Answer::stream(["three."])]);
        let (text, error, response) = read(
            &resumable(route("ab")).layer(provider.clone()),
            stream_request(),
        )
        .await;
        assert!(
            text.starts_with("One, ") && text.ends_with(" three.") && error.is_none(),
            "{text}"
        );
        assert_eq!(
            (provider.calls("a"), response.target().model()),
            (calls, "b")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_continuation_waits_for_the_rate_limit() {
    let provider = primary([broken("One, "), Answer::stream(["two."])]);
    let limits = Limits::default().requests(Rate::per_minute(1));
    let client = resumable(route("a"))
        .limiter(|_| RateLimitLayer::new(limits))
        .layer(provider.clone());
    let began = Instant::now();
    assert_eq!(read(&client, stream_request()).await.0, "One, two.");
    assert!(arrivals(&provider, "a", began)[1] >= 59_000);
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_a_break_after_30_s_or_the_users_idle() {
    for (timeouts, wait) in [
        (Timeouts::default(), 30),
        (Timeouts::default().idle(secs(90)), 90),
    ] {
        let provider = primary([
            Answer::partial_stream(["One, "]).then_hang(),
            Answer::stream(["two."]),
        ]);
        let client = resumable(route("a"))
            .classify(|layer| layer.timeouts(timeouts))
            .layer(provider.clone());
        let began = Instant::now();
        assert_eq!(read(&client, stream_request()).await.0, "One, two.");
        assert_eq!(
            (began.elapsed().as_secs(), provider.open_calls()),
            (wait, 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_in_reasoning_is_no_stall() {
    let thought = json!({"choices": [{"delta": {"reasoning_content": "Hm."}}]});
    let provider = primary([Answer::events()
        .event(thought)
        .token(secs(120), "Yes.")
        .finish()]);
    assert_eq!(
        read(
            &resumable(route("a")).layer(provider.clone()),
            stream_request()
        )
        .await
        .0,
        "Yes."
    );
    assert_eq!(provider.calls("a"), 1);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_continued_safely_gets_the_error() {
    let json = json!({"stream": true, "response_format": {"type": "json_object"}});
    for (request, calls) in [
        (stream_request().acting(true), 1),
        (request_to("a", json!({"stream": true, "n": 2})), 1),
        (stream_request().with_max_attempts(1), 1),
        (request_to("a", json), 2),
    ] {
        let provider = primary([
            broken(r#"{"city": "Os"#),
            Answer::stream(["Sorry, where was I?"]),
        ]);
        let (_, error, _) = read(&resumable(route("a")).layer(provider.clone()), request).await;
        assert_eq!((error.is_some(), provider.calls("a")), (true, calls));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_always_breaks_ends_in_an_error() {
    let provider = ScriptedProvider::default()
        .respond("a", |received| broken(&format!("{} ", received.number)));
    let (_, error, _) = read(
        &resumable(route("a")).layer(provider.clone()),
        stream_request(),
    )
    .await;
    assert!(
        error.is_some() && provider.calls("a") <= 12,
        "{}",
        provider.calls("a")
    );
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_leaves_ends_the_continuation() {
    let provider = primary([broken("One, "), Answer::partial_stream(["two"]).then_hang()]);
    let mut response = send(
        &resumable(route("a")).layer(provider.clone()),
        stream_request(),
    )
    .await
    .unwrap();
    assert!(
        timeout(secs(10), response.body_mut().bytes())
            .await
            .is_err()
    );
    drop(response);
    sleep(secs(600)).await;
    assert_eq!((provider.calls("a"), provider.open_calls()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn servers_that_take_a_prefill_get_one() {
    for (preset, pointer) in [
        ("llamacpp", "/stream"),
        ("vllm", "/continue_final_message"),
        ("mistral", "/messages/1/prefix"),
    ] {
        let server = Provider::preset(preset, Some("https://acme.example/v1")).unwrap();
        let provider = primary([broken("Go, go"), Answer::stream([" go."])]);
        let client = resumable(Route::new([server.model("a")])).layer(provider.clone());
        assert_eq!(
            read(&client, streamed_question(OPENAI)).await.0,
            "Go, go go."
        );
        let sent = sent_json(&provider, "a");
        assert_eq!(
            sent["messages"].as_array().unwrap().last().unwrap()["content"],
            "Go, go"
        );
        assert_eq!(sent.pointer(pointer), Some(&json!(true)), "{sent}");
    }
}

#[tokio::test(start_paused = true)]
async fn reasoning_that_was_cut_has_no_signature_and_is_left_out_of_the_next_turn() {
    let content = AnswerContent {
        reasoning: "A long thought, which takes many events.".into(),
        text: "Yes.".into(),
        calls: Vec::new(),
    };
    let whole = stream_of(ANTHROPIC, &content, &mut fastrand::Rng::with_seed(0));
    let provider = primary([
        answer_of(ANTHROPIC, whole[..4].to_vec()),
        answer_of(ANTHROPIC, whole),
        saying(ANTHROPIC, "Fine."),
    ]);
    let client = resumable(Route::new([Provider::preset("anthropic", None)
        .unwrap()
        .model("a")]))
    .layer(provider.clone());
    let mut response = send(&client, streamed_question(ANTHROPIC)).await.unwrap();
    let events = events(&drain(response.body_mut()).await.0);
    let signed = events
        .iter()
        .filter(|event| event["delta"]["signature"].is_string());
    assert_eq!(signed.map(|event| &event["index"]).collect::<Vec<_>>(), [1]);
    assert_eq!(
        sent_json(&provider, "a")["messages"]
            .as_array()
            .unwrap()
            .len(),
        1
    );

    let thinking =
        |signature: &str| json!({"type": "thinking", "thinking": "A long", "signature": signature});
    let answer =
        json!({"role": "assistant", "content": [thinking(""), thinking("signed"), text("Yes.")]});
    let turns =
        json!([{"role": "user", "content": "Hi"}, answer, {"role": "user", "content": "More"}]);
    answer_json(&client, ANTHROPIC, json!({"messages": turns})).await;
    assert_eq!(
        sent_json(&provider, "a")["messages"][1]["content"],
        json!([thinking("signed"), text("Yes.")])
    );
}

#[tokio::test(start_paused = true)]
async fn bedrock_gets_no_unsigned_reasoning_once_it_has_refused_some() {
    let refusal = json!({"message": "The model returned the following errors: messages.1.content.0.thinking.signature: Field required"});
    let provider = primary([
        Answer::raw(400, refusal.to_string()),
        saying(BEDROCK, "Fine."),
    ]);
    let unsigned = json!({"reasoningContent": {"reasoningText": {"text": "A long"}}});
    let signed = json!({"reasoningContent": {"reasoningText": {"text": "A thought", "signature": "signed"}}});
    let asking = json!({"role": "user", "content": [{"text": "Hi"}]});
    let turns = json!([asking, {"role": "assistant", "content": [unsigned, signed, {"text": "Yes."}]}, asking]);
    answer_json(
        &only(&speaking(BEDROCK), &provider),
        BEDROCK,
        json!({"messages": turns}),
    )
    .await;
    assert_eq!(
        sent_json(&provider, "a")["messages"][1]["content"],
        json!([signed, {"text": "Yes."}])
    );
}

#[tokio::test(start_paused = true)]
async fn a_continued_response_can_be_the_previous_one() {
    let saying = |text: &str| {
        let content = AnswerContent {
            text: text.into(),
            ..AnswerContent::default()
        };
        stream_of(
            RESPONSES,
            &content,
            &mut fastrand::Rng::with_seed(text.len() as u64),
        )
    };
    let first = saying("One, ");
    let cut = first[..first.len() - 4].to_vec();
    let provider = primary([
        answer_of(RESPONSES, cut),
        answer_of(RESPONSES, saying("two, three.")),
        super::saying(RESPONSES, "Four."),
    ]);
    let client = resumable(Route::new([
        speaking(RESPONSES).model("a"),
        speaking(OPENAI).model("b"),
    ]))
    .layer(provider.clone());
    let mut response = send(&client, streamed_question(RESPONSES)).await.unwrap();
    let events = events(&drain(response.body_mut()).await.0);
    answer_json(
        &client,
        RESPONSES,
        json!({"input": "More", "previous_response_id": events[0]["response"]["id"]}),
    )
    .await;
    let sent = sent_json(&provider, "a");
    assert!(
        sent["previous_response_id"].is_null() && sent.to_string().contains("One, two, three."),
        "{sent}"
    );
}

#[cfg(feature = "validate")]
fn calling_with(arguments: &str) -> Answer {
    let call = json!({"index": 0, "id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}});
    Answer::partial_stream(["Let me see."])
        .event(json!({"choices": [{"delta": {"tool_calls": [call]}}]}))
        .finish()
}

#[cfg(feature = "validate")]
#[tokio::test(start_paused = true)]
async fn a_call_is_checked_before_it_goes_out() {
    let schema =
        json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
    let fields = json!({"stream": true, "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}]});
    for wrong in [r#"{"n": "#, r#"{"n": "one"}"#] {
        let provider = primary([calling_with(wrong), calling_with(r#"{"n": 1}"#)]);
        let client = resumable(route("a"))
            .validate(validate::ValidateLayer::default())
            .layer(provider.clone());
        let mut response = send(&client, request_to("a", fields.clone()))
            .await
            .unwrap();
        let got = read_stream(OPENAI, &response.body_mut().bytes().await.unwrap());
        assert_eq!(
            (&*got.text, got.calls),
            ("Let me see.", vec![("f".to_owned(), json!({"n": 1}))])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn text_passes_at_once_and_a_call_only_when_the_answer_is_whole() {
    let call = json!({"index": 0, "id": "c", "function": {"name": "f", "arguments": "{}"}});
    let answer = Answer::partial_stream(["Let me see."])
        .event(json!({"choices": [{"delta": {"tool_calls": [call]}}]}));
    let client = resumable(route("a")).layer(primary([answer.token(secs(5), "").finish()]));
    let began = Instant::now();
    let mut response = send(&client, stream_request()).await.unwrap();
    while let Some(chunk) = response.body_mut().next().await {
        let chunk = String::from_utf8(chunk.unwrap().into()).unwrap();
        assert!(!chunk.contains("Let me") || began.elapsed() == Duration::ZERO);
        assert!(!chunk.contains("tool_calls") || began.elapsed() == secs(5));
    }
    assert_eq!(began.elapsed(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_stack_of_ones_own_is_told_if_it_lacks_the_layer() {
    let classify = ClassifyLayer::default().delivery(Delivery::Resumable);
    let error = send(&classify.layer(primary([broken("One")])), stream_request())
        .await
        .unwrap_err();
    assert!(error.to_string().contains("ResumeLayer"), "{error}");
}
