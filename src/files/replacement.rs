//! A file that takes its name only once it is whole, so that a failure leaves the old one alone.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::Temporary;
use crate::domain::{Context, Error, Result};

pub struct Replacement {
    file: BufWriter<File>,
    temporary: Temporary,
    path: PathBuf,
}

impl Replacement {
    /// A file that only its owner can read.
    pub fn of(path: &Path) -> Result<Self> {
        Self::with_mode(path, 0o600)
    }

    /// A file with the usual permissions.
    pub fn public(path: &Path) -> Result<Self> {
        Self::with_mode(path, 0o666)
    }

    fn with_mode(path: &Path, mode: u32) -> Result<Self> {
        let open = || {
            if path.exists() && !path.is_file() {
                return Err(Error::invalid("it is not a regular file"));
            }
            let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
            let (temporary, file) = Temporary::file_in(&path.with_file_name(""), mode)?;
            Ok(Self { file: BufWriter::with_capacity(1 << 20, file), temporary, path })
        };
        open().context(|| format!("cannot write {}", path.display()))
    }

    pub fn commit(self) -> Result<()> {
        Self::commit_all(vec![self])
    }

    /// For files that belong together: a signal leaves all the old ones, or all the new.
    pub fn commit_all(mut files: Vec<Self>) -> Result<()> {
        let mut each = |step: fn(&mut Self) -> io::Result<()>| {
            let failure = |file: &Self| format!("cannot write {}", file.path.display());
            files.iter_mut().try_for_each(|file| step(file).context(|| failure(file)))
        };
        each(|new| new.file.flush().and_then(|()| new.file.get_ref().sync_all()))?;
        Temporary::uninterrupted(|| each(|new| std::fs::rename(new.temporary.path(), &new.path)))?;
        each(|new| File::open(new.path.with_file_name(""))?.sync_all())
    }
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for Replacement {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
