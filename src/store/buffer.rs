//! Read-only bytes that start on a cache line: a mapped file, or their equal in memory.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::Mmap;

use crate::hamming::Line;

/// A file under this size is read into memory, which spares a mapping.
const SMALL: u64 = 128 << 10;

/// Half of what Linux allows a process by default. Past this, files of any size are read.
const MOST_MAPPINGS: usize = 32_768;

static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

pub struct Buffer(Storage);

enum Storage {
    Mapped(Mmap),
    Owned { lines: Vec<Line>, length: usize },
}

impl Buffer {
    /// Maps a file or reads it, whichever suits its size.
    pub(super) fn load(mut file: &File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        if length >= SMALL && MAPPINGS.load(Relaxed) < MOST_MAPPINGS {
            return Self::map(file);
        }
        let length = length as usize;
        let mut lines = vec![Line::ZERO; length.div_ceil(size_of::<Line>())];
        file.read_exact(&mut bytemuck::cast_slice_mut(&mut lines)[..length])?;
        Ok(Self(Storage::Owned { lines, length }))
    }

    pub(super) fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the store holds the folder's lock, and never changes a file while it is mapped:
        // a log is unmapped before it is truncated or appended to, and the rest are written once.
        let map = unsafe { Mmap::map(file)? };
        MAPPINGS.fetch_add(1, Relaxed);
        Ok(Self(Storage::Mapped(map)))
    }

    pub(super) fn copy_of(bytes: &[u8]) -> Self {
        Self::filled(bytes.len(), |buffer| buffer.copy_from_slice(bytes))
    }

    pub(super) fn filled(length: usize, fill: impl FnOnce(&mut [u8])) -> Self {
        let mut lines = vec![Line::ZERO; length.div_ceil(size_of::<Line>())];
        fill(&mut bytemuck::cast_slice_mut(&mut lines)[..length]);
        Self(Storage::Owned { lines, length })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if matches!(self.0, Storage::Mapped(_)) {
            MAPPINGS.fetch_sub(1, Relaxed);
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Mapped(map) => map,
            Storage::Owned { lines, length } => &bytemuck::cast_slice(lines)[..*length],
        }
    }
}
