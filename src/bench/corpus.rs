//! The text that workloads write, and the source tree that they search.
//!
//! All of it follows from the seed. The right answers come from naive scans here, never from a server.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use parking_lot::Mutex;
use regex::Regex;

use super::call::sorted;

/// The start of a word that only the planted lines hold.
pub const LONG_RARE_LITERAL: &str = "zebra_quokka_";
/// A part of it. PostgreSQL's planner may take a trigram index for a short literal and a full scan for a long one, so
/// either alone would misjudge a server that leaves the choice to it.
pub const RARE_LITERAL: &str = "quokka";
/// The extension of the planted files.
pub const RARE_EXTENSION: &str = "planted";
pub const PLANTED_FILES: usize = 5;

const GENERATED_FILES: usize = 1800;
const MAX_FILE_BYTES: u64 = 4 << 20;

/// A tree of text files, by absolute path.
pub struct Corpus {
    pub files: BTreeMap<String, Arc<str>>,
    /// The directory that comes nearest to holding a tenth of the bytes.
    pub directory: String,
    matches: Mutex<HashMap<String, Arc<[String]>>>,
}

impl Corpus {
    /// About 28 MB in 1,800 files, times `scale`.
    pub fn generate(scale: f64, seed: u64) -> Self {
        let mut writer = Writer::new(seed);
        let files = (0..(GENERATED_FILES as f64 * scale).ceil() as usize).map(|n| {
            // Many small files and a few large ones, as in a real project.
            let bytes = (530.0 * 150f64.powf(writer.rng.f64())) as usize;
            let extension = if n % 20 == 0 { "md" } else { "rs" };
            let path = format!("/package{}/module{}/{}_{n}.{extension}", n % 11, n / 200, writer.word());
            (path, writer.source(bytes).into())
        });
        Self::new(files.collect())
    }

    /// The text files of a directory, as many times over as `scale` says.
    ///
    /// Left out is whatever servers treat differently: hidden and ignored files, binary or very large ones, and names
    /// that mean something in a glob.
    pub fn read(root: &Path, scale: f64) -> Result<Self> {
        let mut found = Vec::new();
        for entry in ignore::WalkBuilder::new(root).parents(false).sort_by_file_name(Ord::cmp).build() {
            let entry = entry.with_context(|| format!("could not read the tree {}", root.display()))?;
            let metadata = entry.metadata()?;
            let path: String =
                entry.path().strip_prefix(root)?.iter().map(|name| format!("/{}", name.display())).collect();
            let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
            if entry.depth() > 0
                && metadata.is_file()
                && metadata.len() <= MAX_FILE_BYTES
                && is_plain
                && let Ok(text) = String::from_utf8(std::fs::read(entry.path())?)
                && !text.contains('\0')
            {
                found.push((path, Arc::<str>::from(text)));
            }
        }
        ensure!(!found.is_empty(), "{} is not a directory with text files in it", root.display());
        let copies =
            (0..).flat_map(|copy| found.iter().map(move |(path, text)| (format!("/copy{copy}{path}"), text.clone())));
        Ok(Self::new(copies.take((found.len() as f64 * scale).ceil() as usize).collect()))
    }

    /// Plants a few lines and files, so that every search has hits in any tree, and the rare ones as many at any scale.
    fn new(mut files: BTreeMap<String, Arc<str>>) -> Self {
        let mut sizes: BTreeMap<&str, usize> = BTreeMap::new();
        for (path, text) in &files {
            for (slash, _) in path.match_indices('/').skip(1) {
                *sizes.entry(&path[..slash]).or_default() += text.len();
            }
        }
        let tenth = files.values().map(|text| text.len()).sum::<usize>() / 10;
        let nearest = sizes.into_iter().min_by_key(|(_, bytes)| bytes.abs_diff(tenth));
        let directory = nearest.map_or("/planted", |(path, _)| path).to_owned();
        // The rare word goes into ordinary files, since a hit costs as much as the file that it is in.
        for n in 0..PLANTED_FILES {
            let index = (2 * n + 1) * files.len() / (2 * PLANTED_FILES);
            if let Some(text) = files.values_mut().nth(index) {
                *text = format!("{text}\nlet {LONG_RARE_LITERAL}{n} = 1;\n").into();
            }
        }
        for n in 0..PLANTED_FILES {
            let text = format!("// TODO: part QZX204{n}ab\nreturn PlantedError;\n");
            files.insert(format!("{directory}/planted{n}.{RARE_EXTENSION}"), text.into());
        }
        Self { files, directory, matches: Mutex::default() }
    }

