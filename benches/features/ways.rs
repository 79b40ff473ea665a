//! The ways to make a call: through each interface, with each feature, and between each pair of formats.

use std::rc::Rc;

use async_openai::middleware::HttpRequestFactory;
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http_body_util::{BodyExt, Full};
use llm_tower::adapter::{ModelMiddleware, OpenAiService};
use llm_tower::budget::Budget;
use llm_tower::call::AsJson;
use llm_tower::classify::Delivery;
use llm_tower::compact::{CompactLayer, DropOldest};
use llm_tower::tenant::{TenantLayer, Terms};
use llm_tower::validate::ValidateLayer;

use crate::inputs::Exchange;
use crate::provider::InMemory;
use crate::support::*;

const BASE_URL: &str = "https://acme.example/v1";

/// Makes one call, and reads all of its answer.
pub type Way = Box<dyn Fn() -> LocalBoxFuture<'static, ()>>;

fn way(call: impl AsyncFn() + 'static) -> Way {
    let call = Rc::new(call);
    Box::new(move || {
        let call = call.clone();
        Box::pin(async move { call().await })
    })
}

async fn read_all<B: http_body::Body<Error: std::fmt::Debug> + Unpin>(mut body: B) {
    while let Some(frame) = body.frame().await {
        frame.unwrap();
    }
}

fn http_request(url: &str, body: &Bytes) -> HttpRequest {
    let head = http::Request::post(url).header("content-type", "application/json");
    head.body(body.clone()).unwrap()
}

fn model_request(exchange: &Exchange) -> ModelRequest {
    let request = ModelRequest::from_http(http_request(&exchange.path, &exchange.request));
    request.unwrap().with_tenant("acme")
}

fn through(client: ModelClient, exchange: &Exchange) -> Way {
    let exchange = exchange.clone();
    way(async move || {
        let response = send(&client, model_request(&exchange)).await.unwrap();
        read_all(response.into_inner().into_body()).await;
    })
}

fn route_of(preset: &str, models: &[&str]) -> Route {
    let provider = Provider::preset(preset, Some(BASE_URL)).unwrap();
    let provider = provider.api_key("key-example").unwrap();
    Route::new(models.iter().map(|model| provider.model(model)))
}

fn stack_of(models: &[&str]) -> StackLayer {
    StackLayer::new(route_of("openai", models))
}

fn usual_stack() -> StackLayer {
    stack_of(&["good", "backup"])
}

/// What any program does that looks at its request and its answer.
pub fn parsing(exchange: &Exchange) -> Way {
    let exchange = exchange.clone();
    way(async move || {
        let chunks = exchange.answer.iter().chain([&exchange.request]);
        for chunk in chunks.map(|chunk| chunk.strip_prefix(b"data: ").unwrap_or(chunk)) {
            _ = std::hint::black_box(serde_json::from_slice::<Value>(chunk));
        }
    })
}

pub fn interfaces(exchange: &Exchange) -> Vec<(&'static str, Way)> {
    let provider = InMemory::new(exchange);
    let five_layers = ServiceBuilder::new()
        .layer(FallbackLayer::new(route_of("openai", &["good", "backup"])))
        .layer(RetryLayer::default())
        .layer(CircuitBreakerLayer::default())
        .layer(RateLimitLayer::default())
        .layer(ClassifyLayer::default())
        .service(provider.clone());
    vec![
        (
            "five layers",
            through(ModelClient::new(five_layers), exchange),
        ),
        (
            "StackLayer",
            through(usual_stack().layer(provider.clone()), exchange),
        ),
        (
            "HttpLayer",
            http_layer(provider.clone(), exchange.request.clone()),
        ),
        (
            "reqwest-middleware",
            middleware(provider.clone(), exchange.request.clone()),
        ),
        (
            "async-openai",
            async_openai(provider, exchange.request.clone()),
        ),
    ]
}

fn http_layer(provider: InMemory, body: Bytes) -> Way {
    let inner = service_fn(move |_: http::Request<Full<Bytes>>| {
        std::future::ready(Ok::<_, BoxError>(provider.answer()))
    });
    let client = HttpLayer::new(usual_stack()).layer(inner);
    way(async move || {
        let request = http_request("/chat/completions", &body).map(Full::new);
        read_all(client.clone().oneshot(request).await.unwrap().into_body()).await;
    })
}

fn sdk_request(body: &Bytes) -> reqwest::Request {
    http_request(&format!("{BASE_URL}/chat/completions"), body)
        .try_into()
        .unwrap()
}

fn middleware(provider: InMemory, body: Bytes) -> Way {
    let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
        .with(ModelMiddleware::new(usual_stack()))
        .with(provider)
        .build();
    way(async move || {
        read_all(reqwest::Body::from(
            client.execute(sdk_request(&body)).await.unwrap(),
        ))
        .await
    })
}

fn async_openai(provider: InMemory, body: Bytes) -> Way {
    let service = OpenAiService::new(usual_stack().layer(provider));
    let factory = HttpRequestFactory::new(move || std::future::ready(Ok(sdk_request(&body))));
    way(async move || {
        read_all(reqwest::Body::from(
            service.clone().oneshot(factory.clone()).await.unwrap(),
        ))
        .await
    })
}

