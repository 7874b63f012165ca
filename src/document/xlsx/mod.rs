//! XLSX: a heading and a table for each sheet.
//!
//! Every stored cell is in the output, also in hidden sheets and filtered rows, and text is as typed. Sheets are
//! read as a stream of tags: `anydoc` builds a tree, refuses one of over two million nodes, and drops hidden rows.

mod number;

use std::borrow::Cow;
use std::collections::HashMap;
use std::error::Error;
use std::fmt::Write;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use self::number::{Epoch, NumberFormat};
use super::Fault;
use super::baseline::Baseline;
use super::markdown::{self, Cell};
use super::package::{self, Package, Part};

/// A failure inside one part, before it is given that part's name.
type Parsed<T> = Result<T, Box<dyn Error>>;

pub(super) fn convert(bytes: &[u8]) -> Result<String, Fault> {
    let mut package = Package::open(bytes)?;
    let main = package.main_part()?;
    let links = package.relationships(&main.name)?;
    let tree = main.parse()?;
    let root = tree.root_element();
    if root.tag_name().name() != "workbook" {
        return Err(main.damaged("it is not a workbook"));
    }

    let is_1904 = package::children(root, "workbookPr").any(|p| matches!(p.attribute("date1904"), Some("1" | "true")));
    let epoch = if is_1904 { Epoch::Year1904 } else { Epoch::Year1900 };
    let mut workbook = Workbook { strings: Vec::new(), formats: Vec::new(), epoch };
    // Some programs link to a table of strings that they had no need to write.
    if let Some(link) = links.values().find(|link| link.kind == "sharedStrings" && package.has(&link.target)) {
        let part = package.part(&link.target)?;
        workbook.strings = shared_strings(&part.text).map_err(|cause| part.damaged(cause))?;
    }
    if let Some(link) = links.values().find(|link| link.kind == "styles") {
        workbook.formats = cell_formats(&package.part(&link.target)?)?;
    }

    let mut out = String::new();
    for sheet in package::children(root, "sheets").flat_map(|sheets| package::children(sheets, "sheet")) {
        let name = markdown::text(&unescape(sheet.attribute("name").unwrap_or_default()));
        let hidden = if matches!(sheet.attribute("state"), Some("hidden" | "veryHidden")) { " (hidden)" } else { "" };
        let _ = write!(out, "## Sheet: {name}{hidden}\n\n");
        // A module of macros is listed as a sheet, with no part.
        let cells = match package::linked(sheet, &links) {
            Err(_) if !hidden.is_empty() => Vec::new(),
            link => {
                let part = package.part(&link?.target)?;
                workbook.cells(&part.text).map_err(|cause| part.damaged(cause))?
            }
        };
        push_sheet(&mut out, cells)?;
    }
    Ok(out)
}

fn push_sheet(out: &mut String, mut cells: Vec<Cell>) -> Result<(), Fault> {
    if cells.is_empty() {
        out.push_str("[This sheet has no cells.]\n\n");
    }
    markdown::sort(&mut cells);
    // Rows that fill only the first column, above one that fills more, are titles and not the table's header.
    let left = cells.iter().map(|cell| cell.column).min();
    let header = cells.iter().find(|cell| Some(cell.column) != left).map_or(0, |cell| cell.row);
    let (titles, table) = cells.split_at(cells.partition_point(|cell| cell.row < header));
    // Unless they are most of the sheet: then it is a list, with a remark beside some item.
    if table.last().is_some_and(|last| titles.len() > 5.max((last.row - header) as usize)) {
        return markdown::push_table(out, &cells);
    }
    for title in titles {
        markdown::push_paragraph(out, &title.text);
    }
    markdown::push_table(out, table)
}

/// What the cells of all sheets refer to.
struct Workbook {
    /// Already escaped.
    strings: Vec<String>,
    /// By a cell's style.
    formats: Vec<NumberFormat>,
    epoch: Epoch,
}

impl Workbook {
    fn cells(&self, sheet: &str) -> Parsed<Vec<Cell>> {
        let mut reader = reader(sheet);
        let mut cells = Vec::new();
        // From 1, as in a reference. A row or cell without one follows the one before.
        let (mut row, mut column) = (0u32, 0u32);
        loop {
            match next(&mut reader)? {
                Event::Start(tag) if tag.local_name().as_ref() == b"row" => {
                    let number = tag.try_get_attribute("r")?;
                    row = number.map_or(Ok(row.saturating_add(1)), |number| integer(&number.value))?;
                    column = 0;
                }
                Event::Start(tag) if tag.local_name().as_ref() == b"c" => {
                    column = column.saturating_add(1);
                    let (mut kind, mut style) = (Cow::Borrowed(&b"n"[..]), 0);
                    for attribute in tag.attributes().with_checks(false) {
                        let attribute = attribute?;
                        match attribute.key.as_ref() {
                            b"r" => (row, column) = position(&attribute.value)?,
                            b"s" => style = integer(&attribute.value)?,
                            b"t" => kind = attribute.value,
                            _ => {}
                        }
                    }
                    let text = self.cell_text(&mut reader, &kind, style)?;
                    if !text.trim().is_empty() {
                        cells.push(Cell { row, column, text });
                    }
                }
                Event::End(tag)
                    if matches!(
                        tag.local_name().as_ref(),
                        b"sheetData" | b"worksheet" | b"chartsheet" | b"dialogsheet"
                    ) =>
                {
                    return Ok(cells);
                }
                _ => {}
            }
        }
    }

