//! What else a request keeps on its way to another vendor.

use super::*;

#[tokio::test]
async fn a_request_with_no_cap_has_room_for_a_large_edit_until_a_mend_lowers_it() {
    let refusal = "The maximum tokens you requested exceeds the model limit of 8192. Try again with a maximum tokens value that is lower than 8192.";
    let provider = primary([Answer::error(400, refusal), saying(BEDROCK, "Hello")]);
    answer_json(
        &only(&speaking(BEDROCK), &provider),
        OPENAI,
        question(OPENAI, json!({})),
    )
    .await;
    let caps = provider.received("a").into_iter().map(|received| {
        serde_json::from_slice::<Value>(received.request.body()).unwrap()["inferenceConfig"]["maxTokens"].clone()
    });
    assert_eq!(caps.collect::<Vec<_>>(), [16_000, 8_192]);

    answer_json(
        &only(&speaking(BEDROCK).output_cap(77), &provider),
        OPENAI,
        question(OPENAI, json!({})),
    )
    .await;
    assert_eq!(
        sent_json(&provider, "a")["inferenceConfig"]["maxTokens"],
        77
    );
}

#[tokio::test]
async fn tools_go_to_openai_as_responses_unless_only_chat_can_carry_them() {
    let tools = json!([{"name": "f", "input_schema": {"type": "object"}}]);
    let openai = Provider::preset("openai", None).unwrap();
    let azure = |url| Provider::preset("azure", Some(url)).unwrap();
    for (provider, fields, path) in [
        (openai.clone(), json!({"tools": tools}), RESPONSES),
        (
            azure("https://x.example/openai/v1"),
            json!({"tools": tools}),
            RESPONSES,
        ),
        (openai.clone(), json!({}), OPENAI),
        (
            openai.clone(),
            json!({"tools": tools, "stop_sequences": ["END"]}),
            OPENAI,
        ),
        (openai.api(Api::OpenAiChat), json!({"tools": tools}), OPENAI),
        (
            azure("https://x.example/openai/deployments/a?api-version=1"),
            json!({"tools": tools}),
            OPENAI,
        ),
        (
            Provider::preset("groq", None).unwrap(),
            json!({"tools": tools}),
            OPENAI,
        ),
    ] {
        let answers = primary([saying(path, "Hello")]);
        let answer = answer_json(
            &only(&provider, &answers),
            ANTHROPIC,
            question(ANTHROPIC, fields),
        )
        .await;
        assert_eq!(answer["content"][0]["text"], "Hello");
        assert!(
            answers.received("a")[0]
                .request
                .uri()
                .path()
                .ends_with(path),
            "{provider:?}"
        );
    }
}

#[tokio::test]
async fn a_strict_schema_as_zod_writes_it_stays_strict() {
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "additionalProperties": false, "required": ["unit"],
        "properties": {"unit": {"type": "string", "default": "C", "pattern": "^[CF]$"}},
    });
    let body = question(
        OPENAI,
        json!({
            "tools": [{"type": "function", "function": {"name": "f", "parameters": schema, "strict": true}}],
            "response_format": {"type": "json_schema", "json_schema": {"name": "o", "schema": schema, "strict": true}},
        }),
    );
    let sent = translated_to(OPENAI, RESPONSES, body.clone()).await;
    assert_eq!(
        [
            &sent["tools"][0]["strict"],
            &sent["text"]["format"]["strict"]
        ],
        [true, true]
    );
    let sent = translated_to(OPENAI, ANTHROPIC, body).await;
    assert_eq!(sent["tools"][0]["strict"], true);
    assert_eq!(
        sent["output_config"]["format"]["schema"]["properties"],
        schema["properties"]
    );
}

