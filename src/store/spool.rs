//! Working space for a merge: buffers that move to a temporary file once they grow large.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::NoUninit;

use super::buffer::Buffer;
use crate::domain::{Context, Error, Result};

/// Where a job keeps what does not fit in memory, and whether it should go on.
#[derive(Clone)]
pub(super) struct Scratch {
    /// With none, everything stays in memory.
    pub folder: Option<PathBuf>,
    /// The memory for a step that reorders rows. Each spool keeps a sixteenth as much.
    pub window_bytes: usize,
    pub cancelled: Option<Arc<AtomicBool>>,
}

impl Scratch {
    pub const MEMORY: Self = Self { folder: None, window_bytes: 16 << 20, cancelled: None };

    pub fn spool(&self) -> Spool<'_> {
        let limit = self.folder.as_ref().map_or(usize::MAX, |_| self.window_bytes / 16);
        Spool { scratch: self, limit, tail: Vec::new(), file: Ok(None), spilled: 0 }
    }

    /// Fails once the job has been called off.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match &self.cancelled {
            Some(cancelled) if cancelled.load(Relaxed) => Err(closed()),
            _ => Ok(()),
        }
    }
}

pub(super) fn closed() -> Error {
    Error::unavailable("the store has closed")
}

/// Bytes that are appended, and then read. Its file has no name, so nothing outlives the process.
pub(super) struct Spool<'a> {
    scratch: &'a Scratch,
    limit: usize,
    tail: Vec<u8>,
    /// An error is kept for [`Spool::finish`], so that the loops which push need not check.
    file: io::Result<Option<File>>,
    spilled: usize,
}

impl Spool<'_> {
    pub fn len(&self) -> usize {
        self.spilled + self.tail.len()
    }

    #[inline]
    pub fn push<T: NoUninit>(&mut self, value: T) {
        self.extend(bytemuck::bytes_of(&value));
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        if self.tail.len() + bytes.len() > self.limit {
            self.spill(bytes);
        } else {
            self.tail.extend_from_slice(bytes);
        }
    }

    /// Appends zeros up to a length.
    pub fn pad_to(&mut self, length: usize) {
        while self.len() < length {
            self.extend(&[0; 4096][..(length - self.len()).min(4096)]);
        }
    }

    pub fn finish(mut self) -> Result<Buffer> {
        if self.spilled == 0 {
            return Ok(Buffer::copy_of(&self.tail));
        }
        self.spill(&[]);
        let mapped = self.file.and_then(|file| Buffer::map(&file.expect("it has spilled")));
        let folder = self.scratch.folder.clone().unwrap_or_default();
        mapped.context(|| format!("cannot write a temporary file in {}", folder.display()))
    }

    #[cold]
    fn spill(&mut self, more: &[u8]) {
        self.file = std::mem::replace(&mut self.file, Ok(None)).and_then(|file| {
            let folder = self.scratch.folder.as_ref().expect("only then is there a limit");
            let mut file = file.map_or_else(|| tempfile::tempfile_in(folder), Ok)?;
            file.write_all(&self.tail)?;
            file.write_all(more)?;
            Ok(Some(file))
        });
        self.spilled += self.tail.len() + more.len();
        self.tail.clear();
    }
}

impl Write for Spool<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
