//! What each format converts to, on documents that `samples` builds.

use super::*;

#[track_caller]
fn assert_converts(format: Format, bytes: &[u8], expected: &[&str]) {
    let markdown = to_markdown(format, bytes).unwrap();
    assert_eq!(markdown.lines().filter(|line| !line.is_empty()).collect::<Vec<_>>(), expected);
}

#[test]
fn a_document_has_both_the_extension_and_the_signature() {
    for (name, head, expected) in [
        ("/a/Report.DOCX", &b"PK\x03\x04"[..], Some(Format::Docx)),
        ("locked.xlsx", OLE_SIGNATURE, Some(Format::Xlsx)),
        ("a.pdf", b"%PDF-1.7", Some(Format::Pdf)),
        ("mailed.pdf", b"\r\n%PDF-1.7\n%\xE2\xE3\xCF\xD3", Some(Format::Pdf)),
        ("notes.pdf", b"A file begins with %PDF-1.7", None),
        ("notes.hwpx", b"", None),
        ("a.zip", b"PK\x03\x04", None),
        ("pdf", b"%PDF-1.7", None),
    ] {
        assert_eq!(Format::detect(name, head), expected, "{name}");
    }
}

#[test]
fn docx_keeps_notes_text_boxes_and_equations() {
    let body = "<p><r><t>Claim</t></r><r><footnoteReference w:id='1'/></r></p>\
        <p><r><pict><v:shape><v:textbox><txbxContent><p><r><t>Boxed</t></r></p></txbxContent></v:textbox></v:shape></pict></r></p>\
        <p><m:oMath><m:f><m:num><m:r><m:t>a</m:t></m:r></m:num><m:den><m:r><m:t>b</m:t></m:r></m:den></m:f></m:oMath></p>";
    assert_converts(Format::Docx, &samples::docx(body), &["Claim[^1]", "Boxed", r"$\frac{a}{b}$", "[^1]: The note."]);
}

#[test]
fn docx_that_was_repaired_says_so() {
    let markdown = to_markdown(Format::Docx, &samples::docx("<p><r><t>Cut sh")).unwrap();
    assert!(markdown.starts_with("[This document is damaged") && markdown.contains("Cut sh"), "{markdown}");
}

#[test]
fn a_document_without_text_says_so() {
    assert_converts(Format::Hwpx, &samples::hwpx("<p/>"), &["[This document has no text.]"]);
}

#[test]
fn pptx_marks_every_slide_and_its_notes() {
    let expected = [
        "<!-- slide 1 -->",
        r"\> Not a note",
        "> **Speaker notes**",
        ">",
        "> Speak slowly.",
        "<!-- slide 2 -->",
        "<!-- slide 3, hidden -->",
        "Spare",
    ];
    assert_converts(Format::Pptx, &samples::pptx("&gt; Not a note"), &expected);
}

#[test]
fn pdf_marks_every_page_and_names_those_without_text() {
    let scan = "q 600 0 0 800 0 0 cm /I Do Q";
    let stamped = format!("{scan} BT /F 9 Tf 50 780 Td (Exhibit A) Tj ET");
    let pages = ["BT /F 12 Tf 50 500 Td (Both pre- and post-war.) Tj ET", scan, "", &stamped];
    let expected = [
        "<!-- page 1 -->",
        "Both pre- and post-war.",
        "<!-- page 2 -->",
        "[Page 2 has no text layer: it is a scan or a picture, and needs OCR.]",
        "<!-- page 3 -->",
        "[Page 3 has no text.]",
        "<!-- page 4 -->",
        "[Page 4 has no text layer: it is a scan or a picture, and needs OCR.]",
        "Exhibit A",
    ];
    assert_converts(Format::Pdf, &samples::pdf(&pages), &expected);
}

fn row(number: u32, cells: &[&str]) -> String {
    let cells: String = cells.iter().map(|text| format!("<c t='inlineStr'><is><t>{text}</t></is></c>")).collect();
    format!("<row r='{number}'>{cells}</row>")
}

#[track_caller]
fn assert_sheet(rows: &str, shared_strings: &str, expected: &[&str]) {
    let expected = [&["## Sheet: Data"], expected, &["## Sheet: Old (hidden)", "[This sheet has no cells.]"]].concat();
    assert_converts(Format::Xlsx, &samples::xlsx(rows, shared_strings), &expected);
}

#[test]
fn cells_stay_as_typed_and_the_table_keeps_its_shape() {
    let rows = row(1, &["a", "b", "c"]) + &row(2, &["NA", "", "NULL"]) + &row(4, &["x|y", "1,5", "R&amp;D\n007"]);
    let expected =
        ["| a | b | c |", "| --- | --- | --- |", "| NA | | NULL |", "| | | |", r"| x\|y | 1,5 | R&D<br>007 |"];
    assert_sheet(&rows, "", &expected);
}

#[test]
fn title_rows_stand_above_the_table() {
    let rows = row(2, &["", "# Sales"]) + &row(4, &["", "a", "b"]) + &row(5, &["", "1"]);
    assert_sheet(&rows, "", &[r"\# Sales", "| a | b |", "| --- | --- |", "| 1 | |"]);
    assert_sheet(&(row(1, &["only"]) + &row(2, &["column"])), "", &["| only |", "| --- |", "| column |"]);
}

#[test]
fn every_kind_of_cell_is_read_also_in_a_hidden_row() {
    let rows = "<row hidden='1'><c t='s'><v>0</v></c><c s='1'><v>39045</v></c><c s='2'><v>1234.567</v></c>\
        <c t='b'><v>1</v></c><c t='e'><v>#N/A</v></c><c><f>1+1</f><v>2</v></c><c r='H1'><f>SUM(C1:C9)</f><v/></c></row>";
    let strings = "<si><r><t>豊</t></r><r><rPr><b/></rPr><t>田_x000D_車</t></r><rPh><t>トヨタ</t></rPh></si>";
    let cells = "| 豊田<br>車 | 2006-11-24 | 1234.567 | TRUE | #N/A | 2 | | =SUM(C1:C9) |";
    assert_sheet(rows, strings, &[cells, &("| --- ".repeat(8) + "|")]);
}

