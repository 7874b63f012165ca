//! Documents as Markdown: DOCX, HWPX, XLSX, PPTX and PDF.
//!
//! The server never parses a document. [`Converter`] hands the bytes to a worker process, so the worst that a
//! document can do is end that worker. A conversion is never empty and never silently partial: what is missing
//! is named in the text, or the whole is a [`Fault`].

mod baseline;
mod converter;
mod hwpx;
mod markdown;
mod office;
mod package;
mod pdf;
#[cfg(test)]
mod samples;
#[cfg(test)]
mod tests;
mod worker;
mod xlsx;

pub use converter::{Converter, Limits};
pub use worker::run_worker;

use crate::error::Error;

const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// The container in which Office wraps a file that has a password.
const OLE_SIGNATURE: &[u8] = b"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1";

/// A kind of document that converts to Markdown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Docx,
    Hwpx,
    Xlsx,
    Pptx,
    Pdf,
}

impl Format {
    /// Every format, in the order of the discriminants.
    pub const ALL: [Self; 5] = [Self::Docx, Self::Hwpx, Self::Xlsx, Self::Pptx, Self::Pdf];

    /// The format's extension, such as `docx`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Docx => "docx",
            Self::Hwpx => "hwpx",
            Self::Xlsx => "xlsx",
            Self::Pptx => "pptx",
            Self::Pdf => "pdf",
        }
    }

    /// The format that a file's extension names, in any case.
    pub fn from_name(file_name: &str) -> Option<Self> {
        let (_, extension) = file_name.rsplit_once('.')?;
        Self::ALL.into_iter().find(|format| extension.eq_ignore_ascii_case(format.name()))
    }

    /// The format of a file whose extension and first bytes agree: plain text called `notes.pdf` has none.
    pub fn detect(file_name: &str, head: &[u8]) -> Option<Self> {
        Self::from_name(file_name).filter(|format| match format {
            Self::Pdf => pdf::header_offset(head).is_some(),
            _ => head.starts_with(ZIP_SIGNATURE) || head.starts_with(OLE_SIGNATURE),
        })
    }
}

/// Why a document has no Markdown.
#[derive(Debug, PartialEq, Eq)]
enum Fault {
    Password,
    Damaged(String),
    TooLarge(String),
}

impl Fault {
    fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }

    fn into_error(self, format: Format) -> Error {
        // A cause may quote the document, which decides neither the length of a message nor its lines.
        let brief = |cause: String| -> String {
            cause.chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
        };
        let name = format.name();
        match self {
            Self::Password => Error::Unsupported(format!(
                "the {name} document is protected by a password; save a copy without one, and read that"
            )),
            Self::Damaged(cause) => Error::Invalid(format!(
                "the {name} document is damaged ({}); save it again from the program that made it",
                brief(cause)
            )),
            Self::TooLarge(cause) => Error::TooLarge(format!(
                "the {name} document is too large to convert ({}); split it into smaller ones",
                brief(cause)
            )),
        }
    }
}

/// Converts in this process, with no limit on time or memory. Only a worker calls it.
fn to_markdown(format: Format, bytes: &[u8]) -> Result<String, Fault> {
    let mut markdown = match format {
        _ if bytes.is_empty() => Err(Fault::damaged("the file is empty")),
        Format::Docx => office::docx(bytes),
        Format::Hwpx => hwpx::convert(bytes),
        Format::Xlsx => xlsx::convert(bytes),
        Format::Pptx => office::pptx(bytes),
        Format::Pdf => pdf::convert(bytes),
    }?;
    markdown.truncate(markdown.trim_end().len());
    if markdown.is_empty() {
        markdown.push_str("[This document has no text.]");
    }
    markdown.push('\n');
    Ok(markdown)
}
