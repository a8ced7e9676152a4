//! Temporary files and folders. A signal ends a process without running destructors, so the process
//! also keeps a list of them, from which they can be removed at any moment.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, MutexGuard};

/// Held while a temporary path is made, renamed or removed, so that it never misses one.
static LIVE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// A file or a folder that is removed when this is dropped, or when a signal stops the command.
#[derive(Debug)]
pub struct Temporary(PathBuf);

impl Temporary {
    /// A private folder in the system's temporary folder.
    pub fn folder() -> io::Result<Self> {
        Self::folder_in(&std::env::temp_dir(), "lookalike-")
    }

    /// A private folder whose name starts with `prefix`.
    pub fn folder_in(parent: &Path, prefix: &str) -> io::Result<Self> {
        let mut live = LIVE.lock();
        let mut builder = tempfile::Builder::new();
        let folder = builder.prefix(prefix).permissions(Permissions::from_mode(0o700));
        Ok(Self::listed(folder.tempdir_in(parent)?.keep(), &mut live))
    }

    /// Makes the folder `path`. It may be renamed to keep it.
    pub fn folder_at(path: &Path) -> io::Result<Self> {
        let mut live = LIVE.lock();
        fs::create_dir(path).map(|()| Self::listed(path.to_owned(), &mut live))
    }

    /// A hidden file with these permissions.
    pub(super) fn file_in(parent: &Path, mode: u32) -> io::Result<(Self, File)> {
        let mut live = LIVE.lock();
        let mut builder = tempfile::Builder::new();
        let file = builder.prefix(".lookalike-").permissions(Permissions::from_mode(mode));
        let (file, path) = file.tempfile_in(parent)?.keep()?;
        Ok((Self::listed(path, &mut live), file))
    }

    fn listed(path: PathBuf, live: &mut BTreeSet<PathBuf>) -> Self {
        live.insert(path.clone());
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Runs a short step that a signal must not cut in two, such as renaming several files. The
    /// step must not make or drop a `Temporary`.
    pub fn uninterrupted<T>(step: impl FnOnce() -> T) -> T {
        let _live = LIVE.lock();
        step()
    }

    /// Every temporary path of this process, which is about to end: from now on, a thread that makes
    /// or drops one waits for ever.
    pub fn take_all() -> BTreeSet<PathBuf> {
        std::mem::take(MutexGuard::leak(LIVE.lock()))
    }

    /// Removes a file or a folder, if it is there.
    pub fn remove(path: &Path) {
        _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let mut live = LIVE.lock();
        Self::remove(&self.0);
        live.remove(&self.0);
    }
}