fn paragraph(shape: u32, content: &str) -> String {
    format!("<p paraPrIDRef='{shape}'><run>{content}</run></p>")
}

fn inner(text: &str) -> String {
    format!("<subList>{}</subList>", paragraph(0, &format!("<t>{text}</t>")))
}

#[test]
fn hwpx_keeps_the_text_around_notes_boxes_and_equations() {
    let content = format!(
        "<t>Before</t><ctrl><footNote>{}</footNote></ctrl><t> and</t><rect><drawText>{}</drawText></rect>\
         <t><deleteBegin/> gone<deleteEnd/><tab/>after </t><equation><script>a over b</script></equation>",
        inner("The note."),
        inner("Boxed")
    );
    let body = paragraph(1, "<t>제목</t>") + "<p styleIDRef='1'><t>Part</t></p>" + &paragraph(0, &content);
    let expected = ["## 제목", "### Part", r"Before[^1] and after $\frac{a}{b}$", "Boxed", "[^1]: The note."];
    assert_converts(Format::Hwpx, &samples::hwpx(&body), &expected);
}

#[test]
fn hwpx_lists_show_their_numbers() {
    let body = [4, 2, 3, 3, 2, 3].map(|shape| paragraph(shape, "<t>x</t>")).concat();
    let expected = ["- x", "1. x", "    - 가) x", "    - 나) x", "2. x", "    - 가) x"];
    assert_converts(Format::Hwpx, &samples::hwpx(&body), &expected);
}

#[test]
fn hwpx_cells_keep_their_place_beside_merged_ones() {
    let cell = |row, column, text| format!("<tc>{}<cellAddr rowAddr='{row}' colAddr='{column}'/></tc>", inner(text));
    let table = format!("<tbl><tr>{}{}</tr><tr>{}</tr></tbl>", cell(0, 0, "tall"), cell(0, 1, "a|b"), cell(1, 1, "c"));
    let expected = [r"| tall | a\|b |", "| --- | --- |", "| | c |"];
    assert_converts(Format::Hwpx, &samples::hwpx(&paragraph(0, &table)), &expected);
}

#[test]
fn an_exponent_does_not_join_its_base() {
    let runs = |space: &str| {
        let run = |shift, text| format!("<r><rPr><vertAlign {space}val='{shift}'/></rPr><t>{text}</t></r>");
        run("baseline", "10") + &run("superscript", "-3") + "<r><t>g/2H</t></r>" + &run("subscript", "2")
    };
    let slide = "10</a:t></a:r><a:r><a:rPr baseline='30000'/><a:t>-3</a:t></a:r><a:r><a:t>g/2H</a:t></a:r>\
        <a:r><a:rPr baseline='-25000'/><a:t>2";
    let hangul = "<p><run><t>10</t></run><run charPrIDRef='1'><t>-3</t></run><run><t>g/2H₂</t></run></p>";
    for (format, bytes) in [
        (Format::Docx, samples::docx(&format!("<p>{}</p>", runs("w:")))),
        (Format::Xlsx, samples::xlsx("<row><c t='s'><v>0</v></c></row>", &format!("<si>{}</si>", runs("")))),
        (Format::Pptx, samples::pptx(slide)),
        (Format::Hwpx, samples::hwpx(hangul)),
    ] {
        let markdown = to_markdown(format, &bytes).unwrap();
        assert!(markdown.contains("10⁻³g/2H₂"), "{markdown}");
    }
}

#[test]
fn a_password_is_named() {
    let mut office = OLE_SIGNATURE.to_vec();
    office.extend("EncryptedPackage".encode_utf16().flat_map(u16::to_le_bytes));
    for format in [Format::Docx, Format::Xlsx, Format::Pptx] {
        assert_eq!(to_markdown(format, &office), Err(Fault::Password));
    }
    let hangul = samples::zip(&[("META-INF/manifest.xml", "<manifest><encryption-data/></manifest>")]);
    assert_eq!(to_markdown(Format::Hwpx, &hangul), Err(Fault::Password));

    let key = "ab".repeat(32);
    let lock = format!("/Root 1 0 R/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{key}>/U<{key}>>>");
    let pdf = String::from_utf8(samples::pdf(&[""])).unwrap().replace("/Root 1 0 R", &lock);
    assert_eq!(to_markdown(Format::Pdf, pdf.as_bytes()), Err(Fault::Password));
}

#[test]
fn damage_is_named() {
    let whole = [samples::docx(""), samples::hwpx(""), samples::xlsx("", ""), samples::pptx(""), samples::pdf(&[""])];
    for (format, bytes) in Format::ALL.into_iter().zip(&whole) {
        assert!(matches!(to_markdown(format, &bytes[..40]), Err(Fault::Damaged(_))), "{format:?} cut short");
        for (other, bytes) in Format::ALL.into_iter().zip(&whole).filter(|(other, _)| *other != format) {
            assert!(matches!(to_markdown(format, bytes), Err(Fault::Damaged(_))), "{other:?} called {format:?}");
        }
    }
    for rows in ["<row><c><v>1</v>", "<row><c t='s'><v>7</v></c></row>"] {
        let fault = to_markdown(Format::Xlsx, &samples::xlsx(rows, ""));
        assert!(matches!(&fault, Err(Fault::Damaged(cause)) if cause.starts_with("xl/a.xml: ")), "{fault:?}");
    }
}
