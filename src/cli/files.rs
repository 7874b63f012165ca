//! The commands that move bytes in and out: `cat` and `import`.

use std::io::{IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use tokio::sync::mpsc;

use crate::database::{Key, KeyKind};
use crate::limits::Limits;
use crate::mcp::{Caller, Server};
use crate::namespace::Namespace;
use crate::text::{floor_boundary, printable, show};
use crate::volume::source::Source;
use crate::volume::{Data, Mutation, Precondition, Task, Turn, VirtualPath, Volume};

/// How much an import sends as one change.
const BATCH_BYTES: usize = 8 << 20;
const BATCH_ENTRIES: usize = 2000;

/// Which namespace a command works on.
#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// A store
    #[arg(long, value_name = "NAME")]
    store: Option<String>,
    /// A session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
}

impl Target {
    fn key(&self) -> Result<Key> {
        Ok(match &self.store {
            Some(store) => Key::parse(KeyKind::Store, store)?,
            None => Key::parse(KeyKind::Session, self.session.as_deref().unwrap_or_default())?,
        })
    }

    /// Opens it to read. A scratch session is read where it is, since naming it would start a copy.
    async fn open_to_read(&self, server: &Server, caller: &Caller) -> Result<Namespace> {
        let mut key = self.key()?;
        if key.kind == KeyKind::Session
            && server.namespaces.database().list(key.kind, Some(&key.name)).await?.is_empty()
        {
            key.kind = KeyKind::Scratch;
        }
        Ok(server.namespaces.open(&key, &caller.author)?)
    }
}

#[derive(Args)]
pub struct Cat {
    #[command(flatten)]
    target: Target,
    path: String,
}

impl Cat {
    pub async fn run(self, server: &Server, caller: &Caller) -> Result<()> {
        let namespace = self.target.open_to_read(server, caller).await?;
        let file = namespace.view(Turn::default()).await?.open(&namespace.resolve(&self.path)?)?;
        let copy = move |task: &Task| -> Result<()> {
            let (source, mut output) = (Source::of_utf8(&file), std::io::stdout().lock());
            let (mut blocks, on_terminal) = (source.blocks(0, task), output.is_terminal());
            while let Some(block) = if on_terminal { blocks.next_lines()? } else { blocks.next_bytes()? } {
                if on_terminal {
                    show(&block).lines().try_for_each(|line| {
                        writeln!(output, "{}", line.split('\t').map(printable).collect::<Vec<_>>().join("\t"))
                    })?;
                } else {
                    output.write_all(&block)?;
                }
            }
            Ok(output.flush()?)
        };
        Task::default().run_blocking(move |task| Ok(copy(task))).await?
    }
}

#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    target: Target,
    /// The directory whose contents are copied; files of the same path are replaced
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Also copy .git and what .gitignore names
    #[arg(long)]
    include_ignored: bool,
}

impl Import {
    pub async fn run(self, server: &Server, caller: &Caller) -> Result<()> {
        ensure!(self.directory.is_dir(), "{} is not a directory", self.directory.display());
        let namespace = server.namespaces.open(&self.target.key()?, &caller.author)?;
        let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("{spinner} {bytes} imported")?);
        // The next batch is read while this one commits.
        let (batches, mut ready) = mpsc::channel(1);
        let mut reader =
            Reader { batches, batch: Vec::new(), batch_bytes: 0, limits: server.limits, bar: bar.clone(), files: 0 };
        let reading = tokio::task::spawn_blocking(move || reader.tree(&self).map(|()| reader.files));
        while let Some(batch) = ready.recv().await {
            namespace.batch(batch, Turn::default()).await.context("the import stopped part-way")?;
        }
        let files = reading.await?.context("the import stopped part-way")?;
        bar.finish_and_clear();
        eprintln!("Imported {files} files, {}.", HumanBytes(bar.position()));
        Ok(())
    }
}

/// Turns a directory into batches of mutations.
struct Reader {
    batches: mpsc::Sender<Vec<Mutation>>,
    batch: Vec<Mutation>,
    batch_bytes: usize,
    limits: Limits,
    bar: ProgressBar,
    files: u64,
}

impl Reader {
    fn tree(&mut self, import: &Import) -> Result<()> {
        let (root, skip_ignored) = (&import.directory, !import.include_ignored);
        let mut walk = ignore::WalkBuilder::new(root);
        walk.standard_filters(false).git_ignore(skip_ignored).require_git(false).sort_by_file_name(Ord::cmp);
        let mut seen = std::collections::HashSet::new();
        for entry in walk.filter_entry(move |entry| !skip_ignored || entry.file_name() != ".git").build().skip(1) {
            let entry = entry?;
            let names: Option<Vec<&str>> = entry.path().strip_prefix(root)?.iter().map(|name| name.to_str()).collect();
            let path = names
                .context("its name is not UTF-8")
                .and_then(|names| Ok(VirtualPath::parse(&names.join("/"), &self.limits)?));
            match (path, entry.file_type()) {
                (Err(why), _) => self.skipped(entry.path(), &why.to_string()),
                (Ok(path), Some(kind)) if kind.is_dir() => self.push(Mutation::MakeDirectory { path }, 0)?,
                (Ok(path), _) if !seen.insert(path.clone()) => {
                    self.skipped(entry.path(), "another name is the same once composed")
                }
                (Ok(_), _) if entry.metadata()?.len() > self.limits.max_file_bytes => {
                    self.skipped(entry.path(), "it is over max_file_bytes")
                }
                (Ok(path), Some(kind)) if kind.is_file() => {
                    self.file(entry.path(), &path)
                        .with_context(|| format!("cannot read {}", entry.path().display()))?;
                }
                _ => self.skipped(entry.path(), "it is a link or a special file"),
            }
        }
        if skip_ignored {
            self.bar.suspend(|| {
                eprintln!("Any .git, and what .gitignore names, is left out; --include-ignored copies them.")
            });
        }
        self.send()
    }

    fn file(&mut self, source: &Path, path: &VirtualPath) -> Result<()> {
        let (mut file, mut piece, mut first) = (std::fs::File::open(source)?, Vec::new(), true);
        self.files += 1;
        loop {
            let more = (&mut file).take(BATCH_BYTES as u64).read_to_end(&mut piece)? == BATCH_BYTES;
            // A piece that ends inside a character would not count as text.
            let rest = piece.split_off(if more { floor_boundary(&piece, piece.len() - 1) } else { piece.len() });
            let (bytes, path, precondition) = (piece.len(), path.clone(), Precondition::None);
            let data = Data::copied(path.name(), std::mem::replace(&mut piece, rest).into());
            self.push(
                if first {
                    Mutation::Write { path, data, precondition }
                } else {
                    Mutation::Append { path, data, precondition }
                },
                bytes,
            )?;
            if !more {
                return Ok(());
            }
            first = false;
        }
    }

    fn push(&mut self, mutation: Mutation, bytes: usize) -> Result<()> {
        self.batch.push(mutation);
        self.batch_bytes += bytes;
        self.bar.inc(bytes as u64);
        if self.batch_bytes >= BATCH_BYTES / 2 || self.batch.len() >= BATCH_ENTRIES { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        self.batch_bytes = 0;
        if !self.batch.is_empty() && self.batches.blocking_send(std::mem::take(&mut self.batch)).is_err() {
            bail!("the database refused a part");
        }
        Ok(())
    }

    fn skipped(&self, path: &Path, why: &str) {
        self.bar.suspend(|| eprintln!("Skipped {}: {why}", printable(&path.to_string_lossy())));
    }
}
