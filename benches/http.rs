//! The client's CPU time for one call over loopback, with the provider in another process.
//!
//! Five clients take turns on a current-thread runtime: reqwest alone; our default stack with the `openai` preset and a
//! backup at another provider; liter-llm's tower stack with a fallback, a cooldown and a rate limit; hyper-util alone; and
//! our stack over that. All of them serialise liter-llm's request type and parse its answer types.
//!
//! *Small* is a request and an answer of 1 KB. *Agent* is a request of 200 KB and a stream of 500 events. *Repaired* is
//! *agent* with a `max_tokens`, which the preset must rename.

mod support;

use bytes::Bytes;
use futures_util::Stream;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use liter_llm::tower::{CooldownLayer, LlmRequest, LlmResponse, LlmService, ModelRateLimitLayer};
use liter_llm::{ChatCompletionChunk, ChatCompletionRequest, ChatCompletionResponse};
use support::loopback::{cpu_micros, serve_if_asked, start_provider};
use support::workloads::{agent_request, small_request};
use support::*;

const ROUNDS: usize = 31;

/// Parses an answer, and returns the number of its choices or events.
async fn parse<E: std::fmt::Debug>(
    mut body: impl Stream<Item = Result<Bytes, E>> + Unpin,
    is_stream: bool,
) -> usize {
    let mut unread = Vec::new();
    let mut events = 0;
    while let Some(chunk) = body.next().await {
        unread.extend_from_slice(&chunk.unwrap());
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', if is_stream { &unread } else { &[] }) {
            if let Some(data) = unread[start..end]
                .strip_prefix(b"data: ")
                .filter(|data| *data != b"[DONE]")
            {
                events += serde_json::from_slice::<ChatCompletionChunk>(data)
                    .unwrap()
                    .choices
                    .len();
            }
            start = end + 1;
        }
        unread.drain(..start);
    }
    if is_stream {
        events
    } else {
        serde_json::from_slice::<ChatCompletionResponse>(&unread)
            .unwrap()
            .choices
            .len()
    }
}

fn bare(base_url: &str) -> impl AsyncFn(ChatCompletionRequest) -> usize {
    let client = reqwest::Client::new();
    let url: reqwest::Url = format!("{base_url}/chat/completions").parse().unwrap();
    async move |request| {
        let post = client
            .post(url.clone())
            .bearer_auth("key-example")
            .header("content-type", "application/json");
        let response = post
            .body(serde_json::to_vec(&request).unwrap())
            .send()
            .await
            .unwrap();
        parse(response.bytes_stream(), request.stream.is_some()).await
    }
}

fn hyper_client() -> Client<HttpConnector, Full<Bytes>> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    Client::builder(TokioExecutor::new()).build(connector)
}

fn bare_hyper(base_url: &str) -> impl AsyncFn(ChatCompletionRequest) -> usize {
    let client = hyper_client();
    let url: http::Uri = format!("{base_url}/chat/completions").parse().unwrap();
    async move |request| {
        let head = http::Request::post(url.clone())
            .header("authorization", "Bearer key-example")
            .header("content-type", "application/json");
        let post = head
            .body(serde_json::to_vec(&request).unwrap().into())
            .unwrap();
        let response = client.request(post).await.unwrap();
        parse(response.into_data_stream(), request.stream.is_some()).await
    }
}

fn our_stack(base_url: &str) -> StackLayer {
    let model = |name: &str| {
        let provider = Provider::preset("openai", Some(base_url))
            .unwrap()
            .named(name);
        provider
            .api_key(&format!("key-{name}"))
            .unwrap()
            .model("large")
    };
    StackLayer::new(Route::new([model("primary"), model("backup")]))
}

fn ours(client: ModelClient) -> impl AsyncFn(ChatCompletionRequest) -> usize {
    async move |request| {
        let mut response = send(
            &client,
            ModelRequest::json("/chat/completions", &request).unwrap(),
        )
        .await
        .unwrap();
        parse(response.body_mut(), request.stream.is_some()).await
    }
}

