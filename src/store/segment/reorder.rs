//! Moving codes from the planes of some segments to new rows, a window of rows at a time.

use super::Segment;
use super::build::planes;
use super::sections::Contents;
use crate::domain::{Result, Width};
use crate::hamming::{Planes, TILE};
use crate::store::spool::Scratch;

/// The new number of a row or a term that is left out.
pub(super) const DROPPED: u32 = u32::MAX;

/// `moves` has each source with the new row of each of its ranks. `inspect` is shown the first row
/// and the packed codes of each window.
pub(super) fn reorder(
    width: Width,
    rows: usize,
    moves: &[(&Segment, &[u32])],
    mut inspect: impl FnMut(usize, &[u8]),
    scratch: &Scratch,
) -> Result<Contents<'static>> {
    // Slicing a window into planes takes ten more bytes a row.
    let window = (scratch.window_bytes / (width.bytes() + 10)).next_multiple_of(TILE);
    let reaches: Vec<_> = moves.iter().map(|&(segment, new)| reach(segment, new)).collect();
    let (mut codes, mut blocks) = (Vec::new(), scratch.spool());
    for first in (0..rows).step_by(window) {
        let count = window.min(rows - first);
        codes.resize(count * width.bytes(), 0);
        for (&(segment, new_rows), reach) in moves.iter().zip(&reaches) {
            scratch.check()?;
            let is_wanted = |group: usize| {
                let (least, most) = reach[group];
                (least as usize) < first + count && most as usize >= first
            };
            let new_row = mover(segment, new_rows);
            segment.planes().for_each_word(is_wanted, |row, offset, bytes| {
                let place = (new_row(row) as usize).wrapping_sub(first);
                if place < count {
                    codes[place * width.bytes() + offset..][..bytes.len()].copy_from_slice(bytes);
                }
            });
        }
        inspect(first, &codes);
        let code_of = |row| &codes[row * width.bytes()..][..width.bytes()];
        if count == rows {
            return Ok(planes(width, rows, code_of));
        }
        Planes::write(width, count, code_of, &mut blocks)?;
    }
    Ok(Contents::Blocks(blocks.finish()?, window))
}

fn mover<'a>(segment: &'a Segment, new_rows: &'a [u32]) -> impl Fn(usize) -> u32 + 'a {
    let ranks = segment.ranks_by_row();
    move |row| new_rows[ranks.get(row).map_or(row, |&rank| rank as usize)]
}

/// The least and the greatest new row in each group of 64 rows, so that a window can skip most.
fn reach(segment: &Segment, new_rows: &[u32]) -> Vec<(u32, u32)> {
    let new_row = mover(segment, new_rows);
    let of_group = |first: usize| {
        let kept =
            (first..segment.rows.min(first + 64)).map(&new_row).filter(|&row| row != DROPPED);
        kept.fold((DROPPED, 0), |(least, most), row| (least.min(row), most.max(row)))
    };
    (0..segment.rows).step_by(64).map(of_group).collect()
}
