//! One collection at one moment: its segments, which of their rows are dead, and its blobs.

use std::sync::{Arc, OnceLock};

use roaring::{RoaringBitmap, RoaringTreemap};

use super::blobs::BlobSet;
use super::op::{CollectionId, ModelRef, Outcome};
use super::part::Part;
use super::policy;
use super::segment::{IdHash, Row, Segment, Selection, build};
use super::spool::Scratch;
use crate::domain::{
    Attributes, Blobs, Error, Fields, Filter, Id, Item, Name, Result, Shard, Width,
};
use crate::metrics;

/// A larger write becomes several segments.
const WRITE_BYTES: usize = 3 << 20;

#[derive(Clone)]
pub struct Collection {
    pub id: CollectionId,
    pub name: Name,
    pub width: Width,
    pub model: Option<ModelRef>,
    /// Whether pictures are to be stored with their thumbnails.
    pub thumbnails: bool,
    pub fields: Arc<Fields>,
    /// Whether anything has ever been written to it.
    pub used: bool,
    /// An id is live in at most one part.
    pub parts: Vec<Part>,
    pub(super) blobs: BlobSet,
    /// The parts before this are sealed, or being sealed. The rest are the writer's to merge.
    pub(super) settled: usize,
    /// Set, for every snapshot of the collection, if a file turns out to be damaged after opening.
    pub(super) damage: Arc<OnceLock<Error>>,
}

impl Collection {
    pub(super) fn new(id: CollectionId, name: Name, width: Width, model: Option<ModelRef>) -> Self {
        let (fields, damage) = Default::default();
        Self {
            id,
            name,
            width,
            model,
            thumbnails: false,
            used: false,
            fields,
            parts: Vec::new(),
            blobs: BlobSet::default(),
            settled: 0,
            damage,
        }
    }

    pub fn count(&self) -> u64 {
        self.parts.iter().map(|part| part.count() as u64).sum()
    }

    /// Fails if the collection's items cannot be trusted.
    pub fn intact(&self) -> Result<()> {
        self.damage.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// The segment that holds an id, and its rank there.
    pub fn find(&self, id: &str) -> Option<(&Segment, u32)> {
        let ids = [hashed(id)];
        self.parts.iter().rev().find_map(|part| {
            let row = part.segment.find(&ids).find(|&row| part.is_live(row))?;
            Some((&*part.segment, part.segment.rank_of(row)))
        })
    }

    /// Reads the blobs of an item of one of the parts, which may wait for the disk. If they cannot be
    /// read, that is logged and the item has none.
    pub fn blobs(&self, segment: &Segment, rank: u32) -> Blobs {
        let key = segment.blob_key(rank);
        let error = match (key != 0).then(|| self.blobs.read(key)) {
            None => return Blobs::default(),
            Some(Ok(Some(blobs))) => return blobs,
            Some(Ok(None)) => "it is damaged; `lookalike verify` counts the items affected".into(),
            Some(Err(error)) => error.to_string(),
        };
        metrics::blob_unreadable();
        let (collection, file) =
            (self.name.as_str(), self.blobs.file_of(key).map(|file| file.path()));
        tracing::error!(collection, id = ?segment.id(rank).as_str(), file, error, "a thumbnail cannot be read");
        Blobs::default()
    }

    /// The whole item.
    pub fn item(&self, segment: &Segment, rank: u32) -> Item {
        let (attributes, blobs) = (segment.attributes(rank), self.blobs(segment, rank));
        Item { id: segment.id(rank), code: segment.code(rank), attributes, blobs }
    }

    pub(super) fn learn<'a>(&mut self, written: impl Iterator<Item = &'a Attributes>) {
        for attributes in written {
            self.used = true;
            if !self.fields.knows(attributes) {
                Arc::make_mut(&mut self.fields).learn(attributes);
            }
        }
    }

    /// Of several items with one id, the last wins.
    pub(super) fn put(&mut self, items: Vec<&Item>) {
        let items = last_of_each(items, |item| &item.id);
        let blobs = items.iter().filter(|item| !item.blobs.is_empty());
        let mut keys = self.blobs.add(blobs.map(|item| item.blobs.clone()).collect())..;
        let rows = items.into_iter().map(|Item { id, code, attributes, blobs }| {
            let blob_key = if blobs.is_empty() { None } else { keys.next() };
            Row { id, code, attributes, blob_key: blob_key.unwrap_or(0) }
        });
        self.put_rows(&rows.collect::<Vec<_>>());
    }

    pub(super) fn set_attributes(&mut self, updates: &[(Id, Attributes)], shard: Shard) -> Outcome {
        let (mut outcome, mut found) = (Outcome::default(), Vec::new());
        for (place, (id, attributes)) in updates.iter().enumerate() {
            match self.find(id.as_str()) {
                Some((segment, rank)) => {
                    found.push((id, segment.code(rank), attributes, segment.blob_key(rank)))
                }
                None => outcome.unknown.extend(shard.holds(id.as_str()).then_some(place)),
            }
        }
        let found = last_of_each(found, |(id, ..)| id);
        let rows = found.iter().map(|&(id, ref code, attributes, blob_key)| Row {
            id,
            code,
            attributes,
            blob_key,
        });
        self.put_rows(&rows.collect::<Vec<_>>());
        outcome
    }

