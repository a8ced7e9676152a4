//! A collection's blobs, kept apart from its segments.
//!
//! Each item that has blobs gets the collection's next *key*, and its segment holds only that. So
//! merging segments and changing attributes never touch a blob, and rewriting a blob file never
//! touches a segment. New blobs are in the log and in memory until they are sealed.

mod file;

use std::sync::Arc;

pub(super) use file::{BlobFile, BlobFileEntry, Keyed, pack};

use crate::domain::{Blobs, Result};

#[derive(Clone, Default)]
pub(super) struct BlobSet {
    /// In the order of their keys.
    pub files: Arc<Vec<Arc<BlobFile>>>,
    /// The blobs of each unsealed write, with the key of the first.
    unsealed: Vec<(u64, Arc<[Blobs]>)>,
    /// Zero stands for no blobs, so the first key is one.
    pub last_key: u64,
    /// The live items that have a key.
    pub live: u64,
}

impl BlobSet {
    pub fn new(files: Vec<Arc<BlobFile>>, last_key: u64, live: u64) -> Self {
        Self { files: Arc::new(files), unsealed: Vec::new(), last_key, live }
    }

    /// Gives the blobs consecutive keys, and returns the first.
    pub fn add(&mut self, blobs: Vec<Blobs>) -> u64 {
        let first = self.last_key + 1;
        self.last_key += blobs.len() as u64;
        self.unsealed.extend((!blobs.is_empty()).then(|| (first, blobs.into())));
        first
    }

    /// `None` if they were lost to damage.
    pub fn read(&self, key: u64) -> Result<Option<Blobs>> {
        let before = self.unsealed.partition_point(|&(first, _)| first <= key);
        if let Some((first, blobs)) = self.unsealed[..before].last() {
            return Ok(blobs.get((key - first) as usize).cloned());
        }
        self.file_of(key).map_or(Ok(None), |file| file.read(key))
    }

    pub fn file_of(&self, key: u64) -> Option<&Arc<BlobFile>> {
        let before = self.files.partition_point(|file| file.entry.first_key <= key);
        self.files[..before].last().filter(|file| file.entry.key_range().contains(&key))
    }

    /// The records in the files, live or not.
    pub fn stored(&self) -> u64 {
        self.files.iter().map(|file| file.entry.records).sum()
    }

    pub fn is_sealed(&self) -> bool {
        self.unsealed.is_empty()
    }

    pub fn first_unsealed(&self) -> Option<u64> {
        self.unsealed.first().map(|&(first, _)| first)
    }

    /// Notes that the keys up to `last_key` are now in these files, or dead.
    pub fn seal(&mut self, last_key: u64, files: &[Arc<BlobFile>]) {
        self.unsealed.retain(|&(first, _)| first > last_key);
        self.replace(&[], files);
    }

    pub fn replace(&mut self, old: &[Arc<BlobFile>], new: &[Arc<BlobFile>]) {
        let files = Arc::make_mut(&mut self.files);
        files.retain(|file| !old.iter().any(|gone| Arc::ptr_eq(file, gone)));
        files.extend(new.iter().cloned());
        files.sort_by_key(|file| file.entry.first_key);
    }
}
