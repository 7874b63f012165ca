//! The official clients store a source tree and search it after a restart; the Inspector accepts the tool list.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::Generation::{Legacy, Modern};
use crate::support::{Database, Finished, Launch, OfficialClient, Target, node, seeded};

on_both_databases!(typescript_sdk, typescript_legacy, typescript_modern, python_legacy, python_modern);

fn typescript_sdk(database: &Database) {
    keeps_a_source_tree(OfficialClient::TypeScriptSdk, &database.server().session("project"), "");
}

fn typescript_legacy(database: &Database) {
    keeps_a_source_tree(OfficialClient::TypeScript(Legacy), &database.server(), "project");
}

fn typescript_modern(database: &Database) {
    keeps_a_source_tree(OfficialClient::TypeScript(Modern), &database.server().session("project"), "");
}

fn python_legacy(database: &Database) {
    keeps_a_source_tree(OfficialClient::Python(Legacy), &database.server().session("project"), "");
}

fn python_modern(database: &Database) {
    keeps_a_source_tree(OfficialClient::Python(Modern), &database.server(), "project");
}

#[test]
fn the_inspector_finds_nothing_to_report() {
    let server = Launch::new();
    let config = server.home().join("inspector.json");
    std::fs::write(&config, json!({"mcpServers": {"vfs": Target::Stdio(&server).describe()}}).to_string()).unwrap();
    let mut inspector = node(&["node_modules/.bin/mcp-inspector", "--cli", "--strict", "--method", "tools/list"]);
    let finished = Finished::of(inspector.args(["--server", "vfs", "--config"]).arg(config).env("HOME", server.home()));
    // Warnings do not change its exit status.
    let is_chatter =
        |line: &str| line.is_empty() || line.starts_with("[mcp-inspector] ") || line.contains(" INFO mcp_vfs");
    assert_eq!(finished.stderr.lines().find(|line| !is_chatter(line)), None);
    let listed: Value = serde_json::from_str(&finished.success()).unwrap();
    assert_eq!(listed["tools"].as_array().unwrap().len(), 19);
}

/// Each run of the client starts a server of its own, so the second knows only what the database holds.
fn keeps_a_source_tree(client: OfficialClient, server: &Launch, store: &str) {
    let tree = source_tree();
    let target = Target::Stdio(server);

    let write = |(path, content)| ("write", json!({"store": store, "path": path, "content": content}));
    let written = client.run(&target, &Vec::from_iter(tree.iter().map(write)));
    assert_eq!(written.tools.len(), 19);
    assert!(written.instructions.contains("session") && written.instructions.contains("store"));
    assert_eq!(written.replies.len(), tree.len());
    for (reply, content) in written.replies.iter().zip(tree.values()) {
        assert_eq!(reply.json()["size"], content.len());
    }

    let files = |wanted: fn(&str) -> bool| {
        let files = Vec::from_iter(tree.keys().filter(|path| wanted(path)));
        json!({"files": files, "count": files.len()})
    };
    let matches = |directory: &str, wanted: fn(&str) -> bool| {
        let matches =
            Vec::from_iter(tree.iter().filter(|(path, _)| path.starts_with(directory)).flat_map(|(path, text)| {
                let lines = text.lines().zip(1..).filter(move |(line, _)| wanted(line));
                lines.map(move |(line, number)| json!({"path": path, "lineNumber": number, "line": line}))
            }));
        json!({"matches": matches, "count": matches.len()})
    };
    let searches = [
        ("glob", json!({"pattern": "**/*"}), files(|_| true)),
        ("glob", json!({"pattern": "*.py"}), files(|path| path.ends_with(".py"))),
        (
            "glob",
            json!({"pattern": "/lib/**/*.{rs,ts}"}),
            files(|path| path.starts_with("/lib/") && !path.ends_with(".py")),
        ),
        ("grep", json!({"pattern": "needle_in_検索"}), matches("/", |line| line.contains("needle_in_検索"))),
        ("grep", json!({"pattern": "(?i)todo"}), matches("/", |line| line.to_lowercase().contains("todo"))),
        (
            "grep",
            json!({"pattern": r"^class \w+7:$"}),
            matches("/", |line| line.starts_with("class ") && line.ends_with("7:")),
        ),
        ("grep", json!({"pattern": ";$", "path_filter": "/src/net"}), matches("/src/net/", |line| line.ends_with(';'))),
    ];

    // Searches go first, while no body is cached.
    let mut calls = Vec::from_iter(searches.iter().map(|(tool, arguments, _)| (*tool, arguments.clone())));
    calls.extend(tree.keys().map(|path| ("read", json!({"path": path}))));
    calls.push(("read", json!({"path": "/absent"})));
    calls.iter_mut().for_each(|(_, arguments)| arguments["store"] = store.into());
    let mut replies = client.run(&target, &calls).replies.into_iter();
    for (tool, arguments, expected) in searches {
        assert_ne!(expected["count"], 0, "{tool} {arguments} would prove nothing");
        assert_eq!(replies.next().unwrap().json(), expected, "{tool} {arguments}");
    }
    for (path, content) in &tree {
        assert_eq!(replies.next().unwrap().json()["content"], *content, "{path}");
    }
    assert_eq!(replies.next().unwrap().code(), Some("ENOENT"));
}

/// 1,024 generated source files, some with CRLF line ends, and with the characters that JSON escapes.
fn source_tree() -> BTreeMap<String, String> {
    let mut random = seeded(1);
    let file = |number: u32| {
        let top = random.choice(["src", "lib", "tests", ".config"]).unwrap();
        let below = random.choice(["", "net/", "net/http/", "café/", "two words/"]).unwrap();
        let extension = random.choice(["rs", "ts", "py"]).unwrap();
        let end = if number.is_multiple_of(10) { "\r\n" } else { "\n" };
        let lines = (0..random.usize(..60)).map(|line| match random.u32(..1000) {
            0..2 => format!("    return needle_in_検索({line}){end}"),
            2..6 => format!("// {}: look at item {line} 🦀{end}", random.choice(["TODO", "todo", "ToDo"]).unwrap()),
            6..30 => format!("class Item{line}:{end}"),
            30..80 => format!("\tprint(\"a\\\\b\\n\", {line});{end}"),
            80..200 => end.to_owned(),
            _ => format!("    value_{line} = combine(left_{}, right_{number}){end}", random.u16(..)),
        });
        (format!("/{top}/{below}m{number}.{extension}"), lines.collect())
    };
    (0..1024).map(file).collect()
}
