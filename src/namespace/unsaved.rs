//! The bytes of bodies that are not committed yet. They are held here, never by the cache alone.

use std::ops::Range;

use bytes::Bytes;
use imbl::OrdMap;

use super::change::{BodyId, Cargo, Chunk, Fork};

/// The cargo of uncommitted changes, by body. A clone shares its structure.
#[derive(Clone, Debug, Default)]
pub struct Unsaved {
    chunks: OrdMap<(BodyId, u64), Bytes>,
    forks: OrdMap<BodyId, Fork>,
}

/// A range of a body that the database has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Saved {
    pub body: BodyId,
    pub range: Range<u64>,
}

impl Unsaved {
    pub fn add_chunk(&mut self, chunk: &Chunk) {
        self.chunks.insert((chunk.body, chunk.start), chunk.bytes.clone());
    }

    pub fn add_fork(&mut self, fork: Fork) {
        self.forks.insert(fork.body, fork);
    }

    pub fn add(&mut self, cargo: &Cargo) {
        cargo.chunks.iter().for_each(|chunk| self.add_chunk(chunk));
        cargo.forks.iter().for_each(|fork| self.add_fork(*fork));
    }

    /// Lets go of cargo that is now committed.
    pub fn remove(&mut self, cargo: &Cargo) {
        cargo.chunks.iter().for_each(|chunk| drop(self.chunks.remove(&(chunk.body, chunk.start))));
        cargo.forks.iter().for_each(|fork| _ = self.forks.remove(&fork.body));
    }

    /// Splits a range of a body into its start, which the database has, and the pieces that are only here.
    pub fn split(&self, body: BodyId, range: Range<u64>) -> (Option<Saved>, Vec<Bytes>) {
        let (mut body, mut end, mut pieces) = (body, range.end, Vec::new());
        while end > range.start {
            if let Some(((_, start), bytes)) = self.chunks.get_prev(&(body, end - 1)).filter(|((of, _), _)| *of == body)
            {
                let from = range.start.max(*start);
                pieces.push(bytes.slice((from - start) as usize..(end - start) as usize));
                end = from;
            } else if let Some(fork) = self.forks.get(&body) {
                body = fork.from;
            } else {
                break;
            }
        }
        pieces.reverse();
        ((end > range.start).then_some(Saved { body, range: range.start..end }), pieces)
    }
}

/// Joins pieces, without copying a lone one.
pub fn join(mut pieces: Vec<Bytes>) -> Bytes {
    if pieces.len() == 1 { pieces.swap_remove(0) } else { pieces.concat().into() }
}
