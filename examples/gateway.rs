//! A local gateway: `gateway --config FILE --listen 127.0.0.1:PORT`.
//!
//! It relays each `POST` of JSON under `/v1` (OpenAI and Anthropic), `/v1beta` (Gemini) and `/model` (Bedrock).
//! The model that a request names is a route.
//! It spends your API keys, so it listens on loopback only and refuses requests from web pages.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::serve::ListenerExt;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, ORIGIN};
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use llm_tower::{Body, Config, Kind, ModelClient, ModelError, ModelRequest, ModelResponse};
use tower::{BoxError, ServiceExt};
use tracing_subscriber::EnvFilter;

const USAGE: &str = "usage: gateway --config FILE --listen 127.0.0.1:PORT";

pub(crate) fn app(client: ModelClient) -> axum::Router {
    axum::Router::new()
        .route("/v1/{*endpoint}", post(relay))
        .route("/v1beta/models/{*endpoint}", post(relay))
        .route("/model/{*endpoint}", post(relay))
        .layer(DefaultBodyLimit::max(64 << 20))
        .with_state(client)
}

async fn relay(
    State(client): State<ModelClient>,
    uri: Uri,
    mut headers: HeaderMap,
    body: Bytes,
) -> http::Response<Body> {
    if headers.contains_key(ORIGIN) {
        let mut refusal =
            ModelError::new(Kind::Authentication, "requests from web pages are refused").to_http();
        *refusal.status_mut() = StatusCode::FORBIDDEN;
        return refusal;
    }
    let call = async {
        // The host is left out, so a caller can name a route and nothing else.
        let mut request =
            http::Request::post(uri.path_and_query().map_or("/", |path| path.as_str()))
                .body(body)
                .map_err(ModelError::application)?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        *request.headers_mut() = headers;
        client.oneshot(ModelRequest::from_http(request)?).await
    };
    call.await.map_or_else(
        |error| error.to_http_for(uri.path()),
        ModelResponse::into_http,
    )
}

async fn run() -> Result<(), BoxError> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (file, listen) = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--config", file, "--listen", listen] | ["--listen", listen, "--config", file] => {
            (*file, *listen)
        }
        _ => return Err(USAGE.into()),
    };
    let address: SocketAddr = listen
        .parse()
        .map_err(|_| format!("`{listen}` is not an address such as 127.0.0.1:4000"))?;
    if !address.ip().is_loopback() {
        return Err(format!(
            "{address} is not a loopback address, and anyone who reaches the gateway spends your keys"
        )
        .into());
    }
    let config = Config::from_file(file)?;
    let client = config.client()?;
    if let Some(fleet) = config.fleet() {
        fleet.ready(Duration::from_secs(2)).await;
    }
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .map_err(|cause| format!("cannot listen on {address}: {cause}"))?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(
        listener.tap_io(|socket| _ = socket.set_nodelay(true)),
        app(client),
    )
    .await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    let filter = EnvFilter::builder()
        .with_default_directive(tracing::Level::WARN.into())
        .from_env_lossy();
    let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stderr());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(is_terminal)
        .with_writer(std::io::stderr)
        .init();
    run()
        .await
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
