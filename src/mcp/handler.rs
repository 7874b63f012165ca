//! The server as rmcp sees it: the handshake, discovery and the list of tools.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};

use super::{Caller, Reply, Server};
use crate::error::Result;
use crate::volume::{Task, Turn};

const INSTRUCTIONS: &str = "A virtual filesystem. Without `store`, a tool works in your session: a private scratch space that \
other agents cannot see. With `store`, it works in the shared store of that name, which every agent on this database sees and \
which outlives you; the first write creates it, and `stores` lists them. Change files with `edit` rather than rewriting them. \
In a store, pass `if_version` so as not to overwrite another agent's change, and `watch` rather than polling. \
`history` and `restore` undo mistakes.";

pub struct Handler {
    pub server: Arc<Server>,
    pub caller: Arc<Caller>,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("mcp-vfs", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.server.tools().map(|tool| tool.describe()).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (arguments, task) = (request.arguments.unwrap_or_default(), Task::new(context.ct, None));
        Ok(tool_result(self.server.call(&self.caller, &request.name, arguments, task, Turn::default()).await).into())
    }
}

pub fn tool_result(result: Result<Reply>) -> CallToolResult {
    match result {
        Ok(reply) => CallToolResult::success(vec![reply.into_block()]),
        Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]),
    }
}
