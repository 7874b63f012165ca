//! Applies mutations to the host.
//!
//! A change to a file holds that file's lock from looking at it to flushing it. A move or a removal, which may
//! concern any file below it, excludes every other change. Everything here blocks.

use std::hash::{BuildHasher, RandomState};
use std::io::{ErrorKind, Write};
use std::sync::Arc;

use cap_std::fs::{Dir, DirBuilder, Metadata, OpenOptions};
use parking_lot::{Mutex, MutexGuard, RwLock};

use super::sandbox::{Last, Place, Sandbox, text_of};
use super::view::{HostView, file_of, stat_of};
use super::{atomic, failure, hidden, names};
use crate::error::{Error, Result};
use crate::text::edit::Edit;
use crate::text::encoding::{self, HEAD_BYTES};
use crate::volume::copy::{Graft, check_distinct};
use crate::volume::source::BLOCK_BYTES;
use crate::volume::{
    Data, File, Found, Kind, Mutation, Outcome, Precondition, Task, Turn, Version, View, VirtualPath, Walk,
};

/// Keeps the changes of this process from overwriting each other.
#[derive(Default)]
pub struct Locks {
    tree: RwLock<()>,
    /// Files share these by the hash of their real paths.
    files: [Mutex<()>; 32],
    hasher: RandomState,
}

/// One call's way to change the host.
pub struct Changer<'a> {
    pub sandbox: &'a Arc<Sandbox>,
    pub locks: &'a Locks,
    pub task: &'a Task,
}

