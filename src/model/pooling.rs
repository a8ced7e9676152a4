//! Turns a grid of features, whatever its shape, into a vector of fixed length.
//!
//! The regions are worked out here, once. The ONNX graph carries them as tables and the trainer
//! reads them directly.

use std::ops::Range;

use serde::Serialize;

use super::onnx::tensor_proto::DataType;
use super::{Attribute, Graph, Tensor, Value};

/// The share of a square that its neighbour along the long axis should cover.
const OVERLAP: f32 = 0.4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Pooling {
    /// Multi-scale fusion: squares of three sizes, whose maxima are summed within each size.
    Fusion,
    /// Spatial pyramid: the maxima of 1, 4 and 16 tiles, side by side.
    Pyramid,
}

/// The regions of one scale, each as its cells, which are numbered row by row. A region smaller
/// than the others repeats a cell, which leaves its maximum as it is.
#[derive(Debug, PartialEq)]
pub struct Level {
    pub regions: Vec<Vec<usize>>,
    /// `[blocks, regions]`: how much of each region's maximum goes into each block of the output.
    pub weights: Tensor,
}

impl Pooling {
    /// The output is this many blocks, each as long as the grid has channels.
    pub fn blocks(self) -> usize {
        match self {
            Self::Fusion => 3,
            Self::Pyramid => 21,
        }
    }

    pub fn levels(self, grid: [usize; 2]) -> [Level; 3] {
        match self {
            Self::Fusion => [1, 2, 3].map(|scale| {
                let regions = cells(grid.map(|length| squares(scale, length, grid)), grid[1]);
                // A long picture has more squares; its sum is scaled to a square picture's.
                let share = (scale * scale) as f32 / regions.len() as f32;
                let weights = Tensor::new([1, regions.len()], vec![share; regions.len()]);
                Level { regions, weights }
            }),
            Self::Pyramid => [1, 2, 4].map(|tiles: usize| {
                let tile = |length: usize, i: usize| {
                    i * length / tiles..((i + 1) * length).div_ceil(tiles)
                };
                let spans = grid.map(|length| (0..tiles).map(|i| tile(length, i)).collect());
                let count = tiles * tiles;
                let identity = (0..count * count).map(|i| f32::from(i % (count + 1) == 0));
                let weights = Tensor::new([count, count], identity.collect());
                Level { regions: cells(spans, grid[1]), weights }
            }),
        }
    }

    /// Pools `[batch, channels, height, width]` into `[batch, blocks * channels]`. The graph takes
    /// the heights and widths in `grids`, and fails on any other.
    pub fn write(self, graph: &mut Graph, grid: &Value, grids: &[[usize; 2]]) -> Value {
        let which = write_lookup(graph, grid, grids);
        let flat = graph.reshape(grid, &[0, 0, -1]);
        let cells = graph.transpose(&flat, &[0, 2, 1]);
        let levels: Vec<_> = grids.iter().map(|&grid| self.levels(grid)).collect();
        let blocks = [0, 1, 2].map(|scale| {
            let tables = write_tables(graph, levels.iter().map(|levels| &levels[scale]).collect());
            let [regions, weights] = tables.map(|table| graph.op("Gather", &[&table, &which]));
            let gathered =
                graph.op_with("Gather", &[&cells, &regions], &[("axis", Attribute::Int(1))]);
            let within = [("axes", Attribute::Ints(&[2])), ("keepdims", Attribute::Int(0))];
            let maxima = graph.op_with("ReduceMax", &[&gathered], &within);
            graph.op("MatMul", &[&weights, &maxima])
        });
        let joined = graph.op_with("Concat", &blocks.each_ref(), &[("axis", Attribute::Int(1))]);
        graph.reshape(&joined, &[0, -1])
    }
}

/// Where the squares of one scale lie along an axis of this length.
fn squares(scale: usize, length: usize, grid: [usize; 2]) -> Vec<Range<usize>> {
    let short = grid[0].min(grid[1]);
    let side = (2 * short / (scale + 1)).max(1);
    let miss = |extra: &usize| {
        let step = (length - short) as f32 / *extra as f32;
        (1.0 - step / short as f32 - OVERLAP).abs()
    };
    let extra = (1..=6).filter(|_| length > short).min_by(|a, b| miss(a).total_cmp(&miss(b)));
    let count = scale + extra.unwrap_or(0);
    let starts = (0..count).map(|index| index * (length - side) / (count - 1).max(1));
    starts.map(|start| start..start + side).collect()
}

