//! The Model Context Protocol: the tools, their arguments, and the transport.
//!
//! [`Server::call`] is the one way into a tool, for every transport and for the command line.

mod arguments;
mod handler;
mod order;
pub mod stdio;
mod tools;

use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::JsonObject;
use sha2::{Digest, Sha256};

use self::arguments::Arguments;
use self::tools::Tool;
pub use self::tools::{Reply, ToolSet};
use crate::database::{Key, KeyKind};
use crate::document::Converter;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::limits::Limits;
use crate::namespace::{Namespace, Namespaces};
use crate::volume::{Task, Turn, Volume};

/// The `store` that stands for the allowed host directories.
const HOST_STORE: &str = "@host";

/// The tools of one process, and what they work on.
pub struct Server {
    pub namespaces: Arc<Namespaces>,
    pub converter: Converter,
    pub limits: Limits,
    pub read_only: bool,
    pub tool_sets: Vec<ToolSet>,
    /// `None` if no directory can ever be allowed.
    pub host: Option<Arc<Host>>,
    /// Whether a stdio client's roots replace the allowed directories.
    pub follows_roots: bool,
}

/// Who is calling.
#[derive(Debug)]
pub struct Caller {
    pub session: Key,
    /// How history names the caller. It is a hash, since a session's id is all it takes to enter it.
    pub author: Arc<str>,
}

impl Caller {
    pub fn new(session: Key) -> Self {
        let hash: String =
            Sha256::digest(session.name.as_bytes())[..4].iter().map(|byte| format!("{byte:02x}")).collect();
        Self { session, author: format!("session-{hash}").into() }
    }
}

impl Server {
    fn tools(&self) -> impl Iterator<Item = &'static Tool> {
        self.tools_of_sets().filter(|tool| !(self.read_only && tool.writes()))
    }

    fn tools_of_sets(&self) -> impl Iterator<Item = &'static Tool> {
        tools::of(&self.tool_sets)
    }

    /// Calls a tool. It keeps `turn` until no later call can take effect before it.
    pub async fn call(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        name: &str,
        arguments: JsonObject,
        task: Task,
        turn: Turn,
    ) -> Result<Reply> {
        let Some(tool) = self.tools().find(|tool| tool.name == name) else {
            return Err(match self.tools_of_sets().any(|tool| tool.name == name) {
                true => {
                    Error::ReadOnly(format!("this server is read-only, so it has no {name}; use a tool that reads"))
                }
                false => Error::Invalid(format!("there is no tool {name:?}; list the tools")),
            });
        };
        let mut arguments = Arguments::parse(tool.params, arguments)?;
        let ignored = std::mem::take(&mut arguments.ignored);
        let call = Call { server: self.clone(), caller: caller.clone(), task, turn: Mutex::new(turn) };
        Ok((tool.run)(call, arguments).await?.noting_ignored(&ignored))
    }
}

/// One call of a tool.
struct Call {
    server: Arc<Server>,
    caller: Arc<Caller>,
    task: Task,
    turn: Mutex<Turn>,
}

impl Call {
    fn limits(&self) -> &Limits {
        &self.server.limits
    }

    /// Hands the call's turn to its last step. A call that never does keeps it to the end.
    fn turn(&self) -> Turn {
        std::mem::take(&mut self.turn.lock())
    }

    /// The store of that name, or the session if there is none.
    fn namespace(&self, store: Option<&str>) -> Result<Namespace> {
        if store == Some(HOST_STORE) {
            return Err(Error::Unsupported(format!(
                "{HOST_STORE} has no history and no batches; use a store, or the tools that work on one file"
            )));
        }
        let store = store.filter(|name| !name.is_empty()).map(|name| Key::parse(KeyKind::Store, name)).transpose()?;
        self.server.namespaces.open(store.as_ref().unwrap_or(&self.caller.session), &self.caller.author)
    }

    fn volume(&self, store: Option<&str>) -> Result<Arc<dyn Volume>> {
        Ok(if store == Some(HOST_STORE) { self.host()?.clone() } else { Arc::new(self.namespace(store)?) })
    }

    fn host(&self) -> Result<&Arc<Host>> {
        let none = || Error::Denied("no host directory is allowed; ask the user to start the server with one".into());
        self.server.host.as_ref().ok_or_else(none)
    }
}
