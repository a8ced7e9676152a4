//! Laying a segment's rows out cell by cell. Its ranks stay as they are.

use bytemuck::cast_slice;

use super::Segment;
use super::build::planes;
use super::cells::Cell;
use super::clustering::LOOSE;
use super::reorder::reorder;
use super::sections::{Contents, Draft, Section};
use crate::domain::{Code, Result, Width};
use crate::hamming::TILE;
use crate::store::buffer::Buffer;
use crate::store::spool::Scratch;

/// The same items, grouped. The segment is still in id order, and `cell_of` has each row's cell.
pub(in crate::store) fn group<'a>(
    segment: &'a Segment,
    cell_of: Vec<u16>,
    scratch: &Scratch,
) -> Result<Draft<'a>> {
    let (width, rows) = (segment.width, segment.rows);
    let (mut cells, row_of_rank) = place(cell_of, scratch)?;
    let new_rows: &[u32] = cast_slice(&row_of_rank);

    let mut centres = Vec::<Code>::new();
    let measure = |first, codes: &[u8]| measure(width, first, codes, &mut cells, &mut centres);
    let mut draft = Draft::new(width, rows);
    draft.add(Section::Planes, reorder(width, rows, &[(segment, new_rows)], measure, scratch)?);
    draft.own(Section::Cells, Buffer::copy_of(cast_slice(&cells)));
    draft.add(Section::Centres, planes(width, centres.len(), |cell| centres[cell].as_bytes()));

    let mut postings = scratch.spool();
    for &row in segment.section::<u32>(Section::TermRows) {
        postings.push(new_rows[row as usize]);
    }
    draft.own(Section::TermRows, postings.finish()?);

    let rank_of_row = invert(new_rows, scratch)?;
    let tiles = cast_slice::<_, u32>(&rank_of_row).chunks(TILE);
    let least: Vec<u32> = tiles.filter_map(|ranks| ranks.iter().copied().min()).collect();
    draft.own(Section::LeastRankOfTile, Buffer::copy_of(cast_slice(&least)));
    draft.own(Section::RankOfRow, rank_of_row);
    draft.own(Section::RowOfRank, row_of_rank);

    for unchanged in [
        Section::IdEntries,
        Section::IdRestarts,
        Section::IdFilter,
        Section::TermEntries,
        Section::TermRestarts,
        Section::ItemStarts,
        Section::ItemTerms,
        Section::TermStarts,
        Section::BlobKeys,
    ] {
        draft.add(unchanged, Contents::Borrowed(segment.section(unchanged)));
    }
    Ok(draft)
}

/// The cells, with no radii yet, and the row of each rank.
fn place(cell_of: Vec<u16>, scratch: &Scratch) -> Result<(Vec<Cell>, Buffer)> {
    let mut next = vec![0u32; usize::from(LOOSE) + 1];
    cell_of.iter().for_each(|&cell| next[usize::from(cell)] += 1);
    let (mut cells, mut end) = (Vec::new(), 0);
    for (cell, slot) in next.iter_mut().enumerate() {
        let start = end;
        end += std::mem::replace(slot, start);
        if end > start && cell != usize::from(LOOSE) {
            cells.push(Cell { start, end, radius: 0 });
        }
    }
    let mut rows = scratch.spool();
    for cell in cell_of {
        rows.push(next[usize::from(cell)]);
        next[usize::from(cell)] += 1;
    }
    Ok((cells, rows.finish()?))
}

fn invert(permutation: &[u32], scratch: &Scratch) -> Result<Buffer> {
    let (mut inverse, mut window) = (scratch.spool(), Vec::new());
    let most = scratch.window_bytes / size_of::<u32>();
    for first in (0..permutation.len()).step_by(most) {
        scratch.check()?;
        window.resize(most.min(permutation.len() - first), 0u32);
        for (&to, from) in permutation.iter().zip(0..) {
            if let Some(slot) = window.get_mut((to as usize).wrapping_sub(first)) {
                *slot = from;
            }
        }
        inverse.extend(cast_slice(&window));
    }
    inverse.finish()
}

/// Gives a centre to each cell that starts in a window of codes, and widens the radii to hold them.
fn measure(width: Width, first: usize, codes: &[u8], cells: &mut [Cell], centres: &mut Vec<Code>) {
    let end = first + codes.len() / width.bytes();
    for (number, cell) in cells.iter_mut().enumerate() {
        let rows = first.max(cell.start as usize)..end.min(cell.end as usize);
        if rows.is_empty() {
            continue;
        }
        let members = codes.chunks_exact(width.bytes()).skip(rows.start - first).take(rows.len());
        if number == centres.len() {
            centres.push(majority(width, members.clone().step_by(rows.len().div_ceil(31))));
        }
        let distances =
            members.map(|code| Code::distance_between(centres[number].as_bytes(), code));
        cell.radius = distances.fold(cell.radius, u32::max);
    }
}

/// The code whose every bit is the commoner one among the samples.
fn majority<'a>(width: Width, samples: impl Iterator<Item = &'a [u8]>) -> Code {
    let mut votes = vec![0i8; width.bytes() * 8];
    for code in samples {
        for (votes, byte) in votes.as_chunks_mut::<8>().0.iter_mut().zip(code) {
            (0..8).for_each(|bit| votes[bit] += (byte >> (7 - bit) & 1) as i8 * 2 - 1);
        }
    }
    Code::from_bits(votes[..width.bits()].iter().map(|&votes| votes > 0))
}
