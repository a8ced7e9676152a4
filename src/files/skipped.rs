//! The count of what a walk left out, and why.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::domain::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// Another kind of file, or a socket, pipe or device.
    NotAPicture,
    /// Its name starts with a dot. A hidden folder counts once.
    Hidden,
    /// A folder of a file server's thumbnails, a recycle bin or the like. It counts once.
    System,
    /// It matches a pattern of the user's. A folder counts once.
    Excluded,
    /// A further name of a file that was taken.
    HardLink,
    /// Reached before, through another argument or a link.
    Repeated,
    /// A link to a folder that holds the link.
    Loop,
    Unreadable,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotAPicture => "not a picture",
            Self::Hidden => "hidden",
            Self::System => "system folder",
            Self::Excluded => "excluded",
            Self::HardLink => "hard link",
            Self::Repeated => "already listed",
            Self::Loop => "looping link",
            Self::Unreadable => "unreadable",
        })
    }
}

/// Displays as `3 not a picture, 2 system folder (@eaDir)`, or as `nothing`.
#[derive(Clone, Debug, Default)]
pub struct Skipped {
    counts: BTreeMap<Reason, u64>,
    unreadable: BTreeMap<PathBuf, Error>,
    system_names: BTreeSet<String>,
}

impl Skipped {
    pub fn add(&mut self, reason: Reason) {
        *self.counts.entry(reason).or_default() += 1;
    }

    pub(super) fn add_named(&mut self, reason: Reason, path: &Path) {
        self.add(reason);
        let name = path.file_name().filter(|_| reason == Reason::System);
        self.system_names.extend(name.map(|name| name.to_string_lossy().into_owned()));
    }

    pub fn add_unreadable(&mut self, path: PathBuf, cause: impl Into<Error>) {
        self.add(Reason::Unreadable);
        self.unreadable.insert(path, cause.into());
    }

    pub fn count(&self, reason: Reason) -> u64 {
        self.counts.get(&reason).copied().unwrap_or(0)
    }

    pub fn total(&self) -> u64 {
        self.counts.values().sum()
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// The folders that could not be listed and the entries, dangling links among them, that could
    /// not be examined.
    pub fn unreadable(&self) -> impl Iterator<Item = (&Path, &Error)> {
        self.unreadable.iter().map(|(path, cause)| (path.as_path(), cause))
    }

    /// Whether `path` is, or lies under, something unreadable: it may exist though it was not found.
    pub fn may_hide(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.unreadable.contains_key(ancestor))
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |(why, count): (&Reason, _)| match why {
            Reason::System => format!("{count} {why} ({})", self.system_names.iter().join(", ")),
            _ => format!("{count} {why}"),
        };
        let parts: Vec<_> = self.counts.iter().map(part).collect();
        f.write_str(&if parts.is_empty() { "nothing".into() } else { parts.join(", ") })
    }
}
