//! Tool breakers for the servers of the Model Context Protocol, through `rmcp`.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rmcp::model::{CallToolRequestParams, CallToolResult, ErrorCode};
use rmcp::service::RunningService;
use rmcp::{Peer, RoleClient, ServiceError};
use tokio::time::timeout;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use super::breakers::ToolBreakers;
use super::layer::ToolLayer;
use super::report::Outcome;

const CONNECT_TIME: Duration = Duration::from_secs(30);

/// How servers' frameworks word a failed result that is about the arguments.
#[rustfmt::skip]
const BAD_ARGUMENTS: &[&str] = &[
    "failed to deserialize parameters",     // Rust
    "validation error",                     // Python, TypeScript
    "invalid arguments",                    // TypeScript
    "invalid params", "-32602", "missing required", "unknown tool",
];
/// Words that make those phrases about the tool itself.
const TOOLS_OWN_FAULT: &[&str] = &["output validation error", "environment variable"];

type Connect = dyn Fn() -> BoxFuture<'static, Result<Arc<dyn Client>, BoxError>> + Send + Sync;

/// A running client, whatever its handler. Dropping the last reference closes the connection.
trait Client: Send + Sync {
    fn peer(&self) -> &Peer<RoleClient>;

    /// Unlike the peer's own, this has the handler supply any input that the tool asks for.
    fn call_tool(
        &self,
        call: CallToolRequestParams,
    ) -> BoxFuture<'_, Result<CallToolResult, ServiceError>>;
}

impl<S: rmcp::Service<RoleClient>> Client for RunningService<RoleClient, S> {
    fn peer(&self) -> &Peer<RoleClient> {
        RunningService::peer(self)
    }

    fn call_tool(
        &self,
        call: CallToolRequestParams,
    ) -> BoxFuture<'_, Result<CallToolResult, ServiceError>> {
        RunningService::call_tool(self, call).boxed()
    }
}

/// One MCP server's tools, behind [`ToolBreakers`]. It connects when it is first used, and again if the server is lost.
///
/// A tool whose annotations say that it only reads, or is idempotent, is tried again after a timeout or a lost server.
///
/// ```no_run
/// use llm_tower::tools::{McpTools, ToolBreakers};
/// use rmcp::ServiceExt;
/// use rmcp::model::CallToolRequestParams;
/// use rmcp::transport::TokioChildProcess;
///
/// # async fn run() -> Result<(), tower::BoxError> {
/// let files = McpTools::new("files", ToolBreakers::default(), || async {
///     Ok(().serve(TokioChildProcess::new(tokio::process::Command::new("files-server"))?).await?)
/// });
/// let tools = files.list().await?;
/// let result = files.call(CallToolRequestParams::new(tools[0].name.clone())).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct McpTools {
    server: String,
    breakers: ToolBreakers,
    timeout: Duration,
    connect: Arc<Connect>,
    connection: Arc<tokio::sync::Mutex<Option<Arc<dyn Client>>>>,
}

impl McpTools {
    /// `server` is a name of your choice. `connect` starts a client, and has 30 seconds.
    pub fn new<S, F>(
        server: impl Into<String>,
        breakers: ToolBreakers,
        connect: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        S: rmcp::Service<RoleClient>,
        F: Future<Output = Result<RunningService<RoleClient, S>, BoxError>> + Send + 'static,
    {
        let keep = |running: RunningService<RoleClient, S>| Arc::new(running) as Arc<dyn Client>;
        Self {
            server: server.into(),
            breakers,
            timeout: Duration::from_secs(60),
            connect: Arc::new(move || connect().map(move |running| running.map(keep)).boxed()),
            connection: Arc::default(),
        }
    }

    /// Sets the time that one try of a tool may take. Default: 60 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Lists the server's tools, and tells the breakers of them.
    pub async fn list(&self) -> Result<Vec<rmcp::model::Tool>, BoxError> {
        let tools = timeout(self.timeout, self.client().await?.peer().list_all_tools()).await??;
        for tool in &tools {
            let hints = tool.annotations.as_ref();
            let is_repeatable = hints
                .is_some_and(|hints| hints.read_only_hint == Some(true) || hints.is_idempotent());
            self.breakers
                .describe(&self.breakers_name(&tool.name), |known| {
                    known.server = Some(self.server.clone());
                    known.server_says_repeatable = is_repeatable;
                });
        }
        Ok(tools)
    }

    /// Calls a tool. It fails with [`Blocked`](super::Blocked) while a circuit is open, and ends with its
    /// [`Scope`](crate::Scope). A result that the server marks as an error is `Ok`, for the model to read.
    pub async fn call(&self, call: CallToolRequestParams) -> Result<CallToolResult, BoxError> {
        let tools = self.clone();
        let once = service_fn(move |call| tools.clone().call_once(call));
        let name = self.breakers_name(&call.name);
        let name = move |_: &CallToolRequestParams| name.clone();
        ToolLayer::new(self.breakers.clone(), name, outcome)
            .layer(once)
            .oneshot(call)
            .await
    }

    /// Two servers can have tools of one name, of which only one is safe to repeat. The later is `server/tool`.
    fn breakers_name(&self, tool: &str) -> String {
        match self.breakers.server_of(tool) {
            Some(other) if other != self.server => format!("{}/{tool}", self.server),
            _ => tool.to_owned(),
        }
    }

    async fn call_once(self, call: CallToolRequestParams) -> Result<CallToolResult, BoxError> {
        let client = self.client().await?;
        let late = ServiceError::Timeout {
            timeout: self.timeout,
        };
        Ok(timeout(self.timeout, client.call_tool(call))
            .await
            .unwrap_or(Err(late))?)
    }

    /// The time includes the wait for other calls that are connecting.
    async fn client(&self) -> Result<Arc<dyn Client>, BoxError> {
        timeout(CONNECT_TIME, self.connected_client()).await?
    }

    async fn connected_client(&self) -> Result<Arc<dyn Client>, BoxError> {
        let mut connection = self.connection.lock().await;
        connection.take_if(|connection| connection.peer().is_transport_closed());
        if let Some(connection) = &*connection {
            return Ok(connection.clone());
        }
        let fresh = (self.connect)().await?;
        Ok(connection.insert(fresh).clone())
    }
}

fn outcome(result: &Result<CallToolResult, BoxError>) -> Outcome {
    let error = match result {
        Ok(result) if result.is_error != Some(true) => return Outcome::Success,
        Ok(result) if blames_arguments(result) => return Outcome::BadArguments,
        Ok(_) => return Outcome::Failed,
        Err(error) => error,
    };
    match error.downcast_ref() {
        Some(ServiceError::McpError(error)) if error.code == ErrorCode::INVALID_PARAMS => {
            Outcome::BadArguments
        }
        Some(ServiceError::Timeout { .. }) => Outcome::TimedOut,
        // Any error that is not `rmcp`'s is from connecting.
        Some(ServiceError::TransportClosed | ServiceError::TransportSend(_)) | None => {
            Outcome::Unreachable
        }
        Some(_) => Outcome::Failed,
    }
}

fn blames_arguments(result: &CallToolResult) -> bool {
    let has_any = |text: &str, phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    let texts = result.content.iter().filter_map(|block| block.as_text());
    texts
        .map(|block| block.text.to_lowercase())
        .any(|text| has_any(&text, BAD_ARGUMENTS) && !has_any(&text, TOOLS_OWN_FAULT))
}

impl fmt::Debug for McpTools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpTools")
            .field("server", &self.server)
            .finish_non_exhaustive()
    }
}
