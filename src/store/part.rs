//! A segment, less the rows that were deleted or replaced.

use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::segment::{self, Merged, Segment};
use super::spool::Scratch;
use crate::domain::{Result, Shard, Width};

#[derive(Clone)]
pub struct Part {
    pub segment: Arc<Segment>,
    pub(super) dead: Arc<RoaringBitmap>,
    /// Whether the segment has been searched for clusters.
    pub(super) examined: bool,
}

impl Part {
    pub(super) fn new(segment: Segment) -> Self {
        let examined = segment.cells().is_some();
        Self { segment: Arc::new(segment), dead: Arc::default(), examined }
    }

    pub fn is_live(&self, row: u32) -> bool {
        !self.dead.contains(row)
    }

    pub fn count(&self) -> usize {
        self.segment.rows() - self.dead.len() as usize
    }

    pub(super) fn is_sealed(&self) -> bool {
        self.segment.file.is_some()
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

    /// The rank and the blob key of each live item that has one.
    pub(super) fn blob_keys(&self) -> impl Iterator<Item = (u32, u64)> {
        let keyed = (0..).zip(self.segment.blob_keys().iter().copied());
        keyed.filter(|&(rank, key)| key != 0 && self.is_live(self.segment.row_of(rank)))
    }

    /// The live rows of some parts, as one new segment.
    pub(super) fn merge(
        width: Width,
        parts: &[Self],
        blob_key: impl Fn(&Segment, u32) -> u64,
        scratch: &Scratch,
    ) -> Result<Merged> {
        let sources: Vec<_> = parts.iter().map(|part| (&*part.segment, &*part.dead)).collect();
        segment::merge(width, &sources, blob_key, scratch)
    }
}
