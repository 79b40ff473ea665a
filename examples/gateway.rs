//! A local gateway: `gateway --config FILE --listen 127.0.0.1:PORT`.
//!
//! It relays each `POST` of JSON or a form under `/v1` (OpenAI and Anthropic), `/v1beta` (Gemini) and `/model` (Bedrock).
//! The model that a request names is a route. `GET /v1/models` lists those, and `GET /health` shows every target.
//! SIGHUP reads the file again, and SIGTERM lets calls finish and exits. `--check` only prints the routes, and
//! where budgets are kept.
//! It spends your API keys, so it listens on loopback only and refuses requests from web pages.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use axum::Json;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, ORIGIN, UPGRADE};
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use llm_tower::adapter::Responder;
use llm_tower::{Body, Config, Kind, ModelClient, ModelError, ModelRequest, RunningStack, Target};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tower::{BoxError, ServiceExt};
use tracing_subscriber::EnvFilter;

const USAGE: &str = "usage: gateway --config FILE (--listen 127.0.0.1:PORT | --check)";
const WAIT_FOR_REDIS: Duration = Duration::from_secs(2);

/// glibc gives a large request's memory back to the system after each call, and must then fault it in again.
#[cfg(not(test))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub(crate) fn app(running: RunningStack) -> axum::Router {
    let client = running.client();
    let listed = running.clone();
    axum::Router::new()
        .route(
            "/v1/models",
            get(async move || Json(listed.stack().models())),
        )
        .route("/v1/{*endpoint}", post(relay).get(refuse_get))
        .route("/v1beta/models/{*endpoint}", post(relay))
        .route("/model/{*endpoint}", post(relay))
        .route(
            "/health",
            get(async move || Json(running.stack().health().await)),
        )
        .layer(DefaultBodyLimit::max(64 << 20))
        .with_state(client)
}

/// Codex tries a WebSocket first, and turns to HTTP at once only after a 426.
async fn refuse_get(headers: HeaderMap) -> StatusCode {
    if headers.contains_key(UPGRADE) {
        StatusCode::UPGRADE_REQUIRED
    } else {
        StatusCode::METHOD_NOT_ALLOWED
    }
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
    // curl labels JSON as a form of another kind, unless it is told otherwise.
    let is_upload = headers.get(CONTENT_TYPE).is_some_and(|it| {
        it.as_bytes()
            .to_ascii_lowercase()
            .starts_with(b"multipart/")
    });
    if !is_upload {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    match to_request(&uri, headers, body) {
        Ok(request) => {
            Responder::new(&request)
                .respond(client.oneshot(request))
                .await
        }
        Err(error) => error.to_http_for(uri.path()),
    }
}

/// The host is left out, so a caller can name a route and nothing else.
fn to_request(uri: &Uri, headers: HeaderMap, body: Bytes) -> Result<ModelRequest, ModelError> {
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    let mut request = http::Request::post(path)
        .body(body)
        .map_err(ModelError::application)?;
    *request.headers_mut() = headers;
    ModelRequest::from_http(request)
}

async fn reload_on(mut hangups: Signal, file: String, running: RunningStack) {
    while hangups.recv().await.is_some() {
        // Opening its store may have to wait for a lock.
        let path = file.clone();
        let read = tokio::task::spawn_blocking(|| Config::from_file(path));
        match read.await.expect("reading a file does not panic") {
            Ok(config) => {
                running.reload(config.stack());
                eprintln!("reloaded {file}");
            }
            Err(error) => eprintln!("not reloaded: {error}"),
        }
    }
}

async fn serve(file: String, address: SocketAddr) -> Result<(), BoxError> {
    if !address.ip().is_loopback() {
        return Err(format!("{address} is not a loopback address, and anyone who reaches the gateway spends your keys").into());
    }
    let config = Config::from_file(&file)?;
    let running = RunningStack::new(config.stack(), config.transport()?);
    if let Some(fleet) = config.fleet() {
        fleet.ready(WAIT_FOR_REDIS).await;
    }
    drop(config);
    tokio::spawn(reload_on(
        signal(SignalKind::hangup())?,
        file,
        running.clone(),
    ));
    let mut terminations = signal(SignalKind::terminate())?;

    let listener = tokio::net::TcpListener::bind(address)
        .await
        .map_err(|cause| format!("cannot listen on {address}: {cause}"))?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    axum::serve(listener, app(running.clone()))
        .with_graceful_shutdown(async move { _ = terminations.recv().await })
        .await?;
    running.stack().flush(WAIT_FOR_REDIS).await;
    Ok(())
}

fn describe(config: &Config) {
    for (name, targets) in config.stack().routes() {
        let targets: Vec<String> = targets.iter().map(Target::to_string).collect();
        println!("{name}: {}", targets.join(", "));
    }
    if let Some(path) = config.state_file() {
        println!("[state] is kept in {}", path.display());
    }
}

async fn run() -> Result<(), BoxError> {
    let mut arguments = pico_args::Arguments::from_env();
    let is_check = arguments.contains("--check");
    let file: String = arguments.value_from_str("--config").map_err(|_| USAGE)?;
    let address = arguments
        .opt_value_from_str("--listen")
        .map_err(|cause| format!("{cause}; {USAGE}"))?;
    if !arguments.finish().is_empty() {
        return Err(USAGE.into());
    }
    if is_check {
        describe(&Config::from_file(file)?);
        return Ok(());
    }
    serve(file, address.ok_or(USAGE)?).await
}

// One thread relays hundreds of large calls a second, and spends nothing on waking others.
#[tokio::main(flavor = "current_thread")]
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
