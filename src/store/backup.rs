//! A backup is a tar archive of a store's files, as they would be at one sequence number.

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::Range;

use roaring::RoaringTreemap;

use super::blobs::pack;
use super::collection::Collection;
use super::directory::Files;
use super::format::{FileName, Magic};
use super::manifest::{ItemFiles, Manifest, PartEntry, encode_requests, requests_file};
use super::part::Part;
use super::segment::{Segment, SegmentFile};
use super::snapshot::Snapshot;
use super::{CollectionId, Store};
use crate::domain::{Result, Shard};

const BLOCK: usize = 512;

/// An archive being written. The manifest comes last, so one that is cut short never restores.
pub struct Backup<W: Write> {
    archive: tar::Builder<W>,
    items: HashMap<CollectionId, ItemFiles>,
    last_number: u64,
    models: Vec<String>,
}

impl<W: Write> Backup<W> {
    pub fn new(out: W) -> Self {
        Self {
            archive: tar::Builder::new(out),
            items: HashMap::new(),
            last_number: 0,
            models: Vec::new(),
        }
    }

    pub fn has_model(&self, fingerprint: &str) -> bool {
        self.models.iter().any(|added| added == fingerprint)
    }

    pub fn add_model(&mut self, fingerprint: &str, onnx: &[u8]) -> Result<()> {
        self.models.push(fingerprint.into());
        add(&mut self.archive, &FileName::of_model(fingerprint, onnx)?, onnx)
    }

    /// Adds the items of a store's snapshot whose ids hash into a range. Deleted and replaced items
    /// are not in the archive at all.
    pub fn add_items(
        &mut self,
        store: &Store,
        snapshot: &Snapshot,
        hashes: Range<u64>,
    ) -> Result<()> {
        for collection in snapshot.collections().filter(|_| !hashes.is_empty()) {
            let mut items = self.items.remove(&collection.id).unwrap_or_default();
            let mut keys = RoaringTreemap::new();
            for part in &collection.parts {
                store.files.verify(collection, part)?;
                let part = if hashes == snapshot.shard.hashes() {
                    part.clone()
                } else {
                    part.within(&hashes)
                };
                if part.count() > 0 {
                    keys.extend(part.blob_keys().map(|(_, key)| key));
                    let entry =
                        self.add_part(&store.files, collection, part, items.last_blob_key)?;
                    items.parts.push(entry);
                }
            }

            // Every shard counts its keys from one, so each is moved past those before it.
            let blobs = keys.iter().map(|key| {
                let blobs = collection.blobs.read(key)?;
                if blobs.is_none() {
                    tracing::error!(
                        collection = collection.name.as_str(),
                        "a damaged thumbnail is left out of the backup"
                    );
                }
                Ok((items.last_blob_key + key, blobs))
            });
            let next_number = || {
                self.last_number += 1;
                self.last_number
            };
            pack(blobs, store.files.tuning.window_bytes, next_number, |entry, bytes| {
                items.blob_files.push(entry);
                add(&mut self.archive, &entry.name(), bytes)
            })?;
            items.last_blob_key += collection.blobs.last_key;
            items.live_blobs += keys.len();
            self.items.insert(collection.id, items);
        }
        Ok(())
    }

    /// Ends the archive of a shard. All the items must be as they were at the snapshot's sequence number.
    pub fn finish(mut self, snapshot: &Snapshot, shard: Shard) -> Result<W> {
        let items = |collection: &Collection| self.items.remove(&collection.id).unwrap_or_default();
        let mut manifest = Manifest::new(snapshot, 1, items);
        manifest.shard = shard;
        for run in snapshot.requests.files() {
            add(&mut self.archive, &requests_file(&run), &encode_requests(&run))?;
        }
        add(&mut self.archive, &FileName::Log(1), &Magic::LOG.header())?;
        add(&mut self.archive, &FileName::Manifest, &manifest.encode())?;
        let mut out = self.archive.into_inner()?;
        out.flush()?;
        Ok(out)
    }

    fn add_part(
        &mut self,
        files: &Files,
        collection: &Collection,
        part: Part,
        shift: u64,
    ) -> Result<PartEntry> {
        self.last_number += 1;
        let (number, bytes) = (self.last_number, part.segment.bytes());
        let entry = |checksum, examined| PartEntry {
            segment: SegmentFile { number, checksum },
            dead: 0,
            examined,
        };
        if part.dead.is_empty() && (shift == 0 || part.segment.blob_keys().is_empty()) {
            add(&mut self.archive, &FileName::Segment(number), bytes)?;
            return Ok(entry(
                bytemuck::pod_read_unaligned(&bytes[bytes.len() - 4..]),
                part.examined,
            ));
        }

        let mut scratch = files.scratch();
        // A backup is most wanted when the store's disk is in trouble.
        if files.disk.usage()?.free < 4 * bytes.len() as u64 {
            scratch.folder = Some(std::env::temp_dir());
        }
        let key = |segment: &Segment, rank| match segment.blob_key(rank) {
            0 => 0,
            key => shift + key,
        };
        let draft =
            Part::merge(collection.width, std::slice::from_ref(&part), key, &scratch)?.draft;
        let out = self.archive.get_mut();
        out.write_all(header(&FileName::Segment(number), draft.size())?.as_bytes())?;
        let checksum = draft.write(out)?;
        out.write_all(&[0; BLOCK][..draft.size().next_multiple_of(BLOCK) - draft.size()])?;
        Ok(entry(checksum, false))
    }
}

fn add(archive: &mut tar::Builder<impl Write>, name: &FileName, bytes: &[u8]) -> Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(bytes.len() as u64);
    header.set_mode(0o600);
    Ok(archive.append_data(&mut header, name.to_string(), bytes)?)
}

/// For a file with a short name, whose contents are written straight to the archive.
fn header(name: &FileName, size: usize) -> io::Result<tar::Header> {
    let mut header = tar::Header::new_gnu();
    header.set_path(name.to_string())?;
    header.set_size(size as u64);
    header.set_mode(0o600);
    header.set_cksum();
    Ok(header)
}
