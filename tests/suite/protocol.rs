//! What every client can count on at the wire: the tool list, order, and an answer to every request.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Client, Database, Launch, Reply};

/// Each tool with its arguments, of which the required ones come before the `|`.
const TOOLS: [(&str, &str); 19] = [
    ("read", "path | offset limit byte_offset byte_limit revision encoding store"),
    ("write", "path content | encoding if_version store"),
    ("append", "path content | encoding if_version store"),
    ("stat", "path | detail store"),
    ("ls", "path | detail limit offset store"),
    ("mkdir", "path | store"),
    ("rm", "path | if_version store"),
    ("mv", "source destination | overwrite if_version store"),
    ("glob", "pattern | limit offset store"),
    ("grep", "pattern | path_filter ignore_case literal context output limit offset store"),
    ("stores", "|"),
    ("edit", "path edits | dry_run if_version store"),
    ("cp", "source destination | destination_store overwrite store"),
    ("tree", "path | depth store"),
    ("batch", "operations | store"),
    ("history", "| path since limit store"),
    ("restore", "path revision | store"),
    ("watch", "| path since timeout_seconds store"),
    ("convert", "path | output_path overwrite store"),
];

const READING: [&str; 9] = ["glob", "grep", "history", "ls", "read", "stat", "stores", "tree", "watch"];

fn tools(client: &mut Client) -> Vec<Value> {
    serde_json::from_value(client.request("tools/list", json!({}))["result"]["tools"].take()).unwrap()
}

fn names<'a>(tools: impl IntoIterator<Item = &'a Value>) -> BTreeSet<&'a str> {
    tools.into_iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

#[test]
fn tools_declare_their_arguments() {
    let listed = tools(&mut Launch::new().start());
    assert_eq!(names(&listed), TOOLS.iter().map(|(name, _)| *name).collect());
    for (name, arguments) in TOOLS {
        let tool = listed.iter().find(|tool| tool["name"] == name).unwrap();
        assert_ne!(tool["description"].as_str().unwrap(), "");
        let (required, optional) = arguments.split_once('|').unwrap();
        let schema = &tool["inputSchema"];
        for argument in required.split_whitespace().chain(optional.split_whitespace()) {
            assert!(schema["properties"][argument]["type"].is_string(), "{name} does not declare {argument}");
        }
        for argument in schema["required"].as_array().into_iter().flatten() {
            assert!(required.split_whitespace().any(|name| name == argument), "{name} requires {argument}");
        }
        assert!(schema["properties"].as_object().unwrap().keys().all(|argument| !argument.contains("session")));
    }
}

#[test]
fn the_tool_list_is_small_and_flat() {
    fn assert_flat(schema: &Value) {
        for keyword in ["$ref", "$defs", "$schema", "anyOf", "oneOf", "allOf", "format"] {
            assert!(schema.get(keyword).is_none(), "{keyword} in {schema}");
        }
        assert!(schema["type"].is_string(), "{schema}");
        assert_eq!(schema["type"] == "array", schema.get("items").is_some(), "{schema}");
        let properties = schema["properties"].as_object().into_iter().flat_map(|properties| properties.values());
        properties.chain(schema.get("items")).for_each(assert_flat);
    }

    let mut client = Launch::new().start();
    let bytes = client.request("tools/list", json!({})).to_string().len();
    assert!(bytes <= 14_000, "{bytes} bytes");
    tools(&mut client).iter().for_each(|tool| assert_flat(&tool["inputSchema"]));
}

#[test]
fn annotations_are_true() {
    let listed = tools(&mut Launch::new().start());
    assert_eq!(names(listed.iter().filter(|tool| tool["annotations"]["readOnlyHint"] == true)), READING.into());
    let hint = |name: &str, hint: &str| &listed.iter().find(|tool| tool["name"] == name).unwrap()["annotations"][hint];
    for name in ["write", "rm", "mv", "edit", "cp", "batch", "restore", "convert"] {
        assert_ne!(hint(name, "destructiveHint"), false, "{name}");
    }
    for name in ["append", "edit", "batch"] {
        assert_ne!(hint(name, "idempotentHint"), true, "{name}");
    }
}

