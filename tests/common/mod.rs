//! Shorthand for tests and benchmarks. Models are named `a`, `b` and `c`, in the order of their route.

#![allow(dead_code, unused_imports, reason = "each program uses its own part")]

pub mod process;
pub mod redis;
pub mod shapes;

pub use std::sync::{Arc, Mutex};
pub use std::time::Duration;

pub use futures_util::StreamExt;
pub use futures_util::future::join_all;
pub use llm_tower::limit::{Limits, Rate};
pub use llm_tower::retry::{RetryPolicy, Strategy};
pub use llm_tower::testing::{Answer, ScriptedProvider};
pub use llm_tower::*;
pub use serde_json::{Value, json};
pub use tokio::time::{Instant, sleep, timeout};
pub use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn};

pub type Outcome = Result<ModelResponse, ModelError>;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn target(model: &str) -> Target {
    Target::new("acme", model)
}

/// The members of a pool.
pub fn keys(count: usize) -> Vec<Target> {
    (0..count)
        .map(|key| target(&format!("key-{key}")))
        .collect()
}

/// A route from one-letter models, such as `"ab"`.
pub fn route(models: &str) -> Route {
    Route::new(models.chars().map(|model| target(&model.to_string())))
}

pub fn stack(models: &str) -> StackLayer {
    StackLayer::new(route(models))
}

/// A provider on which `a` follows the script, and `b` answers "B".
pub fn primary(script: impl IntoIterator<Item = Answer>) -> ScriptedProvider {
    ScriptedProvider::default()
        .script("a", script)
        .script("b", [Answer::text("B")])
}

pub fn ok() -> Answer {
    Answer::text("A")
}

pub fn vectors() -> Answer {
    Answer::raw(200, r#"{"data": [{"embedding": [0.5]}]}"#)
}

pub fn status(code: u16) -> Answer {
    Answer::error(code, "No.")
}

pub fn throttle(seconds: u64) -> Answer {
    status(429).header("retry-after", seconds)
}

pub fn overflow() -> Answer {
    Answer::error(
        400,
        "This model's maximum context length is 100 tokens. However, you requested 300 tokens.",
    )
}

/// A good answer that reports this usage.
pub fn using(input: u32, output: u32) -> Answer {
    let usage = json!({"prompt_tokens": input, "completion_tokens": output});
    let choice = json!({"message": {"content": "A"}, "finish_reason": "stop"});
    Answer::raw(
        200,
        json!({"choices": [choice], "usage": usage}).to_string(),
    )
}

/// A request for a model, with more fields.
pub fn request_to(model: &str, fields: Value) -> ModelRequest {
    let mut body = json!({"model": "chat", "messages": [{"role": "user", "content": "Hi"}]});
    body.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    let mut request = ModelRequest::json("/chat/completions", &body).unwrap();
    request.set_target(target(model));
    request
}

pub fn request() -> ModelRequest {
    request_to("a", json!({}))
}

pub fn stream_request() -> ModelRequest {
    request_to("a", json!({"stream": true}))
}

pub fn costing(tokens: u32) -> ModelRequest {
    request().with_estimate(Estimate::exact(tokens).with_output_cap(0))
}

pub async fn send<S: Service<ModelRequest> + Clone>(
    client: &S,
    request: ModelRequest,
) -> Result<S::Response, S::Error> {
    client.clone().oneshot(request).await
}

pub async fn call<S: Service<ModelRequest> + Clone>(client: &S) -> Result<S::Response, S::Error> {
    send(client, request()).await
}

/// Starts a call in a task, and lets it run until it waits.
pub async fn start(
    client: &ModelClient,
    request: ModelRequest,
) -> tokio::task::JoinHandle<Outcome> {
    let task = tokio::spawn(client.clone().oneshot(request));
    tokio::task::yield_now().await;
    task
}

pub fn served_by(outcome: Outcome) -> String {
    outcome.unwrap().target().model().to_owned()
}

/// When each of a model's requests came, in milliseconds.
pub fn arrivals(provider: &ScriptedProvider, model: &str, since: Instant) -> Vec<u128> {
    provider
        .received(model)
        .iter()
        .map(|received| (received.at - since).as_millis())
        .collect()
}

pub fn sent_json(provider: &ScriptedProvider, model: &str) -> Value {
    serde_json::from_slice(provider.received(model).last().unwrap().request.body()).unwrap()
}

/// All that a body gives, and the error that ends it.
pub async fn drain(body: &mut Body) -> (String, Option<ModelError>) {
    let (mut bytes, mut failure) = (Vec::new(), None);
    while let Some(chunk) = body.next().await {
        match chunk {
            Ok(chunk) => bytes.extend(chunk),
            Err(error) => failure = Some(error),
        }
    }
    (String::from_utf8(bytes).unwrap(), failure)
}

pub async fn body_json(response: &mut http::Response<Body>) -> Value {
    serde_json::from_slice(&response.body_mut().bytes().await.unwrap()).unwrap()
}

pub fn events(sse: &str) -> Vec<Value> {
    sse.lines()
        .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
        .collect()
}

/// The text of an OpenAI or Anthropic stream.
pub fn streamed_text(sse: &str) -> String {
    let piece = |event: &Value| {
        event["choices"][0]["delta"]["content"]
            .as_str()
            .or(event["delta"]["text"].as_str())
            .map(str::to_owned)
    };
    events(sse).iter().filter_map(piece).collect()
}

/// Polls for something that another task or process brings about, in real time.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            sleep(ms(10)).await;
        }
    };
    timeout(secs(60), waiting)
        .await
        .unwrap_or_else(|_| panic!("never happened: {what}"));
}

/// What a healthy model takes: 1 to 3 s.
pub fn usual_latency() -> Duration {
    ms(fastrand::u64(1_000..=3_000))
}

/// A request that is the same as no other number's.
pub fn numbered(number: u32) -> ModelRequest {
    request_to("a", json!({"seed": number}))
}

/// Starts `count` calls, one in each `gap`. Returns the seconds that each took, or `None` if it failed.
pub async fn at_intervals<F>(gap: Duration, count: u32, send: impl Fn(u32) -> F) -> Vec<Option<f64>>
where
    F: Future<Output = bool> + Send + 'static,
{
    let began = Instant::now();
    let mut calls = Vec::new();
    for number in 0..count {
        tokio::time::sleep_until(began + gap * number).await;
        let sent = Instant::now();
        let is_served = send(number);
        calls.push(tokio::spawn(async move {
            is_served.await.then(|| sent.elapsed().as_secs_f64())
        }));
    }
    join_all(calls)
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

pub fn is_served(
    client: &ModelClient,
    request: ModelRequest,
) -> impl Future<Output = bool> + use<> {
    let outcome = client.clone().oneshot(request);
    async { outcome.await.is_ok() }
}

pub async fn steady_load(client: &ModelClient, per_second: u32, count: u32) -> Vec<Option<f64>> {
    at_intervals(secs(1) / per_second, count, |number| {
        is_served(client, numbered(number))
    })
    .await
}

pub fn success_rate(calls: &[Option<f64>]) -> f64 {
    calls.iter().flatten().count() as f64 / calls.len() as f64
}

pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

/// A long tail: log-normal with this median in seconds, and a p99 forty times that.
pub fn long_tailed(median: f64) -> Duration {
    // The Box-Muller transform.
    let normal = (-2.0 * (1.0 - fastrand::f64()).ln()).sqrt()
        * (std::f64::consts::TAU * fastrand::f64()).cos();
    Duration::from_secs_f64(median * 40f64.powf(normal / 2.326))
}
