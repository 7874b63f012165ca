//! How a namespace is named.

use std::fmt;
use std::sync::Arc;

use crate::error::{Error, Result};

const MAX_NAME_BYTES: usize = 256;

/// Each kind has names of its own, so no store's name leads into a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum KeyKind {
    Store,
    /// A named session.
    Session,
    Scratch,
}

/// What callers know a namespace by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub kind: KeyKind,
    pub name: Arc<str>,
}

impl Key {
    /// Checks a name that a caller gave.
    pub fn parse(kind: KeyKind, name: &str) -> Result<Self> {
        let what = if kind == KeyKind::Store { "a store's name" } else { "a session's id" };
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(Error::Invalid(format!(
                "{what} has 1 to {MAX_NAME_BYTES} bytes and no control character; choose another"
            )));
        }
        if kind == KeyKind::Store && (name == "@host" || name.starts_with("@session:")) {
            return Err(Error::Invalid(
                "@host and @session: do not name stores, and this server offers no such volume here".to_owned(),
            ));
        }
        Ok(Self { kind, name: name.into() })
    }

    pub fn new_scratch() -> Self {
        Self { kind: KeyKind::Scratch, name: uuid::Uuid::new_v4().to_string().into() }
    }
}

/// Names a store, but never a session: its id is all it takes to enter it.
impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            KeyKind::Store => write!(formatter, "the store {:?}", self.name),
            KeyKind::Session | KeyKind::Scratch => formatter.write_str("the session"),
        }
    }
}

/// The database's number for a namespace. It is never used again, and 0 stands for one that has no row yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamespaceId(pub u64);

/// One life of a namespace: after it is removed, the same key gets another id.
#[derive(Clone, Debug)]
pub struct Address {
    pub key: Key,
    pub id: NamespaceId,
}
