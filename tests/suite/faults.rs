//! The server outlives what goes wrong around it, and no answer is false meanwhile.
//!
//! Faults come from outside the product: a proxy on the way to PostgreSQL, the cluster itself, and signals.

use std::thread;
use std::time::{Duration, Instant};

use mcp_vfs::bench::{Loss, Proxy};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::model::Model;
use crate::support::{Client, Cluster, Database, Launch, Pooler, eventually, seeded};

/// A proxy, and a server that reaches the database through it.
fn proxied(database: &Database) -> (Proxy, Launch) {
    let (proxy, url) = Proxy::in_front_of(database.url()).unwrap();
    (proxy, Database::at(url).server())
}

/// Gives up on the database sooner, for tests that wait until it does.
fn impatient(server: Launch) -> Launch {
    server.config("[limits]\ndatabase_timeout_seconds = 3")
}

fn write(store: &str, content: &str) -> Value {
    json!({"store": store, "path": "/f", "content": content})
}

/// The content of `/f`, once the server can tell.
fn read(client: &mut Client, store: &str) -> Value {
    let attempt = || Some(client.call("read", json!({"store": store, "path": "/f"}))).filter(|reply| !reply.is_fault());
    eventually("the server recovers", attempt).json()["content"].take()
}

#[test]
fn losing_each_request_in_turn_leaves_the_model_right() {
    cut_at_each_round_trip(Loss::Request);
}

#[test]
fn losing_each_reply_in_turn_leaves_the_model_right() {
    cut_at_each_round_trip(Loss::Reply);
}

/// Makes the same calls again and again from a new process, cutting one round trip later each time, until the calls
/// end before the cut.
fn cut_at_each_round_trip(loss: Loss) {
    let database = Database::postgres();
    let (proxy, server) = proxied(&database);
    let mut witness = database.server().start();
    let random = seeded(1);
    for nth in 0.. {
        let mut model = Model::new(random.clone(), &format!("cut {nth}"));
        // So that there is a tree to open, and there are bodies to load.
        (0..20).for_each(|_| model.step(&mut witness));

        println!("cutting round trip {nth}");
        proxy.cut_at(nth, loss);
        let (mut model, mut client) = (model.with_faults(), server.start());
        (0..15).for_each(|_| model.step(&mut client));
        model.assert_whole(&mut witness);
        model.assert_whole(&mut client);
        if proxy.is_cut_pending() {
            assert!(nth > 15, "the calls made only {nth} round trips");
            break;
        }
    }
    database.server().run(&["check"]).success();
}

#[test]
fn cut_connections_lose_nothing_of_a_scratch_session() {
    let database = Database::postgres();
    let (proxy, server) = proxied(&database);
    let (mut random, mut client) = (seeded(2), server.start());
    let mut model = Model::new(random.fork(), "").with_faults();
    for _ in 0..600 {
        if !proxy.is_cut_pending() && random.u8(..20) == 0 {
            proxy.cut_at(random.u64(..4), if random.bool() { Loss::Request } else { Loss::Reply });
        }
        model.step(&mut client);
    }
    client.finish();
    model.assert_whole(&mut database.server().session(&database.only_session()).start());
    database.server().run(&["check"]).success();
}

#[test]
fn a_commit_whose_reply_is_lost_is_applied_once() {
    let database = Database::postgres();
    let (proxy, server) = proxied(&database);
    let mut client = server.start();
    client.ok("write", write("s", "first;"));
    proxy.cut_after(b"second;");
    client.ok("append", write("s", "second;"));
    assert!(!proxy.is_cut_pending());
    assert_eq!(read(&mut database.server().start(), "s"), "first;second;");
}

#[test]
fn a_restart_while_idle_costs_no_call() {
    let cluster = Cluster::private();
    let mut client = cluster.database().server().start();
    for store in ["s", ""] {
        client.ok("write", write(store, "before"));
        cluster.restart();
        client.ok("append", write(store, " after"));
        assert_eq!(client.ok("read", json!({"store": store, "path": "/f"}))["content"], "before after");
    }
    client.finish();
}