    fn put_rows(&mut self, mut rows: &[Row<'_>]) {
        if rows.is_empty() {
            return;
        }
        self.delete(rows.iter().map(|row| row.id));
        self.blobs.live += rows.iter().filter(|row| row.blob_key != 0).count() as u64;
        let mut fresh = self.parts.split_off(self.settled);
        fresh.retain(|part| part.count() > 0);
        while !rows.is_empty() {
            let mut bytes = 0;
            let fitting = rows.iter().take_while(|row| {
                bytes += row.size();
                bytes <= WRITE_BYTES
            });
            let piece;
            (piece, rows) = rows.split_at(fitting.count().max(1));
            let draft = build(self.width, piece).expect("memory takes every write");
            fresh.push(Part::new(Segment::in_memory(&draft)));
        }
        while let Some(old) = policy::merge_in_memory(&fresh) {
            fresh.retain(|part| !old.iter().any(|other| other.is(part)));
            let merged = Part::merge(self.width, &old, Segment::blob_key, &Scratch::MEMORY);
            fresh.push(Part::new(Segment::in_memory(
                &merged.expect("memory takes every write").draft,
            )));
        }
        self.parts.append(&mut fresh);
    }

    /// Returns how many of the ids were live.
    pub(super) fn delete<'a>(&mut self, ids: impl Iterator<Item = &'a Id>) -> u64 {
        let ids: Vec<_> = ids.map(|id| hashed(id.as_str())).collect();
        self.kill(|segment| segment.find(&ids).collect())
    }

    pub(super) fn delete_unchanged(&mut self, items: &[Item]) -> u64 {
        let is_unchanged = |item: &&Item| {
            self.find(item.id.as_str()).is_some_and(|(segment, rank)| {
                segment.code(rank) == item.code && segment.attributes(rank) == item.attributes
            })
        };
        let ids: Vec<_> = items.iter().filter(is_unchanged).map(|item| &item.id).collect();
        self.delete(ids.into_iter())
    }

    pub(super) fn delete_where(&mut self, filter: &Filter) -> u64 {
        self.kill(|segment| Selection::new(segment, filter).rows().iter().collect())
    }

    /// Marks some rows of each segment dead, and returns how many were live.
    fn kill(&mut self, rows_of: impl Fn(&Segment) -> RoaringBitmap) -> u64 {
        let mut killed = 0;
        for Part { segment, dead, .. } in &mut self.parts {
            let dying = rows_of(segment) - &**dead;
            if dying.is_empty() {
                continue;
            }
            if !segment.blob_keys().is_empty() {
                let keyed = dying.iter().filter(|&row| segment.has_blobs(segment.rank_of(row)));
                self.blobs.live -= keyed.count() as u64;
            }
            killed += dying.len();
            *Arc::make_mut(dead) |= dying;
        }
        killed
    }

    /// The blob keys of the live items.
    pub(super) fn live_keys(&self) -> RoaringTreemap {
        self.parts.iter().flat_map(Part::blob_keys).map(|(_, key)| key).collect()
    }

    /// Whether any bytes of a deleted or replaced item are still in its files. It must be sealed.
    pub(super) fn has_deleted_data(&self) -> bool {
        self.parts.iter().any(|part| !part.dead.is_empty()) || self.blobs.stored() > self.blobs.live
    }

    pub(super) fn is_sealed(&self) -> bool {
        self.blobs.is_sealed() && self.parts.iter().all(Part::is_sealed)
    }

    /// The same collection with no items.
    pub(super) fn emptied(&self) -> Self {
        let (name, model, fields) = (self.name.clone(), self.model.clone(), self.fields.clone());
        let (thumbnails, used) = (self.thumbnails, self.used);
        Self { thumbnails, used, fields, ..Self::new(self.id, name, self.width, model) }
    }

    /// Puts a part in the place of settled ones that hold the same live items.
    pub(super) fn replace(&mut self, old: &[Part], new: Option<Part>) {
        self.parts.retain(|part| !old.iter().any(|gone| gone.is(part)));
        self.settled -= old.len();
        if let Some(new) = new {
            self.parts.insert(self.settled, new);
            self.settled += 1;
        }
    }
}

/// In id order.
fn last_of_each<T>(mut items: Vec<T>, id: impl Fn(&T) -> &Id) -> Vec<T> {
    items.reverse();
    items.sort_by(|a, b| id(a).cmp(id(b)));
    items.dedup_by(|later, earlier| id(later) == id(earlier));
    items
}

fn hashed(id: &str) -> (&str, IdHash) {
    (id, IdHash::of(id.as_bytes()))
}
