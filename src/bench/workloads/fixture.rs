//! The files that exist before a workload starts.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::{Context, KB, MB};
use crate::bench::call::Call;

pub const SMALL_FILE: &str = "/small/1k.txt";
pub const MEDIUM_FILE: &str = "/small/32k.txt";
pub const SHARED_FILES: usize = 64;
pub const WIDE_ENTRIES: usize = 1000;
pub const STORES: usize = 100;
pub const LARGE_STORE_FILES: usize = 10_000;
pub const LARGE_STORE_FILE_BYTES: usize = 10 * KB;
pub const LOG: &str = "/log.txt";
/// The ten lines that end the log.
pub const LOG_END: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Fixture {
    /// A file of 1 KB and one of 32 KB.
    Small,
    /// The files that several processes share.
    Shared,
    /// A directory of 1,000 entries.
    Wide,
    /// A log of this many MB.
    Log(usize),
    /// The source tree.
    Tree,
    /// 10,000 files of 10 KB.
    LargeStore,
    /// 100 stores.
    Stores,
    /// The user's documents.
    Documents,
}

type Files<'a> = Box<dyn Iterator<Item = (String, String)> + 'a>;

impl Fixture {
    /// Whether it is there to show how one server grows, and would take a peer many minutes to write.
    pub fn is_large(self) -> bool {
        matches!(self, Self::LargeStore | Self::Log(2..))
    }

    /// The calls that make it in a namespace.
    pub fn calls<'a>(self, cx: &'a Context) -> Box<dyn Iterator<Item = Call> + 'a> {
        match self {
            Self::Log(megabytes) => {
                let filler = cx.log_bytes(megabytes) - LOG_END.len() - 1;
                let parts = (0..filler).step_by(MB).map(move |at| cx.inputs.prose.cut(MB.min(filler - at), at));
                Box::new(parts.chain([format!("\n{LOG_END}")]).map(|part| cx.append(LOG, &part)))
            }
            Self::Stores => Box::new(
                (0..cx.scaled(STORES))
                    .map(|n| Call::new("write", json!({"path": "/note", "content": "x", "store": store_name(n)}))),
            ),
            _ => Box::new(self.files(cx).map(|(path, text)| cx.write(&path, &text))),
        }
    }

    /// Makes it in a directory on disk.
    pub fn write_to(self, root: &Path, cx: &Context) -> Result<()> {
        for (path, text) in self.files(cx) {
            let path = root.join(path.trim_start_matches('/'));
            std::fs::create_dir_all(path.parent().unwrap_or(root))?;
            std::fs::write(path, text)?;
        }
        if self == Self::Documents {
            for document in &cx.inputs.documents {
                std::fs::copy(document, root.join(document.file_name().unwrap_or_default()))?;
            }
        }
        Ok(())
    }

    fn files<'a>(self, cx: &'a Context) -> Files<'a> {
        match self {
            Self::Small => Box::new(
                [(SMALL_FILE, KB), (MEDIUM_FILE, 32 * KB)]
                    .into_iter()
                    .map(|(path, bytes)| (path.into(), cx.text(bytes, 0))),
            ),
            Self::Shared => Box::new((0..SHARED_FILES).map(|n| cx.shared_file(n, 0))),
            Self::Wide => Box::new(cx.wide_entries().map(|name| (format!("/wide/{name}"), name))),
            Self::Tree => Box::new(cx.corpus().files.iter().map(|(path, text)| (path.clone(), text.to_string()))),
            Self::LargeStore => Box::new((0..cx.scaled(LARGE_STORE_FILES)).map(|n| cx.large_store_file(n))),
            Self::Log(_) | Self::Stores | Self::Documents => Box::new(std::iter::empty()),
        }
    }
}

pub fn store_name(n: usize) -> String {
    format!("store-{n}")
}

impl Context<'_> {
    pub(super) fn wide_entries(&self) -> impl Iterator<Item = String> + use<> {
        (0..self.scaled(WIDE_ENTRIES)).map(|n| format!("entry-{n}.txt"))
    }

    pub(super) fn log_bytes(&self, megabytes: usize) -> usize {
        self.scaled(megabytes * MB) + LOG_END.len() + 1
    }

    /// A path and a text that starts with it, so that a reader can tell the file whoever wrote it last.
    pub(super) fn shared_file(&self, n: usize, variant: usize) -> (String, String) {
        let path = format!("/shared/{n}.txt");
        let text = format!("{path} {}", self.text(KB, variant));
        (path, text)
    }

    pub(super) fn large_store_file(&self, n: usize) -> (String, String) {
        (format!("/part{}/{n}.txt", n / 100), self.inputs.prose.cut(LARGE_STORE_FILE_BYTES, n))
    }
}
