//! Finds the clusters in a segment's codes, and lays its rows out cluster by cluster.
//!
//! This is leader clustering on the search kernel: rows that no cell has yet become seeds, a batch
//! at a time, and each takes the free rows near it. Any outcome is correct, since a cell records
//! its true radius; a good one lets searches skip most of the segment.

use std::cell::Cell as Shared;
use std::io::{self, Write};

use super::cells::Cell;
use crate::domain::{Code, Width};
use crate::hamming::{Collector, InstructionSet, Pattern, Planes, Probe, Scanner, TILE};

/// The cell of a row that has none. Such rows come last, and every search scans them.
const LOOSE: u16 = u16::MAX;
const MAX_CELLS: usize = 1 << 14;
const SEEDS_AT_ONCE: usize = 64;

/// Below this many rows, a cell costs a search more than it saves.
const LEAST_CELL: usize = 32;

/// A cell for each row, or `None` if the codes do not cluster enough to pay for it.
pub(in crate::store) fn assign_cells(planes: Planes<'_>) -> Option<Vec<u16>> {
    let (width, rows) = (planes.width(), planes.rows());
    let reach = reach(width);
    let cells = vec![Shared::new(LOOSE); rows];
    let mut sizes = Vec::new();
    let mut scanner = Scanner::new(InstructionSet::best());

    // Ids often follow the clusters, so the seeds hop about the segment.
    let hops = (0..rows as u64).map(|step| (step * 2_654_435_761 % rows as u64) as u32);
    let mut free = hops.filter(|&row| cells[row as usize].get() == LOOSE);
    while sizes.len() < MAX_CELLS {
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
    let cells: Vec<_> = cells.iter().map(|c| if kept(c.get()) { c.get() } else { LOOSE }).collect();
    (cells.iter().filter(|&&cell| cell != LOOSE).count() * 4 >= rows).then_some(cells)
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

/// The order of a segment's rows. The default is id order, with no cells.
#[derive(Default)]
pub(super) struct Layout {
    pub rank_of_row: Vec<u32>,
    pub row_of_rank: Vec<u32>,
    pub cells: Vec<Cell>,
    centres: Vec<Code>,
}

impl Layout {
    pub fn new<'a>(width: Width, cell_of: &[u16], code_of: impl Fn(usize) -> &'a [u8]) -> Self {
        let pairs = || cell_of.iter().map(|&cell| usize::from(cell)).zip(0..);
        let (starts, rank_of_row) = sort_by_bucket(usize::from(LOOSE) + 1, pairs);
        let mut layout = Self { row_of_rank: vec![0; cell_of.len()], ..Self::default() };
        for (row, &rank) in rank_of_row.iter().enumerate() {
            layout.row_of_rank[rank as usize] = row as u32;
        }
        for span in starts[..=usize::from(LOOSE)].windows(2).filter(|span| span[0] < span[1]) {
            let ranks = &rank_of_row[span[0] as usize..span[1] as usize];
            let members = ranks.iter().map(|&rank| code_of(rank as usize));
            let centre = majority(width, members.clone().step_by(ranks.len().div_ceil(31)));
            let radius = members
                .map(|code| Code::distance_between(centre.as_bytes(), code))
                .max()
                .unwrap_or(0);
            layout.cells.push(Cell { start: span[0], end: span[1], radius });
            layout.centres.push(centre);
        }
        Self { rank_of_row, ..layout }
    }

    pub fn rank_of(&self, row: usize) -> usize {
        self.rank_of_row.get(row).map_or(row, |&rank| rank as usize)
    }

    pub fn least_rank_of_tile(&self) -> Vec<u32> {
        self.rank_of_row.chunks(TILE).filter_map(|ranks| ranks.iter().copied().min()).collect()
    }

    pub fn write_centres(&self, width: Width, out: &mut impl Write) -> io::Result<()> {
        if self.centres.is_empty() {
            return Ok(());
        }
        Planes::write(width, self.centres.len(), |cell| self.centres[cell].as_bytes(), out)
    }
}

/// The code whose every bit is the commoner one among the samples.
fn majority<'a>(width: Width, samples: impl Iterator<Item = &'a [u8]>) -> Code {
    let mut votes = vec![0i8; width.bytes() * 8];
    for code in samples {
        for (votes, byte) in votes.chunks_exact_mut(8).zip(code) {
            (0..8).for_each(|bit| votes[bit] += (byte >> (7 - bit) & 1) as i8 * 2 - 1);
        }
    }
    Code::from_bits(votes[..width.bits()].iter().map(|&votes| votes > 0))
}

/// A stable counting sort of (bucket, value) pairs: where each bucket starts, and the values.
pub(super) fn sort_by_bucket<I: Iterator<Item = (usize, u32)>>(
    buckets: usize,
    pairs: impl Fn() -> I,
) -> (Vec<u32>, Vec<u32>) {
    // Counted two places on, so that filling the buckets leaves each start in its own place.
    let mut starts = vec![0u32; buckets + 2];
    pairs().for_each(|(bucket, _)| starts[bucket + 2] += 1);
    (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
    let mut values = vec![0; starts[buckets + 1] as usize];
    pairs().for_each(|(bucket, value)| {
        values[starts[bucket + 1] as usize] = value;
        starts[bucket + 1] += 1;
    });
    starts.pop();
    (starts, values)
}
