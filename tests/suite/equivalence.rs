//! A request goes elsewhere only if the answer would mean the same.

use crate::common::*;

fn host(name: &str) -> Provider {
    Provider::new(name, &format!("https://{name}.example/v1"))
        .unwrap()
        .api_key(&format!("key-of-{name}"))
        .unwrap()
}

fn two_accounts() -> Route {
    Route::new([host("one").model("a"), host("two").model("b")])
}

fn post(path: &str, mut body: Value) -> ModelRequest {
    body["model"] = "chat".into();
    ModelRequest::json(path, &body).unwrap()
}

fn response(id: &str) -> Value {
    json!({"id": id, "object": "response", "status": "completed", "output": [{"type": "message", "id": "item_1"}]})
}

#[tokio::test(start_paused = true)]
async fn stored_state_stays_with_the_routes_first_and_the_error_says_why() {
    let part = |part: Value| json!({"messages": [{"role": "user", "content": [part]}]});
    let cases = [
        (
            "previous_response_id",
            json!({"previous_response_id": "resp_1"}),
        ),
        ("conversation", json!({"conversation": {"id": "conv_1"}})),
        ("item_reference", json!({"input": [{"id": "item_1"}]})),
        (
            "compaction",
            json!({"input": [{"type": "compaction", "encrypted_content": "x"}]}),
        ),
        ("background", json!({"background": true})),
        (
            "vector_store_ids",
            json!({"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]}),
        ),
        (
            "container",
            json!({"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}),
        ),
        (
            "file_id",
            part(json!({"type": "file", "file": {"file_id": "file_1"}})),
        ),
        (
            "s3Location",
            part(json!({"image": {"source": {"s3Location": {"uri": "s3://b/k"}}}})),
        ),
        (
            "cachedContent",
            json!({"cached_content": "cachedContents/1"}),
        ),
        (
            "fileUri",
            json!({"contents": [{"parts": [{"fileData": {"file_uri": "gs://b/k"}}]}]}),
        ),
        (
            "guardrailConfig",
            json!({"guardrailConfig": {"guardrailIdentifier": "g"}}),
        ),
    ];
    for (field, body) in cases {
        let provider = primary([status(500)]);
        let error = send(
            &StackLayer::new(two_accounts()).layer(provider.clone()),
            post("/responses", body),
        )
        .await
        .unwrap_err();
        if ["conversation", "background", "container"].contains(&field) {
            assert!(error.may_have_run(), "{field}");
            assert_eq!((provider.calls("a"), provider.calls("b")), (1, 0));
            continue;
        }
        assert_eq!(
            (error.kind(), provider.calls("a"), provider.calls("b")),
            (Kind::ServerError, 4, 0),
            "{field}"
        );
        let header = format!("{:?}", error.to_http().headers());
        for shown in [error.to_string(), format!("{error:#}"), header] {
            assert!(
                shown.contains("two/b") && shown.contains(&format!("`{field}`")),
                "{shown}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_only_looks_like_stored_state_falls_back() {
    let bodies = [
        json!({"previous_response_id": null, "background": false, "input": "Read \"file_id\": \"file_1\""}),
        json!({"input": [{"type": "reasoning", "id": "rs_1", "encrypted_content": "x"}, {"role": "user", "id": "m", "content": "Hi"}]}),
        json!({"tools": [{"parameters": {"properties": {"file_id": {"type": "string"}}}}, {"container": {"type": "auto"}}]}),
        json!({"messages": [{"content": [{"type": "tool_use", "input": {"file_id": "ours"}}]}], "metadata": {"file_id": "ours"}}),
        json!({"contents": [{"parts": [{"fileData": {"fileUri": "https://example.com/a.png"}}]}]}),
    ];
    for body in bodies {
        let client = StackLayer::new(two_accounts()).layer(primary([status(500)]));
        assert_eq!(
            served_by(send(&client, post("/responses", body)).await),
            "b"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn state_goes_to_the_account_that_made_it() {
    let streamed =
        Answer::events().event(json!({"type": "response.completed", "response": response("made")}));
    let contained =
        json!({"type": "message", "content": [], "container": {"expires_at": "", "id": "made"}});
    let cases = [
        (
            "/responses",
            Answer::raw(200, response("made").to_string()),
            post("/responses", json!({"previous_response_id": "made"})),
        ),
        (
            "/responses",
            streamed.clone(),
            post(
                "/responses",
                json!({"input": [{"type": "item_reference", "id": "item_1"}]}),
            ),
        ),
        (
            "/responses",
            streamed,
            post("/responses/made/cancel", json!({})),
        ),
        (
            "/chat/completions",
            Answer::raw(200, contained.to_string()),
            post("/chat/completions", json!({"container": "made"})),
        ),
        (
            "/vector_stores",
            Answer::raw(200, r#"{"id": "made"}"#),
            post(
                "/responses",
                json!({"tools": [{"vector_store_ids": ["made"]}]}),
            ),
        ),
    ];
    for (path, answer, follow_up) in cases {
        let provider = primary([status(401), ok()]).script("b", [answer, ok(), status(401)]);
        let client = StackLayer::new(two_accounts()).layer(provider.clone());
        drain(
            send(&client, post(path, json!({})))
                .await
                .unwrap()
                .body_mut(),
        )
        .await;
        assert_eq!(
            served_by(send(&client, follow_up.clone()).await),
            "b",
            "{path}"
        );
        assert_eq!(
            (
                send(&client, follow_up).await.unwrap_err().kind(),
                provider.calls("a")
            ),
            (Kind::Authentication, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn state_may_go_to_another_model_of_its_account_or_to_an_equivalent_target() {
    let routes = [
        Route::new([
            host("one").model("a"),
            host("two").model("c"),
            host("one").model("b"),
        ]),
        two_accounts().equivalent([host("one").target("a"), host("two").target("b")]),
    ];
    for route in routes {
        let provider = primary([status(401)]).script("c", [ok()]);
        let request = post("/responses", json!({"previous_response_id": "resp_1"}));
        assert_eq!(
            served_by(send(&StackLayer::new(route).layer(provider), request).await),
            "b"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_pool_a_detour_nor_a_hedge_takes_state_elsewhere() {
    let [a, b] = [host("one").model("a"), host("two").model("b")];
    let route = Route::default()
        .pool([a, b.clone().weight(1_000)])
        .on(Kind::Authentication, [b]);
    let provider = primary([status(401).after(secs(9))]);
    let client = StackLayer::new(route)
        .hedge(HedgeLayer::after(secs(1)))
        .layer(provider.clone());
    let error = send(
        &client,
        post("/responses", json!({"previous_response_id": "resp_1"})),
    )
    .await
    .unwrap_err();
    assert_eq!(
        (error.kind(), provider.calls("b")),
        (Kind::Authentication, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn embeddings_stay_with_their_model() {
    let vectors = Answer::raw(200, r#"{"data": [{"embedding": [0.5]}]}"#);
    let provider = primary([]).respond("a", move |it| {
        if it.request.uri().host() == Some("one.example") {
            status(401)
        } else {
            vectors.clone()
        }
    });
    let embed = async |route| {
        send(
            &StackLayer::new(route).layer(provider.clone()),
            post("/embeddings", json!({})),
        )
        .await
    };
    assert!(
        embed(two_accounts())
            .await
            .unwrap_err()
            .to_string()
            .contains("vectors would not match")
    );
    let same_model = embed(two_accounts().then(host("two").model("a")))
        .await
        .unwrap();
    assert_eq!(
        (same_model.target(), provider.calls("b")),
        (&host("two").target("a"), 0)
    );
}
