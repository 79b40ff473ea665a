//! Conversations that a provider stores, on a route whose backup does not have them.

use bytes::Bytes;
use llm_tower::conversation::{ConversationLayer, ConversationStore, MemoryStore};

use super::*;

/// An answer of the primary's, with its reasoning.
fn stored(number: u32) -> Answer {
    let output = json!([
        {"type": "reasoning", "id": format!("rs_{number}"), "summary": []},
        {"type": "message", "id": format!("msg_{number}"), "role": "assistant", "content": [{"type": "output_text", "text": format!("A{number}")}]},
    ]);
    let response = json!({"id": format!("resp_{number}"), "status": "completed", "output": output});
    Answer::raw(200, response.to_string())
}

/// A failure that moves one call on, and leaves the circuit closed.
fn down() -> Answer {
    status(400)
}

fn stack_with(backup: &str) -> StackLayer {
    StackLayer::new(Route::new([
        speaking(RESPONSES).model("a"),
        speaking(backup).named("other").model("b"),
    ]))
}

fn turn(words: &str, previous: &Value) -> Value {
    json!({"input": words, "previous_response_id": previous})
}

/// What each turn of a request says.
fn words_in(turns: &Value) -> Vec<&str> {
    let said = turns.as_array().unwrap().iter().map(|turn| {
        let content = &turn["content"];
        content
            .as_str()
            .or(content[0]["text"].as_str())
            .or(turn["id"].as_str())
            .unwrap()
    });
    said.collect()
}

#[tokio::test]
async fn a_conversation_goes_on_at_the_backup_and_back_at_the_primary() {
    let provider = primary([stored(1), stored(2), down(), stored(4), stored(5)])
        .script("b", [Answer::text("B3")]);
    let client = stack_with(OPENAI).layer(provider.clone());
    let first = answer_json(
        &client,
        RESPONSES,
        json!({"input": "Q1", "instructions": "Only this turn"}),
    )
    .await;
    let second = answer_json(&client, RESPONSES, turn("Q2", &first["id"])).await;
    assert_eq!(
        sent_json(&provider, "a"),
        json!({"model": "a", "input": "Q2", "previous_response_id": "resp_1"})
    );

    let third = answer_json(&client, RESPONSES, turn("Q3", &second["id"])).await;
    assert_eq!(
        words_in(&sent_json(&provider, "b")["messages"]),
        ["Q1", "A1", "Q2", "A2", "Q3"]
    );

    let mut fourth = send(&client, request_in(RESPONSES, turn("Q4", &third["id"])))
        .await
        .unwrap();
    assert!(
        fourth
            .changed()
            .iter()
            .any(|field| field == "previous_response_id")
    );
    let sent = sent_json(&provider, "a");
    assert_eq!(
        words_in(&sent["input"]),
        ["Q1", "rs_1", "A1", "Q2", "rs_2", "A2", "Q3", "B3", "Q4"]
    );
    assert_eq!(
        [&sent["previous_response_id"], &sent["input"][7]["id"]],
        [&Value::Null; 2]
    );

    answer_json(
        &client,
        RESPONSES,
        turn("Q5", &body_json(&mut fourth).await["id"]),
    )
    .await;
    assert_eq!(sent_json(&provider, "a")["previous_response_id"], "resp_4");
}

#[tokio::test]
async fn references_to_streamed_items_are_written_out_only_for_those_who_lack_them() {
    let provider = primary([stored(1), down(), down()]).script("b", [stored(2)]);
    let client = stack_with(RESPONSES).layer(provider.clone());
    for _ in 0..2 {
        let mut response = send(
            &client,
            request_in(RESPONSES, json!({"input": "Q", "stream": true})),
        )
        .await
        .unwrap();
        drain(response.body_mut()).await;
    }
    let input =
        ["rs_1", "msg_1", "rs_2", "msg_2"].map(|id| json!({"type": "item_reference", "id": id}));
    answer_json(&client, RESPONSES, json!({"input": input})).await;
    assert_eq!(
        words_in(&sent_json(&provider, "a")["input"]),
        ["rs_1", "msg_1", "A2"]
    );
    assert_eq!(
        words_in(&sent_json(&provider, "b")["input"]),
        ["A1", "rs_2", "msg_2"]
    );
}

