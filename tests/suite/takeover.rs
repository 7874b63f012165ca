//! Taking over a database of mcp-virtual-fs, and the views that stand in for its tables.

use serde_json::json;

use crate::support::Database;

on_both_databases!(the_views_show_files_as_rows, the_scheduled_clean_up_removes_only_old_sessions);

const OLD_TABLES: &str = "
    CREATE TABLE vfs_sessions (id text PRIMARY KEY, is_persistent boolean NOT NULL, created_at timestamptz NOT NULL);
    CREATE TABLE vfs_nodes (
        id bigserial PRIMARY KEY, session_id text NOT NULL REFERENCES vfs_sessions ON DELETE CASCADE,
        path text NOT NULL, node_type text NOT NULL, content text,
        created_at timestamptz NOT NULL DEFAULT '2024-02-03 04:05:06.789012Z',
        updated_at timestamptz NOT NULL DEFAULT '2025-06-07 08:09:10.111213Z', UNIQUE (session_id, path));
    INSERT INTO vfs_sessions VALUES ('team', true, '2024-01-01Z'), ('ann', false, '2024-01-02Z');
    INSERT INTO vfs_nodes (session_id, path, node_type, content) VALUES
        ('team', '/', 'directory', NULL), ('team', '/d', 'directory', NULL), ('team', '/d/empty', 'file', ''),
        ('team', '/d/large', 'file', repeat('検索', 100000)), ('ann', '/mine', 'file', E'a\\\\b\\r\\n');";

#[test]
fn files_and_times_are_kept_and_the_old_tables_renamed() {
    let database = Database::postgres();
    database.sql(OLD_TABLES);
    let nodes = "SELECT session_id, path, node_type, md5(content), created_at, updated_at FROM vfs_nodes
                 WHERE path <> '/' ORDER BY path";
    let sessions = "SELECT * FROM vfs_sessions ORDER BY id";
    let before = (database.sql(nodes), database.sql(sessions));

    let launch = database.server().session("ann");
    let mut client = launch.start();
    assert_eq!(client.ok("read", json!({"path": "/mine"}))["content"], "a\\b\r\n");
    assert_eq!(launch.run(&["init"]).success(), "");
    assert_eq!((database.sql(nodes), database.sql(sessions)), before);
    assert_eq!(database.sql(&nodes.replace("vfs_nodes", "vfs_nodes_before_mcp_vfs")), before.0);
    assert_eq!(database.sql(&sessions.replace("vfs_sessions", "vfs_sessions_before_mcp_vfs")), before.1);

    client.ok("append", json!({"store": "team", "path": "/d/large", "content": "!"}));
    client.ok("write", json!({"store": "team", "path": "/d/new", "content": "new"}));
    assert_eq!(
        client.ok("read", json!({"store": "team", "path": "/d/large"}))["content"],
        "検索".repeat(100_000) + "!"
    );
    client.ok("restore", json!({"store": "team", "path": "/", "revision": 1}));
    assert_eq!(client.ok("read", json!({"store": "team", "path": "/d/large"}))["content"], "検索".repeat(100_000));
    launch.run(&["check"]).success();
}

#[test]
fn odd_files_keep_their_bodies_and_are_reported() {
    let database = Database::postgres();
    database.sql(OLD_TABLES);
    let deep = "/n".repeat(60);
    let odd = [
        ("/gone/orphan", "its directory was missing"),
        ("/d/empty/below", "it was beneath a file"),
        ("/cafe\u{301}", "another entry has that name"),
        ("/bell\u{7}", "a name held a control character"),
        (&deep, "the path was past the limits"),
    ];
    for path in odd.iter().map(|(path, _)| *path).chain(["/caf\u{e9}"]) {
        database.sql(&format!(
            "INSERT INTO vfs_nodes (session_id, path, node_type, content) VALUES ('team', '{path}', 'file', '{path}')"
        ));
    }

    let report = database.server().run(&["init"]).success();
    assert_eq!(report.lines().count(), odd.len(), "{report}");
    let mut client = database.server().start();
    for (path, reason) in odd {
        let moved = database.value(&format!("SELECT new_path FROM mcp_vfs.takeover WHERE old_path = '{path}'"));
        assert!(report.contains(&format!("as {moved}: {reason}")), "{path}: {report}");
        assert_eq!(client.ok("read", json!({"store": "team", "path": moved}))["content"], path);
    }
    assert_eq!(client.ok("read", json!({"store": "team", "path": "/caf\u{e9}"}))["content"], "/caf\u{e9}");
    database.server().run(&["check"]).success();
}

#[test]
fn policies_on_the_old_tables_hide_nothing_from_the_import() {
    let database = Database::postgres();
    let (name, role) = (database.name(), format!("owner_{}", database.name()));
    database.sql(&format!("CREATE ROLE {role} LOGIN; ALTER DATABASE {name} OWNER TO {role}"));
    let owner = database.as_role(&role);
    owner.sql(OLD_TABLES);
    for table in ["vfs_sessions", "vfs_nodes"] {
        owner.sql(&format!("ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"));
    }
    owner.server().run(&["init"]).success();
    assert_eq!(owner.value("SELECT count(*) FROM vfs_nodes WHERE node_type = 'file'"), "3");
    assert_eq!(owner.value("SELECT count(*) FROM vfs_nodes_before_mcp_vfs"), "0", "the old tables are still confined");
}

fn the_views_show_files_as_rows(database: &Database) {
    let mut client = database.server().session("ann").start();
    let large = "検".repeat(100_000);
    client.ok("write", json!({"path": "/d/log", "content": "one"}));
    client.ok("cp", json!({"source": "/d/log", "destination": "/copy"}));
    client.ok("append", json!({"path": "/d/log", "content": " two"}));
    client.ok("write", json!({"path": "/empty", "content": ""}));
    client.ok("write", json!({"path": "/image", "content": "AP8=", "encoding": "base64"}));
    client.ok("write", json!({"store": "team", "path": "/large", "content": large}));
    assert_eq!(
        database.sql("SELECT session_id, path, node_type, content FROM vfs_nodes ORDER BY session_id, path"),
        [
            ["ann", "/", "directory", "NULL"],
            ["ann", "/copy", "file", "one"],
            ["ann", "/d", "directory", "NULL"],
            ["ann", "/d/log", "file", "one two"],
            ["ann", "/empty", "file", ""],
            ["ann", "/image", "file", "NULL"],
            ["team", "/", "directory", "NULL"],
            ["team", "/large", "file", &large],
        ]
    );
    assert_eq!(database.value("SELECT id FROM vfs_sessions WHERE is_persistent"), "team");
}

fn the_scheduled_clean_up_removes_only_old_sessions(database: &Database) {
    let write = |session: &str, store: &str| {
        database.server().session(session).run(&["call", "write", "path=/a", "content=a", store]).success()
    };
    write("old", "store=");
    write("old", "store=old");
    let (long_ago, last_week) = if database.is_postgres() {
        ("'epoch'", "now() - interval '7 days'")
    } else {
        ("0", "datetime('now', '-7 days')")
    };
    database.sql(&format!("UPDATE {} SET created_at = {long_ago}", database.table("namespaces")));
    write("new", "store=");

    database.sql(&format!("DELETE FROM vfs_sessions WHERE is_persistent = false AND created_at < {last_week}"));
    assert_eq!(database.only_session(), "new");
    assert_eq!(["namespaces", "entries", "chunks", "changes"].map(|table| database.rows(table)), [2; 4]);
    database.server().session("old").start().fails("ENOENT", "read", json!({"path": "/a"}));
    database.server().run(&["check"]).success();
}
