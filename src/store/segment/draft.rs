//! A segment in the making: from new items, or from the live rows of other segments.

use std::collections::HashMap;
use std::io::{self, Write};

use bytemuck::{Zeroable, cast_slice};
use roaring::RoaringBitmap;

use super::grouping::Layout;
use super::sorted::{Sorted, SortedWriter};
use super::{Footer, IdHash, Segment, bloom, term};
use crate::domain::{Item, Width};
use crate::hamming::{Line, Planes};
use crate::store::buffer::Buffer;
use crate::store::format::{Magic, Summing};

/// Marks a row or a term that the merge drops.
const DROPPED: u32 = u32::MAX;

/// Everything is by rank. It takes about as much memory as the segment will take bytes.
pub(in crate::store) struct Draft {
    width: Width,
    ids: SortedWriter,
    id_filter: Vec<Line>,
    codes: Vec<u8>,
    terms: SortedWriter,
    item_starts: Vec<u32>,
    item_terms: Vec<u32>,
    thumbnail_ends: Vec<u64>,
    thumbnails: Vec<u8>,
    layout: Layout,
}

impl Draft {
    /// Of several items with one id, the last wins.
    pub fn of_items(width: Width, mut items: Vec<&Item>) -> Self {
        items.reverse();
        items.sort_by(|a, b| a.id.cmp(&b.id));
        items.dedup_by(|later, earlier| later.id == earlier.id);

        let mut draft = Self::empty(width, items.len());
        let mut numbers = HashMap::<Vec<u8>, u32>::new();
        for (item, code) in items.iter().zip(draft.codes.chunks_exact_mut(width.bytes())) {
            code.copy_from_slice(item.code.as_bytes());
        }
        for item in items {
            term::for_each(&item.attributes, |term| {
                let next = numbers.len() as u32;
                draft.item_terms.push(*numbers.entry(term).or_insert(next));
            });
            let blobs: Vec<_> = item.blobs.iter().map(|(_, bytes)| &**bytes).collect();
            draft.end_item(item.id.as_str().as_bytes(), &blobs.concat());
        }

        let mut terms = Vec::from_iter(numbers);
        terms.sort_unstable();
        let mut index_of = vec![0; terms.len()];
        for (term, number) in terms {
            index_of[number as usize] = draft.terms.push(&term);
        }
        draft.item_terms.iter_mut().for_each(|term| *term = index_of[*term as usize]);
        draft
    }

    /// The sources are segments with their dead rows. No id is live in two of them.
    pub fn of_segments(width: Width, sources: &[(&Segment, &RoaringBitmap)]) -> Self {
        let live = sources.iter().map(|(segment, dead)| segment.rows - dead.len() as usize).sum();
        let mut draft = Self::empty(width, live);
        let new_terms = draft.merge_terms(sources);

        let mut new_ranks: Vec<_> = sources.iter().map(|(s, _)| vec![DROPPED; s.rows]).collect();
        Sorted::merge(sources.iter().map(|(segment, _)| segment.ids()), |id, source, rank| {
            let (segment, dead) = sources[source];
            let row = segment.row_of(rank);
            if !dead.contains(row) {
                let terms = segment.terms_of(rank).iter();
                draft.item_terms.extend(terms.map(|&term| new_terms[source][term as usize]));
                new_ranks[source][row as usize] = draft.end_item(id, segment.thumbnail(rank));
            }
        });

        for ((segment, _), new_ranks) in sources.iter().zip(new_ranks) {
            segment.planes().for_each_word(|row, offset, bytes| {
                if new_ranks[row] != DROPPED {
                    let start = new_ranks[row] as usize * width.bytes() + offset;
                    draft.codes[start..start + bytes.len()].copy_from_slice(bytes);
                }
            });
        }
        draft
    }

    pub fn rows(&self) -> usize {
        self.ids.len
    }

    /// Puts the rows of each cell together. `cells` is by rank.
    pub fn group(&mut self, cells: &[u16]) {
        self.layout = Layout::new(self.width, cells, |rank| self.code(rank));
    }