impl Changer<'_> {
    pub fn apply(&self, mutation: Mutation) -> Result<Outcome> {
        match mutation {
            Mutation::Write { path, data, precondition } => {
                self.on_file(&path, precondition, |place| write(place, &data.encoded(None)?.0))
            }
            Mutation::Append { path, data, precondition } => {
                self.on_file(&path, precondition, |place| self.append(place, &data, false))
            }
            Mutation::Edit { path, edit, dry_run, precondition } => {
                self.on_file(&path, precondition, |place| self.edit(place, &edit, dry_run))
            }
            Mutation::MakeDirectory { path } => self.on_file(&path, Precondition::None, |place| {
                let made = make_directory(place, None)?;
                place.flush()?;
                Ok(Outcome { entries: made.into(), ..Outcome::default() })
            }),
            Mutation::Remove { path, recursive, precondition } => {
                let _alone = self.locks.tree.write();
                let place = self.removable(&path, precondition)?;
                self.check_nothing_hidden(&place, &place.real)?;
                self.remove(&place, recursive)
            }
            Mutation::Move { source, destination, overwrite, precondition } => {
                let _alone = self.locks.tree.write();
                check_distinct(&source, &destination)?;
                self.rename(&self.removable(&source, precondition)?, &destination, overwrite)
            }
            Mutation::Copy { source, destination, overwrite } => self.copy(&source, &destination, overwrite),
        }
    }

    /// Appends, after ending the file's last line if it is unfinished.
    pub fn append_line(&self, path: &VirtualPath, data: &Data) -> Result<Outcome> {
        self.on_file(path, Precondition::None, |place| self.append(place, data, true))
    }

    pub fn graft(&self, graft: &Graft) -> Result<Outcome> {
        let _shared = self.locks.tree.read();
        self.create(graft, Last::Followed)
    }

    fn copy(&self, source: &VirtualPath, destination: &VirtualPath, overwrite: bool) -> Result<Outcome> {
        let (from, to) =
            (self.sandbox.locate(source, Last::Followed)?, self.sandbox.locate(destination, Last::Followed)?);
        check_distinct(&from.real, &to.real)?;
        let graft = Graft::gather(&self.view(), source, destination, overwrite, self.task)?;
        // Copying `a/a` over `a` would replace files that are still to be read.
        let lands_in_source =
            |found: &Found| to.real.join(found.path.below(source).unwrap_or_default()).below(&from.real).is_some();
        if graft.entries.iter().any(lands_in_source) {
            return Err(Error::Invalid(format!(
                "part of the copy would land in {source} itself; copy it elsewhere first"
            )));
        }
        self.graft(&graft)
    }

    /// Refuses to put a link in the place of what it leads to, which would lose that.
    fn check_spares_target(&self, link: &VirtualPath, destination: &Place) -> Result<()> {
        if self.sandbox.locate(link, Last::Followed).is_ok_and(|target| target.real == destination.real) {
            let destination = &destination.path;
            return Err(Error::Invalid(format!(
                "{link} is a link to {destination}, which it would replace; remove the link instead"
            )));
        }
        Ok(())
    }

    fn on_file(
        &self,
        path: &VirtualPath,
        precondition: Precondition,
        change: impl FnOnce(&mut Place) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let _shared = self.locks.tree.read();
        let mut place = self.sandbox.locate(path, Last::Followed)?;
        let _file = self.lock(&place);
        if place.missing.is_empty() {
            place.refresh()?;
        } else {
            place = self.sandbox.locate(path, Last::Followed)?;
        }
        precondition.check(path, version_of(&place))?;
        let outcome = change(&mut place)?;
        place.refresh()?;
        Ok(Outcome { version: version_of(&place), ..outcome })
    }

    fn lock(&self, place: &Place) -> MutexGuard<'_, ()> {
        // Folded, since some filesystems take every case of a name for the same file.
        let hash = self.locks.hasher.hash_one(crate::text::as_typed(place.real.as_str()).to_lowercase());
        self.locks.files[hash as usize % self.locks.files.len()].lock()
    }

    fn view(&self) -> Arc<dyn View> {
        Arc::new(HostView { sandbox: self.sandbox.clone(), _turn: Turn::default() })
    }

    /// In place, so that it costs what is appended and a log keeps its other writers.
    fn append(&self, place: &mut Place, data: &Data, end_line: bool) -> Result<Outcome> {
        if place.metadata.is_none() {
            return write(place, &data.encoded(None)?.0);
        }
        place.check_writable()?;
        let mut output = place.open(OpenOptions::new().read(true).append(true))?;
        let file = file_of(output.try_clone().map_err(failure(&place.path))?, &place.path)?;
        let (size, head) = (file.stat.size, file.read(0..HEAD_BYTES as u64, self.task)?);
        let mut bytes = Vec::new();
        if let (true, Data::Text(_, asked)) = (end_line, data) {
            let (encoding, mark) = encoding::of(&head, Some(asked));
            let (feed, pair) = (encoding::encode("\n", encoding)?, encoding::encode("\r\n", encoding)?);
            if size > mark as u64 && file.read(size.saturating_sub(feed.len() as u64)..size, self.task)? != *feed {
                bytes.extend_from_slice(if memchr::memmem::find(&head, &pair).is_some() { &pair } else { &feed });
            }
        }
        bytes.extend_from_slice(&data.encoded((size > 0).then_some(&head))?.0);
        if let Err(cause) = output.write_all(&bytes).and_then(|()| output.sync_data()) {
            let _ = output.set_len(size);
            return Err(failure(&place.path)(cause));
        }
        Ok(Outcome { bytes: bytes.len() as u64, ..Outcome::default() })
    }

    fn edit(&self, place: &mut Place, edit: &Edit, dry_run: bool) -> Result<Outcome> {
        let file = file_of(place.open(OpenOptions::new().read(true))?, &place.path)?;
        edit.check_size(place.path.as_str(), file.stat.size)?;
        let before = file.read(0..file.stat.size, self.task)?;
        let (after, edited) = edit.apply_to_file(&place.path, file.stat.nature, &before)?;
        drop(file);
        if !dry_run && after != before {
            write(place, &after)?;
        }
        Ok(Outcome { bytes: after.len() as u64, edited: Some(edited), ..Outcome::default() })
    }

    /// Finds an entry that may leave its place.
    fn removable(&self, path: &VirtualPath, precondition: Precondition) -> Result<Place> {
        let place = self.sandbox.locate(path, Last::Itself)?;
        if self.sandbox.holds_root(&place.real) {
            return Err(Error::Denied(format!("{path} is or holds an allowed directory; name something inside it")));
        }
        precondition.check(path, version_of(&place))?;
        place.existing()?;
        Ok(place)
    }

    /// Refuses a directory with an entry that would be hidden if the directory were at `real`.
    fn check_nothing_hidden(&self, place: &Place, real: &VirtualPath) -> Result<()> {
        fn holds_hidden(changer: &Changer<'_>, directory: &Dir, real: &VirtualPath) -> std::io::Result<bool> {
            for entry in directory.entries()? {
                let entry = entry?;
                let real = real.join(&text_of(&entry.file_name()));
                if changer.sandbox.hides(&real)
                    || (entry.metadata()?.is_dir() && holds_hidden(changer, &entry.open_dir()?, &real)?)
                {
                    return Ok(true);
                }
            }
            Ok(false)
        }
        if place.is(Metadata::is_dir)
            && self.sandbox.hidden.reaches(real)
            && holds_hidden(self, &place.enter()?, real).map_err(failure(&place.path))?
        {
            return Err(Error::Denied(format!(
                "that would touch paths below {real} that the server's settings deny; name entries one by one"
            )));
        }
        Ok(())
    }

    fn remove(&self, place: &Place, recursive: bool) -> Result<Outcome> {
        let mut entries = 1;
        if recursive && place.is(Metadata::is_dir) {
            let count = |entries: &mut u64| {
                self.view().walk(&place.path, Walk::default(), self.task, &mut |_| {
                    *entries += 1;
                    Ok(true)
                })
            };
            count(&mut entries)?;
            if let Err(cause) = place.directory.remove_dir_all(&place.name) {
                let mut left = 1;
                count(&mut left)?;
                return Err(failure(&place.path)(cause).after(entries.saturating_sub(left), entries));
            }
        } else if place.is(Metadata::is_dir) {
            place.directory.remove_dir(&place.name).map_err(failure(&place.path))?;
        } else {
            cap_fs_ext::DirExt::remove_file_or_symlink(&*place.directory, &place.name).map_err(failure(&place.path))?;
        }
        place.flush()?;
        Ok(Outcome { entries, ..Outcome::default() })
    }

    fn rename(&self, from: &Place, destination: &VirtualPath, overwrite: bool) -> Result<Outcome> {
        let mut to = self.sandbox.locate(destination, Last::Itself)?;
        check_distinct(&from.real, &to.real)?;
        let stat = stat_of(from.existing()?);
        if let Some(present) = &to.metadata {
            stat.kind.check_replaces(stat_of(present).kind, destination, overwrite)?;
            self.check_spares_target(&from.path, &to)?;
            self.removable(destination, Precondition::None)?;
            if present.is_dir() && to.enter()?.entries().map_err(failure(destination))?.next().is_some() {
                return Err(Error::NotEmpty(destination.to_string()));
            }
        }
        self.check_nothing_hidden(from, &from.real)?;
        self.check_nothing_hidden(from, &to.real)?;
        to.make_parents()?;
        match from.directory.rename(&from.name, &to.directory, &to.name) {
            Err(cause) if cause.kind() == ErrorKind::CrossesDevices => {
                let (view, source) = (self.view(), from.path.clone());
                let graft = if stat.kind == Kind::Directory {
                    Graft::gather(&view, &source, destination, overwrite, self.task)?
                } else {
                    let entries = vec![Found { path: source.clone(), stat }];
                    Graft { view, source, destination: destination.clone(), overwrite, entries }
                };
                self.create(&graft, Last::Itself)?;
                self.remove(from, true)
            }
            renamed => {
                renamed.map_err(failure(&from.path))?;
                to.flush()?;
                from.flush()?;
                Ok(Outcome::default())
            }
        }
    }

    /// Creates the entries of a copy, each in one step.
    fn create(&self, graft: &Graft, last: Last) -> Result<Outcome> {
        if let Some(special) = graft.entries.iter().find(|found| found.stat.kind == Kind::Special) {
            let path = &special.path;
            return Err(Error::Unsupported(format!("{path} is a FIFO, socket or device; copy around it")));
        }
        let mut outcome = Outcome::default();
        // The directory that is being filled: its path, the same without links, and its handle.
        let mut open: Option<(VirtualPath, VirtualPath, Arc<Dir>)> = None;
        let close = |open: &mut Option<(VirtualPath, VirtualPath, Arc<Dir>)>| {
            open.take().map_or(Ok(()), |(path, _, directory)| atomic::flush(&directory).map_err(failure(&path)))
        };
        let created = graft.for_each(self.task, |found, path, file| {
            if path == graft.destination {
                let mut place = self.sandbox.locate(&path, last)?;
                outcome.bytes += self.create_one(graft, found, &mut place, file, last)?;
                outcome.entries += 1;
                return place.flush();
            }
            if cfg!(windows) {
                names::check_windows_name(path.name())?;
            }
            let parent = path.parent();
            let (_, real, directory) = match &open {
                Some(open) if open.0 == parent => open,
                _ => {
                    close(&mut open)?;
                    let place = self.sandbox.locate(&parent, Last::Followed)?;
                    open.insert((parent, place.real.clone(), Arc::new(place.enter()?)))
                }
            };
            let name = graft.view.native_name(&found.path)?;
            let mut place = Place::new(path.clone(), real.join(path.name()), directory.clone(), name);
            if self.sandbox.hides(&place.real) {
                return Err(hidden::refusal(&path));
            }
            place.refresh()?;
            if place.is(Metadata::is_symlink) && found.stat.kind != Kind::Link {
                place = self.sandbox.locate(&path, Last::Followed)?;
            }
            outcome.bytes += self.create_one(graft, found, &mut place, file, last)?;
            outcome.entries += 1;
            Ok(())
        });
        created.and(close(&mut open)).map_err(|error| error.after(outcome.entries, graft.entries.len() as u64))?;
        Ok(outcome)
    }

    /// Returns the bytes that it wrote.
    fn create_one(
        &self,
        graft: &Graft,
        found: &Found,
        place: &mut Place,
        file: Option<File>,
        last: Last,
    ) -> Result<u64> {
        let _file = self.lock(place);
        place.make_parents()?;
        place.refresh()?;
        if let Some(present) = &place.metadata {
            found.stat.kind.check_replaces(stat_of(present).kind, &place.path, graft.overwrite)?;
        }
        let Some(file) = file else {
            return match found.stat.kind {
                Kind::Link => {
                    self.check_spares_target(&found.path, place)?;
                    place.replace_with_link(&graft.view.link_target(&found.path)?).map(|()| 0)
                }
                _ => make_directory(place, found.stat.mode).map(|_| 0),
            };
        };
        // Only a move gets here with a link, which it replaces.
        place.metadata.take_if(|present| present.is_symlink());
        let path = place.path.clone();
        place.replace(file.stat.mode, |output| {
            (0..file.stat.size).step_by(BLOCK_BYTES as usize).try_for_each(|start| {
                output.write_all(&file.read(start..start + BLOCK_BYTES, self.task)?).map_err(failure(&path))
            })?;
            // Only a move acts on a link itself, and a moved file stays the same file.
            if last == Last::Itself { keep_mode_and_time(output, &file.stat).map_err(failure(&path)) } else { Ok(()) }
        })?;
        Ok(file.stat.size)
    }
}

