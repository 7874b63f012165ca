//! Random calls on the real server give what a naive model gives, across restarts and processes.

mod generate;
mod naive;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use serde_json::{Value, json};

use self::naive::{Change, Entry, Refusal, Tree, is_within};
use crate::support::{Client, Database, Launch, Reply, eventually, seeded};

on_both_databases!(a_scratch_session, a_named_session_with_restarts, a_store_in_three_processes_with_restarts);

fn a_scratch_session(database: &Database) {
    let (mut model, mut client) = (Model::new(seeded(1), ""), database.server().start());
    (0..1500).for_each(|_| model.step(&mut client));
    model.assert_whole(&mut client);
    client.finish();

    // Every revision that was answered from memory has reached the database.
    let mut client = database.server().session(&database.only_session()).start();
    model.assert_whole(&mut client);
    model.assert_past(&mut client);
    database.server().run(&["check"]).success();
}

fn a_named_session_with_restarts(database: &Database) {
    let server = database.server().session("model");
    let mut model = Model::new(seeded(2), "");
    for _ in 0..15 {
        let mut client = server.start();
        (0..80).for_each(|_| model.step(&mut client));
        model.assert_whole(&mut client);
    }
    model.assert_past(&mut server.start());
    server.run(&["check"]).success();
}

fn a_store_in_three_processes_with_restarts(database: &Database) {
    // One process can cache next to nothing.
    let servers = [database.server(), database.server(), database.server().config("[limits]\nbody_cache_bytes = 64")];
    let mut clients = servers.each_ref().map(|server| server.start());
    let mut model = Model::new(seeded(3), "model");
    for _ in 0..1200 {
        let turn = model.random.usize(..3);
        if model.random.u8(..60) == 0 {
            clients[turn] = servers[turn].start();
        }
        model.step(&mut clients[turn]);
    }
    clients.iter_mut().for_each(|client| model.assert_whole(client));
    model.assert_past(&mut clients[0]);
    database.server().run(&["check"]).success();
}

#[test]
fn a_planted_lost_write_is_caught() {
    let (mut model, mut client) = (Model::new(seeded(4), ""), Launch::new().start());
    (0..50).for_each(|_| model.step(&mut client));
    model.change(&mut client, Change::Write { path: "/planted".into(), content: "kept".into() });
    model.assert_whole(&mut client);
    client.ok("write", json!({"path": "/planted", "content": "lost"}));
    assert!(catch_unwind(AssertUnwindSafe(|| model.assert_whole(&mut client))).is_err());
}

/// What one namespace must hold, and the means to hold a server to it.
pub struct Model {
    random: Rng,
    store: String,
    tree: Tree,
    /// The trees of the revisions that have been noted.
    past: BTreeMap<u64, Tree>,
    /// Each version that a path has been read at, with the content it had.
    versions: BTreeMap<(String, u64), String>,
    /// Whether the database may fail. Then `EUNKNOWN` means either state, and another failure the old one.
    faulty: bool,
}

impl Model {
    pub fn new(random: Rng, store: &str) -> Model {
        let (tree, past, versions) = Default::default();
        Model { random, store: store.to_owned(), tree, past, versions, faulty: false }
    }

    pub fn with_faults(self) -> Model {
        Model { faulty: true, ..self }
    }

    /// Makes a random call or two, and checks the answers.
    pub fn step(&mut self, client: &mut Client) {
        let revisions = Vec::from_iter(self.past.keys().copied());
        let path = generate::path(&mut self.random, &self.tree);
        let file = generate::file(&mut self.random, &self.tree);
        match (self.random.u8(..24), self.random.choice(&revisions)) {
            (0..2, _) => self.note_revision(client),
            (2..4, _) => _ = self.read(client, &file),
            (4, Some(&revision)) => self.read_at(client, revision),
            (5, _) => self.read_lines(client, &file),
            (6, _) => self.list(client, &path),
            (7, _) => self.search(client, &path),
            (8..10, _) => self.guarded_change(client, file),
            _ => {
                let change = generate::change(&mut self.random, &self.tree, &revisions);
                self.change(client, change);
            }
        }
    }

    /// Checks every entry and every byte.
    pub fn assert_whole(&self, client: &mut Client) {
        assert_eq!(self.observe(client, "/"), self.tree);
    }

