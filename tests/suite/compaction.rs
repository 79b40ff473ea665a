use llm_tower::compact::{CompactLayer, Compactor, DropOldest, Summarize, conflict};

use crate::common::*;

/// Does to the body's length what it is told, and notes the limits that it was given.
struct Scripted(
    fn(usize) -> Result<usize, ModelError>,
    Arc<Mutex<Vec<Option<u64>>>>,
);

#[async_trait::async_trait]
impl Compactor for Scripted {
    async fn compact(
        &self,
        request: &ModelRequest,
        overflow: &Facts,
    ) -> Result<Option<HttpRequest>, ModelError> {
        self.1.lock().unwrap().push(overflow.token_limit);
        let length = self.0(self.size(request.payload()))?;
        Ok(Some(
            request.payload().clone().map(|body| body.slice(..length)),
        ))
    }

    fn size(&self, payload: &HttpRequest) -> usize {
        payload.body().len()
    }
}

fn sizes(provider: &ScriptedProvider, model: &str) -> Vec<usize> {
    provider
        .received(model)
        .iter()
        .map(|received| received.request.body().len())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn an_overflow_is_compacted_for_the_same_target_a_bounded_number_of_times() {
    let (limits, whole) = (Arc::default(), request().payload().body().len());
    let stack = stack("ab").compact(CompactLayer::new(Scripted(
        |length| Ok(length - 1),
        Arc::clone(&limits),
    )));
    let mended = call(&stack.layer(primary([overflow(), ok()])))
        .await
        .unwrap();
    assert!(
        mended.was_compacted()
            && mended.target().model() == "a"
            && *limits.lock().unwrap() == [Some(100)]
    );
    let provider = primary([overflow()]);
    assert!(
        !call(&stack.layer(provider.clone()))
            .await
            .unwrap()
            .was_compacted()
    );
    assert_eq!(
        (sizes(&provider, "a"), sizes(&provider, "b")),
        (vec![whole, whole - 1, whole - 2, whole - 3], vec![whole])
    );
}

#[tokio::test(start_paused = true)]
async fn the_same_size_is_never_sent_twice() {
    let provider = primary([overflow()]);
    call(
        &stack("ab")
            .compact(CompactLayer::new(Scripted(Ok, Arc::default())))
            .layer(provider.clone()),
    )
    .await
    .unwrap();
    assert_eq!(provider.calls("a"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_conflict_ends_the_call() {
    let stack = stack("ab").compact(CompactLayer::new(Scripted(
        |_| Err(conflict()),
        Arc::default(),
    )));
    assert_eq!(
        call(&stack.layer(primary([overflow()])))
            .await
            .unwrap_err()
            .code(),
        "compaction_conflict"
    );
}

#[tokio::test]
async fn drop_oldest_keeps_the_system_prompt_the_request_and_every_call_with_its_result() {
    for seed in 0..200 {
        let (mut random, is_anthropic) = (fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let mut messages = vec![json!({"role": "system", "content": "Be brief."})];
        for turn in 0..random.u32(2..6) {
            messages
                .push(json!({"role": "user", "content": format!("ask {turn} {}", "x".repeat(random.usize(..300)))}));
            for id in (0..random.u32(..4)).map(|step| format!("<{turn}.{step}>")) {
                messages.extend(match is_anthropic {
                    true => [
                        json!({"role": "assistant", "content": [{"type": "tool_use", "id": id}]}),
                        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id}]}),
                    ],
                    false => [
                        json!({"role": "assistant", "tool_calls": [{"id": id}]}),
                        json!({"role": "tool", "tool_call_id": id}),
                    ],
                });
            }
        }
        let mut overflow = Facts::default();
        (overflow.token_limit, overflow.tokens_requested) = (Some(100), Some(random.u64(101..900)));
        let smaller = DropOldest
            .compact(
                &request_to("a", json!({"messages": messages, "seed": 1})),
                &overflow,
            )
            .await;
        let body: Value = serde_json::from_slice(smaller.unwrap().unwrap().body()).unwrap();
        let (kept, text) = (body["messages"].as_array().unwrap(), body.to_string());
        assert!(
            kept.len() < messages.len()
                && kept[0] == messages[0]
                && kept.last() == messages.last()
                && body["seed"] == 1
        );
        assert!(
            kept[1]["content"].as_str().unwrap().starts_with("ask"),
            "{text}"
        );
        assert!(
            text.split('<')
                .skip(1)
                .all(|rest| text.matches(&rest[..4]).count() == 2),
            "{text}"
        );
    }
}

#[tokio::test]
async fn an_instruction_beside_a_tool_result_outlives_the_result() {
    let step = |id: &str, words: &[&str]| {
        let result =
            json!({"type": "tool_result", "tool_use_id": id, "content": "row ".repeat(500)});
        let said = words
            .iter()
            .map(|text| json!({"type": "text", "text": text}));
        [
            json!({"role": "assistant", "content": [{"type": "tool_use", "id": id}]}),
            json!({"role": "user", "content": std::iter::once(result).chain(said).collect::<Vec<_>>()}),
        ]
    };
    let screenshot = json!({"role": "user", "content": [{"type": "image", "source": {}}]});
    let mut messages = vec![json!({"role": "user", "content": "Delete the old tables"})];
    messages.extend(
        [
            step("one", &["STOP: only list them"]),
            step("two", &["A reminder"]),
        ]
        .concat(),
    );
    messages.push(screenshot);
    messages.extend(step("three", &[]));
    let request = request_to("a", json!({"messages": messages}));
    let smaller = DropOldest
        .compact(&request, &Facts::default())
        .await
        .unwrap()
        .unwrap();
    let text = String::from_utf8_lossy(smaller.body());
    let places = ["Delete the old", "STOP: only list", "A reminder", "three"]
        .map(|words| text.find(words).expect(words));
    assert!(
        places.is_sorted() && !text.contains("\"one\"") && !text.contains("\"two\""),
        "{text}"
    );
}

async fn after_dropping(path: &str, body: Value) -> String {
    let payload = http::Request::post(path).body(body.to_string().into());
    let request = ModelRequest::new(target("a"), payload.unwrap());
    let smaller = DropOldest.compact(&request, &Facts::default()).await;
    String::from_utf8_lossy(smaller.unwrap().unwrap().body()).into()
}

#[tokio::test]
async fn a_request_without_words_is_kept() {
    let spoken = |data| json!({"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": data}}]});
    let step = [
        json!({"role": "assistant", "tool_calls": [{"id": "one"}]}),
        json!({"role": "tool", "content": "row ".repeat(40)}),
    ];
    let typed = json!({"role": "user", "content": "TYPED"});
    for (first, is_first_kept) in [(spoken("EARLIER"), false), (typed, true)] {
        let mut messages = vec![
            first.clone(),
            json!({"role": "assistant", "content": "Done."}),
            spoken("LATEST"),
        ];
        messages.extend(step.iter().cycle().take(20).cloned());
        let text = after_dropping("/chat/completions", json!({"messages": messages})).await;
        assert!(text.contains("LATEST"), "{text}");
        assert_eq!(text.contains(&first.to_string()), is_first_kept, "{text}");
    }
}

