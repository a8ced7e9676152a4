//! The cells of a grouped segment: runs of rows that lie within a radius of a centre.
//!
//! By the triangle inequality no row of a cell is nearer to a query than the centre's distance less
//! the radius, so a search can rule a cell out without reading it.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::domain::Width;
use crate::hamming::{Collector, Line, Pattern, Planes, Probe, Scanner, TILE};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Cell {
    pub start: u32,
    pub end: u32,
    pub radius: u32,
}

impl Cell {
    fn tiles(&self) -> Range<usize> {
        self.start as usize / TILE..(self.end as usize).div_ceil(TILE)
    }
}

pub struct Cells<'a> {
    cells: &'a [Cell],
    centres: Planes<'a>,
}

impl<'a> Cells<'a> {
    pub(super) fn new(cells: &'a [Cell], centres: &'a [Line], width: Width) -> Option<Self> {
        Some(Self { cells, centres: Planes::new(centres, width, cells.len())? })
    }

    /// The tiles before this one hold only rows of cells.
    pub fn end_tile(&self) -> usize {
        self.cells.last().map_or(0, |cell| cell.end as usize / TILE)
    }

    /// The tiles of the cell with the nearest centre.
    pub fn nearest(&self, pattern: &Pattern, scanner: &mut Scanner) -> Range<usize> {
        struct Nearest(u32, u32);
        impl Collector for Nearest {
            fn bound(&self) -> u32 {
                self.0
            }
            fn offer(&mut self, cell: u32, distance: u32) {
                (self.0, self.1) = (self.0, self.1).min((distance, cell));
            }
        }
        // Some centre is almost always nearer than chance, and if none is, any cell will do.
        let mut nearest = Nearest(self.centres.width().bits() as u32 * 7 / 16, 0);
        self.scan(pattern, &mut nearest, scanner);
        self.cells[nearest.1 as usize].tiles()
    }

    /// The tiles of each cell that may hold a row within `bound`, in order.
    pub fn within(
        &self,
        pattern: &Pattern,
        bound: u32,
        scanner: &mut Scanner,
    ) -> Vec<Range<usize>> {
        struct Reachable<'a> {
            cells: &'a [Cell],
            bound: u32,
            widest: u32,
            tiles: Vec<Range<usize>>,
        }
        impl Collector for Reachable<'_> {
            fn bound(&self) -> u32 {
                self.bound + self.widest
            }
            fn offer(&mut self, cell: u32, distance: u32) {
                let cell = &self.cells[cell as usize];
                if distance <= self.bound + cell.radius {
                    self.tiles.push(cell.tiles());
                }
            }
        }
        let widest = self.cells.iter().map(|cell| cell.radius).max().unwrap_or(0);
        let mut reachable = Reachable { cells: self.cells, bound, widest, tiles: Vec::new() };
        self.scan(pattern, &mut reachable, scanner);
        reachable.tiles
    }

    fn scan(&self, pattern: &Pattern, collector: &mut dyn Collector, scanner: &mut Scanner) {
        let probe = Probe::new(pattern, None, collector);
        scanner.scan(self.centres, 0..self.centres.tiles(), &mut [probe]);
    }
}
