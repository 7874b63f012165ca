//! PDF, read by `unpdf`.
//!
//! Every page is marked, and a page whose text could not be had says why.

mod vertical;
mod words;

use std::fmt::Write;

use unpdf::render::BlockRenderer;
use unpdf::{Document, Page, RenderOptions};

use self::vertical::VerticalPages;
use super::{Fault, markdown};

/// Where the header is. Readers accept it anywhere in the first 1,024 bytes, and mail gateways make use of that.
pub(super) fn header_offset(bytes: &[u8]) -> Option<usize> {
    let head = &bytes[..bytes.len().min(1024)];
    let offset = memchr::memmem::find(head, b"%PDF-")?;
    // Further in, prose may be speaking of the header. A real one is followed by bytes that are not text.
    let is_binary = || std::str::from_utf8(&head[offset..]).is_err_and(|error| error.error_len().is_some());
    (offset == 0 || is_binary()).then_some(offset)
}

pub(super) fn convert(bytes: &[u8]) -> Result<String, Fault> {
    let bytes = &bytes[header_offset(bytes).unwrap_or(0)..];
    let document = unpdf::parse_bytes(bytes).map_err(|error| match error {
        unpdf::Error::Encrypted | unpdf::Error::InvalidPassword => Fault::Password,
        other => Fault::damaged(other),
    })?;
    if document.pages.is_empty() {
        return Err(Fault::damaged("no page can be read"));
    }
    let mut out = String::new();
    let declared = document.extraction_quality.declared_page_count.unwrap_or(0);
    if document.extraction_quality.pages_incomplete || document.page_count() < declared {
        out.push_str("[This document is damaged, and pages are missing.]\n\n");
    }
    // Block by block, which leaves out the library's clean-up: that turns "pre- and post-" into "preand post-".
    let renderer = BlockRenderer::new(RenderOptions::default().without_cleanup());
    let vertical = VerticalPages::of(bytes);
    for page in &document.pages {
        let mut text = String::new();
        let mut previous = None;
        for block in &page.elements {
            text.push_str(&renderer.render_block_after(previous.replace(block), block));
        }
        let text = vertical.read(page.number, &text).unwrap_or(text);
        let text = text.trim();
        let _ = write!(out, "<!-- page {} -->\n\n", page.number);
        if let Some(notice) = notice(page, !text.is_empty()) {
            let _ = write!(out, "[Page {} {notice}.]\n\n", page.number);
        }
        if !text.is_empty() {
            out.push_str(text);
            out.push_str("\n\n");
        }
    }
    let mut out = words::mend(&out);
    push_form_fields(&mut out, &document);
    Ok(out)
}

/// What a reader of the Markdown would otherwise not know to be missing.
fn notice(page: &Page, has_text: bool) -> Option<&'static str> {
    // A scan may carry a stamped page number or running head, and nothing else that is text.
    let is_stamped_scan = page.image_coverage > 0.8
        && page.invisible_text_chars == 0
        && page.painted_text_chars == page.margin_text_chars;
    if page.undecodable_content_streams > 0 {
        Some("is damaged, and text may be missing")
    } else if page.suppressed_text_runs > 0 {
        Some("has text in a font that does not say which characters it shows; that text is missing")
    } else if page.ocr_text_suppressed {
        Some("has no text layer that can be read: it is a scan, and needs OCR")
    } else if is_stamped_scan || (!has_text && page.image_op_count + page.fill_op_count > 0) {
        Some("has no text layer: it is a scan or a picture, and needs OCR")
    } else if !has_text {
        Some("has no text")
    } else {
        None
    }
}

fn push_form_fields(out: &mut String, document: &Document) {
    if !document.form_fields.is_empty() {
        out.push_str("<!-- form fields -->\n\n");
    }
    for field in &document.form_fields {
        let _ = writeln!(out, "- {}: {}", markdown::text(&field.name), markdown::text(&field.display_value()));
    }
}
