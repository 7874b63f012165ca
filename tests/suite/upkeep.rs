//! The work behind the commit, the commands that look after a database, and eviction: none loses what is kept.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Client, Database, eventually, seeded};

on_both_databases!(
    every_kept_revision_restores_while_history_is_pruned,
    pruning_keeps_a_body_that_only_later_history_needs,
    small_chunks_are_merged,
    gc_removes_idle_sessions_and_never_a_store,
    purge_erases_the_bytes,
    check_catches_a_missing_chunk,
    tiny_caches_change_no_answer,
);

type Files = BTreeMap<String, Value>;

fn files(client: &mut Client) -> Files {
    let paths: Vec<String> =
        serde_json::from_value(client.ok("glob", json!({"pattern": "**"}))["files"].take()).unwrap();
    paths.into_iter().map(|path| (path.clone(), client.ok("read", json!({"path": path}))["content"].take())).collect()
}

fn every_kept_revision_restores_while_history_is_pruned(database: &Database) {
    let mut rng = seeded(5);
    let launch = database.server().session("s");
    let mut client = launch.start();
    let horizon = || database.value(&format!("SELECT horizon FROM {}", database.table("namespaces"))).parse().unwrap();
    let mut revisions = vec![Files::new()];
    let note = |client: &mut Client, revisions: &mut Vec<Files>| {
        if client.ok("history", json!({"limit": 1}))["revision"] == revisions.len() {
            revisions.push(files(client));
        }
    };
    let pruning = launch.clone().config("[limits]\nhistory_bytes = 20000");
    for _ in 0..3 {
        let before: usize = if revisions.len() > 1 { horizon() } else { 0 };
        // Each of these processes prunes once, soon after it opens the session, while the other goes on writing.
        let mut pruner: Option<Client> = None;
        let mut steps = 0;
        eventually("history is pruned", || {
            let [path, other] = [(); 2].map(|()| format!("/d{}/f{}", rng.u8(..2), rng.u8(..2)));
            let content = rng.alphabetic().to_string().repeat(rng.usize(1..3000));
            let past = revisions.len() - 1 - rng.usize(..revisions.len().min(30));
            let (tool, arguments) = match rng.u8(..8) {
                0..3 => ("write", json!({"path": path, "content": content})),
                3 | 4 => ("append", json!({"path": path, "content": content})),
                5 => ("cp", json!({"source": path, "destination": other, "overwrite": true})),
                6 => ("rm", json!({"path": path})),
                _ => ("restore", json!({"path": "/", "revision": past})),
            };
            let reply = client.call(tool, arguments);
            match (tool, reply.code()) {
                ("restore", None) => assert!(files(&mut client) == revisions[past], "revision {past}"),
                ("restore", Some("ESTALE")) => assert!(past < horizon(), "revision {past}: {}", reply.text),
                (_, None) | ("cp" | "rm", Some("ENOENT" | "EINVAL")) => {}
                _ => panic!("{tool}: {}", reply.text),
            }
            note(&mut client, &mut revisions);
            steps += 1;
            if steps == 80 {
                pruner.insert(pruning.start()).ok("ls", json!({"path": "/"}));
            }
            (steps > 80 && horizon() > before).then_some(())
        });
    }
    client.finish();

    let (mut client, horizon): (_, usize) = (launch.start(), horizon());
    client.fails("ESTALE", "restore", json!({"path": "/", "revision": horizon - 1}));
    client.fails("ESTALE", "watch", json!({"since": horizon - 1, "timeout_seconds": 0}));
    for (revision, expected) in revisions.iter().enumerate().skip(horizon) {
        client.ok("restore", json!({"path": "/", "revision": revision}));
        assert!(files(&mut client) == *expected, "revision {revision}");
    }
    launch.run(&["check"]).success();
}

fn pruning_keeps_a_body_that_only_later_history_needs(database: &Database) {
    let launch = database.server().session("s");
    let mut client = launch.start();
    client.ok("write", json!({"path": "/a", "content": "shared"}));
    client.ok("cp", json!({"source": "/a", "destination": "/b"}));
    client.ok("rm", json!({"path": "/a"}));
    client.ok("write", json!({"path": "/large", "content": "x".repeat(50_000)}));
    client.ok("rm", json!({"path": "/large"}));
    client.ok("rm", json!({"path": "/b"}));
    let mut pruner = launch.clone().config("[limits]\nhistory_bytes = 20000").start();
    pruner.ok("ls", json!({"path": "/"}));
    eventually("only the last change is left", || (database.rows("changes") == 1).then_some(()));
    assert_eq!(database.rows("chunks"), 1);
    assert_eq!(launch.start().ok("read", json!({"path": "/b", "revision": 5}))["content"], "shared");
}

fn small_chunks_are_merged(database: &Database) {
    let launch = database.server().session("s");
    let mut client = launch.start();
    // Both sides of a page's end are crowded, and the bytes are no text that a database could take for its own.
    let mut expected = "x".repeat(262_144 - 201);
    client.ok("write", json!({"path": "/log", "content": expected}));
    for line in 0..60 {
        let content = format!("検\0{line:02}\n");
        client.ok("append", json!({"path": "/log", "content": content}));
        expected += &content;
    }
    // A pass between two appends can leave up to 16 chunks to a page.
    eventually("the chunks are merged", || (database.rows("chunks") <= 32).then_some(()));
    let mut reader = launch.start();
    assert!(reader.ok("read", json!({"path": "/log"}))["content"] == expected);
    assert!(reader.ok("read", json!({"path": "/log", "revision": 11}))["content"] == expected[..expected.len() - 350]);
    launch.run(&["check"]).success();
}