fn liter(base_url: &str) -> impl AsyncFn(ChatCompletionRequest) -> usize {
    let service = || {
        let config = liter_llm::ClientConfigBuilder::new("key-example")
            .base_url(base_url)
            .build();
        LlmService::new(liter_llm::DefaultClient::new(config, None).unwrap())
    };
    let limit = liter_llm::RateLimitConfig {
        rpm: Some(u32::MAX),
        ..Default::default()
    };
    let client = ServiceBuilder::new()
        .layer(liter_llm::tower::FallbackLayer::new(service()))
        .layer(CooldownLayer::new(secs(30)))
        .layer(ModelRateLimitLayer::new(limit))
        .service(service());
    async move |request: ChatCompletionRequest| {
        let request = if request.stream.is_some() {
            LlmRequest::ChatStream(request)
        } else {
            LlmRequest::Chat(request)
        };
        match client.clone().oneshot(request).await.unwrap() {
            LlmResponse::Chat(answer) => answer.choices.len(),
            LlmResponse::ChatStream(events) => events.map(Result::unwrap).count().await,
            _ => unreachable!("only chat is asked for"),
        }
    }
}

async fn micros_per_call(
    client: &impl AsyncFn(ChatCompletionRequest) -> usize,
    request: &ChatCompletionRequest,
    calls: u32,
) -> f64 {
    let before = cpu_micros(std::process::id());
    for _ in 0..calls {
        assert_eq!(
            client(request.clone()).await,
            if request.stream.is_some() { 500 } else { 1 }
        );
    }
    (cpu_micros(std::process::id()) - before) / f64::from(calls)
}

async fn run() {
    let (_provider, port) = start_provider().await;
    let base_url = format!("http://127.0.0.1:{port}/v1");
    let (bare, bare_hyper, liter) = (bare(&base_url), bare_hyper(&base_url), liter(&base_url));
    let ours_on_hyper = ours(our_stack(&base_url).layer(Transport::new(hyper_client())));
    let ours = ours(our_stack(&base_url).client().unwrap());
    let mut repaired = agent_request(100);
    repaired["max_tokens"] = 4_096.into();

    let mut figures = json!({});
    let workloads = [
        ("small", small_request(), 1_000),
        ("agent", agent_request(100), 25),
        ("repaired", repaired, 25),
    ];
    let wanted = std::env::args()
        .nth(1)
        .filter(|name| !name.starts_with('-'));
    for (name, request, calls) in workloads
        .into_iter()
        .filter(|(name, ..)| wanted.as_deref().is_none_or(|wanted| wanted == *name))
    {
        let request = serde_json::from_value(request).unwrap();
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let alone = micros_per_call(&bare, &request, calls).await;
            let with_ours = micros_per_call(&ours, &request, calls).await;
            let with_liter = micros_per_call(&liter, &request, calls).await;
            let hyper_alone = micros_per_call(&bare_hyper, &request, calls).await;
            let on_hyper = micros_per_call(&ours_on_hyper, &request, calls).await;
            rounds.push([
                alone,
                with_ours - alone,
                with_liter - alone,
                hyper_alone,
                on_hyper - hyper_alone,
            ]);
        }
        let [alone, we_add, liter_adds, hyper_alone, we_add_to_hyper] =
            std::array::from_fn(|client| median(rounds.iter().map(|round| round[client])));
        println!(
            "{name}: reqwest takes {alone:.1} µs; we add {we_add:.1}, and liter-llm adds {liter_adds:.1}"
        );
        println!("{name}: hyper-util takes {hyper_alone:.1} µs; we add {we_add_to_hyper:.1}");
        figures[format!("{name}_vs_liter_llm")] = (we_add / liter_adds).into();
        figures[format!("{name}_on_hyper_util_vs_liter_llm")] =
            (we_add_to_hyper / liter_adds).into();
    }
    println!("{figures}");
}

fn main() {
    serve_if_asked();
    fastrand::seed(0);
    one_thread().block_on(run());
}
