use super::samples::{AnswerContent, read_whole};
use super::*;

#[tokio::test]
async fn whole_answers_translate_both_ways() {
    let anthropic = json!({
        "type": "message", "id": "id1", "role": "assistant", "model": "m", "stop_reason": "tool_use", "stop_sequence": null,
        "content": [text("Looking."), {"type": "tool_use", "id": "c1", "name": "find", "input": {"city": "Oslo"}}],
        "usage": {"input_tokens": 6, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 0, "output_tokens": 5},
    });
    let openai = answered(OPENAI, false, Answer::raw(200, anthropic.to_string())).await;
    let parsed: Value = serde_json::from_str(&openai).unwrap();
    let call = json!({"type": "function", "id": "c1", "function": {"name": "find", "arguments": "{\"city\":\"Oslo\"}"}});
    let message = json!({"role": "assistant", "content": "Looking.", "tool_calls": [call]});
    assert_eq!(
        parsed["choices"],
        json!([{"index": 0, "message": message, "finish_reason": "tool_calls"}])
    );
    assert_eq!(
        [
            &parsed["usage"]["prompt_tokens"],
            &parsed["usage"]["total_tokens"]
        ],
        [10, 15]
    );
    assert_eq!(
        serde_json::from_str::<Value>(&answered(ANTHROPIC, false, Answer::raw(200, openai)).await)
            .unwrap(),
        anthropic
    );
}

#[tokio::test(start_paused = true)]
async fn errors_come_in_a_shape_that_the_caller_reads() {
    let provider = primary([Answer::raw(400, "prompt is too long")]).script("b", [status(401)]);
    let mut response = ask(OPENAI, json!({}), &provider)
        .await
        .unwrap_err()
        .to_http();
    let body = body_json(&mut response).await;
    assert_eq!(
        (response.status().as_u16(), &body["error"]["code"]),
        (400, &json!("context_length_exceeded"))
    );

    let mut broken = ask(
        ANTHROPIC,
        json!({"stream": true}),
        &primary([Answer::partial_stream(["ab"])]),
    )
    .await
    .unwrap();
    let (events, error) = drain(broken.body_mut()).await;
    assert!(
        streamed_text(&events) == "ab"
            && !events.contains("message_stop")
            && error.unwrap().kind() == Kind::Network
    );
}