#[test]
fn a_database_that_starts_late_is_found() {
    let cluster = Cluster::private();
    let server = impatient(cluster.database().server());
    cluster.stop();
    let mut client = server.start();
    client.fails("EIO", "write", write("", "never"));
    client.fails("EIO", "stores", json!({}));
    cluster.start();
    client.ok("append", write("", "now"));
    assert_eq!(read(&mut client, ""), "now");
    client.finish();
}

#[test]
fn crashes_and_restarts_while_busy_leave_the_model_right() {
    let cluster = Cluster::private();
    // A commit that did not ask for more than this default would be lost in a crash.
    cluster.configure("synchronous_commit = off\nwal_writer_delay = 10s");
    cluster.restart();
    let database = cluster.database();
    let mut clients = [database.server().start(), database.server().start()];
    let mut model = Model::new(seeded(3), "s").with_faults();
    for stop in [Cluster::crash, Cluster::stop, Cluster::crash] {
        (0..50).for_each(|turn| model.step(&mut clients[turn % 2]));
        thread::scope(|scope| {
            let outage = scope.spawn(|| {
                stop(&cluster);
                cluster.start();
            });
            while !outage.is_finished() {
                clients.iter_mut().for_each(|client| model.step(client));
            }
        });
        model.assert_whole(&mut database.server().start());
    }
    clients.iter_mut().for_each(|client| model.assert_whole(client));
    database.server().run(&["check"]).success();
}

#[test]
fn a_hung_database_gives_errors_until_it_answers() {
    let database = Database::postgres();
    database.server().run(&["init"]).success();
    let (proxy, server) = proxied(&database);
    let mut client = impatient(server).start();
    client.ok("write", write("s", "a"));

    proxy.hang();
    let appended = client.call("append", write("s", "b"));
    let refused = client.call("read", json!({"store": "s", "path": "/f"}));
    assert!(matches!(refused.code(), Some("ETIMEDOUT" | "EIO")), "{refused:?}");
    assert_eq!(client.request("ping", json!({}))["result"], json!({}));
    proxy.resume();

    let content = read(&mut client, "s");
    match appended.code() {
        Some("EUNKNOWN") => assert!(content == "a" || content == "ab", "{content}"),
        Some("ETIMEDOUT" | "EIO") => assert_eq!(content, "a"),
        _ => panic!("{appended:?}"),
    }
    client.ok("write", write("s", "c"));
    assert_eq!(read(&mut database.server().start(), "s"), "c");
}

#[test]
fn a_scratch_session_runs_ahead_of_the_database_but_not_far() {
    let database = Database::postgres();
    database.server().run(&["init"]).success();
    let (proxy, server) = proxied(&database);
    let mut client = impatient(server).start();
    client.ok("write", write("", ""));
    eventually("the session is stored", || database.sql("SELECT 1 FROM vfs_sessions").pop());

    proxy.hang();
    let mut acknowledged = String::new();
    let refused = eventually("writes wait for the database", || {
        let reply = client.call("append", write("", "+"));
        acknowledged.extend((!reply.is_error).then_some('+'));
        reply.is_error.then_some(reply)
    });
    assert_ne!(acknowledged, "");
    proxy.resume();

    let content = read(&mut client, "");
    let may_be_applied = refused.code() == Some("EUNKNOWN");
    assert!(content == acknowledged || (may_be_applied && content == acknowledged + "+"), "{refused:?}");
    client.finish();
    assert_eq!(read(&mut database.server().session(&database.only_session()).start(), ""), content);
}

#[test]
fn an_exit_that_cannot_store_a_scratch_session_says_so() {
    let database = Database::postgres();
    let (proxy, server) = proxied(&database);
    let mut client = server.start();
    client.ok("write", write("", "stored"));
    eventually("the session is stored", || database.sql("SELECT 1 FROM vfs_sessions").pop());
    proxy.hang();
    client.ok("write", write("", "lost"));
    client.close_input();
    let exit = client.wait();
    assert!(!exit.status.success() && exit.stderr.contains("change"), "{exit:?}");
}