#[tokio::test]
async fn a_gemini_calls_id_and_signature_come_back_to_it() {
    let part = json!({"functionCall": {"id": "x7k2", "name": "f", "args": {}}, "thoughtSignature": "c2lnbmVk"});
    let answer = json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]});
    let provider = primary([
        Answer::raw(200, answer.to_string()),
        Answer::events().event(&answer),
        saying(GEMINI, "Done"),
    ]);
    let client = only(&speaking(GEMINI), &provider);
    let message =
        answer_json(&client, OPENAI, question(OPENAI, json!({}))).await["choices"][0]["message"]
            .take();

    let mut stream = send(
        &client,
        request_in(OPENAI, question(OPENAI, json!({"stream": true}))),
    )
    .await
    .unwrap();
    let opening =
        &events(&drain(stream.body_mut()).await.0)[1]["choices"][0]["delta"]["tool_calls"][0];
    assert_eq!(
        opening["extra_content"],
        json!({"google": {"thought_signature": "c2lnbmVk"}})
    );

    let messages = json!([{"role": "user", "content": "Hi"}, message, {"role": "tool", "tool_call_id": "x7k2", "content": "OK"}]);
    answer_json(&client, OPENAI, json!({"messages": messages})).await;
    let sent = sent_json(&provider, "a");
    assert_eq!(sent["contents"][1]["parts"][0], part);
    assert_eq!(
        sent["contents"][2]["parts"][0]["functionResponse"]["id"],
        "x7k2"
    );
}

