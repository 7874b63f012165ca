//! Conversion in the real worker process: its limits, its life, and documents that would end a server.

#[path = "../../src/document/samples.rs"]
pub mod samples;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use mcp_vfs::document::{Converter, Format, Limits};
use mcp_vfs::error::Result;
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use tempfile::TempDir;

use crate::support::{Finished, Launch, PATIENCE, seeded};

/// A converter whose workers leave their process ids in a file.
struct Workers {
    converter: Converter,
    directory: TempDir,
}

impl Workers {
    fn new() -> Workers {
        Workers::with(Limits { timeout: PATIENCE, ..Limits::default() })
    }

    fn with(limits: Limits) -> Workers {
        let directory = TempDir::new().unwrap();
        let program = directory.path().join("worker");
        let script = format!("#!/bin/sh\necho $$ >> \"$0.started\"\nexec '{}' \"$@\"\n", Launch::BINARY);
        // By another process: a file that this one had open while a neighbouring test forked could not be run.
        let install = ["-c", r#"printf %s "$0" > "$1" && chmod +x "$1""#, &script];
        Finished::of(Command::new("sh").args(install).arg(&program)).success();
        Workers { converter: Converter::with_program(limits, program), directory }
    }

    async fn convert(&self, format: Format, bytes: Vec<u8>) -> Result<String> {
        self.converter.convert(format, bytes.into()).await
    }

    async fn convert_small(&self) -> Result<String> {
        self.convert(Format::Hwpx, samples::hwpx("<p><t>Hello</t></p>")).await
    }

    /// The error's text. The next document must convert as if nothing had happened.
    async fn refuses(&self, format: Format, bytes: Vec<u8>) -> String {
        let error = self.convert(format, bytes).await.map(|markdown| markdown.len()).unwrap_err().to_string();
        assert_eq!(self.convert_small().await.unwrap(), "Hello\n", "after {error}");
        error
    }

    fn started(&self) -> Vec<Pid> {
        let ids = std::fs::read_to_string(self.directory.path().join("worker.started")).unwrap_or_default();
        ids.lines().map(|id| Pid::from_raw(id.parse().unwrap()).unwrap()).collect()
    }

    /// Leaves one worker that will never answer, as one in an endless loop would not.
    async fn freeze(&self) -> Pid {
        self.convert_small().await.unwrap();
        let worker = *self.started().last().unwrap();
        kill_process(worker, Signal::STOP).unwrap();
        worker
    }
}

/// Waits on the runtime, since that is what collects an ended child.
async fn assert_ends(worker: Pid) {
    let ended = async {
        while test_kill_process(worker).is_ok() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, ended).await.expect("the worker is still there");
}

#[track_caller]
fn assert_error(error: &str, code: &str, cause: &str) {
    assert!(error.starts_with(code) && error.contains(cause), "{error}");
}

#[tokio::test]
async fn every_format_converts() {
    let workers = Workers::new();
    assert_eq!(workers.started(), []);
    for (format, bytes) in [
        (Format::Docx, samples::docx("<p><r><t>Hello</t></r></p>")),
        (Format::Hwpx, samples::hwpx("<p><t>Hello</t></p>")),
        (Format::Xlsx, samples::xlsx("<row><c t='s'><v>0</v></c></row>", "<si><t>Hello</t></si>")),
        (Format::Pptx, samples::pptx("Hello")),
        (Format::Pdf, samples::pdf(&["BT /F 12 Tf 50 500 Td (Hello) Tj ET"])),
    ] {
        assert!(workers.convert(format, bytes).await.unwrap().contains("Hello"), "{format:?}");
    }
}

#[tokio::test]
async fn a_burst_shares_workers_and_each_caller_gets_its_own_document() {
    let workers = Workers::new();
    let calls = 20 * std::thread::available_parallelism().unwrap().get();
    let burst = (0..calls).map(|n| workers.convert(Format::Hwpx, samples::hwpx(&format!("<p><t>{n}</t></p>"))));
    for (n, markdown) in futures::future::join_all(burst).await.into_iter().enumerate() {
        assert_eq!(markdown.unwrap(), format!("{n}\n"));
    }
    let started = workers.started();
    assert!(started.len() < calls / 2, "{} workers", started.len());
    drop(workers);
    for worker in started {
        assert_ends(worker).await;
    }
}

#[tokio::test]
async fn an_oversized_document_is_refused_without_a_worker() {
    let workers = Workers::with(Limits { max_document_bytes: 10, ..Limits::default() });
    assert_error(&workers.convert_small().await.unwrap_err().to_string(), "EFBIG", "the limit is 10");
    assert_eq!(workers.started(), []);
}

#[tokio::test]
async fn a_worker_that_never_answers_is_killed_at_the_timeout() {
    let workers = Workers::with(Limits { timeout: Duration::from_secs(2), ..Limits::default() });
    // On a slow machine even a small document can run out of time, or cost its worker.
    let error = loop {
        if workers.convert_small().await.is_ok() {
            let _ = kill_process(*workers.started().last().unwrap(), Signal::STOP);
            if let Err(error) = workers.convert_small().await {
                break error;
            }
        }
        assert!(workers.started().len() < 30, "no worker converts");
    };
    assert_error(&error.to_string(), "ETIMEDOUT", "within 2s");
    assert_ends(*workers.started().last().unwrap()).await;
}

#[tokio::test]
async fn a_cancelled_conversion_kills_its_worker() {
    let workers = Workers::new();
    let worker = workers.freeze().await;
    let _ = tokio::time::timeout(Duration::from_millis(20), workers.convert_small()).await;
    assert_ends(worker).await;
    assert_eq!(workers.convert_small().await.unwrap(), "Hello\n");
}

/// Two cells, at the corners of a table of this many rows and 702 columns.
fn sparse_sheet(rows: u32) -> Vec<u8> {
    samples::xlsx(&format!("<row><c r='ZZ1'><v>1</v></c><c r='A{rows}'><v>2</v></c></row>"), "")
}

#[test]
fn a_busy_worker_ends_when_its_server_goes() {
    let launch = Launch::new().arg("convert-worker");
    let mut worker = launch.command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    // It cannot finish: nobody reads its reply, which is far more than a pipe holds.
    let sheet = sparse_sheet(5_000);
    let frame = [&[Format::Xlsx as u8][..], &(sheet.len() as u64).to_le_bytes(), &sheet].concat();
    worker.stdin.take().unwrap().write_all(&frame).unwrap();
    assert!(worker.wait().unwrap().success());
}

#[tokio::test]
async fn deep_nesting_costs_one_error() {
    let workers = Workers::new();
    let nested = |open: &str, close: &str| open.repeat(200_000) + &close.repeat(200_000);
    let equation = format!("<p><script>{}</script></p>", nested("{", "}"));
    assert_error(&workers.refuses(Format::Hwpx, samples::hwpx(&equation)).await, "EINVAL", "nested too deeply");
    let string = format!("<si>{}</si>", nested("<r>", "</r>"));
    assert_error(&workers.refuses(Format::Xlsx, samples::xlsx("", &string)).await, "EINVAL", "nested too deeply");
    assert_error(&workers.refuses(Format::Docx, samples::docx(&nested("<p>", "</p>"))).await, "EFBIG", "nesting");
}

#[tokio::test]
async fn huge_spans_cost_one_error() {
    let workers = Workers::new();
    assert_error(&workers.refuses(Format::Xlsx, sparse_sheet(1_048_576)).await, "EFBIG", "1048576 rows");
    let table = "<p><tbl><tr><tc/><tc><cellAddr rowAddr='4294967295' colAddr='4294967295'/></tc></tr></tbl></p>";
    assert_error(&workers.refuses(Format::Hwpx, samples::hwpx(table)).await, "EFBIG", "a table spans");
}

#[tokio::test]
async fn a_zip_bomb_costs_one_error() {
    let mut bomb = samples::hwpx("");
    // The unpacked size, in the directory's entry for the last part.
    let entry = memchr::memmem::rfind(&bomb, b"PK\x01\x02").unwrap();
    let workers = Workers::new();
    for (declared, code, cause) in [(3_000_000_000u32, "EFBIG", "unpacks to more"), (5, "EINVAL", "section0.xml")] {
        bomb[entry + 24..entry + 28].copy_from_slice(&declared.to_le_bytes());
        assert_error(&workers.refuses(Format::Hwpx, bomb.clone()).await, code, cause);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn memory_is_limited_in_the_worker_and_in_the_server() {
    let workers = Workers::with(Limits { max_memory_bytes: 256 << 20, timeout: PATIENCE, ..Limits::default() });
    let megabyte = format!("<si><t>{}</t></si>", "x".repeat(1 << 20));
    let copies = |count| samples::xlsx(&"<row><c t='s'><v>0</v></c></row>".repeat(count), &megabyte);
    assert_error(&workers.refuses(Format::Xlsx, copies(400)).await, "EFBIG", "of memory");
    assert_error(&workers.refuses(Format::Xlsx, copies(33)).await, "EFBIG", "its Markdown is over");
    assert!(workers.convert(Format::Xlsx, copies(20)).await.unwrap().len() > 20 << 20);
}

#[tokio::test]
async fn a_corrupted_document_gives_text_or_names_the_damage() {
    let (workers, mut random) = (Workers::new(), seeded(5));
    let page = "BT /F 12 Tf 50 500 Td (Hello) Tj ET";
    let whole = [samples::docx(""), samples::hwpx(""), samples::xlsx("", ""), samples::pptx(""), samples::pdf(&[page])];
    for (format, mut bytes) in Format::ALL.into_iter().zip(whole).cycle().take(100) {
        let at = random.usize(..bytes.len());
        bytes[at] = random.u8(..);
        match workers.convert(format, bytes).await {
            Ok(markdown) => assert_ne!(markdown.trim(), ""),
            Err(error) => assert!(error.to_string().contains(&format!("the {} document is", format.name())), "{error}"),
        }
    }
}

#[derive(serde::Deserialize)]
struct Expectation {
    expect: String,
    contains: Vec<String>,
    #[serde(default)]
    latex: Vec<String>,
}

#[tokio::test]
#[ignore = "needs the corpus"]
async fn corpus_meets_expectations() {
    let corpus = PathBuf::from(std::env::var_os("VFS_DOCUMENT_CORPUS").expect("VFS_DOCUMENT_CORPUS names the folder"));
    let expected: BTreeMap<String, Expectation> =
        serde_json::from_slice(&std::fs::read(corpus.join("expected.json")).unwrap()).unwrap();
    assert!(!expected.is_empty());
    let workers = Workers::new();
    for (name, Expectation { expect, contains, latex }) in expected {
        let bytes = std::fs::read(corpus.join(&name)).unwrap();
        let format = Format::detect(&name, &bytes).unwrap_or_else(|| panic!("{name} is not seen as a document"));
        match (expect.as_str(), workers.convert(format, bytes).await) {
            ("error", Err(error)) => assert_error(&error.to_string(), "ENOTSUP", "password"),
            ("no_text_layer", Ok(markdown)) => assert!(markdown.contains("no text layer"), "{name}: {markdown}"),
            ("text", Ok(markdown)) => {
                let text = markdown.split_whitespace().collect::<Vec<_>>().join(" ");
                assert!(!text.contains("no text layer") && !text.contains("is damaged"), "{name}: {text}");
                for wanted in contains.iter().chain(&latex) {
                    assert!(text.contains(wanted), "{name} lacks {wanted:?}");
                }
            }
            (_, outcome) => panic!("{name}: expected {expect}, got {outcome:?}"),
        }
    }
}
