//! genai, which has no HTTP seam: its own request is the payload, and a classifier reads its errors.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use genai::adapter::AdapterKind;
use genai::chat::{ChatOptions, ChatRequest, ChatResponse, ChatStreamEvent};
use genai::resolver::{AuthData, Endpoint};
use genai::{ModelIden, ServiceTarget, webc};
use llm_tower::call::{AsJson, PayloadView};
use llm_tower::classify::{Item, Items};
use llm_tower::{ModelClient, ModelRequest, Reply, Route, StackLayer, Target, Usage, Verdict};
use tower::{BoxError, Layer, ServiceExt, service_fn};

/// Hands the response inside genai's error to the built-in rules.
fn genai_errors(reply: &Reply<'_>) -> Option<Verdict> {
    let mut error = reply.error::<genai::Error>()?;
    if let genai::Error::WebStream { error: cause, .. } = error {
        error = cause.downcast_ref()?;
    }
    let (genai::Error::HttpError { body, .. }
    | genai::Error::WebModelCall {
        webc_error: webc::Error::ResponseFailedStatus { body, .. },
        ..
    }) = error
    else {
        return None;
    };
    Verdict::builtin(&Reply::http(
        reply.target(),
        error.status()?,
        error.headers()?,
        body.as_bytes(),
    ))
}

fn usage(usage: &genai::chat::Usage) -> Option<Usage> {
    Some(Usage::new(
        usage.prompt_tokens?.try_into().ok()?,
        usage.completion_tokens?.try_into().ok()?,
    ))
}

fn service_target(servers: &Servers, target: &Target) -> ServiceTarget {
    let base_url = &servers[target.provider()];
    let model = ModelIden::new(AdapterKind::OpenAI, target.model().to_owned());
    ServiceTarget {
        endpoint: Endpoint::from_owned(format!("{base_url}/")),
        auth: AuthData::from_single("example-key"),
        model,
    }
}

/// All that the layers need to know of genai's requests.
struct ChatRequests;

impl PayloadView<ChatRequest> for ChatRequests {
    fn text(&self, request: &ChatRequest) -> Bytes {
        AsJson.text(request)
    }

    fn probe(&self, _: &ChatRequest) -> Option<ChatRequest> {
        Some(ChatRequest::from_user("Say OK."))
    }
}

/// Where each provider is, by its name.
pub type Servers = Arc<HashMap<&'static str, String>>;

fn options(request: &ModelRequest<ChatRequest>) -> ChatOptions {
    let output_cap = if request.is_probe() { 1 } else { 16 };
    ChatOptions::default()
        .with_max_tokens(output_cap)
        .with_temperature(0.0)
}

/// The whole stack, with a backup, probes, limits and circuits.
pub fn client(
    route: Route<ChatRequest>,
    servers: Servers,
) -> Result<ModelClient<ChatRequest, ChatResponse>, BoxError> {
    let genai = genai::Client::new()?;
    let stack = StackLayer::typed(route, |response: &ChatResponse| usage(&response.usage))
        .view(ChatRequests)
        .classify(|layer| layer.classifier(genai_errors));
    Ok(
        stack.layer(service_fn(move |request: ModelRequest<ChatRequest>| {
            let genai = genai.clone();
            let target = service_target(&servers, request.target());
            let options = options(&request);
            async move {
                genai
                    .exec_chat(target, request.into_payload(), Some(&options))
                    .await
            }
        })),
    )
}

/// The same for streams. genai's are lazy, so a failure is the first item. It comes before any content, and is retried.
pub fn streaming_client(
    route: Route<ChatRequest>,
    servers: Servers,
) -> Result<ModelClient<ChatRequest, Items<ChatStreamEvent>>, BoxError> {
    let genai = genai::Client::new()?;
    let item = |event: &ChatStreamEvent| match event {
        ChatStreamEvent::Start => Item::Other,
        ChatStreamEvent::End(end) => Item::End(end.captured_usage.as_ref().and_then(usage)),
        _ => Item::Content,
    };
    let stack = StackLayer::typed_stream(route, item)
        .view(ChatRequests)
        .classify(|layer| layer.classifier(genai_errors));
    Ok(
        stack.layer(service_fn(move |request: ModelRequest<ChatRequest>| {
            let genai = genai.clone();
            let target = service_target(&servers, request.target());
            let options = options(&request);
            async move {
                let response = genai
                    .exec_chat_stream(target, request.into_payload(), Some(&options))
                    .await;
                response.map(|response| response.stream)
            }
        })),
    )
}

fn one_server(base_url: &str) -> (Route<ChatRequest>, Servers) {
    let servers = HashMap::from([("acme", base_url.to_owned())]);
    (
        Route::new([Target::new("acme", "small")]),
        Arc::new(servers),
    )
}

pub fn question(text: &str) -> ModelRequest<ChatRequest> {
    ModelRequest::new(Target::route("chat"), ChatRequest::from_user(text))
}

pub async fn ask(base_url: &str) -> Result<String, BoxError> {
    let (route, servers) = one_server(base_url);
    let response = client(route, servers)?.oneshot(question("Hi")).await?;
    Ok(response.into_inner().into_first_text().unwrap_or_default())
}

pub async fn ask_streamed(base_url: &str) -> Result<String, BoxError> {
    let (route, servers) = one_server(base_url);
    let mut response = streaming_client(route, servers)?
        .oneshot(question("Hi"))
        .await?;
    let mut text = String::new();
    while let Some(event) = response.try_next().await? {
        if let ChatStreamEvent::Chunk(chunk) = event {
            text += &chunk.content;
        }
    }
    Ok(text)
}