#[tokio::test]
async fn commentary_is_left_out_of_a_structured_answer() {
    let message = |phase: &str, words: &str| {
        json!({"type": "message", "role": "assistant", "phase": phase,
        "content": [{"type": "output_text", "text": words}]})
    };
    let items = [
        message("commentary", "Checking the format."),
        message("final_answer", r#"{"city":"Oslo"}"#),
    ];
    let whole = json!({"id": "r", "status": "completed", "output": items});
    let mut stream = Answer::events();
    for (index, item) in items.iter().enumerate() {
        stream = stream
            .event(json!({"type": "response.output_item.added", "output_index": index, "item": {"type": "message", "phase": item["phase"]}}))
            .event(json!({"type": "response.output_text.delta", "output_index": index, "delta": item["content"][0]["text"]}))
            .event(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
    }
    let stream = stream.event(json!({"type": "response.completed", "response": whole}));
    for answer in [Answer::raw(200, whole.to_string()), stream] {
        let client = only(&speaking(RESPONSES), &primary([answer]));
        let structured = question(OPENAI, json!({"response_format": {"type": "json_object"}}));
        assert_eq!(
            answer_json(&client, OPENAI, structured).await["choices"][0]["message"]["content"],
            r#"{"city":"Oslo"}"#
        );
        let plain = answer_json(&client, OPENAI, question(OPENAI, json!({}))).await;
        assert_eq!(
            plain["choices"][0]["message"]["content"],
            r#"Checking the format.{"city":"Oslo"}"#
        );
    }
}

#[tokio::test]
async fn a_prompt_that_demands_zero_retention_goes_only_where_the_route_trusts() {
    let no_endpoint = Answer::error(
        404,
        "No endpoints found matching your data policy (Zero data retention).",
    );
    let openrouter = Provider::preset("openrouter", None).unwrap();
    for format in [OPENAI, RESPONSES, ANTHROPIC] {
        for backup in FORMATS {
            let provider = primary([no_endpoint.clone()]).script("b", [saying(backup, "Hello")]);
            let route = Route::new([openrouter.model("a"), speaking(backup).model("b")]);
            let request =
                |rules: Value| request_in(format, question(format, json!({"provider": rules})));

            let client = StackLayer::new(route.clone()).layer(provider.clone());
            for rules in [
                json!({"zdr": true}),
                json!({"data_collection": "deny"}),
                json!({"only": ["azure"]}),
            ] {
                assert!(send(&client, request(rules)).await.is_err());
            }
            assert_eq!(provider.calls("b"), 0);
            assert_eq!(
                sent_json(&provider, "a")["provider"]
                    .as_object()
                    .unwrap()
                    .len(),
                1
            );
            assert_eq!(
                served_by(send(&client, request(json!({"sort": "price"}))).await),
                "b"
            );

            let trusting = route.equivalent([openrouter.target("a"), speaking(backup).target("b")]);
            assert_eq!(
                served_by(
                    send(
                        &StackLayer::new(trusting).layer(provider),
                        request(json!({"zdr": true}))
                    )
                    .await
                ),
                "b"
            );
        }
    }
}

#[tokio::test]
async fn upper_case_types_in_a_json_schema_are_lowered() {
    let schema = json!({"type": "OBJECT", "properties": {"type": {"type": ["STRING", "NULL"], "enum": ["OBJECT"]}}});
    let body = question(
        GEMINI,
        json!({"generationConfig": {"responseJsonSchema": schema}}),
    );
    let sent = translated_to(GEMINI, OPENAI, body).await;
    let lowered = json!({"type": "object", "properties": {"type": {"type": ["string", "null"], "enum": ["OBJECT"]}}});
    assert_eq!(sent["response_format"]["json_schema"]["schema"], lowered);
}

#[tokio::test]
async fn a_backend_that_gives_every_call_one_id_still_yields_distinct_ones() {
    let client = only(
        &speaking(OPENAI),
        &primary([calling("call_1", "f", json!({}))]),
    );
    let mut messages = vec![json!({"role": "user", "content": "Go"})];
    let mut ids = std::collections::HashSet::new();
    for _ in 0..3 {
        let content =
            answer_json(&client, ANTHROPIC, json!({"messages": messages})).await["content"].take();
        assert!(ids.insert(content[0]["id"].to_string()), "{content}");
        messages.push(json!({"role": "assistant", "content": content}));
        messages.push(json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": content[0]["id"], "content": "OK"}]}));
    }
}

#[tokio::test]
async fn a_messages_caller_knows_an_overflow_by_its_opening() {
    let words = "This model's maximum context length is 8000 tokens. However, your messages resulted in 9000 tokens.";
    for backend in FORMATS {
        let client = only(&speaking(backend), &primary([Answer::error(400, words)]));
        let error = send(
            &client,
            request_in(ANTHROPIC, question(ANTHROPIC, json!({}))),
        )
        .await
        .unwrap_err();
        let mut response = error.to_http_for(ANTHROPIC);
        let message = body_json(&mut response).await["error"]["message"].take();
        assert_eq!(response.status(), 400);
        assert!(
            message
                .as_str()
                .unwrap()
                .starts_with("prompt is too long: 9000 tokens > 8000 maximum"),
            "{message}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn tokens_are_estimated_when_no_target_can_count_them() {
    let route = Route::new([speaking(ANTHROPIC).model("a"), speaking(OPENAI).model("b")]);
    let body = json!({"messages": [{"role": "user", "content": "word ".repeat(800)}]});
    let count = async |answer: Answer| {
        let client = StackLayer::new(route.clone()).layer(primary([answer]));
        send(
            &client,
            request_in("/v1/messages/count_tokens", body.clone()).with_timeout(secs(6)),
        )
        .await
    };
    for outage in [status(503), status(401), Answer::silence()] {
        let mut response = count(outage).await.unwrap().into_http();
        assert_eq!(response.headers()["x-llm-tower-estimated"], "true");
        let tokens = body_json(&mut response).await["input_tokens"]
            .as_u64()
            .unwrap();
        assert!((800..1_200).contains(&tokens), "{tokens}");
    }
    let counted = count(Answer::raw(200, r#"{"input_tokens": 7}"#))
        .await
        .unwrap();
    assert_eq!(
        body_json(&mut counted.into_http()).await,
        json!({"input_tokens": 7})
    );
    assert_eq!(
        count(status(400)).await.unwrap_err().kind(),
        Kind::InvalidRequest
    );
}
