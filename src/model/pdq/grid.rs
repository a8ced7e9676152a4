//! PDQ's 64x64 view of a picture: two passes of a box filter along each axis (a Jarosz filter),
//! sampled at the centre of each cell. Rows stream through, so the picture is never held as floats.

use std::array;
use std::ops::Range;

use super::{add_scaled, dot};
use crate::domain::Result;
use crate::picture::Luma;

pub const SIDE: usize = 64;
/// A running sum along a row waits for its last step, so this many rows advance together.
const LANES: usize = 4;

pub type Grid = [[f32; SIDE]; SIDE];

pub fn sample(luma: &Luma) -> Result<Grid> {
    let [across, down] = luma.stored_size().map(Axis::new);
    let (mut grid, mut y) = ([[0.0; SIDE]; SIDE], 0);
    match luma.reduction() {
        1 if luma.stored_size() == [SIDE; 2] => luma.for_each_row(|row| {
            grid[y].copy_from_slice(row);
            y += 1;
        })?,
        1 => filter(luma, across, down, &mut grid)?,
        reduction => weigh(luma, across.kernels(reduction), down.kernels(reduction), &mut grid)?,
    }
    Ok(grid)
}

/// The filter as the reference runs it, with running sums, and so with the same rounding.
fn filter(luma: &Luma, across: Axis, down: Axis, grid: &mut Grid) -> Result<()> {
    let [mut first_across, mut second_across] = [(); 2].map(|()| RowFilter::new(across, down));
    let [mut first_down, mut second_down] =
        [across.length, SIDE].map(|width| ColumnFilter::new(down, width));
    let (columns, rows) = (across.centres(), down.centres());
    let mut y = 0;
    let mut keep = |row: &[f32]| {
        for (cells, _) in grid.iter_mut().zip(rows).filter(|&(_, centre)| centre == y) {
            cells.copy_from_slice(row);
        }
        y += 1;
    };
    let mut second_pass = |row: &[f32]| {
        second_across.push(row, |row| second_down.push(&columns.map(|x| row[x]), &mut keep));
    };
    luma.for_each_row(|row| first_across.push(row, |row| first_down.push(row, &mut second_pass)))
}

/// The filter for a picture that was decoded at a smaller scale. Each value is given the weight of
/// the pixels that it stands for. Filtering it as a picture of its own would move the cells.
fn weigh(luma: &Luma, across: [Kernel; SIDE], down: [Kernel; SIDE], grid: &mut Grid) -> Result<()> {
    let mut y: usize = 0;
    luma.for_each_row(|row| {
        let sampled = across.each_ref().map(|kernel| dot(&kernel.weights, &row[kernel.start..]));
        for (cells, kernel) in grid.iter_mut().zip(&down) {
            if let Some(&weight) = y.checked_sub(kernel.start).and_then(|y| kernel.weights.get(y)) {
                add_scaled(cells, weight, &sampled);
            }
        }
        y += 1;
    })
}

#[derive(Clone, Copy)]
struct Axis {
    length: usize,
    /// Half a cell, so that two passes span a whole one.
    window: usize,
}

/// The weights that one cell gives to a run of values.
struct Kernel {
    start: usize,
    weights: Vec<f32>,
}

impl Axis {
    fn new(length: usize) -> Self {
        Self { length, window: length.div_ceil(2 * SIDE) }
    }

    /// How far the window reaches past the pixel that it is for.
    fn lead(self) -> usize {
        self.window / 2
    }

    /// The pixels whose mean replaces this one. The edges cut the window short.
    fn span(self, pixel: usize) -> Range<usize> {
        let end = pixel + self.lead() + 1;
        end.saturating_sub(self.window)..end.min(self.length)
    }

    fn centres(self) -> [usize; SIDE] {
        array::from_fn(|cell| (2 * cell + 1) * self.length / (2 * SIDE))
    }

    /// Both passes in one, for values that are each the mean of `reduction` pixels.
    fn kernels(self, reduction: usize) -> [Kernel; SIDE] {
        self.centres().map(|centre| {
            let outer = self.span(centre);
            let start = self.span(outer.start).start / reduction;
            let mut weights = vec![0.0; self.span(outer.end - 1).end.div_ceil(reduction) - start];
            for inner in outer.clone().map(|pixel| self.span(pixel)) {
                let weight = 1.0 / (outer.len() * inner.len()) as f32;
                inner.for_each(|pixel| weights[pixel / reduction - start] += weight);
            }
            Kernel { start, weights }
        })
    }
}

/// One pass of the box filter along each row.
struct RowFilter {
    across: Axis,
    height: usize,
    pushed: usize,
    waiting: Vec<[f32; LANES]>,
    means: Vec<[f32; LANES]>,
    row: Vec<f32>,
}

impl RowFilter {
    fn new(across: Axis, down: Axis) -> Self {
        let [waiting, means] = [(); 2].map(|()| vec![[0.0; LANES]; across.length]);
        Self { across, height: down.length, pushed: 0, waiting, means, row: Vec::new() }
    }

    /// Hands `take` the rows that this one completes. The last row completes them all.
    fn push(&mut self, row: &[f32], mut take: impl FnMut(&[f32])) {
        let lane = self.pushed % LANES;
        self.waiting.iter_mut().zip(row).for_each(|(lanes, &value)| lanes[lane] = value);
        self.pushed += 1;
        if lane + 1 < LANES && self.pushed < self.height {
            return;
        }
        let mut sums = [0.0; LANES];
        for step in 0..self.across.length + self.across.lead() {
            if let Some(entering) = self.waiting.get(step) {
                add_scaled(&mut sums, 1.0, entering);
            }
            if let Some(leaving) = step.checked_sub(self.across.window) {
                add_scaled(&mut sums, -1.0, &self.waiting[leaving]);
            }
            if let Some(x) = step.checked_sub(self.across.lead()) {
                let count = self.across.span(x).len() as f32;
                self.means[x] = sums.map(|sum| sum / count);
            }
        }
        for lane in 0..=lane {
            self.row.clear();
            self.row.extend(self.means.iter().map(|lanes| lanes[lane]));
            take(&self.row);
        }
    }
}

/// One pass of the box filter down each column.
struct ColumnFilter {
    down: Axis,
    pushed: usize,
    /// A ring of the rows in the window, which are zero until it fills.
    recent: Vec<Vec<f32>>,
    sums: Vec<f32>,
    means: Vec<f32>,
}

impl ColumnFilter {
    fn new(down: Axis, width: usize) -> Self {
        let (recent, sums) = (vec![vec![0.0; width]; down.window], vec![0.0; width]);
        Self { down, pushed: 0, recent, sums, means: Vec::new() }
    }

    /// Hands `take` the rows that this one completes. The last row completes them all.
    fn push(&mut self, row: &[f32], mut take: impl FnMut(&[f32])) {
        let step = self.pushed;
        self.pushed += 1;
        add_scaled(&mut self.sums, 1.0, row);
        self.finish_step(step, &mut take);
        self.recent[step % self.down.window].copy_from_slice(row);
        if self.pushed == self.down.length {
            (step + 1..=step + self.down.lead()).for_each(|step| self.finish_step(step, &mut take));
        }
    }

    fn finish_step(&mut self, step: usize, mut take: impl FnMut(&[f32])) {
        add_scaled(&mut self.sums, -1.0, &self.recent[step % self.down.window]);
        if let Some(y) = step.checked_sub(self.down.lead()) {
            let count = self.down.span(y).len() as f32;
            self.means.clear();
            self.means.extend(self.sums.iter().map(|sum| sum / count));
            take(&self.means);
        }
    }
}
