//! The commands that move bytes in and out.

use serde_json::json;

use crate::support::Database;

on_both_databases!(an_imported_tree_reads_back_byte_for_byte);

fn an_imported_tree_reads_back_byte_for_byte(database: &Database) {
    let server = database.server();
    let tree = server.home().join("tree");
    std::fs::create_dir_all(tree.join("empty")).unwrap();
    // Larger than one piece of an import, with a character across the cut.
    let large = "あ".repeat(3 << 20) + "\nend\r\n";
    for (name, content) in
        [("large.txt", large.as_bytes()), ("raw", b"\0\xFF"), (".gitignore", b"*.log"), ("a.log", b"")]
    {
        std::fs::write(tree.join(name), content).unwrap();
    }
    std::os::unix::fs::symlink("raw", tree.join("link")).unwrap();

    let imported = server.run(&["import", "--store", "s", tree.to_str().unwrap()]);
    assert!(imported.status.success() && imported.stderr.contains("link"), "{}", imported.stderr);
    assert!(server.run(&["cat", "--store", "s", "large.txt"]).success() == large);
    assert!(server.run(&["cat", "--store", "s", "a.log"]).failure().contains("ENOENT"));

    let mut client = server.start();
    assert_eq!(client.ok("read", json!({"store": "s", "path": "raw"}))["content"], "AP8=");
    assert_eq!(client.ok("stat", json!({"store": "s", "path": "empty"}))["type"], "directory");
    assert_eq!(client.ok("grep", json!({"store": "s", "pattern": "^end$"}))["count"], 1);
}
