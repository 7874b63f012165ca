//! Takes turns among servers, and gathers their samples.
//!
//! Every server is warmed up before any is measured, and the order is reversed each round, so that a drift of the
//! machine falls on all alike. A server that fails is left out of the rest, and none of its samples count.

use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;

use super::report::{Figures, Metric, Outcome};

/// A warm-up may be this many times as long as a round: a JIT compiler needs some thousand calls.
const WARM_UP: u32 = 8;

/// One workload on one server.
pub trait Trial {
    fn round(&mut self, budget: Budget, samples: &mut Samples) -> Result<()>;

    /// Checks that the calls had their effect.
    fn finish(&mut self) -> Result<()>;
}

/// A round ends at whichever limit comes first, but not before one call.
#[derive(Clone, Copy)]
pub struct Budget {
    pub time: Duration,
    pub calls: usize,
}

#[derive(Clone, Copy)]
pub struct Pace {
    pub rounds: u32,
    pub budget: Budget,
    pub warm_up: bool,
}

/// Measures each server that has a trial. An error in place of a trial is that server's failure.
pub fn compare(mut trials: Vec<Option<Result<impl Trial>>>, pace: Pace, metric: Metric) -> Vec<Outcome> {
    let warm_up = Budget { time: pace.budget.time * WARM_UP, calls: pace.budget.calls * WARM_UP as usize };
    let mut samples: Vec<_> = trials.iter().map(|_| Samples::default()).collect();
    if pace.warm_up {
        trials.iter_mut().for_each(|trial| attempt(trial, |trial| trial.round(warm_up, &mut Samples::default())));
    }
    let mut order: Vec<_> = (0..trials.len()).collect();
    for _ in 0..pace.rounds {
        for &server in &order {
            attempt(&mut trials[server], |trial| trial.round(pace.budget, &mut samples[server]));
        }
        order.reverse();
    }
    let outcome = |(mut trial, samples): (_, Samples)| {
        attempt(&mut trial, Trial::finish);
        match trial {
            Some(Err(error)) => Outcome::Failed(format!("{error:#}")),
            Some(Ok(_)) if !samples.values.is_empty() => Outcome::Measured(samples.figures(metric)),
            _ => Outcome::Absent,
        }
    };
    trials.into_iter().zip(samples).map(outcome).collect()
}

fn attempt<T>(trial: &mut Option<Result<T>>, step: impl FnOnce(&mut T) -> Result<()>) {
    if let Some(Ok(running)) = trial
        && let Err(error) = step(running)
    {
        *trial = Some(Err(error));
    }
}

pub struct Samples {
    /// Nanoseconds or bytes, to three digits.
    values: Histogram<u64>,
    /// The time in which the calls were made.
    elapsed: Duration,
    /// In a crowd, how many calls each member made.
    by_member: Vec<u64>,
    pub refused: u64,
}

impl Default for Samples {
    fn default() -> Self {
        let values = Histogram::new_with_max(1 << 48, 3).expect("the bounds are valid");
        Self { values, elapsed: Duration::ZERO, by_member: Vec::new(), refused: 0 }
    }
}

impl Samples {
    pub fn add_bytes(&mut self, bytes: u64) {
        self.values.saturating_record(bytes);
    }

    /// Adds a call that had the server to itself.
    pub fn add_call(&mut self, time: Duration) {
        self.add_overlapping(&[time], time);
    }

    /// Adds calls that together took `elapsed`.
    pub fn add_overlapping(&mut self, times: &[Duration], elapsed: Duration) {
        times.iter().for_each(|time| self.values.saturating_record(time.as_nanos() as u64));
        self.elapsed += elapsed;
    }

    /// Adds the calls of each member of a crowd, which together took `elapsed`.
    pub fn add_crowd(&mut self, members: &[Vec<Duration>], elapsed: Duration) {
        self.add_overlapping(&members.concat(), elapsed);
        self.by_member.resize(members.len(), 0);
        self.by_member.iter_mut().zip(members).for_each(|(calls, times)| *calls += times.len() as u64);
    }

    fn figures(&self, metric: Metric) -> Figures {
        let per_second = |calls: u64| calls as f64 / self.elapsed.as_secs_f64();
        Figures {
            samples: self.values.len(),
            p50: self.values.value_at_quantile(0.5),
            p99: self.values.value_at_quantile(0.99),
            calls_per_second: (metric != Metric::Bytes).then(|| per_second(self.values.len())),
            slowest_calls_per_second: self.by_member.iter().copied().min().map(per_second),
            refused: self.refused,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Notes its turns. Its warm-up is slow, and its turn number `fails_at` fails.
    struct Fake<'a> {
        name: char,
        turns: &'a RefCell<String>,
        fails_at: usize,
    }

    impl Trial for Fake<'_> {
        fn round(&mut self, budget: Budget, samples: &mut Samples) -> Result<()> {
            self.turns.borrow_mut().push(self.name);
            anyhow::ensure!(self.turns.borrow().matches(self.name).count() != self.fails_at, "wrong answer");
            samples.add_call(Duration::from_nanos(100 * budget.calls as u64));
            Ok(())
        }

        fn finish(&mut self) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn servers_take_turns_and_neither_warm_up_nor_a_failure_is_counted() {
        let turns = RefCell::default();
        let fake = |name, fails_at| Some(Ok(Fake { name, turns: &turns, fails_at }));
        let pace = Pace { rounds: 3, budget: Budget { time: Duration::ZERO, calls: 1 }, warm_up: true };
        let outcomes = compare(vec![fake('a', 0), fake('b', 3), None], pace, Metric::Latency);
        assert_eq!(*turns.borrow(), ["ab", "ab", "ba", "a"].concat());
        assert!(matches!(
            outcomes[..],
            [Outcome::Measured(Figures { samples: 3, p50: 100, p99: 100, .. }), Outcome::Failed(_), Outcome::Absent]
        ));
    }
}
