//! Pages of vertical Chinese or Japanese, whose columns run from right to left.
//!
//! `unpdf` orders all text from left to right, which reads such a page backwards. Here it is read in the order in
//! which it was drawn, a line for each column.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use unpdf::parser::backend::{PageId, PdfBackend, RawBackend, ResourceScope};
use unpdf::parser::{LayoutAnalyzer, TextSpan};

use crate::document::markdown;

pub(super) struct VerticalPages<'a> {
    bytes: &'a [u8],
    /// The file opened a second time, once a page is in a script that can be vertical.
    file: OnceCell<Option<(BTreeMap<u32, PageId>, RawBackend)>>,
}

impl<'a> VerticalPages<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        Self { bytes, file: OnceCell::new() }
    }

    /// The page's Markdown if it is vertical. `text` is how it reads otherwise.
    pub fn read(&self, number: u32, text: &str) -> Option<String> {
        if !text.contains(|c| matches!(c, '\u{3040}'..='\u{9FFF}')) {
            return None;
        }
        let open = || RawBackend::load_bytes(self.bytes).ok().map(|file| (file.pages(), file));
        let (pages, file) = self.file.get_or_init(open).as_ref()?;
        let scope = ResourceScope::page(*pages.get(&number)?);
        if !file.page_fonts(scope).ok()?.iter().any(|font| file.is_vertical_font(scope, &font.name)) {
            return None;
        }
        columns(&LayoutAnalyzer::new(file).extract_page_spans(number).ok()?)
    }
}

/// `None` for a horizontal page that has a vertical font only for a label.
fn columns(spans: &[TextSpan]) -> Option<String> {
    let same_column = |a: &TextSpan, b: &TextSpan| (a.x - b.x).abs() < a.font_size / 2.0 && b.y <= a.y;
    let columns: Vec<&[TextSpan]> = spans.chunk_by(same_column).collect();
    // Horizontal text also moves left, but only down to the start of its next line.
    let turns_left = |pair: &&[&[TextSpan]]| {
        let (end, start) = (&pair[0][pair[0].len() - 1], &pair[1][0]);
        start.x < end.x && (start.y >= end.y || end.x - start.x < 3.0 * end.font_size)
    };
    if columns.windows(2).filter(turns_left).count() * 2 < columns.len() {
        return None;
    }
    let lines = columns.iter().map(|column| column.iter().map(|span| span.text.as_str()).collect::<String>());
    let mut out = String::new();
    for line in lines {
        markdown::push_paragraph(&mut out, &markdown::text(&line));
    }
    Some(out.replace("\n\n", "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(spans: &[(&str, f32, f32)]) -> Option<String> {
        let span = |&(text, x, y): &(&str, f32, f32)| TextSpan::new(text.to_owned(), x, y, 10.0, String::new());
        columns(&spans.iter().map(span).collect::<Vec<_>>())
    }

    #[test]
    fn columns_run_from_the_right_and_lines_are_left_alone() {
        let poem =
            [("古池", 300.0, 700.0), ("や", 300.0, 680.0), ("蛙飛び込む", 285.0, 700.0), ("水の音", 270.0, 690.0)];
        assert_eq!(read(&poem).as_deref(), Some("古池や\n蛙飛び込む\n水の音\n"));
        assert_eq!(read(&[("一行目", 50.0, 700.0), ("二行目", 50.0, 685.0)]), None);
        assert_eq!(read(&[("名", 50.0, 700.0), ("値", 200.0, 700.0), ("甲", 50.0, 685.0), ("乙", 200.0, 685.0)]), None);
    }
}
