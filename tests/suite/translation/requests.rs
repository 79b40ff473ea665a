use super::*;

#[tokio::test]
async fn requests_translate_both_ways() {
    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"], "additionalProperties": false});
    let openai = json!({
        "model": "a", "max_tokens": 50, "stop": ["END"], "temperature": 0.5, "user": "u1", "parallel_tool_calls": false,
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [
                text("Where?"),
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}},
                {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
            ]},
        ],
        "tools": [{"type": "function", "function": {"name": "find", "description": "Finds.", "parameters": schema}}],
        "tool_choice": {"type": "function", "function": {"name": "find"}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "output", "strict": true, "schema": schema}},
    });
    let anthropic = json!({
        "model": "a", "max_tokens": 50, "stop_sequences": ["END"], "temperature": 0.5, "metadata": {"user_id": "u1"},
        "system": [text("Be brief.")],
        "messages": [{"role": "user", "content": [
            text("Where?"),
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD"}},
            {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
        ]}],
        "tools": [{"name": "find", "description": "Finds.", "input_schema": schema}],
        "tool_choice": {"type": "tool", "name": "find", "disable_parallel_tool_use": true},
        "output_config": {"format": {"type": "json_schema", "schema": schema}},
    });
    assert_eq!(translated(OPENAI, openai.clone()).await, anthropic);
    assert_eq!(translated(ANTHROPIC, anthropic).await, openai);
}

#[tokio::test]
async fn a_missing_output_cap_is_the_targets_or_the_default() {
    assert_eq!(
        translated(OPENAI, json!({"seed": 4})).await,
        json!({"model": "a", "max_tokens": 16_000, "messages": []})
    );
    let capped = Provider::new("acme", "https://acme.example/v1")
        .unwrap()
        .api(Api::Anthropic)
        .output_cap(77);
    let provider = primary([status(400)]);
    call(&StackLayer::new(Route::new([capped.model("a")])).layer(provider.clone()))
        .await
        .unwrap_err();
    let sent = provider.received("a").remove(0).request;
    assert!(
        sent.uri().path() == "/v1/messages" && sent.headers().contains_key("anthropic-version")
    );
    assert_eq!(sent_json(&provider, "a")["max_tokens"], 77);
}

#[tokio::test]
async fn a_request_that_would_change_its_meaning_skips_the_target_and_reaches_the_next_untouched() {
    let saying = |part: Value| json!({"messages": [{"role": "user", "content": [part]}]});
    let cases = [
        (OPENAI, json!({"n": 2}), "`n`"),
        (
            OPENAI,
            json!({"modalities": ["text", "audio"]}),
            "other than text",
        ),
        (
            OPENAI,
            saying(
                json!({"type": "input_audio", "input_audio": {"format": "wav", "data": "AAAA"}}),
            ),
            "audio/wav",
        ),
        (ANTHROPIC, saying(json!({"type": "document"})), "document"),
        (
            ANTHROPIC,
            json!({"messages": [{"role": "assistant", "content": "The"}]}),
            "prefill",
        ),
        (
            ANTHROPIC,
            json!({"tools": [{"type": "web_search_1", "name": "web"}]}),
            "web_search_1",
        ),
    ];
    for (path, mut body, reason) in cases {
        let provider = primary([ok()]);
        let response = ask(path, body.clone(), &provider).await.unwrap();
        let skipped = &response.attempts()[0];
        assert!(
            skipped.code == "unsupported_request"
                && !skipped.sent
                && skipped.message.contains(reason),
            "{skipped:?}"
        );
        body["model"] = "b".into();
        assert_eq!((provider.calls("a"), sent_json(&provider, "b")), (0, body));
    }
}

fn calls(random: &mut fastrand::Rng, turn: u32) -> Vec<Value> {
    let call = |number| {
        let function = json!({"name": format!("tool{number}"), "arguments": json!({"text": awkward(random)}).to_string()});
        json!({"type": "function", "id": format!("call_{turn}_{number}"), "function": function})
    };
    (0..1 + turn % 4).map(call).collect()
}

