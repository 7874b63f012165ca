//! HWPX, the format of the Hangul word processor.
//!
//! All text of the body is kept, in order: an element that is not known here is searched for paragraphs rather than
//! skipped. A table, text box or caption follows the paragraph that anchors it, and notes come last.

mod equation;
mod outline;
mod symbols;

use std::collections::HashMap;
use std::fmt::Write;

use roxmltree::Node;

use self::outline::{Outline, Role};
use super::Fault;
use super::baseline::Baseline;
use super::markdown::{self, Cell};
use super::package::{self, Package};

const MANIFEST: &str = "META-INF/manifest.xml";

pub(super) fn convert(bytes: &[u8]) -> Result<String, Fault> {
    let mut package = Package::open(bytes)?;
    if package.has(MANIFEST) && package.part(MANIFEST)?.text.contains("encryption-data") {
        return Err(Fault::Password);
    }
    let header = package.part("Contents/header.xml")?;
    let header = header.parse()?;
    let mut reader = Reader { outline: Outline::of(&header), baselines: baselines(header.root()), notes: Vec::new() };
    let mut blocks = Vec::new();
    for name in sections(&mut package)? {
        reader.blocks(package.part(&name)?.parse()?.root_element(), &mut blocks)?;
    }

    let mut out = String::new();
    for block in &blocks {
        match block {
            Block::Line(Role::Body, line) => markdown::push_paragraph(&mut out, line),
            Block::Line(Role::Heading(level), line) => drop(write!(out, "{} {line}\n\n", "#".repeat(*level))),
            Block::Line(Role::Item { depth, marker }, line) => {
                let _ = write!(out, "{}{marker} {line}\n\n", "    ".repeat(*depth));
            }
            Block::Table(cells) => markdown::push_table(&mut out, cells)?,
        }
    }
    for (number, note) in (1..).zip(&reader.notes) {
        let _ = write!(out, "[^{number}]: {note}\n\n");
    }
    Ok(out)
}

/// The names of the body's parts, in reading order.
fn sections(package: &mut Package) -> Result<Vec<String>, Fault> {
    let contents = package.part("Contents/content.hpf")?;
    let tree = contents.parse()?;
    let names: Vec<String> = package::descendants(tree.root(), "itemref")
        .filter_map(|reference| {
            let mut items = package::descendants(tree.root(), "item");
            let path = items.find(|item| item.attribute("id") == reference.attribute("idref"))?.attribute("href")?;
            let name = path.rsplit('/').next()?;
            name.starts_with("section").then(|| format!("Contents/{name}"))
        })
        .collect();
    if names.is_empty() { Err(contents.damaged("it lists no section")) } else { Ok(names) }
}

/// The character shapes that are raised or lowered, by id.
fn baselines(header: Node) -> HashMap<String, Baseline> {
    let shapes = package::descendants(header, "charPr").filter_map(|shape| {
        let baseline = shape.children().find_map(|property| match property.tag_name().name() {
            "supscript" => Some(Baseline::Raised),
            "subscript" => Some(Baseline::Lowered),
            _ => None,
        })?;
        Some((shape.attribute("id")?.to_owned(), baseline))
    });
    shapes.collect()
}

enum Block {
    /// Escaped text, never empty.
    Line(Role, String),
    /// Sorted.
    Table(Vec<Cell>),
}

struct Reader {
    outline: Outline,
    baselines: HashMap<String, Baseline>,
    notes: Vec<String>,
}

/// A paragraph while it is read.
#[derive(Default)]
struct Paragraph {
    line: String,
    /// Not yet escaped, because what needs escaping can straddle two runs.
    pending: String,
    anchored: Vec<Block>,
    in_deletion: bool,
}

impl Paragraph {
    fn push_markup(&mut self, markup: &str) {
        markdown::push_text(&mut self.line, &self.pending);
        self.pending.clear();
        self.line.push_str(markup);
    }
}

impl Reader {
    /// Appends the paragraphs anywhere below `node`.
    fn blocks(&mut self, node: Node, blocks: &mut Vec<Block>) -> Result<(), Fault> {
        for child in content(node) {
            if child.tag_name().name() != "p" {
                self.blocks(child, blocks)?;
                continue;
            }
            let mut paragraph = Paragraph::default();
            self.inlines(child, &mut paragraph)?;
            paragraph.push_markup("");
            let line = paragraph.line.trim();
            if !line.is_empty() {
                blocks.push(Block::Line(self.outline.role(child), line.to_owned()));
            }
            blocks.append(&mut paragraph.anchored);
        }
        Ok(())
    }

