//! A small MCP client on the standard input and output of the real binary.
//!
//! It shares no code with the server. Dropping it kills the process, and shows its log if the test is failing.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{Launch, PATIENCE, eventually};

pub type RequestId = u64;

/// One server process.
pub struct Client {
    process: Child,
    lines: Receiver<String>,
    /// Messages that arrived while another was awaited.
    unclaimed: VecDeque<Value>,
    last_id: RequestId,
    log: NamedTempFile,
    _launch: Launch,
}

/// The result of a tool call.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The text of the first block.
    pub text: String,
    pub is_error: bool,
    /// The whole `result` of the response.
    pub result: Value,
}

/// How a server ended.
#[derive(Debug)]
pub struct Exit {
    pub status: ExitStatus,
    pub stderr: String,
}

impl Client {
    pub(super) fn spawn(launch: Launch) -> Client {
        let log = NamedTempFile::new().unwrap();
        let mut command = launch.command();
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        // Reading all the time lets a test pipeline any amount. A line that a kill cut short is no message.
        std::thread::spawn(move || {
            let mut line = String::new();
            while output.read_line(&mut line).is_ok() && line.ends_with('\n') {
                let _ = sender.send(std::mem::take(&mut line));
            }
        });
        Client { process, lines, unclaimed: VecDeque::new(), last_id: 0, log, _launch: launch }
    }

    /// Shakes hands as a client without capabilities, and returns the server's result.
    pub fn initialize(&mut self) -> Value {
        self.initialize_as("2025-11-25", json!({}))
    }

    pub fn initialize_as(&mut self, version: &str, capabilities: Value) -> Value {
        let client = json!({"name": "suite", "version": "1"});
        let parameters = json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": client});
        let response = self.request("initialize", parameters);
        self.notify("notifications/initialized", json!({}));
        response.get("result").unwrap_or_else(|| panic!("{response}")).clone()
    }

    /// Calls a tool and waits for its result.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let id = self.send(tool, arguments);
        self.reply(id)
    }

    /// The JSON result of a call that must succeed.
    #[track_caller]
    pub fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        self.call(tool, arguments).json()
    }

    /// The text of a call that must fail with this code.
    #[track_caller]
    pub fn fails(&mut self, code: &str, tool: &str, arguments: Value) -> String {
        let reply = self.call(tool, arguments);
        assert_eq!(reply.code(), Some(code), "{tool}: {:.500}", reply.text);
        reply.text
    }

    /// Sends a tool call without waiting.
    pub fn send(&mut self, tool: &str, arguments: Value) -> RequestId {
        self.send_request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    #[track_caller]
    pub fn reply(&mut self, id: RequestId) -> Reply {
        self.try_reply(id).expect("the server ended without answering")
    }

    /// The result of a call, unless the server ended first.
    #[track_caller]
    pub fn try_reply(&mut self, id: RequestId) -> Option<Reply> {
        Some(Reply::of(self.try_response(id)?))
    }

    /// Sends all the calls before it waits for any.
    pub fn pipeline<'a>(&mut self, calls: impl IntoIterator<Item = (&'a str, Value)>) -> Vec<Reply> {
        let ids: Vec<_> = calls.into_iter().map(|(tool, arguments)| self.send(tool, arguments)).collect();
        ids.into_iter().map(|id| self.reply(id)).collect()
    }

    /// Sends any request, and returns the whole response.
    #[track_caller]
    pub fn request(&mut self, method: &str, parameters: Value) -> Value {
        let id = self.send_request(method, parameters);
        self.try_response(id).expect("the server ended without answering")
    }

    pub fn send_request(&mut self, method: &str, parameters: Value) -> RequestId {
        self.last_id += 1;
        // The id goes last, where the TypeScript clients put it.
        self.send_line(
            json!({"jsonrpc": "2.0", "method": method, "params": parameters, "id": self.last_id}).to_string(),
        );
        self.last_id
    }

    pub fn notify(&mut self, method: &str, parameters: Value) {
        self.send_line(json!({"jsonrpc": "2.0", "method": method, "params": parameters}).to_string());
    }

    /// Sends any bytes and a newline. That the server has ended shows when its answer is awaited.
    pub fn send_line(&mut self, line: impl AsRef<[u8]>) {
        let input = self.process.stdin.as_mut().expect("the input is still open");
        let _ = input.write_all(&[line.as_ref(), b"\n"].concat());
    }

    #[track_caller]
    pub fn try_response(&mut self, id: RequestId) -> Option<Value> {
        self.receive(|message| message["id"] == id && message.get("method").is_none())
    }

    /// The first unclaimed message that is `wanted`, unless the server ends first.
    #[track_caller]
    pub fn receive(&mut self, wanted: impl Fn(&Value) -> bool) -> Option<Value> {
        if let Some(position) = self.unclaimed.iter().position(&wanted) {
            return self.unclaimed.remove(position);
        }
        loop {
            let line = match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => line,
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => panic!("the server is silent"),
            };
            assert!(line.len() < 10 << 20, "a line of {} bytes makes common clients hang up", line.len());
            let message = serde_json::from_str(&line).unwrap_or_else(|cause| panic!("{cause} in {line:.500}"));
            if wanted(&message) {
                return Some(message);
            }
            self.unclaimed.push_back(message);
        }
    }

    /// The messages that have been passed over while waiting for others.
    pub fn unclaimed(&self) -> impl Iterator<Item = &Value> {
        self.unclaimed.iter()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    pub fn close_input(&mut self) {
        self.process.stdin = None;
    }

    /// Waits for the process to end, leaving its input as it is. What it wrote can still be received.
    pub fn wait(&mut self) -> Exit {
        let status = eventually("the server exits", || self.process.try_wait().unwrap());
        Exit { status, stderr: self.stderr() }
    }

    /// Ends the input, as a client that is done does, and expects a clean exit.
    #[track_caller]
    pub fn finish(mut self) {
        self.close_input();
        let status = self.wait().status;
        assert!(status.success(), "{status}");
    }

    /// All that the server has logged.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("--- log of server {} ---\n{}", self.process.id(), self.stderr());
        }
    }
}

impl Reply {
    /// The result in a whole response to `tools/call`.
    #[track_caller]
    pub fn of(mut response: Value) -> Reply {
        assert!(response.get("result").is_some(), "not a tool result: {response}");
        let result = response["result"].take();
        let text = result["content"][0]["text"].as_str().unwrap_or_default().to_owned();
        Reply { text, is_error: result["isError"] == true, result }
    }

    /// The code of an error, such as `ENOENT`.
    pub fn code(&self) -> Option<&str> {
        self.is_error.then(|| self.text.split(':').next().unwrap_or_default())
    }

    /// Whether the call was not applied because of the state of the database, and may succeed later.
    pub fn is_fault(&self) -> bool {
        matches!(self.code(), Some("EIO" | "ETIMEDOUT" | "EBUSY"))
    }

    /// The text of a call that must have succeeded.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert!(!self.is_error, "{:.500}", self.text);
        &self.text
    }

    /// The JSON of a call that must have succeeded.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.success()).unwrap_or_else(|cause| panic!("{cause} in {:.500}", self.text))
    }
}