#[tokio::test]
async fn conversations_with_parallel_tool_calls_survive_the_round_trip() {
    for seed in 0..150 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut messages = ["system", "user"]
            .map(|role| json!({"role": role, "content": awkward(random)}))
            .to_vec();
        for turn in 0..random.u32(1..6) {
            let calls = calls(random, turn);
            messages.push(
                json!({"role": "assistant", "content": random.bool().then(|| awkward(random)), "tool_calls": calls}),
            );
            messages.extend(
                calls
                    .iter()
                    .map(|call| json!({"role": "tool", "tool_call_id": call["id"], "content": awkward(random)})),
            );
            messages.extend(
                random
                    .bool()
                    .then(|| json!({"role": "user", "content": awkward(random)})),
            );
        }
        let there = translated(OPENAI, json!({"messages": messages})).await;
        assert!(
            there["messages"]
                .as_array()
                .unwrap()
                .windows(2)
                .all(|pair| pair[0]["role"] != pair[1]["role"])
        );
        assert_eq!(
            translated(ANTHROPIC, there).await["messages"],
            json!(messages),
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn blank_text_is_not_sent_to_anthropic() {
    let messages = json!([{"role": "user", "content": [text("\n\n"), text("Hi")]}]);
    assert_eq!(
        translated(OPENAI, json!({"messages": messages})).await["messages"][0]["content"],
        json!([text("Hi")])
    );
}

#[tokio::test]
async fn an_endpoint_of_the_other_format_skips_the_target() {
    for (format, path) in [
        (OPENAI, "/responses/compact"),
        (OPENAI, "/embeddings"),
        (ANTHROPIC, "/messages/count_tokens"),
    ] {
        let provider = primary([ok()]).script("b", [vectors()]);
        let own = if format == OPENAI {
            speaking(format).api(Api::OpenAi)
        } else {
            speaking(format)
        };
        let route = Route::new([speaking(other(format)).model("a"), own.model("b")]);
        send(
            &StackLayer::new(route).layer(provider.clone()),
            ModelRequest::json(path, &json!({"model": "chat"})).unwrap(),
        )
        .await
        .unwrap();
        assert_eq!((provider.calls("a"), provider.calls("b")), (0, 1));
    }
}

#[tokio::test]
async fn a_conversation_survives_the_trip_through_each_format() {
    let parameters = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    let call = json!({"type": "function", "id": "c1", "function": {"name": "find", "arguments": "{\"city\":\"Oslo\"}"}});
    let chat = json!({
        "model": "a", "max_tokens": 50, "temperature": 0.5,
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [text("Where?"), {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}]},
            {"role": "assistant", "content": "Looking.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": "Norway"},
        ],
        "tools": [{"type": "function", "function": {"name": "find", "description": "Finds.", "parameters": parameters}}],
        "tool_choice": {"type": "function", "function": {"name": "find"}},
    });
    for format in &FORMATS[1..] {
        let there = translated_to(OPENAI, format, chat.clone()).await;
        let back = translated_to(format, OPENAI, there).await;
        // Gemini's calls have no ids.
        let id = back["messages"][3]["tool_call_id"].as_str().unwrap();
        let back: Value = back.to_string().replace(id, "c1").parse().unwrap();
        assert_eq!(back, chat, "{format}");
    }
}

#[tokio::test]
async fn each_format_has_its_path_and_its_way_of_taking_a_key() {
    for (format, path, header) in [
        (RESPONSES, "/v1/responses", "authorization"),
        (
            GEMINI,
            "/v1/models/a%3A1:streamGenerateContent?alt=sse",
            "x-goog-api-key",
        ),
        (BEDROCK, "/v1/model/a%3A1/converse-stream", "authorization"),
    ] {
        for callers in [OPENAI, format] {
            let provider = ScriptedProvider::default().script("a:1", [status(400)]);
            let route = Route::new([speaking(format).api_key("key-1").unwrap().model("a:1")]);
            let request = request_in(callers, json!({"stream": true}));
            send(&StackLayer::new(route).layer(provider.clone()), request)
                .await
                .unwrap_err();
            let sent = provider.received("a:1").remove(0).request;
            assert_eq!(sent.uri().path_and_query().unwrap(), path);
            assert!(sent.headers()[header].to_str().unwrap().ends_with("key-1"));
        }
    }
}

#[tokio::test]
async fn a_coding_agents_request_reaches_a_backup_that_speaks_chat() {
    let body = json!({
        "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
        "thinking": {"type": "adaptive"},
        "metadata": {"user_id": "u".repeat(150)},
        "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [
            {"type": "thinking", "thinking": "Signed.", "signature": "s"},
            {"type": "thinking", "thinking": "Open.", "signature": ""},
            text("Hello"),
        ]}, {"role": "user", "content": "Go on"}],
    });
    let sent = translated(ANTHROPIC, body).await;
    assert_eq!(sent["user"].as_str().unwrap().len(), 64);
    assert_eq!(
        sent["messages"][1],
        json!({"role": "assistant", "content": "Hello", "reasoning_content": "Open."})
    );
}