#[test]
fn a_database_restored_to_an_earlier_state_is_reloaded() {
    let (cluster, database) = (Cluster::shared(), Database::postgres());
    let name = database.name();
    database.server().start().ok("write", write("s", "backed up"));
    database.await_no_connections();
    cluster.sql(&format!("CREATE DATABASE {name}_backup TEMPLATE {name}"));

    let mut clients = [(); 3].map(|()| database.server().start());
    clients[0].ok("write", write("s", "forgotten"));
    clients.iter_mut().for_each(|client| assert_eq!(read(client, "s"), "forgotten"));
    cluster.sql(&format!("DROP DATABASE {name} WITH (FORCE)"));
    cluster.sql(&format!("ALTER DATABASE {name}_backup RENAME TO {name}"));
    // A restore is assumed to take longer than a read lease.
    thread::sleep(LEASE);

    let [behind, reader, writer] = &mut clients;
    assert_eq!(read(behind, "s"), "backed up");
    // The head now has the revision that the other two know, with other content of the same length.
    behind.ok("write", write("s", "different"));
    assert_eq!(read(reader, "s"), "different");
    writer.ok("append", write("s", "!"));
    assert_eq!(read(writer, "s"), "different!");
    assert_eq!(read(&mut database.server().start(), "s"), "different!");
    database.server().run(&["check"]).success();
}

#[test]
fn a_full_database_refuses_writes_and_recovers() {
    let database = Database::postgres();
    let mut client = database.server().start();
    client.ok("write", write("s", "kept"));
    database.sql(
        "CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
         CREATE TRIGGER full_disk BEFORE INSERT ON mcp_vfs.changes EXECUTE FUNCTION full_disk()",
    );
    client.fails("ENOSPC", "append", write("s", " refused"));
    assert_eq!(read(&mut client, "s"), "kept");
    database.sql("DROP FUNCTION full_disk CASCADE");
    client.ok("append", write("s", " and more"));
    assert_eq!(read(&mut database.server().start(), "s"), "kept and more");
}

#[test]
fn a_frozen_process_blocks_nobody_and_wakes_up_to_date() {
    let database = Database::postgres();
    let (mut frozen, mut other) = (database.server().start(), database.server().start());
    let mut random = seeded(4);
    for round in 0..10 {
        // It stops holding a lease in the first round, and in the middle of commits in the others.
        frozen.ok("write", write("s", "old"));
        let is_reading = round == 0;
        let pending = Vec::from_iter((0..50).map(|_| match is_reading {
            true => frozen.send("read", json!({"store": "s", "path": "/f"})),
            false => frozen.send("append", json!({"store": "s", "path": "/log", "content": "+"})),
        }));
        frozen.reply(pending[if is_reading { 49 } else { random.usize(..10) }]).success();
        frozen.signal(Signal::STOP);

        other.ok("write", write("s", &round.to_string()));
        let after = frozen.send("read", json!({"store": "s", "path": "/f"}));
        frozen.signal(Signal::CONT);
        assert_eq!(frozen.reply(after).json()["content"], round.to_string());
    }
    assert_eq!(other.ok("stat", json!({"store": "s", "path": "/log"}))["size"], 9 * 50);
}

const LEASE: Duration = Duration::from_millis(100);

#[test]
fn hot_reads_cost_round_trips_by_the_lease_and_not_by_the_read() {
    let database = Database::postgres();
    let (proxy, server) = proxied(&database);
    let mut client = server.start();
    client.ok("write", write("s", "hot"));
    (0..100).for_each(|_| assert_eq!(read(&mut client, "s"), "hot"));

    let (start, before) = (Instant::now(), proxy.round_trips());
    (0..5000).for_each(|_| assert_eq!(read(&mut client, "s"), "hot"));
    // A slower machine lets more leases run out. Each is renewed ahead of its end, so more than once in its length.
    let (sent, leases) = (proxy.round_trips() - before, start.elapsed().div_duration_f64(LEASE).ceil() as u64);
    assert!(sent <= 10 + 3 * leases, "{sent} round trips in the time of {leases} leases");
}