    /// Reads to the end of a `<c>`.
    fn cell_text(&self, reader: &mut Reader<&[u8]>, kind: &[u8], style: u32) -> Parsed<String> {
        let (mut value, mut formula) = (Cow::Borrowed(""), None);
        while let Some(tag) = next_child(reader)? {
            match tag.local_name().as_ref() {
                b"v" => value = text(reader)?,
                b"f" => formula = Some(text(reader)?),
                b"is" => value = rich_text(reader)?.into(),
                _ => _ = reader.read_to_end(tag.name())?,
            }
        }
        Ok(match (kind, formula) {
            // A workbook that a script wrote has formulas and no results yet.
            (b"n", Some(formula)) if value.is_empty() => markdown::text(&format!("={formula}")),
            _ if value.is_empty() => String::new(),
            (b"s", _) => {
                self.strings.get(value.trim().parse::<usize>()?).ok_or("a cell's shared string is missing")?.clone()
            }
            (b"b", _) => if matches!(value.trim(), "1" | "true") { "TRUE" } else { "FALSE" }.to_owned(),
            (b"n", _) => match value.trim().parse() {
                Ok(number) => self.formats.get(style as usize).unwrap_or(&NumberFormat::Plain).show(number, self.epoch),
                Err(_) => markdown::text(&value),
            },
            _ => markdown::text(&unescape(&value)),
        })
    }
}

fn shared_strings(table: &str) -> Parsed<Vec<String>> {
    let mut reader = reader(table);
    let mut strings = Vec::new();
    next_child(&mut reader)?;
    while let Some(tag) = next_child(&mut reader)? {
        match tag.local_name().as_ref() {
            b"si" => strings.push(markdown::text(&unescape(&rich_text(&mut reader)?))),
            _ => _ = reader.read_to_end(tag.name())?,
        }
    }
    Ok(strings)
}

fn cell_formats(styles: &Part) -> Result<Vec<NumberFormat>, Fault> {
    let tree = styles.parse()?;
    let list = |name, item| package::children(tree.root_element(), name).flat_map(move |n| package::children(n, item));
    let custom: HashMap<&str, NumberFormat> = list("numFmts", "numFmt")
        .filter_map(|format| Some((format.attribute("numFmtId")?, NumberFormat::of(format.attribute("formatCode")?))))
        .collect();
    let ids = list("cellXfs", "xf").map(|style| style.attribute("numFmtId").unwrap_or("0"));
    Ok(ids
        .map(|id| custom.get(id).copied().unwrap_or_else(|| NumberFormat::built_in(id.parse().unwrap_or(0))))
        .collect())
}

fn reader(xml: &str) -> Reader<&[u8]> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    reader
}

/// The next event. Every caller is inside an element, so the end of the text comes too soon.
fn next<'a>(reader: &mut Reader<&'a [u8]>) -> Parsed<Event<'a>> {
    match reader.read_event()? {
        Event::Eof => Err("it is cut short".into()),
        event => Ok(event),
    }
}

/// The next child of the open element, or `None` at its end.
fn next_child<'a>(reader: &mut Reader<&'a [u8]>) -> Parsed<Option<BytesStart<'a>>> {
    loop {
        match next(reader)? {
            Event::Start(tag) => return Ok(Some(tag)),
            Event::End(_) => return Ok(None),
            _ => {}
        }
    }
}

/// Reads to the end of an element that holds only text.
fn text<'a>(reader: &mut Reader<&'a [u8]>) -> Parsed<Cow<'a, str>> {
    let mut text = Cow::Borrowed("");
    loop {
        match next(reader)? {
            Event::Text(piece) => text += piece.decode()?,
            Event::CData(piece) => text += piece.decode()?,
            Event::GeneralRef(name) => {
                text.to_mut().push_str(&quick_xml::escape::unescape(&format!("&{};", name.decode()?))?);
            }
            Event::Start(_) => return Err("an element stands where text belongs".into()),
            Event::End(_) => return Ok(text),
            _ => {}
        }
    }
}

/// Reads to the end of a string made of runs, without the phonetic guide that Japanese input adds.
fn rich_text(reader: &mut Reader<&[u8]>) -> Parsed<String> {
    let (mut string, mut baseline) = (String::new(), Baseline::Normal);
    while let Some(tag) = next_child(reader)? {
        match tag.local_name().as_ref() {
            b"t" => string.push_str(&baseline.apply(&text(reader)?)),
            b"rPr" => {
                while let Some(property) = next_child(reader)? {
                    baseline = Baseline::set_by(&property).unwrap_or(baseline);
                    reader.read_to_end(property.name())?;
                }
            }
            b"r" => string.push_str(&rich_text(reader)?),
            _ => _ = reader.read_to_end(tag.name())?,
        }
    }
    Ok(string)
}

/// Undoes the `_x000D_` in which a workbook stores what XML cannot hold.
fn unescape(mut text: &str) -> Cow<'_, str> {
    let mut out = Cow::Borrowed("");
    while let Some((before, after)) = text.split_once("_x") {
        let digits = after.get(..5).and_then(|code| code.strip_suffix('_'));
        let escaped = digits.and_then(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?));
        out += before;
        match escaped {
            Some(c) => out.to_mut().push(c),
            None => out += "_x",
        }
        text = &after[if escaped.is_some() { 5 } else { 0 }..];
    }
    out + text
}

fn integer(digits: &[u8]) -> Parsed<u32> {
    Ok(std::str::from_utf8(digits)?.parse()?)
}

/// The row and column of a reference such as `AB12`.
fn position(reference: &[u8]) -> Parsed<(u32, u32)> {
    let (letters, digits) = reference.split_at(reference.iter().take_while(|b| b.is_ascii_alphabetic()).count());
    if !(1..=3).contains(&letters.len()) {
        return Err("a cell's reference names no column".into());
    }
    let column = letters.iter().fold(0, |column, letter| column * 26 + u32::from(letter.to_ascii_uppercase() - b'@'));
    Ok((integer(digits)?, column))
}