    fn inlines(&mut self, node: Node, paragraph: &mut Paragraph) -> Result<(), Fault> {
        for child in content(node) {
            match child.tag_name().name() {
                "t" => {
                    let baseline = node.attribute("charPrIDRef").and_then(|id| self.baselines.get(id));
                    push_run(child, baseline.copied().unwrap_or(Baseline::Normal), paragraph);
                }
                "compose" => paragraph.pending.push_str(child.attribute("composeText").unwrap_or_default()),
                "mainText" => paragraph.pending.push_str(child.text().unwrap_or_default()),
                "autoNum" if matches!(child.attribute("numType"), Some("PICTURE" | "TABLE" | "EQUATION")) => {
                    paragraph.pending.push_str(child.attribute("num").unwrap_or_default());
                }
                "script" => {
                    let latex = equation::to_latex(child.text().unwrap_or_default());
                    if !latex.is_empty() {
                        paragraph.push_markup(&format!("${latex}$"));
                    }
                }
                "footNote" | "endNote" => {
                    let note = self.flattened(child)?;
                    self.notes.push(note);
                    paragraph.push_markup(&format!("[^{}]", self.notes.len()));
                }
                "tbl" => self.table(child, &mut paragraph.anchored)?,
                "subList" => self.blocks(child, &mut paragraph.anchored)?,
                "header" | "footer" | "hiddenComment" | "fieldBegin" | "secPr" | "linesegarray" => {}
                _ => self.inlines(child, paragraph)?,
            }
        }
        Ok(())
    }

    fn table(&mut self, table: Node, blocks: &mut Vec<Block>) -> Result<(), Fault> {
        for caption in package::children(table, "caption") {
            self.blocks(caption, blocks)?;
        }
        let rows = package::children(table, "tr");
        let sources: Vec<(u32, u32, Node)> = (0..)
            .zip(rows)
            .flat_map(|(row, cells)| (0..).zip(package::children(cells, "tc")).map(move |(at, cell)| (row, at, cell)))
            .collect();
        // A table of one cell is a frame around ordinary paragraphs.
        if let [(_, _, frame)] = sources[..] {
            return self.blocks(frame, blocks);
        }
        let mut cells = Vec::new();
        for (row, column, cell) in sources {
            let address = |name| package::children(cell, "cellAddr").next()?.attribute(name)?.parse().ok();
            let (row, column) = (address("rowAddr").unwrap_or(row), address("colAddr").unwrap_or(column));
            cells.push(Cell { row, column, text: self.flattened(cell)? });
        }
        markdown::sort(&mut cells);
        blocks.push(Block::Table(cells));
        Ok(())
    }

    /// All that is below `node` on one line, which is what a cell or a note can hold.
    fn flattened(&mut self, node: Node) -> Result<String, Fault> {
        let mut blocks = Vec::new();
        self.blocks(node, &mut blocks)?;
        let mut lines = Vec::new();
        for block in blocks {
            match block {
                Block::Line(Role::Item { marker, .. }, line) => lines.push(format!("{marker} {line}")),
                Block::Line(_, line) => lines.push(line),
                Block::Table(cells) => lines.extend(
                    cells
                        .chunk_by(|a, b| a.row == b.row)
                        .filter(|row| row.iter().any(|cell| !cell.text.is_empty()))
                        .map(|row| row.iter().map(|cell| cell.text.as_str()).collect::<Vec<_>>().join(" / ")),
                ),
            }
        }
        Ok(lines.join("<br>"))
    }
}

/// The child elements, but only the first of a `<switch>`, whose branches say the same for different readers.
fn content<'a, 'x>(node: Node<'a, 'x>) -> impl Iterator<Item = Node<'a, 'x>> {
    node.children().filter(Node::is_element).take(if node.tag_name().name() == "switch" { 1 } else { usize::MAX })
}

fn push_run(run: Node, baseline: Baseline, paragraph: &mut Paragraph) {
    for piece in run.children() {
        let text = match piece.tag_name().name() {
            _ if piece.is_text() => piece.text().unwrap_or_default(),
            "lineBreak" => "\n",
            "tab" | "nbSpace" | "fwSpace" => " ",
            "hyphen" => "-",
            mark @ ("deleteBegin" | "deleteEnd") => {
                paragraph.in_deletion = mark == "deleteBegin";
                ""
            }
            _ => "",
        };
        if !paragraph.in_deletion {
            paragraph.pending.push_str(&baseline.apply(text));
        }
    }
}
