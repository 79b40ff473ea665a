//! An MCP server with one tool, which reads a build's log. The log is longer than a small model's window.

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Map, json};
use tower::BoxError;

struct BuildLog;

impl ServerHandler for BuildLog {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let no_arguments = Map::from_iter([
            ("type".into(), json!("object")),
            ("properties".into(), json!({})),
        ]);
        let tool = Tool::new("read_log", "Reads the log of the last build.", no_arguments);
        Ok(ListToolsResult::with_all_items(vec![
            tool.annotate(ToolAnnotations::new().read_only(true)),
        ]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if call.name != "read_log" {
            return Err(ErrorData::invalid_params("unknown tool", None));
        }
        let mut log: String = (1..=800)
            .map(|number| format!("Compiling module {number}\n"))
            .collect();
        log += "error: the disk is full\n";
        Ok(CallToolResult::success(vec![ContentBlock::text(log)]).into())
    }
}

pub async fn serve() -> Result<(), BoxError> {
    BuildLog
        .serve(rmcp::transport::stdio())
        .await?
        .waiting()
        .await?;
    Ok(())
}
