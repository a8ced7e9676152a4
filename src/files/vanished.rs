//! Tells a file that was deleted from one whose disk is not mounted.

use std::fs;
use std::path::Path;

use super::exclude::skipped_by_default;

/// Whether a folder holds no file at any depth, hidden and system entries apart. That is how a mount
/// point looks without its disk.
pub fn is_bare(folder: &Path) -> bool {
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        let Ok(entries) = fs::read_dir(folder) else { return false };
        for entry in entries {
            match entry {
                Ok(entry) if skipped_by_default(&entry.file_name()).is_some() => {}
                Ok(entry) if entry.file_type().is_ok_and(|kind| kind.is_dir()) => {
                    folders.push(entry.path());
                }
                _ => return false,
            }
        }
    }
    true
}

/// Whether there is certainly nothing at `path`.
pub fn is_missing(path: &Path) -> bool {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    fs::metadata(path).is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
}

/// The nearest folder above a missing file that is still there.
pub fn surviving_folder(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|folder| folder.is_dir())
}
