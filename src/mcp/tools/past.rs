//! The virtual tools that work on the change log.

use std::time::Duration;

use serde_json::json;

use super::{Effect, LIMIT, OFFSET, PATH, Reply, STORE, Tool, With, cut};
use crate::error::Result;
use crate::mcp::Call;
use crate::mcp::arguments::{Arguments, Param, Type, optional, required};
use crate::namespace::change::Revision;
use crate::volume::Volume;

/// Clients commonly give up on a call after 60 s.
const DEFAULT_WATCH_SECONDS: u64 = 30;
const MAX_WATCH_SECONDS: u64 = 3600;

const BELOW: Param = optional("path", Type::Text, "Only this file or directory");
const SINCE: Param = optional("since", Type::Integer(0), "Only changes after this revision");

pub const TOOLS: &[Tool] = &[
    Tool {
        name: "history",
        about: "List changes, newest first, also to paths since removed.",
        effect: Effect::Reads,
        params: &[BELOW, SINCE, LIMIT, OFFSET, STORE],
        run: |call, arguments| Box::pin(history(call, arguments)),
    },
    Tool {
        name: "watch",
        about: "Wait for changes and list them, oldest first. Pass the revision it returns as the next since, and none is missed.",
        effect: Effect::Reads,
        params: &[BELOW, SINCE, optional("timeout_seconds", Type::Integer(0), "Default 30"), LIMIT, STORE],
        run: |call, arguments| Box::pin(watch(call, arguments)),
    },
    Tool {
        name: "restore",
        about: "Put a file, a directory or / back as it was after a revision, as a new change. To undo a change, pass the revision before it.",
        effect: Effect::Replaces,
        params: &[PATH, required("revision", Type::Integer(0), ""), STORE],
        run: |call, arguments| Box::pin(restore(call, arguments)),
    },
];

async fn history(call: Call, arguments: Arguments) -> Result<Reply> {
    let namespace = call.namespace(arguments.text("store"))?;
    let (path, since) =
        (namespace.resolve(arguments.text("path").unwrap_or("/"))?, Revision(arguments.count("since").unwrap_or(0)));
    let history = namespace.history(&path, since, call.page(&arguments), call.turn()).await?;
    Reply::json(&With {
        fields: json!({"changes": history.changes, "revision": history.revision}),
        more: cut(history.next_offset),
    })
}

async fn watch(call: Call, arguments: Arguments) -> Result<Reply> {
    let namespace = call.namespace(arguments.text("store"))?;
    let (path, since) =
        (namespace.resolve(arguments.text("path").unwrap_or("/"))?, arguments.count("since").map(Revision));
    let timeout =
        Duration::from_secs(arguments.count("timeout_seconds").unwrap_or(DEFAULT_WATCH_SECONDS).min(MAX_WATCH_SECONDS));
    let history = namespace.watch(&path, since, call.page(&arguments), timeout, &call.task, call.turn()).await?;
    let more = history.next_offset.map(|_| json!({"truncated": true}));
    Reply::json(&With { fields: json!({"changes": history.changes, "revision": history.revision}), more })
}

async fn restore(call: Call, arguments: Arguments) -> Result<Reply> {
    let namespace = call.namespace(arguments.text("store"))?;
    let (path, revision) =
        (namespace.resolve(arguments.required_text("path")?)?, Revision(arguments.count("revision").unwrap_or(0)));
    let outcome = namespace.restore(&path, revision).await?;
    Reply::json(
        &json!({"path": path, "restored_from": revision, "changed": outcome.entries, "revision": outcome.version}),
    )
}