#[tokio::test]
async fn hints_are_dropped_and_documents_and_json_mode_are_carried() {
    let pdf =
        json!({"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERi0="}});
    let body = json!({
        "prompt_cache_options": {"mode": "explicit"}, "reasoning": {"effort": "low"}, "provider": {"only": ["x"]},
        "response_format": {"type": "json_object"},
        "messages": [{"role": "user", "content": [pdf]}],
    });
    let sent = translated(OPENAI, body).await;
    assert!(sent["system"][0]["text"].as_str().unwrap().contains("JSON"));
    assert_eq!(
        sent["messages"][0]["content"][0]["source"]["data"],
        "JVBERi0="
    );
}

#[tokio::test]
async fn a_schema_keeps_its_optional_properties_and_its_bounds() {
    let schema =
        json!({"type": "object", "properties": {"minimum": {"type": "integer", "minimum": 1}}});
    let format = json!({"type": "json_schema", "json_schema": {"name": "n", "strict": true, "schema": schema}});
    let anthropic = translated(OPENAI, json!({"response_format": format})).await;
    let closed = json!({
        "type": "object", "additionalProperties": false,
        "properties": {"minimum": {"type": "integer", "description": "minimum: 1"}},
    });
    assert_eq!(anthropic["output_config"]["format"]["schema"], closed);
    let openai = translated(ANTHROPIC, anthropic).await;
    assert_eq!(
        openai["response_format"]["json_schema"],
        json!({"name": "output", "schema": closed, "strict": false})
    );

    let tree = json!({"$ref": "#/$defs/n", "$defs": {"n": {"type": "array", "items": {"$ref": "#/$defs/n"}}}});
    let sent = translated(
        OPENAI,
        json!({"response_format": {"type": "json_schema", "json_schema": {"schema": tree}}}),
    )
    .await;
    assert!(
        sent["output_config"].is_null()
            && sent["system"][0]["text"]
                .as_str()
                .unwrap()
                .contains("$defs")
    );
}

#[tokio::test]
async fn geminis_schemas_and_bytes_are_respelt() {
    let parameters = json!({"type": "OBJECT", "properties": {"type": {"type": "ARRAY", "max_items": "3", "items": {"type": "STRING", "nullable": true}}}});
    let body = json!({
        "contents": [{"parts": [{"inline_data": {"mimeType": "image/png", "data": "_-8"}}]}],
        "tools": [{"function_declarations": [{"name": "f", "parameters": parameters}]}],
    });
    let sent = translated_to(GEMINI, OPENAI, body).await;
    assert_eq!(
        sent["messages"][0]["content"][0]["image_url"]["url"],
        "data:image/png;base64,/+8="
    );
    assert_eq!(
        sent["tools"][0]["function"]["parameters"]["properties"]["type"],
        json!({"type": "array", "maxItems": 3, "items": {"anyOf": [{"type": "string"}, {"type": "null"}]}})
    );
}

#[tokio::test]
async fn results_find_their_calls_and_no_word_is_lost() {
    let call = |id: &str, arguments: &str| json!({"id": id, "function": {"name": "f", "arguments": arguments}});
    let result =
        |id: &str, content: &str| json!({"role": "tool", "tool_call_id": id, "content": content});
    let messages = json!([
        {"role": "user", "content": "Go"},
        {"role": "assistant", "tool_calls": [call("a", "{oops"), call("b", "")]},
        {"role": "user", "content": "Wait"}, result("b", "late"), result("gone", "orphan"),
    ]);
    let sent = translated(OPENAI, json!({"messages": messages})).await;
    assert_eq!(
        sent["messages"][1]["content"][0]["input"],
        json!({"arguments": "{oops"})
    );
    assert_eq!(
        sent["messages"][2]["content"],
        json!([
            {"type": "tool_result", "tool_use_id": "a", "content": [text("The call has no result.")], "is_error": true},
            {"type": "tool_result", "tool_use_id": "b", "content": [text("late")]},
            text("Wait"), text("A tool call returned:"),
            {"type": "text", "text": "orphan", "cache_control": {"type": "ephemeral"}},
        ])
    );
}

