//! The server as rmcp sees it: the handshake, discovery and the list of tools.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};

use super::{Caller, Reply, Server, ToolSet};
use crate::error::Result;
use crate::volume::{Task, Turn};

const INSTRUCTIONS: &str = "A virtual filesystem. Without `store`, a tool works in your session: a private scratch space that \
other agents cannot see. With `store`, it works in the shared store of that name, which every agent on this database sees and \
which outlives you; the first write creates it, and `stores` lists them. Change files with `edit` rather than rewriting them. \
In a store, pass `if_version` so as not to overwrite another agent's change, and `watch` rather than polling. \
`history` and `restore` undo mistakes.";

const HOST_INSTRUCTIONS: &str = "The host tools work on the user's own files, inside the directories that \
`list_allowed_directories` names. Change files with `edit_file` rather than rewriting them. Nothing there can be undone.";
const HOST_STORE_INSTRUCTIONS: &str = "`store: \"@host\"` is the user's allowed directories on disk, where nothing can be \
undone; `cp` with `destination_store` moves trees between it and the stores.";

pub struct Handler {
    pub server: Arc<Server>,
    pub caller: Arc<Caller>,
}

impl Handler {
    fn instructions(&self) -> String {
        let serves = |set| self.server.tool_sets.contains(&set);
        let parts = [
            serves(ToolSet::Virtual).then_some(INSTRUCTIONS),
            (serves(ToolSet::Virtual) && self.server.host.is_some()).then_some(HOST_STORE_INSTRUCTIONS),
            serves(ToolSet::Host).then_some(HOST_INSTRUCTIONS),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("mcp-vfs", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.instructions())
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
