//! What PostgreSQL itself enforces: row-level security, and the flush of every acknowledged commit.

use serde_json::json;

use crate::support::{Database, Launch};

/// A database with row-level security, and the server as `vfs_app`.
fn confined() -> (Database, Launch) {
    let database = Database::postgres();
    database.server().run(&["init", "--rls"]).success();
    let launch = database.as_role("vfs_app").server().without_env("VFS_AUTO_INIT").env("VFS_ENABLE_RLS", "true");
    (database, launch)
}

#[test]
fn the_server_works_as_vfs_app() {
    let (database, launch) = confined();
    let mut scratch = launch.start();
    for store in ["", "team"] {
        scratch.ok("write", json!({"store": store, "path": "/d/a", "content": "one"}));
        scratch.ok("cp", json!({"store": store, "source": "/d/a", "destination": "/b"}));
        scratch.ok("append", json!({"store": store, "path": "/b", "content": " two"}));
        scratch.ok("rm", json!({"store": store, "path": "/d"}));
        scratch.ok("restore", json!({"store": store, "path": "/d", "revision": 1}));
    }
    scratch.finish();

    let id = database.only_session();
    let mut resumed = launch.clone().session(&id).start();
    for store in ["", "team"] {
        assert_eq!(resumed.ok("read", json!({"store": store, "path": "/b"}))["content"], "one two");
        assert_eq!(resumed.ok("grep", json!({"store": store, "pattern": "one"}))["count"], 2);
        assert_eq!(resumed.ok("history", json!({"store": store}))["changes"].as_array().unwrap().len(), 5);
    }
    assert_eq!(resumed.ok("stores", json!({}))["stores"], json!(["team"]));
    launch.clone().session("other").start().fails("ENOENT", "read", json!({"path": "/b"}));

    launch.run(&["purge", "--session", &id, "--history", "--yes"]).success();
    assert_eq!(database.rows("changes"), 5);
    database.server().run(&["check"]).success();
    launch.run(&["purge", "--session", &id, "--yes"]).success();
    assert_eq!((database.rows("namespaces"), database.rows("entries")), (1, 3));
}

#[test]
fn a_query_without_a_filter_returns_no_other_sessions_rows() {
    let (database, launch) = confined();
    let mut ann = launch.clone().session("ann").start();
    ann.ok("write", json!({"path": "/secret", "content": "secret\n".repeat(40_000)}));
    database.await_index();

    let app = database.as_role("vfs_app");
    let readable = app.sql(
        "SELECT oid::regclass::text FROM pg_class
         WHERE relnamespace::regnamespace::text IN ('public', 'mcp_vfs') AND relkind IN ('r', 'v', 'm', 'p')
           AND has_table_privilege(oid, 'SELECT') AND relname <> 'format'",
    );
    assert_eq!(readable.len(), 7, "{readable:?}");
    for relation in readable.concat() {
        let count = |session: &str| format!("SET app.vfs_session_id = '{session}'; SELECT count(*) FROM {relation}");
        assert_ne!(app.value(&count("ann")), "0", "{relation}");
        assert_eq!(app.value(&count("bob")), "0", "{relation}");
        assert_eq!(app.value(&count("")), "0", "{relation}");
        assert_eq!(app.value(&format!("SELECT count(*) FROM {relation}")), "0", "{relation}");
    }

    let id = database.value("SELECT id FROM mcp_vfs.namespaces");
    let candidates = |session: &str| app.sql(&format!("SELECT * FROM mcp_vfs.candidates('{session}', {id}, '[]')"));
    assert_eq!((candidates("ann").len(), candidates("bob").len()), (1, 0));

    app.sql("SET app.vfs_session_id = 'bob'; DELETE FROM mcp_vfs.chunks; DELETE FROM vfs_sessions");
    assert_eq!(database.value("SELECT length(content) FROM vfs_nodes WHERE path = '/secret'"), "280000");
}

#[test]
fn a_role_that_the_policies_do_not_bind_is_refused() {
    let (database, _) = confined();
    let role = format!("bypassing_{}", database.name());
    database.sql(&format!("CREATE ROLE {role} LOGIN BYPASSRLS IN ROLE vfs_app"));
    for role in ["postgres", &role] {
        let mut client = database.as_role(role).server().session("s").env("VFS_ENABLE_RLS", "true").start();
        let refusal = client.fails("EIO", "write", json!({"path": "/a", "content": "a"}));
        assert!(refusal.contains("does not bind this role"), "{refusal}");
    }
    assert_eq!(database.rows("namespaces"), 0);
}

#[test]
fn commits_are_flushed_whatever_the_databases_default() {
    let database = Database::postgres();
    let launch = database.server().session("s");
    launch.run(&["init"]).success();
    // A deferred trigger runs at the commit, after every function has returned and undone its own SET clauses.
    database.sql(&format!(
        "ALTER DATABASE {} SET synchronous_commit = off;
         CREATE TABLE seen (event text, setting text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO seen VALUES (TG_OP || ' ' || TG_TABLE_NAME, current_setting('synchronous_commit'));
             RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER note AFTER INSERT OR DELETE ON mcp_vfs.changes
             INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
         CREATE CONSTRAINT TRIGGER note AFTER UPDATE OF lease_until, horizon OR DELETE ON mcp_vfs.namespaces
             INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()",
        database.name()
    ));
    assert_eq!(database.value("SHOW synchronous_commit"), "off");

    launch.run(&["call", "write", "path=/a", "content=a"]).success();
    database.sql("SELECT FROM mcp_vfs.lease('session', 's', (SELECT written_by FROM mcp_vfs.namespaces), 1, 1000)");
    assert_eq!(database.value("SELECT count(*) FROM seen WHERE event = 'UPDATE namespaces'"), "1");
    launch.run(&["purge", "--session", "s", "--history", "--yes"]).success();
    launch.run(&["purge", "--session", "s", "--yes"]).success();
    assert_eq!(
        database.sql("SELECT DISTINCT event || ': ' || setting FROM seen ORDER BY 1").concat(),
        ["DELETE changes: on", "DELETE namespaces: on", "INSERT changes: on", "UPDATE namespaces: on"]
    );
}
