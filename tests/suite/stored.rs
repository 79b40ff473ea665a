//! What the first release stored still opens.

use llm_tower::observe::{History, Statistics};

use crate::common::*;

#[test]
fn its_history_and_statistics_lose_nothing() {
    let saved = include_str!("../stored/history.json");
    let history: History = serde_json::from_str(saved).unwrap();
    assert_eq!(json!(history), saved.parse::<Value>().unwrap());
    let statistics: Statistics =
        serde_json::from_str(include_str!("../stored/statistics.json")).unwrap();
    assert_eq!(history.statistics(), statistics);
}

#[tokio::test(start_paused = true)]
async fn its_configuration_routes_limits_and_charges() {
    let config: Config = include_str!("../stored/config.toml").parse().unwrap();
    let stack = config.stack();
    let answer = json!({
        "type": "message", "content": [{"type": "text", "text": "A"}], "stop_reason": "end_turn",
        "usage": {"input_tokens": 1_000, "cache_read_input_tokens": 10_000, "output_tokens": 100},
    });
    let provider = ScriptedProvider::default()
        .script("small", [overflow()])
        .script("long", [Answer::raw(200, answer.to_string())]);
    let request = request_to("chat", json!({})).with_tenant("one");
    assert_eq!(
        served_by(send(&stack.layer(provider.clone()), request).await),
        "long"
    );
    assert_eq!(
        provider.received("small")[0].request.headers()["x-team"],
        "search"
    );
    let spent = stack
        .accounts()
        .unwrap()
        .spent_by_tenant("daily", "one")
        .await;
    assert_eq!(spent, Some(0.007_5));
}
