//! A segment's file: a header, tagged sections that each start on a cache line, a table of them, a
//! footer and a checksum.

use std::io::{self, Write};
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::domain::{Result, Width};
use crate::hamming::{Line, Planes};
use crate::store::buffer::Buffer;
use crate::store::disk::damaged;
use crate::store::format::{HEADER, Magic, check_skippable};

/// A section's tag is twice its number here, so none is ever renumbered. Odd tags are for sections
/// that a reader may skip and a merge may drop. An empty section is left out.
#[derive(Clone, Copy)]
pub(in crate::store) enum Section {
    Planes = 0,
    IdEntries = 1,
    IdRestarts = 2,
    IdFilter = 3,
    TermEntries = 4,
    TermRestarts = 5,
    /// For each rank, where its terms start in `ItemTerms`. Empty if no item has attributes.
    ItemStarts = 6,
    ItemTerms = 7,
    /// For each term, where its rows start in `TermRows`.
    TermStarts = 8,
    TermRows = 9,
    /// For each rank, the key of its blobs, or zero. Empty if no item has any.
    BlobKeys = 10,
    /// This and the rest are empty unless the segment is grouped.
    RankOfRow = 11,
    RowOfRank = 12,
    LeastRankOfTile = 13,
    Cells = 14,
    Centres = 15,
}

pub(super) const SECTIONS: usize = Section::Centres as usize + 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    tag: u64,
    start: u64,
    length: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Footer {
    bits: u64,
    rows: u64,
    entries: u64,
}

/// What a segment's file says of itself.
pub(in crate::store) struct Outline {
    pub width: Width,
    pub rows: usize,
    pub sections: [Range<usize>; SECTIONS],
}

impl Outline {
    pub fn new(bits: u64, rows: u64) -> Result<Self> {
        let width = Width::new(bits as usize).map_err(damaged)?;
        Ok(Self { width, rows: rows as usize, sections: Default::default() })
    }

    /// `body` is all that lies between the header and the checksum.
    pub fn read(body: &[u8]) -> Result<Self> {
        let malformed = || damaged("its sections do not add up");
        let footer_at = body.len().checked_sub(size_of::<Footer>()).ok_or_else(malformed)?;
        let footer: Footer = bytemuck::pod_read_unaligned(&body[footer_at..]);
        let table_bytes = (footer.entries as usize).saturating_mul(size_of::<Entry>());
        let table_at = footer_at.checked_sub(table_bytes).ok_or_else(malformed)?;

        let mut outline = Self::new(footer.bits, footer.rows)?;
        for entry in body[table_at..footer_at].as_chunks::<{ size_of::<Entry>() }>().0 {
            let Entry { tag, start, length } = bytemuck::pod_read_unaligned(entry);
            let range = start as usize..start.saturating_add(length) as usize;
            if !range.start.is_multiple_of(size_of::<Line>()) || range.end > HEADER + table_at {
                return Err(malformed());
            }
            match outline.sections.get_mut(tag as usize / 2).filter(|_| tag % 2 == 0) {
                Some(section) => *section = range,
                None => check_skippable(tag, "section")?,
            }
        }
        Ok(outline)
    }
}

pub(super) enum Contents<'a> {
    Borrowed(&'a [u8]),
    Owned(Buffer),
    /// The planes of consecutive blocks of so many rows, one block after another.
    Blocks(Buffer, usize),
}

/// A segment whose sections are ready to be written.
pub(in crate::store) struct Draft<'a> {
    width: Width,
    rows: usize,
    sections: Vec<(u64, Contents<'a>)>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(width: Width, rows: usize) -> Self {
        Self { width, rows, sections: Vec::new() }
    }

    pub(super) fn add(&mut self, section: Section, contents: Contents<'a>) {
        if self.length(&contents) > 0 {
            self.sections.push((section as u64 * 2, contents));
        }
    }

    pub(super) fn own(&mut self, section: Section, bytes: Buffer) {
        self.add(section, Contents::Owned(bytes));
    }

    #[cfg(test)]
    pub fn add_tagged(&mut self, tag: u64, bytes: &'a [u8]) {
        self.sections.push((tag, Contents::Borrowed(bytes)));
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The length of the file.
    pub fn size(&self) -> usize {
        let padded = |(_, contents): &(u64, Contents<'_>)| {
            self.length(contents).next_multiple_of(size_of::<Line>()) + size_of::<Entry>()
        };
        HEADER + self.sections.iter().map(padded).sum::<usize>() + size_of::<Footer>() + 4
    }

    pub fn to_buffer(&self) -> Buffer {
        Buffer::filled(self.size(), |mut out| _ = self.write(&mut out).expect("the size is right"))
    }

    /// Writes the whole file, and returns its checksum.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<u32> {
        Magic::SEGMENT.wrap(out, |out| {
            let mut table = Vec::new();
            for &(tag, ref contents) in &self.sections {
                let (start, length) = (out.position, self.length(contents));
                match contents {
                    Contents::Borrowed(bytes) => out.write_all(bytes)?,
                    Contents::Owned(bytes) => out.write_all(bytes)?,
                    Contents::Blocks(bytes, block) => Planes::join(
                        bytemuck::cast_slice(bytes),
                        self.width,
                        *block,
                        self.rows,
                        out,
                    )?,
                }
                let padding = length.next_multiple_of(size_of::<Line>()) - length;
                out.write_all(&bytemuck::bytes_of(&Line::ZERO)[..padding])?;
                table.push(Entry { tag, start: start as u64, length: length as u64 });
            }
            out.write_all(bytemuck::cast_slice(&table))?;
            let [bits, rows, entries] =
                [self.width.bits(), self.rows, table.len()].map(|number| number as u64);
            out.write_all(bytemuck::bytes_of(&Footer { bits, rows, entries }))
        })
    }

    fn length(&self, contents: &Contents<'_>) -> usize {
        match contents {
            Contents::Borrowed(bytes) => bytes.len(),
            Contents::Owned(bytes) => bytes.len(),
            Contents::Blocks(..) => Planes::size(self.width, self.rows),
        }
    }
}