pub fn features(exchange: &Exchange) -> Vec<(&'static str, Way)> {
    let plenty = Rate::per_minute(1 << 50);
    let limiter = RateLimitLayer::new(Limits::default().requests(plenty).tokens(plenty));
    let budget = BudgetLayer::new([Budget::tokens("cap", 1 << 60).per_tenant()]);
    let tenants = TenantLayer::new(move |_: &str| Terms::default().tokens(plenty));
    let buffered = || usual_stack().classify(|classify| classify.delivery(Delivery::Buffered));
    let resumable =
        |stack: StackLayer| stack.classify(|classify| classify.delivery(Delivery::Resumable));
    let dollars = BudgetLayer::new([Budget::money("cap", 1e9)]);
    let stacks = [
        ("limits", usual_stack().limiter(|_| limiter)),
        (
            "a budget and tenants",
            usual_stack().budget(budget).tenants(tenants),
        ),
        (
            "the catalogue's prices",
            stack_of(&["gpt-4o", "gpt-4o-mini"]).budget(dollars),
        ),
        ("hedging", usual_stack().hedge(HedgeLayer::default())),
        (
            "your own classifier",
            usual_stack().classify(|classify| classify.classifier(|_: &Reply<'_>| None)),
        ),
        (
            "Mistral's repairs",
            StackLayer::new(route_of("mistral", &["good"])),
        ),
        ("buffered delivery", buffered()),
        ("resumable delivery", resumable(usual_stack())),
        ("a break, resumed", resumable(stack_of(&["breaking"]))),
        ("validation", buffered().validate(ValidateLayer::default())),
        ("a learned mend", stack_of(&["picky"])),
        ("a 503, and a retry", stack_of(&["flaky"])),
        ("a 400, and a backup", stack_of(&["refusing", "good"])),
        (
            "an overflow, compacted",
            stack_of(&["short", "good"]).compact(CompactLayer::new(DropOldest)),
        ),
    ];
    let with_stack = |(name, stack): (_, StackLayer)| {
        (
            name,
            through(stack.layer(InMemory::new(exchange)), exchange),
        )
    };
    stacks.map(with_stack).into()
}

pub fn readers(exchange: &Exchange) -> Vec<(&'static str, Way)> {
    let client = usual_stack().layer(InMemory::new(exchange));
    let exchange = exchange.clone();
    let call = async move || send(&client, model_request(&exchange)).await.unwrap();
    let same_call = call.clone();
    let whole = way(async move || {
        call().await.answer().await.unwrap();
    });
    let in_events = way(async move || {
        same_call().await.events().map(Result::unwrap).count().await;
    });
    vec![("answer()", whole), ("events()", in_events)]
}

/// The payload is the request as a `serde_json::Value`, under a limit on tokens. The answer is only its usage.
pub fn typed(exchange: &Exchange) -> Vec<(&'static str, Way)> {
    let payload: Arc<Value> = serde_json::from_slice(&exchange.request).unwrap();
    let stack = || {
        let limiter = RateLimitLayer::new(Limits::default().tokens(Rate::per_minute(1 << 50)));
        let route = Route::new([target("a"), target("b")]);
        StackLayer::typed(route, |usage: &Usage| Some(*usage)).limiter(|_| limiter)
    };
    let stacks = [
        ("typed", stack()),
        ("typed, with a view", stack().view(AsJson)),
    ];
    let model = service_fn(|_| std::future::ready(Ok::<_, BoxError>(Usage::new(250, 180))));
    let ways = stacks.map(|(name, stack)| {
        let client = stack.layer(model);
        let payload = payload.clone();
        let call = way(async move || {
            let request = ModelRequest::new(Target::route("chat"), payload.clone());
            client.clone().oneshot(request).await.unwrap();
        });
        (name, call)
    });
    ways.into()
}

/// A Responses caller leaves a conversation with us, and then adds one turn to it at a target that has never seen it.
pub async fn conversations(responses: &Exchange, chat: &Exchange) -> Vec<(&'static str, Way)> {
    let mut request: Value = serde_json::from_slice(&responses.request).unwrap();
    request["store"] = true.into();
    let stored = Exchange {
        request: request.to_string().into(),
        ..responses.clone()
    };
    let remembered = through(usual_stack().layer(InMemory::new(responses)), &stored);

    let client = speaking(Api::OpenAiChat).layer(InMemory::new(chat));
    let response = send(&client, model_request(&stored)).await.unwrap();
    let answer = response.into_inner().into_body().bytes().await.unwrap();
    let mut strings = str::from_utf8(&answer).unwrap().split('"');
    request["previous_response_id"] = strings
        .find(|word| word.starts_with("resp_"))
        .unwrap()
        .into();
    request["input"] = "And then?".into();
    let next_turn = Exchange {
        request: request.to_string().into(),
        ..stored
    };
    vec![
        ("a turn, remembered", remembered),
        ("a turn, recalled", through(client, &next_turn)),
    ]
}

fn speaking(api: Api) -> StackLayer {
    let provider = Provider::new("acme", BASE_URL).unwrap().api(api);
    StackLayer::new(Route::new([provider.model("a")]))
}

/// The same exchange as the stack itself writes it in another format.
pub async fn in_format(api: Api, chat: &Exchange) -> Exchange {
    let recorder = primary([status(400)]);
    _ = send(&speaking(api).layer(recorder.clone()), model_request(chat)).await;
    let sent = recorder.received("a").remove(0).request;
    let mut exchange = Exchange {
        path: sent.uri().to_string().replace(BASE_URL, ""),
        request: sent.into_body(),
        ..chat.clone()
    };
    let client = speaking(Api::OpenAiChat).layer(InMemory::new(chat));
    let response = send(&client, model_request(&exchange)).await.unwrap();
    exchange.media_type = response.headers()["content-type"].clone();
    exchange.answer = response
        .into_inner()
        .into_body()
        .map(Result::unwrap)
        .collect()
        .await;
    exchange
}

pub fn translation(callers: &Exchange, api: Api, providers: &Exchange) -> Way {
    through(speaking(api).layer(InMemory::new(providers)), callers)
}
