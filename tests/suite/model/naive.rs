//! The rules of a namespace, on a sorted map of whole paths. It shares no code with the server.

use std::collections::BTreeMap;

use serde::Serialize;

/// A tool call that changes a namespace, serialized as an operation of `batch`.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Change {
    Write { path: String, content: String },
    Append { path: String, content: String },
    Edit { path: String, edits: Vec<Edit> },
    Mkdir { path: String },
    Rm { path: String },
    Mv { source: String, destination: String, overwrite: bool },
    Cp { source: String, destination: String, overwrite: bool },
    Batch { operations: Vec<Change> },
    Restore { path: String, revision: u64 },
}

#[derive(Clone, Debug, Serialize)]
pub struct Edit {
    pub old_text: String,
    pub new_text: String,
    pub replace_all: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Directory,
    File(String),
}

/// Every entry but the root, by absolute path.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree(pub BTreeMap<String, Entry>);

/// The codes with which a call may be refused.
pub type Refusal = &'static [&'static str];

/// A path that leads nowhere, perhaps through a file.
const MISSING: Refusal = &["ENOENT", "ENOTDIR"];

/// Something to overwrite that is of the other kind, or that holds entries which a move would lose.
const CLASH: Refusal = &["EISDIR", "ENOTDIR", "ENOTEMPTY"];

/// Whether `path` is `top` or lies below it.
pub fn is_within(path: &str, top: &str) -> bool {
    top == "/" || path == top || path.starts_with(&format!("{top}/"))
}

impl Tree {
    /// The tree after a change. `past` holds the trees of the revisions that it may name.
    pub fn after(&self, change: &Change, past: &BTreeMap<u64, Tree>) -> Result<Tree, Refusal> {
        let mut tree = self.clone();
        match change {
            Change::Write { path, content } => tree.put_file(path, content.clone())?,
            Change::Append { path, content } => {
                tree.put_file(path, format!("{}{content}", self.file(path).unwrap_or("")))?
            }
            Change::Edit { path, edits } => {
                tree.put_file(path, edits.iter().try_fold(self.file(path)?.to_owned(), edit)?)?
            }
            Change::Mkdir { path } => match self.get(path) {
                Some(Entry::File(_)) => return Err(&["EEXIST"]),
                _ => tree.graft(path, vec![(String::new(), Entry::Directory)])?,
            },
            Change::Rm { path } => {
                self.get(path).ok_or(MISSING)?;
                tree.remove(path);
            }
            Change::Mv { source, destination, overwrite } => {
                tree.copy(source, destination, *overwrite)?;
                if self.branch(destination).len() > 1 {
                    return Err(CLASH);
                }
                tree.remove(source);
            }
            Change::Cp { source, destination, overwrite } => tree.copy(source, destination, *overwrite)?,
            Change::Batch { operations } => {
                return operations.iter().try_fold(tree, |tree, change| tree.after(change, past));
            }
            Change::Restore { path, revision } => {
                past[revision].get(path).or(self.get(path)).ok_or(MISSING)?;
                tree.remove(path);
                if past[revision].get(path).is_some() {
                    tree.graft(path, past[revision].branch(path))?;
                }
            }
        }
        Ok(tree)
    }

    pub fn get(&self, path: &str) -> Option<&Entry> {
        if path == "/" { Some(&Entry::Directory) } else { self.0.get(path) }
    }

    pub fn file(&self, path: &str) -> Result<&str, Refusal> {
        match self.get(path).ok_or(MISSING)? {
            Entry::Directory => Err(&["EISDIR"]),
            Entry::File(content) => Ok(content),
        }
    }

    /// Every file with its content, by the bytes of its path.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.keys().filter_map(|path| Some((path.as_str(), self.file(path).ok()?)))
    }

    /// The names in a directory: directories first, then ignoring case.
    pub fn children(&self, path: &str) -> Result<Vec<(&str, &Entry)>, Refusal> {
        if self.get(path).ok_or(MISSING)? != &Entry::Directory {
            return Err(&["ENOTDIR"]);
        }
        let mut children = Vec::from_iter(self.0.iter().filter_map(|(child, entry)| {
            let (parent, name) = child.rsplit_once('/')?;
            (parent == path.trim_end_matches('/')).then_some((name, entry))
        }));
        children.sort_by_key(|(name, entry)| (**entry != Entry::Directory, name.to_lowercase()));
        Ok(children)
    }

    /// The entries at and below a path, each by the rest of its own.
    pub fn branch(&self, top: &str) -> Vec<(String, Entry)> {
        let within = self.0.iter().filter(|(path, _)| is_within(path, top));
        within.map(|(path, entry)| (path[top.trim_end_matches('/').len()..].to_owned(), entry.clone())).collect()
    }

    fn graft(&mut self, top: &str, branch: Vec<(String, Entry)>) -> Result<(), Refusal> {
        for (end, _) in top.match_indices('/').skip(1) {
            if *self.0.entry(top[..end].to_owned()).or_insert(Entry::Directory) != Entry::Directory {
                return Err(&["ENOTDIR"]);
            }
        }
        self.0.extend(branch.into_iter().map(|(rest, entry)| (format!("{}{rest}", top.trim_end_matches('/')), entry)));
        Ok(())
    }

    fn remove(&mut self, top: &str) {
        self.0.retain(|path, _| !is_within(path, top));
    }

    fn put_file(&mut self, path: &str, content: String) -> Result<(), Refusal> {
        if self.get(path) == Some(&Entry::Directory) {
            return Err(&["EISDIR"]);
        }
        self.graft(path, vec![(String::new(), Entry::File(content))])
    }

    fn copy(&mut self, source: &str, destination: &str, overwrite: bool) -> Result<(), Refusal> {
        if is_within(destination, source) {
            return Err(&["EINVAL"]);
        }
        self.get(source).ok_or(MISSING)?;
        if self.get(destination).is_some() && !overwrite {
            return Err(&["EEXIST"]);
        }
        // Files replace files, and directories merge.
        let branch = self.branch(source);
        for (rest, entry) in &branch {
            match (entry, self.get(&format!("{destination}{rest}"))) {
                (Entry::File(_), Some(Entry::Directory)) | (Entry::Directory, Some(Entry::File(_))) => {
                    return Err(CLASH);
                }
                _ => {}
            }
        }
        self.graft(destination, branch)
    }
}

fn edit(text: String, edit: &Edit) -> Result<String, Refusal> {
    let matches = text.char_indices().filter(|(at, _)| text[*at..].starts_with(&edit.old_text)).count();
    if matches == 1 || (matches > 1 && edit.replace_all) {
        Ok(text.replace(&edit.old_text, &edit.new_text))
    } else {
        Err(&["EINVAL"])
    }
}
