//! DOCX and PPTX, read by `anydoc`.
//!
//! It supplies what `anydoc` leaves out: where each slide begins, which text is a speaker's note, raised digits,
//! and a notice wherever the library read past damage.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::{Cursor, Write as _};

use anydoc::ConvertError;
use quick_xml::events::Event;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::baseline::shift_runs;
use super::package::{self, Package, Part};
use super::{Fault, markdown};

const FOOTNOTES: &str = "word/footnotes.xml";
const ENDNOTES: &str = "word/endnotes.xml";

pub(super) fn docx(bytes: &[u8]) -> Result<String, Fault> {
    let mut package = Package::open(bytes)?;
    // What cannot be read here is left to `anydoc`, which names the damage or reads past it.
    let shifted: HashMap<String, Part> = [package.main_part(), package.part(FOOTNOTES), package.part(ENDNOTES)]
        .into_iter()
        .flatten()
        .filter_map(|part| Some((part.name.to_ascii_lowercase(), Part { text: shift_runs(&part.text)?, ..part })))
        .collect();
    if shifted.is_empty() {
        return read(bytes, anydoc::Format::Docx);
    }
    read(&repack(&mut package, &shifted).map_err(Fault::damaged)?, anydoc::Format::Docx)
}

/// `anydoc` runs the slides together, so each is given a first shape whose text marks the place.
pub(super) fn pptx(bytes: &[u8]) -> Result<String, Fault> {
    let mut package = Package::open(bytes)?;
    let presentation = package.main_part()?;
    let links = package.relationships(&presentation.name)?;
    let list = presentation.parse()?;
    if list.root_element().tag_name().name() != "presentation" {
        return Err(presentation.damaged("it is not a presentation"));
    }
    // Random, so that no slide's own text can pass for a mark.
    let mark = uuid::Uuid::new_v4().simple().to_string();
    let mut slides = HashMap::new();
    let ids = package::children(list.root_element(), "sldIdLst").flat_map(|ids| package::children(ids, "sldId"));
    for (number, id) in (1..).zip(ids) {
        let mut slide = package.part(&package::linked(id, &links)?.target)?;
        slide.text = shift_runs(&slide.text).unwrap_or(slide.text);
        slides.insert(slide.name.to_ascii_lowercase(), marked(slide, &mark, number)?);
    }
    if slides.is_empty() {
        return Ok(String::new());
    }
    let repacked = repack(&mut package, &slides).map_err(Fault::damaged)?;
    Ok(label(&read(&repacked, anydoc::Format::Pptx)?, &mark))
}

/// The slide with a first shape that reads `{mark}slide 3{mark}`.
fn marked(mut slide: Part, mark: &str, number: u32) -> Result<Part, Fault> {
    let mut reader = quick_xml::Reader::from_str(&slide.text);
    let mut hidden = "";
    loop {
        match reader.read_event().map_err(|cause| slide.damaged(cause))? {
            Event::Start(tag) if tag.local_name().as_ref() == b"spTree" => break,
            Event::Start(tag) if tag.local_name().as_ref() == b"sld" => {
                if matches!(tag.try_get_attribute("show"), Ok(Some(show)) if show.as_bool() == Some(false)) {
                    hidden = ", hidden";
                }
            }
            Event::Eof => return Err(slide.damaged("it is not a slide")),
            _ => {}
        }
    }
    let shape = format!(
        "<sp xmlns='http://schemas.openxmlformats.org/presentationml/2006/main'><txBody>\
         <p xmlns='http://schemas.openxmlformats.org/drawingml/2006/main'><pPr><buNone/></pPr>\
         <r><t>{mark}slide {number}{hidden}{mark}</t></r></p></txBody></sp>"
    );
    let first_shape = reader.buffer_position() as usize;
    slide.text.insert_str(first_shape, &shape);
    Ok(slide)
}

/// The package with `parts`, by lower-case name, in place of its own. Pictures are emptied: no text comes from them.
fn repack(package: &mut Package, parts: &HashMap<String, Part>) -> zip::result::ZipResult<Vec<u8>> {
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..package.zip.len() {
        let file = package.zip.by_index_raw(index)?;
        if let Some(part) = parts.get(&file.name().to_ascii_lowercase()) {
            zip.start_file(&part.name, stored)?;
            zip.write_all(part.text.as_bytes())?;
        } else if file.name().contains("/media/") {
            zip.start_file(file.name(), stored)?;
        } else {
            zip.raw_copy_file(file)?;
        }
    }
    Ok(zip.finish()?.into_inner())
}

/// Turns marks into comments, and heads the notes, which are the only block quotes in a presentation.
fn label(markdown: &str, mark: &str) -> String {
    let mut out = String::with_capacity(markdown.len());
    let mut in_notes = false;
    for line in markdown.lines() {
        if let Some(slide) = line.split(mark).nth(1) {
            in_notes = false;
            let _ = writeln!(out, "<!-- {slide} -->");
            continue;
        }
        if line.starts_with('>') && !std::mem::replace(&mut in_notes, true) {
            out.push_str("> **Speaker notes**\n>\n");
        }
        out.push_str(line);
        out.push('\n');
    }
    out
}

fn read(bytes: &[u8], format: anydoc::Format) -> Result<String, Fault> {
    if log::set_logger(&DamageLog).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    let converted = anydoc::to_markdown_bytes(bytes, format);
    let mut damage = DAMAGE.take();
    let converted = converted.map_err(|error| match error {
        ConvertError::Encrypted => Fault::Password,
        ConvertError::ResourceLimit { detail, .. } => Fault::TooLarge(detail),
        ConvertError::Malformed { part: Some(part), detail } => Fault::Damaged(format!("{part}: {detail}")),
        ConvertError::Malformed { part: None, detail } => Fault::Damaged(detail),
        other => Fault::damaged(other),
    })?;
    if damage.is_empty() {
        return Ok(converted);
    }
    damage.truncate(3);
    let causes = markdown::text(&damage.join("; "));
    Ok(format!("[This document is damaged, and text may be missing: {causes}.]\n\n{converted}"))
}

thread_local! {
    static DAMAGE: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// `anydoc` skips a corrupt part and closes truncated XML, and says so only in its log.
struct DamageLog;

impl log::Log for DamageLog {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() <= log::Level::Warn && metadata.target().starts_with("anydoc")
    }

    fn log(&self, record: &log::Record) {
        // A dangling list style costs no text, and Word opens such a file without a word.
        if self.enabled(record.metadata()) && !record.target().ends_with("numbering") {
            DAMAGE.with_borrow_mut(|damage| damage.push(record.args().to_string()));
        }
    }

    fn flush(&self) {}
}