    /// Restores the root to each noted revision in turn.
    fn assert_past(&mut self, client: &mut Client) {
        for revision in Vec::from_iter(self.past.keys().copied()) {
            self.change(client, Change::Restore { path: "/".into(), revision });
            self.assert_whole(client);
        }
    }

    fn change(&mut self, client: &mut Client, change: Change) {
        let expected = self.tree.after(&change, &self.past);
        self.expect_change(client, &change, None, expected);
    }

    /// Changes a file under `if_version`: its present one, or one at which it had other content.
    fn guarded_change(&mut self, client: &mut Client, path: String) {
        let Some(present) = self.read(client, &path) else { return };
        let content = self.tree.file(&path).ok();
        let outdated = self.versions.iter().filter(|((of, _), had)| *of == path && Some(had.as_str()) != content);
        let choices = BTreeSet::from_iter(outdated.map(|((_, version), _)| *version).chain([0, present]));
        let version = if self.random.bool() { present } else { self.random.choice(choices).unwrap() };
        let change = match self.random.u8(..4) {
            0 => Change::Rm { path },
            1 => Change::Write { path, content: format!("after {version}\n") },
            _ => Change::Append { path, content: format!("after {version}\n") },
        };
        let expected = if version == present { self.tree.after(&change, &self.past) } else { Err(&["ESTALE"][..]) };
        self.expect_change(client, &change, Some(version), expected);
    }

    fn expect_change(
        &mut self,
        client: &mut Client,
        change: &Change,
        guard: Option<u64>,
        expected: Result<Tree, Refusal>,
    ) {
        let mut arguments = json!(change);
        let tool = arguments.as_object_mut().unwrap().shift_remove("op").unwrap();
        arguments["store"] = self.store.as_str().into();
        if let Some(version) = guard {
            arguments["if_version"] = version.into();
        }
        let reply = client.call(tool.as_str().unwrap(), arguments.clone());
        println!("{tool} {arguments} -> {:.200}", reply.text);

        if self.faulty && reply.code() == Some("EUNKNOWN") {
            let found = self.observe(client, "/");
            assert!(found == self.tree || Ok(&found) == expected.as_ref(), "neither state: {found:?}");
            self.tree = found;
        } else if !self.is_fault(&reply)
            && let Some((result, after)) = agree(&reply, expected)
        {
            match change {
                Change::Write { content, .. } => assert_eq!(result["size"], content.len()),
                Change::Append { content, .. } => assert_eq!(result["appended_bytes"], content.len()),
                Change::Mkdir { path } => assert_eq!(result["already_existed"], self.tree.get(path).is_some()),
                Change::Rm { path } => assert_eq!(result["deleted"], self.tree.branch(path).len()),
                _ => {}
            }
            self.tree = after;
        }
    }

    fn note_revision(&mut self, client: &mut Client) {
        let revision = self.ask(client, "history", json!({"limit": 1})).json()["revision"].as_u64().unwrap();
        assert!(self.past.keys().all(|earlier| *earlier <= revision));
        assert_eq!(*self.past.entry(revision).or_insert_with(|| self.tree.clone()), self.tree);
    }

    /// Reads a file, and returns its version.
    fn read(&mut self, client: &mut Client, path: &str) -> Option<u64> {
        let (result, content) = agree(&self.ask(client, "read", json!({"path": path})), self.tree.file(path))?;
        assert_eq!((&result["content"], &result["size"]), (&json!(content), &json!(content.len())), "{path}");
        let version = result["version"].as_u64().unwrap();
        let had = self.versions.entry((path.to_owned(), version)).or_insert_with(|| content.to_owned());
        assert_eq!(had, content, "version {version} of {path} came back");
        Some(version)
    }

    fn read_at(&mut self, client: &mut Client, revision: u64) {
        let path = generate::file(&mut self.random, &self.past[&revision]);
        let reply = self.ask(client, "read", json!({"path": path, "revision": revision}));
        if let Some((result, content)) = agree(&reply, self.past[&revision].file(&path)) {
            assert_eq!(result["content"], content, "{path} at {revision}");
        }
    }

