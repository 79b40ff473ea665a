//! The kinds of tools and items that only Responses has, and tools that a backup may go without.

use super::*;

fn codex_tools() -> Value {
    json!([
        {"type": "namespace", "name": "agents", "description": "Manages agents.", "tools": [{"type": "function", "name": "list"}]},
        {"type": "custom", "name": "patch", "description": "Edits.", "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}},
        {"type": "tool_search", "execution": "client", "description": "Finds tools.", "parameters": {"type": "object"}},
    ])
}

#[tokio::test]
async fn each_kind_of_tool_becomes_a_function_and_its_calls_come_back_as_that_kind() {
    #[rustfmt::skip]
    let cases = [
        ("agents__list", json!({"all": true}), json!({"type": "function_call", "namespace": "agents", "name": "list", "arguments": "{\"all\":true}"})),
        ("patch", json!({"input": "*** Begin\n\"x\""}), json!({"type": "custom_tool_call", "name": "patch", "input": "*** Begin\n\"x\""})),
        ("tool_search", json!({"query": "mail"}), json!({"type": "tool_search_call", "execution": "client", "arguments": {"query": "mail"}})),
    ];
    for (function, arguments, expected) in cases {
        let provider = primary([calling("c1", function, arguments.clone())]);
        let client = only(&speaking(OPENAI), &provider);
        let body = question(RESPONSES, json!({"tools": codex_tools(), "stream": true}));
        let mut response = send(&client, request_in(RESPONSES, body)).await.unwrap();
        let events = events(&drain(response.body_mut()).await.0);
        let done = events
            .iter()
            .find(|event| event["type"] == "response.output_item.done");
        let item = &done.unwrap()["item"];
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(item[key], *value, "{function}");
        }

        let next = json!({"tools": codex_tools(),
            "input": [{"role": "user", "content": "Hi"}, item, {"type": "custom_tool_call_output", "call_id": "c1", "output": "OK"}]});
        let sent = translated_to(RESPONSES, OPENAI, next).await;
        assert_eq!(
            sent["messages"][1]["tool_calls"][0]["function"],
            json!({"name": function, "arguments": arguments.to_string()})
        );
        assert_eq!(sent["messages"][2]["content"], "OK");
        assert!(
            sent["tools"][1]["function"]["description"]
                .as_str()
                .unwrap()
                .ends_with("start: /.+/")
        );
    }
}

#[tokio::test]
async fn tools_that_items_bring_join_the_others_once() {
    let mail = json!({"type": "namespace", "name": "mail", "tools": [{"type": "function", "name": "send"}]});
    let input = json!([
        {"type": "additional_tools", "role": "developer", "tools": [mail, {"type": "function", "name": "wait"}]},
        {"role": "user", "content": "Hi"},
        {"type": "tool_search_call", "execution": "client", "call_id": "c1", "arguments": {}},
        {"type": "tool_search_output", "execution": "client", "call_id": "c1", "tools": [mail]},
    ]);
    let sent = translated_to(RESPONSES, OPENAI, json!({"input": input})).await;
    let names: Vec<&Value> = sent["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| &tool["function"]["name"])
        .collect();
    assert_eq!(names, ["wait", "mail__send"]);
    assert_eq!(
        sent["messages"][2]["content"],
        "You can now call these tools: mail__send"
    );
}

#[tokio::test]
async fn a_backup_compacts_into_a_summary_that_every_target_can_read() {
    for is_stream in [false, true] {
        let provider = primary([Answer::text("They want a blue door.")]);
        let input =
            json!([{"role": "user", "content": "Paint it"}, {"type": "compaction_trigger"}]);
        let body = json!({"input": input, "tools": codex_tools(), "stream": is_stream});
        let mut response = send(
            &only(&speaking(OPENAI), &provider),
            request_in(RESPONSES, body),
        )
        .await
        .unwrap();
        let text = drain(response.body_mut()).await.0;
        let answer = match is_stream {
            true => events(&text).pop().unwrap()["response"].take(),
            false => serde_json::from_str(&text).unwrap(),
        };
        let [item] = &answer["output"].as_array().unwrap()[..] else {
            panic!("{answer}")
        };
        assert_eq!(item["type"], "compaction");
        assert_eq!(
            text.matches("event: response.output_item.done").count(),
            usize::from(is_stream)
        );

        for to in FORMATS {
            let sent = translated_to(
                RESPONSES,
                to,
                json!({"input": [item, {"role": "user", "content": "Go on"}]}),
            )
            .await
            .to_string();
            assert!(sent.contains("They want a blue door."), "{sent}");
            assert!(!sent.contains("encrypted_content"), "{sent}");
        }
    }
}

#[tokio::test]
async fn a_backup_goes_without_a_providers_tool_only_if_the_route_allows_it() {
    let searched = json!([{"role": "user", "content": "Hi"}, {"type": "web_search_call", "id": "ws_1"}, {"role": "user", "content": "And?"}]);
    for (from, to, fields) in [
        (
            RESPONSES,
            ANTHROPIC,
            json!({"tools": [{"type": "web_search"}], "input": searched}),
        ),
        (
            ANTHROPIC,
            OPENAI,
            json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        ),
        (GEMINI, OPENAI, json!({"tools": [{"googleSearch": {}}]})),
        (OPENAI, GEMINI, json!({"web_search_options": {}})),
    ] {
        let provider = primary([saying(to, "Hello")]);
        let route = Route::new([speaking(to).model("a")]);
        let request = request_in(from, question(from, fields));
        let strict = StackLayer::new(route.clone().optional_tools(["code_interpreter"]))
            .layer(provider.clone());
        assert_eq!(
            send(&strict, request.clone()).await.unwrap_err().code(),
            "unsupported_request"
        );

        let lenient = StackLayer::new(route.optional_tools(["web_search"])).layer(provider.clone());
        let response = send(&lenient, request).await.unwrap();
        assert!(
            response.changed().iter().any(|field| field == "tools"),
            "{from}"
        );
        assert_eq!(sent_json(&provider, "a")["tools"], Value::Null);
    }
}

#[tokio::test]
async fn a_backup_of_the_same_format_loses_an_optional_tool_only_by_refusing_it() {
    let provider = primary([
        Answer::error(400, "Tool type web_search is not available"),
        saying(RESPONSES, "Hello"),
    ]);
    let route = Route::new([speaking(RESPONSES).model("a")]).optional_tools(["web_search"]);
    let tools = json!({"tools": [{"type": "web_search"}, {"type": "function", "name": "f"}]});
    answer_json(
        &StackLayer::new(route).layer(provider.clone()),
        RESPONSES,
        question(RESPONSES, tools),
    )
    .await;
    assert_eq!(provider.calls("a"), 2);
    assert_eq!(
        sent_json(&provider, "a")["tools"],
        json!([{"type": "function", "name": "f"}])
    );
}
