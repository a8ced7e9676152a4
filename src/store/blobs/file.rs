//! A blob file: the blobs of a range of keys, written once and read a record at a time.
//!
//! After the header come the records, and then a table with the offset and the length of each key's
//! record. A record has a checksum of its own, so damage costs only the items that it touches.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable};
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use crate::domain::{BlobKind, Blobs, Context, Error, Result};
use crate::store::disk::{Disk, ReadAt, damaged};
use crate::store::format::{FileName, HEADER, Magic};

/// What the manifest says of a blob file, which is all that it takes to read one.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::store) struct BlobFileEntry {
    pub number: u64,
    pub first_key: u64,
    /// The length of the table.
    pub keys: u64,
    /// The keys that have a record.
    pub records: u64,
    pub bytes: u64,
    /// The XXH3 of the file.
    pub digest: u64,
}

impl BlobFileEntry {
    pub fn name(&self) -> FileName {
        FileName::Blobs(self.number)
    }

    pub fn key_range(&self) -> Range<u64> {
        self.first_key..self.first_key + self.keys
    }
}

/// A key with no record has a length of zero.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slot {
    offset: u32,
    length: u32,
}

/// A key, and its blobs unless they were lost to damage.
pub(in crate::store) type Keyed = (u64, Option<Blobs>);

/// Packs blobs, in the order of their keys, into files of about `limit` bytes for `emit` to store.
/// A lost blob leaves a record that fails its checksum, so that `verify` goes on reporting it.
pub(in crate::store) fn pack(
    blobs: impl Iterator<Item = Result<Keyed>>,
    limit: usize,
    mut next_number: impl FnMut() -> u64,
    mut emit: impl FnMut(BlobFileEntry, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut blobs = blobs.peekable();
    while let Some(first) = blobs.next().transpose()? {
        let (number, first_key) = (next_number(), first.0);
        let (mut body, mut table, mut records) = (Vec::new(), Vec::new(), 0);
        let mut next = Some(first);
        while let Some((key, record)) = next {
            let start = body.len();
            encode(number, key, record.as_ref(), &mut body);
            table.resize((key - first_key) as usize, Slot::zeroed());
            table.push(Slot {
                offset: (HEADER + start) as u32,
                length: (body.len() - start) as u32,
            });
            records += 1;
            let fits = |key| body.len() + (key - first_key) as usize * size_of::<Slot>() < limit;
            next = blobs
                .next_if(|next| next.as_ref().map_or(true, |(key, _)| fits(*key)))
                .transpose()?;
        }
        let mut file = Vec::with_capacity(HEADER + body.len() + size_of_val(&table[..]) + 4);
        Magic::BLOBS.wrap(&mut file, |out| {
            out.write_all(&body)?;
            out.write_all(bytemuck::cast_slice(&table))
        })?;
        let (keys, bytes) = (table.len() as u64, file.len() as u64);
        let digest = xxhash_rust::xxh3::xxh3_64(&file);
        emit(BlobFileEntry { number, first_key, keys, records, bytes, digest }, &file)?;
    }
    Ok(())
}

/// A record is its checksum, and then each blob's kind, length and bytes.
fn encode(file: u64, key: u64, blobs: Option<&Blobs>, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; 4]);
    for (kind, bytes) in blobs.iter().flat_map(|blobs| blobs.iter()) {
        out.push(kind.0);
        out.extend((bytes.len() as u32).to_le_bytes());
        out.extend_from_slice(bytes);
    }
    let sum = checksum(file, key, &out[start + 4..]);
    out[start..start + 4].copy_from_slice(&if blobs.is_some() { sum } else { !sum }.to_le_bytes());
}

fn decode(file: u64, key: u64, mut record: Bytes) -> Option<Blobs> {
    if record.try_get_u32_le().ok()? != checksum(file, key, &record) {
        return None;
    }
    let mut blobs = Vec::new();
    while let Ok(kind) = record.try_get_u8() {
        let length = record.try_get_u32_le().ok()? as usize;
        blobs.push((BlobKind(kind), (length <= record.len()).then(|| record.split_to(length))?));
    }
    Some(Blobs::from_iter(blobs))
}

/// It covers the file's number and the key, so that a swapped file never shows another item's picture.
fn checksum(file: u64, key: u64, bytes: &[u8]) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    sum.update(bytemuck::bytes_of(&[file, key]));
    sum.update(bytes);
    sum.finalize()
}

/// It is opened for each read, so any number of them cost no descriptors and no mappings.
pub(in crate::store) struct BlobFile {
    pub entry: BlobFileEntry,
    disk: Arc<dyn Disk>,
    /// Set before the file is removed, for the older snapshots that still read it.
    pinned: OnceLock<Arc<dyn ReadAt>>,
}

impl BlobFile {
    pub fn new(entry: BlobFileEntry, disk: &Arc<dyn Disk>) -> Arc<Self> {
        Arc::new(Self { entry, disk: disk.clone(), pinned: OnceLock::new() })
    }

    pub fn path(&self) -> String {
        self.disk.path(&self.entry.name().to_string()).display().to_string()
    }

    pub fn pin(&self) -> Result<()> {
        if let Some(file) = self.or_damage(self.open())? {
            _ = self.pinned.set(file);
        }
        Ok(())
    }

    /// `None` if the record is damaged or missing. An error is the disk's, and may pass.
    pub fn read(&self, key: u64) -> Result<Option<Blobs>> {
        let read = || {
            let BlobFileEntry { number, bytes, .. } = self.entry;
            let (file, mut slot) = (self.open()?, Slot::zeroed());
            let from_end = (self.entry.key_range().end - key) * size_of::<Slot>() as u64 + 4;
            file.read_exact_at(bytemuck::bytes_of_mut(&mut slot), bytes - from_end)?;
            let mut record = vec![0; u64::from(slot.length).min(bytes) as usize];
            file.read_exact_at(&mut record, slot.offset.into())?;
            Ok(decode(number, key, record.into()))
        };
        Ok(self.or_damage(read())?.flatten())
    }

    /// The whole file, if it is as it was written.
    pub fn whole(&self) -> Result<Vec<u8>> {
        let read = || {
            let (file, mut bytes) = (self.open()?, vec![0; self.entry.bytes as usize]);
            file.read_exact_at(&mut bytes, 0)?;
            let is_whole = file.length()? == self.entry.bytes
                && xxhash_rust::xxh3::xxh3_64(&bytes) == self.entry.digest;
            Ok(is_whole.then_some(bytes))
        };
        let wrong = || damaged("it is missing, or its checksum is wrong").context(self.path());
        self.or_damage(read())?.flatten().ok_or_else(wrong)
    }

    fn open(&self) -> io::Result<Arc<dyn ReadAt>> {
        let opened = self.disk.open(&self.entry.name().to_string());
        // Asked second, since the file may be pinned and removed at any moment.
        self.pinned.get().cloned().map_or(opened.map(Arc::from), Ok)
    }

    fn or_damage<T>(&self, outcome: io::Result<T>) -> Result<Option<T>> {
        use io::ErrorKind::{NotFound, UnexpectedEof};
        match outcome {
            Err(error) if matches!(error.kind(), NotFound | UnexpectedEof) => Ok(None),
            other => other.map(Some).map_err(Error::from).context(|| self.path()),
        }
    }
}