    pub fn bytes(&self) -> usize {
        self.files.values().map(|text| text.len()).sum()
    }

    /// A planted file, which lies in [`Self::directory`], and its text.
    pub fn planted(&self) -> (String, &str) {
        let path = format!("{}/planted0.{RARE_EXTENSION}", self.directory);
        let text = &self.files[&path];
        (path, text)
    }

    /// `path:line` for each line below `directory` (`""` for the root) that matches one of the harness's patterns.
    pub fn matches(&self, pattern: &str, directory: &str) -> Arc<[String]> {
        let scan = || {
            let regex = Regex::new(pattern).expect("the harness's patterns are valid");
            let prefix = format!("{directory}/");
            let mut hits = Vec::new();
            for (path, text) in self.files.iter().filter(|(path, _)| path.starts_with(&prefix)) {
                let matching = (1..).zip(text.lines()).filter(|(_, line)| regex.is_match(line));
                hits.extend(matching.map(|(number, _)| format!("{path}:{number}")));
            }
            sorted(hits)
        };
        self.matches.lock().entry(format!("{directory}\n{pattern}")).or_insert_with(scan).clone()
    }
}

/// An endless supply of ASCII source text, cheap enough to cut for every call.
pub struct Prose(String);

impl Prose {
    pub fn new(seed: u64) -> Self {
        Self(Writer::new(seed).source(1 << 20))
    }

    /// Exactly `bytes` of text, which differ from one `variant` to the next.
    pub fn cut(&self, bytes: usize, variant: usize) -> String {
        let mut text = String::with_capacity(bytes);
        let mut rest = &self.0[variant.wrapping_mul(7919) % self.0.len()..];
        while text.len() < bytes {
            text.push_str(&rest[..rest.len().min(bytes - text.len())]);
            rest = &self.0;
        }
        text
    }
}

/// Makes up code with the traits that matter to a server: quotes and line ends to escape, and words both common and rare.
struct Writer {
    rng: Rng,
    words: Vec<String>,
}

impl Writer {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let letter = |rng: &mut Rng, n: usize| {
            let letters: &[u8] = if n.is_multiple_of(2) { b"bcdfghklmnprstvw" } else { b"aeiou" };
            char::from(letters[rng.usize(..letters.len())])
        };
        let words = (0..5000).map(|_| (0..rng.usize(3..10)).map(|n| letter(&mut rng, n)).collect()).collect();
        Self { rng, words }
    }

    fn rank(&mut self) -> usize {
        (self.rng.f64().powi(4) * self.words.len() as f64) as usize
    }

    fn word(&mut self) -> &str {
        let rank = self.rank();
        &self.words[rank]
    }

    /// Whole lines, of at least `bytes` in all.
    fn source(&mut self, bytes: usize) -> String {
        let mut text = String::with_capacity(bytes + 100);
        while text.len() < bytes {
            let [a, b, c] = [self.rank(), self.rank(), self.rank()].map(|rank| &self.words[rank]);
            let _ = match self.rng.u32(..4000) {
                0 => writeln!(text, "    // TODO: {a} the {b}"),
                1 => writeln!(text, "        return {a}Error;"),
                2..40 => writeln!(text, "        Err({a}Error::{b}) => {c},"),
                40..400 => writeln!(text, "pub fn {a}_{b}(&self, {c}: usize) -> Result<Self> {{"),
                400..800 => writeln!(text, "}}\n"),
                800..1200 => writeln!(text, "        return self.{a}.{b}({c});"),
                1200..1700 => writeln!(text, "    /// The {a} of each {b}, unless it is a {c}."),
                1700..2100 => writeln!(text, "    {a}.insert(\"{b}\", \"{c}\\n\");"),
                2100..2600 => writeln!(text, "    if {a}.len() > {} && !{b} {{", self.rng.u16(..)),
                _ => writeln!(text, "    let {a} = {b}::new(&{c})?;"),
            };
        }
        text
    }
}
