//! One collection at one moment: its segments, and which of their rows are dead.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use roaring::RoaringBitmap;

use super::op::{CollectionId, ModelRef, Outcome};
use super::policy;
use super::segment::{Draft, IdHash, Segment, Selection};
use crate::domain::{
    Attributes, Blobs, Error, Fields, Filter, Id, Item, Name, Result, Shard, Width,
};

/// A segment, less the rows that were deleted or replaced.
#[derive(Clone)]
pub struct Part {
    pub segment: Arc<Segment>,
    pub(super) dead: Arc<RoaringBitmap>,
    /// Whether the segment has been searched for clusters.
    pub(super) examined: bool,
}

impl Part {
    pub(super) fn new(segment: Segment) -> Self {
        Self { segment: Arc::new(segment), dead: Arc::default(), examined: false }
    }

    pub fn is_live(&self, row: u32) -> bool {
        !self.dead.contains(row)
    }

    pub fn count(&self) -> usize {
        self.segment.rows() - self.dead.len() as usize
    }

    /// About how large the segment would be without its dead rows.
    pub(super) fn live_bytes(&self) -> usize {
        self.segment.bytes().len() * self.count() / self.segment.rows()
    }

    /// The same, less the items whose [`Shard::hash`] is outside a range.
    pub(super) fn within(&self, hashes: &Range<u64>) -> Self {
        let outside = |&rank: &u32| !hashes.contains(&Shard::hash(self.segment.id(rank).as_str()));
        let ranks = (0..self.segment.rows() as u32).filter(outside);
        let dead =
            RoaringBitmap::from_iter(ranks.map(|rank| self.segment.row_of(rank))) | &*self.dead;
        Self { dead: Arc::new(dead), ..self.clone() }
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.segment, &other.segment)
    }

    /// Returns how many of the ids were live here.
    fn kill(&mut self, ids: &[(&str, IdHash)]) -> u64 {
        let mut killed = 0;
        for row in self.segment.find(ids) {
            if !self.dead.contains(row) {
                killed += u64::from(Arc::make_mut(&mut self.dead).insert(row));
            }
        }
        killed
    }
}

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
    /// The parts before this belong to the keeper. The rest are in memory, and the writer merges them.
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

    /// Reads the blobs of an item of one of the parts, which may wait for the disk.
    pub fn blobs(&self, segment: &Segment, rank: u32) -> Blobs {
        super::format1::blobs(segment.thumbnail(rank))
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

    pub(super) fn put(&mut self, items: Vec<&Item>) {
        if items.is_empty() {
            return;
        }
        self.delete(items.iter().map(|item| &item.id));
        self.parts.push(Part::new(Draft::of_items(self.width, items).in_memory()));

        let mut fresh = self.parts.split_off(self.settled);
        fresh.retain(|part| part.count() > 0);
        while let Some(merged) = policy::merge_in_memory(&fresh) {
            fresh.retain(|part| !merged.iter().any(|other| other.is(part)));
            fresh.push(Part::new(self.draft(&merged).in_memory()));
        }
        self.parts.append(&mut fresh);
    }

    /// Works in steps, since each item's thumbnail is copied with it.
    pub(super) fn set_attributes(&mut self, updates: &[(Id, Attributes)], shard: Shard) -> Outcome {
        let (mut outcome, mut items) = (Outcome::default(), Vec::new());
        for (place, (id, attributes)) in updates.iter().enumerate() {
            let Some((segment, rank)) = self.find(id.as_str()) else {
                outcome.unknown.extend(shard.holds(id.as_str()).then_some(place));
                continue;
            };
            items.push(Item { attributes: attributes.clone(), ..self.item(segment, rank) });
            if items.len() == 1000 {
                self.put(std::mem::take(&mut items).iter().collect());
            }
        }
        self.put(items.iter().collect());
        outcome
    }

    pub(super) fn delete<'a>(&mut self, ids: impl Iterator<Item = &'a Id>) -> u64 {
        let ids: Vec<_> = ids.map(|id| hashed(id.as_str())).collect();
        self.parts.iter_mut().map(|part| part.kill(&ids)).sum()
    }

    pub(super) fn delete_where(&mut self, filter: &Filter) -> u64 {
        let before = self.count();
        for part in &mut self.parts {
            let matching =
                RoaringBitmap::from_iter(Selection::new(&part.segment, filter).rows().iter());
            if !matching.is_subset(&part.dead) {
                *Arc::make_mut(&mut part.dead) |= matching;
            }
        }
        before - self.count()
    }

    /// The live rows of some parts, as one new segment.
    pub(super) fn draft(&self, parts: &[Part]) -> Draft {
        let sources: Vec<_> = parts.iter().map(|part| (&*part.segment, &*part.dead)).collect();
        Draft::of_segments(self.width, &sources)
    }

    /// Puts `new`, which was made of `old`, in their place. Rows that have died here since `old`
    /// was taken die in it too.
    pub(super) fn replace(&mut self, old: &[Part], mut new: Option<Part>) {
        for then in old {
            let place = self.parts.iter().position(|part| part.is(then));
            let now = self.parts.remove(place.expect("only the keeper removes settled parts"));
            self.settled -= 1;
            if let Some(new) = &mut new {
                for row in &*now.dead - &*then.dead {
                    new.kill(&[hashed(now.segment.id(now.segment.rank_of(row)).as_str())]);
                }
            }
        }
        if let Some(new) = new {
            self.parts.insert(self.settled, new);
            self.settled += 1;
        }
    }
}

fn hashed(id: &str) -> (&str, IdHash) {
    (id, IdHash::of(id.as_bytes()))
}