#[tokio::test]
async fn safety_controls_and_stored_state_skip_the_target() {
    for (format, body, reason) in [
        (
            GEMINI,
            json!({"safetySettings": [{"threshold": "BLOCK_LOW_AND_ABOVE"}]}),
            "safetySettings",
        ),
        (
            GEMINI,
            json!({"tools": [{"googleSearch": {}}]}),
            "googleSearch",
        ),
        (
            BEDROCK,
            json!({"guardrailConfig": {"guardrailIdentifier": "g"}}),
            "guardrailConfig",
        ),
        (
            RESPONSES,
            json!({"previous_response_id": "resp_1"}),
            "previous_response_id",
        ),
    ] {
        let error = answered_by(OPENAI, format, body, ok()).await.unwrap_err();
        assert!(
            error.code() == "unsupported_request" && error.message().contains(reason),
            "{error}"
        );
    }
}

#[tokio::test]
async fn the_pieces_of_an_earlier_answer_are_one_text_again() {
    let turn = |role: &str, text: &str| json!({"role": role, "parts": [{"text": text}]});
    let pieces = ["It is", " ", "12", "34."].map(|piece| turn("model", piece));
    let turns = [
        &[turn("user", "Code?")],
        &pieces[..],
        &[turn("user", "Again")],
    ]
    .concat();
    let sent = translated_to(GEMINI, OPENAI, json!({"contents": turns})).await;
    assert_eq!(sent["messages"][1]["content"], "It is 1234.");

    let cited =
        json!({"role": "assistant", "content": [text("Grass is "), text("green"), text(".")]});
    let asked = json!({"role": "user", "content": "Why?"});
    let sent = translated(ANTHROPIC, json!({"messages": [asked, cited, asked]})).await;
    assert_eq!(sent["messages"][1]["content"], "Grass is green.");
}

#[tokio::test]
async fn a_blank_or_a_systems_last_turn_still_asks_for_a_new_answer() {
    let turn = |role: &str, text: &str| json!({"role": role, "content": text});
    for turns in [
        vec![turn("user", "")],
        vec![
            turn("user", "Hi"),
            turn("assistant", "Hello"),
            turn("user", " "),
        ],
        vec![
            turn("user", "Hi"),
            turn("assistant", "Hello"),
            turn("system", "Sum up."),
        ],
    ] {
        let sent = translated(OPENAI, json!({"messages": turns})).await;
        assert_eq!(sent["messages"][turns.len() - 1]["role"], "user", "{sent}");
    }
}

#[tokio::test]
async fn what_only_the_callers_vendor_forgives_is_put_right() {
    let png = json!({"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,iVBORw0KGgoAAAAN"}});
    let file = json!({"type": "file", "file": {"filename": "a.json", "file_data": "eyJhIjoxfQ=="}});
    let sent = translated(
        OPENAI,
        json!({"messages": [{"role": "user", "content": [png, file]}]}),
    )
    .await;
    let content = &sent["messages"][0]["content"];
    assert_eq!(content[0]["source"]["media_type"], "image/png");
    assert_eq!(content[1]["text"], "a.json:\n{\"a\":1}");

    let properties =
        json!({"list": {"type": "ARRAY"}, "share": {"type": "NUMBER", "enum": ["0.5", "1"]}});
    let tool = json!({"name": "t", "parameters": {"type": "OBJECT", "properties": properties}});
    let sent = translated_to(
        GEMINI,
        OPENAI,
        json!({"tools": [{"functionDeclarations": [tool]}]}),
    )
    .await;
    assert_eq!(
        sent["tools"][0]["function"]["parameters"]["properties"],
        json!({"list": {"type": "array", "items": {}}, "share": {"type": "number", "enum": [0.5, 1]}})
    );
}

#[tokio::test(start_paused = true)]
async fn gemini_gets_results_in_a_turn_of_their_own() {
    let call = json!({"type": "tool_use", "id": "one", "name": "read", "input": {}});
    let result = json!({"type": "tool_result", "tool_use_id": "one", "content": "Rows"});
    let messages = json!([
        {"role": "user", "content": "Read"},
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result, text("A reminder")]},
    ]);
    let sent = translated_to(ANTHROPIC, GEMINI, json!({"messages": messages})).await;
    assert_eq!(sent["contents"][2]["parts"].as_array().unwrap().len(), 1);
    assert_eq!(
        sent["contents"][3],
        json!({"role": "user", "parts": [{"text": "A reminder"}]})
    );
}
