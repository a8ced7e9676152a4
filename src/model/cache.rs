//! The folder of things that can be fetched or made again: weights, graphs and the runtime.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::domain::{Context, Error, Progress, Result, Unit};
use crate::files::Temporary;

/// `LOOKALIKE_CACHE`, or else `lookalike` in the user's cache folder.
pub fn cache_folder() -> Result<PathBuf> {
    let chosen = env::var_os("LOOKALIKE_CACHE").filter(|folder| !folder.is_empty());
    let folder = chosen.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("lookalike")));
    let folder = folder.ok_or_else(|| {
        Error::precondition("this user has no cache folder; set LOOKALIKE_CACHE to one")
    })?;
    Ok(std::path::absolute(folder)?)
}

/// Makes sure that the folder `entry` exists, calling `fill` with an empty one if it does not.
///
/// An entry appears whole, by a rename, or not at all. One process fills it while the others wait,
/// and an entry that exists is used without writing anything, so a full cache may be read-only.
pub fn ensure(
    entry: &Path,
    progress: &dyn Progress,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    if entry.exists() {
        return Ok(());
    }
    let cannot_write =
        || format!("cannot write {} (set LOOKALIKE_CACHE to use another folder)", entry.display());
    let _lock = lock(&entry.with_added_extension("lock"), progress).context(cannot_write)?;
    if entry.exists() {
        return Ok(());
    }
    let partial = entry.with_added_extension("partial");
    if partial.exists() {
        fs::remove_dir_all(&partial).context(cannot_write)?;
    }
    let _removed_unless_published = Temporary::folder_at(&partial).context(cannot_write)?;
    let filled = fill(&partial).and_then(|()| publish(&partial, entry).context(cannot_write));
    progress.finish();
    filled
}

fn lock(path: &Path, progress: &dyn Progress) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let file = File::create(path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            progress.start("Waiting for another process to fill the cache", None, Unit::Items);
            file.lock()?;
            progress.finish();
        }
        Err(TryLockError::Error(error)) => return Err(error),
    }
    Ok(file)
}

fn publish(partial: &Path, entry: &Path) -> io::Result<()> {
    for file in fs::read_dir(partial)? {
        File::open(file?.path())?.sync_all()?;
    }
    File::open(partial)?.sync_all()?;
    fs::rename(partial, entry)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use super::*;
    use crate::domain::Silent;

    #[test]
    fn neither_a_failed_nor_a_killed_attempt_leaves_anything_in_the_entry() {
        let cache = tempfile::tempdir().unwrap();
        let entry = cache.path().join("entry-1.0");
        let failed = ensure(&entry, &Silent, |folder| {
            fs::write(folder.join("half"), "")?;
            Err(Error::unavailable("the connection broke"))
        });
        assert!(failed.is_err() && !entry.exists());

        fs::create_dir_all(cache.path().join("entry-1.0.partial/half")).unwrap();
        ensure(&entry, &Silent, |folder| Ok(fs::write(folder.join("whole"), "")?)).unwrap();
        assert!(entry.join("whole").exists() && !entry.join("half").exists());
    }

    #[test]
    fn callers_that_start_together_fill_an_entry_once() {
        let cache = tempfile::tempdir().unwrap();
        let entry = cache.path().join("kind/entry");
        let fills = AtomicUsize::new(0);
        let fill = |folder: &Path| {
            fills.fetch_add(1, Ordering::Relaxed);
            Ok(fs::write(folder.join("file"), "whole")?)
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    ensure(&entry, &Silent, fill).unwrap();
                    assert_eq!(fs::read(entry.join("file")).unwrap(), b"whole");
                });
            }
        });
        assert_eq!(fills.into_inner(), 1);
    }
}
