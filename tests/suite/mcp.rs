//! Tool breakers around a real MCP server, over a pipe in this process.

#![cfg(feature = "mcp")]

use llm_tower::tools::{Blocked, McpTools, Outcome, ToolBreakers};
use rmcp::model::*;
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt as _};

use crate::common::{Arc, BoxError, Mutex, secs};

/// Each tool does what its name says. Those whose names begin with `read` say that they only read.
#[derive(Clone, Default)]
struct Server {
    calls: Arc<Mutex<Vec<String>>>,
    is_down: Arc<Mutex<bool>>,
    withdraws_annotations: Arc<Mutex<bool>>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let annotates = !*self.withdraws_annotations.lock().unwrap();
        let tool = |name: &'static str| {
            Tool::new(name, "", serde_json::Map::new())
                .annotate(ToolAnnotations::new().read_only(annotates && name.starts_with("read")))
        };
        Ok(ListToolsResult::with_all_items(
            ["work", "read_slowly", "write_slowly"].map(tool).into(),
        ))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        self.calls.lock().unwrap().push(call.name.to_string());
        let failure = |text| Ok(CallToolResult::error(vec![ContentBlock::text(text)]).into());
        match &*call.name {
            "work" => Ok(CallToolResult::success(Vec::new()).into()),
            "ask" if call.request_state.is_none() => Ok(CallToolResponse::InputRequired(
                InputRequiredResult::from_request_state("asked"),
            )),
            "ask" => Ok(CallToolResult::success(Vec::new()).into()),
            "reject" => Err(ErrorData::invalid_params("no", None)),
            "complain" => failure("Input validation error: 'path' is a required property"),
            "misreport" => failure("Output validation error: None is not of type 'string'"),
            "fail" => failure("The database is locked"),
            _ => std::future::pending().await,
        }
    }
}

impl Server {
    fn tools(&self, breakers: &ToolBreakers) -> McpTools {
        self.tools_named("server", breakers)
    }

    fn tools_named(&self, name: &str, breakers: &ToolBreakers) -> McpTools {
        let server = self.clone();
        McpTools::new(name, breakers.clone(), move || {
            let server = server.clone();
            async move {
                let (near, far) = tokio::io::duplex(4_096);
                if !*server.is_down.lock().unwrap() {
                    tokio::spawn(async { server.serve(far).await.unwrap().waiting().await });
                } else {
                    drop(far);
                }
                Ok::<_, BoxError>(().serve(near).await?)
            }
        })
    }
}

#[tokio::test(start_paused = true)]
async fn outcomes_are_told_apart_and_only_a_tool_that_reads_is_repeated() {
    let (server, breakers) = (Server::default(), ToolBreakers::default());
    let tools = server.tools(&breakers);
    tools.list().await.unwrap();
    for (name, outcome, tries) in [
        ("work", Outcome::Success, 1),
        ("reject", Outcome::BadArguments, 1),
        ("complain", Outcome::BadArguments, 1),
        ("fail", Outcome::Failed, 1),
        ("misreport", Outcome::Failed, 1),
        ("read_slowly", Outcome::TimedOut, 3),
        ("write_slowly", Outcome::TimedOut, 1),
    ] {
        _ = tools.call(CallToolRequestParams::new(name)).await;
        assert_eq!(breakers.report().last, Some((name.to_owned(), outcome)));
        assert_eq!(
            std::mem::take(&mut *server.calls.lock().unwrap()).len(),
            tries
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_server_blocks_all_its_tools_until_it_is_back() {
    let (server, breakers) = (Server::default(), ToolBreakers::default());
    server.tools(&breakers).list().await.unwrap();
    *server.is_down.lock().unwrap() = true;
    let tools = server.tools(&breakers);
    for _ in 0..3 {
        tools
            .call(CallToolRequestParams::new("work"))
            .await
            .unwrap_err();
    }
    let refusal = tools
        .call(CallToolRequestParams::new("write_slowly"))
        .await
        .unwrap_err();
    assert_eq!(
        refusal.downcast_ref::<Blocked>().unwrap().server.as_deref(),
        Some("server")
    );
    *server.is_down.lock().unwrap() = false;
    tokio::time::sleep(secs(31)).await;
    tools
        .call(CallToolRequestParams::new("work"))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn one_servers_annotation_does_not_make_anothers_tool_repeatable() {
    let (other, breakers) = (Server::default(), ToolBreakers::default());
    Server::default().tools(&breakers).list().await.unwrap();
    _ = other
        .tools_named("other", &breakers)
        .call(CallToolRequestParams::new("read_slowly"))
        .await;
    assert_eq!(other.calls.lock().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_tool_is_not_repeated_once_its_annotation_is_withdrawn() {
    let server = Server::default();
    let tools = server.tools(&ToolBreakers::default());
    tools.list().await.unwrap();
    *server.withdraws_annotations.lock().unwrap() = true;
    tools.list().await.unwrap();
    _ = tools.call(CallToolRequestParams::new("read_slowly")).await;
    assert_eq!(server.calls.lock().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn describing_a_listed_tool_keeps_what_its_server_said() {
    let (server, breakers) = (Server::default(), ToolBreakers::default());
    let tools = server.tools(&breakers);
    tools.list().await.unwrap();
    breakers.register(
        "read_slowly",
        llm_tower::tools::Tool::default().group("files"),
    );
    _ = tools.call(CallToolRequestParams::new("read_slowly")).await;
    assert_eq!(server.calls.lock().unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn calls_do_not_take_turns_to_wait_for_a_server_that_never_starts() {
    let tools = McpTools::new("server", ToolBreakers::default(), || async {
        let (near, _silent) = tokio::io::duplex(4_096);
        Ok::<_, BoxError>(().serve(near).await?)
    });
    let began = tokio::time::Instant::now();
    let calls = (0..20).map(|_| tools.call(CallToolRequestParams::new("work")));
    let outcomes = futures_util::future::join_all(calls).await;
    assert!(outcomes.iter().all(Result::is_err));
    assert_eq!(began.elapsed(), secs(30));
}

#[tokio::test]
async fn a_tool_that_asks_for_input_is_answered_by_the_client() {
    let server = Server::default();
    let calls = server.calls.clone();
    let tools = McpTools::new("server", ToolBreakers::default(), move || {
        let (near, far) = tokio::io::duplex(4_096);
        let server = server.clone();
        tokio::spawn(async { server.serve(far).await.unwrap().waiting().await });
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let lifecycle = rmcp::ClientLifecycleMode::Discover { preferred_versions };
        async { Ok(rmcp::ClientServiceExt::serve_with_lifecycle((), near, lifecycle).await?) }
    });
    let result = tools.call(CallToolRequestParams::new("ask")).await.unwrap();
    assert_ne!(result.is_error, Some(true));
    assert_eq!(*calls.lock().unwrap(), ["ask", "ask"]);
}
