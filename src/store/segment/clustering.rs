//! Finds the clusters in a segment's codes.
//!
//! This is leader clustering on the search kernel: rows that no cell has yet become seeds, a batch
//! at a time, and each takes the free rows near it. Any outcome is correct, since a cell records
//! its true radius; a good one lets searches skip most of the segment.

use std::cell::Cell as Shared;

use crate::domain::{Code, Result, Width};
use crate::hamming::{Collector, InstructionSet, Pattern, Planes, Probe, Scanner};
use crate::store::spool::Scratch;

/// The cell of a row that has none. Such rows come last, and every search scans them.
pub(super) const LOOSE: u16 = u16::MAX;
const MAX_CELLS: usize = 1 << 14;
const SEEDS_AT_ONCE: usize = 64;

/// Below this many rows, a cell costs a search more than it saves.
const LEAST_CELL: usize = 32;

/// A cell for each row, or `None` if the codes do not cluster enough to pay for it.
pub(in crate::store) fn assign_cells(
    planes: Planes<'_>,
    scratch: &Scratch,
) -> Result<Option<Vec<u16>>> {
    let (width, rows) = (planes.width(), planes.rows());
    let reach = reach(width);
    let cells = vec![Shared::new(LOOSE); rows];
    let mut sizes = Vec::new();
    let mut scanner = Scanner::new(InstructionSet::best());

    // Ids often follow the clusters, so the seeds hop about the segment.
    let hops = (0..rows as u64).map(|step| (step * 2_654_435_761 % rows as u64) as u32);
    let mut free = hops.filter(|&row| cells[row as usize].get() == LOOSE);
    while sizes.len() < MAX_CELLS {
        scratch.check()?;
        let mut seeds = Vec::<Code>::new();
        for code in free.by_ref().take(SEEDS_AT_ONCE).map(|row| planes.code(row)) {
            if seeds.iter().all(|seed| seed.distance(&code) > reach) {
                seeds.push(code);
            }
        }
        let patterns: Vec<_> = seeds.iter().map(|seed| Pattern::new(seed, width)).collect();
        let claim = |cell| Claim { cells: &cells, cell: cell as u16, reach, taken: 0 };
        let mut claims: Vec<_> = (sizes.len()..sizes.len() + seeds.len()).map(claim).collect();
        let mut probes: Vec<_> =
            patterns.iter().zip(&mut claims).map(|(p, claim)| Probe::new(p, None, claim)).collect();
        scanner.scan(planes, 0..planes.tiles(), &mut probes);

        sizes.extend(claims.iter().map(|claim| claim.taken));
        if claims.iter().filter(|claim| claim.taken >= LEAST_CELL).count() * 4 <= claims.len() {
            break;
        }
    }

    let kept = |cell: u16| sizes.get(usize::from(cell)).is_some_and(|&size| size >= LEAST_CELL);
    let cells: Vec<_> =
        cells.into_iter().map(|c| if kept(c.get()) { c.get() } else { LOOSE }).collect();
    Ok((cells.iter().filter(|&&cell| cell != LOOSE).count() * 4 >= rows).then_some(cells))
}

/// How far a seed reaches: five deviations nearer than unrelated codes are, and at most a quarter
/// of the bits, past which a cell is too wide to be ruled out.
fn reach(width: Width) -> u32 {
    let bits = width.bits() as f64;
    (bits / 2.0 - 2.5 * bits.sqrt()).min(bits / 4.0) as u32
}

struct Claim<'a> {
    cells: &'a [Shared<u16>],
    cell: u16,
    reach: u32,
    taken: usize,
}

impl Collector for Claim<'_> {
    fn bound(&self) -> u32 {
        self.reach
    }

    fn offer(&mut self, row: u32, _: u32) {
        if self.cells[row as usize].get() == LOOSE {
            self.cells[row as usize].set(self.cell);
            self.taken += 1;
        }
    }
}
