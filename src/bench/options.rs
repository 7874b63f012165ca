//! The command line of `mcp-vfs bench`.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use super::rounds::{Budget, Pace};
use super::stdio::Channel;
use super::verify::Fault;
use super::workloads::{Place, Workload};

const EXAMPLES: &str = "\
Examples:
  mcp-vfs bench read write
  DATABASE_URL=postgres://localhost/postgres mcp-vfs bench --vs 'node peer/index.js' --plot ratios.svg
  mcp-vfs bench --host --vs 'rust-mcp-filesystem --allow-write'
  mcp-vfs bench --url http://127.0.0.1:8080/mcp --sessions 256
  mcp-vfs bench --verify --operations 100000 --faults 20";

/// Measures an MCP server, checks every answer, and compares it with peers
#[derive(Clone, clap::Args)]
#[command(after_help = EXAMPLES)]
#[group(id = "bench")]
pub struct Options {
    /// Run only the workloads whose line in --list holds one of these
    #[arg(value_name = "FILTER", conflicts_with = "verify")]
    pub(super) filters: Vec<String>,
    /// List the workloads and run none
    #[arg(long, conflicts_with = "verify")]
    pub(super) list: bool,
    /// Print JSON, not a table
    #[arg(long)]
    pub(super) json: bool,
    /// Draw the ratios as a bar chart
    #[arg(long, value_name = "FILE.svg", conflicts_with = "verify")]
    pub(super) plot: Option<PathBuf>,

    /// The server to measure [default: this program]
    #[arg(long, value_name = "COMMAND", help_heading = "Servers", conflicts_with = "urls")]
    pub(super) server: Option<String>,
    /// A peer to compare it with: a command, or a URL with --url; may be repeated
    #[arg(long = "vs", value_name = "COMMAND", help_heading = "Servers", conflicts_with = "verify")]
    pub(super) peers: Vec<String>,
    /// Put the server on SQLite even when DATABASE_URL puts its peers on PostgreSQL
    #[arg(long, help_heading = "Servers", conflicts_with_all = ["urls", "host"])]
    pub(super) sqlite: bool,
    /// What a server gets as standard input and output
    #[arg(long, value_enum, help_heading = "Servers", default_value = if cfg!(unix) { "sockets" } else { "pipes" })]
    pub(super) stdio: Channel,
    /// Add this to each round trip to PostgreSQL, such as 2ms
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, help_heading = "Servers")]
    #[arg(conflicts_with_all = ["urls", "host"])]
    pub(super) rtt: Option<Duration>,

    /// Measure the host tools; each command gets a temporary directory as its last argument
    #[arg(long, help_heading = "Workloads", conflicts_with_all = ["urls", "verify"])]
    pub(super) host: bool,
    /// Search a copy of this source tree, not a generated one
    #[arg(long, value_name = "DIR", help_heading = "Workloads", conflicts_with_all = ["urls", "verify"])]
    pub(super) tree: Option<PathBuf>,
    /// Convert copies of the documents in this directory
    #[arg(long, value_name = "DIR", help_heading = "Workloads", requires = "host")]
    pub(super) documents: Option<PathBuf>,
    /// Multiply the sizes of files, directories, trees and stores
    #[arg(long, value_name = "N", default_value = "1", value_parser = scale, help_heading = "Workloads")]
    pub(super) scale: f64,
    /// How many processes share a store
    #[arg(long, value_name = "N", default_value = "8", value_parser = value_parser!(u16).range(1..=256))]
    #[arg(help_heading = "Workloads")]
    pub(super) processes: u16,
    /// The share of their calls that write
    #[arg(long, value_name = "PERCENT", default_value = "20", value_parser = value_parser!(u8).range(..=100))]
    #[arg(help_heading = "Workloads")]
    pub(super) writes: u8,
    /// Fixes the generated text, the choice of calls and the faults
    #[arg(long, value_name = "N", default_value = "1", help_heading = "Workloads")]
    pub(super) seed: u64,

    /// How many turns each server has at each workload, after its warm-up
    #[arg(long, value_name = "N", default_value = "5", value_parser = value_parser!(u32).range(1..))]
    #[arg(help_heading = "Rounds")]
    rounds: u32,
    /// A round ends after this long...
    #[arg(long, value_name = "TIME", default_value = "200ms", value_parser = round_time, help_heading = "Rounds")]
    pub(super) round_time: Duration,
    /// ...or after this many calls
    #[arg(long, value_name = "N", default_value = "400", value_parser = value_parser!(u32).range(1..=100_000))]
    #[arg(help_heading = "Rounds")]
    round_calls: u32,

    /// Measure a running server over Streamable HTTP; with --verify, repeat it for each replica
    #[arg(long = "url", value_name = "URL", help_heading = "HTTP")]
    pub(super) urls: Vec<String>,
    /// The bearer token for --url; a peer is never sent it
    #[arg(long, env = "VFS_HTTP_TOKEN", hide_env_values = true, help_heading = "HTTP")]
    pub(super) token: Option<String>,
    /// How many sessions make calls at once
    #[arg(long, value_name = "N", default_value = "256", value_parser = value_parser!(u16).range(1..))]
    #[arg(help_heading = "HTTP")]
    pub(super) sessions: u16,
    /// How many more are opened on the server first, given a file and left idle
    #[arg(long, value_name = "N", default_value = "0", help_heading = "HTTP")]
    pub(super) idle_sessions: u16,

    /// Record the calls of several processes on one store, and check that the history is linearizable
    #[arg(long, help_heading = "Verifying")]
    pub(super) verify: bool,
    /// Make at least this many calls
    #[arg(long, value_name = "N", default_value = "20000", help_heading = "Verifying", requires = "verify")]
    pub(super) operations: u64,
    /// Inject this many faults
    #[arg(long, value_name = "N", default_value = "0", help_heading = "Verifying", requires = "verify")]
    pub(super) faults: u32,
    /// Of these kinds [default: all that are possible]
    #[arg(long, value_name = "KIND,...", value_enum, value_delimiter = ',', help_heading = "Verifying")]
    #[arg(requires = "faults")]
    pub(super) fault_kinds: Vec<Fault>,
    /// A shell command that crashes the database, or a replica, and returns once it is back
    #[arg(long, value_name = "COMMAND", help_heading = "Verifying", requires = "faults")]
    pub(super) crash_command: Option<String>,
}

impl Options {
    pub(super) fn selects(&self, workload: &Workload, place: Place) -> bool {
        let is_named = |filter: &String| workload.label(place).to_lowercase().contains(&filter.to_lowercase());
        workload.places.contains(&place) && (self.filters.is_empty() || self.filters.iter().any(is_named))
    }

    pub(super) fn pace(&self) -> Pace {
        Pace {
            rounds: self.rounds,
            budget: Budget { time: self.round_time, calls: self.round_calls as usize },
            warm_up: true,
        }
    }
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (0.001..=100.0).contains(scale)).ok_or("give a number from 0.001 to 100")
}

fn round_time(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok();
    time.filter(|time| time.as_secs() < 3600).ok_or("give a time below an hour, such as 200ms or 2s")
}
