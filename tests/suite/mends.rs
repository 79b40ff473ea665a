//! The smallest change that a refusal asks for.

use crate::common::*;

fn posted(path: &str, body: Value) -> ModelRequest {
    let mut request = ModelRequest::json(path, &body).unwrap();
    request.set_target(target("a"));
    request
}

/// What is sent after this refusal, if anything is.
async fn mended(path: &str, mut body: Value, refusal: &str) -> Option<Value> {
    body["model"] = "chat".into();
    let provider = primary([Answer::error(400, refusal), ok()]);
    let response = send(&stack("a").layer(provider.clone()), posted(path, body))
        .await
        .ok()?;
    assert_eq!(response.attempts()[0].action, Action::Mended);
    Some(sent_json(&provider, "a"))
}

async fn mended_chat(body: Value, refusal: &str) -> Option<Value> {
    mended("/chat/completions", body, refusal).await
}

fn rejecting(
    is_rejected: fn(&Value) -> bool,
    message: &'static str,
) -> impl Fn(&testing::Received) -> Answer {
    move |received| match is_rejected(&serde_json::from_slice(received.request.body()).unwrap()) {
        true => Answer::error(400, message),
        false => ok(),
    }
}

#[tokio::test(start_paused = true)]
async fn a_backups_ceiling_is_learned_from_one_attempt_and_tested_again_after_an_hour() {
    let too_high = rejecting(
        |body| body["max_tokens"].as_u64() > Some(8_192),
        "Range of max_tokens should be [1, 8192]",
    );
    let provider = primary([status(401)]).respond("b", too_high);
    let client = stack("ab").layer(provider.clone());
    for (pause, cap, calls, sent_cap) in [
        (0, 64_000, 2, 8_192),
        (0, 32_000, 3, 8_192),
        (0, 100, 4, 100),
        (3_600, 64_000, 6, 8_192),
    ] {
        sleep(secs(pause)).await;
        assert_eq!(
            served_by(send(&client, request_to("a", json!({"max_tokens": cap}))).await),
            "b"
        );
        assert_eq!(
            (
                provider.calls("b"),
                &sent_json(&provider, "b")["max_tokens"]
            ),
            (calls, &json!(sent_cap))
        );
    }
}

#[tokio::test]
async fn each_way_of_stating_a_ceiling_or_the_room_is_read() {
    for (refusal, cap) in [
        (
            "max_tokens is too large: 64000. This model supports at most 16384 completion tokens, whereas you provided 64000.",
            Some(16_384),
        ),
        (
            "max_tokens: 64000 > 8192, which is the maximum allowed number of output tokens for claude-3-5-haiku-20241022",
            Some(8_192),
        ),
        (
            "Error code: 400 - `max_tokens` must be less than or equal to `32768`",
            Some(32_768),
        ),
        (
            "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` is less than the `context_window` for this model",
            Some(8_192),
        ),
        (
            "The maximum tokens you requested exceeds the model limit of 4,096.",
            Some(4_096),
        ),
        (
            "It has a maxOutputTokens value of 64000 but the supported range is from 1 (inclusive) to 8193 (exclusive).",
            Some(8_192),
        ),
        (
            "input length and `max_tokens` exceed context limit: 150000 + 64000 > 200000",
            Some(50_000),
        ),
        (
            "This model's maximum context length is 65536 tokens. However, you requested 73591 tokens (9591 in the messages, 64000 in the completion).",
            Some(55_945),
        ),
        (
            "`inputs` tokens + `max_new_tokens` must be <= 4097. Given: 371 `inputs` tokens and 64000 `max_new_tokens`",
            Some(3_726),
        ),
        (
            "input length and `max_tokens` exceed context limit: 199900 + 64000 > 200000",
            None,
        ),
        ("prompt is too long: 210000 tokens > 200000 maximum", None),
        ("Error code: 400 - max_tokens is invalid", None),
    ] {
        let sent = mended_chat(json!({"max_tokens": 64_000}), refusal).await;
        assert_eq!(
            sent.map(|body| body["max_tokens"].as_u64().unwrap()),
            cap,
            "{refusal}"
        );
    }
}

#[tokio::test]
async fn a_lower_cap_leaves_room_beside_thinking() {
    let body =
        json!({"max_tokens": 64_000, "thinking": {"type": "enabled", "budget_tokens": 32_000}});
    let sent = mended(
        "/messages",
        body,
        "max_tokens: 64000 > 8192, which is the maximum",
    )
    .await
    .unwrap();
    assert_eq!(sent["thinking"]["budget_tokens"], 4_096);
}

