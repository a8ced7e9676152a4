//! A segment: an immutable set of items, with the same bytes in memory as in its file.
//!
//! An item has two numbers in it. Its *rank* is its place in id order, so ties are broken by
//! comparing integers. Its *row* is its place in the planes. They are equal unless the segment has
//! been grouped into [`Cells`].

mod bloom;
mod cells;
mod draft;
mod grouping;
mod select;
mod sorted;
mod term;

use std::ops::Range;

pub use bloom::IdHash;
use bytemuck::Pod;
pub use cells::Cells;
pub(super) use draft::Draft;
pub(super) use grouping::assign_cells;
pub use select::Selection;
use sorted::Sorted;

use super::buffer::Buffer;
use super::disk::damaged;
use super::format::{HEADER, Magic};
use crate::domain::{Attributes, Code, Id, Result, Width};
use crate::hamming::{Line, Planes, TILE};

/// The body is these, each starting on a cache line, and then the [`Footer`].
#[derive(Clone, Copy)]
enum Section {
    Planes,
    IdEntries,
    IdRestarts,
    IdFilter,
    TermEntries,
    TermRestarts,
    /// For each rank, where its terms start in `ItemTerms`. Empty if no item has attributes.
    ItemStarts,
    ItemTerms,
    /// For each term, where its rows start in `TermRows`.
    TermStarts,
    TermRows,
    /// For each rank, where its bytes end in `Thumbnails`. Empty if no item has any.
    ThumbnailEnds,
    Thumbnails,
    /// This and the rest are empty unless the segment is grouped.
    RankOfRow,
    RowOfRank,
    LeastRankOfTile,
    Cells,
    Centres,
}

const SECTIONS: usize = Section::Centres as usize + 1;

#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Footer {
    bits: u64,
    rows: u64,
    lengths: [u64; SECTIONS],
}

/// Where a segment is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) struct SegmentFile {
    pub number: u64,
    pub checksum: u32,
}

pub struct Segment {
    bytes: Buffer,
    sections: [Range<usize>; SECTIONS],
    width: Width,
    rows: usize,
    pub(super) file: Option<SegmentFile>,
}

impl Segment {
    /// Checks every byte against the checksum, so that the accessors need not fail.
    pub(super) fn open(bytes: Buffer, file: Option<SegmentFile>) -> Result<Self> {
        let malformed = || damaged("its sections do not add up");
        let body = Magic::SEGMENT.unwrap(&bytes, file.map(|file| file.checksum))?;
        let footer_at = body.len().checked_sub(size_of::<Footer>()).ok_or_else(malformed)?;
        let footer: Footer = bytemuck::pod_read_unaligned(&body[footer_at..]);

        let mut end = HEADER;
        let sections = footer.lengths.map(|length| {
            let section = end..end + (length as usize).min(body.len());
            end = section.end.next_multiple_of(size_of::<Line>());
            section
        });
        let width = Width::new(footer.bits as usize).map_err(|_| malformed())?;
        if end != HEADER + footer_at {
            return Err(malformed());
        }
        Ok(Self { bytes, sections, width, rows: footer.rows as usize, file })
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
        self.section(Section::RankOfRow).get(row as usize).copied().unwrap_or(row)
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

    /// Empty if the item has none.
    pub(super) fn thumbnail(&self, rank: u32) -> &[u8] {
        let ends = self.section::<u64>(Section::ThumbnailEnds);
        let end = |rank: u32| ends.get(rank as usize).map_or(0, |&end| end as usize);
        &self.section(Section::Thumbnails)[rank.checked_sub(1).map_or(0, end)..end(rank)]
    }

    pub fn has_blobs(&self, rank: u32) -> bool {
        !self.thumbnail(rank).is_empty()
    }

    fn ids(&self) -> Sorted<'_> {
        let entries = self.section(Section::IdEntries);
        Sorted { entries, restarts: self.section(Section::IdRestarts) }
    }

    fn terms(&self) -> Sorted<'_> {
        let entries = self.section(Section::TermEntries);
        Sorted { entries, restarts: self.section(Section::TermRestarts) }
    }

    fn term_count(&self) -> usize {
        self.section::<u32>(Section::TermStarts).len() - 1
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