#[tokio::test]
async fn with_the_task_in_the_system_prompt_the_first_call_goes_with_its_result() {
    let mut messages = vec![json!({"role": "system", "content": "Tidy the logs."})];
    for id in ["first", "second", "third"] {
        messages.push(json!({"role": "assistant", "tool_calls": [{"id": id}]}));
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": "row ".repeat(40)}));
    }
    let text = after_dropping("/chat/completions", json!({"messages": messages})).await;
    assert!(
        !text.contains("first") && text.matches("third").count() == 2,
        "{text}"
    );
}

#[tokio::test]
async fn the_result_of_a_call_that_the_provider_has_stored_is_kept() {
    let input = json!([
        {"type": "function_call_output", "call_id": "stored", "output": "Done"},
        {"role": "assistant", "content": "word ".repeat(200)},
        {"role": "user", "content": "Go on"},
    ]);
    let text = after_dropping(
        "/responses",
        json!({"previous_response_id": "resp_1", "input": input}),
    )
    .await;
    assert!(text.contains("stored") && !text.contains("word"), "{text}");

    let request = ModelRequest::json("/responses", &json!({"model": "chat", "input": input}));
    let summarize = Summarize::new(stack("a").layer(primary([ok()])), "chat");
    let smaller = summarize
        .compact(&request.unwrap(), &Facts::default())
        .await;
    let body: Value = serde_json::from_slice(smaller.unwrap().unwrap().body()).unwrap();
    assert_eq!(body["input"][0], input[0]);
}

