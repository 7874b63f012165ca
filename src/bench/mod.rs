//! The load harness, `mcp-vfs bench`.
//!
//! It is a client like any other: it knows a server only by its command or URL, so it measures peers by the same code.
//! No time counts unless its answer was right, and no user's data is read or written.
//!
//! | module | job |
//! |---|---|
//! | `workloads`, `corpus`, `call` | what is asked, and the right answers |
//! | `client`, `stdio`, `http` | MCP on the wire |
//! | `server`, `process`, `proxy` | servers, their throwaway databases and the network between them |
//! | `stage`, `fleet`, `rounds` | running workloads over stdio and over HTTP, in turns |
//! | `report`, `plot` | results |
//! | `verify` | linearizability under faults |

mod call;
mod client;
mod corpus;
mod fleet;
mod http;
mod interrupt;
mod options;
mod plot;
mod process;
mod proxy;
mod report;
mod rounds;
mod server;
mod stage;
mod stdio;
mod verify;
mod workloads;

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use self::corpus::{Corpus, Prose};
use self::fleet::Fleet;
use self::http::Endpoint;
pub use self::options::Options;
use self::plot::Plot;
pub use self::proxy::{Loss, Proxy};
use self::report::{Report, megabytes};
use self::server::{Launch, Server, Storage};
use self::verify::Servers;
use self::workloads::{HOST, HTTP, Inputs, NAMESPACE, Workload};