#[test]
fn read_only_removes_the_tools_that_write() {
    let server = Launch::new();
    server.start().ok("write", json!({"store": "s", "path": "/f", "content": "kept"}));
    let mut client = server.arg("--read-only").start();
    assert_eq!(names(&tools(&mut client)), READING.into());
    let response = client.request("tools/call", json!({"name": "rm", "arguments": {"store": "s", "path": "/f"}}));
    assert!(response["error"].is_object() || response["result"]["isError"] == true, "{response}");
    assert_eq!(client.ok("read", json!({"store": "s", "path": "/f"}))["content"], "kept");
}

#[test]
fn every_version_with_a_handshake_is_served() {
    for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let mut client = Launch::new().spawn();
        let greeting = client.initialize_as(version, json!({}));
        assert_eq!(greeting["protocolVersion"], version);
        assert_eq!(greeting["serverInfo"]["name"], "mcp-vfs");
        assert_eq!(client.request("ping", json!({}))["result"], json!({}));
        // One text block, and no structured copy of it.
        let result = client.call("stat", json!({"path": "/f"})).result;
        assert_eq!(result["content"], json!([{"type": "text", "text": r#"{"exists":false}"#}]));
        assert_eq!(result.get("structuredContent"), None);
    }
}

/// Sends a line as it is, and expects an error of either kind for the request `id`.
#[track_caller]
fn refusal(client: &mut Client, id: Value, line: impl AsRef<[u8]>) -> Value {
    client.send_line(line);
    let response = client.receive(|_| true).unwrap();
    assert_eq!(response["id"], id, "{response}");
    assert!(response["error"].is_object() || response["result"]["isError"] == true, "{response}");
    assert_eq!(client.ok("ls", json!({"path": "/"})), json!({"entries": []}));
    response
}

fn write_line(id: &str, content: &str) -> String {
    let parameters = format!(r#"{{"name":"write","arguments":{{"path":"/f","content":"{content}"}}}}"#);
    format!(r#"{{"jsonrpc":"2.0","method":"tools/call","params":{parameters},"id":{id}}}"#)
}

#[test]
fn half_a_surrogate_pair_is_answered() {
    let client = &mut Launch::new().start();
    refusal(client, json!(901), write_line("901", r"a\ud83d"));
    refusal(client, json!("text id"), write_line(r#""text id""#, r"\ude00a"));
    client.send_line(write_line("902", r"\ud83d\ude00"));
    assert_eq!(client.reply(902).json()["size"], 4);
}

#[test]
fn an_oversized_request_is_answered() {
    let client = &mut Launch::new().start();
    for (id, megabytes) in [(901, 17), (902, 70)] {
        let response = refusal(client, json!(id), write_line(&id.to_string(), &"a".repeat(megabytes << 20)));
        assert!(response.to_string().contains("EFBIG"), "{response}");
    }
}

#[test]
fn a_malformed_request_is_answered() {
    let client = &mut Launch::new().start();
    assert_eq!(refusal(client, Value::Null, "not JSON")["error"]["code"], -32700);
    assert_eq!(refusal(client, Value::Null, b"\xff\xfe")["error"]["code"], -32700);
    refusal(client, Value::Null, "[]");
    refusal(client, json!(901), r#"{"jsonrpc":"2.0","id":901,"method":7}"#);
    assert_eq!(
        refusal(client, json!(902), r#"{"jsonrpc":"2.0","id":902,"method":"no/such"}"#)["error"]["code"],
        -32601
    );
    for parameters in ["null", "[]", r#"{"name":7}"#, r#"{"name":"no_such_tool"}"#, r#"{"name":"read","arguments":7}"#]
    {
        refusal(
            client,
            json!(903),
            format!(r#"{{"jsonrpc":"2.0","id":903,"method":"tools/call","params":{parameters}}}"#),
        );
    }
}

#[test]
fn blank_lines_and_unknown_notifications_are_passed_over() {
    let mut client = Launch::new().start();
    client.send_line("");
    client.notify("notifications/unheard_of", json!({}));
    client.send_line(write_line("901", "x") + "\r");
    assert_eq!(client.reply(901).json()["size"], 1);
    assert_eq!(client.unclaimed().count(), 0);
}

on_both_databases!(
    pipelined_calls_take_effect_in_order,
    edits_sent_at_once_all_apply,
    requests_before_the_end_of_input_are_answered,
    a_waiting_watch_holds_nothing_up,
);

fn pipelined_calls_take_effect_in_order(database: &Database) {
    let mut client = database.server().start();
    for store in ["", "shared"] {
        let append = |number| ("append", json!({"store": store, "path": "/log", "content": format!("{number}\n")}));
        let read = || ("read", json!({"store": store, "path": "/log"}));
        let grep = || ("grep", json!({"store": store, "pattern": "^[0-9]+$"}));
        let replies = client.pipeline((0..100).flat_map(|number| [append(number), read(), grep()]));
        let mut expected = String::new();
        for (number, replies) in replies.chunks(3).enumerate() {
            expected += &format!("{number}\n");
            assert_eq!(replies[1].json()["content"], expected);
            assert_eq!(replies[2].json()["count"], number + 1);
        }

        // Each of these succeeds only after the one before it, and some take several steps inside the server.
        let replies = client.pipeline([
            ("write", json!({"store": store, "path": "/a", "content": "one"})),
            ("edit", json!({"store": store, "path": "/a", "edits": [{"old_text": "one", "new_text": "two"}]})),
            ("cp", json!({"store": store, "source": "/a", "destination": "/b"})),
            ("mv", json!({"store": store, "source": "/b", "destination": "/c"})),
            ("rm", json!({"store": store, "path": "/a"})),
            ("read", json!({"store": store, "path": "/c"})),
        ]);
        assert_eq!(replies.iter().map(Reply::json).next_back().unwrap()["content"], "two");
        assert_eq!(replies.iter().filter_map(Reply::code).next(), None);
    }
}

fn edits_sent_at_once_all_apply(database: &Database) {
    let lines = |word: &str| String::from_iter((0..20).map(|line| format!("{word} {line};\n")));
    database.server().start().ok("write", json!({"store": "s", "path": "/f", "content": lines("old")}));
    // New processes have to load the body, and race each other as well.
    let mut clients = [database.server().start(), database.server().start()];
    let ids = Vec::from_iter((0..20).map(|line| {
        let edit = json!({"old_text": format!("old {line};"), "new_text": format!("new {line};")});
        clients[line % 2].send("edit", json!({"store": "s", "path": "/f", "edits": [edit]}))
    }));
    for (line, id) in ids.into_iter().enumerate() {
        clients[line % 2].reply(id).success();
    }
    assert_eq!(clients[0].ok("read", json!({"store": "s", "path": "/f"}))["content"], lines("new"));
}

fn requests_before_the_end_of_input_are_answered(database: &Database) {
    let mut client = database.server().start();
    let ids = [
        client.send("write", json!({"store": "s", "path": "/f", "content": "a"})),
        client.send("append", json!({"store": "s", "path": "/f", "content": "b"})),
        client.send("read", json!({"store": "s", "path": "/f"})),
    ];
    client.close_input();
    assert_eq!(ids.map(|id| client.reply(id).json())[2]["content"], "ab");
    assert!(client.wait().status.success());
}

fn a_waiting_watch_holds_nothing_up(database: &Database) {
    let mut client = database.server().start();
    client.ok("write", json!({"store": "s", "path": "/f", "content": ""}));
    let mut watch = |path: &str| client.send("watch", json!({"store": "s", "path": path, "timeout_seconds": 300}));
    let (cancelled, woken, _abandoned) = (watch("/result"), watch("/result"), watch("/never"));
    client.notify("notifications/cancelled", json!({"requestId": cancelled}));
    client.ok("stat", json!({"store": "s", "path": "/f"}));

    client.ok("write", json!({"store": "s", "path": "/result", "content": ""}));
    assert_eq!(client.reply(woken).json()["changes"][0]["path"], "/result");
    client.close_input();
    assert!(client.wait().status.success());
    if let Some(response) = client.try_response(cancelled) {
        assert!(!response.to_string().contains("/result"), "the cancelled watch went on: {response}");
    }
}
