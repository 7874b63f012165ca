//! The worker process, and the frames that it exchanges with the server.
//!
//! A frame is a [`Header`] and that many bytes: a document on standard input, its Markdown or the cause of a fault
//! on standard output. The process ends when its input does, also in the middle of a conversion, so it never
//! outlives the server.

use std::io::{self, Read, Write};
use std::num::NonZero;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

use super::{Fault, Format, to_markdown};

/// Carries the memory limit, in bytes, from the server to its worker.
pub(super) const MEMORY_VARIABLE: &str = "VFS_WORKER_MEMORY_BYTES";
/// How `io::Error` words a buffer that could not grow.
pub(super) const OUT_OF_MEMORY: &str = "out of memory";

const STACK_BYTES: usize = 8 << 20;
/// Threads for the pages of one PDF. Each has its own heap, and other workers want the other cores.
const MAX_PAGE_THREADS: usize = 4;

const MARKDOWN: u8 = 0;
const PASSWORD: u8 = 1;
const DAMAGED: u8 = 2;
const TOO_LARGE: u8 = 3;

/// Serves conversions until standard input ends. Call it before any other thread exists.
pub fn run_worker() -> ExitCode {
    match serve() {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
            eprintln!("convert-worker: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn serve() -> io::Result<()> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_PAGE_THREADS);
    rayon::ThreadPoolBuilder::new().num_threads(threads).build_global().map_err(io::Error::other)?;

    // This thread only reads, so that it sees the server go while the other is stuck in a document.
    let (documents, queue) = mpsc::sync_channel::<(Format, Vec<u8>)>(0);
    thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let _ = std::panic::catch_unwind(move || {
            queue.into_iter().try_for_each(|(format, bytes)| reply(to_markdown(format, &bytes)))
        });
        std::process::exit(1);
    })?;
    #[cfg(unix)]
    limit_memory()?;

    let mut input = io::stdin().lock();
    loop {
        let mut header = [0; Header::BYTES];
        input.read_exact(&mut header)?;
        let Header { tag, length } = Header::from_bytes(header);
        let format = *Format::ALL.get(usize::from(tag)).ok_or(io::ErrorKind::InvalidData)?;
        let mut bytes = vec![0; length as usize];
        input.read_exact(&mut bytes)?;
        documents.send((format, bytes)).map_err(|_| io::ErrorKind::BrokenPipe)?;
    }
}

/// Limits writable memory rather than address space, of which allocators reserve much that they never use.
#[cfg(unix)]
fn limit_memory() -> io::Result<()> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    // Aborting is how a worker refuses a document: no reason to put that document on disk.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let Some(wanted) = std::env::var(MEMORY_VARIABLE).ok().and_then(|bytes| bytes.parse::<u64>().ok()) else {
        return Ok(());
    };
    let bytes = Some(wanted.min(getrlimit(Resource::Data).current.unwrap_or(u64::MAX)));
    let limited = setrlimit(Resource::Data, Rlimit { current: bytes, maximum: bytes });
    // macOS refuses a limit below what the process has mapped, which is gigabytes from the start.
    if cfg!(target_os = "macos") { Ok(()) } else { Ok(limited?) }
}

fn reply(outcome: Result<String, Fault>) -> io::Result<()> {
    let (tag, text) = match outcome {
        Ok(markdown) => (MARKDOWN, markdown),
        Err(Fault::Password) => (PASSWORD, String::new()),
        // Readers report a buffer that could not grow as they do any other failed read.
        Err(Fault::Damaged(cause)) if cause.ends_with(OUT_OF_MEMORY) => (TOO_LARGE, cause),
        Err(Fault::Damaged(cause)) => (DAMAGED, cause),
        Err(Fault::TooLarge(cause)) => (TOO_LARGE, cause),
    };
    let mut output = io::stdout().lock();
    output.write_all(&Header { tag, length: text.len() as u64 }.to_bytes())?;
    output.write_all(text.as_bytes())?;
    output.flush()
}

pub(super) fn decode_reply(tag: u8, text: String) -> Result<String, Fault> {
    match tag {
        MARKDOWN => Ok(text),
        PASSWORD => Err(Fault::Password),
        TOO_LARGE => Err(Fault::TooLarge(text)),
        _ => Err(Fault::Damaged(text)),
    }
}

/// What precedes the bytes of a frame. The tag is a request's [`Format`], or says what a reply holds.
pub(super) struct Header {
    pub tag: u8,
    pub length: u64,
}

impl Header {
    pub const BYTES: usize = 9;

    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [self.tag; Self::BYTES];
        bytes[1..].copy_from_slice(&self.length.to_le_bytes());
        bytes
    }

    pub fn from_bytes([tag, length @ ..]: [u8; Self::BYTES]) -> Self {
        Self { tag, length: u64::from_le_bytes(length) }
    }
}
