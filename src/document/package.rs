//! The zip of XML parts that DOCX, HWPX, XLSX and PPTX all are.
//!
//! A part that is missing, fails its checksum or is not XML is a fault that names the part. Elements are matched by
//! local name, since each format has several generations of namespaces for the same vocabulary.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{Cursor, Read};

use roxmltree::{Document, Node};
use zip::ZipArchive;
use zip::result::ZipError;

use super::{Fault, OLE_SIGNATURE};

/// The most that the parts read from one package may unpack to.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

pub(super) struct Package<'a> {
    pub zip: ZipArchive<Cursor<&'a [u8]>>,
    unpacked_bytes: u64,
}

/// An unpacked part.
pub(super) struct Part {
    pub name: String,
    pub text: String,
}

/// A link from one part of an Office package to another.
pub(super) struct Relationship {
    /// The last segment of its type, such as `worksheet`.
    pub kind: String,
    /// The name of the part that it leads to.
    pub target: String,
}

impl<'a> Package<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, Fault> {
        if bytes.starts_with(OLE_SIGNATURE) {
            let stream: Vec<u8> = "EncryptedPackage".encode_utf16().flat_map(u16::to_le_bytes).collect();
            return Err(match memchr::memmem::find(bytes, &stream) {
                Some(_) => Fault::Password,
                None => Fault::damaged("it is in an older binary format than its extension says"),
            });
        }
        Ok(Self { zip: ZipArchive::new(Cursor::new(bytes)).map_err(Fault::damaged)?, unpacked_bytes: 0 })
    }

    pub fn has(&self, name: &str) -> bool {
        self.index(name).is_some()
    }

    /// Office compares the names of parts without case.
    fn index(&self, name: &str) -> Option<usize> {
        let in_any_case = || self.zip.file_names().position(|stored| stored.eq_ignore_ascii_case(name));
        self.zip.index_for_name(name).or_else(in_any_case)
    }

    pub fn part(&mut self, name: &str) -> Result<Part, Fault> {
        let index = self.index(name).ok_or_else(|| Fault::Damaged(format!("{name} is missing")))?;
        let file = match self.zip.by_index(index) {
            Err(ZipError::UnsupportedArchive(ZipError::PASSWORD_REQUIRED)) => return Err(Fault::Password),
            file => file.map_err(|cause| damaged_part(name, cause))?,
        };
        let size = file.size();
        self.unpacked_bytes = self.unpacked_bytes.saturating_add(size);
        if self.unpacked_bytes > MAX_UNPACKED_BYTES {
            return Err(Fault::TooLarge(format!("it unpacks to more than {}", bytesize::ByteSize(MAX_UNPACKED_BYTES))));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        // One byte more reaches the end, where the checksum is compared, and stops a size that lies.
        file.take(size + 1).read_to_end(&mut bytes).map_err(|cause| damaged_part(name, cause))?;
        if bytes.len() as u64 != size {
            return Err(damaged_part(name, "its size is not the one declared"));
        }
        let text = match encoding_rs::Encoding::for_bom(&bytes) {
            Some((encoding, mark)) => {
                encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]).map(String::from)
            }
            None => String::from_utf8(bytes).ok(),
        };
        Ok(Part { name: name.to_owned(), text: text.ok_or_else(|| damaged_part(name, "it is not Unicode text"))? })
    }

    /// The part where an Office document begins.
    pub fn main_part(&mut self) -> Result<Part, Fault> {
        let main = self.relationships("")?.into_values().find(|link| link.kind == "officeDocument");
        self.part(&main.ok_or_else(|| Fault::damaged("it has no main part"))?.target)
    }

    /// The links that leave the part `source`, by their id.
    pub fn relationships(&mut self, source: &str) -> Result<HashMap<String, Relationship>, Fault> {
        let (directory, file) = source.split_at(source.rfind('/').map_or(0, |slash| slash + 1));
        let part = self.part(&format!("{directory}_rels/{file}.rels"))?;
        let links = part.parse()?;
        let links = children(links.root_element(), "Relationship").filter_map(|link| {
            let kind = link.attribute("Type")?.rsplit('/').next()?.to_owned();
            let target = resolve(directory, link.attribute("Target")?);
            Some((link.attribute("Id")?.to_owned(), Relationship { kind, target }))
        });
        Ok(links.collect())
    }
}

impl Part {
    pub fn parse(&self) -> Result<Document<'_>, Fault> {
        Document::parse(&self.text).map_err(|cause| self.damaged(cause))
    }

    pub fn damaged(&self, cause: impl Display) -> Fault {
        damaged_part(&self.name, cause)
    }
}

fn damaged_part(name: &str, cause: impl Display) -> Fault {
    Fault::Damaged(format!("{name}: {cause}"))
}

fn resolve(directory: &str, target: &str) -> String {
    let target = percent_encoding::percent_decode_str(target).decode_utf8_lossy();
    let base = if target.starts_with('/') { "" } else { directory };
    let mut segments = Vec::new();
    for segment in base.split('/').chain(target.split('/')) {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    segments.join("/")
}

pub(super) fn children<'a, 'x>(node: Node<'a, 'x>, name: &'static str) -> impl Iterator<Item = Node<'a, 'x>> {
    node.children().filter(move |child| child.tag_name().name() == name)
}

pub(super) fn descendants<'a, 'x>(node: Node<'a, 'x>, name: &'static str) -> impl Iterator<Item = Node<'a, 'x>> {
    node.descendants().filter(move |child| child.tag_name().name() == name)
}

/// The part that an element's `r:id` leads to.
pub(super) fn linked<'a>(node: Node, links: &'a HashMap<String, Relationship>) -> Result<&'a Relationship, Fault> {
    let id = node.attributes().find(|attribute| attribute.name() == "id" && attribute.namespace().is_some());
    id.and_then(|id| links.get(id.value()))
        .ok_or_else(|| Fault::Damaged(format!("a <{}> leads to no part", node.tag_name().name())))
}
