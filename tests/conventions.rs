//! Spans as OpenTelemetry exports them. They have a process to themselves, since tracing caches who listens.

mod common;

use common::*;
use llm_tower::budget::Price;
use opentelemetry::trace::{SpanKind, Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use tracing_subscriber::prelude::*;

/// Those that are not the exporter's own, with their types. None may come twice.
fn attributes(span: &SpanData) -> Value {
    let mut all = serde_json::Map::new();
    for pair in span
        .attributes
        .iter()
        .filter(|pair| pair.key.as_str().contains('.'))
    {
        let value = match &pair.value {
            opentelemetry::Value::Bool(it) => json!(it),
            opentelemetry::Value::I64(it) => json!(it),
            opentelemetry::Value::F64(it) => json!(it),
            other => json!(other.as_str()),
        };
        assert_eq!(
            all.insert(pair.key.to_string(), value),
            None,
            "{}",
            pair.key
        );
    }
    all.into()
}

#[tokio::test(start_paused = true)]
async fn exported_spans_follow_the_conventions() {
    let exporter = InMemorySpanExporter::default();
    let tracers = SdkTracerProvider::builder()
        .with_simple_exporter(exporter.clone())
        .build();
    let export = tracing_opentelemetry::layer()
        .with_tracer(tracers.tracer("test"))
        .with_location(false)
        .with_threads(false);
    tracing_subscriber::registry().with(export).init();

    let start = json!({"id": "msg_1", "model": "b-2026", "usage": {"input_tokens": 10, "cache_read_input_tokens": 90}});
    let answer = Answer::events()
        .event(json!({"type": "message_start", "message": start}))
        .event(json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}}))
        .event(json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}}))
        .event(json!({"type": "message_stop"}))
        .after(secs(2));
    let first = Provider::preset("mistral", Some("http://proxy:8080/v1"))
        .unwrap()
        .named("cheap");
    let second = Provider::new("smart", "https://api.anthropic.com/v1")
        .unwrap()
        .api(Api::Anthropic);
    let prices =
        BudgetLayer::new([]).price(Target::new("smart", "b"), Price::per_million(0.0, 1e5));
    let stack = StackLayer::new(Route::new([first.model("a"), second.model("b")])).budget(prices);
    let client =
        stack.layer(primary([status(401)]).script("b", [answer, status(401), Answer::silence()]));
    let exported = async || {
        let body = json!({"model": "smartest", "stream": true, "messages": [{"role": "user", "content": "Hi"}]});
        let request = ModelRequest::json("/chat/completions", &body).unwrap();
        if let Ok(mut response) = send(&client, request.with_timeout(secs(9))).await {
            drain(response.body_mut()).await;
        }
        let spans: [SpanData; 3] = exporter.get_finished_spans().unwrap().try_into().unwrap();
        exporter.reset();
        spans
    };

    let [failed, _, call] = exported().await;
    assert_eq!(
        (&*call.name, &call.span_kind, &call.status),
        ("chat smartest", &SpanKind::Client, &Status::Unset)
    );
    assert_eq!(
        attributes(&call),
        json!({
            "gen_ai.operation.name": "chat", "gen_ai.provider.name": "anthropic",
            "gen_ai.request.model": "smartest", "gen_ai.request.stream": true,
            "gen_ai.response.model": "b-2026", "gen_ai.response.id": "msg_1", "gen_ai.response.time_to_first_chunk": 2.0,
            "gen_ai.usage.input_tokens": 100, "gen_ai.usage.cache_read.input_tokens": 90, "gen_ai.usage.output_tokens": 5,
            "server.address": "api.anthropic.com", "server.port": 443,
            "llm_tower.call_id": 1, "llm_tower.cost": 0.5,
        })
    );
    assert_eq!(failed.parent_span_id, call.span_context.span_id());
    assert!(matches!(failed.status, Status::Error { .. }));
    assert_eq!(
        attributes(&failed),
        json!({
            "gen_ai.operation.name": "chat", "gen_ai.provider.name": "mistral_ai",
            "gen_ai.request.model": "a", "gen_ai.request.stream": true,
            "server.address": "proxy", "server.port": 8080, "error.type": "authentication",
        })
    );

    for code in ["authentication", "deadline_exceeded"] {
        let [_, _, call] = exported().await;
        assert!(matches!(call.status, Status::Error { .. }));
        assert_eq!(attributes(&call)["error.type"], code);
    }
}