#[tokio::test]
async fn only_the_hint_that_is_named_goes() {
    let body = json!({
        "model": "chat", "temperature": 0, "top_p": 0.5, "user": "u", "max_tokens": 9, "logit_bias": {"1": 1},
        "reasoning": {"effort": "high", "summary": "auto"},
    });
    for (refusal, gone) in [
        (
            "Unsupported value: 'temperature' does not support 0 with this model.",
            Some("/temperature"),
        ),
        (
            "`top_p` and `temperature` cannot both be specified for this model.",
            Some("/top_p"),
        ),
        (
            "Unsupported parameter: 'reasoning.effort' is not supported with this model.",
            Some("/reasoning/effort"),
        ),
        (
            "Invalid JSON payload received. Unknown name \"user\": Cannot find field.",
            Some("/user"),
        ),
        (
            "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
            Some("/max_tokens"),
        ),
        ("Unsupported parameter: 'logit_bias'", None),
        (
            "The first message is invalid: it must be from the user",
            None,
        ),
    ] {
        let sent = mended_chat(body.clone(), refusal).await;
        let kept = [
            "/temperature",
            "/top_p",
            "/user",
            "/max_tokens",
            "/logit_bias",
            "/reasoning/effort",
            "/reasoning/summary",
        ];
        let missing = sent.map(|sent| {
            kept.into_iter()
                .filter(|key| sent.pointer(key).is_none())
                .collect::<Vec<_>>()
        });
        assert_eq!(missing, gone.map(|key| vec![key]), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_about_one_conversation_is_remembered() {
    for (refusal, later, is_kept) in [
        ("Unsupported parameter: 'temperature'", 0.5, false),
        (
            "Unsupported value: 'temperature' does not support 2",
            2.0,
            false,
        ),
        (
            "Unsupported value: 'temperature' does not support 2",
            0.5,
            true,
        ),
        (
            "`temperature` may only be set to 1 when thinking is enabled",
            2.0,
            true,
        ),
        (
            "input length and `max_tokens` exceed context limit: 5000 + 9000 > 8000",
            2.0,
            true,
        ),
    ] {
        let provider = primary([Answer::error(400, refusal), ok()]);
        let client = stack("a").layer(provider.clone());
        for temperature in [2.0, later] {
            send(
                &client,
                request_to(
                    "a",
                    json!({"temperature": temperature, "max_tokens": 9_000}),
                ),
            )
            .await
            .unwrap();
        }
        let sent = sent_json(&provider, "a");
        assert_eq!(
            (sent["temperature"].is_number(), &sent["max_tokens"]),
            (is_kept, &json!(9_000)),
            "{refusal}"
        );
    }
}

#[tokio::test]
async fn a_stale_block_goes_and_its_turns_text_stays() {
    let thinking =
        |signature| json!({"type": "thinking", "thinking": "Hm.", "signature": signature});
    let text = json!({"type": "text", "text": "So."});
    let turn = |signature| {
        [
            json!({"role": "user", "content": "Go"}),
            json!({"role": "assistant", "content": [thinking(signature), text]}),
        ]
    };
    let body = json!({"messages": ([turn("old"), turn("new")].concat())});
    let sent = mended(
        "/messages",
        body,
        "messages.1.content.0: Invalid `signature` in `thinking` block",
    )
    .await
    .unwrap();
    assert_eq!(
        [
            &sent["messages"][1]["content"],
            &sent["messages"][3]["content"]
        ],
        [&json!([text]), &json!([thinking("new"), text])]
    );
}

#[tokio::test]
async fn a_mend_is_made_in_the_providers_format() {
    let gemini = Provider::new("acme", "https://acme.example/v1")
        .unwrap()
        .api(Api::Gemini);
    let answer =
        json!({"candidates": [{"content": {"parts": [{"text": "A"}]}, "finishReason": "STOP"}]});
    let refusal = Answer::error(400, "maxOutputTokens must be at most 8192");
    let provider = primary([refusal, Answer::raw(200, answer.to_string())]);
    let client = StackLayer::new(Route::new([gemini.model("a")])).layer(provider.clone());
    send(&client, request_to("a", json!({"max_tokens": 64_000})))
        .await
        .unwrap();
    assert_eq!(
        sent_json(&provider, "a")["generationConfig"]["maxOutputTokens"],
        8_192
    );
}

#[tokio::test]
async fn a_users_mend_is_asked_first_and_is_bounded() {
    let own = |request: &HttpRequest, _: &ModelError| {
        let mut mended = request.clone();
        mended.headers_mut().append("x-mended", 1.into());
        Some(mended)
    };
    let provider = primary([status(400)]);
    let response = call(
        &stack("ab")
            .mend(|layer| layer.with(own))
            .layer(provider.clone()),
    )
    .await
    .unwrap();
    assert_eq!((response.target().model(), provider.calls("a")), ("b", 5));
    assert_eq!(
        provider.received("a")[4]
            .request
            .headers()
            .get_all("x-mended")
            .iter()
            .count(),
        4
    );
    assert!(
        !provider.received("b")[0]
            .request
            .headers()
            .contains_key("x-mended")
    );
}

/// A conversation whose every text is `<word N>` and then words that could be taken for fields.
fn conversation(path: &str, random: &mut fastrand::Rng) -> (Value, Vec<String>) {
    let mut words = Vec::new();
    let mut turns = Vec::new();
    for _ in 0..random.usize(1..5) {
        let [user, tool] = [(); 2].map(|()| {
            words
                .push_mut(format!("<word {}> temperature signature é", random.u64(..)))
                .clone()
        });
        let own = json!({"temperature": tool, "reasoning": tool, "cache_control": tool, "thoughtSignature": tool, "max_tokens": 64_000});
        words.push(own.to_string());
        turns.extend(match path {
            "/messages" => [
                json!({"role": "user", "content": [{"type": "text", "text": user, "cache_control": {"type": "ephemeral"}}]}),
                json!({"role": "assistant", "content": [{"type": "thinking", "signature": "s"}, {"type": "tool_use", "input": own}]}),
                json!({"role": "user", "content": [{"type": "tool_result", "content": tool}]}),
            ],
            "/responses" => [
                json!({"role": "user", "content": user}),
                json!({"type": "reasoning", "id": "rs_1", "encrypted_content": "x"}),
                json!({"type": "function_call_output", "output": own}),
            ],
            "/chat/completions" => [
                json!({"role": random.choice(["developer", "system", "user"]), "content": user}),
                json!({"role": "assistant", "reasoning_content": "Hm.", "reasoning_details": [], "tool_calls": [{"function": {"arguments": own}}]}),
                json!({"role": "tool", "content": [{"type": "text", "text": tool, "cache_control": {"type": "ephemeral"}}]}),
            ],
            _ => [
                json!({"role": "user", "parts": [{"text": user, "thoughtSignature": "s"}]}),
                json!({"role": "model", "parts": [{"functionCall": {}, "thoughtSignature": "s"}]}),
                json!({"role": "user", "parts": [{"functionResponse": {"response": own}}]}),
            ],
        });
    }
    let key = match path {
        "/responses" => "input",
        "/messages" | "/chat/completions" => "messages",
        _ => "contents",
    };
    (
        json!({"model": "chat", "max_tokens": 64_000, "temperature": 0, "reasoning": {}, key: turns}),
        words,
    )
}

#[tokio::test]
async fn no_mend_removes_or_alters_a_word_of_the_user_the_system_or_a_tool() {
    let mut mends = 0;
    for seed in 0..600 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let path = random
            .choice([
                "/messages",
                "/responses",
                "/chat/completions",
                "/models/a:generateContent",
            ])
            .unwrap();
        let (body, words) = conversation(path, random);
        let fields = [
            "temperature",
            "reasoning",
            "cache_control",
            "content",
            "messages",
            "text",
            "input",
            "reasoning_content",
            "output",
        ];
        let refusals = (0..4).map(|_| {
            let messages = [
                format!("Unknown parameter: '{}'", random.choice(fields).unwrap()),
                format!(
                    "messages.{}.content.{}: Invalid `signature` in `thinking` block",
                    random.u8(..9),
                    random.u8(..2)
                ),
                format!("max_tokens must be at most {}", random.u32(..70_000)),
                "Corrupted thought signature.".to_owned(),
                "The encrypted content could not be verified.".to_owned(),
                "The `reasoning_content` in the thinking mode must be passed back to the API."
                    .to_owned(),
                "unknown variant `developer`".to_owned(),
            ];
            Answer::error(400, random.choice(&messages).unwrap())
        });
        let provider = primary(refusals.collect::<Vec<_>>());
        send(&stack("a").layer(provider.clone()), posted(path, body))
            .await
            .unwrap_err();
        mends += provider.calls("a") - 1;
        for received in provider.received("a") {
            let sent = str::from_utf8(received.request.body()).unwrap();
            assert!(
                words.iter().all(|word| sent.contains(word)),
                "seed {seed}: {sent}"
            );
        }
    }
    assert!(mends > 400, "{mends}");
}

#[tokio::test(start_paused = true)]
async fn one_callers_mistake_changes_no_later_request() {
    let echo = "Invalid value for service_tier: 'max_tokens must be at most 16'";
    for refusals in [
        vec!["Unknown parameter: 'reasoning.efort'"],
        vec![echo, echo],
    ] {
        let provider = primary(
            refusals
                .iter()
                .map(|it| Answer::error(400, it))
                .chain([ok()]),
        );
        let client = stack("a").layer(provider.clone());
        let fields =
            json!({"max_tokens": 1_000, "service_tier": "x", "reasoning": {"max_tokens": 9}});
        for _ in 0..2 {
            send(&client, request_to("a", fields.clone()))
                .await
                .unwrap();
        }
        let last = sent_json(&provider, "a");
        assert_eq!(
            (&last["max_tokens"], &last["reasoning"]),
            (&fields["max_tokens"], &fields["reasoning"])
        );
    }
}

#[test]
fn of_two_output_caps_the_larger_counts() {
    for body in [
        r#"{"max_tokens":1,"max_tokens":900}"#,
        r#"{"num_predict":900,"max_tokens":1}"#,
        r#"{"n":1,"n":9,"max_tokens":100}"#,
    ] {
        let request = ModelRequest::new(target("a"), HttpRequest::new(body.into()));
        assert_eq!(request.estimate().output_cap, Some(900), "{body}");
    }
}

#[tokio::test]
async fn a_template_that_takes_one_system_message_gets_them_all_in_it() {
    let said = |role, content: Value| json!({"role": role, "content": content});
    let parts = json!([{"type": "text", "text": "Be kind."}]);
    let messages = [
        said("system", "Be brief.".into()),
        said("user", "Hi".into()),
        said("system", parts),
    ];
    let sent = mended_chat(
        json!({"messages": messages}),
        "System message must be at the beginning.",
    )
    .await;
    assert_eq!(
        sent.unwrap()["messages"],
        json!([said("system", "Be brief.\n\nBe kind.".into()), messages[1]])
    );
}

#[tokio::test]
async fn a_model_that_takes_results_only_in_a_turn_of_their_own_gets_them_so() {
    let (result, words) = (
        json!({"toolResult": {"toolUseId": "one"}}),
        json!({"text": "Go on"}),
    );
    let body = json!({"messages": [{"role": "user", "content": [result, words]}]});
    let refusal = "Conversation blocks and tool result blocks cannot be provided in the same turn.";
    assert_eq!(
        mended("/model/a/converse", body, refusal).await.unwrap()["messages"],
        json!([
            {"role": "user", "content": [result]},
            {"role": "assistant", "content": [{"text": "..."}]},
            {"role": "user", "content": [words]},
        ])
    );
}

#[tokio::test]
async fn tools_that_are_too_many_to_enforce_go_without_strictness() {
    for refusal in [
        "Too many strict tools (21). The maximum number of strict tools supported is 20.",
        "The compiled grammar is too large, which would cause performance issues.",
    ] {
        let body = json!({"tools": [{"name": "one", "strict": true}]});
        let sent = mended("/messages", body, refusal).await.unwrap();
        assert_eq!(sent["tools"], json!([{"name": "one"}]));

        let body = json!({"tools": [{"function": {"name": "one", "strict": true}}]});
        let sent = mended_chat(body, refusal).await.unwrap();
        assert_eq!(sent["tools"], json!([{"function": {"name": "one"}}]));

        let body =
            json!({"toolConfig": {"tools": [{"toolSpec": {"name": "one", "strict": true}}]}});
        let sent = mended("/model/a/converse", body, refusal).await.unwrap();
        assert_eq!(
            sent["toolConfig"]["tools"],
            json!([{"toolSpec": {"name": "one"}}])
        );
    }
}

#[tokio::test]
async fn a_relay_that_knows_the_choice_of_providers_never_goes_without_it() {
    for (refusal, is_dropped) in [
        ("Unknown parameter: 'provider'.", true),
        ("Unknown parameter: 'provider.srot'.", false),
        ("provider: Invalid input", false),
        ("Error from provider: Unsupported parameter: 'other'", false),
    ] {
        let body = json!({"provider": {"data_collection": "deny", "srot": "price"}});
        assert_eq!(
            mended_chat(body, refusal).await.is_some(),
            is_dropped,
            "{refusal}"
        );
    }
}

#[test]
fn choices_count_under_either_spelling_and_a_repeated_key_has_its_last_value() {
    for (body, cap) in [
        (
            r#"{"generationConfig":{"candidateCount":8,"maxOutputTokens":100}}"#,
            800,
        ),
        (
            r#"{"generation_config":{"candidate_count":8,"max_output_tokens":100}}"#,
            800,
        ),
        (r#"{"max_tokens":900,"max_tokens":7}"#, 7),
    ] {
        let request = ModelRequest::new(target("a"), HttpRequest::new(body.into()));
        assert_eq!(request.estimate().output_cap, Some(cap), "{body}");
    }
}
