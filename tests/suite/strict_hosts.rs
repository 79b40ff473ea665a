//! A host with no preset gets, by refusing, each repair that a preset gets from the start.

use crate::common::*;

const CHAT: &str = "/chat/completions";

fn tool_loop(id: &str) -> Value {
    json!([
        {"role": "developer", "content": "Be brief"},
        {"role": "user", "content": "Go"},
        {"role": "assistant", "thinking_blocks": [], "tool_calls": [{"id": id, "extra_content": {"x": 1}, "function": {"name": "f", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": id, "content": "OK"},
        {"role": "user", "content": "More"},
    ])
}

fn sent_to(path: &str, mut body: Value) -> ModelRequest {
    body["model"] = "chat".into();
    ModelRequest::json(path, &body).unwrap()
}

#[tokio::test]
async fn each_refusal_is_mended_in_whatever_format() {
    let long = "c".repeat(70);
    let chat = json!({"messages": tool_loop(&long), "temperature": 1.9, "n": 1, "user": long});
    let chunks = json!({"messages": [{"role": "assistant", "content": [{"type": "thinking", "thinking": [{"text": "Hm"}]}, {"type": "text", "text": "Hi"}]}]});
    let named = json!({"tools": [{"function": {"name": "f"}}, {"function": {"name": "g"}}], "tool_choice": {"type": "function", "function": {"name": "g"}}});
    let responses = json!({"input": [{"role": "developer", "content": "Hi"}, {"type": "function_call", "call_id": long},
        {"type": "function_call_output", "call_id": long}]});
    let thinking =
        |signature: &str| json!({"type": "thinking", "thinking": "Hm", "signature": signature});
    let messages = json!({"thinking": {"type": "adaptive"}, "messages": [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": [thinking(""), thinking("s"), {"type": "tool_use", "id": "a.b:0"}]},
    ]});
    let converse = json!({"messages": [{"content": [{"toolUse": {"toolUseId": long}}]}]});
    let gemini = json!({"contents": [
        {"parts": [{"functionCall": {"id": "1", "name": "f"}, "thoughtSignature": "real"}]},
        {"parts": [{"functionCall": {"id": "2", "name": "f"}}]},
    ]});
    let is_short: fn(&Value) -> bool = |id| id.as_str().unwrap().len() == 9;
    #[rustfmt::skip]
    type IsMended = fn(&Value) -> bool;
    let cases: Vec<(&str, &Value, &str, &str, IsMended)> = vec![
        (
            CHAT,
            &chat,
            "Invalid 'messages[2].tool_calls[0].id': string too long. Expected a string with maximum length 40, but got a string with length 70 instead.",
            "/messages/3/tool_call_id",
            is_short,
        ),
        (
            CHAT,
            &chat,
            "Tool call id was ccc but must be a-z, A-Z, 0-9, with a length of 9.",
            "/messages/2/tool_calls/0/id",
            is_short,
        ),
        (
            CHAT,
            &chat,
            "Unexpected role 'user' after role 'tool'",
            "/messages/4/role",
            |role| role == "assistant",
        ),
        (
            CHAT,
            &chat,
            "messages.0.role: Input should be 'system', 'user', 'assistant' or 'tool'",
            "/messages/0/role",
            |role| role == "system",
        ),
        (
            CHAT,
            &chat,
            "temperature: Input should be less than or equal to 1.5",
            "/temperature",
            |value| value == 1.5,
        ),
        (
            CHAT,
            &chat,
            "Unsupported parameter: 'n' is not supported with this model.",
            "/n",
            Value::is_null,
        ),
        (
            CHAT,
            &chat,
            "Invalid 'user': string too long. Expected a string with maximum length 64.",
            "/user",
            |id| id.as_str().unwrap().len() == 64,
        ),
        (
            CHAT,
            &chat,
            "Additional properties are not allowed ('thinking_blocks' was unexpected)",
            "/messages/2/thinking_blocks",
            Value::is_null,
        ),
        (
            CHAT,
            &chat,
            "messages[2].tool_calls[0].extra_content: unexpected field",
            "/messages/2/tool_calls/0/extra_content",
            Value::is_null,
        ),
        (
            CHAT,
            &chunks,
            "Invalid value: 'thinking'. Supported values are: 'text' and 'refusal'.",
            "/messages/0/reasoning_content",
            |text| text == "Hm",
        ),
        (
            CHAT,
            &named,
            "Invalid tool_choice type: 'object'. Supported string values: none, auto, required",
            "/tools",
            |tools| *tools == json!([{"function": {"name": "g"}}]),
        ),
        (
            "/responses",
            &responses,
            "Invalid 'input[1].call_id': string too long. Expected a string with maximum length 64.",
            "/input/2/call_id",
            is_short,
        ),
        (
            "/responses",
            &responses,
            "unknown variant `developer`, expected one of `system`, `user`",
            "/input/0/role",
            |role| role == "system",
        ),
        (
            "/messages",
            &messages,
            "messages.1.content.2.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
            "/messages/1/content/2/id",
            is_short,
        ),
        (
            "/messages",
            &messages,
            "messages.1.content.0: Invalid `signature` in `thinking` block",
            "/messages/1/content/0/signature",
            |it| it == "s",
        ),
        (
            "/messages",
            &messages,
            "messages.1.content.1: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. \
            These blocks must remain as they were in the original response.",
            "",
            |body| {
                body["thinking"].is_object() && body["messages"][1]["content"][1]["id"].is_string()
            },
        ),
        (
            "/model/chat/converse",
            &converse,
            "Value at 'messages.1.member.content.1.member.toolUse.toolUseId' failed to satisfy constraint: \
            Member must have length less than or equal to 64",
            "/messages/0/content/0/toolUse/toolUseId",
            is_short,
        ),
        (
            "/models/chat:generateContent",
            &gemini,
            "Function call is missing a thought_signature in functionCall parts. This is required for tools \
            to work correctly, and missing thought_signature may lead to degraded model performance.",
            "/contents",
            |turns| {
                turns[0]["parts"][0]["thoughtSignature"] == "real"
                    && turns[1]["parts"][0]["thoughtSignature"].is_string()
            },
        ),
        (
            "/models/chat:generateContent",
            &gemini,
            "Invalid JSON payload received. Unknown name \"id\" at 'contents[0].parts[0].function_call': Cannot find field.",
            "/contents/1/parts/0/functionCall/id",
            Value::is_null,
        ),
    ];
    for (path, body, refusal, place, holds) in cases {
        let provider = primary([Answer::error(400, refusal), ok()]);
        let response = send(
            &stack("a").layer(provider.clone()),
            sent_to(path, body.clone()),
        )
        .await
        .expect(refusal);
        assert_eq!(response.attempts()[0].action, Action::Mended, "{refusal}");
        let sent = sent_json(&provider, "a");
        assert!(
            holds(sent.pointer(place).unwrap_or_default()),
            "{refusal}: {sent}"
        );
    }
}

#[tokio::test]
async fn a_host_with_many_demands_is_reached_and_makes_each_only_once() {
    let provider = ScriptedProvider::default().respond("a", |received| {
        let text = String::from_utf8_lossy(received.request.body());
        let unknown = ["store", "seed", "extra_content", "thinking_blocks"]
            .into_iter()
            .find(|key| text.contains(key));
        match unknown {
            Some(key) => Answer::error(422, &format!("Extra inputs are not permitted: `{key}`")),
            None if text.contains("developer") => Answer::error(400, "Unexpected message role."),
            None if text.contains("call_0001_x") => {
                Answer::error(400, "tool_call_id must be 9 alphanumeric characters")
            }
            None => ok(),
        }
    });
    let client = stack("a").layer(provider.clone());
    let request = sent_to(
        CHAT,
        json!({"messages": tool_loop("call_0001_x"), "store": false, "seed": 1}),
    );
    for mends in [6, 0] {
        assert_eq!(
            send(&client, request.clone())
                .await
                .unwrap()
                .attempts()
                .len(),
            mends
        );
    }
}

#[tokio::test]
async fn local_servers_get_what_they_would_silently_ignore_in_another_form() {
    let tools = json!([{"type": "function", "function": {"name": "f"}}, {"type": "function", "function": {"name": "g"}}]);
    let named = json!({"messages": [], "tools": tools, "tool_choice": {"type": "function", "function": {"name": "g"}}});
    for (preset, body, expected) in [
        (
            "ollama",
            json!({"messages": [{"role": "developer", "content": "Hi"}]}),
            json!({"model": "a", "messages": [{"role": "system", "content": "Hi"}]}),
        ),
        (
            "llamacpp",
            named,
            json!({"model": "a", "messages": [], "tools": [tools[1]], "tool_choice": "required"}),
        ),
    ] {
        let provider = primary([ok()]);
        let route = Route::new([Provider::preset(preset, None).unwrap().model("a")]);
        send(
            &StackLayer::new(route).layer(provider.clone()),
            sent_to(CHAT, body),
        )
        .await
        .unwrap();
        assert_eq!(sent_json(&provider, "a"), expected);
    }
}