#[tokio::test]
async fn tool_calls_stay_apart_whatever_a_server_does_with_their_indexes() {
    let piece = |index: Option<u8>, id: &str, name: &str, arguments: Value| json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
    let [p, q] = [json!("{\"p\":1}"), json!("{\"q\":2}")];
    let cases = [
        vec![
            piece(Some(0), "1", "read", p.clone()),
            piece(Some(0), "2", "write", q.clone()),
        ],
        vec![
            piece(Some(0), "", "read", p.clone()),
            piece(Some(0), "", "write", q.clone()),
        ],
        vec![
            piece(Some(0), "1", "read", json!({"p": 1})),
            piece(Some(1), "2", "write", json!({"q": 2})),
        ],
        vec![
            piece(None, "1", "read", json!("")),
            piece(None, "", "", p),
            piece(None, "2", "write", q),
        ],
    ];
    for pieces in cases {
        let chunk = |answer: Answer, piece: &Value| {
            answer.event(json!({"choices": [{"delta": {"tool_calls": [piece]}}]}))
        };
        let events = events(
            &answered(
                ANTHROPIC,
                true,
                pieces.iter().fold(Answer::events(), chunk).finish(),
            )
            .await,
        );
        let parts = events.iter().filter_map(|it| {
            it["content_block"]["name"]
                .as_str()
                .or(it["delta"]["partial_json"].as_str())
        });
        assert_eq!(
            parts.collect::<Vec<_>>(),
            ["read", "{\"p\":1}", "write", "{\"q\":2}"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn arguments_that_cannot_be_translated_are_sampled_again() {
    let call = json!({"function": {"name": "read", "arguments": "{oops"}});
    let garbled = Answer::raw(
        200,
        json!({"choices": [{"message": {"tool_calls": [call]}}]}).to_string(),
    );
    let response = ask(ANTHROPIC, json!({}), &primary([garbled, ok()]))
        .await
        .unwrap();
    assert_eq!(
        (response.target().model(), response.attempts()[0].kind),
        ("a", Kind::ToolCall)
    );
}

fn chat_stream(deltas: &[&str]) -> Answer {
    let event =
        |answer: Answer, delta| answer.event(format!(r#"{{"choices": [{{"delta": {delta}}}]}}"#));
    deltas.iter().fold(Answer::events(), event).finish()
}

async fn said(answer: Answer) -> Result<AnswerContent, ModelError> {
    let whole = answered_by(
        OPENAI,
        ANTHROPIC,
        json!({"thinking": {"type": "adaptive"}}),
        answer,
    )
    .await?;
    Ok(read_whole(ANTHROPIC, &whole))
}

#[tokio::test]
async fn half_an_emoji_costs_no_other_text() {
    let split = chat_stream(&[
        r#"{"content": "Pay \ud83d"}"#,
        r#"{"content": "\ude00 Bob, not"}"#,
        r#"{"content": " Eve"}"#,
    ]);
    assert_eq!(
        streamed_text(&answered(ANTHROPIC, true, split).await),
        "Pay 😀 Bob, not Eve"
    );

    let lone = r#"{"choices": [{"message": {"content": "a \ude00 \\ud83d", "tool_calls": [{"function": {"name": "f", "arguments": "{\"k\": \"b \ud83d\"}"}}]}}]}"#;
    let said = said(Answer::raw(200, lone)).await.unwrap();
    assert_eq!(
        (&*said.text, &said.calls[0].1),
        ("a \u{fffd} \\ud83d", &json!({"k": "b \u{fffd}"}))
    );
}

#[tokio::test]
async fn an_event_is_read_or_is_an_error() {
    let with = |middle| chat_stream(&[r#"{"content": "Do"}"#, middle, r#"{"content": " delete"}"#]);
    let infinite = with(r#"{"content": " NOT"}, "logprobs": [-Infinity]"#);
    assert_eq!(said(infinite).await.unwrap().text, "Do NOT delete");
    for unreadable in [
        r#"{"content": " NOT",,}"#,
        r#"{"content": 7}"#,
        r#"{"images": [{"url": "x"}]}"#,
    ] {
        assert_eq!(
            said(with(unreadable)).await.unwrap_err().kind(),
            Kind::ServerError
        );
    }
}

#[tokio::test]
async fn a_call_is_one_call_in_whatever_pieces_it_comes() {
    let piece = |id: &str, name: &str, arguments: &str| {
        json!({"tool_calls": [{"index": 0, "id": id, "function": {"name": name, "arguments": arguments}}]}).to_string()
    };
    let [head, tail] = [r#"{"code": "if a {}"#, r#"{ b }"}"#];
    for pieces in [
        [
            piece("1", "run", head),
            piece("1", "run", tail),
            piece("1", "run", ""),
        ],
        [
            piece("1", "run", ""),
            piece("2", "run", head),
            piece("3", "run", tail),
        ],
        [
            piece("", "", head),
            piece("", "", tail),
            piece("1", "run", ""),
        ],
        [
            piece("1", "r", ""),
            piece("", "un", head),
            piece("", "", tail),
        ],
    ] {
        let said = said(chat_stream(&pieces.each_ref().map(String::as_str)))
            .await
            .unwrap();
        assert_eq!(
            said.calls,
            [("run".to_owned(), json!({"code": "if a {}{ b }"}))]
        );
    }
}

#[tokio::test]
async fn only_a_real_refusal_is_one() {
    for (delta, reason) in [
        (r#"{"content": "Yes", "refusal": ""}"#, "end_turn"),
        (r#"{"refusal": "No."}"#, "refusal"),
    ] {
        let events = events(&answered(ANTHROPIC, true, chat_stream(&[delta])).await);
        assert_eq!(events[events.len() - 2]["delta"]["stop_reason"], reason);
    }
}

#[tokio::test]
async fn mistrals_and_deepseeks_reasoning_is_carried() {
    for reasoning in [
        r#"{"reasoning_content": "Hm."}"#,
        r#"{"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]}"#,
    ] {
        let said = said(chat_stream(&[reasoning, r#"{"content": "A"}"#]))
            .await
            .unwrap();
        assert_eq!((&*said.reasoning, &*said.text), ("Hm.", "A"));
    }
}

#[tokio::test]
async fn a_providers_own_tool_call_is_not_the_callers() {
    let searched = json!({"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}});
    let run = json!({"toolUse": {"type": "server_tool_use", "toolUseId": "s", "name": "code", "input": {}}});
    for (format, answer) in [
        (
            ANTHROPIC,
            json!({"type": "message", "content": [searched, text("A")], "stop_reason": "end_turn"}),
        ),
        (
            BEDROCK,
            json!({"output": {"message": {"content": [run, {"text": "A"}]}}, "stopReason": "tool_use"}),
        ),
    ] {
        let whole = answered_by(
            format,
            OPENAI,
            json!({}),
            Answer::raw(200, answer.to_string()),
        )
        .await
        .unwrap();
        let choice = serde_json::from_slice::<Value>(&whole).unwrap()["choices"][0].take();
        assert_eq!(
            (&choice["message"], &choice["finish_reason"]),
            (
                &json!({"role": "assistant", "content": "A"}),
                &json!("stop")
            )
        );
    }
}

#[tokio::test]
async fn a_tool_that_was_renamed_comes_back_under_its_own_name() {
    let provider = ScriptedProvider::default().respond("a", |received| {
        let body: Value = serde_json::from_slice(received.request.body()).unwrap();
        let name = &body["tools"][0]["function"]["name"];
        assert!(!name.as_str().unwrap().contains('.'));
        Answer::raw(
            200,
            json!({"choices": [{"message": {"tool_calls": [{"function": {"name": name}}]}}]})
                .to_string(),
        )
    });
    let body = json!({"tools": [{"functionDeclarations": [{"name": "maps.find"}]}]});
    let whole = ask_across(GEMINI, OPENAI, body, &provider)
        .await
        .unwrap()
        .body_mut()
        .bytes()
        .await
        .unwrap();
    assert_eq!(
        read_whole(GEMINI, &whole).calls,
        [("maps.find".to_owned(), json!({}))]
    );
}

#[tokio::test]
async fn a_call_that_the_cap_cut_short_is_left_out_and_the_reason_says_so() {
    let call = json!({"function": {"name": "f", "arguments": "{\"a\": \"b"}});
    let answer = json!({"choices": [{"message": {"content": "A", "tool_calls": [call]}, "finish_reason": "length"}]});
    let whole: Value = answered(ANTHROPIC, false, Answer::raw(200, answer.to_string()))
        .await
        .parse()
        .unwrap();
    assert_eq!(
        (&whole["content"], &whole["stop_reason"]),
        (&json!([text("A")]), &json!("max_tokens"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_caller_hears_that_a_stream_is_alive_while_hidden_reasoning_comes() {
    let thought = r#"data: {"choices": [{"delta": {"reasoning": "Hm."}}]}"#.to_owned() + "\n\n";
    let slow = (0..20).fold(Answer::events(), |answer, _| {
        answer.chunk(secs(1), thought.clone())
    });
    let sse = answered(ANTHROPIC, true, slow.token(ms(1), "A").finish()).await;
    assert!(
        sse.matches("event: ping").count() == 3 && !sse.contains("Hm."),
        "{sse}"
    );
}

#[tokio::test]
async fn geminis_and_bedrocks_clients_get_errors_in_their_own_shapes() {
    let mut gemini = answered_by(OPENAI, GEMINI, json!({}), status(429))
        .await
        .unwrap_err()
        .to_http();
    assert_eq!(
        body_json(&mut gemini).await,
        json!({"error": {"code": 429, "message": "No.", "status": "RESOURCE_EXHAUSTED"}})
    );
    let bedrock = answered_by(OPENAI, BEDROCK, json!({}), status(429))
        .await
        .unwrap_err()
        .to_http();
    assert_eq!(bedrock.headers()["x-amzn-errortype"], "ThrottlingException");
    let own = ModelError::new(Kind::Overloaded, "Busy.").to_http_for(BEDROCK);
    assert_eq!(
        own.headers()["x-amzn-errortype"],
        "ServiceUnavailableException"
    );
}

#[tokio::test]
async fn a_repeated_call_is_one_call_and_white_space_before_it_is_no_block() {
    let call = r#"{"tool_calls": [{"index": 0, "id": "c", "function": {"name": "run", "arguments": "{}"}}]}"#;
    let stream = chat_stream(&[r#"{"content": "\n\n"}"#, call, call]);
    let whole = answered_by(OPENAI, ANTHROPIC, json!({}), stream)
        .await
        .unwrap();
    let whole: Value = serde_json::from_slice(&whole).unwrap();
    assert_eq!(
        whole["content"],
        json!([{"type": "tool_use", "id": "c", "name": "run", "input": {}}])
    );

    let indented = chat_stream(&[r#"{"content": "  "}"#, r#"{"content": "a"}"#]);
    assert_eq!(said(indented).await.unwrap().text, "  a");
}

#[tokio::test]
async fn calls_of_responses_arrive_with_no_index_or_only_in_the_summary() {
    let call = |name: &str| json!({"type": "function_call", "call_id": name, "name": name, "arguments": "{}"});
    let done = |name| json!({"type": "response.output_item.done", "item": call(name)});
    let words = json!({"type": "response.output_text.delta", "output_index": 0, "delta": "On it."});
    let end = json!({"type": "response.completed", "response": {"status": "completed", "output": [call("a"), call("b")]}});
    for events in [vec![done("a"), done("b"), end.clone()], vec![words, end]] {
        let stream = events.into_iter().fold(Answer::events(), Answer::event);
        let whole = answered_by(RESPONSES, OPENAI, json!({}), stream)
            .await
            .unwrap();
        let names: Vec<String> = read_whole(OPENAI, &whole)
            .calls
            .into_iter()
            .map(|call| call.0)
            .collect();
        assert_eq!(names, ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_stopped_early_for_any_reason_is_not_called_whole() {
    let gemini =
        json!({"candidates": [{"content": {"parts": [{"text": "A"}]}, "finishReason": "OTHER"}]});
    let anthropic = json!({"type": "message", "content": [text("A")], "stop_reason": "pause_turn"});
    let vllm = json!({"choices": [{"message": {"content": "A"}, "finish_reason": "repetition"}]});
    let bytes = answered_by(
        OPENAI,
        ANTHROPIC,
        json!({}),
        Answer::raw(200, vllm.to_string()),
    )
    .await;
    let translated: Value = serde_json::from_slice(&bytes.unwrap()).unwrap();
    assert_eq!(translated["stop_reason"], "max_tokens");
    for (format, answer) in [(GEMINI, gemini), (ANTHROPIC, anthropic)] {
        let answer = Answer::raw(200, answer.to_string());
        let bytes = answered_by(format, OPENAI, json!({}), answer)
            .await
            .unwrap();
        let translated: Value = serde_json::from_slice(&bytes).unwrap();
        assert_eq!(translated["choices"][0]["finish_reason"], "length");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_in_an_answer_that_stopped_early_is_run_only_if_it_is_whole() {
    let stopped_after = |arguments: &str| {
        let call = json!({"index": 0, "id": "call_1", "function": {"name": "delete", "arguments": arguments}});
        let choice = json!({"delta": {"tool_calls": [call]}, "finish_reason": "other"});
        Answer::events()
            .event(json!({"choices": [choice]}))
            .event("[DONE]")
    };
    for format in [RESPONSES, ANTHROPIC, GEMINI, BEDROCK] {
        let cut = answered_by(OPENAI, format, json!({}), stopped_after("")).await;
        assert_eq!(cut.unwrap_err().kind(), Kind::ToolCall, "{format}");

        let whole = answered_by(OPENAI, format, json!({}), stopped_after(r#"{"a":1}"#)).await;
        let text = String::from_utf8(whole.unwrap()).unwrap().to_lowercase();
        assert!(text.contains("delete"), "{text}");
        assert!(
            !text.contains("max_tokens") && !text.contains(r#":"incomplete""#),
            "{text}"
        );
    }
}
