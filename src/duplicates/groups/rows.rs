//! The items that are compared, numbered from the best file to the worst.

use rayon::prelude::*;

use super::{Member, Report, Set};
use crate::domain::{Blobs, Result};
use crate::duplicates::copy::Outline;
use crate::duplicates::{Evidence, Source};
use crate::hamming::RowSet;
use crate::index::{self, Join, Pool};
use crate::store::{Collection, Segment};

/// The items that are read between two reports of progress.
const READ_AT_ONCE: usize = 512;

struct Row<'a> {
    segment: &'a Segment,
    rank: u32,
    /// `None` without a thumbnail.
    outline: Option<Outline>,
}

/// Each set's pictures by the [`Rank`](crate::duplicates::source::Rank) of their files, so that
/// names play no part, and then its bare codes by id.
pub struct Rows<'a> {
    rows: Vec<Row<'a>>,
    /// Each collection, and the row after its last.
    ends: Vec<(&'a Collection, u32)>,
    pub join: Join<'a>,
}

impl<'a> Rows<'a> {
    pub fn new(
        sets: &[Set<'a>],
        pool: &'a Pool,
        threads: &rayon::ThreadPool,
        report: &mut dyn Report,
    ) -> Result<Self> {
        let width = sets[0].collection.width;
        let (mut rows, mut ends) = (Vec::new(), Vec::new());
        for &Set { collection, filter } in sets {
            let places = index::list(collection, filter, "", None).take(Join::most_rows(width) + 1);
            let (pictures, codes): (Vec<_>, Vec<_>) = places
                .map(|(segment, rank)| Row { segment, rank, outline: None })
                .partition(|row| row.segment.has_blobs(row.rank));
            Join::check_size((rows.len() + pictures.len() + codes.len()) as u64, width)?;

            let read = |&Row { segment, rank, .. }: &Row<'a>| {
                let blobs = collection.blobs(segment, rank);
                let (source, evidence) = (Source::of(&blobs), Evidence::new(blobs));
                let quality = match (source, &evidence) {
                    (None, Some(old)) => Some(old.rank(&segment.attributes(rank))),
                    _ => source.as_ref().map(Source::rank),
                };
                (quality, Row { segment, rank, outline: evidence.as_ref().map(Outline::of) })
            };
            let mut ranked = Vec::with_capacity(pictures.len());
            for some in pictures.chunks(READ_AT_ONCE) {
                threads.install(|| ranked.par_extend(some.par_iter().map(read)));
                report.progress(0.0)?;
            }
            ranked.sort_by_key(|&(quality, _)| (quality.is_none(), quality));
            rows.extend(ranked.into_iter().map(|(_, row)| row).chain(codes));
            ends.push((collection, rows.len() as u32));
        }
        let join = Join::new(pool, width, rows.iter().map(|row| row.segment.code(row.rank)));
        Ok(Self { rows, ends, join })
    }

    /// The rows of one of the sets.
    pub fn of_set(&self, set: usize) -> RowSet {
        let start = set.checked_sub(1).map_or(0, |before| self.ends[before].1);
        let mut rows = RowSet::empty(self.rows.len());
        rows.extend(start..self.ends[set].1);
        rows
    }

    /// Those that have thumbnails.
    pub fn pictures(&self, among: &RowSet) -> RowSet {
        let mut rows = RowSet::empty(self.rows.len());
        rows.extend(among.iter().filter(|&row| self.rows[row as usize].outline.is_some()));
        rows
    }

    pub fn may_be_copies(&self, a: u32, b: u32) -> bool {
        let [a, b] = [a, b].map(|row| self.rows[row as usize].outline);
        a.zip(b).is_some_and(|(a, b)| a.may_be_copy_of(&b))
    }

    pub fn evidence(&self, row: u32) -> Option<Evidence> {
        Evidence::new(self.blobs(row))
    }

    pub fn member(&self, row: u32, first: u32, score: f32) -> Member {
        let Row { segment, rank, .. } = self.rows[row as usize];
        let (distance, source) = (self.join.distance(row, first), Source::of(&self.blobs(row)));
        Member { id: segment.id(rank), distance, score, source }
    }

    fn blobs(&self, row: u32) -> Blobs {
        let Row { segment, rank, .. } = self.rows[row as usize];
        let set = self.ends.partition_point(|&(_, end)| end <= row);
        self.ends[set].0.blobs(segment, rank)
    }
}