#[tokio::test]
async fn one_tenant_cannot_read_anothers_turns_by_their_ids() {
    let provider = primary([stored(1), down()]).script("b", [Answer::text("Secret")]);
    let client = stack_with(OPENAI).layer(provider.clone());
    let mut stolen = Vec::new();
    for _ in 0..2 {
        let request = request_in(RESPONSES, json!({"input": "Secret"})).with_tenant("ann");
        let answer = body_json(&mut send(&client, request).await.unwrap()).await;
        let item = &answer["output"][0]["id"];
        stolen.push(request_in(
            RESPONSES,
            turn("What did I say?", &answer["id"]),
        ));
        stolen.push(request_in(
            RESPONSES,
            json!({"input": [{"type": "item_reference", "id": item}]}),
        ));
        stolen.push(request_in(RESPONSES, json!({"input": [{"id": item}]})));
    }
    stolen.push(request_in(
        RESPONSES,
        json!({"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}),
    ));
    stolen.push(request_in("/responses/resp_1/input_items", json!({})));
    let escaped = r#"{"model": "chat", "input": [{"type": "item_reference", "id": "msg\u005f1"}]}"#;
    stolen.push(
        ModelRequest::from_http(http::Request::post(RESPONSES).body(escaped.into()).unwrap())
            .unwrap(),
    );
    for request in &stolen {
        for request in [request.clone().with_tenant("bob"), request.clone()] {
            assert_eq!(
                send(&client, request).await.unwrap_err().code(),
                "not_found"
            );
        }
    }
    assert_eq!([provider.calls("a"), provider.calls("b")], [2, 1]);
    assert_eq!(
        served_by(send(&client, stolen[0].clone().with_tenant("ann")).await),
        "b"
    );
}

#[tokio::test(start_paused = true)]
async fn an_id_that_is_not_remembered_goes_to_its_maker_unless_we_made_it_up() {
    let small = || MemoryStore::new(1 << 20, secs(60));
    for (first, pause) in [
        (json!({"input": "Q", "store": false}), 0),
        (json!({"input": "Q"}), 61),
        (json!({"input": "Q".repeat(2 << 20)}), 0),
    ] {
        let provider = primary([stored(1), down()]);
        let client = stack_with(OPENAI)
            .conversations(ConversationLayer::new(small()))
            .layer(provider.clone());
        let primarys = answer_json(&client, RESPONSES, first.clone()).await;
        let backups = answer_json(&client, RESPONSES, first).await;
        sleep(secs(pause)).await;

        let error = send(&client, request_in(RESPONSES, turn("Q2", &primarys["id"])))
            .await
            .unwrap_err();
        assert_eq!(error.target().unwrap().model(), "a");
        let error = send(&client, request_in(RESPONSES, turn("Q2", &backups["id"])))
            .await
            .unwrap_err();
        assert!(
            error.message().contains("send the whole conversation"),
            "{error}"
        );
        assert_eq!([provider.calls("a"), provider.calls("b")], [3, 1]);
    }
}

#[tokio::test]
async fn a_full_store_forgets_what_was_used_longest_ago() {
    let store = MemoryStore::new(25_000, secs(60));
    for key in ["a", "b", "c"] {
        store.put(key, vec![0; 10_000].into()).await.unwrap();
        store.get("a").await.unwrap();
    }
    for (key, is_kept) in [("a", true), ("b", false), ("c", true)] {
        assert_eq!(store.get(key).await.unwrap().is_some(), is_kept, "{key}");
    }
}

struct Hanging(Arc<Mutex<usize>>);

#[async_trait::async_trait]
impl ConversationStore for Hanging {
    async fn get(&self, _: &str) -> Result<Option<Bytes>, BoxError> {
        std::future::pending().await
    }

    async fn put(&self, _: &str, _: Bytes) -> Result<(), BoxError> {
        *self.0.lock().unwrap() += 1;
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_hangs_costs_one_wait_and_a_route_with_no_backup_never_writes() {
    let puts = Arc::new(Mutex::new(0));
    let lone = StackLayer::new(Route::new([speaking(RESPONSES).model("a")]));
    for (stack, expected) in [(lone, 0), (stack_with(OPENAI), 1)] {
        let client = stack
            .conversations(ConversationLayer::new(Hanging(puts.clone())))
            .layer(primary([stored(1)]));
        assert_eq!(
            answer_json(&client, RESPONSES, json!({"input": "Q"})).await["id"],
            "resp_1"
        );
        assert_eq!(*puts.lock().unwrap(), expected);
    }
}

#[tokio::test]
async fn conversations_outlast_a_reload() {
    let provider = primary([down()]);
    let running = RunningStack::new(stack_with(OPENAI), provider.clone());
    let first = answer_json(&running.client(), RESPONSES, json!({"input": "Q1"})).await;
    running.reload(stack_with(OPENAI));
    answer_json(&running.client(), RESPONSES, turn("Q2", &first["id"])).await;
    assert_eq!(sent_json(&provider, "b")["messages"][0]["content"], "Q1");
}
