//! The commands that look after a database: `init`, `check`, `gc` and `purge`.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;

use super::print;
use crate::database::persistence::LEASE;
use crate::database::{Database, KeyKind, Summary};
use crate::mcp::{Caller, Server};
use crate::namespace::change::Revision;
use crate::namespace::check;
use crate::volume::Time;

pub async fn init(database: &Database, rls: bool) -> Result<()> {
    for note in database.init(rls).await? {
        print(&note)?;
    }
    eprintln!("The schema is ready.");
    if rls {
        eprintln!(
            "Give the role vfs_app a password (\\password vfs_app in psql), connect as it, and set VFS_ENABLE_RLS=true.\n\
             If mcp-virtual-fs created that role, it has a published password until you do."
        );
    }
    Ok(())
}

async fn require_every_session(database: &Database) -> Result<()> {
    ensure!(
        !database.is_confined().await?,
        "row-level security hides sessions from this role; connect as the schema's owner"
    );
    Ok(())
}

pub async fn check(database: &Database) -> Result<()> {
    require_every_session(database).await?;
    let (mut namespaces, mut entries, mut changes, mut problems) = (0, 0, 0, 0);
    for kind in [KeyKind::Store, KeyKind::Session, KeyKind::Scratch] {
        for Summary { address, .. } in database.list(kind, None).await? {
            let report = check::check(database, &address.key).await?;
            for problem in &report.problems {
                print(&format!("{} {:?}: {problem}", <&str>::from(kind), address.key.name))?;
            }
            (namespaces, entries, changes) = (namespaces + 1, entries + report.entries, changes + report.changes);
            problems += report.problems.len();
        }
    }
    ensure!(problems == 0, "found {problems} problems in {namespaces} namespaces");
    print(&format!("ok: {namespaces} namespaces, {entries} entries, {changes} changes"))
}

#[derive(Args)]
pub struct Gc {
    /// How long a session must have gone without a change
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = humantime::parse_duration)]
    older_than: Duration,
    /// Remove named sessions too, not only scratch sessions
    #[arg(long)]
    named: bool,
    /// List them and remove nothing
    #[arg(long)]
    dry_run: bool,
}

impl Gc {
    pub async fn run(self, database: &Database) -> Result<()> {
        require_every_session(database).await?;
        let newest = Time(Time::now().0.saturating_sub(self.older_than.as_micros().try_into().unwrap_or(i64::MAX)));
        let mut removed = 0;
        for kind in [KeyKind::Scratch].into_iter().chain(self.named.then_some(KeyKind::Session)) {
            for session in database.list(kind, None).await?.into_iter().filter(|session| session.updated <= newest) {
                // One that has changed since it was listed stays.
                if self.dry_run || database.remove(&session.address, session.revision).await? {
                    print(&format!("{}\t{}", session.address.key.name, session.updated))?;
                    removed += 1;
                }
            }
        }
        eprintln!("{} {removed} sessions.", if self.dry_run { "Would remove" } else { "Removed" });
        if removed > 0 && !self.dry_run {
            database.scrub().await?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Purge {
    /// The store to erase
    #[arg(long, value_name = "NAME", required_unless_present = "session", conflicts_with = "session")]
    store: Option<String>,
    /// The session to erase
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Erase only its past, and keep its files
    #[arg(long)]
    history: bool,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
}

impl Purge {
    pub async fn run(self, server: &Server, caller: &Caller) -> Result<()> {
        let database = server.namespaces.database();
        let (what, name, kinds) = match (&self.store, &self.session) {
            (Some(store), _) => ("store", store.as_str(), &[KeyKind::Store][..]),
            // A named session may have started from the scratch session of its id, which holds the same files.
            (None, session) => {
                ("session", session.as_deref().unwrap_or_default(), &[KeyKind::Scratch, KeyKind::Session][..])
            }
        };
        let mut found = Vec::new();
        for &kind in kinds {
            found.extend(
                database.list(kind, Some(name)).await?.into_iter().filter(|found| *found.address.key.name == *name),
            );
        }
        ensure!(!found.is_empty(), "there is no {what} {name:?}");
        let subject = format!("{} {what} {name:?}", if self.history { "the history of the" } else { "the" });
        if !self.yes {
            confirm(&format!("Erase {subject} for good?"))?;
        }
        for Summary { address, .. } in found {
            if self.history {
                server.namespaces.open(&address.key, &caller.author)?.purge_history().await?;
            } else {
                database.remove(&address, Revision(u64::MAX)).await?;
            }
        }
        database.scrub().await?;
        // Once any lease has run out, no process answers from what was erased.
        tokio::time::sleep(LEASE).await;
        eprintln!("Erased {subject}.");
        Ok(())
    }
}

fn confirm(question: &str) -> Result<()> {
    ensure!(std::io::stdin().is_terminal(), "there is no terminal to ask on; pass --yes");
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if !matches!(answer.trim(), "y" | "Y" | "yes") {
        bail!("nothing was erased");
    }
    Ok(())
}
