//! What the clients saw, and whether one filesystem could have shown it.
//!
//! Every call stays within one pair of files, and linearizability is local: the whole history has it if each pair's has.
//! Every write carries a token that no other has, so a read tells exactly which writes it saw.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};
use rayon::prelude::*;
use serde::Serialize;

/// A pair that takes longer than this is reported as undecided, which fails the run.
const MAX_CHECK_TIME: Duration = Duration::from_secs(60);
/// Every token ends in this.
pub const TOKEN_END: char = ';';

/// Which file of a pair: 0 or 1.
pub type Slot = usize;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Read(Slot),
    Write(Slot, Arc<str>),
    Append(Slot, Arc<str>),
    Remove(Slot),
    /// To the other file of the pair.
    Move(Slot),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    Done,
    Content(Arc<str>),
    /// `ENOENT`.
    Missing,
    /// `EEXIST`.
    Occupied,
    /// Any other error, which promises that the call was not applied.
    Refused,
    /// `EUNKNOWN`, or no answer: the call may take effect at any later time, or never.
    Unknown,
}

/// One call. Times are nanoseconds on the harness's one clock.
#[derive(Clone, Debug)]
pub struct Event {
    pub client: u32,
    pub pair: u64,
    pub action: Action,
    pub seen: Seen,
    pub sent: i64,
    pub answered: i64,
}

#[derive(Debug, Default, Serialize)]
pub struct Verdict {
    pub operations: usize,
    pub acknowledged_writes: usize,
    pub refused: usize,
    pub unknown: usize,
    pub pairs: usize,
    /// The pairs whose history no order explains.
    pub not_linearizable: Vec<u64>,
    pub undecided: Vec<u64>,
    /// Acknowledged appends that the last read of an append-only file lacks.
    pub lost: usize,
    /// Appends that it holds more than once.
    pub doubled: usize,
    /// Refused appends that it holds.
    pub applied_though_refused: usize,
}

impl Verdict {
    /// Judges a history that ends with a read of every file.
    pub fn of(events: &[Event]) -> Self {
        let mut pairs: BTreeMap<u64, Vec<&Event>> = BTreeMap::new();
        for event in events {
            pairs.entry(event.pair).or_default().push(event);
        }
        let count = |seen: Seen| events.iter().filter(|event| event.seen == seen).count();
        let results: Vec<_> = pairs.par_iter().map(|(&pair, events)| (pair, check(events))).collect();
        let with = |wanted: CheckResult| {
            results.iter().filter(|(_, result)| *result == wanted).map(|(pair, _)| *pair).collect()
        };
        let mut verdict = Self {
            operations: events.len(),
            acknowledged_writes: count(Seen::Done),
            refused: count(Seen::Refused),
            unknown: count(Seen::Unknown),
            pairs: pairs.len(),
            not_linearizable: with(CheckResult::Illegal),
            undecided: with(CheckResult::Unknown),
            ..Self::default()
        };
        pairs.values().for_each(|events| verdict.audit(events));
        verdict
    }

    pub fn is_clean(&self) -> bool {
        self.not_linearizable.is_empty()
            && self.undecided.is_empty()
            && self.lost + self.doubled + self.applied_though_refused == 0
    }

    /// In a pair that is only appended to, nothing can cover up a lost write: counts the tokens that it ends with.
    fn audit(&mut self, events: &[&Event]) {
        if events.iter().any(|event| !matches!(event.action, Action::Read(_) | Action::Append(0, _))) {
            return;
        }
        let reads = events.iter().filter(|event| event.action == Action::Read(0));
        let mut copies: HashMap<&str, usize> = HashMap::new();
        if let Some(Seen::Content(last)) = reads.max_by_key(|event| event.sent).map(|event| &event.seen) {
            last.split_inclusive(TOKEN_END).for_each(|token| *copies.entry(token).or_default() += 1);
        }
        for event in events {
            let Action::Append(_, token) = &event.action else { continue };
            match (&event.seen, copies.get(&**token)) {
                (Seen::Done, None) => self.lost += 1,
                (_, Some(2..)) => self.doubled += 1,
                (Seen::Refused, Some(_)) => self.applied_though_refused += 1,
                _ => {}
            }
        }
    }
}