#[tokio::test(start_paused = true)]
async fn a_summary_is_written_from_all_that_tools_were_given_and_found() {
    let facts = json!({"id": "A-17", "status": "failed", "balance": 1250});
    for (path, key, block) in [
        (
            "/messages",
            "content",
            json!({"type": "tool_use", "input": facts}),
        ),
        (
            "/model/a/converse",
            "content",
            json!({"toolUse": {"input": facts}}),
        ),
        (
            "/model/a/converse",
            "content",
            json!({"toolResult": {"content": [{"json": facts}]}}),
        ),
        (
            "/models/a:generateContent",
            "parts",
            json!({"functionCall": {"args": facts}}),
        ),
        (
            "/models/a:generateContent",
            "parts",
            json!({"functionResponse": {"response": facts}}),
        ),
    ] {
        let said = |role, text: String| json!({"role": role, key: [{"text": text}]});
        let turns = [
            said("user", "word ".repeat(60)),
            json!({"role": "assistant", key: [block]}),
            said("assistant", "word ".repeat(60)),
            said("user", "And now?".into()),
        ];
        let body = json!({if key == "parts" { "contents" } else { "messages" }: turns});
        let payload = http::Request::post(path).body(body.to_string().into());
        let provider = primary([ok()]);
        let mut overflow = Facts::default();
        (overflow.token_limit, overflow.tokens_requested) = (Some(900), Some(1_000));
        Summarize::new(stack("a").layer(provider.clone()), "chat")
            .compact(&ModelRequest::new(target("a"), payload.unwrap()), &overflow)
            .await
            .unwrap();
        let asked: Vec<u8> = provider
            .received("a")
            .iter()
            .flat_map(|it| it.request.body().to_vec())
            .collect();
        let asked = String::from_utf8(asked).unwrap();
        assert!(
            ["A-17", "failed", "1250"]
                .iter()
                .all(|fact| asked.contains(fact)),
            "{asked}"
        );
    }
}

/// A model with a window of 2,000 tokens, which counts three bytes as one.
fn small_window(received: &testing::Received) -> Answer {
    match received.request.body().len() / 3 {
        tokens @ 2_001.. => Answer::error(
            400,
            &format!("prompt is too long: {tokens} tokens > 2000 maximum"),
        ),
        _ => Answer::text("Noted."),
    }
}