    fn read_lines(&mut self, client: &mut Client, path: &str) {
        let (offset, limit) = (self.random.choice([-3_isize, -1, 1, 2, 3]).unwrap(), self.random.usize(1..4));
        let reply = self.ask(client, "read", json!({"path": path, "offset": offset, "limit": limit}));
        if let Some((result, content)) = agree(&reply, self.tree.file(path)) {
            let lines = content.split_inclusive('\n');
            let first =
                if offset > 0 { offset as usize - 1 } else { lines.clone().count().saturating_add_signed(offset) };
            assert_eq!(
                result["content"],
                String::from_iter(lines.skip(first).take(limit)),
                "{offset} {limit} {content:?}"
            );
        }
    }

    fn list(&self, client: &mut Client, path: &str) {
        let expected = match self.tree.get(path) {
            None => json!({"exists": false}),
            Some(Entry::File(content)) => json!({"exists": true, "type": "file", "size": content.len()}),
            Some(Entry::Directory) => {
                json!({"exists": true, "type": "directory", "children": self.tree.children(path).unwrap().len()})
            }
        };
        assert_eq!(self.ask(client, "stat", json!({"path": path})).json(), expected, "{path}");

        if let Some((result, children)) =
            agree(&self.ask(client, "ls", json!({"path": path})), self.tree.children(path))
        {
            let kind = |entry: &Entry| if *entry == Entry::Directory { "directory" } else { "file" };
            let entries =
                Vec::from_iter(children.iter().map(|(name, entry)| json!({"name": name, "type": kind(entry)})));
            assert_eq!(result, json!({"entries": entries}), "{path}");
        }
    }

    fn search(&mut self, client: &mut Client, top: &str) {
        let files = Vec::from_iter(self.tree.files().map(|(path, _)| path).filter(|path| path.ends_with(".md")));
        let found = self.ask(client, "glob", json!({"pattern": "*.md"})).json();
        assert_eq!(found, json!({"files": files, "count": files.len()}));

        let word = self.random.choice(["red", "green", "blue", "青", "redgreen"]).unwrap();
        let filter = self.random.bool().then_some(top);
        let searched = self.tree.files().filter(|(path, _)| is_within(path, filter.unwrap_or("/")));
        let matches = Vec::from_iter(searched.flat_map(|(path, content)| {
            let lines = content.lines().zip(1..).filter(|(line, _)| line.contains(word));
            lines.map(move |(line, number)| json!({"path": path, "lineNumber": number, "line": line}))
        }));
        let found = self.ask(client, "grep", json!({"pattern": word, "path_filter": filter})).json();
        assert_eq!(found, json!({"matches": matches, "count": matches.len()}), "{word} in {filter:?}");
    }

    /// All that the server has below a directory.
    fn observe(&self, client: &mut Client, directory: &str) -> Tree {
        let mut tree = Tree::default();
        for entry in self.ask(client, "ls", json!({"path": directory})).json()["entries"].as_array().unwrap() {
            let path = format!("{}/{}", directory.trim_end_matches('/'), entry["name"].as_str().unwrap());
            if entry["type"] == "directory" {
                tree.0.extend(self.observe(client, &path).0);
                tree.0.insert(path, Entry::Directory);
            } else {
                let read = self.ask(client, "read", json!({"path": path})).json();
                tree.0.insert(path, Entry::File(read["content"].as_str().unwrap().to_owned()));
            }
        }
        tree
    }

    /// Makes a call that changes nothing, again if a fault got in its way.
    fn ask(&self, client: &mut Client, tool: &str, mut arguments: Value) -> Reply {
        arguments["store"] = self.store.as_str().into();
        eventually("the server recovers", || {
            Some(client.call(tool, arguments.clone())).filter(|reply| !self.is_fault(reply))
        })
    }

    fn is_fault(&self, reply: &Reply) -> bool {
        self.faulty && reply.is_fault()
    }
}

/// Checks that the server refused a call just when the model did. Returns both their results if neither did.
#[track_caller]
fn agree<T: std::fmt::Debug>(reply: &Reply, expected: Result<T, Refusal>) -> Option<(Value, T)> {
    match (reply.code(), expected) {
        (None, Ok(expected)) => Some((reply.json(), expected)),
        (Some(code), Err(codes)) if codes.contains(&code) => None,
        (_, expected) => panic!("the server says {}, the model {expected:?}", reply.text),
    }
}