/// Runs the harness and prints its results. It fails if the server under test gave a wrong answer.
///
/// A PostgreSQL `database_url` only says on which cluster to make throwaway databases; any other is not used.
/// This blocks, so it must not be called from asynchronous code.
pub fn run(options: Options, database_url: Option<String>) -> Result<ExitCode> {
    let cluster_url = database_url.filter(|url| url.starts_with("postgres://") || url.starts_with("postgresql://"));
    ensure!(options.rtt.is_none() || cluster_url.is_some(), "--rtt needs a PostgreSQL DATABASE_URL");
    ensure!(options.plot.is_none() || !options.peers.is_empty(), "--plot draws ratios, so it needs --vs");
    interrupt::listen()?;
    let is_clean = if options.verify {
        let servers = match &options.urls[..] {
            [] => Servers::Started(probe(&options, cluster_url)?.remove(0)),
            urls => Servers::Remote(urls.iter().map(|url| endpoint(url, &options)).collect::<Result<_>>()?),
        };
        let findings = verify::run(&servers, &options)?;
        print(&findings, &options)?;
        findings.is_clean()
    } else {
        measure(&options, cluster_url)?
    };
    Ok(if is_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn measure(options: &Options, cluster_url: Option<String>) -> Result<bool> {
    let table = match (options.host, options.urls.is_empty()) {
        (true, _) => HOST,
        (_, true) => NAMESPACE,
        (_, false) => HTTP,
    };
    let chosen = |workload: &'static Workload| {
        workload.places.iter().filter(|&&place| options.selects(workload, place)).map(|&place| workload.label(place))
    };
    let labels: Vec<_> = table.iter().flat_map(chosen).collect();
    ensure!(!labels.is_empty(), "no workload matches {:?}; --list shows them all", options.filters);
    if options.list {
        writeln!(std::io::stdout(), "{}", labels.join("\n"))?;
        return Ok(true);
    }
    let inputs = inputs(options)?;
    let mut report = match &options.urls[..] {
        [] => over_stdio(table, &inputs, options, cluster_url)?,
        [url] => over_http(url, &inputs, options)?,
        _ => anyhow::bail!("only --verify takes several --url; give a peer with --vs"),
    };
    report.finish();
    ensure!(!report.rows.is_empty(), "no server has the tools, or the --documents, that these workloads need");
    if let Some(corpus) = inputs.corpus.get() {
        let origin = if options.tree.is_some() { "a given" } else { "a generated" };
        let size = megabytes(corpus.bytes() as u64);
        report.conditions.push(format!("{origin} tree of {} files and {size}", corpus.files.len()));
    }
    if let Some(readable) = inputs.readable_documents.get() {
        report.conditions.push(format!("{} of {} files convertible", readable.len(), inputs.documents.len()));
    }
    print(&report, options)?;
    if let Some(path) = &options.plot {
        let svg = Plot::new(&report)?.to_string();
        std::fs::write(path, svg).with_context(|| format!("could not write {}", path.display()))?;
    }
    Ok(report.is_clean())
}

fn over_stdio(table: &[Workload], inputs: &Inputs, options: &Options, cluster_url: Option<String>) -> Result<Report> {
    let servers = probe(options, cluster_url)?;
    let mut conditions = conditions(options);
    conditions.push(format!("stdio on {:?}", options.stdio).to_lowercase());
    if !options.host {
        conditions.push(format!("{} processes sharing a store with {}% writes", options.processes, options.writes));
    }
    conditions.extend(options.rtt.map(|rtt| format!("{rtt:?} added to each round trip to PostgreSQL")));
    let mut report = Report::new(servers.iter().map(Server::describe).collect(), conditions);
    stage::run(table, &servers, inputs, options, &mut report)?;
    Ok(report)
}

fn over_http(url: &str, inputs: &Inputs, options: &Options) -> Result<Report> {
    let (active, idle) = (options.sessions.into(), options.idle_sessions.into());
    let mut fleets = vec![Fleet::open(&endpoint(url, options)?, active, idle)?];
    for peer in &options.peers {
        fleets.push(Fleet::open(&Endpoint::new(peer, None)?, active, 0)?);
    }
    let mut conditions = conditions(options);
    conditions.push(format!("HTTP with {active} active and {idle} idle sessions"));
    let mut report = Report::new(fleets.iter().map(|fleet| fleet.name().to_owned()).collect(), conditions);
    fleet::run(&mut fleets, inputs, options, &mut report)?;
    Ok(report)
}

/// The endpoint of a server under test, once it has been seen to answer.
fn endpoint(url: &str, options: &Options) -> Result<Endpoint> {
    let endpoint = Endpoint::new(url, options.token.as_deref())?;
    http::HttpClient::open(&endpoint).with_context(|| format!("could not open a session at {url}"))?;
    Ok(endpoint)
}

/// Starts the server under test and then each peer once, to learn their names and tools.
fn probe(options: &Options, cluster_url: Option<String>) -> Result<Vec<Server>> {
    let split = |command: &String| {
        shlex::split(command).filter(|words| !words.is_empty()).with_context(|| format!("{command:?} is not a command"))
    };
    let storage = |sqlite: bool| match &cluster_url {
        _ if options.host => Storage::Host,
        Some(url) if !sqlite => Storage::Postgres(url.clone()),
        _ => Storage::Sqlite,
    };
    let words = match &options.server {
        Some(command) => split(command)?,
        None => vec![std::env::current_exe()?.to_string_lossy().into_owned()],
    };
    let mut launches = vec![Launch { words, storage: storage(options.sqlite), channel: options.stdio }];
    for peer in &options.peers {
        launches.push(Launch { words: split(peer)?, storage: storage(false), channel: options.stdio });
    }
    launches.into_iter().map(Server::probe).collect()
}

fn inputs(options: &Options) -> Result<Inputs> {
    let given = options.tree.as_deref().map(|tree| Corpus::read(tree, options.scale)).transpose()?;
    Ok(Inputs {
        scale: options.scale,
        seed: options.seed,
        write_percent: options.writes,
        prose: Prose::new(options.seed),
        corpus: given.map_or_else(OnceLock::new, OnceLock::from),
        documents: options.documents.as_deref().map(files_in).transpose()?.unwrap_or_default(),
        readable_documents: OnceLock::new(),
    })
}

fn files_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(directory).with_context(|| format!("could not read {}", directory.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.is_file());
    paths.sort();
    Ok(paths)
}

fn conditions(options: &Options) -> Vec<String> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut conditions = vec![format!("cores: {cores}"), format!("rounds: {}", options.pace().rounds)];
    conditions.extend((options.scale != 1.0).then(|| format!("all sizes times {}", options.scale)));
    conditions.extend(cfg!(debug_assertions).then(|| "A DEBUG BUILD".into()));
    conditions
}

fn print(results: &(impl Display + Serialize), options: &Options) -> Result<()> {
    let text = if options.json { serde_json::to_string_pretty(results)? + "\n" } else { results.to_string() };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
