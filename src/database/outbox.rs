//! The changes of a namespace that are acknowledged but not committed.
//!
//! It outlives the namespace's actor, so a panic there loses nothing that a caller was promised.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use crate::namespace::change::{Change, Head};

/// How far the database may fall behind before writes wait for it.
const MAX_LAG: Duration = Duration::from_secs(1);
const MAX_LAG_BYTES: u64 = 16 << 20;

/// The end of a lease or a hold, counted from before it was asked for.
///
/// It has passed when either clock says so: the monotonic one may stop during suspend, and the other may be set back.
#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    monotonic: Instant,
    wall: SystemTime,
}

impl Expiry {
    pub fn after(duration: Duration) -> Self {
        Self { monotonic: Instant::now() + duration, wall: SystemTime::now() + duration }
    }

    pub fn remaining(self) -> Duration {
        let by_wall = self.wall.duration_since(SystemTime::now()).unwrap_or_default();
        self.monotonic.saturating_duration_since(Instant::now()).min(by_wall)
    }
}

#[derive(Debug, Default)]
pub struct Outbox(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    changes: VecDeque<(Instant, Arc<Change>)>,
    bytes: u64,
    /// Whether the last attempt to commit failed.
    failing: bool,
    /// Until when the namespace is reserved for this process's write-behind.
    held: Option<Expiry>,
}

impl Outbox {
    /// Whether the database is near enough for `change` to be acknowledged ahead of it.
    pub fn has_room_for(&self, change: &Change) -> bool {
        let state = self.0.lock();
        !state.failing
            && state.bytes + lag_bytes(change) <= MAX_LAG_BYTES
            && state.changes.front().is_none_or(|(since, _)| since.elapsed() < MAX_LAG)
    }

    /// Says whether it was empty.
    pub fn push(&self, change: Arc<Change>) -> bool {
        let mut state = self.0.lock();
        state.bytes += lag_bytes(&change);
        state.changes.push_back((Instant::now(), change));
        state.changes.len() == 1
    }

    pub fn len(&self) -> usize {
        self.0.lock().changes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the namespace stays reserved long enough for a change made now to reach the database.
    pub fn is_held(&self) -> bool {
        self.hold_remaining() > 2 * MAX_LAG
    }

    pub fn hold_remaining(&self) -> Duration {
        self.0.lock().held.map(Expiry::remaining).unwrap_or_default()
    }

    pub(super) fn set_held(&self, held: Option<Expiry>) {
        self.0.lock().held = held;
    }

    pub(super) fn is_failing(&self) -> bool {
        self.0.lock().failing
    }

    pub(super) fn set_failing(&self, failing: bool) {
        self.0.lock().failing = failing;
    }

    pub(super) fn changes(&self) -> Vec<Arc<Change>> {
        self.0.lock().changes.iter().map(|(_, change)| change.clone()).collect()
    }

    /// Drops the changes through the one that made `head`. Says whether it had that one.
    pub(super) fn remove_through(&self, head: Head) -> bool {
        let mut state = self.0.lock();
        let Some(last) = state.changes.iter().position(|(_, change)| change.head() == head) else { return false };
        state.bytes -= state.changes.drain(..=last).map(|(_, change)| lag_bytes(&change)).sum::<u64>();
        true
    }
}

/// What the database has to write for a change.
fn lag_bytes(change: &Change) -> u64 {
    change.weight_bytes() + change.cargo.fork_bytes()
}
