//! How to start the real binary: its arguments, and an environment that holds nothing of the user's.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;

use tempfile::TempDir;

use super::Client;

/// A command line that can be started many times. Its clones share one temporary home directory.
#[derive(Clone)]
pub struct Launch {
    arguments: Vec<OsString>,
    environment: BTreeMap<String, OsString>,
    home: Arc<TempDir>,
}

/// What a command left behind.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Launch {
    pub const BINARY: &str = env!("CARGO_BIN_EXE_mcp-vfs");

    /// The binary with no settings at all.
    pub fn new() -> Launch {
        let home = Arc::new(TempDir::new().unwrap());
        let environment = BTreeMap::from([("HOME".to_owned(), home.path().into())]);
        Launch { arguments: Vec::new(), environment, home }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Launch {
        self.arguments.push(argument.as_ref().to_owned());
        self
    }

    pub fn args(self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Launch {
        arguments.into_iter().fold(self, Launch::arg)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Launch {
        self.environment.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    pub fn without_env(mut self, name: &str) -> Launch {
        self.environment.remove(name);
        self
    }

    /// Serves a named session.
    pub fn session(self, id: &str) -> Launch {
        self.env("VFS_SESSION_ID", id)
    }

    /// Reads its settings from a file with this text.
    pub fn config(self, toml: &str) -> Launch {
        let (_, path) = tempfile::NamedTempFile::new_in(self.home()).unwrap().keep().unwrap();
        std::fs::write(&path, toml).unwrap();
        self.arg("--config").arg(path)
    }

    /// The home directory, which is also the working directory.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Starts a server on stdio and completes the handshake.
    pub fn start(&self) -> Client {
        let mut client = self.spawn();
        client.initialize();
        client
    }

    /// Starts a server on stdio and sends it nothing.
    pub fn spawn(&self) -> Client {
        Client::spawn(self.clone())
    }

    /// Runs to the end with these further arguments and no input.
    pub fn run(&self, arguments: &[&str]) -> Finished {
        Finished::of(self.command().args(arguments))
    }

    /// The command itself, for a test that wires it up in its own way. Keep `self` while it runs.
    pub fn command(&self) -> Command {
        let mut command = Command::new(Launch::BINARY);
        command.args(&self.arguments).env_clear().envs(&self.environment).current_dir(self.home());
        command
    }
}

impl Finished {
    /// Runs any command to the end, with no input.
    pub fn of(command: &mut Command) -> Finished {
        let output = command.stdin(Stdio::null()).output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Finished { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self.stdout
    }

    /// The standard error of a command that must have failed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(!self.status.success(), "succeeded\n{}\n{}", self.stdout, self.stderr);
        self.stderr
    }
}
