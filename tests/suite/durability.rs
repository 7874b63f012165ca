//! What has been acknowledged is in the database, however the process ends, in each mode of `VFS_DURABILITY`.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Client, Database, Launch, eventually, seeded};

on_both_databases!(
    kill_9_loses_nothing_from_a_store,
    kill_9_loses_nothing_from_a_named_session,
    kill_9_loses_nothing_from_a_scratch_session_that_waits_for_commits,
    kill_9_leaves_a_prefix_of_a_scratch_session,
    the_end_of_input_leaves_a_scratch_session_complete,
    sigterm_leaves_a_scratch_session_complete,
    sigint_leaves_a_scratch_session_complete,
    the_database_follows_a_scratch_session_unasked,
    a_write_behind_store_is_reserved_until_its_process_ends,
);

/// Record `number` of a log: one change that appends to `/log` and replaces `/last`.
fn record(store: &str, number: usize) -> Value {
    let line = format!("{number:07} {}\n", "x".repeat(number * 37 % 500));
    let append = json!({"op": "append", "path": "/log", "content": line});
    json!({"store": store, "operations": [append, {"op": "write", "path": "/last", "content": number.to_string()}]})
}

/// How many records there are, having checked that each is whole, there once, and in its place.
fn records(client: &mut Client, store: &str) -> usize {
    let log = client.ok("read", json!({"store": store, "path": "/log"}));
    let lines = Vec::from_iter(log["content"].as_str().unwrap().split_inclusive('\n'));
    for (number, line) in lines.iter().enumerate() {
        assert_eq!(*line, record(store, number)["operations"][0]["content"]);
    }
    assert_eq!(client.ok("read", json!({"store": store, "path": "/last"}))["content"], (lines.len() - 1).to_string());
    lines.len()
}

/// Sends records from `first` on, a few ahead of their answers, and kills the server a random time after the first
/// answer. Returns how many the log holds if it has just those acknowledged.
fn write_until_killed(mut client: Client, store: &str, first: usize, random: &mut fastrand::Rng) -> usize {
    client.ok("batch", record(store, first));
    let (pid, delay) = (client.pid(), Duration::from_micros(random.u64(..40_000)));
    let ahead = random.usize(1..20);
    let mut acknowledged = first + 1;
    thread::scope(|scope| {
        scope.spawn(move || {
            thread::sleep(delay);
            rustix::process::kill_process(pid, Signal::KILL).unwrap();
        });
        loop {
            for id in Vec::from_iter((0..ahead).map(|more| client.send("batch", record(store, acknowledged + more)))) {
                let Some(reply) = client.try_reply(id) else { return acknowledged };
                reply.success();
                acknowledged += 1;
            }
        }
    })
}

fn survives_kills(database: &Database, server: &Launch, store: &str) {
    let (mut random, mut stored) = (seeded(1), 0);
    for _ in 0..15 {
        let acknowledged = write_until_killed(server.start(), store, stored, &mut random);
        database.await_no_connections();
        stored = records(&mut server.start(), store);
        assert!(stored >= acknowledged, "{acknowledged} acknowledged, {stored} stored");
    }
    server.run(&["check"]).success();
}

fn kill_9_loses_nothing_from_a_store(database: &Database) {
    survives_kills(database, &database.server(), "shared");
}

fn kill_9_loses_nothing_from_a_named_session(database: &Database) {
    survives_kills(database, &database.server().session("named"), "");
}

/// A new process on the one session that the database holds.
fn resume(database: &Database) -> Client {
    database.server().session(&database.only_session()).start()
}

fn kill_9_loses_nothing_from_a_scratch_session_that_waits_for_commits(database: &Database) {
    let client = database.server().env("VFS_DURABILITY", "commit").start();
    let acknowledged = write_until_killed(client, "", 0, &mut seeded(2));
    database.await_no_connections();
    assert!(records(&mut resume(database), "") >= acknowledged);
}

fn kill_9_leaves_a_prefix_of_a_scratch_session(database: &Database) {
    let mut client = database.server().start();
    client.ok("batch", record("", 0));
    await_in_database(database, "/last", "0");
    write_until_killed(client, "", 1, &mut seeded(3));
    database.await_no_connections();
    assert!(records(&mut resume(database), "") >= 1);
    database.server().run(&["check"]).success();
}

fn leaves_a_scratch_session_complete(database: &Database, end: impl FnOnce(&mut Client)) {
    let mut client = database.server().start();
    client.pipeline((0..500).map(|number| ("batch", record("", number)))).iter().for_each(|reply| _ = reply.success());
    end(&mut client);
    let exit = client.wait();
    assert!(exit.status.success(), "{exit:?}");
    assert_eq!(records(&mut resume(database), ""), 500);
}

fn the_end_of_input_leaves_a_scratch_session_complete(database: &Database) {
    leaves_a_scratch_session_complete(database, Client::close_input);
}

fn sigterm_leaves_a_scratch_session_complete(database: &Database) {
    leaves_a_scratch_session_complete(database, |client| client.signal(Signal::TERM));
}

fn sigint_leaves_a_scratch_session_complete(database: &Database) {
    leaves_a_scratch_session_complete(database, |client| client.signal(Signal::INT));
}

/// Waits until people who query the database see a file with this content.
fn await_in_database(database: &Database, path: &str, content: &str) {
    let query = format!("SELECT content FROM vfs_nodes WHERE path = '{path}'");
    eventually("the database follows", || (database.sql(&query) == [[content]]).then_some(()));
}

fn the_database_follows_a_scratch_session_unasked(database: &Database) {
    let mut client = database.server().start();
    for content in ["one", "two"] {
        client.ok("write", json!({"path": "/f", "content": content}));
        await_in_database(database, "/f", content);
    }
}

fn a_write_behind_store_is_reserved_until_its_process_ends(database: &Database) {
    let mut other = database.server().config("[limits]\ndatabase_timeout_seconds = 2").start();
    other.ok("batch", record("s", 0));
    let mut owner = database.server().env("VFS_DURABILITY", "write-behind").start();

    // While the owner writes, another process must neither write, nor read what may be behind.
    let mut next = 1;
    for (tool, arguments) in
        [("read", json!({"store": "s", "path": "/last"})), ("rm", json!({"store": "s", "path": "/log"}))]
    {
        owner.ok("batch", record("s", next));
        next += 1;
        thread::scope(|scope| {
            let refused = scope.spawn(|| other.fails("EBUSY", tool, arguments));
            while !refused.is_finished() {
                owner.ok("batch", record("s", next));
                next += 1;
                thread::sleep(Duration::from_millis(5));
            }
        });
    }
    owner.finish();
    assert_eq!(records(&mut other, "s"), next);
}
