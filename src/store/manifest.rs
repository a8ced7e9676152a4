//! The manifest: a checkpoint's collections and files, as JSON, and the log that follows it.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::sync::Arc;

use rayon::prelude::*;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::collection::{Collection, Part};
use super::disk::{Disk, damaged};
use super::format::{FileName, Magic};
use super::op::{CollectionId, ModelRef};
use super::segment::{Segment, SegmentFile};
use super::snapshot::Snapshot;
use crate::domain::{Fields, Name, Result, Shard, Width};

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    sequence: u64,
    pub shard: Shard,
    /// The first log file whose writes the segments do not hold.
    pub log: u64,
    names: BTreeMap<Name, CollectionId>,
    collections: Vec<CollectionEntry>,
}

#[derive(Serialize, Deserialize)]
struct CollectionEntry {
    id: CollectionId,
    name: Name,
    bits: Width,
    model: Option<ModelRef>,
    thumbnails: bool,
    used: bool,
    fields: Fields,
    parts: Vec<PartEntry>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct PartEntry {
    pub segment: SegmentFile,
    /// The number of dead rows. Unless it is zero, a file lists them.
    pub dead: u64,
    pub examined: bool,
}

impl PartEntry {
    pub fn dead_file(&self) -> Option<FileName> {
        (self.dead > 0).then_some(FileName::Dead { segment: self.segment.number, count: self.dead })
    }

    fn load(&self, disk: &(dyn Disk + 'static)) -> Result<Part> {
        let name = FileName::Segment(self.segment.number).to_string();
        let segment = Arc::new(disk.load(&name, |bytes| Segment::open(bytes, Some(self.segment)))?);
        let dead = match self.dead_file() {
            None => RoaringBitmap::new(),
            Some(name) => disk.load(&name.to_string(), |bytes| {
                let body = Magic::DEAD.unwrap(&bytes, None)?;
                let rows = body.strip_prefix(&self.segment.checksum.to_le_bytes());
                let dead = rows.and_then(|rows| RoaringBitmap::deserialize_from(rows).ok());
                let dead = dead.filter(|dead| dead.len() == self.dead);
                dead.ok_or_else(|| damaged("it is not the file that the manifest lists"))
            })?,
        };
        Ok(Part { segment, dead: Arc::new(dead), examined: self.examined })
    }

    /// The file starts with its segment's checksum, which ties the two together.
    pub fn write_dead(&self, dead: &RoaringBitmap, out: &mut dyn Write) -> io::Result<u32> {
        Magic::DEAD.wrap(out, |out| {
            out.write_all(&self.segment.checksum.to_le_bytes())?;
            dead.serialize_into(out)
        })
    }
}

impl Manifest {
    /// Describes a snapshot. `parts` says where a collection's items are.
    pub fn new(
        snapshot: &Snapshot,
        log: u64,
        mut parts: impl FnMut(&Collection) -> Result<Vec<PartEntry>>,
    ) -> Result<Self> {
        let describe = |collection: &Arc<Collection>| {
            Ok(CollectionEntry {
                id: collection.id,
                name: collection.name.clone(),
                bits: collection.width,
                model: collection.model.clone(),
                thumbnails: collection.thumbnails,
                used: collection.used,
                fields: Fields::clone(&collection.fields),
                parts: parts(collection)?,
            })
        };
        let collections = snapshot.collections().map(describe).collect::<Result<_>>()?;
        Ok(Self {
            sequence: snapshot.sequence,
            shard: snapshot.shard,
            log,
            names: (*snapshot.names).clone(),
            collections,
        })
    }

    pub fn read(disk: &(dyn Disk + 'static)) -> Result<Self> {
        disk.load(&FileName::Manifest.to_string(), |bytes| {
            serde_json::from_slice(Magic::MANIFEST.unwrap(&bytes, None)?).map_err(damaged)
        })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<u32> {
        Magic::MANIFEST.wrap(out, |out| out.write_all(&serde_json::to_vec(self)?))
    }

    /// Maps and checks every file that the manifest lists.
    pub fn load(&self, disk: &(dyn Disk + 'static)) -> Result<Snapshot> {
        let load = |entry: &CollectionEntry| {
            let collection = Collection {
                thumbnails: entry.thumbnails,
                used: entry.used,
                fields: Arc::new(entry.fields.clone()),
                parts: entry.parts.par_iter().map(|part| part.load(disk)).collect::<Result<_>>()?,
                settled: entry.parts.len(),
                ..Collection::new(entry.id, entry.name.clone(), entry.bits, entry.model.clone())
            };
            Ok((entry.id, Arc::new(collection)))
        };
        let collections = self.collections.iter().map(load).collect::<Result<_>>()?;
        Ok(Snapshot {
            sequence: self.sequence,
            shard: self.shard,
            collections,
            names: Arc::new(self.names.clone()),
            requests: Default::default(),
        })
    }

    /// Removes the segments, dead rows and logs that this manifest, once durable, has outlived.
    pub fn sweep(&self, disk: &dyn Disk) -> io::Result<()> {
        let parts = self.collections.iter().flat_map(|collection| &collection.parts);
        let files =
            |part: &PartEntry| [Some(FileName::Segment(part.segment.number)), part.dead_file()];
        let listed: HashSet<_> = parts.flat_map(files).flatten().collect();
        for name in disk.names()? {
            let outlived = match FileName::parse(&name) {
                Some(FileName::Log(number)) => number < self.log,
                Some(file @ (FileName::Segment(_) | FileName::Dead { .. })) => {
                    !listed.contains(&file)
                }
                Some(FileName::Manifest | FileName::Model { .. }) | None => false,
            };
            if outlived {
                disk.remove(&name)?;
            }
        }
        Ok(())
    }
}