/// The cells of every rectangle that one span of rows and one of columns make.
fn cells([rows, columns]: [Vec<Range<usize>>; 2], width: usize) -> Vec<Vec<usize>> {
    let mut regions: Vec<Vec<usize>> = Vec::new();
    for rows in &rows {
        regions.extend(columns.iter().map(|columns| {
            rows.clone().flat_map(|row| columns.clone().map(move |at| row * width + at)).collect()
        }));
    }
    let most = regions.iter().map(Vec::len).max().unwrap_or(0);
    regions.iter_mut().for_each(|region| region.resize(most, region[0]));
    regions
}

/// The place of the grid's shape in `grids`, or a place past their end.
fn write_lookup(graph: &mut Graph, grid: &Value, grids: &[[usize; 2]]) -> Value {
    let [rows, columns] = [0, 1].map(|axis| grids.iter().map(|g| g[axis] + 1).max().unwrap_or(0));
    let place = |at| grids.iter().position(|&grid| grid == [at / columns, at % columns]);
    let places = (0..rows * columns).map(|at| place(at).unwrap_or(grids.len()));
    let table = write_indexes(graph, &[rows, columns], places);
    let shape = graph.op_with("Shape", &[grid], &[("start", Attribute::Int(2))]);
    graph.op("GatherND", &[&table, &shape])
}

/// One level's regions and weights for every grid, padded to one shape by regions of no weight.
fn write_tables(graph: &mut Graph, levels: Vec<&Level>) -> [Value; 2] {
    let regions = levels.iter().map(|level| level.regions.len()).max().unwrap_or(0);
    let cells = levels.iter().map(|level| level.regions[0].len()).max().unwrap_or(0);
    let (mut indexes, mut weights) = (Vec::new(), Vec::new());
    for level in &levels {
        for region in level.regions.iter().cycle().take(regions) {
            indexes.extend(region.iter().cycle().take(cells));
        }
        for row in level.weights.rows() {
            weights.extend(row.iter().copied().chain(std::iter::repeat(0.0)).take(regions));
        }
    }
    let blocks = levels[0].weights.shape[0];
    [
        write_indexes(graph, &[levels.len(), regions, cells], indexes.into_iter()),
        graph.floats(&Tensor::new([levels.len(), blocks, regions], weights)),
    ]
}

fn write_indexes(graph: &mut Graph, shape: &[usize], values: impl Iterator<Item = usize>) -> Value {
    let bytes = values.flat_map(|value| (value as i64).to_le_bytes());
    graph.constant(DataType::Int64, shape, bytes.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_square_grid_has_the_regions_of_the_papers_example() {
        let spans = [1, 2, 3].map(|scale| squares(scale, 7, [7, 7]));
        assert_eq!(spans[0], vec![0..7; 1]);
        assert_eq!(spans[1], [0..4, 3..7]);
        assert_eq!(spans[2], [0..3, 2..5, 4..7]);
        let levels = Pooling::Fusion.levels([7, 7]);
        assert_eq!(levels.map(|level| level.weights.values), [1, 4, 9].map(|n| vec![1.0; n]));
    }

    #[test]
    fn a_long_grid_gains_squares_that_overlap_by_two_fifths_and_keeps_its_total_weight() {
        assert_eq!(squares(1, 11, [5, 11]), [0..5, 3..8, 6..11]);
        let totals = Pooling::Fusion.levels([5, 11]).map(|l| l.weights.values.iter().sum::<f32>());
        assert_eq!(totals.map(f32::round), [1.0, 4.0, 9.0]);
    }

    #[test]
    fn regions_stay_inside_even_the_smallest_grids() {
        for grid in [[1, 1], [1, 4], [3, 2], [9, 28]] {
            for level in [Pooling::Fusion, Pooling::Pyramid].iter().flat_map(|p| p.levels(grid)) {
                assert!(level.regions.iter().all(|region| !region.is_empty()));
                assert!(level.regions.concat().iter().all(|&cell| cell < grid[0] * grid[1]));
            }
        }
    }
}
