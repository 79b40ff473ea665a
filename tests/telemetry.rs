//! Spans, events and metrics. They have a process to themselves, since tracing caches who listens.

#![cfg(feature = "metrics")]

mod common;

use common::*;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use tracing_subscriber::fmt::format::FmtSpan;

#[derive(Clone, Default)]
struct Capture(Arc<Mutex<String>>);

impl Capture {
    fn take(&self) -> String {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    fn metric<T>(&self, key: &Key, handle: T) -> T {
        *self.0.lock().unwrap() += &format!("{key}\n");
        handle
    }
}

impl std::io::Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        *self.0.lock().unwrap() += &String::from_utf8_lossy(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl metrics::Recorder for Capture {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.metric(key, Counter::noop())
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        self.metric(key, Gauge::noop())
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.metric(key, Histogram::noop())
    }
}

#[tokio::test(start_paused = true)]
async fn telemetry_shows_every_decision_and_no_key_or_prompt() {
    let (log, metrics) = (Capture::default(), Capture::default());
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_span_events(FmtSpan::CLOSE);
    subscriber
        .with_ansi(false)
        .with_writer(move || writer.clone())
        .init();
    metrics::set_global_recorder(metrics.clone()).unwrap();

    let acme = Provider::new("acme", "https://acme.example/v1?key=SECRET-1")
        .unwrap()
        .api_key("SECRET-2")
        .unwrap();
    let echo = |code| Answer::error(code, "SECRET-1 and SECRET-2 may not say tangerine");
    let provider =
        primary([ok(), echo(429).header("retry-after", 1), echo(504)]).script("b", [echo(400)]);
    let stack = StackLayer::new(Route::new([acme.model("a"), acme.model("b")]))
        .breaker(|layer| layer.failures(1));
    let client = stack.observe(observe::Metrics::default()).layer(provider);
    let ask = || {
        ModelRequest::json(
            "/chat/completions",
            &json!({"model": "chat", "prompt": "tangerine"}),
        )
        .unwrap()
    };

    send(&client, ask()).await.unwrap();
    let quiet = log.take();
    assert!(
        quiet.lines().count() == 2 && quiet.lines().all(|line| line.contains("close")),
        "{quiet}"
    );
    for field in [
        "operation.name=\"chat\"",
        "provider.name=\"acme\"",
        "request.model=\"a\"",
        "usage.input_tokens=10",
    ] {
        assert!(
            quiet.contains(&format!("gen_ai.{field}")),
            "{field} in {quiet}"
        );
    }

    send(&client, ask()).await.unwrap_err();
    let (loud, measured) = (log.take(), metrics.take());
    assert_eq!(
        ["retrying", "falling back", "circuit changed"].map(|event| loud.matches(event).count()),
        [1; 3],
        "{loud}"
    );
    assert!(loud.contains("error.type=\"timeout\""), "{loud}");
    for name in [
        "attempts_total",
        "wait_seconds",
        "queue_depth",
        "circuit_state",
        "tokens_total",
        "first_token_seconds",
    ] {
        assert!(
            measured.contains(&format!("llm_tower_{name}")),
            "{name} in {measured}"
        );
    }
    for expected in [
        "gen_ai.client.token.usage, [gen_ai.operation.name = chat, gen_ai.provider.name = acme, gen_ai.request.model = a, ",
        "server.address = acme.example, server.port = 443, gen_ai.token.type = output]",
        "gen_ai.client.operation.duration, [",
        "server.port = 443, error.type = timeout]",
    ] {
        assert!(measured.contains(expected), "{expected} in {measured}");
    }
    let skipping = StackLayer::new(Route::new([acme.clone().api(Api::Anthropic).model("a")]))
        .layer(primary([ok()]));
    send(&skipping, ask()).await.unwrap_err();
    let skips = log.take();
    let warning = skips.lines().find(|line| line.contains("WARN")).unwrap();
    assert!(
        warning.contains("target skipped") && warning.contains("cannot take `prompt`"),
        "{skips}"
    );

    for text in [quiet, loud, measured, skips] {
        assert!(
            !text.contains("SECRET") && !text.contains("tangerine"),
            "{text}"
        );
    }

    let with_own_key = |_: &str| tenant::Terms::default().key("acme", "revoked").unwrap();
    let tenants = StackLayer::new(Route::new([acme.model("a")]))
        .tenants(tenant::TenantLayer::new(with_own_key))
        .observe(observe::Metrics::default())
        .layer(primary([status(401)]));
    for _ in 0..5 {
        send(&tenants, ask().with_tenant("own")).await.unwrap_err();
    }
    assert!(log.take().contains("circuit changed"));
    assert!(!metrics.take().contains("circuit_state"));

    let limits = Limits::default().requests(Rate::per_minute(3).burst(1));
    let limited = common::stack("a")
        .limiter(|_| RateLimitLayer::new(limits))
        .layer(primary([ok()]));
    call(&limited).await.unwrap();
    let call_id = call(&limited).await.unwrap().call_id();
    let waits = log.take();
    let line = waits
        .lines()
        .find(|line| line.contains("waited in a queue"))
        .expect(&waits);
    assert!(
        line.contains(&format!("llm_tower.call_id={call_id}")),
        "{line}"
    );
    assert!(line.contains("llm_tower.queued=20"), "{line}");

    let unrouted = StackLayer::default()
        .observe(observe::Metrics::default())
        .layer(ScriptedProvider::default());
    for number in 0..1_000 {
        send(&unrouted, request_to(&number.to_string(), json!({})))
            .await
            .unwrap_err();
    }
    let measured = metrics.take();
    let series: std::collections::BTreeSet<&str> = measured.lines().collect();
    let named = |name: &str| series.iter().filter(|line| line.contains(name)).count();
    assert_eq!(
        [named("llm_tower_attempts"), named("gen_ai.client")],
        [201, 800]
    );
}
