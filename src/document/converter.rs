//! The server's side of conversion: a pool of worker processes.
//!
//! There is at most one worker for each core. A worker belongs to one conversion at a time and is killed when
//! dropped, so a timeout, a cancelled call and an idle spell all end it in the same way.

use std::io;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::worker::{self, Header};
use super::{Fault, Format};
use crate::error::{Error, Result};

/// How long a worker waits for another document.
const IDLE_LIFETIME: Duration = Duration::from_secs(30);
/// After a conversion this long, a new process costs nothing by comparison, and the old one's heap is given back.
const RETIRE_AFTER: Duration = Duration::from_secs(1);

/// What one document may cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub max_document_bytes: u64,
    /// Of the worker process. The Markdown, which the server has to hold, may be an eighth of this.
    pub max_memory_bytes: u64,
    /// Counted from when a worker is free.
    pub timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_document_bytes: 100 << 20, max_memory_bytes: 2 << 30, timeout: Duration::from_secs(60) }
    }
}

/// Converts documents to Markdown in worker processes. Clones share the workers.
#[derive(Clone)]
pub struct Converter(Arc<Pool>);

struct Pool {
    limits: Limits,
    /// The running program, if `None`.
    program: Option<PathBuf>,
    cores: Semaphore,
    /// The one used last is on top, so that workers which a burst started run out their time.
    idle: Mutex<Vec<IdleWorker>>,
}

struct IdleWorker {
    worker: Worker,
    until: Instant,
    _expiry: AbortOnDropHandle<()>,
}

impl Converter {
    /// Starts nothing. Workers are this same program, run as `convert-worker`.
    pub fn new(limits: Limits) -> Self {
        Self::with(limits, None)
    }

    /// As [`Converter::new`], for a caller that is not itself the `mcp-vfs` binary.
    pub fn with_program(limits: Limits, program: impl Into<PathBuf>) -> Self {
        Self::with(limits, Some(program.into()))
    }

    fn with(limits: Limits, program: Option<PathBuf>) -> Self {
        let cores = Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get));
        Self(Arc::new(Pool { limits, program, cores, idle: Mutex::default() }))
    }

    /// The limits, for a caller that would refuse a file before loading it.
    pub fn limits(&self) -> Limits {
        self.0.limits
    }

    /// The document as Markdown. Dropping the future stops the work.
    pub async fn convert(&self, format: Format, bytes: Bytes) -> Result<String> {
        let limits = self.0.limits;
        if bytes.len() as u64 > limits.max_document_bytes {
            let cause = format!("{} bytes, where the limit is {}", bytes.len(), limits.max_document_bytes);
            return Err(Fault::TooLarge(cause).into_error(format));
        }
        let _core = self.0.cores.acquire().await.map_err(|closed| Error::Io(closed.to_string()))?;
        let mut worker = self.take_worker()?;
        let started = Instant::now();
        let Ok(outcome) = tokio::time::timeout(limits.timeout, worker.convert(format, &bytes, limits)).await else {
            return Err(Error::TimedOut(format!(
                "the {} document did not convert within {}; it is damaged, or needs splitting into smaller ones",
                format.name(),
                humantime::format_duration(limits.timeout)
            )));
        };
        if outcome.is_ok() && started.elapsed() < RETIRE_AFTER {
            self.keep(worker);
        }
        outcome
    }

    fn take_worker(&self) -> Result<Worker> {
        while let Some(IdleWorker { mut worker, .. }) = self.0.idle.lock().pop() {
            if matches!(worker.process.try_wait(), Ok(None)) {
                return Ok(worker);
            }
        }
        Worker::start(&self.0)
            .map_err(|cause| Error::Io(format!("cannot start a process to convert the document ({cause}); try again")))
    }

    fn keep(&self, worker: Worker) {
        let until = Instant::now() + IDLE_LIFETIME;
        let pool = Arc::downgrade(&self.0);
        let expiry = tokio::spawn(async move {
            tokio::time::sleep_until(until).await;
            if let Some(pool) = pool.upgrade() {
                pool.idle.lock().retain(|idle| idle.until > until);
            }
        });
        self.0.idle.lock().push(IdleWorker { worker, until, _expiry: AbortOnDropHandle::new(expiry) });
    }
}