fn keep_mode_and_time(output: &cap_std::fs::File, stat: &crate::volume::Stat) -> std::io::Result<()> {
    let output = output.try_clone()?.into_std();
    #[cfg(unix)]
    if let Some(mode) = stat.mode {
        output.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode & 0o777))?;
    }
    output
        .set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_micros(stat.modified.0.try_into().unwrap_or(0)))
}

fn write(place: &mut Place, bytes: &[u8]) -> Result<Outcome> {
    let (path, is_new) = (place.path.clone(), place.metadata.is_none());
    place.replace(None, |output| output.write_all(bytes).map_err(failure(&path)))?;
    place.flush()?;
    Ok(Outcome { bytes: bytes.len() as u64, entries: is_new.into(), ..Outcome::default() })
}

/// Returns whether the directory is new. Its owner can always fill it.
fn make_directory(place: &mut Place, mode: Option<u32>) -> Result<bool> {
    place.make_parents()?;
    if place.is(Metadata::is_dir) {
        return Ok(false);
    }
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    cap_std::fs::DirBuilderExt::mode(&mut builder, mode.unwrap_or(0o777) & 0o777 | 0o700);
    place.directory.create_dir_with(&place.name, &builder).map_err(failure(&place.path))?;
    Ok(true)
}

fn version_of(place: &Place) -> Version {
    place.metadata.as_ref().map(|metadata| stat_of(metadata).version).unwrap_or_default()
}