#[test]
fn an_idle_process_sends_nothing_on_its_few_connections() {
    let database = Database::postgres();
    let (proxy, server) = proxied(&database);
    let mut client = server.start();
    let stores = Vec::from_iter((0..20).map(|number| "s".repeat(number)));
    client.pipeline(stores.iter().map(|store| ("write", write(store, "some text to index"))));
    (0..200).for_each(|_| _ = read(&mut client, "s"));
    let connections = database.value("SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()");
    assert!(connections.parse::<u32>().unwrap() <= 3, "{connections} connections");

    // Work behind the commits ends at some point; a poll or a lease renewal would not.
    eventually("the server is silent for 5 seconds", || {
        let before = proxy.round_trips();
        thread::sleep(Duration::from_secs(5));
        (proxy.round_trips() == before).then_some(())
    });
    assert_eq!(read(&mut client, "s"), "some text to index");
}

#[test]
fn processes_share_a_store_through_pgbouncer_in_transaction_mode() {
    let (database, pooler) = (Database::postgres(), Pooler::start());
    let server = Database::at(format!("{}?pgbouncer=true", database.through(pooler.port()).url())).server();
    let mut clients = [(); 3].map(|()| server.start());
    let mut model = Model::new(seeded(5), "s");
    (0..300).for_each(|turn| model.step(&mut clients[turn % 3]));
    model.assert_whole(&mut database.server().start());

    let since = clients[0].ok("history", json!({"store": "s", "limit": 1}))["revision"].take();
    let watch = clients[0].send("watch", json!({"store": "s", "since": since, "timeout_seconds": 100}));
    clients[0].ok("stat", json!({"store": "s", "path": "/"}));
    clients[1].ok("write", write("s", "news"));
    assert_eq!(clients[0].reply(watch).json()["changes"][0]["path"], "/f");
    server.run(&["check"]).success();
}

on_both_databases!(an_edit_catches_up_when_its_file_was_pruned);

fn an_edit_catches_up_when_its_file_was_pruned(database: &Database) {
    let (mut writer, mut editor) = (database.server().start(), database.server().start());
    writer.ok("write", write("s", "old"));
    editor.ok("stat", json!({"store": "s", "path": "/f"}));
    writer.ok("write", write("s", "new"));
    database.server().run(&["purge", "--store", "s", "--history", "--yes"]).success();
    editor.ok("edit", json!({"store": "s", "path": "/f", "edits": [{"old_text": "new", "new_text": "newer"}]}));
    assert_eq!(writer.ok("read", json!({"store": "s", "path": "/f"}))["content"], "newer");
}

#[test]
fn a_commit_that_lands_after_eunknown_costs_no_later_write() {
    let database = Database::postgres();
    let server = database.server().config("[limits]\ndatabase_timeout_seconds = 1");
    let mut client = server.start();
    client.ok("write", write("", "first"));
    client.ok("write", write("", "second"));
    client.ok("history", json!({}));
    // The restore's commit is held up until the test lets it go.
    database.sql(
        "CREATE TABLE gate AS SELECT false AS open;
         CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE NOT (SELECT open FROM gate) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NEW; END $$;
         CREATE TRIGGER hold BEFORE INSERT ON mcp_vfs.changes FOR EACH ROW EXECUTE FUNCTION hold()",
    );
    client.fails("EUNKNOWN", "restore", json!({"path": "/f", "revision": 1}));
    client.ok("stat", json!({"path": "/f"}));
    let later = client.send("write", json!({"path": "/later", "content": "kept"}));
    database.sql("UPDATE gate SET open = true");
    client.reply(later).json();
    client.finish();
    let mut client = database.server().session(&database.only_session()).start();
    assert_eq!(client.ok("read", json!({"path": "/later"}))["content"], "kept");
}
