//! All that the store asks of a disk: one flat folder. Tests put a disk that loses power here.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::buffer::Buffer;
use crate::domain::{Context, Error, Result};

/// A file's bytes are durable after [`DiskFile::sync`], and its name after [`Disk::sync_names`].
pub(super) trait Disk: Send + Sync {
    /// Opens a file to append to, making it if need be.
    fn append(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn map(&self, name: &str) -> io::Result<Buffer>;
    fn open(&self, name: &str) -> io::Result<Box<dyn ReadAt>>;
    /// Atomic, and replaces `to`.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn names(&self) -> io::Result<Vec<String>>;
    fn sync_names(&self) -> io::Result<()>;
    fn path(&self, name: &str) -> PathBuf;
    fn usage(&self) -> io::Result<Usage>;
    /// A real folder for temporary files.
    fn scratch(&self) -> PathBuf;
}

/// In bytes.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub free: u64,
    pub total: u64,
}

/// A file that can still be read after its name has been removed.
pub(super) trait ReadAt: Send + Sync {
    fn length(&self) -> io::Result<u64>;
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

pub(super) trait DiskFile: Write + Send {
    fn truncate(&mut self, length: u64) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

/// The ending of a file that is still being written.
pub(super) const UNFINISHED: &str = ".unfinished";

/// Linux caches a file in pieces no larger than its writes. Whole, aligned ones of this size can be
/// mapped as huge pages, which a scan reads faster.
pub(super) const HUGE_PAGE: usize = 2 << 20;

impl dyn Disk {
    /// Makes or replaces a file durably. A crash leaves the old file or the whole new one.
    pub fn put<T>(
        &self,
        name: &str,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
    ) -> Result<T> {
        let value = self.write(name, fill)?;
        self.sync_names().context(|| format!("cannot write {}", self.path(name).display()))?;
        Ok(value)
    }

    /// The same, but the name is durable only once the folder has been synced.
    pub fn write<T>(
        &self,
        name: &str,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
    ) -> Result<T> {
        let unfinished = format!("{name}{UNFINISHED}");
        let write = || {
            let mut file = self.append(&unfinished)?;
            file.truncate(0)?;
            let mut out = BufWriter::with_capacity(HUGE_PAGE, Paced { file, unsynced: 0 });
            let value = fill(&mut out)?;
            out.into_inner()?.file.sync()?;
            self.rename(&unfinished, name)?;
            Ok::<_, io::Error>(value)
        };
        let written = write();
        if written.is_err() {
            // If this fails too, the next opening removes it.
            _ = self.remove(&unfinished);
        }
        written.context(|| format!("cannot write {}", self.path(name).display()))
    }

    /// Maps a file that the store needs and parses it, naming the file in any error.
    pub fn load<T>(&self, name: &str, parse: impl FnOnce(Buffer) -> Result<T>) -> Result<T> {
        let mapped = self.map(name).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => damaged("the file is missing"),
            _ => error.into(),
        });
        mapped.and_then(parse).context(|| self.path(name).display().to_string())
    }
}

/// Syncs a long file as it grows, since a sync of the log may have to wait for all that is unsynced.
struct Paced {
    file: Box<dyn DiskFile>,
    unsynced: usize,
}

impl Write for Paced {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= 16 * HUGE_PAGE {
            self.file.sync()?;
            self.unsynced = 0;
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

pub(super) fn damaged(how: impl std::fmt::Display) -> Error {
    Error::corrupt(format!("damaged: {how}; restore the file, or the whole store, from a backup"))
}

/// A real folder, locked against other processes for as long as this lives.
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

/// The files in a folder. Snapshots hold this, and must not keep the folder locked.
struct Local(PathBuf);

impl Folder {
    pub(super) fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(Local(self.path.clone()))
    }

    pub fn lock(path: &Path) -> Result<Self> {
        let open = || {
            make_private_folder(path)?;
            private_file().open(path.join("lookalike.lock"))
        };
        let lock = open().context(|| format!("cannot use the data folder {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::precondition(format!(
                "another process is using the data folder {}; if it is `lookalike serve`, \
                 go through it with --server URL (by default http://127.0.0.1:50051)",
                path.display()
            ))),
            Err(TryLockError::Error(error)) => {
                Err(error).context(|| format!("cannot lock {}", path.display()))
            }
        }
    }
}

/// Makes a folder and its parents, private to their owner, and syncs each new name.
pub fn make_private_folder(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).append(true).mode(0o600);
    options
}

impl Disk for Local {
    fn append(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(private_file().open(self.path(name))?))
    }

    fn map(&self, name: &str) -> io::Result<Buffer> {
        Buffer::load(&File::open(self.path(name))?)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadAt>> {
        Ok(Box::new(File::open(self.path(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.0)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync_names(&self) -> io::Result<()> {
        File::open(&self.0)?.sync_all()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn usage(&self) -> io::Result<Usage> {
        let disk = rustix::fs::statvfs(&self.0)?;
        let [free, total] =
            [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        // Some file systems report no size at all.
        Ok(if total == 0 {
            Usage { free: u64::MAX, total: u64::MAX }
        } else {
            Usage { free, total }
        })
    }

    fn scratch(&self) -> PathBuf {
        self.0.clone()
    }
}

impl ReadAt for File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(self, buffer, offset)
    }
}

impl DiskFile for File {
    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}
