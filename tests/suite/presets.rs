use llm_tower::decision::Decider;

use crate::common::*;

async fn sent_to(preset: &str, path: &str, fields: Value) -> Result<HttpRequest, ModelError> {
    let own_host = ["azure", "bedrock"]
        .contains(&preset)
        .then_some("https://own.example/openai/v1/");
    let route = Route::new([Provider::preset(preset, own_host)
        .unwrap()
        .api_key("key-1")
        .unwrap()
        .model("a")]);
    let (provider, mut request) = (primary([ok()]), request_to("a", fields));
    *request.payload_mut().uri_mut() = path.parse().unwrap();
    send(&StackLayer::new(route).layer(provider.clone()), request).await?;
    Ok(provider.received("a").remove(0).request)
}

async fn repaired(preset: &str, fields: Value) -> Value {
    let path = if preset == "anthropic" {
        "/messages"
    } else {
        "/chat/completions"
    };
    serde_json::from_slice(sent_to(preset, path, fields).await.unwrap().body()).unwrap()
}

#[tokio::test]
async fn each_preset_has_its_address_and_its_way_of_taking_a_key() {
    let cases = [
        ("openai", "https://api.openai.com/v1", "authorization"),
        ("azure", "https://own.example/openai/v1", "api-key"),
        ("anthropic", "https://api.anthropic.com/v1", "x-api-key"),
        (
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "authorization",
        ),
        ("bedrock", "https://own.example/openai/v1", "authorization"),
        (
            "OpenRouter",
            "https://openrouter.ai/api/v1",
            "authorization",
        ),
        ("groq", "https://api.groq.com/openai/v1", "authorization"),
        ("mistral", "https://api.mistral.ai/v1", "authorization"),
        ("deepseek", "https://api.deepseek.com", "authorization"),
        ("xai", "https://api.x.ai/v1", "authorization"),
        ("ollama", "http://127.0.0.1:11434/v1", "authorization"),
        ("vllm", "http://127.0.0.1:8000/v1", "authorization"),
        ("llama.cpp", "http://127.0.0.1:8080/v1", "authorization"),
    ];
    for (preset, base, header) in cases {
        let path = if preset == "anthropic" {
            "/messages"
        } else {
            "/chat/completions"
        };
        let sent = sent_to(preset, path, json!({})).await.unwrap();
        assert_eq!(sent.uri().to_string(), format!("{base}{path}"));
        assert_eq!(
            sent.headers()[header],
            if header == "authorization" {
                "Bearer key-1"
            } else {
                "key-1"
            }
        );
        assert_eq!(
            sent.body(),
            &String::from_utf8_lossy(request().payload().body()).replace("chat", "a")
        );
    }
}

#[tokio::test]
async fn fields_are_renamed_dropped_or_refused() {
    assert_eq!(
        repaired("openai", json!({"max_tokens": 9})).await["max_completion_tokens"],
        9
    );
    let fields = json!({"messages": [], "max_completion_tokens": 9, "seed": 1, "store": true, "temperature": 2});
    let expected = json!({"model": "a", "messages": [], "max_tokens": 9, "random_seed": 1, "temperature": 1.5});
    assert_eq!(repaired("mistral", fields).await, expected);
    assert_eq!(repaired("groq", json!({"n": 1})).await["n"], 1);
    let error = sent_to("groq", "/chat/completions", json!({"n": 2}))
        .await
        .unwrap_err();
    assert_eq!(
        (error.code(), error.message()),
        ("unsupported_request", "this target cannot take `n`")
    );
}

