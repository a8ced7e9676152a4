//! The near pairs among a list of codes, on the batch kernel. What they mean is for the caller.

use std::collections::BinaryHeap;
use std::ops::Range;

use rayon::prelude::*;
use roaring::RoaringBitmap;

use super::Pool;
use crate::domain::{Code, Error, Result, Width};
use crate::hamming::{Collector, Line, Pattern, Planes, Probe, RowSet, Scanner, TILE};

/// The memory for the join's copy of the codes, and for where each item is.
const MAX_BYTES: usize = 1 << 30;

/// Each call is one scan, and searches get their turns between calls.
pub struct Join<'a> {
    pool: &'a Pool,
    width: Width,
    codes: Vec<u8>,
    lines: Vec<Line>,
}

/// What one row has found in some of the tiles.
trait Found: Collector + Send {
    fn merge(self, other: Self) -> Self;
}

impl<'a> Join<'a> {
    /// A code's place in `codes` is its row.
    pub fn new(pool: &'a Pool, width: Width, codes: impl ExactSizeIterator<Item = Code>) -> Self {
        let mut packed = Vec::with_capacity(codes.len() * width.bytes());
        codes.for_each(|code| packed.extend_from_slice(code.as_bytes()));
        Self { pool, width, lines: Planes::lines_of(width, &packed), codes: packed }
    }

    pub fn most_rows(width: Width) -> usize {
        MAX_BYTES / (2 * width.bytes() + 32)
    }

    pub fn check_size(rows: u64, width: Width) -> Result<()> {
        if rows <= Self::most_rows(width) as u64 {
            return Ok(());
        }
        Err(Error::precondition(format!(
            "at most {} items of {width} bits can be compared at once; narrow them with a filter",
            Self::most_rows(width)
        )))
    }

    pub fn distance(&self, a: u32, b: u32) -> u32 {
        Code::distance_between(self.code(a), self.code(b))
    }

    /// For each of `rows`, which are in order, the later ones of `among` within `radius`.
    pub fn later_within(&self, rows: &[u32], among: &RowSet, radius: u32) -> Vec<RoaringBitmap> {
        let first_tile = rows.first().map_or(0, |&row| row as usize / TILE);
        let start = |row| Later { row, radius, found: RoaringBitmap::new() };
        self.scan(rows, among, first_tile, start).into_iter().map(|later| later.found).collect()
    }

    /// For each of `rows`, the `k` nearest others of `among` within `radius`, by distance and row.
    pub fn nearest(&self, rows: &[u32], among: &RowSet, radius: u32, k: usize) -> Vec<Vec<u32>> {
        let first_tile = among.tiles().next().unwrap_or(usize::MAX);
        let start = |row| Nearest { row, radius, k, found: BinaryHeap::new() };
        let in_order = |nearest: Nearest| {
            nearest.found.into_sorted_vec().into_iter().map(|(_, row)| row).collect()
        };
        self.scan(rows, among, first_tile, start).into_iter().map(in_order).collect()
    }

    fn scan<F: Found>(
        &self,
        rows: &[u32],
        among: &RowSet,
        first_tile: usize,
        start: impl Fn(u32) -> F + Sync,
    ) -> Vec<F> {
        let planes = Planes::new(&self.lines, self.width, self.codes.len() / self.width.bytes())
            .expect("they were made for these rows");
        let pattern = |&row: &u32| {
            let code = Code::new(self.code(row).to_vec(), self.width).expect("it was stored");
            Pattern::new(&code, self.width)
        };
        let nothing = || rows.iter().map(|&row| start(row)).collect::<Vec<_>>();
        if first_tile >= planes.tiles() {
            return nothing();
        }
        self.pool.run(|instructions| {
            let patterns: Vec<_> = rows.par_iter().with_min_len(32).map(pattern).collect();
            let scan = |tiles: Range<usize>| {
                let mut found = nothing();
                let probes = patterns.iter().zip(&mut found);
                let mut probes: Vec<_> = probes
                    .map(|(pattern, found)| Probe::new(pattern, Some(among), found))
                    .collect();
                Scanner::new(instructions).scan(planes, tiles, &mut probes);
                found
            };
            let run =
                (planes.tiles() - first_tile).div_ceil(8 * rayon::current_num_threads()).max(8);
            let merge = |a: Vec<F>, b| a.into_iter().zip(b).map(|(a, b)| a.merge(b)).collect();
            let starts = (first_tile..planes.tiles()).into_par_iter().step_by(run);
            let found = starts.map(|start| scan(start..planes.tiles().min(start + run)));
            found.reduce_with(merge).expect("there is a tile")
        })
    }

    fn code(&self, row: u32) -> &[u8] {
        &self.codes[row as usize * self.width.bytes()..][..self.width.bytes()]
    }
}

struct Later {
    row: u32,
    radius: u32,
    found: RoaringBitmap,
}

impl Collector for Later {
    fn bound(&self) -> u32 {
        self.radius
    }

    fn offer(&mut self, row: u32, _: u32) {
        if row > self.row {
            self.found.insert(row);
        }
    }
}

impl Found for Later {
    fn merge(self, other: Self) -> Self {
        Self { found: self.found | other.found, ..self }
    }
}

struct Nearest {
    row: u32,
    radius: u32,
    k: usize,
    found: BinaryHeap<(u32, u32)>,
}

impl Collector for Nearest {
    fn bound(&self) -> u32 {
        let furthest = self.found.peek().filter(|_| self.found.len() == self.k);
        furthest.map_or(self.radius, |&(distance, _)| distance)
    }

    fn offer(&mut self, row: u32, distance: u32) {
        if row != self.row {
            self.found.push((distance, row));
        }
        if self.found.len() > self.k {
            self.found.pop();
        }
    }
}

impl Found for Nearest {
    fn merge(mut self, other: Self) -> Self {
        other.found.into_iter().for_each(|(distance, row)| self.offer(row, distance));
        self
    }
}
