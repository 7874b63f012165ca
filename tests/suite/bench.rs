//! `mcp-vfs bench` against this very server: every workload gets right answers, and short histories are linearizable.
//!
//! Sizes are tiny and no figure is judged, so nothing here depends on the machine's speed.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Cluster, Database, Launch, seeded};

const BRIEFLY: [&str; 9] = ["bench", "--scale", "0.01", "--rounds", "1", "--round-time", "1ms", "--round-calls", "12"];

on_both_databases!(every_workload_gets_right_answers, histories_are_linearizable_under_faults);

fn every_workload_gets_right_answers(database: &Database) {
    let report = measure(database.server(), &["--processes", "3"]);
    assert_all_measured(&report, &Launch::new().run(&["bench", "--list"]).success());
}

fn histories_are_linearizable_under_faults(database: &Database) {
    let findings = verify(database.server(), &["--faults", "5"]);
    let kinds = findings["faults"].as_object().unwrap();
    assert_eq!(kinds.values().map(|count| count.as_u64().unwrap()).sum::<u64>(), 5);
    assert!(kinds.contains_key("kill") && kinds.contains_key("stop"), "{kinds:?}");
}

#[test]
fn every_host_workload_gets_right_answers() {
    let report = measure(Launch::new(), &["--host", "--stdio", "pipes"]);
    let list = Launch::new().run(&["bench", "--host", "--list"]).success();
    assert_all_measured(
        &report,
        &list.lines().filter(|line| !line.starts_with("convert")).collect::<Vec<_>>().join("\n"),
    );
}

#[test]
fn a_server_that_shares_nothing_fails_verification() {
    // Each process gets a database of its own, so none sees another's writes.
    let unshared = format!(r#"sh -c 'DATABASE_URL=sqlite://$HOME/$$.db exec "$0" "$@"' '{}'"#, Launch::BINARY);
    let launch = Launch::new();
    let launch = launch.clone().env("TMPDIR", launch.home());
    let finished =
        launch.run(&["bench", "--verify", "--json", "--operations", "500", "--processes", "2", "--server", &unshared]);
    let findings: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert!(!finished.status.success());
    assert!(findings["lost"].as_u64() > Some(0) && findings["not_linearizable"][0].is_u64(), "{findings}");
    assert!(std::fs::read_to_string(findings["evidence"].as_str().unwrap()).unwrap().contains("Append"));
}

#[test]
fn a_peer_gives_ratios_and_a_plot_and_the_users_database_is_left_alone() {
    let cluster = Cluster::private();
    let database = cluster.database();
    let databases = || cluster.sql("SELECT datname FROM pg_database ORDER BY 1");
    let before = databases();
    // The parameter beats the path, so a harness that kept it would write to the user's database.
    let launch =
        database.server().env("DATABASE_URL", format!("{}?dbname={}", cluster.url("postgres"), database.name()));
    let peer = format!("'{}'", Launch::BINARY);
    let report = measure(
        launch.clone(),
        &["--sqlite", "--vs", &peer, "--rtt", "4ms", "--plot", "plot.svg", "write 1 KB (store)"],
    );

    assert_eq!(report["servers"], serde_json::json!(["mcp-vfs on SQLite", "mcp-vfs on PostgreSQL"]));
    let [row] = &report["rows"].as_array().unwrap()[..] else { panic!("{report}") };
    let p50 = |server: usize| row["outcomes"][server]["measured"]["p50"].as_f64().unwrap();
    assert!(p50(1) >= 4e6, "a commit takes a round trip: {row}");
    assert!((row["ratios"][0].as_f64().unwrap() * p50(0) / p50(1) - 1.0).abs() < 1e-9, "{row}");
    assert!(std::fs::read_to_string(launch.home().join("plot.svg")).unwrap().contains(">write 1 KB</text>"));
    assert_eq!(databases(), before);
    assert_eq!(database.value("SELECT count(*)::text FROM pg_stat_user_tables"), "0");
}

#[test]
fn a_given_tree_is_searched_and_left_as_it_was() {
    let launch = Launch::new();
    let tree = launch.home().join("tree");
    std::fs::create_dir_all(tree.join("src")).unwrap();
    std::fs::write(tree.join("src/main.js"), "// TODO\r\nreturn TypeError;\r\n").unwrap();
    std::fs::write(tree.join("image.bin"), b"\0\xff").unwrap();
    let report = measure(launch.clone(), &["--tree", "tree", "grep: regex with a literal (store)"]);
    assert_all_measured(&report, "grep: regex with a literal (store)");
    assert_eq!(std::fs::read_dir(&tree).unwrap().count(), 2);
}

#[test]
fn bad_input_is_named() {
    for (arguments, cause) in [
        (&["no such workload"][..], "no workload matches"),
        (&["--server", "/no/such/server"], "could not start /no/such/server"),
        (&["--server", "sh -c 'echo it broke >&2'"], "it broke"),
        (&["--server", "'unclosed"], "is not a command"),
        (&["--tree", "/no/such/tree"], "/no/such/tree"),
        (&["--rtt", "2ms"], "needs a PostgreSQL"),
        (&["--plot", "plot.svg"], "needs --vs"),
        (&["--scale", "0"], "from 0.001 to 100"),
        (&["--url", "https://127.0.0.1/mcp"], "must start with http://"),
        (&["--verify", "--faults", "1", "--fault-kinds", "cut"], "on PostgreSQL"),
    ] {
        let message = Launch::new().arg("bench").run(arguments).failure();
        assert!(message.contains(cause), "{arguments:?}: {message}");
    }
}

fn measure(launch: Launch, arguments: &[&str]) -> Value {
    serde_json::from_str(&launch.args(BRIEFLY).arg("--json").run(arguments).success()).unwrap()
}

/// Runs `--verify`, which must pass.
fn verify(launch: Launch, arguments: &[&str]) -> Value {
    let seed = seeded(1).get_seed().to_string();
    let launch =
        launch.args(["bench", "--verify", "--json", "--processes", "4", "--operations", "2000", "--seed", &seed]);
    let findings: Value = serde_json::from_str(&launch.run(arguments).success()).unwrap();
    assert!(findings["operations"].as_u64() >= Some(2000) && findings["was_checked"] == true, "{findings}");
    findings
}

/// A workload whose tool or argument the server lacks would be left out of the report, so none may be missing.
#[track_caller]
fn assert_all_measured(report: &Value, labels: &str) {
    let measured = report["rows"].as_array().unwrap().iter().filter(|row| row["outcomes"][0]["measured"].is_object());
    let label = |row: &Value| format!("{} ({})", row["workload"].as_str().unwrap(), row["place"].as_str().unwrap());
    assert_eq!(BTreeSet::from_iter(measured.map(label)), BTreeSet::from_iter(labels.lines().map(str::to_owned)));
}
