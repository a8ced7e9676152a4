//! Merging the live rows of segments into one, in bounded memory.
//!
//! The sources are read in order and the output goes to spools, so the heap holds one window of
//! codes and the new Bloom filter, however large the segments are.

use bytemuck::cast_slice;
use roaring::RoaringBitmap;

use super::Segment;
use super::build::RankWriter;
use super::reorder::{DROPPED, reorder};
use super::sections::{Draft, Section};
use super::sorted::{Sorted, SortedWriter};
use crate::domain::{Result, Width};
use crate::store::buffer::Buffer;
use crate::store::spool::{Scratch, Spool};

/// A segment and its dead rows.
pub(in crate::store) type Source<'a> = (&'a Segment, &'a RoaringBitmap);

pub(in crate::store) struct Merged {
    pub draft: Draft<'static>,
    pub new_ranks: Renumbering,
}

/// For each source, the new number of each of its ranks or terms.
pub(in crate::store) struct Renumbering(Vec<Buffer>);

impl Renumbering {
    fn of(spools: Vec<Spool<'_>>) -> Result<Self> {
        spools.into_iter().map(Spool::finish).collect::<Result<_>>().map(Self)
    }

    pub fn source(&self, source: usize) -> &[u32] {
        cast_slice(&self.0[source])
    }
}

/// No id may be live in two sources. `blob_key` gives the key that a source's rank is to have.
pub(in crate::store) fn merge(
    width: Width,
    sources: &[Source<'_>],
    blob_key: impl Fn(&Segment, u32) -> u64,
    scratch: &Scratch,
) -> Result<Merged> {
    let rows = sources.iter().map(|(segment, dead)| segment.rows - dead.len() as usize).sum();
    let mut draft = Draft::new(width, rows);
    let (new_terms, terms) = merge_terms(sources, &mut draft, scratch)?;

    let mut ranks = RankWriter::new(scratch, rows);
    let mut new_ranks: Vec<_> = sources.iter().map(|_| scratch.spool()).collect();
    Sorted::merge(sources.iter().map(|(segment, _)| segment.ids()), |id, source, rank| {
        let ((segment, dead), new_terms) = (sources[source], new_terms.source(source));
        new_ranks[source].push(if dead.contains(segment.row_of(rank)) {
            DROPPED
        } else {
            let terms = segment.terms_of(rank).iter().map(|&term| new_terms[term as usize]);
            ranks.push(id, terms, blob_key(segment, rank))
        });
        scratch.check()
    })?;
    ranks.finish(&mut draft)?;
    let new_ranks = Renumbering::of(new_ranks)?;

    let moves: Vec<_> = sources
        .iter()
        .enumerate()
        .map(|(at, &(segment, _))| (segment, new_ranks.source(at)))
        .collect();
    merge_postings(&moves, &new_terms, terms, &mut draft, scratch)?;
    draft.add(Section::Planes, reorder(width, rows, &moves, |_, _| {}, scratch)?);
    Ok(Merged { draft, new_ranks })
}

/// Keeps the terms that a live row has, and returns their new numbers and their count.
fn merge_terms(
    sources: &[Source<'_>],
    draft: &mut Draft<'_>,
    scratch: &Scratch,
) -> Result<(Renumbering, u32)> {
    let mut terms = SortedWriter::new(scratch);
    let mut numbers: Vec<_> = sources.iter().map(|_| scratch.spool()).collect();
    Sorted::merge(sources.iter().map(|(segment, _)| segment.terms()), |term, source, index| {
        let (segment, dead) = sources[source];
        let is_live = segment.rows_with(index..index + 1).iter().any(|&row| !dead.contains(row));
        numbers[source].push(if is_live { terms.push(term) } else { DROPPED });
        scratch.check()
    })?;
    let count = terms.len as u32;
    terms.finish(draft, [Section::TermEntries, Section::TermRestarts])?;
    Ok((Renumbering::of(numbers)?, count))
}

/// Lists each term's rows, one source after another.
fn merge_postings(
    moves: &[(&Segment, &[u32])],
    new_terms: &Renumbering,
    terms: u32,
    draft: &mut Draft<'_>,
    scratch: &Scratch,
) -> Result<()> {
    let kept = |source| {
        let numbered = new_terms.source(source).iter().zip(0u32..);
        numbered.filter(|&(&new, _)| new != DROPPED).map(move |(&new, old)| (new, source, old))
    };
    let mut uses = itertools::kmerge((0..moves.len()).map(kept)).peekable();
    let (mut starts, mut rows) = (scratch.spool(), scratch.spool());
    starts.push(0u32);
    for term in 0..terms {
        while let Some((_, source, old)) = uses.next_if(|&(new, ..)| new == term) {
            let (segment, new_ranks) = moves[source];
            let old_rows = segment.rows_with(old..old + 1).iter();
            let new_rows = old_rows.map(|&row| new_ranks[segment.rank_of(row) as usize]);
            new_rows.filter(|&row| row != DROPPED).for_each(|row| rows.push(row));
        }
        starts.push((rows.len() / size_of::<u32>()) as u32);
        scratch.check()?;
    }
    draft.own(Section::TermStarts, starts.finish()?);
    draft.own(Section::TermRows, rows.finish()?);
    Ok(())
}