    pub fn in_memory(&self) -> Segment {
        Segment::open(Buffer::copy_of(&self.to_bytes()), None).expect("a new segment is whole")
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes).expect("memory takes every write");
        bytes
    }

    /// Writes the whole file, in the order of [`super::Section`], and returns its checksum.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<u32> {
        let (width, layout) = (self.width, &self.layout);
        Magic::SEGMENT.wrap(out, |out| {
            let mut sections = Sections { out, lengths: Vec::new() };
            let code_of = |row| self.code(layout.rank_of(row));
            sections.write(|out| Planes::write(width, self.rows(), code_of, out))?;

            let (term_starts, term_rows) = self.rows_by_term();
            for bytes in [
                &self.ids.entries,
                cast_slice(&self.ids.restarts),
                cast_slice(&self.id_filter),
                &self.terms.entries,
                cast_slice(&self.terms.restarts),
                cast_slice(&self.item_starts),
                cast_slice(&self.item_terms),
                cast_slice(&term_starts),
                cast_slice(&term_rows),
                cast_slice(&self.thumbnail_ends),
                &self.thumbnails,
                cast_slice(&layout.rank_of_row),
                cast_slice(&layout.row_of_rank),
                cast_slice(&layout.least_rank_of_tile()),
                cast_slice(&layout.cells),
            ] {
                sections.write(|out| out.write_all(bytes))?;
            }
            sections.write(|out| layout.write_centres(width, out))?;

            let mut footer = Footer { bits: width.bits() as u64, ..Footer::zeroed() };
            footer.rows = self.rows() as u64;
            footer.lengths.copy_from_slice(&sections.lengths);
            out.write_all(bytemuck::bytes_of(&footer))
        })
    }

    fn empty(width: Width, rows: usize) -> Self {
        Self {
            width,
            ids: SortedWriter::default(),
            id_filter: bloom::empty(rows),
            codes: vec![0; rows * width.bytes()],
            terms: SortedWriter::default(),
            item_starts: Vec::new(),
            item_terms: Vec::new(),
            thumbnail_ends: Vec::new(),
            thumbnails: Vec::new(),
            layout: Layout::default(),
        }
    }

    /// Gives an id the terms pushed since the last one, and returns its rank.
    fn end_item(&mut self, id: &[u8], thumbnail: &[u8]) -> u32 {
        // The offsets begin with the first item that has anything, and those before it are zero.
        if !self.item_terms.is_empty() {
            self.item_starts.resize(self.rows() + 1, 0);
            self.item_starts.push(self.item_terms.len() as u32);
        }
        self.thumbnails.extend_from_slice(thumbnail);
        if !self.thumbnails.is_empty() {
            self.thumbnail_ends.resize(self.rows(), 0);
            self.thumbnail_ends.push(self.thumbnails.len() as u64);
        }
        IdHash::of(id).add_to(&mut self.id_filter);
        self.ids.push(id)
    }

    /// Keeps the terms that a live row has, and returns each source's new term numbers.
    fn merge_terms(&mut self, sources: &[(&Segment, &RoaringBitmap)]) -> Vec<Vec<u32>> {
        let mut numbers: Vec<_> =
            sources.iter().map(|(s, _)| vec![DROPPED; s.term_count()]).collect();
        Sorted::merge(sources.iter().map(|(segment, _)| segment.terms()), |term, source, index| {
            let (segment, dead) = sources[source];
            if segment.rows_with(index..index + 1).iter().any(|&row| !dead.contains(row)) {
                numbers[source][index as usize] = self.terms.push(term);
            }
        });
        numbers
    }

    /// Inverts the items' terms, by counting sort.
    fn rows_by_term(&self) -> (Vec<u32>, Vec<u32>) {
        let pairs = || {
            let rows = if self.item_terms.is_empty() { 0 } else { self.rows() };
            (0..rows).flat_map(|row| {
                let span = &self.item_starts[self.layout.rank_of(row)..];
                let terms = &self.item_terms[span[0] as usize..span[1] as usize];
                terms.iter().map(move |&term| (term as usize, row as u32))
            })
        };
        super::grouping::sort_by_bucket(self.terms.len, pairs)
    }

    fn code(&self, rank: usize) -> &[u8] {
        &self.codes[rank * self.width.bytes()..][..self.width.bytes()]
    }
}

struct Sections<'a, 'b> {
    out: &'a mut Summing<'b>,
    lengths: Vec<u64>,
}

impl Sections<'_, '_> {
    fn write(&mut self, fill: impl FnOnce(&mut Summing<'_>) -> io::Result<()>) -> io::Result<()> {
        let start = self.out.position;
        fill(self.out)?;
        let length = self.out.position - start;
        self.lengths.push(length as u64);
        let padding = length.next_multiple_of(size_of::<Line>()) - length;
        self.out.write_all(&bytemuck::bytes_of(&Line::ZERO)[..padding])
    }
}
