//! The manifest: the sealed collections and their files, as JSON, and the log that follows them.
//!
//! A later release may add fields, which this one ignores, unless it names them in `requires`.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::sync::Arc;

use rayon::prelude::*;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::blobs::{BlobFile, BlobFileEntry, BlobSet};
use super::collection::Collection;
use super::disk::{Disk, damaged};
use super::format::{FileName, Magic, too_new};
use super::format1;
use super::op::{CollectionId, ModelRef};
use super::part::Part;
use super::requests::{Receipt, Requests};
use super::segment::{Outline, Segment, SegmentFile};
use super::snapshot::Snapshot;
use crate::domain::{Fields, Name, Result, Shard, Width};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Manifest {
    sequence: u64,
    pub shard: Shard,
    /// The first log file whose writes the segments do not hold.
    pub log: u64,
    names: BTreeMap<Name, CollectionId>,
    pub collections: Vec<CollectionEntry>,
    /// The last sequence number and the count of each file of request ids.
    #[serde(default)]
    requests: Vec<(u64, u64)>,
    /// Since when the files have held deleted data, in seconds since 1970.
    #[serde(default)]
    pub deleted_since: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CollectionEntry {
    pub id: CollectionId,
    name: Name,
    bits: Width,
    model: Option<ModelRef>,
    thumbnails: bool,
    used: bool,
    fields: Fields,
    #[serde(flatten)]
    pub items: ItemFiles,
}

/// Where a collection's items are.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ItemFiles {
    pub parts: Vec<PartEntry>,
    #[serde(default)]
    pub blob_files: Vec<BlobFileEntry>,
    #[serde(default)]
    pub last_blob_key: u64,
    #[serde(default)]
    pub live_blobs: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PartEntry {
    pub segment: SegmentFile,
    /// The number of dead rows. Unless it is zero, a file lists them.
    pub dead: u64,
    pub examined: bool,
}

impl ItemFiles {
    /// The files of a collection, less any parts that are not sealed yet.
    pub fn of(collection: &Collection) -> Self {
        Self {
            parts: collection.parts.iter().filter_map(PartEntry::of).collect(),
            blob_files: collection.blobs.files.iter().map(|file| file.entry).collect(),
            last_blob_key: collection.blobs.last_key,
            live_blobs: collection.blobs.live,
        }
    }
}

impl PartEntry {
    pub fn of(part: &Part) -> Option<Self> {
        Some(Self { segment: part.segment.file?, dead: part.dead.len(), examined: part.examined })
    }

    pub fn dead_file(&self) -> Option<FileName> {
        (self.dead > 0).then_some(FileName::Dead { segment: self.segment.number, count: self.dead })
    }

    pub fn load(&self, disk: &(dyn Disk + 'static)) -> Result<Part> {
        let segment = disk.load(&FileName::Segment(self.segment.number).to_string(), |bytes| {
            let is_old = Magic::SEGMENT.check_header(&bytes)? == format1::VERSION;
            let outline = if is_old { format1::outline } else { Outline::read };
            Segment::open(bytes, Some(self.segment), outline)
        })?;
        let dead = match self.dead_file() {
            None => RoaringBitmap::new(),
            Some(name) => disk.load(&name.to_string(), |bytes| {
                let body = Magic::DEAD.unwrap(&bytes, None)?;
                let rows = body.strip_prefix(&self.segment.checksum.to_le_bytes());
                let dead = rows.and_then(|rows| RoaringBitmap::deserialize_from(rows).ok());
                dead.filter(|dead| dead.len() == self.dead).ok_or_else(swapped)
            })?,
        };
        Ok(Part { segment: Arc::new(segment), dead: Arc::new(dead), examined: self.examined })
    }

    /// The file starts with its segment's checksum, which ties the two together.
    pub fn encode_dead(&self, dead: &RoaringBitmap) -> Vec<u8> {
        Magic::DEAD.encode(|out| {
            out.write_all(&self.segment.checksum.to_le_bytes())?;
            dead.serialize_into(out)
        })
    }
}

fn swapped() -> crate::domain::Error {
    damaged("it is not the file that the manifest lists")
}

/// The name of the file that holds a run of request ids.
pub(super) fn requests_file(run: &[Receipt]) -> FileName {
    let (sequence, count) = requests_entry(run);
    FileName::Requests { sequence, count }
}

pub(super) fn encode_requests(run: &[Receipt]) -> Vec<u8> {
    Magic::REQUESTS.encode(|out| out.write_all(bytemuck::cast_slice(run)))
}

fn requests_entry(run: &[Receipt]) -> (u64, u64) {
    (run.iter().map(|receipt| receipt.sequence).fold(0, u64::max), run.len() as u64)
}

impl Manifest {
    /// Describes a snapshot. `items` says where a collection's are.
    pub fn new(
        snapshot: &Snapshot,
        log: u64,
        mut items: impl FnMut(&Collection) -> ItemFiles,
    ) -> Self {
        let describe = |collection: &Arc<Collection>| CollectionEntry {
            id: collection.id,
            name: collection.name.clone(),
            bits: collection.width,
            model: collection.model.clone(),
            thumbnails: collection.thumbnails,
            used: collection.used,
            fields: Fields::clone(&collection.fields),
            items: items(collection),
        };
        Self {
            sequence: snapshot.sequence,
            shard: snapshot.shard,
            log,
            names: (*snapshot.names).clone(),
            collections: snapshot.collections().map(describe).collect(),
            requests: snapshot.requests.files().iter().map(|run| requests_entry(run)).collect(),
            deleted_since: None,
            requires: Vec::new(),
        }
    }

    /// Also says whether it is of format 1.
    pub fn read(disk: &(dyn Disk + 'static)) -> Result<(Self, bool)> {
        disk.load(&FileName::Manifest.to_string(), |bytes| {
            let body = Magic::MANIFEST.unwrap(&bytes, None)?;
            let manifest: Self = serde_json::from_slice(body).map_err(damaged)?;
            match manifest.requires.first() {
                Some(feature) => Err(too_new(format!("it uses {feature:?}"))),
                None => Ok((manifest, Magic::MANIFEST.check_header(&bytes)? == format1::VERSION)),
            }
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        Magic::MANIFEST.encode(|out| out.write_all(&serde_json::to_vec(self)?))
    }

    /// Loads and checks every file that the manifest lists, but for the blob files.
    pub fn load(&self, disk: &Arc<dyn Disk>) -> Result<Snapshot> {
        let load = |entry: &CollectionEntry| {
            let ItemFiles { parts, blob_files, last_blob_key, live_blobs } = &entry.items;
            let blob_files = blob_files.iter().map(|&file| BlobFile::new(file, disk)).collect();
            let collection = Collection {
                thumbnails: entry.thumbnails,
                used: entry.used,
                fields: Arc::new(entry.fields.clone()),
                parts: parts.par_iter().map(|part| part.load(&**disk)).collect::<Result<_>>()?,
                blobs: BlobSet::new(blob_files, *last_blob_key, *live_blobs),
                settled: parts.len(),
                ..Collection::new(entry.id, entry.name.clone(), entry.bits, entry.model.clone())
            };
            Ok((entry.id, Arc::new(collection)))
        };
        let load_run = |&(sequence, count): &(u64, u64)| {
            disk.load(&FileName::Requests { sequence, count }.to_string(), |bytes| {
                let body = Magic::REQUESTS.unwrap(&bytes, None)?;
                let run = bytemuck::try_cast_slice(body).map_err(damaged)?;
                (requests_entry(run) == (sequence, count)).then(|| run.into()).ok_or_else(swapped)
            })
        };
        Ok(Snapshot {
            sequence: self.sequence,
            shard: self.shard,
            collections: self.collections.iter().map(load).collect::<Result<_>>()?,
            names: Arc::new(self.names.clone()),
            requests: Requests(self.requests.iter().map(load_run).collect::<Result<_>>()?),
        })
    }

    /// The files that it lists.
    pub fn files(&self) -> HashSet<FileName> {
        let requests = self.requests.iter();
        let mut files: HashSet<_> =
            requests.map(|&(sequence, count)| FileName::Requests { sequence, count }).collect();
        for CollectionEntry { items, .. } in &self.collections {
            files.extend(items.parts.iter().map(|part| FileName::Segment(part.segment.number)));
            files.extend(items.parts.iter().filter_map(PartEntry::dead_file));
            files.extend(items.blob_files.iter().map(BlobFileEntry::name));
        }
        files
    }
}