#[tokio::test]
async fn another_vendors_tool_calls_and_reasoning_are_mended() {
    let id = "call:with-a-very-long-identifier-from-another-vendor";
    let history = json!({"messages": [
        {"role": "assistant", "reasoning": "Hm.", "tool_calls": [{"id": id}]},
        {"role": "tool", "tool_call_id": id},
    ]});
    for preset in ["mistral", "openai", "bedrock"] {
        let messages = repaired(preset, history.clone()).await["messages"].take();
        let id = messages[1]["tool_call_id"].as_str().unwrap();
        assert_eq!(
            (&messages[0], id.len()),
            (&json!({"role": "assistant", "tool_calls": [{"id": id}]}), 9)
        );
    }
    assert_eq!(
        repaired("deepseek", history.clone()).await["messages"][0]["reasoning_content"],
        "Hm."
    );
    assert!(repaired("gemini", history).await["messages"][0]["tool_calls"][0]["extra_content"]["google"].is_object());
    let thinking =
        |signature| json!({"type": "thinking", "thinking": "Hm.", "signature": signature});
    let turns =
        json!({"messages": [{"role": "assistant", "content": [thinking(""), thinking("signed")]}]});
    assert_eq!(
        repaired("anthropic", turns).await["messages"][0]["content"],
        json!([thinking("signed")])
    );
}

#[tokio::test]
async fn fields_and_roles_that_a_vendor_rejects_are_mended() {
    let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]});
    let fields = json!({
        "n": 1, "user": "u".repeat(150), "prompt_cache_key": "k", "verbosity": "low",
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {"role": "assistant", "content": [thinking], "annotations": [], "tool_calls": [{"id": "123456789"}]},
            {"role": "tool", "tool_call_id": "123456789"},
            {"role": "user", "content": "Go on"},
        ],
    });
    let openai = repaired("openai", fields.clone()).await;
    assert!(
        openai["n"].is_null()
            && openai["user"].as_str().unwrap().len() == 64
            && !openai.to_string().contains("Hm.")
    );
    let groq = repaired("groq", fields.clone()).await;
    assert!(groq["prompt_cache_key"].is_null() && groq["messages"][1]["annotations"].is_null());
    let deepseek = repaired("deepseek", fields.clone()).await;
    assert_eq!(
        [
            &deepseek["messages"][0]["role"],
            &deepseek["messages"][1]["reasoning_content"]
        ],
        ["system", "Hm."]
    );
    let mistral = repaired("mistral", fields).await;
    let roles: Vec<&Value> = mistral["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|message| &message["role"])
        .collect();
    assert_eq!(roles, ["system", "assistant", "tool", "assistant", "user"]);
    assert!(mistral["verbosity"].is_null() && mistral["messages"][1]["content"][0] == thinking);
}

#[tokio::test]
async fn openai_is_not_sent_reasoning_items_that_another_vendor_made() {
    let input =
        json!([{"type": "reasoning", "id": "rs_foreign_1"}, {"type": "reasoning", "id": "rs_1"}]);
    let sent = sent_to("openai", "/responses", json!({"input": input}))
        .await
        .unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(sent.body()).unwrap()["input"],
        json!([input[1]])
    );
}

#[tokio::test]
async fn a_repair_of_one_field_leaves_the_messages_and_the_tools_byte_for_byte() {
    let openai = Provider::preset("openai", None).unwrap();
    let messages = r#"[ {"role": "user", "content": "a\u00e9,:"} ]"#;
    for (written, sent) in [
        (
            r#"{ "messages" : M , "max_tokens": 5, "model": "chat", "tools":[ ] }"#,
            r#"{"messages":M,"model":"a","tools":[ ],"max_completion_tokens":5}"#,
        ),
        (
            r#"{"max_tokens":5,"tools":null,"m\u0065ssages":M}"#,
            r#"{"tools":null,"m\u0065ssages":M,"max_completion_tokens":5,"model":"a"}"#,
        ),
    ] {
        let provider = primary([ok()]);
        let client = StackLayer::new(Route::new([openai.model("a")])).layer(provider.clone());
        let http =
            http::Request::post("/chat/completions").body(written.replace('M', messages).into());
        send(
            &client,
            ModelRequest::new(Target::route("chat"), http.unwrap()),
        )
        .await
        .unwrap();
        assert_eq!(
            provider.received("a")[0].request.body(),
            &sent.replace('M', messages)
        );
    }
}