struct Worker {
    process: Child,
    requests: ChildStdin,
    replies: ChildStdout,
    last_words: ChildStderr,
}

impl Worker {
    fn start(pool: &Pool) -> io::Result<Self> {
        let mut command = match &pool.program {
            Some(program) => Command::new(program),
            None => this_program()?,
        };
        let mut process = command
            .arg("convert-worker")
            .env(worker::MEMORY_VARIABLE, pool.limits.max_memory_bytes.to_string())
            // The limit counts what is reserved, and mimalloc would reserve 1 GiB before `main`.
            .env("MIMALLOC_ARENA_RESERVE", "32MiB")
            .env("RUST_BACKTRACE", "0")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        match (process.stdin.take(), process.stdout.take(), process.stderr.take()) {
            (Some(requests), Some(replies), Some(last_words)) => Ok(Self { process, requests, replies, last_words }),
            _ => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }

    async fn convert(&mut self, format: Format, bytes: &[u8], limits: Limits) -> Result<String> {
        match self.exchange(format, bytes, limits.max_memory_bytes / 8).await {
            Ok(outcome) => outcome.map_err(|fault| fault.into_error(format)),
            Err(_) => Err(self.cause_of_death(format, limits).await),
        }
    }

    async fn exchange(
        &mut self,
        format: Format,
        bytes: &[u8],
        max_markdown_bytes: u64,
    ) -> io::Result<Result<String, Fault>> {
        self.requests.write_all(&Header { tag: format as u8, length: bytes.len() as u64 }.to_bytes()).await?;
        self.requests.write_all(bytes).await?;
        self.requests.flush().await?;

        let mut header = [0; Header::BYTES];
        self.replies.read_exact(&mut header).await?;
        let Header { tag, length } = Header::from_bytes(header);
        if length > max_markdown_bytes {
            return Ok(Err(Fault::TooLarge(format!("its Markdown is over {}", ByteSize(max_markdown_bytes)))));
        }
        let mut text = vec![0; length as usize];
        self.replies.read_exact(&mut text).await?;
        Ok(worker::decode_reply(tag, String::from_utf8(text).map_err(io::Error::other)?))
    }

    /// Exhausted memory and an overflowed stack both abort; only the runtime's message tells them apart.
    async fn cause_of_death(&mut self, format: Format, limits: Limits) -> Error {
        let mut said = Vec::new();
        let _ = (&mut self.last_words).take(4096).read_to_end(&mut said).await;
        let said = String::from_utf8_lossy(&said);
        let fault = if said.contains("memory allocation") || said.contains(worker::OUT_OF_MEMORY) {
            Fault::TooLarge(format!("it needs more than {} of memory", ByteSize(limits.max_memory_bytes)))
        } else if said.contains("overflowed its stack") {
            Fault::damaged("it is nested too deeply")
        } else if let Some((_, panic)) = said.split_once("panicked at") {
            Fault::Damaged(format!("its reader failed: {}", panic.lines().nth(1).unwrap_or_default()))
        } else {
            let status = self.process.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
            return Error::Io(format!("the process that converts the document ended early ({status}); try again"));
        };
        fault.into_error(format)
    }
}

/// The link stays good when an upgrade replaces the binary under a running server; the path behind it does not.
#[cfg(target_os = "linux")]
fn this_program() -> io::Result<Command> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(env!("CARGO_PKG_NAME"));
    Ok(command)
}

#[cfg(not(target_os = "linux"))]
fn this_program() -> io::Result<Command> {
    std::env::current_exe().map(Command::new)
}
