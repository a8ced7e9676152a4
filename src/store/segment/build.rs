//! Making a segment of new items, and the sections that every new segment writes rank by rank.

use std::collections::HashMap;

use bytemuck::cast_slice;

use super::sections::{Contents, Draft, Section};
use super::sorted::SortedWriter;
use super::{IdHash, bloom, term};
use crate::domain::{Attributes, Code, Id, Result, Width};
use crate::hamming::{Line, Planes};
use crate::store::buffer::Buffer;
use crate::store::spool::{Scratch, Spool};

/// An item as a segment holds it.
pub(in crate::store) struct Row<'a> {
    pub id: &'a Id,
    pub code: &'a Code,
    pub attributes: &'a Attributes,
    pub blob_key: u64,
}

impl Row<'_> {
    /// At least the bytes that it adds to a segment.
    pub fn size(&self) -> usize {
        32 + self.id.as_str().len() + self.code.as_bytes().len() + 4 * self.attributes.size()
    }
}

/// A segment of rows whose ids are distinct and in order.
pub(in crate::store) fn build(width: Width, rows: &[Row<'_>]) -> Result<Draft<'static>> {
    let scratch = &Scratch::MEMORY;
    let (mut numbers, mut used) = (HashMap::<Vec<u8>, u32>::new(), Vec::new());
    for (row, item) in (0..).zip(rows) {
        term::for_each(item.attributes, |term| {
            let next = numbers.len() as u32;
            used.push((*numbers.entry(term).or_insert(next), row));
        });
    }
    let mut sorted = Vec::from_iter(numbers);
    sorted.sort_unstable();
    let (mut terms, mut index_of) = (SortedWriter::new(scratch), vec![0; sorted.len()]);
    for (term, number) in sorted {
        index_of[number as usize] = terms.push(&term);
    }
    used.iter_mut().for_each(|(term, _)| *term = index_of[*term as usize]);

    let (mut ranks, mut rest) = (RankWriter::new(scratch, rows.len()), &used[..]);
    for (rank, row) in (0..).zip(rows) {
        let own;
        (own, rest) = rest.split_at(rest.iter().take_while(|&&(_, of)| of == rank).count());
        ranks.push(row.id.as_str().as_bytes(), own.iter().map(|&(term, _)| term), row.blob_key);
    }

    let mut draft = Draft::new(width, rows.len());
    draft.add(Section::Planes, planes(width, rows.len(), |row| rows[row].code.as_bytes()));
    ranks.finish(&mut draft)?;
    let (starts, postings) = invert(terms.len, &used);
    draft.own(Section::TermStarts, Buffer::copy_of(cast_slice(&starts)));
    draft.own(Section::TermRows, Buffer::copy_of(cast_slice(&postings)));
    terms.finish(&mut draft, [Section::TermEntries, Section::TermRestarts])?;
    Ok(draft)
}

pub(super) fn planes<'c>(
    width: Width,
    rows: usize,
    code_of: impl Fn(usize) -> &'c [u8],
) -> Contents<'static> {
    Contents::Owned(Buffer::filled(Planes::size(width, rows), |mut out| {
        Planes::write(width, rows, code_of, &mut out).expect("there is room for every plane")
    }))
}

/// A counting sort of (term, row) pairs: where each term's rows start, and the rows.
fn invert(terms: usize, pairs: &[(u32, u32)]) -> (Vec<u32>, Vec<u32>) {
    // Counted two places on, so that filling the lists leaves each start in its own place.
    let mut starts = vec![0u32; terms + 2];
    pairs.iter().for_each(|&(term, _)| starts[term as usize + 2] += 1);
    (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
    let mut rows = vec![0; pairs.len()];
    for &(term, row) in pairs {
        rows[starts[term as usize + 1] as usize] = row;
        starts[term as usize + 1] += 1;
    }
    starts.pop();
    (starts, rows)
}

/// Takes items in id order.
pub(super) struct RankWriter<'a> {
    scratch: &'a Scratch,
    ids: SortedWriter<'a>,
    filter: Vec<Line>,
    item_starts: Spool<'a>,
    item_terms: Spool<'a>,
    blob_keys: Spool<'a>,
}

impl<'a> RankWriter<'a> {
    pub fn new(scratch: &'a Scratch, rows: usize) -> Self {
        let [item_starts, item_terms, blob_keys] = [(); 3].map(|()| scratch.spool());
        let (ids, filter) = (SortedWriter::new(scratch), bloom::empty(rows));
        Self { scratch, ids, filter, item_starts, item_terms, blob_keys }
    }

    /// Returns the item's rank.
    pub fn push(&mut self, id: &[u8], terms: impl Iterator<Item = u32>, blob_key: u64) -> u32 {
        let rank = self.ids.len;
        terms.for_each(|term| self.item_terms.push(term));
        // A column begins with the first item that has anything in it, and is zero before that.
        if self.item_terms.len() > 0 {
            self.item_starts.pad_to((rank + 1) * size_of::<u32>());
            self.item_starts.push((self.item_terms.len() / size_of::<u32>()) as u32);
        }
        if blob_key != 0 || self.blob_keys.len() > 0 {
            self.blob_keys.pad_to(rank * size_of::<u64>());
            self.blob_keys.push(blob_key);
        }
        IdHash::of(id).add_to(&mut self.filter);
        self.ids.push(id)
    }

    pub fn finish(self, draft: &mut Draft<'_>) -> Result<()> {
        let mut filter = self.scratch.spool();
        filter.extend(cast_slice(&self.filter));
        draft.own(Section::IdFilter, filter.finish()?);
        draft.own(Section::ItemStarts, self.item_starts.finish()?);
        draft.own(Section::ItemTerms, self.item_terms.finish()?);
        draft.own(Section::BlobKeys, self.blob_keys.finish()?);
        self.ids.finish(draft, [Section::IdEntries, Section::IdRestarts])
    }
}
