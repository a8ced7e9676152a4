//! A file that a walk found and has not opened.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::domain::Result;
use crate::picture::{HEAD_BYTES, Limits, has_picture_extension, starts_like_picture};

/// What all the names of one file have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileKey {
    device: u64,
    inode: u64,
    /// Some network file systems make up inode numbers, and give one to several files.
    size: u64,
    modified: (i64, i64),
}

impl From<&Metadata> for FileKey {
    fn from(file: &Metadata) -> Self {
        let modified = (file.mtime(), file.mtime_nsec());
        Self { device: file.dev(), inode: file.ino(), size: file.len(), modified }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// Absolute, and under one of the walk's roots.
    pub path: PathBuf,
    /// From the folder that was named; for a file that was named itself, its name.
    pub relative: PathBuf,
    pub size: u64,
    pub modified: SystemTime,
    /// Whether the user named this very file.
    pub named: bool,
    /// Only for a file that has several hard links.
    pub(super) shared: Option<FileKey>,
}

impl Found {
    pub fn has_hard_links(&self) -> bool {
        self.shared.is_some()
    }

    /// The file's bytes, or `None` if it is not a picture, which takes only its first bytes to tell.
    ///
    /// A file that was named, or has a picture's extension, is read whatever it holds, so that the
    /// decoder reports what is wrong with it. Errors do not repeat the path.
    pub fn read(&self, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let (file, mut bytes) = self.open()?;
        if !self.should_be_picture() && !starts_like_picture(&bytes) {
            return Ok(None);
        }
        let limits = Limits { max_bytes, ..Limits::default() };
        let size = file.metadata()?.len();
        limits.check_bytes(size)?;
        bytes.reserve_exact((size as usize).saturating_sub(bytes.len()));
        // The file may grow while it is read.
        file.take(max_bytes).read_to_end(&mut bytes)?;
        limits.check_bytes(bytes.len() as u64)?;
        Ok(Some(bytes))
    }

    /// Whether [`read`](Self::read) would take it for a picture.
    pub(super) fn is_picture(&self) -> io::Result<bool> {
        Ok(self.should_be_picture() || starts_like_picture(&self.open()?.1))
    }

    fn should_be_picture(&self) -> bool {
        self.named || has_picture_extension(&self.path)
    }

    fn open(&self) -> io::Result<(File, Vec<u8>)> {
        let file = File::open(&self.path)?;
        let mut head = Vec::with_capacity(HEAD_BYTES);
        (&file).take(HEAD_BYTES as u64).read_to_end(&mut head)?;
        Ok((file, head))
    }
}
