//! Small documents, built for tests. `tests/suite/documents.rs` includes this file too.

use std::io::{Cursor, Write};

const OFFICE: &str = "http://schemas.openxmlformats.org/officeDocument/2006";

pub fn zip(parts: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in parts {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).expect("a new part");
        zip.write_all(text.as_bytes()).expect("a write to memory");
    }
    zip.finish().expect("a write to memory").into_inner()
}

/// Each link is a kind and a target, and its id is `r` and its index.
fn links(links: &[(&str, &str)]) -> String {
    let links = links.iter().enumerate().map(|(index, (kind, target))| {
        format!("<Relationship Id='r{index}' Type='{OFFICE}/relationships/{kind}' Target='{target}'/>")
    });
    let links: String = links.collect();
    format!(
        "<Relationships xmlns='http://schemas.openxmlformats.org/package/2006/relationships'>{links}</Relationships>"
    )
}

/// A DOCX of this body, with a footnote 1 to refer to.
pub fn docx(body: &str) -> Vec<u8> {
    let main = "http://schemas.openxmlformats.org/wordprocessingml/2006/main";
    let spaces =
        format!("xmlns='{main}' xmlns:w='{main}' xmlns:m='{OFFICE}/math' xmlns:v='urn:schemas-microsoft-com:vml'");
    let note = "<footnote w:id='1'><p><r><t>The note.</t></r></p></footnote>";
    zip(&[
        ("_rels/.rels", &links(&[("officeDocument", "word/document.xml")])),
        ("word/_rels/document.xml.rels", &links(&[("footnotes", "footnotes.xml")])),
        ("word/document.xml", &format!("<document {spaces}><body>{body}</body></document>")),
        ("word/footnotes.xml", &format!("<footnotes {spaces}>{note}</footnotes>")),
    ])
}

/// A PPTX of three slides: one that says `text` and has notes, a blank one, and a hidden one.
pub fn pptx(text: &str) -> Vec<u8> {
    let spaces = format!(
        "xmlns='http://schemas.openxmlformats.org/presentationml/2006/main' xmlns:r='{OFFICE}/relationships' \
         xmlns:a='http://schemas.openxmlformats.org/drawingml/2006/main'"
    );
    let shapes = |text| {
        format!("<cSld><spTree><sp><txBody><a:p><a:r><a:t>{text}</a:t></a:r></a:p></txBody></sp></spTree></cSld>")
    };
    let order = "<sldId id='1' r:id='r2'/><sldId id='2' r:id='r0'/><sldId id='3' r:id='r1'/>";
    zip(&[
        ("_rels/.rels", &links(&[("officeDocument", "ppt/presentation.xml")])),
        ("ppt/presentation.xml", &format!("<presentation {spaces}><sldIdLst>{order}</sldIdLst></presentation>")),
        ("ppt/_rels/presentation.xml.rels", &links(&[("slide", "a.xml"), ("slide", "b.xml"), ("slide", "/ppt/c.xml")])),
        ("ppt/a.xml", &format!("<sld {spaces}>{}</sld>", shapes(""))),
        ("ppt/b.xml", &format!("<sld show='0' {spaces}>{}</sld>", shapes("Spare"))),
        ("ppt/c.xml", &format!("<sld {spaces}>{}</sld>", shapes(text))),
        ("ppt/_rels/c.xml.rels", &links(&[("notesSlide", "notes.xml")])),
        ("ppt/notes.xml", &format!("<notes {spaces}>{}</notes>", shapes("Speak slowly."))),
    ])
}

/// An XLSX with these rows, and an empty hidden sheet. Style 1 is a date, and style 2 has two decimals.
pub fn xlsx(rows: &str, shared_strings: &str) -> Vec<u8> {
    let sheets = "<sheet name='Data' r:id='r0'/><sheet name='Old' state='hidden' r:id='r1'/>";
    let parts = [("worksheet", "a.xml"), ("worksheet", "b.xml"), ("sharedStrings", "s.xml"), ("styles", "f.xml")];
    zip(&[
        ("_rels/.rels", &links(&[("officeDocument", "xl/workbook.xml")])),
        (
            "xl/workbook.xml",
            &format!("<workbook xmlns:r='{OFFICE}/relationships'><sheets>{sheets}</sheets></workbook>"),
        ),
        ("xl/_rels/workbook.xml.rels", &links(&parts)),
        ("xl/a.xml", &format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")),
        ("xl/b.xml", "<worksheet><sheetData/></worksheet>"),
        ("xl/s.xml", &format!("<sst>{shared_strings}</sst>")),
        (
            "xl/f.xml",
            "<styleSheet><numFmts><numFmt numFmtId='164' formatCode='dd.mm.yy'/></numFmts>\
             <cellXfs><xf numFmtId='0'/><xf numFmtId='164'/><xf numFmtId='4'/></cellXfs></styleSheet>",
        ),
    ])
}

/// An HWPX of this body. Paragraph shape 1 is a heading, 2 and 3 are the levels of a numbered list, 4 is a bullet.
/// Style 1 is a heading, and character shape 1 is raised.
pub fn hwpx(body: &str) -> Vec<u8> {
    zip(&[
        (
            "Contents/content.hpf",
            "<package><manifest><item id='s' href='Contents/section0.xml'/></manifest>\
             <spine><itemref idref='s'/></spine></package>",
        ),
        (
            "Contents/header.xml",
            "<head><numbering id='1'><paraHead start='1' numFormat='DIGIT'>^1.</paraHead>\
             <paraHead start='1' numFormat='HANGUL_SYLLABLE'>^2)</paraHead></numbering>\
             <paraPr id='1'><heading type='OUTLINE' level='1'/></paraPr>\
             <paraPr id='2'><heading type='NUMBER' idRef='1' level='0'/></paraPr>\
             <paraPr id='3'><heading type='NUMBER' idRef='1' level='1'/></paraPr>\
             <paraPr id='4'><heading type='BULLET' level='2'/></paraPr><charPr id='1'><supscript/></charPr><style id='1' name='heading 3'/></head>",
        ),
        ("Contents/section0.xml", &format!("<sec xmlns='http://www.hancom.co.kr/hwpml/2011/paragraph'>{body}</sec>")),
    ])
}

/// A PDF with a page for each content stream. `/F` is a font and `/I` an image.
pub fn pdf(pages: &[&str]) -> Vec<u8> {
    let kids: String = (0..pages.len()).map(|page| format!("{} 0 R ", 5 + 2 * page)).collect();
    let mut objects = vec![
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        format!("<</Type/Pages/Kids[{kids}]/Count {}>>", pages.len()),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>".to_owned(),
        "<</Subtype/Image/Width 1/Height 1/ColorSpace/DeviceGray/BitsPerComponent 8/Length 1>>\nstream\nx\nendstream"
            .to_owned(),
    ];
    for content in pages {
        let resources = "/Resources<</Font<</F 3 0 R>>/XObject<</I 4 0 R>>>>";
        let contents = objects.len() + 2;
        objects.push(format!("<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]{resources}/Contents {contents} 0 R>>"));
        objects.push(format!("<</Length {}>>\nstream\n{content}\nendstream", content.len()));
    }
    let (mut file, size) = ("%PDF-1.4\n".to_owned(), objects.len() + 1);
    let mut table = format!("xref\n0 {size}\n0000000000 65535 f \n");
    for (number, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!("{file}{table}trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{}\n%%EOF\n", file.len()).into_bytes()
}
