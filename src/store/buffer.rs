//! Read-only bytes that start on a cache line: a mapped file, or their equal in memory.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Deref;

use memmap2::Mmap;

use crate::hamming::Line;

pub struct Buffer(Backing);

enum Backing {
    Mapped(Mmap),
    Owned { lines: Vec<Line>, length: usize },
}

impl Buffer {
    pub(super) fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the store holds the folder's lock, and never changes a file while it is mapped:
        // segments are written once, and a log is unmapped before it is truncated or appended to.
        Ok(Self(Backing::Mapped(unsafe { Mmap::map(file)? })))
    }

    pub(super) fn copy_of(bytes: &[u8]) -> Self {
        Self(Backing::Owned { lines: bytemuck::pod_collect_to_vec(bytes), length: bytes.len() })
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Backing::Mapped(map) => map,
            Backing::Owned { lines, length } => &bytemuck::cast_slice(lines)[..*length],
        }
    }
}
