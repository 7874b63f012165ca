//! A server's process: signals to it, what the system says of it, and its end.
//!
//! No process outlives its owner, and none keeps the harness waiting for ever.

use std::process::Child;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::interrupt;

/// How long a server may take over one answer before it is killed.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// How long a server has to exit by itself, as with the TypeScript clients.
const GRACE: Duration = Duration::from_secs(4);

pub struct Process {
    /// The lock also keeps the process from being reaped, and its id reused, while a signal is sent.
    child: Mutex<Child>,
    id: u32,
    awaited_since: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy)]
pub enum Signal {
    Terminate,
    Stop,
    Continue,
}

impl Process {
    /// Takes charge of a child. A blocking read has no deadline, so a thread ends it by killing the child.
    pub fn watch(child: Child) -> Arc<Self> {
        let process = Arc::new(Self { id: child.id(), child: Mutex::new(child), awaited_since: Mutex::new(None) });
        let watched = Arc::downgrade(&process);
        thread::spawn(move || {
            while let Some(process) = watched.upgrade() {
                if process.is_overdue() || interrupt::check().is_err() {
                    process.kill();
                }
                drop(process);
                thread::sleep(Duration::from_millis(500));
            }
        });
        process
    }

    /// Says since when the harness has been waiting for this process, if it is.
    pub fn set_awaited(&self, since: Option<Instant>) {
        *self.awaited_since.lock() = since;
    }

    pub fn is_overdue(&self) -> bool {
        self.awaited_since.lock().is_some_and(|since| since.elapsed() > PATIENCE)
    }

    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill().and_then(|()| child.wait());
    }

    /// Asks the process to exit, and kills it if it does not.
    pub fn end(&self) {
        let deadline = Instant::now() + GRACE;
        if self.signal(Signal::Terminate).is_ok() {
            while matches!(self.child.lock().try_wait(), Ok(None)) && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(1));
            }
        }
        self.kill();
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: Signal) -> Result<()> {
        use rustix::process as system;
        let signal = match signal {
            Signal::Terminate => system::Signal::TERM,
            Signal::Stop => system::Signal::STOP,
            Signal::Continue => system::Signal::CONT,
        };
        let mut child = self.child.lock();
        if child.try_wait()?.is_none() {
            system::kill_process(system::Pid::from_child(&child), signal)?;
        }
        Ok(())
    }

    #[cfg(not(unix))]
    pub fn signal(&self, _: Signal) -> Result<()> {
        anyhow::bail!("this system has no signals")
    }

    /// The most resident memory that it has had.
    pub fn peak_memory_bytes(&self) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id))
            .context("memory is read from /proc, which only Linux has")?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the server has exited")?;
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    }

    /// The processor time that it has used, in clock ticks, where the system tells.
    pub fn cpu_ticks(&self) -> Option<u64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.id)).ok()?;
        // After the command's name, which may hold spaces, `utime` and `stime` are fields 12 and 13.
        stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2).map(|ticks| ticks.parse::<u64>().ok()).sum()
    }
}
