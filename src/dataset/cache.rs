//! A file of feature vectors that only grows, and that several runs may share.
//!
//! | Part | Bytes |
//! |---|---|
//! | Header | `LKFEAT`, a version (u16), the floats in a vector (u64) |
//! | Each record | a key (16), the vector (4 a float), the CRC-32 of both (4) |
//!
//! Nothing is synced: a record that a crash tore fails its checksum and is computed again.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::domain::{Context, Error, Result};

const MAGIC: &[u8; 8] = b"LKFEAT\x01\0";
const HEADER_BYTES: u64 = 16;

pub type Key = [u8; 16];

/// Where a vector lies in its cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(u64);

pub struct Cache {
    path: PathBuf,
    file: File,
    floats: usize,
    /// Held while appending too, since the file's lock keeps out only other processes.
    slots: Mutex<HashMap<Key, Slot>>,
}

impl Cache {
    pub fn open(path: &Path, floats: usize) -> Result<Self> {
        let open = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            File::options().read(true).write(true).create(true).truncate(false).open(path)
        };
        let file = open().context(|| format!("cannot open the cache {}", path.display()))?;
        let cache = Self { path: path.into(), file, floats, slots: Mutex::default() };
        cache.locked(|| cache.scan())?;
        Ok(cache)
    }

    /// The slot of a vector that is present and whole.
    pub fn find(&self, key: &Key) -> Option<Slot> {
        let slot = *self.slots.lock().get(key)?;
        let mut record = vec![0; self.record_bytes() as usize];
        self.file.read_exact_at(&mut record, slot.0).ok()?;
        let (body, checksum) = record.split_last_chunk()?;
        (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some(slot)
    }

    pub fn add(&self, key: Key, vector: &[f32]) -> Result<Slot> {
        if vector.len() != self.floats {
            return Err(Error::invalid(format!(
                "the backbone gave {} features for one picture and {} for another",
                self.floats,
                vector.len()
            )));
        }
        let mut record = [&key, bytemuck::cast_slice(vector)].concat();
        record.extend(crc32fast::hash(&record).to_le_bytes());
        let mut slots = self.slots.lock();
        let slot = self.locked(|| {
            let end = self.slot(self.records()?);
            self.file.write_all_at(&record, end.0).map(|()| end)
        })?;
        slots.insert(key, slot);
        Ok(slot)
    }

    /// Fills `out` with a vector's values from place `first` on.
    pub fn read(&self, slot: Slot, first: usize, out: &mut [f32]) -> Result<()> {
        let offset = slot.0 + (size_of::<Key>() + 4 * first) as u64;
        self.file
            .read_exact_at(bytemuck::cast_slice_mut(out), offset)
            .context(|| self.path.display())
    }

    fn scan(&self) -> io::Result<()> {
        let header = [*MAGIC, (self.floats as u64).to_le_bytes()].concat();
        let mut found = [0; HEADER_BYTES as usize];
        if self.file.read_exact_at(&mut found, 0).is_err() || found[..] != header {
            self.file.set_len(0)?;
            self.file.write_all_at(&header, 0)?;
        }
        let mut slots = self.slots.lock();
        for slot in (0..self.records()?).map(|index| self.slot(index)) {
            let mut key = Key::default();
            self.file.read_exact_at(&mut key, slot.0)?;
            slots.insert(key, slot);
        }
        Ok(())
    }

    fn locked<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
        let outcome = self.file.lock().and_then(|()| work());
        self.file.unlock().and(outcome).context(|| format!("the cache {}", self.path.display()))
    }

    /// The whole records. Part of one at the end is not counted, and so is overwritten.
    fn records(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len().saturating_sub(HEADER_BYTES) / self.record_bytes())
    }

    fn slot(&self, index: u64) -> Slot {
        Slot(HEADER_BYTES + index * self.record_bytes())
    }

    fn record_bytes(&self) -> u64 {
        (size_of::<Key>() + 4 * self.floats + 4) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(cache: &Cache, key: u8) -> Option<[f32; 2]> {
        let mut vector = [0.0; 2];
        cache.read(cache.find(&[key; 16])?, 0, &mut vector).unwrap();
        Some(vector)
    }

    #[test]
    fn two_writers_keep_each_others_vectors() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let writers = [(); 2].map(|()| Cache::open(file.path(), 2).unwrap());
        for key in 0..4 {
            writers[usize::from(key % 2)].add([key; 16], &[key.into(), 0.5]).unwrap();
        }
        let reader = Cache::open(file.path(), 2).unwrap();
        assert!((0..4).all(|key| get(&reader, key) == Some([key.into(), 0.5])));
    }

    #[test]
    fn damaged_and_torn_records_are_missing_until_added_again() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cache = Cache::open(file.path(), 2).unwrap();
        let slots = [0, 1, 2].map(|key| cache.add([key; 16], &[1.0, 2.0]).unwrap());
        cache.file.write_all_at(&[7], slots[0].0 + 17).unwrap();
        cache.file.set_len(slots[2].0 + 20).unwrap();

        let cache = Cache::open(file.path(), 2).unwrap();
        assert_eq!([0, 1, 2].map(|key| get(&cache, key)), [None, Some([1.0, 2.0]), None]);
        cache.add([0; 16], &[3.0, 4.0]).unwrap();
        assert_eq!(get(&Cache::open(file.path(), 2).unwrap(), 0), Some([3.0, 4.0]));
    }
}
