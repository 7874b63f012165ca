//! The results of a run, as JSON or as a Markdown table that also reads well in a terminal.

use std::fmt::{self, Display};

use indicatif::ProgressBar;
use serde::Serialize;

use super::workloads::{Place, Workload};

#[derive(Serialize)]
pub struct Report {
    /// The first is the one under test, and the rest are its peers.
    pub servers: Vec<String>,
    /// What a reader must know to repeat the run.
    pub conditions: Vec<String>,
    pub rows: Vec<Row>,
    #[serde(skip)]
    progress: ProgressBar,
}

#[derive(Serialize)]
pub struct Row {
    pub workload: &'static str,
    pub place: &'static str,
    pub metric: Metric,
    /// One for each server.
    pub outcomes: Vec<Outcome>,
    /// For each peer, how many times better the first server did.
    pub ratios: Vec<Option<f64>>,
}

/// What a row's ratio compares.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// The median time of a call.
    Latency,
    /// Calls a second.
    Throughput,
    Bytes,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Measured(Figures),
    /// A wrong answer, an error, or no answer.
    Failed(String),
    /// The server lacks the tool, or the workload is too large for a peer.
    Absent,
}

#[derive(Serialize)]
pub struct Figures {
    pub samples: u64,
    /// In nanoseconds, or in bytes.
    pub p50: u64,
    pub p99: u64,
    pub calls_per_second: Option<f64>,
    /// The rate of the process or session that got least.
    pub slowest_calls_per_second: Option<f64>,
    /// Calls that an HTTP server turned away as too many.
    pub refused: u64,
}

impl Report {
    pub fn new(servers: Vec<String>, conditions: Vec<String>) -> Self {
        Self { servers, conditions, rows: Vec::new(), progress: ProgressBar::new_spinner() }
    }

    /// Shows on a terminal what is being measured.
    pub fn announce(&self, workload: &Workload, place: Place) {
        self.progress.set_message(workload.label(place));
    }

    pub fn add(&mut self, workload: &Workload, place: Place, outcomes: Vec<Outcome>) {
        if outcomes.iter().all(|outcome| matches!(outcome, Outcome::Absent)) {
            return;
        }
        let metric = workload.shape.metric();
        let ratio = |peer: &Outcome| {
            let (ours, theirs) = outcomes[0].figures().zip(peer.figures())?;
            let ratio = match metric {
                Metric::Throughput => ours.calls_per_second? / theirs.calls_per_second?,
                Metric::Latency | Metric::Bytes => theirs.p50 as f64 / ours.p50 as f64,
            };
            ratio.is_normal().then_some(ratio)
        };
        let ratios = outcomes[1..].iter().map(ratio).collect();
        // Beside the same workload in its other places.
        let after = self.rows.iter().rposition(|row| row.workload == workload.name);
        let row = Row { workload: workload.name, place: place.name(), metric, outcomes, ratios };
        self.rows.insert(after.map_or(self.rows.len(), |index| index + 1), row);
    }

    pub fn finish(&self) {
        self.progress.finish_and_clear();
    }

    /// Whether the server under test gave every answer right. A peer's failure is only reported.
    pub fn is_clean(&self) -> bool {
        !self.rows.iter().any(|row| matches!(row.outcomes[0], Outcome::Failed(_)))
    }

    /// What a server's columns start with.
    fn prefix(&self, server: usize) -> String {
        match (server, self.servers.len()) {
            (0, _) => String::new(),
            (_, 2) => "peer ".into(),
            _ => format!("peer {server} "),
        }
    }

