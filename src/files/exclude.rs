//! The entries that a walk leaves out by their names.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

use super::Reason;
use crate::domain::{Error, Result};

/// Where file servers and operating systems keep thumbnails, deleted files and snapshots.
const SYSTEM_FOLDERS: [&str; 15] = [
    // Synology
    "@eaDir",
    "@tmp",
    "@sharesnap",
    "#recycle",
    "#snapshot",
    // QNAP
    "@Recycle",
    "@Recently-Snapshot",
    "@__thumb",
    // NetApp
    "~snapshot",
    // Windows
    "$RECYCLE.BIN",
    "RECYCLER",
    "System Volume Information",
    // macOS and Linux
    "__MACOSX",
    "Network Trash Folder",
    "lost+found",
];

/// Why an entry with this name is skipped without being asked, if it is.
pub(super) fn skipped_by_default(name: &OsStr) -> Option<Reason> {
    if name.as_encoded_bytes().starts_with(b".") {
        return Some(Reason::Hidden);
    }
    SYSTEM_FOLDERS.iter().any(|known| name.eq_ignore_ascii_case(known)).then_some(Reason::System)
}

/// The user's patterns. One that starts with `/` must match a whole absolute path, and any other
/// the end of the path from the named folder, that folder's own name included.
#[derive(Debug, Default)]
pub struct Exclusions {
    absolute: GlobSet,
    relative: GlobSet,
}

impl Exclusions {
    pub fn new(patterns: &[String]) -> Result<Self> {
        let set = |absolute: bool| {
            let mut set = GlobSet::builder();
            for pattern in patterns.iter().filter(|pattern| pattern.starts_with('/') == absolute) {
                let start = if absolute { "" } else { "**/" };
                let glob =
                    format!("{start}{}", pattern.trim_start_matches("./").trim_end_matches('/'));
                let glob = GlobBuilder::new(&glob).literal_separator(true).build();
                set.add(glob.map_err(|error| {
                    Error::invalid(format!("{pattern:?} is not a glob pattern: {}", error.kind()))
                })?);
            }
            set.build().map_err(|error| Error::invalid(error.to_string()))
        };
        Ok(Self { absolute: set(true)?, relative: set(false)? })
    }

    /// `relative` is the end of `path` that lies below the named folder.
    pub(super) fn reason(&self, path: &Path, relative: &Path) -> Option<Reason> {
        let from_folder = || -> PathBuf {
            path.iter()
                .skip(path.iter().count().saturating_sub(relative.iter().count() + 1))
                .collect()
        };
        let excluded = || {
            self.absolute.is_match(path)
                || !self.relative.is_empty() && self.relative.is_match(from_folder())
        };
        skipped_by_default(path.file_name()?).or_else(|| excluded().then_some(Reason::Excluded))
    }
}
