//! A segment: an immutable set of items, with the same bytes in memory as in its file.
//!
//! An item has two numbers in it. Its *rank* is its place in id order, so ties are broken by
//! comparing integers. Its *row* is its place in the planes. They are equal unless the segment has
//! been grouped into [`Cells`].

mod bloom;
mod build;
mod cells;
mod clustering;
mod layout;
mod merge;
mod reorder;
mod sections;
mod select;
mod sorted;
mod term;

use std::ops::Range;
use std::sync::OnceLock;

pub use bloom::IdHash;
pub(super) use build::{Row, build};
use bytemuck::Pod;
pub use cells::Cells;
pub(super) use clustering::assign_cells;
pub(super) use layout::group;
pub(super) use merge::{Merged, Renumbering, merge};
pub(super) use sections::{Draft, Outline, Section};
pub use select::Selection;
use sorted::Sorted;

use super::buffer::Buffer;
use super::format::Magic;
use crate::domain::{Attributes, Code, Id, Result, Width};
use crate::hamming::{Planes, TILE};

/// Where a segment is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) struct SegmentFile {
    pub number: u64,
    pub checksum: u32,
}

pub struct Segment {
    bytes: Buffer,
    sections: [Range<usize>; sections::SECTIONS],
    width: Width,
    rows: usize,
    pub(super) file: Option<SegmentFile>,
    digest: OnceLock<u64>,
}

impl Segment {
    /// Checks every byte against the checksum, so that the accessors need not fail. `outline` reads
    /// the body, in the way of its format.
    pub(super) fn open(
        bytes: Buffer,
        file: Option<SegmentFile>,
        outline: fn(&[u8]) -> Result<Outline>,
    ) -> Result<Self> {
        let body = Magic::SEGMENT.unwrap(&bytes, file.map(|file| file.checksum))?;
        let Outline { width, rows, sections } = outline(body)?;
        Ok(Self { bytes, sections, width, rows, file, digest: OnceLock::new() })
    }

    pub(super) fn in_memory(draft: &Draft<'_>) -> Self {
        Self::open(draft.to_buffer(), None, Outline::read).expect("a new segment is whole")
    }

    /// The XXH3 of its bytes.
    pub(super) fn digest(&self) -> u64 {
        *self.digest.get_or_init(|| xxhash_rust::xxh3::xxh3_64(&self.bytes))
    }

    /// Checks the bytes again, so that damage since opening is not copied under a new checksum.
    pub(super) fn verify(&self) -> Result<()> {
        Magic::SEGMENT.unwrap(&self.bytes, self.file.map(|file| file.checksum)).map(|_| ())
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn planes(&self) -> Planes<'_> {
        Planes::new(self.section(Section::Planes), self.width, self.rows)
            .expect("the planes were written for these rows")
    }

    pub fn cells(&self) -> Option<Cells<'_>> {
        Cells::new(self.section(Section::Cells), self.section(Section::Centres), self.width)
    }

    pub fn rank_of(&self, row: u32) -> u32 {
        self.ranks_by_row().get(row as usize).copied().unwrap_or(row)
    }

    pub fn row_of(&self, rank: u32) -> u32 {
        self.section(Section::RowOfRank).get(rank as usize).copied().unwrap_or(rank)
    }

    pub fn least_rank_in(&self, tile: usize) -> u32 {
        self.section(Section::LeastRankOfTile).get(tile).copied().unwrap_or((tile * TILE) as u32)
    }

    /// The number of ids less than `id`.
    pub fn ranks_below(&self, id: &str) -> u32 {
        self.ids().below(id.as_bytes())
    }

    /// The number of ids not greater than `id`.
    pub fn ranks_up_to(&self, id: &str) -> u32 {
        self.ids().up_to(id.as_bytes())
    }

    /// The row of each id that is here. The hashes are tried first, in a loop whose reads overlap.
    pub(super) fn find<'a>(&'a self, ids: &'a [(&str, IdHash)]) -> impl Iterator<Item = u32> {
        let filter = self.section(Section::IdFilter);
        let likely = ids.iter().filter(|(_, hash)| hash.may_be_in(filter));
        likely
            .filter_map(|(id, _)| self.ids().search(id.as_bytes()).ok())
            .map(|rank| self.row_of(rank))
    }

    pub fn id(&self, rank: u32) -> Id {
        Id::stored(self.ids().get(rank))
    }

    pub fn attributes(&self, rank: u32) -> Attributes {
        term::attributes(self.terms_of(rank).iter().map(|&term| self.terms().get(term)))
    }

    pub fn code(&self, rank: u32) -> Code {
        self.planes().code(self.row_of(rank))
    }

    pub fn has_blobs(&self, rank: u32) -> bool {
        self.blob_key(rank) != 0
    }

    /// Zero if the item has no blobs.
    pub(super) fn blob_key(&self, rank: u32) -> u64 {
        self.blob_keys().get(rank as usize).copied().unwrap_or(0)
    }

    /// By rank. Empty if no item has blobs.
    pub(super) fn blob_keys(&self) -> &[u64] {
        self.section(Section::BlobKeys)
    }

    /// Empty if every row is its rank.
    fn ranks_by_row(&self) -> &[u32] {
        self.section(Section::RankOfRow)
    }

    fn ids(&self) -> Sorted<'_> {
        let entries = self.section(Section::IdEntries);
        Sorted { entries, restarts: self.section(Section::IdRestarts) }
    }

    fn terms(&self) -> Sorted<'_> {
        let entries = self.section(Section::TermEntries);
        Sorted { entries, restarts: self.section(Section::TermRestarts) }
    }

    fn terms_of(&self, rank: u32) -> &[u32] {
        self.span(Section::ItemStarts, Section::ItemTerms, rank..rank + 1)
    }

    /// The rows that have each of these terms, one term after another.
    fn rows_with(&self, terms: Range<u32>) -> &[u32] {
        self.span(Section::TermStarts, Section::TermRows, terms)
    }

    fn span(&self, starts: Section, values: Section, range: Range<u32>) -> &[u32] {
        let start =
            |index: u32| self.section::<u32>(starts).get(index as usize).map_or(0, |&at| at);
        &self.section(values)[start(range.start) as usize..start(range.end) as usize]
    }

    fn section<T: Pod>(&self, section: Section) -> &[T] {
        bytemuck::cast_slice(&self.bytes[self.sections[section as usize].clone()])
    }
}