#[tokio::test]
async fn a_plain_request_is_repaired_just_as_one_that_needs_a_close_reading() {
    let call = |id: &str| json!({"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}});
    let turns = [
        json!({"role": "user", "content": "Hi"}),
        json!({"role": "developer", "content": "Be brief"}),
        json!({"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://example.com/a"}}]}),
        json!({"role": "assistant", "tool_calls": [call("call_1")]}),
        json!({"role": "assistant", "tool_calls": [call("call:1")]}),
        json!({"role": "assistant", "content": "A", "reasoning_content": "Hm"}),
        json!({"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}]}),
        json!({"role": "assistant", "content": [{"type": "tool_use", "id": "a.b", "name": "f", "input": {}}]}),
        json!({"role": "tool", "tool_call_id": "call_1", "content": "42"}),
    ];
    #[rustfmt::skip]
    let fields = [
        ("max_tokens", json!(9)), ("max_completion_tokens", json!(9)), ("temperature", json!(1.9)), ("n", json!(1)),
        ("seed", json!(1)), ("store", json!(true)), ("user", json!("u".repeat(70))), ("safety_identifier", json!("u".repeat(70))),
    ];
    let random = &mut fastrand::Rng::with_seed(1);
    for preset in [
        "openai",
        "anthropic",
        "gemini",
        "groq",
        "mistral",
        "deepseek",
        "ollama",
    ]
    .repeat(40)
    {
        let (name, value) = random.choice(&fields).unwrap();
        let turns = [(); 2].map(|()| random.choice(&turns).unwrap());
        let plain = json!({"messages": turns, *name: value});
        let mut unusual = plain.clone();
        unusual["messages"][0]["unheard_of"] = 1.into();

        let mut closely_read = repaired(preset, unusual).await;
        closely_read["messages"][0]
            .as_object_mut()
            .unwrap()
            .remove("unheard_of");
        assert_eq!(repaired(preset, plain).await, closely_read, "{preset}");
    }
}

#[tokio::test]
async fn a_callers_http_version_does_not_go_to_the_provider() {
    let route = Route::new([Provider::preset("ollama", None).unwrap().model("a")]);
    let (provider, mut request) = (primary([ok()]), request());
    *request.payload_mut().version_mut() = http::Version::HTTP_2;
    send(&StackLayer::new(route).layer(provider.clone()), request)
        .await
        .unwrap();
    assert_eq!(
        provider.received("a")[0].request.version(),
        http::Version::HTTP_11
    );
}

#[test]
fn gemini_gets_the_targets_model_in_the_path_and_in_the_requests_inside() {
    let gemini = Provider::new("acme", "https://acme.example/v1beta")
        .unwrap()
        .api(Api::Gemini);
    let inner = json!({"model": "models/embed", "content": {"parts": [{"text": "Hi"}]}});
    for (action, body, place) in [
        (
            "batchEmbedContents",
            json!({"requests": [inner, inner]}),
            "/requests/1/model",
        ),
        (
            "countTokens",
            json!({"generateContentRequest": inner}),
            "/generateContentRequest/model",
        ),
    ] {
        for model in ["a", "models/a"] {
            let fallback = FallbackLayer::new(Route::new([gemini.model(model)]));
            let decider = Decider::new(RetryPolicy::default(), fallback, "embed");
            let request = ModelRequest::json(&format!("/v1beta/models/embed:{action}"), &body);
            let sent = decider
                .first(&request.unwrap(), 0.0)
                .unwrap()
                .into_payload();
            assert_eq!(sent.uri().path(), format!("/v1beta/models/a:{action}"));
            let body: Value = serde_json::from_slice(sent.body()).unwrap();
            assert_eq!(body.pointer(place).unwrap(), "models/a");
        }
    }
}
