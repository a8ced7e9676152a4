//! Putting a store's files into a folder, where the store appears only once all have been checked.
//!
//! The files wait in a subfolder, and the manifest is the last to leave it. While that subfolder is
//! there, a store's files with no manifest are known to be those of an interrupted restore.

use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use super::disk::{Disk, Folder};
use super::format::FileName;
use super::recovery::Recovered;
use super::snapshot::Snapshot;
use super::verify;
use crate::domain::{Context, Error, Result};
use crate::files::Temporary;

const STAGING: &str = "lookalike.restoring";

/// A restore under way. Dropping it leaves the folder as it was.
pub struct Restore {
    target: Arc<dyn Disk>,
    staged: Arc<dyn Disk>,
    _staging: Temporary,
    _locks: [Folder; 2],
}

impl Restore {
    /// The folder must hold no store, but may hold what an interrupted restore left.
    pub fn begin(folder: &Path) -> Result<Self> {
        let (lock, staging) = (Folder::lock(folder)?, folder.join(STAGING));
        let target = lock.disk();
        if staging.exists() {
            let cleared = remove_orphans(&*target).and_then(|()| Ok(fs::remove_dir_all(&staging)?));
            cleared.context(|| format!("cannot clear {}", staging.display()))?;
        } else if !FileName::all(&*target)?.is_empty() {
            return Err(occupied(folder));
        }
        let made = Temporary::folder_at(&staging).context(|| staging.display())?;
        target.sync_names()?;
        let inner = Folder::lock(&staging)?;
        Ok(Self { target, staged: inner.disk(), _staging: made, _locks: [lock, inner] })
    }

    pub fn add(&self, name: &str, contents: &mut dyn Read) -> Result<()> {
        if FileName::parse(name).is_none() || name.contains('/') {
            return Err(not_a_backup(&format!("it holds {name:?}")));
        }
        self.staged.write(name, |out| io::copy(contents, out)).map(drop)
    }

    /// Checks every byte, makes the store appear, and returns what it holds.
    pub fn finish(self) -> Result<Snapshot> {
        let mut names = Vec::from_iter(FileName::all(&*self.staged)?);
        if !names.contains(&FileName::Manifest) {
            return Err(not_a_backup("it has no manifest"));
        }
        let checked = Recovered::read(&self.staged)
            .and_then(|recovered| verify::blob_files(&recovered.latest).map(|()| recovered.latest));
        let snapshot = checked.context(|| "in the backup")?;

        let manifest = FileName::Manifest.to_string();
        if let Ok(theirs) = fs::read(self.target.path(&manifest)) {
            // An earlier restore got as far as this. If it was of the same backup, the work is done.
            let is_same = theirs == fs::read(self.staged.path(&manifest))?
                && Recovered::read(&self.target)?.latest.sequence == snapshot.sequence;
            return if is_same { Ok(snapshot) } else { Err(occupied(&self.target.path(""))) };
        }
        names.sort_by_key(|name| *name == FileName::Manifest);
        Temporary::uninterrupted(|| {
            for name in names.iter().map(FileName::to_string) {
                if name == manifest {
                    self.target.sync_names()?;
                }
                fs::rename(self.staged.path(&name), self.target.path(&name))?;
            }
            self.target.sync_names()
        })?;
        Ok(snapshot)
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        _ = remove_orphans(&*self.target);
    }
}

/// Removes the files that reached the folder without their manifest.
fn remove_orphans(target: &dyn Disk) -> Result<()> {
    let moved = FileName::all(target)?;
    if !moved.contains(&FileName::Manifest) {
        moved.iter().try_for_each(|name| target.remove(&name.to_string()))?;
        target.sync_names()?;
    }
    Ok(())
}

/// Refuses a locked folder in which a restore was interrupted, unless that had all but finished.
pub(super) fn check_finished(folder: &Path) -> Result<()> {
    let staging = folder.join(STAGING);
    if !staging.exists() {
        Ok(())
    } else if folder.join(FileName::Manifest.to_string()).exists() {
        fs::remove_dir_all(&staging).context(|| format!("cannot remove {}", staging.display()))
    } else {
        Err(Error::precondition(format!(
            "a restore into {} was interrupted; run `lookalike restore` again",
            folder.display()
        )))
    }
}

/// Unpacks a backup into a folder that holds no store, checks it, and returns what it holds.
pub fn restore(archive: impl Read, folder: &Path) -> Result<Snapshot> {
    let restore = Restore::begin(folder)?;
    let unreadable = |_| not_a_backup("it is cut short, or is not a tar archive");
    let mut archive = tar::Archive::new(archive);
    for entry in archive.entries().map_err(unreadable)? {
        let mut entry = entry.map_err(unreadable)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        restore.add(&name, &mut entry)?;
    }
    restore.finish()
}

fn not_a_backup(why: &str) -> Error {
    Error::corrupt(format!("this is not a whole Lookalike backup: {why}"))
}

fn occupied(folder: &Path) -> Error {
    Error::precondition(format!(
        "{} already holds a store; restore into another folder with --data, or move this one away",
        folder.display()
    ))
}
