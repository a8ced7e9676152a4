//! A file that takes its name only once it is whole, so that a failure leaves the old one alone.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::domain::{Context, Error, Result};

pub struct Replacement {
    file: BufWriter<NamedTempFile>,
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
            let file = tempfile::Builder::new()
                .prefix(".lookalike-")
                .permissions(Permissions::from_mode(mode))
                .tempfile_in(path.with_file_name(""))?;
            Ok(Self { file: BufWriter::with_capacity(1 << 20, file), path })
        };
        open().context(|| format!("cannot write {}", path.display()))
    }

    pub fn commit(self) -> Result<()> {
        let commit = || -> io::Result<()> {
            let file = self.file.into_inner()?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            File::open(self.path.with_file_name(""))?.sync_all()
        };
        commit().context(|| format!("cannot write {}", self.path.display()))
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
