//! A whole answer to a request for a stream loses nothing on its way to being one.

use super::samples::frames;
use super::*;

async fn restreamed(format: &str, whole: &Value) -> Vec<Value> {
    let answer = Answer::raw(200, whole.to_string());
    let bytes = answered_by(format, format, json!({"stream": true}), answer)
        .await
        .unwrap();
    match format {
        BEDROCK => frames(&bytes),
        _ => events(str::from_utf8(&bytes).unwrap()),
    }
}

fn all_at<'a>(events: &'a [Value], pointer: &str) -> Vec<&'a Value> {
    events
        .iter()
        .filter_map(|event| event.pointer(pointer))
        .collect()
}

#[tokio::test]
async fn messages_keeps_its_signatures_citations_and_other_blocks() {
    let citations = json!([{"type": "char_location", "cited_text": "Hi"}]);
    let hidden = json!({"type": "redacted_thinking", "data": "secret"});
    let content = json!([
        {"type": "thinking", "thinking": "Hm", "signature": "signed"},
        hidden,
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "a"}},
        {"type": "text", "text": "Hi", "citations": citations},
    ]);
    let whole =
        json!({"type": "message", "id": "msg_1", "content": content, "stop_reason": "pause_turn"});
    let events = restreamed(ANTHROPIC, &whole).await;
    assert_eq!(all_at(&events, "/message/id"), ["msg_1"]);
    assert_eq!(all_at(&events, "/delta/signature"), ["signed"]);
    assert_eq!(all_at(&events, "/content_block")[1], &hidden);
    assert_eq!(all_at(&events, "/delta/partial_json"), [r#"{"query":"a"}"#]);
    assert_eq!(all_at(&events, "/content_block/citations"), [&citations]);
    assert_eq!(all_at(&events, "/delta/stop_reason"), ["pause_turn"]);
}

#[tokio::test]
async fn responses_keeps_its_id_and_every_item() {
    let text =
        json!({"type": "output_text", "text": "Hi", "annotations": [{"type": "url_citation"}]});
    let output = [
        json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "secret"}),
        json!({"type": "message", "id": "msg_1", "content": [text]}),
        json!({"type": "custom_tool_call", "id": "ctc_1", "name": "patch", "input": "+a"}),
    ];
    let whole =
        json!({"object": "response", "id": "resp_1", "status": "completed", "output": output});
    let events = restreamed(RESPONSES, &whole).await;
    let done = events
        .iter()
        .filter(|event| event["type"] == "response.output_item.done");
    assert!(done.map(|event| &event["item"]).eq(&output));
    assert_eq!(all_at(&events, "/delta"), ["Hi"]);
    assert_eq!(events.last().unwrap()["response"], whole);
}

#[tokio::test]
async fn converse_keeps_its_signatures_citations_and_trace() {
    let content = json!([
        {"reasoningContent": {"reasoningText": {"text": "Hm", "signature": "signed"}}},
        {"reasoningContent": {"redactedContent": "c2VjcmV0"}},
        {"citationsContent": {"content": [{"text": "Hi"}], "citations": [{"title": "Source"}]}},
    ]);
    let whole = json!({"output": {"message": {"content": content}}, "stopReason": "end_turn", "trace": {"id": "one"}});
    let events = restreamed(BEDROCK, &whole).await;
    let in_deltas = |pointer| all_at(&events, &format!("/contentBlockDelta/delta/{pointer}"));
    assert_eq!(in_deltas("reasoningContent/signature"), ["signed"]);
    assert_eq!(in_deltas("reasoningContent/redactedContent"), ["c2VjcmV0"]);
    assert_eq!(in_deltas("text"), ["Hi"]);
    assert_eq!(in_deltas("citation/title"), ["Source"]);
    assert_eq!(all_at(&events, "/metadata/trace/id"), ["one"]);
}

#[tokio::test]
async fn a_call_with_no_stop_reason_still_asks_for_its_tool() {
    let call = json!({"type": "tool_use", "id": "one", "name": "look", "input": {}});
    let events = restreamed(ANTHROPIC, &json!({"type": "message", "content": [call]})).await;
    assert_eq!(all_at(&events, "/delta/stop_reason"), ["tool_use"]);

    let call = json!({"toolUse": {"toolUseId": "one", "name": "look", "input": {}}});
    let events = restreamed(
        BEDROCK,
        &json!({"output": {"message": {"content": [call]}}}),
    )
    .await;
    assert_eq!(all_at(&events, "/messageStop/stopReason"), ["tool_use"]);
}

#[tokio::test]
async fn an_answer_whose_stream_would_be_huge_stays_whole() {
    let item =
        json!({"type": "message", "id": "a".repeat(1 << 20), "content": vec![json!({}); 100_000]});
    let whole = json!({"object": "response", "status": "completed", "output": [item]}).to_string();
    let answer = Answer::raw(200, whole.clone());
    let bytes = answered_by(RESPONSES, RESPONSES, json!({"stream": true}), answer).await;
    assert!(bytes.unwrap() == whole.as_bytes());
}
