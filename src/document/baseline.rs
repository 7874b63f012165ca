//! Raised and lowered digits, as Unicode's own: flattened, 10³ would read as 103.

use std::borrow::Cow;

use quick_xml::events::{BytesStart, Event};

/// Where a run of text sits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Baseline {
    Normal,
    Raised,
    Lowered,
}

impl Baseline {
    /// What an element among the properties of an Office run says, if anything.
    pub fn set_by(tag: &BytesStart) -> Option<Self> {
        let name: &[u8] = match tag.local_name().as_ref() {
            b"vertAlign" => b"val",
            b"rPr" => b"baseline",
            _ => return None,
        };
        let value = tag.attributes().flatten().find(|attribute| attribute.key.local_name().as_ref() == name)?.value;
        // A word in DOCX and XLSX, a percentage in PPTX.
        Some(match value.as_ref() {
            b"superscript" | [b'1'..=b'9', ..] => Self::Raised,
            b"subscript" | [b'-', ..] => Self::Lowered,
            _ => Self::Normal,
        })
    }

    /// Letters stay on the line: Unicode lacks some, and "1st" is as clear as "1ˢᵗ".
    pub fn apply(self, text: &str) -> Cow<'_, str> {
        let shifted = match self {
            Self::Normal => return text.into(),
            Self::Raised => "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾",
            Self::Lowered => "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₌₍₎",
        };
        let shift = |c| "0123456789+-−–=()".chars().zip(shifted.chars()).find(|(plain, _)| *plain == c);
        text.chars().map(|c| shift(c).map_or(c, |(_, shifted)| shifted)).collect()
    }
}

/// The XML of a DOCX or PPTX part with the digits of its runs shifted. `None` if it has no such run, or is damaged.
pub(super) fn shift_runs(xml: &str) -> Option<String> {
    if !xml.contains("vertAlign") && !xml.contains("baseline=") {
        return None;
    }
    let mut reader = quick_xml::Reader::from_str(xml);
    let (mut out, mut copied) = (String::new(), 0);
    let (mut baseline, mut in_text) = (Baseline::Normal, false);
    loop {
        let start = reader.buffer_position() as usize;
        match reader.read_event().ok()? {
            Event::Start(tag) => match tag.local_name().as_ref() {
                b"r" | b"fld" => baseline = Baseline::Normal,
                b"t" => in_text = true,
                // The properties that the run had before a tracked change.
                b"rPrChange" => _ = reader.read_to_end(tag.name()).ok()?,
                _ => baseline = Baseline::set_by(&tag).unwrap_or(baseline),
            },
            Event::Empty(tag) => baseline = Baseline::set_by(&tag).unwrap_or(baseline),
            Event::End(_) => in_text = false,
            Event::Text(text) if in_text && baseline != Baseline::Normal => {
                out.push_str(xml.get(copied..start)?);
                out.push_str(&baseline.apply(&text.decode().ok()?));
                copied = start + text.len();
            }
            Event::Eof => return (copied > 0).then(|| out + &xml[copied..]),
            _ => {}
        }
    }
}