fn check(events: &[&Event]) -> CheckResult {
    let mut contents = Contents::default();
    for event in events {
        if let Seen::Content(text) = &event.seen {
            contents.add(text);
        }
    }
    // A refused call is left out, so that any trace of it is a violation. A read without an answer says nothing.
    let matters = |event: &&&Event| {
        !matches!((&event.action, &event.seen), (_, Seen::Refused) | (Action::Read(_), Seen::Unknown))
    };
    let operation = |event: &&Event| Operation::<Pair> {
        client_id: Some(event.client),
        call_time: event.sent,
        // Taking effect after everything else is the same as never taking effect.
        return_time: if event.seen == Seen::Unknown { i64::MAX } else { event.answered },
        op: contents.step(event),
        metadata: None,
    };
    check_operations_timeout(&events.iter().filter(matters).map(operation).collect::<Vec<_>>(), MAX_CHECK_TIME)
}

/// A file's content, as a number. Only what some read saw, or saw the start of, needs a number of its own.
type ContentId = usize;
const EMPTY: ContentId = 0;
/// All other contents. No answer tells them apart, which spares the checker from trying their writes in every order.
const UNSEEN: ContentId = usize::MAX;

/// The contents that a pair's reads saw, and how each grew from a shorter one.
#[derive(Default)]
struct Contents<'a> {
    whole: HashMap<&'a str, ContentId>,
    grown: HashMap<(ContentId, &'a str), ContentId>,
    /// For each token, the content before and after it. One that was seen in two places keeps the first, and so the
    /// read that saw the second cannot be explained.
    steps: HashMap<&'a str, (ContentId, ContentId)>,
}

impl<'a> Contents<'a> {
    fn add(&mut self, text: &'a str) {
        self.whole.entry(text).or_insert_with(|| {
            text.split_inclusive(TOKEN_END).fold(EMPTY, |before, token| {
                let unused = self.grown.len() + 1;
                let after = *self.grown.entry((before, token)).or_insert(unused);
                self.steps.entry(token).or_insert((before, after));
                after
            })
        });
    }

    fn step(&self, event: &Event) -> Step {
        let growth = match (&event.action, &event.seen) {
            (Action::Write(_, token) | Action::Append(_, token), _) => self.steps.get(&**token).copied(),
            (_, Seen::Content(text)) => self.whole.get(&**text).map(|&content| (content, content)),
            _ => None,
        };
        Step { action: event.action.clone(), seen: event.seen.clone(), growth }
    }
}

#[derive(Clone, Debug)]
struct Step {
    action: Action,
    seen: Seen,
    /// The file's content before and after, where reads show it.
    growth: Option<(ContentId, ContentId)>,
}

/// Two files, used by one caller at a time.
#[derive(Clone)]
struct Pair;

impl Model for Pair {
    type State = [Option<ContentId>; 2];
    type Op = Step;
    type Metadata = ();

    fn init() -> Self::State {
        [None, None]
    }

    fn step(files: &Self::State, Step { action, seen, growth }: &Step) -> (bool, Self::State) {
        let mut files = *files;
        let right = match *action {
            Action::Read(slot) if files[slot].is_none() => Seen::Missing,
            Action::Read(slot) => return (files[slot] == growth.map(|(content, _)| content), files),
            Action::Write(slot, _) | Action::Append(slot, _) => {
                let base = files[slot].filter(|_| matches!(action, Action::Append(..))).unwrap_or(EMPTY);
                if growth.is_some_and(|(before, _)| before != base) {
                    return (false, files);
                }
                files[slot] = Some(growth.map_or(UNSEEN, |(_, after)| after));
                Seen::Done
            }
            Action::Remove(slot) => files[slot].take().map_or(Seen::Missing, |_| Seen::Done),
            Action::Move(slot) if files[slot].is_none() => Seen::Missing,
            Action::Move(slot) if files[1 - slot].is_some() => Seen::Occupied,
            Action::Move(_) => {
                files.swap(0, 1);
                Seen::Done
            }
        };
        (*seen == Seen::Unknown || *seen == right, files)
    }
}

