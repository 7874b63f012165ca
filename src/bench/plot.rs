//! Draws a report's ratios as an SVG bar chart.
//!
//! Bars grow from 1x on a logarithmic axis: to the right for a win, to the left for a loss. The chart has no background,
//! and its colours have enough contrast on white and on near-black, since an image cannot ask the page for its theme.

use std::fmt::{self, Display};

use anyhow::{Result, ensure};
use quick_xml::escape::escape;

use super::report::{Report, Row, times};

const WIDTH: f64 = 820.0;
const AXIS_LEFT: f64 = 250.0;
const AXIS_RIGHT: f64 = WIDTH - 60.0;
const TOP: f64 = 100.0;
const BAR: f64 = 13.0;
const GAP: f64 = 10.0;
const INK: &str = "#757d87";
const COLOURS: [&str; 3] = ["#2f81f7", "#d9730d", "#1f9d78"];

pub struct Plot<'a> {
    report: &'a Report,
    /// The rows that have a ratio, each with that against its best peer.
    bars: Vec<(&'a Row, f64)>,
    places: Vec<&'static str>,
    /// The ends of the axis, as powers of ten.
    low: f64,
    high: f64,
}

impl<'a> Plot<'a> {
    pub fn new(report: &'a Report) -> Result<Self> {
        let bar = |row: &'a Row| Some((row, row.ratios.iter().flatten().copied().reduce(f64::min)?));
        let bars: Vec<_> = report.rows.iter().filter_map(bar).collect();
        ensure!(!bars.is_empty(), "there is nothing to plot: no workload ran on both the server and a peer");
        let mut places = Vec::new();
        for (row, _) in &bars {
            if !places.contains(&row.place) {
                places.push(row.place);
            }
        }
        let powers = || bars.iter().map(|(_, ratio)| ratio.log10());
        let (low, high) = (powers().fold(0.0, f64::min), powers().fold(1.0, f64::max));
        Ok(Self { report, bars, places, low, high })
    }

    fn x(&self, ratio: f64) -> f64 {
        AXIS_LEFT + (ratio.log10() - self.low) / (self.high - self.low) * (AXIS_RIGHT - AXIS_LEFT)
    }

    fn colour(&self, place: &str) -> &'static str {
        COLOURS[self.places.iter().position(|known| *known == place).unwrap_or(0) % COLOURS.len()]
    }

    fn groups(&self) -> impl Iterator<Item = &[(&'a Row, f64)]> {
        self.bars.chunk_by(|(a, _), (b, _)| a.workload == b.workload)
    }

    fn heading(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (server, peers) = (&self.report.servers[0], self.report.servers[1..].join(" and "));
        let best = if self.report.servers.len() > 2 { "the better of " } else { "" };
        writeln!(f, r#"<text x="10" y="22" font-size="16" font-weight="600">{}</text>"#, escape(server))?;
        writeln!(
            f,
            r#"<text x="10" y="42">Times as fast, or as small, as {best}{}. Logarithmic scale.</text>"#,
            escape(&peers)
        )?;
        for (index, place) in self.places.iter().enumerate() {
            let x = AXIS_LEFT + 110.0 * index as f64;
            writeln!(f, r#"<rect x="{x}" y="57" width="11" height="11" rx="2" fill="{}"/>"#, self.colour(place))?;
            writeln!(f, r#"<text x="{}" y="67">{place}</text>"#, x + 16.0)?;
        }
        Ok(())
    }

    fn grid(&self, f: &mut fmt::Formatter, bottom: f64) -> fmt::Result {
        for power in self.low.ceil() as i32..=self.high.floor() as i32 {
            let ratio = 10f64.powi(power);
            let (x, opacity) = (self.x(ratio), if power == 0 { 1.0 } else { 0.25 });
            writeln!(f, r#"<path d="M{x:.1} {}V{bottom}" stroke="{INK}" stroke-opacity="{opacity}"/>"#, TOP - 6.0)?;
            writeln!(f, r#"<text x="{x:.1}" y="{}" text-anchor="middle">{ratio}x</text>"#, TOP - 11.0)?;
        }
        Ok(())
    }

    fn group(&self, f: &mut fmt::Formatter, bars: &[(&Row, f64)], top: f64) -> fmt::Result {
        let (x, y) = (AXIS_LEFT - 10.0, top + BAR * bars.len() as f64 / 2.0 + 4.0);
        writeln!(f, r#"<text x="{x}" y="{y}" text-anchor="end">{}</text>"#, escape(bars[0].0.workload))?;
        for (index, &(row, ratio)) in bars.iter().enumerate() {
            let (left, right) = (self.x(ratio.min(1.0)), self.x(ratio.max(1.0)));
            let (y, width, height, fill) = (top + BAR * index as f64, right - left, BAR - 2.0, self.colour(row.place));
            writeln!(
                f,
                r#"<rect x="{left:.1}" y="{y}" width="{width:.1}" height="{height}" rx="1.5" fill="{fill}"/>"#
            )?;
            writeln!(f, r#"<text x="{:.1}" y="{}" font-size="11">{}</text>"#, right + 5.0, y + 9.5, times(ratio))?;
        }
        Ok(())
    }
}

impl Display for Plot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let height = TOP + BAR * self.bars.len() as f64 + GAP * self.groups().count() as f64;
        write!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" "#
        )?;
        writeln!(f, r#"font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">"#)?;
        self.heading(f)?;
        self.grid(f, height - GAP / 2.0)?;
        let mut top = TOP;
        for bars in self.groups() {
            self.group(f, bars, top)?;
            top += BAR * bars.len() as f64 + GAP;
        }
        writeln!(f, "</svg>")
    }
}
