//! The host tools on real directories: the sandbox, atomic changes, text as people save it, and roots.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{CWD, FileType, Mode, RenameFlags};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::documents::samples;
use crate::support::{Client, Launch, Reply};

/// The allowed directory `work`, beside `work-secret`, which holds `key`.
struct Disk {
    top: TempDir,
    work: PathBuf,
    outside: PathBuf,
}

impl Disk {
    fn new() -> Disk {
        let top = TempDir::new().unwrap();
        let real = top.path().canonicalize().unwrap();
        let disk = Disk { top, work: real.join("work"), outside: real.join("work-secret") };
        fs::create_dir(&disk.work).unwrap();
        disk.put("../work-secret/key", "SECRET");
        disk
    }

    fn launch(&self) -> Launch {
        Launch::new().arg(&self.work)
    }

    fn put(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn link(&self, path: &str, target: impl AsRef<Path>) {
        symlink(target, self.work.join(path)).unwrap();
    }

    fn get(&self, path: &str) -> String {
        fs::read_to_string(self.work.join(path)).unwrap()
    }

    fn assert_outside_untouched(&self) {
        assert_eq!(names(&self.outside), ["key"]);
        assert_eq!(self.get("../work-secret/key"), "SECRET");
    }
}

fn names(directory: &Path) -> Vec<String> {
    let names = directory.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    Vec::from_iter(BTreeSet::from_iter(names))
}

#[track_caller]
fn text(client: &mut Client, tool: &str, arguments: Value) -> String {
    client.call(tool, arguments).success().to_owned()
}

#[track_caller]
fn read(client: &mut Client, path: &str) -> String {
    text(client, "read_file", json!({ "path": path }))
}

fn docx(text: &str) -> Vec<u8> {
    samples::docx(&format!("<p><r><t>{text}</t></r></p>"))
}

#[test]
fn directories_alone_serve_the_host_tools_and_open_no_database() {
    let disk = Disk::new();
    let count = |launch: &Launch| {
        let mut client = launch.start();
        let list = client.request("tools/list", json!({}));
        client.finish();
        (list["result"]["tools"].as_array().unwrap().len(), list.to_string().len())
    };
    let launch = disk.launch();
    assert!(matches!(count(&launch), (19, ..14_000)));
    assert!(names(launch.home()).is_empty());
    assert_eq!(count(&disk.launch().env("DATABASE_URL", "mysql://other/program")).0, 19);
    assert_eq!(count(&disk.launch().arg("--read-only")).0, 9);
    assert_eq!(count(&disk.launch().args(["--tools", "virtual,host"])).0, 38);
}

#[test]
fn a_command_may_follow_the_directories() {
    let disk = Disk::new();
    disk.put("f", "a\x1b[2J\nb\n");
    assert_eq!(disk.launch().run(&["call", "read_file", "path=f"]).success(), "a\\u{1b}[2J\nb\n");
}

#[test]
fn no_path_or_link_leads_out() {
    let disk = Disk::new();
    disk.put("f", "inside");
    disk.put("d.docx", docx("Hello"));
    disk.link("out", &disk.outside);
    disk.link("up", "../work-secret");
    disk.link("to-key", "out/key");
    disk.link("dangling", disk.outside.join("new"));
    let mut client = disk.launch().start();
    let absolute = disk.outside.join("key").display().to_string();
    for path in ["../work-secret/key", &absolute, "out/key", "up/key", "to-key", "dangling", "out/new/deep", "..", "~"]
    {
        for (tool, arguments) in [
            ("read_file", json!({"path": path})),
            ("get_file_info", json!({"path": path})),
            ("list_directory", json!({"path": path})),
            ("create_directory", json!({"path": path})),
            ("write_file", json!({"path": path, "content": "x"})),
            ("append_file", json!({"path": path, "content": "x"})),
            ("modify_file", json!({"path": path, "find": "S", "replace": "x"})),
            ("copy_file", json!({"source": path, "destination": "stolen"})),
            ("copy_file", json!({"source": "f", "destination": path, "overwrite": true})),
            ("convert_to_markdown", json!({"path": "d.docx", "output_path": path, "overwrite": true})),
            ("convert_directory_to_markdown", json!({"directory_path": ".", "output_directory": path})),
        ] {
            client.fails("EACCES", tool, arguments);
        }
    }
    client.fails("EACCES", "move_file", json!({"source": "f", "destination": "out/f"}));
    client.fails("EACCES", "delete_file", json!({"path": "out/key"}));
    client.fails("EACCES", "delete_file", json!({"path": ".", "recursive": true}));
    assert_eq!(text(&mut client, "search_within_files", json!({"path": ".", "substring": "secret"})), "[no matches]\n");
    text(&mut client, "delete_file", json!({"path": "out", "recursive": true}));
    disk.assert_outside_untouched();
}

#[test]
fn a_link_swapped_in_during_calls_leads_nowhere() {
    let disk = Disk::new();
    disk.put("d/key", "inside");
    disk.link("l", &disk.outside);
    let (mut client, done) = (disk.launch().start(), AtomicBool::new(false));
    let (directory, link) = (disk.work.join("d"), disk.work.join("l"));
    let replies = std::thread::scope(|scope| {
        scope.spawn(|| {
            let swaps = (0..5_000_000).take_while(|_| !done.load(Ordering::Relaxed));
            swaps.for_each(|_| rustix::fs::renameat_with(CWD, &directory, CWD, &link, RenameFlags::EXCHANGE).unwrap());
        });
        let round = [
            ("read_file", json!({"path": "d/key"})),
            ("search_within_files", json!({"path": ".", "substring": "e"})),
            ("write_file", json!({"path": "d/new", "content": "x"})),
        ];
        let replies = client.pipeline(round.into_iter().cycle().take(600));
        done.store(true, Ordering::Relaxed);
        replies
    });
    assert!(replies.iter().all(|reply| !reply.text.contains("SECRET")));
    disk.assert_outside_untouched();
}

#[test]
fn links_that_stay_inside_work() {
    let disk = Disk::new();
    disk.put("d/target", "old");
    disk.link("relative", "d/../d/target");
    disk.link("absolute", disk.work.join("d"));
    disk.link("../alias", &disk.work);
    let alias = disk.top.path().join("alias");
    let mut client = Launch::new().arg(disk.top.path().join("missing")).arg(&alias).start();
    assert!(client.stderr().contains("missing"));
    text(&mut client, "write_file", json!({"path": "relative", "content": "new"}));
    assert_eq!(read(&mut client, &format!("{}/absolute/target", alias.display())), "new");
    text(&mut client, "move_file", json!({"source": "relative", "destination": "moved"}));
    assert!(disk.work.join("moved").is_symlink());
    text(&mut client, "delete_file", json!({"path": "moved"}));
    assert_eq!(disk.get("d/target"), "new");

    fs::remove_dir_all(&disk.work).unwrap();
    disk.put("again", "made anew");
    assert_eq!(read(&mut client, "again"), "made anew");
    assert!(Launch::new().run(&["missing"]).failure().contains("missing"));
}

#[test]
fn own_and_denied_files_are_hidden_from_every_tool() {
    let disk = Disk::new();
    disk.put("app/.env", "TOKEN");
    disk.put("app/main", "code");
    disk.link("env", "app/.env");
    let config = disk.put("settings.toml", "deny = ['.env']\ntools = ['virtual', 'host']");
    let launch = disk.launch().arg("--config").arg(config).args(["--deny", "keys/*.pem"]);
    let mut client = launch.env("DATABASE_URL", format!("sqlite://{}/data/vfs.db", disk.work.display())).start();
    client.ok("write", json!({"store": "s", "path": "f", "content": "TOKEN"}));
    for path in ["app/.env", "env", "settings.toml", "data/vfs.db", "data/vfs.db-wal", "keys/a.pem"] {
        client.fails("EACCES", "read_file", json!({"path": path}));
        client.fails("EACCES", "write", json!({"store": "@host", "path": path, "content": "x"}));
    }
    assert_eq!(text(&mut client, "search_files", json!({"path": ".", "pattern": "*"})), "app/main\n");
    for path in ["app", "data"] {
        client.fails("EACCES", "move_file", json!({"source": path, "destination": "elsewhere"}));
        client.fails("EACCES", "delete_file", json!({"path": path, "recursive": true}));
    }
    text(&mut client, "copy_file", json!({"source": "app", "destination": "copy"}));
    assert_eq!(names(&disk.work.join("copy")), ["main"]);
    disk.put("copy/a.pem", "");
    client.fails("EACCES", "move_file", json!({"source": "copy", "destination": "keys"}));
    client.fails("EACCES", "copy_file", json!({"source": "copy", "destination": "keys"}));
}

#[test]
fn special_files_and_link_loops_hang_nothing() {
    let disk = Disk::new();
    disk.put("d/f", "needle");
    rustix::fs::mknodat(CWD, disk.work.join("d/fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    disk.link("d/loop", "loop");
    disk.link("d/self", ".");
    let mut client = disk.launch().start();
    client.fails("ENOTSUP", "read_file", json!({"path": "d/fifo"}));
    client.fails("ENOTSUP", "append_file", json!({"path": "d/fifo", "content": "x"}));
    client.fails("ENOTSUP", "copy_file", json!({"source": "d", "destination": "e"}));
    client.fails("EINVAL", "read_file", json!({"path": "d/loop"}));
    assert_eq!(
        text(&mut client, "search_within_files", json!({"path": ".", "substring": "NEEDLE"})),
        "d/f:1: needle\n"
    );
    client.fails("ENOTEMPTY", "delete_file", json!({"path": "d"}));
    text(&mut client, "delete_file", json!({"path": "d", "recursive": true}));
    assert!(names(&disk.work).is_empty());
}

#[test]
fn a_kill_during_a_write_leaves_the_old_file_or_the_new() {
    let disk = Disk::new();
    let contents = ["a", "b"].map(|letter| letter.repeat(2 << 20));
    disk.put("f", &contents[0]);
    for delay in 0..8 {
        let mut client = disk.launch().start();
        for content in contents.iter().cycle().take(3) {
            client.send("write_file", json!({"path": "f", "content": content}));
        }
        std::thread::sleep(std::time::Duration::from_millis(3 * delay));
        client.signal(Signal::KILL);
        client.wait();
        assert!(contents.contains(&disk.get("f")));
    }
}

#[test]
fn pipelined_changes_all_apply_in_order() {
    let disk = Disk::new();
    let lines = |word: &str| String::from_iter((0..20).map(|n| format!("{word} {n};\n")));
    disk.put("f", lines("old"));
    let edit = |n| json!({"path": "f", "edits": [{"oldText": format!("old {n};"), "newText": format!("new {n};")}]});
    let edits = (0..20).map(|n| ("edit_file", edit(n)));
    let appends = (0..20).map(|n| ("append_file", json!({"path": "f", "content": format!("more {n};")})));
    let replies = disk.launch().start().pipeline(edits.chain(appends).chain([("read_file", json!({"path": "f"}))]));
    assert_eq!(replies[40].success(), (lines("new") + &lines("more")).trim_end());
    assert_eq!(names(&disk.work), ["f"]);
}

#[test]
fn changes_keep_mode_owner_mark_encoding_and_line_ends() {
    let disk = Disk::new();
    let script = disk.put("run", "\u{feff}a\r\nb\nc\r");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    // Only root can give a file away; for anyone else the owner to keep is their own.
    let _ = std::os::unix::fs::chown(&script, Some(4321), Some(4321));
    let state = || script.metadata().map(|found| (found.mode(), found.uid(), found.gid())).unwrap();
    let (before, mut client) = (state(), disk.launch().start());
    text(&mut client, "modify_file", json!({"path": "run", "find": "a\nb", "replace": "$$5\n$&"}));
    assert_eq!((disk.get("run"), state()), ("\u{feff}$$5\r\n$&\nc\r".to_owned(), before));
    text(&mut client, "modify_file", json!({"path": "run", "find": r"(\d)", "replace": "<$1>", "regex": true}));
    assert!(disk.get("run").contains("$$<5>"));
    client.fails("EINVAL", "modify_file", json!({"path": "run", "find": "absent", "replace": ""}));

    let latin = disk.put("latin", b"caf\xE9 x");
    client.fails("EILSEQ", "read_file", json!({"path": "latin"}));
    text(&mut client, "modify_file", json!({"path": "latin", "find": "x", "replace": "y", "encoding": "latin1"}));
    assert_eq!(fs::read(&latin).unwrap(), b"caf\xE9 y");
    fs::set_permissions(&latin, fs::Permissions::from_mode(0o444)).unwrap();
    client.fails("EACCES", "write_file", json!({"path": "latin", "content": ""}));

    let wide = disk.put("wide", b"\xFF\xFEa\0\r\0\n\0b\0");
    text(&mut client, "append_file", json!({"path": "wide", "content": "c"}));
    text(&mut client, "append_file", json!({"path": "wide", "content": "d", "newline": false}));
    assert_eq!(fs::read(wide).unwrap(), b"\xFF\xFEa\0\r\0\n\0b\0\r\0\n\0c\0d\0");
}

#[test]
fn files_read_by_their_kind_and_by_lines() {
    let disk = Disk::new();
    disk.put("long", String::from_iter((1..=100_000).map(|n| format!("line {n}\r\n"))));
    disk.put("bytes", b"\0\xFF");
    disk.put("dot.png", b"\x89PNG\r\n\x1a\n\0\0\0\r");
    disk.put("d.docx", docx("Hello"));
    let mut client = disk.launch().start();
    let mut lines =
        |start, end| text(&mut client, "read_file_lines", json!({"path": "long", "startLine": start, "endLine": end}));
    assert_eq!(lines(99_999, 0), "[lines 99999-100000 of 100000]\n99999: line 99999\n100000: line 100000\n");
    assert!(lines(1, 0).ends_with("10000: line 10000\n[truncated; go on with startLine=10001]\n"));
    client.fails("EINVAL", "read_file_lines", json!({"path": "long", "startLine": 100_001}));
    assert_eq!(client.call("read_file", json!({"path": "dot.png"})).result["content"][0]["mimeType"], "image/png");
    let all = text(&mut client, "read_multiple_files", json!({"paths": r#"["bytes", "absent", "d.docx"]"#}));
    assert!(all.starts_with("=== bytes ===\n[binary file, 2 bytes]\nAP8=\n\n=== absent ===\nENOENT"), "{all}");
    assert!(all.contains("=== d.docx ===\nHello\n"), "{all}");
    let listing = text(&mut client, "list_directory", json!({"path": ".", "limit": "1"}));
    assert!(listing.starts_with("[FILE] bytes  2 B  20") && listing.ends_with("offset=1]\n"), "{listing}");
}

#[test]
fn names_open_as_typed() {
    let disk = Disk::new();
    disk.put("cafe\u{301}/9.41\u{202f}AM.txt", "shot");
    let mut client = disk.launch().start();
    text(&mut client, "append_file", json!({"path": "caf\u{e9}/9.41 AM.txt", "content": "!", "newline": false}));
    assert_eq!(disk.get("cafe\u{301}/9.41\u{202f}AM.txt"), "shot!");
    assert!(text(&mut client, "search_files", json!({"path": ".", "pattern": "CAF\u{c9}/* am.*"})).contains("9.41"));
}

#[test]
fn trees_and_searches_say_what_they_leave_out() {
    let disk = Disk::new();
    disk.put(".gitignore", "node_modules/\n*.log\n");
    disk.put("src/.gitignore", "!kept.log\n");
    for path in ["node_modules/a/i.js", ".git/HEAD", "src/a.js", "src/a.log", "src/kept.log"] {
        disk.put(path, "needle");
    }
    let mut client = disk.launch().start();
    let tree = text(&mut client, "directory_tree", json!({"path": "."}));
    assert!(!tree.contains("i.js") && tree.contains(": .git, node_modules, src/a.log;"), "{tree}");
    let found = text(&mut client, "search_within_files", json!({"path": "src", "substring": "needle"}));
    assert!(found.starts_with("a.js:1: needle\nkept.log:1: needle\n[left out"), "{found}");
    let all = text(&mut client, "search_files", json!({"path": ".", "pattern": "*.js", "include_ignored": true}));
    assert_eq!(all, "node_modules/a/i.js\nsrc/a.js\n");
}

#[test]
fn copies_and_moves_are_whole_also_across_devices() {
    let (disk, other) = (Disk::new(), TempDir::new_in("/dev/shm").unwrap());
    fs::set_permissions(disk.put("a/.git/run", "script"), fs::Permissions::from_mode(0o700)).unwrap();
    disk.link("a/link", ".git/run");
    let latin = OsStr::from_bytes(b"caf\xE9");
    fs::create_dir(disk.work.join("a").join(latin)).unwrap();
    fs::write(disk.work.join("a").join(latin).join(latin), "bytes").unwrap();
    let mut client = disk.launch().arg(other.path()).start();
    text(&mut client, "copy_file", json!({"source": "a", "destination": "new/b"}));
    client.fails("EEXIST", "copy_file", json!({"source": "a", "destination": "new/b"}));
    disk.link("same", "a");
    client.fails("EINVAL", "copy_file", json!({"source": "a", "destination": "same/inside"}));
    let moved = other.path().join("b");
    text(&mut client, "move_file", json!({"source": "new/b", "destination": moved}));
    assert!(names(&disk.work.join("new")).is_empty());
    assert_eq!(fs::read_link(moved.join("link")).unwrap(), Path::new(".git/run"));
    assert_eq!(moved.join(".git/run").metadata().unwrap().mode() & 0o777, 0o700);
    assert_eq!(fs::read(moved.join(latin).join(latin)).unwrap(), b"bytes");
}

#[test]
fn a_directory_converts_without_clashes_and_past_failures() {
    let disk = Disk::new();
    disk.put("a.docx", docx("Word"));
    disk.put("a.pdf", samples::pdf(&["BT /F 12 Tf 50 500 Td (Portable) Tj ET"]));
    disk.put("bad.docx", &docx("Cut")[..60]);
    disk.put("sub/b.docx", docx("Below"));
    let mut client = disk.launch().start();
    let arguments = json!({"directory_path": ".", "output_directory": "md", "recursive": true});
    let call = json!({"name": "convert_directory_to_markdown", "arguments": arguments, "_meta": {"progressToken": 1}});
    let report = Reply::of(client.request("tools/call", call)).text;
    assert!(report.starts_with("Converted 3 of 4") && report.contains("[FAILED] bad.docx: EINVAL"), "{report}");
    assert!(client.unclaimed().any(|message| message["params"]["total"] == 4));
    assert!(disk.get("md/a.docx.md").starts_with("Word\n") && disk.get("md/sub/b.md").starts_with("Below\n"));
    assert!(disk.get("md/a.pdf.md").contains("Portable"));
    text(&mut client, "convert_to_markdown", json!({"path": "a.docx"}));
    client.fails("EEXIST", "convert_to_markdown", json!({"path": "a.pdf"}));
    assert_eq!(disk.get("a.md"), disk.get("md/a.docx.md"));
}

#[test]
fn cp_moves_trees_between_the_disk_and_a_store() {
    let disk = Disk::new();
    disk.put("in/deep/bytes", b"\0\xFF");
    let mut client = disk.launch().args(["--tools", "virtual"]).start();
    client.ok("cp", json!({"store": "@host", "source": "in", "destination": "/t", "destination_store": "s"}));
    client.ok("cp", json!({"store": "s", "source": "/t", "destination": "out", "destination_store": "@host"}));
    assert_eq!(fs::read(disk.work.join("out/deep/bytes")).unwrap(), b"\0\xFF");
    let write = |version: &Value| json!({"store": "@host", "path": "f", "content": "x", "if_version": version});
    let version = client.ok("write", write(&json!(0)))["version"].take();
    client.ok("write", write(&version));
    client.fails("ESTALE", "write", write(&version));
    client.fails("ENOTSUP", "history", json!({"store": "@host"}));
    client.fails("ENOTSUP", "batch", json!({"store": "@host", "operations": [{"op": "mkdir", "path": "d"}]}));
    Launch::new().start().fails("EACCES", "ls", json!({"store": "@host", "path": "."}));
}

fn roots(directories: &[&Path]) -> Value {
    json!({"roots": Vec::from_iter(directories.iter().map(|path| json!({"uri": format!("file://{}", path.display())})))})
}

fn answer_roots(client: &mut Client, result: Value) {
    let id = client.receive(|message| message["method"] == "roots/list").unwrap()["id"].take();
    client.send_line(json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string());
}

fn start_with_roots(launch: Launch) -> Client {
    let mut client = launch.spawn();
    client.initialize_as("2025-11-25", json!({"roots": {"listChanged": true}}));
    client
}

#[test]
fn announced_roots_replace_the_directories_before_the_next_call() {
    let disk = Disk::new();
    let file = disk.put("f", "inside");
    let mut client = start_with_roots(disk.launch());
    assert_eq!(read(&mut client, "f"), "inside");
    client.notify("notifications/roots/list_changed", json!({}));
    let waiting = client.send("read_file", json!({"path": "key"}));
    answer_roots(&mut client, roots(&[&disk.outside]));
    assert_eq!(client.reply(waiting).success(), "SECRET");
    client.fails("EACCES", "read_file", json!({"path": file}));
    client.notify("notifications/roots/list_changed", json!({}));
    answer_roots(&mut client, roots(&[]));
    client.fails("EACCES", "read_file", json!({"path": disk.outside.join("key")}));
    client.finish();

    let mut client = start_with_roots(disk.launch().args(["--roots", "ignore"]));
    client.notify("notifications/roots/list_changed", json!({}));
    assert_eq!(read(&mut client, "f"), "inside");
    assert_eq!(client.unclaimed().count(), 0);
}

#[test]
fn with_no_directory_the_client_is_asked_in_either_generation() {
    let (disk, launch) = (Disk::new(), Launch::new().args(["--tools", "host"]));
    disk.put("f", "inside");
    let mut client = start_with_roots(launch.clone());
    answer_roots(&mut client, roots(&[&disk.work]));
    assert_eq!(read(&mut client, "f"), "inside");
    launch.start().fails("EACCES", "read_file", json!({"path": disk.work.join("f")}));

    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "suite", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {"roots": {}},
    });
    let (mut client, mut call) =
        (launch.spawn(), json!({"name": "read_file", "arguments": {"path": "f"}, "_meta": meta}));
    let question = client.request("tools/call", call.clone())["result"].take();
    assert_eq!(question["resultType"], "input_required");
    assert_eq!(question["inputRequests"]["roots"]["method"], "roots/list");
    call["inputResponses"] = json!({"roots": roots(&[&disk.work])});
    assert_eq!(Reply::of(client.request("tools/call", call)).success(), "inside");
}

#[test]
fn a_denied_pattern_hides_where_its_links_lead() {
    let disk = Disk::new();
    disk.put("dot/ssh/id", "SECRET");
    disk.link(".ssh", "dot/ssh");
    for pattern in [".ssh/id".to_owned(), ".ssh".to_owned(), format!("{}/.ssh/**", disk.work.display())] {
        let mut client = disk.launch().args(["--deny", &pattern]).start();
        for path in [".ssh/id", "dot/ssh/id"] {
            client.fails("EACCES", "read_file", json!({"path": path}));
        }
        let found = client.call("search_within_files", json!({"path": ".", "substring": "SECRET"}));
        assert!(!found.text.contains("ssh/id"), "{pattern}: {}", found.text);
    }
}

#[test]
fn overwriting_never_destroys_the_source() {
    let disk = Disk::new();
    disk.put("lib/k", "kept");
    disk.put("o/p/a", "inner");
    disk.put("o/p/p/a", "innermost");
    disk.put("public/other", "");
    disk.link("public/k", disk.work.join("lib/k"));
    let mut client = disk.launch().start();
    for (tool, source, destination) in
        [("move_file", "public/k", "lib/k"), ("copy_file", "public", "lib"), ("copy_file", "o/p", "o")]
    {
        let reply = client.call(tool, json!({"source": source, "destination": destination, "overwrite": true}));
        assert_eq!(reply.code(), Some("EINVAL"), "{}", reply.text);
    }
    assert_eq!([disk.get("lib/k"), disk.get("o/p/a")], ["kept", "inner"]);
}