    fn table(&self) -> Vec<Vec<String>> {
        let mut header = vec!["workload".to_owned(), "where".to_owned()];
        for server in 0..self.servers.len() {
            header.extend(["p50", "p99", "calls/s"].map(|title| self.prefix(server) + title));
            header.extend((server > 0).then(|| "ratio".into()));
        }
        let line = |row: &Row| {
            let mut cells = vec![row.workload.to_owned(), row.place.to_owned()];
            for (server, outcome) in row.outcomes.iter().enumerate() {
                cells.extend(outcome.cells(row.metric));
                if server > 0 {
                    let mark = if row.has_lower_p99(outcome) { "* " } else { "" };
                    cells.push(
                        row.ratios[server - 1].map(|ratio| format!("{mark}{}", times(ratio))).unwrap_or_default(),
                    );
                }
            }
            cells
        };
        [header].into_iter().chain(self.rows.iter().map(line)).collect()
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.rows.iter().any(|row| row.outcomes.iter().any(|peer| row.has_lower_p99(peer))) {
            notes.push("Where a ratio has a `*`, the peer has the lower p99.".into());
        }
        for row in &self.rows {
            for (server, outcome) in self.servers.iter().zip(&row.outcomes) {
                let mut note = |text| notes.push(format!("{} ({}), {server}: {text}", row.workload, row.place));
                match outcome {
                    Outcome::Failed(error) => note(format!("FAILED: {error}")),
                    Outcome::Absent => {}
                    Outcome::Measured(figures) => {
                        if let Some(rate) = figures.slowest_calls_per_second {
                            note(format!("the slowest client made {} calls/s", digits(rate)));
                        }
                        if figures.refused > 0 {
                            note(format!("{} calls were refused as too many", figures.refused));
                        }
                    }
                }
            }
        }
        notes
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, server) in self.servers.iter().enumerate() {
            writeln!(
                f,
                "- {}: {server}",
                if index == 0 { "server".into() } else { self.prefix(index).trim().to_owned() }
            )?;
        }
        writeln!(f, "- {}\n", self.conditions.join("; "))?;
        let table = self.table();
        let width = |column: usize| table.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..table[0].len()).map(width).collect();
        let is_text = |column: usize| column < 2;
        for (number, cells) in table.iter().enumerate() {
            for (column, (cell, &width)) in cells.iter().zip(&widths).enumerate() {
                if is_text(column) { write!(f, "| {cell:<width$} ") } else { write!(f, "| {cell:>width$} ") }?;
            }
            writeln!(f, "|")?;
            if number == 0 {
                for (column, width) in widths.iter().enumerate() {
                    write!(f, "|{}{}", "-".repeat(width + 1), if is_text(column) { '-' } else { ':' })?;
                }
                writeln!(f, "|")?;
            }
        }
        let notes = self.notes();
        if !notes.is_empty() {
            writeln!(f, "\n- {}", notes.join("\n- "))?;
        }
        Ok(())
    }
}

impl Row {
    fn has_lower_p99(&self, peer: &Outcome) -> bool {
        let both = self.outcomes[0].figures().zip(peer.figures());
        self.metric != Metric::Bytes && both.is_some_and(|(ours, theirs)| theirs.p99 < ours.p99)
    }
}

impl Outcome {
    fn figures(&self) -> Option<&Figures> {
        match self {
            Self::Measured(figures) => Some(figures),
            _ => None,
        }
    }

    fn cells(&self, metric: Metric) -> [String; 3] {
        let only = |text: String| [text, String::new(), String::new()];
        match self {
            Self::Absent => only("-".into()),
            Self::Failed(_) => only("FAILED".into()),
            Self::Measured(figures) => match (metric, figures.calls_per_second) {
                (Metric::Bytes, _) | (_, None) => only(megabytes(figures.p50)),
                (_, Some(rate)) => [time(figures.p50), time(figures.p99), digits(rate)],
            },
        }
    }
}

/// A ratio, as in `2.35x`.
pub fn times(ratio: f64) -> String {
    digits(ratio) + "x"
}

pub fn megabytes(bytes: u64) -> String {
    digits(bytes as f64 / 1e6) + " MB"
}

fn time(nanoseconds: u64) -> String {
    let (unit, name) = match nanoseconds {
        ..1_000_000 => (1e3, "µs"),
        1_000_000..1_000_000_000 => (1e6, "ms"),
        _ => (1e9, "s"),
    };
    format!("{} {name}", digits(nanoseconds as f64 / unit))
}

/// At least three digits.
fn digits(value: f64) -> String {
    let decimals = match value {
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::super::workloads::NAMESPACE;
    use super::*;

    fn measured(p50: u64, calls_per_second: f64) -> Outcome {
        let calls_per_second = Some(calls_per_second);
        Outcome::Measured(Figures {
            samples: 9,
            p50,
            p99: 2 * p50,
            calls_per_second,
            slowest_calls_per_second: None,
            refused: 0,
        })
    }

    #[test]
    fn a_ratio_above_one_is_always_in_favour_of_the_first_server() {
        let mut report = Report::new(vec!["ours".into(), "theirs".into()], vec!["on a test".into()]);
        let mut add = |name, peer| {
            let workload = NAMESPACE.iter().find(|workload| workload.name == name).unwrap();
            report.add(workload, Place::Store, vec![measured(50_000, 20_000.0), peer]);
        };
        add("stat", measured(1_500_000, 500.0));
        add("scratchpad mix", measured(1_500_000, 500.0));
        add("mkdir", Outcome::Absent);
        let expected = "\
- server: ours
- peer: theirs
- on a test

| workload       | where |     p50 |    p99 | calls/s | peer p50 | peer p99 | peer calls/s | ratio |
|----------------|-------|--------:|-------:|--------:|---------:|---------:|-------------:|------:|
| stat           | store | 50.0 µs | 100 µs |   20000 |  1.50 ms |  3.00 ms |          500 | 30.0x |
| scratchpad mix | store | 50.0 µs | 100 µs |   20000 |  1.50 ms |  3.00 ms |          500 | 40.0x |
| mkdir          | store | 50.0 µs | 100 µs |   20000 |        - |          |              |       |
";
        assert_eq!(report.to_string(), expected);
    }
}
