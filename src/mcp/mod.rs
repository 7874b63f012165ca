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
pub use self::tools::Reply;
use self::tools::Tool;
use crate::database::{Key, KeyKind};
use crate::document::Converter;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::namespace::{Namespace, Namespaces};
use crate::volume::{Task, Turn, Volume};

/// The tools of one process, and what they work on.
pub struct Server {
    pub namespaces: Arc<Namespaces>,
    pub converter: Converter,
    pub limits: Limits,
    pub read_only: bool,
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
        let read_only = self.read_only;
        tools::virtual_tools().filter(move |tool| !(read_only && tool.writes()))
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
            return Err(match tools::virtual_tools().any(|tool| tool.name == name) {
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
        let store = store.filter(|name| !name.is_empty()).map(|name| Key::parse(KeyKind::Store, name)).transpose()?;
        self.server.namespaces.open(store.as_ref().unwrap_or(&self.caller.session), &self.caller.author)
    }

    fn volume(&self, store: Option<&str>) -> Result<Arc<dyn Volume>> {
        Ok(Arc::new(self.namespace(store)?))
    }
}
