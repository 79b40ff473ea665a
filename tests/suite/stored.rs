//! What earlier releases stored still opens.

use llm_tower::observe::{History, Statistics};

use crate::common::*;

fn stored(release: &str, name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/tests/stored/{release}/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

const RELEASES: [&str; 2] = ["0.1.0", "0.2.0"];

#[test]
fn history_and_statistics_lose_nothing() {
    for release in RELEASES {
        let saved = stored(release, "history.json");
        let history: History = serde_json::from_str(&saved).unwrap();
        assert_eq!(json!(history), saved.parse::<Value>().unwrap());
        let statistics: Statistics =
            serde_json::from_str(&stored(release, "statistics.json")).unwrap();
        assert_eq!(history.statistics(), statistics);
    }
}

#[test]
fn errors_lose_nothing() {
    let saved = stored("0.2.0", "errors.json");
    let errors: Vec<ModelError> = serde_json::from_str(&saved).unwrap();
    assert_eq!(errors[1].facts().token_limit, Some(100));
    assert_eq!(json!(errors), saved.parse::<Value>().unwrap());
}

#[tokio::test(start_paused = true)]
async fn configurations_route_limit_and_charge() {
    routes_limits_and_charges(stored("0.1.0", "config.toml").parse().unwrap()).await;
    #[cfg(feature = "validate")]
    routes_limits_and_charges(stored("0.2.0", "config.toml").parse().unwrap()).await;
}

async fn routes_limits_and_charges(config: Config) {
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