fn gc_removes_idle_sessions_and_never_a_store(database: &Database) {
    let launch = database.server();
    let write = ["call", "write", "path=/a", "content=a"];
    launch.run(&write).success();
    let scratch = database.only_session();
    launch.clone().session("named").run(&write).success();
    launch.run(&[&write[..], &["store=team"]].concat()).success();
    let gc = |options: &str| {
        let listed = launch.run(&options.split(' ').collect::<Vec<_>>()).success();
        (listed.split('\t').next().unwrap().to_owned(), database.rows("chunks"))
    };
    assert_eq!(gc("gc --named"), (String::new(), 3));
    assert_eq!(gc("gc --older-than 0s --dry-run"), (scratch.clone(), 3));
    assert_eq!(gc("gc --older-than 0s"), (scratch, 2));
    assert_eq!(gc("gc --older-than 0s --named"), ("named".to_owned(), 1));
    assert_eq!(database.value("SELECT id FROM vfs_sessions"), "team");
}

/// Whether any row holds the text, or any byte of SQLite's files.
fn holds(database: &Database, text: &str) -> bool {
    let Some(file) = database.url().strip_prefix("sqlite://") else {
        let all = "SELECT data FROM mcp_vfs.chunks UNION ALL SELECT record FROM mcp_vfs.changes
                   UNION ALL SELECT textsend(name) FROM mcp_vfs.entries";
        return !database.sql(&format!("SELECT FROM ({all}) stored WHERE position('{text}' IN data) > 0")).is_empty();
    };
    let bytes = ["", "-wal"].map(|suffix| std::fs::read(format!("{file}{suffix}")).unwrap_or_default()).concat();
    memchr::memmem::find(&bytes, text.as_bytes()).is_some()
}

fn purge_erases_the_bytes(database: &Database) {
    let launch = database.server().session("s");
    let mut client = launch.start();
    client.ok("write", json!({"path": "/log", "content": "still-here"}));
    client.ok("append", json!({"path": "/log", "content": "undone-secret"}));
    client.ok("restore", json!({"path": "/log", "revision": 1}));
    client.ok("write", json!({"path": "/named-secret", "content": "replaced-secret"}));
    client.ok("write", json!({"path": "/named-secret", "content": "removed-secret"}));
    client.ok("rm", json!({"path": "/named-secret"}));
    client.ok("write", json!({"store": "s", "path": "/a", "content": "in-a-store"}));
    let secrets = ["undone-secret", "named-secret", "replaced-secret", "removed-secret"];

    assert!(launch.run(&["purge", "--session", "s"]).failure().contains("--yes"));
    assert_eq!(secrets.map(|secret| holds(database, secret)), [true; 4]);
    launch.run(&["purge", "--session", "s", "--history", "--yes"]).success();
    assert_eq!(secrets.map(|secret| holds(database, secret)), [false; 4]);
    client.fails("ESTALE", "read", json!({"path": "/log", "revision": 2}));
    assert_eq!(launch.start().ok("read", json!({"path": "/log"}))["content"], "still-here");
    launch.run(&["check"]).success();

    launch.run(&["purge", "--session", "s", "--yes"]).success();
    assert_eq!(["still-here", "in-a-store"].map(|text| holds(database, text)), [false, true]);
    client.fails("ENOENT", "read", json!({"path": "/log"}));
}

fn check_catches_a_missing_chunk(database: &Database) {
    let launch = database.server().session("s");
    let mut client = launch.start();
    client.ok("write", json!({"path": "/a", "content": "x".repeat(600_000)}));
    client.finish();
    launch.run(&["check"]).success();
    database.sql(&format!("DELETE FROM {} WHERE start = 262144", database.table("chunks")));
    let checked = launch.run(&["check"]);
    assert!(!checked.status.success() && checked.stdout.contains("337856 of its 600000 bytes"), "{checked:?}");
    assert!(launch.start().call("read", json!({"path": "/a"})).is_error);
}

fn tiny_caches_change_no_answer(database: &Database) {
    let mut rng = seeded(7);
    for durability in ["auto", "write-behind"] {
        let launch = database.server().env("VFS_DURABILITY", durability);
        let mut client = launch.config("[limits]\ntree_cache_bytes = 4096\nbody_cache_bytes = 2048").start();
        let mut expected: BTreeMap<(String, String), String> = BTreeMap::new();
        for step in 0..150 {
            let store = if rng.u8(..8) == 0 { String::new() } else { format!("{durability}{}", rng.u8(..8)) };
            let (path, content) = (format!("/{}", rng.u8(..3)), format!("{step} ").repeat(rng.usize(1..400)));
            client.ok("append", json!({"store": store, "path": path, "content": content}));
            *expected.entry((store, path)).or_default() += &content;
            let ((store, path), content) = rng.choice(&expected).unwrap();
            assert!(client.ok("read", json!({"store": store, "path": path}))["content"] == *content, "step {step}");
        }
        client.finish();
    }
    database.server().run(&["check"]).success();
}