#[cfg(test)]
mod tests {
    use super::Action::{Append, Move, Read, Remove, Write};
    use super::Seen::{Done, Missing, Occupied, Refused, Unknown};
    use super::*;

    fn content(text: &str) -> Seen {
        Seen::Content(text.into())
    }

    fn judge(calls: impl IntoIterator<Item = (std::ops::Range<i64>, Action, Seen)>) -> Verdict {
        let event = |(time, action, seen): (std::ops::Range<i64>, _, _)| Event {
            client: 0,
            pair: 7,
            action,
            seen,
            sent: time.start,
            answered: time.end,
        };
        Verdict::of(&calls.into_iter().map(event).collect::<Vec<_>>())
    }

    /// Calls of which each is answered before the next is sent.
    fn in_turn<const N: usize>(calls: [(Action, Seen); N]) -> Verdict {
        judge((0..).zip(calls).map(|(n, (action, seen))| (10 * n..10 * n + 5, action, seen)))
    }

    #[test]
    fn a_right_history_passes() {
        let verdict = in_turn([
            (Move(0), Missing),
            (Write(0, "a;".into()), Done),
            (Append(0, "b;".into()), Done),
            (Move(0), Done),
            (Append(0, "c;".into()), Done),
            (Move(1), Occupied),
            (Remove(0), Done),
            (Read(0), Missing),
            (Read(1), content("a;b;")),
        ]);
        assert!(verdict.is_clean(), "{verdict:?}");
    }

    #[test]
    fn a_planted_stale_read_is_caught() {
        let read_at = |time| {
            judge([
                (0..1, Write(0, "a;".into()), Done),
                (2..5, Write(0, "b;".into()), Done),
                (time, Read(0), content("a;")),
            ])
        };
        assert!(read_at(4..7).is_clean());
        assert_eq!(read_at(6..7).not_linearizable, [7]);
    }

    #[test]
    fn a_planted_double_append_is_caught() {
        for seen in [Done, Unknown] {
            let verdict = in_turn([(Append(0, "a;".into()), seen), (Read(0), content("a;a;"))]);
            assert_eq!((verdict.doubled, verdict.not_linearizable), (1, vec![7]));
        }
    }

    #[test]
    fn a_planted_lost_write_is_caught() {
        let verdict =
            in_turn([(Append(0, "a;".into()), Done), (Append(0, "b;".into()), Done), (Read(0), content("b;"))]);
        assert_eq!((verdict.lost, verdict.not_linearizable), (1, vec![7]));
    }

    #[test]
    fn a_refused_write_must_leave_no_trace() {
        assert!(in_turn([(Append(0, "a;".into()), Refused), (Read(0), Missing)]).is_clean());
        let verdict = in_turn([(Append(0, "a;".into()), Refused), (Read(0), content("a;"))]);
        assert_eq!((verdict.applied_though_refused, verdict.not_linearizable), (1, vec![7]));
    }

    #[test]
    fn an_unknown_write_may_land_late_or_never_but_not_come_and_go() {
        let reads = |first, second| in_turn([(Write(0, "a;".into()), Unknown), (Read(0), first), (Read(0), second)]);
        assert!(reads(Missing, Missing).is_clean());
        assert!(reads(Missing, content("a;")).is_clean());
        assert!(!reads(content("a;"), Missing).is_clean());
    }

    #[test]
    fn two_moves_cannot_both_win() {
        let race =
            |second| judge([(0..1, Write(0, "a;".into()), Done), (2..5, Move(0), Done), (3..6, Move(0), second)]);
        assert!(race(Missing).is_clean());
        assert!(!race(Done).is_clean());
    }
}