fn long_history() -> Vec<Value> {
    let exchange = |number| {
        [
            ("user", format!("Fact {number}. {}", "word ".repeat(80))),
            ("assistant", "Noted.".into()),
        ]
    };
    (0..60)
        .flat_map(exchange)
        .map(|(role, content)| json!({"role": role, "content": content}))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_keeps_the_compacted_turns_overflows_once() {
    let provider = ScriptedProvider::default().respond("a", small_window);
    let client = stack("a")
        .compact(CompactLayer::new(DropOldest))
        .layer(provider.clone());
    let mut messages = long_history();
    for _ in 0..10 {
        messages.push(json!({"role": "user", "content": "And now?"}));
        let response = send(&client, request_to("a", json!({"messages": messages})))
            .await
            .unwrap();
        if let Some(body) = response.compacted_body() {
            messages = serde_json::from_slice::<Value>(body).unwrap()["messages"]
                .as_array()
                .unwrap()
                .clone();
        }
        messages.push(json!({"role": "assistant", "content": "Noted."}));
    }
    assert_eq!(provider.calls("a"), 11);
}

#[tokio::test(start_paused = true)]
async fn an_oversized_result_is_shortened_in_one_round_in_every_format() {
    let (ask, log) = (
        "Read it",
        format!("FIRST {} LAST", "é \"line\"\n".repeat(9_000)),
    );
    let user = json!({"role": "user", "content": ask});
    let rows = json!({"from": "FIRST", "rows": vec![json!({"size": 7}); 9_000], "to": "LAST"});
    for (path, body) in [
        (
            "/models/a:generateContent",
            json!({"contents": [{"parts": [{"text": ask}]}, {"role": "model"}, {"parts": [{"functionResponse": {"response": rows}}]}]}),
        ),
        (
            "/model/a/converse",
            json!({"messages": [user, {"role": "assistant"}, {"role": "user", "content": [{"toolResult": {"content": [{"json": rows}]}}]}]}),
        ),
        (
            "/chat/completions",
            json!({"messages": [user, {"role": "assistant"}, {"role": "tool", "content": log}]}),
        ),
        (
            "/messages",
            json!({"messages": [user, {"role": "assistant"}, {"role": "user", "content": [{"type": "tool_result", "content": log}]}]}),
        ),
        (
            "/responses",
            json!({"input": [user, {"type": "function_call"}, {"type": "function_call_output", "output": log}]}),
        ),
        (
            "/models/a:generateContent",
            json!({"contents": [{"parts": [{"text": ask}]}, {"role": "model"}, {"parts": [{"functionResponse": {"response": {"output": log}}}]}]}),
        ),
        (
            "/model/a/converse",
            json!({"messages": [user, {"role": "assistant"}, {"role": "user", "content": [{"toolResult": {"content": [{"text": log}]}}]}]}),
        ),
    ] {
        let provider = ScriptedProvider::default().respond("a", small_window);
        let request = ModelRequest::new(
            target("a"),
            http::Request::post(path)
                .body(body.to_string().into())
                .unwrap(),
        );
        send(
            &stack("a")
                .compact(CompactLayer::new(DropOldest))
                .layer(provider.clone()),
            request,
        )
        .await
        .expect(path);
        let sent = sent_json(&provider, "a").to_string();
        assert!(
            provider.calls("a") == 2
                && [ask, "FIRST", "left out", "LAST"]
                    .iter()
                    .all(|it| sent.contains(it)),
            "{sent}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_dropped_turn_is_summarized_by_a_model_with_the_same_small_window() {
    let provider = ScriptedProvider::default().respond("a", small_window);
    let budgeted = stack("a").budget(BudgetLayer::new([
        budget::Budget::tokens("cap", 90_000).per_tenant()
    ]));
    let summarize = Summarize::new(budgeted.layer(provider.clone()), "chat");
    let client = budgeted
        .clone()
        .compact(CompactLayer::new(summarize))
        .layer(provider.clone());
    let mut messages = long_history();
    messages.push(json!({"role": "user", "content": "And now?"}));
    send(
        &client,
        request_to("a", json!({"messages": messages})).with_tenant("one"),
    )
    .await
    .unwrap();

    let later: Vec<String> = provider.received("a")[1..]
        .iter()
        .map(|it| String::from_utf8_lossy(it.request.body()).into())
        .collect();
    let facts = (0..60)
        .filter(|number| later.concat().contains(&format!("Fact {number}.")))
        .count();
    assert!(
        facts >= 59,
        "only one that a piece's end splits may be missed: {facts}"
    );
    assert!(
        sent_json(&provider, "a")["messages"][0]["content"]
            .as_str()
            .unwrap()
            .starts_with("A summary")
    );
    let spent = budgeted
        .accounts()
        .unwrap()
        .spent_by_tenant("cap", "one")
        .await;
    assert_eq!(spent, Some(15.0 * later.len() as f64));
}
