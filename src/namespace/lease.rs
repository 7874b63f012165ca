//! When to ask for a read lease, and whether one holds.

use std::time::{Duration, Instant};

use crate::database::outbox::Expiry;
use crate::database::persistence::LEASE;

/// A namespace is hot after so many checks in a row, each within a lease's time of the one before.
const HOT_CHECKS: u32 = 3;
/// No lease is asked for so soon after another process wrote, since it would make that one's next write wait.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Lease {
    expiry: Option<Expiry>,
    checks: u32,
    last_check: Option<Instant>,
    last_foreign_change: Option<Instant>,
}

impl Lease {
    /// Whether no other process can have committed since the tree was last caught up.
    pub fn holds(&self) -> bool {
        self.expiry.is_some_and(|expiry| !expiry.remaining().is_zero())
    }

    /// Whether a read under the lease should have it renewed.
    pub fn is_waning(&self) -> bool {
        self.checks > 0 && self.expiry.is_some_and(|expiry| expiry.remaining() < LEASE / 3)
    }

    /// Notes a check that reads need, and says whether it should ask for a lease.
    pub fn check(&mut self) -> bool {
        let recent = self.last_check.replace(Instant::now()).is_some_and(|last| last.elapsed() < LEASE);
        self.checks = if recent { self.checks.saturating_add(1) } else { 1 };
        (self.holds() || self.checks >= HOT_CHECKS)
            && self.last_foreign_change.is_none_or(|last| last.elapsed() > QUIET)
    }

    /// Notes the answer to a check that asked. A lease that is not renewed runs out without being asked for again.
    pub fn answered(&mut self, granted: Option<Expiry>) {
        match granted {
            Some(expiry) => self.expiry = Some(expiry),
            None => self.checks = 0,
        }
    }

    pub fn saw_foreign_change(&mut self) {
        self.last_foreign_change = Some(Instant::now());
    }

    pub fn give_up(&mut self) {
        self.expiry = None;
    }
}
