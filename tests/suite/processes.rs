//! Several server processes on one database behave as one.

use std::collections::BTreeSet;
use std::sync::Barrier;
use std::thread;

use serde_json::{Value, json};

use crate::support::{Client, Database};

on_both_databases!(
    eight_start_together_on_an_empty_database,
    a_guarded_counter_loses_no_increment,
    one_of_two_moves_wins,
    removing_a_directory_under_writers_leaves_no_orphan,
    a_read_sees_every_acknowledged_write,
    a_watch_misses_nothing,
);

/// Starts servers at one moment, and gives each a thread that runs `work` with its number.
fn together<T: Send>(database: &Database, count: usize, work: impl Fn(usize, &mut Client) -> T + Sync) -> Vec<T> {
    let barrier = Barrier::new(count);
    let run = |number| {
        barrier.wait();
        let mut client = database.server().start();
        let result = work(number, &mut client);
        client.finish();
        result
    };
    let results = thread::scope(|scope| {
        let threads = Vec::from_iter((0..count).map(|number| scope.spawn(move || run(number))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    database.server().run(&["check"]).success();
    results
}

fn eight_start_together_on_an_empty_database(database: &Database) {
    together(database, 8, |number, client| {
        client.ok("append", json!({"store": "s", "path": "/log", "content": number.to_string()}));
        client.ok("write", json!({"path": "/own", "content": "scratch"}));
    });
    let log = database.server().start().ok("read", json!({"store": "s", "path": "/log"}));
    let mut digits = Vec::from_iter(log["content"].as_str().unwrap().chars());
    digits.sort();
    assert_eq!(String::from_iter(digits), "01234567");
}

fn a_guarded_counter_loses_no_increment(database: &Database) {
    let counter = json!({"store": "s", "path": "/counter"});
    let mut observer = database.server().start();
    observer.ok("write", json!({"store": "s", "path": "/counter", "content": "0"}));
    together(database, 4, |_, client| {
        let mut added = 0;
        while added < 200 {
            let seen = client.ok("read", counter.clone());
            let next = seen["content"].as_str().unwrap().parse::<u32>().unwrap() + 1;
            let write =
                json!({"store": "s", "path": "/counter", "content": next.to_string(), "if_version": seen["version"]});
            let reply = client.call("write", write);
            match reply.code() {
                None => added += 1,
                Some(code) => assert_eq!(code, "ESTALE", "{}", reply.text),
            }
        }
    });
    assert_eq!(observer.ok("read", counter)["content"], "800");
}

fn one_of_two_moves_wins(database: &Database) {
    let mut clients = [database.server().start(), database.server().start()];
    for round in 0..40 {
        clients[round % 2].ok("write", json!({"store": "s", "path": "/job", "content": "work"}));
        let claim = |who| json!({"store": "s", "source": "/job", "destination": format!("/claimed/{round}/{who}")});
        let ids = [0, 1].map(|who| clients[who].send("mv", claim(who)));
        let replies = [0, 1].map(|who| clients[who].reply(ids[who]));
        let winner = match replies.each_ref().map(|reply| reply.code()) {
            [None, Some("ENOENT")] => "0",
            [Some("ENOENT"), None] => "1",
            _ => panic!("{replies:?}"),
        };
        let claimed = clients[0].ok("ls", json!({"store": "s", "path": format!("/claimed/{round}")}));
        assert_eq!(claimed, json!({"entries": [{"name": winner, "type": "file"}]}));
    }
}

fn removing_a_directory_under_writers_leaves_no_orphan(database: &Database) {
    let removed = together(database, 3, |number, client| {
        let mut files = 0;
        for round in 0..100 {
            if number > 0 {
                client.ok("write", json!({"store": "s", "path": format!("/d/e/{number}-{round}"), "content": "x"}));
                continue;
            }
            let reply = client.call("rm", json!({"store": "s", "path": "/d"}));
            if reply.code() != Some("ENOENT") {
                files += reply.json()["deleted"].as_u64().unwrap() - 2;
            }
        }
        files
    });
    // Every file was either counted by a removal, or is still listed by its parent.
    let mut client = database.server().start();
    let left = client.ok("glob", json!({"store": "s", "pattern": "*"}))["count"].as_u64().unwrap();
    assert_eq!(client.ok("stat", json!({"store": "s", "path": "/d/e"}))["children"].as_u64().unwrap_or(0), left);
    assert_eq!(removed[0] + left, 200);
}

fn a_read_sees_every_acknowledged_write(database: &Database) {
    let (mut writer, mut reader) = (database.server().start(), database.server().start());
    let file = json!({"store": "s", "path": "/f"});
    assert_eq!(reader.ok("stat", file.clone()), json!({"exists": false}));
    for round in 0..20 {
        let content = round.to_string();
        writer.ok("write", json!({"store": "s", "path": "/f", "content": content}));
        // Some rounds read for long enough to earn a lease, which the next write has to wait out.
        let until = std::time::Instant::now() + std::time::Duration::from_millis(if round % 8 == 0 { 1300 } else { 0 });
        loop {
            assert_eq!(reader.ok("read", file.clone())["content"], content);
            if std::time::Instant::now() > until {
                break;
            }
        }
    }
    // A write that would change nothing in the reader's old tree is as fresh as a read.
    writer.ok("mkdir", json!({"store": "s", "path": "/d"}));
    assert_eq!(reader.ok("mkdir", json!({"store": "s", "path": "/d"}))["already_existed"], true);
    writer.ok("rm", json!({"store": "s", "path": "/d"}));
    assert_eq!(reader.ok("mkdir", json!({"store": "s", "path": "/d"}))["already_existed"], false);
    writer.ok("write", json!({"store": "s", "path": "/new", "content": ""}));
    assert_eq!(reader.ok("rm", json!({"store": "s", "path": "/new"}))["deleted"], 1);
}

fn a_watch_misses_nothing(database: &Database) {
    let path = |writer: usize, round: usize| format!("/results/{writer}-{round}");
    let seen = together(database, 3, |number, client| {
        let mut changes: Vec<Value> = Vec::new();
        if number > 0 {
            for round in 0..50 {
                client.ok("write", json!({"store": "s", "path": path(number, round), "content": ""}));
                client.ok("append", json!({"store": "s", "path": "/results-elsewhere", "content": "."}));
            }
            return changes;
        }
        let mut since = json!(0);
        while changes.len() < 100 {
            let mut woken =
                client.ok("watch", json!({"store": "s", "path": "/results", "since": since, "timeout_seconds": 100}));
            assert_ne!(woken["changes"], json!([]), "woken for nothing, or never");
            changes.append(woken["changes"].as_array_mut().unwrap());
            since = woken["revision"].take();
        }
        changes
    });
    assert!(seen[0].is_sorted_by(|earlier, later| earlier["revision"].as_u64() < later["revision"].as_u64()));
    let paths = BTreeSet::from_iter(seen[0].iter().map(|change| change["path"].as_str().unwrap().to_owned()));
    assert_eq!(paths, (0..50).flat_map(|round| [path(1, round), path(2, round)]).collect());
    assert_eq!(seen[0].len(), 100);
}
