//! Serves a [`SubAgentServer`] over MCP's streamable HTTP transport.

use std::sync::Arc;

use a2a_host_config::SUB_AGENT_SERVER;
use a2a_host_process::Service;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};

use super::server::SubAgentServer;
use super::tool_call::{ABORTED_MESSAGE, ToolCall};

impl SubAgentServer {
    pub fn into_service(self: Arc<Self>) -> Service {
        let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false);
        let sessions = Arc::new(NeverSessionManager::default());
        let service = StreamableHttpService::new(move || Ok(McpHandler(self.clone())), sessions, config);
        Service::new(move |request| {
            let service = service.clone();
            async move { service.handle(request).await.map(a2a_host_egress::box_body) }
        })
    }
}

struct McpHandler(Arc<SubAgentServer>);

impl ServerHandler for McpHandler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(SUB_AGENT_SERVER, env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        self.0.refresh_catalog().await;
        Ok(ListToolsResult::with_all_items(self.0.catalog.lock().list_tools()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let to_error_result = |message: String| CallToolResult::error(vec![ContentBlock::text(message)]);
        let Some(parent) = self.0.active_turn.lock().clone() else {
            return Ok(to_error_result("These tools work only while a task is running.".into()).into());
        };
        let aborted = parent.ended.child_token();
        let _abort_on_drop = aborted.clone().drop_guard();
        let call = ToolCall { server: self.0.clone(), parent, aborted };
        // The call continues after the client disconnects, because only the send's response names the task to cancel.
        let task = tokio::spawn(async move { call.run(&request.name, request.arguments).await });
        match context.ct.run_until_cancelled(task).await {
            Some(Ok(result)) => Ok(result.unwrap_or_else(to_error_result).into()),
            _ => Err(ErrorData::internal_error(ABORTED_MESSAGE, None)),
        }
    }
}
