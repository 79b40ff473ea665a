//! Bedrock's binary streams get the same care as the others.

use super::samples::{binary, frame, frames};
use super::*;

fn event(name: &'static str, payload: Value) -> Vec<u8> {
    frame((":event-type", name), &payload)
}

fn stream_of(frames: &[&[u8]]) -> Answer {
    let start = binary().chunk(ms(1), event("messageStart", json!({"role": "assistant"})));
    frames
        .iter()
        .fold(start, |answer, frame| answer.chunk(ms(1), frame.to_vec()))
}

fn word() -> Vec<u8> {
    event(
        "contentBlockDelta",
        json!({"contentBlockIndex": 0, "delta": {"text": "Hi"}, "p": "abc"}),
    )
}

fn metadata() -> Vec<u8> {
    event(
        "metadata",
        json!({"usage": {"inputTokens": 5, "cacheReadInputTokens": 2, "outputTokens": 1, "totalTokens": 8}}),
    )
}

fn throttled() -> Vec<u8> {
    frame(
        (":exception-type", "throttlingException"),
        &json!({"message": "Too many tokens, please wait before trying again."}),
    )
}

async fn converse(script: impl IntoIterator<Item = Answer>) -> ModelResponse {
    let client = StackLayer::new(Route::new([speaking(BEDROCK).model("a")])).layer(primary(script));
    send(&client, request_in(BEDROCK, json!({"stream": true})))
        .await
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_failure_before_content_is_retried_unseen_and_usage_is_read() {
    let stop = event("messageStop", json!({"stopReason": "end_turn"}));
    let mut response = converse([
        stream_of(&[&throttled()]),
        stream_of(&[&word(), &stop, &metadata()]),
    ])
    .await;
    assert_eq!(frames(&response.body_mut().bytes().await.unwrap()).len(), 4);
    assert_eq!(response.attempts()[0].kind, Kind::RateLimited);
    assert_eq!(
        response
            .usage()
            .map(|usage| (usage.input, usage.cached_input, usage.output)),
        Some((7, 2, 1))
    );
}

#[tokio::test(start_paused = true)]
async fn a_cut_a_damaged_frame_or_an_exception_ends_the_stream_with_an_exception() {
    let mut damaged = word();
    damaged[40] ^= 1;
    for (ending, exception) in [
        (Vec::new(), "modelStreamErrorException"),
        (word()[..30].to_vec(), "modelStreamErrorException"),
        (metadata(), "modelStreamErrorException"),
        (damaged, "modelStreamErrorException"),
        (throttled(), "throttlingException"),
    ] {
        let mut served = converse([stream_of(&[&word(), &ending])]).await.into_http();
        let frames = frames(&served.body_mut().bytes().await.unwrap());
        assert!(
            frames.len() == 3 && frames[2][exception]["message"].is_string(),
            "{frames:?}"
        );
    }
}
