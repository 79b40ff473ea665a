//! The list of what was changed in a request.

use super::*;

const HEADER: &str = "x-llm-tower-changed";

#[tokio::test]
async fn hints_repairs_mends_and_learned_caps_are_listed() {
    let too_high = Answer::error(
        400,
        "max_tokens is too large: 9000. This model supports at most 4096 completion tokens",
    );
    let provider = primary([too_high, ok()]);
    let client = only(&Provider::preset("mistral", None).unwrap(), &provider);
    let body = question(
        ANTHROPIC,
        json!({"max_tokens": 9_000, "top_k": 5, "speed": "fast", "metadata": {"user_id": "u"}}),
    );
    for _ in 0..2 {
        let response = send(&client, request_in(ANTHROPIC, body.clone()))
            .await
            .unwrap();
        assert_eq!(response.changed(), ["speed", "top_k", "user", "max_tokens"]);
        assert_eq!(
            response.into_http().headers()[HEADER],
            "speed, top_k, user, max_tokens"
        );
    }
    let response = send(&client, request_in(ANTHROPIC, body)).await.unwrap();
    assert_eq!(
        response.into_http_for_end_user().headers().get(HEADER),
        None
    );
}

#[tokio::test]
async fn only_the_request_that_was_answered_counts() {
    let provider = primary([status(401)]);
    let response = ask(OPENAI, question(OPENAI, json!({"seed": 1})), &provider)
        .await
        .unwrap();
    assert_eq!(response.target().model(), "b");
    assert_eq!(response.into_http().headers().get(HEADER), None);
}

#[tokio::test]
async fn a_stream_and_an_error_list_them_too() {
    let provider = primary([Answer::stream(["Hi"]), status(400)]);
    let client = only(&speaking(OPENAI), &provider);
    let body = question(ANTHROPIC, json!({"stream": true, "top_k": 5}));
    assert_eq!(
        send(&client, request_in(ANTHROPIC, body.clone()))
            .await
            .unwrap()
            .changed(),
        ["top_k"]
    );

    let error = send(&client, request_in(ANTHROPIC, body))
        .await
        .unwrap_err();
    assert_eq!(error.to_http().headers()[HEADER], "top_k");
    assert_eq!(error.for_end_user().to_http().headers().get(HEADER), None);
    let loaded: ModelError = serde_json::from_value(json!(error)).unwrap();
    assert_eq!(loaded.changed(), ["top_k"]);
}
