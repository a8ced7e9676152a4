//! PDQ, the perceptual hash of Meta's ThreatExchange: the one model that is not a network.
//!
//! The picture's luma is blurred and sampled on a 64x64 `grid`. Each of its 16x16 lowest spatial
//! frequencies, leaving out the constant ones, gives a bit: whether it is above their median.
//!
//! In a plain or symmetrical picture many frequencies are zero but for rounding, which then decides
//! their bits. So every sum here adds its terms in the reference implementation's order.

mod grid;

use std::array;
use std::f64::consts::PI;
use std::sync::LazyLock;

use grid::{Grid, SIDE};

use super::{Card, Precision, Recipe};
use crate::domain::{Code, Result, Width};
use crate::picture::{Luma, Preprocess, Resize};

pub const NAME: &str = "pdq";
/// The greatest distance at which PDQ's authors recommend taking two hashes for one picture.
pub const MAX_DISTANCE: u32 = 31;
/// They recommend discarding a hash of lower quality: pictures with so little detail hash alike.
pub const MIN_QUALITY: u8 = 50;

/// What the decoder is asked for beside the luma. It is enough for a thumbnail, and leaves a large
/// JPEG at least five values for each step of the grid.
pub(crate) const DECODED: Resize = Resize::Squeeze { width: 224, height: 224 };

const FREQUENCIES: usize = 16;
const BITS: usize = FREQUENCIES * FREQUENCIES;
/// A narrower or lower picture has the hash zero.
const MIN_SIDE: usize = 5;

/// The rows are vertical frequencies and the columns horizontal ones, both from 1.
type Spectrum = [[f32; FREQUENCIES]; FREQUENCIES];

/// Mirror left to right, flip top to bottom, then swap the axes.
#[derive(Clone, Copy, Default)]
struct Orientation {
    mirror: bool,
    flip: bool,
    transpose: bool,
}

const OTHER_ORIENTATIONS: [Orientation; 7] = [
    Orientation { mirror: true, flip: false, transpose: true },
    Orientation { mirror: true, flip: true, transpose: false },
    Orientation { mirror: false, flip: true, transpose: true },
    Orientation { mirror: false, flip: true, transpose: false },
    Orientation { mirror: true, flip: false, transpose: false },
    Orientation { mirror: false, flip: false, transpose: true },
    Orientation { mirror: true, flip: true, transpose: true },
];

pub struct Hash {
    /// How far each frequency is above the median, in the order of the code's bits.
    pub outputs: Vec<f32>,
    pub quality: u8,
    /// The codes of the picture turned anticlockwise by 90, 180 and 270 degrees, and then of its
    /// mirror images: about the horizontal, the vertical, the main diagonal and the other diagonal.
    pub orientations: Vec<Code>,
}

impl Hash {
    pub fn of(luma: &Luma) -> Result<Self> {
        let is_hashable = luma.stored_size().iter().all(|&side| side >= MIN_SIDE);
        let grid = if is_hashable { grid::sample(luma)? } else { [[0.0; SIDE]; SIDE] };
        let spectrum = spectrum(&grid);
        let code = |orientation| Code::from_outputs(&outputs(&spectrum, orientation));
        Ok(Self {
            outputs: outputs(&spectrum, Orientation::default()),
            quality: quality(&grid),
            orientations: OTHER_ORIENTATIONS.map(code).into(),
        })
    }
}

/// The card describes the grid, although the picture does not reach it through the card's rule.
pub(super) fn card() -> Card {
    let resize = Resize::Squeeze { width: SIDE as u32, height: SIDE as u32 };
    let recipe = Recipe {
        name: NAME.into(),
        bits: Width::new(BITS).expect("a valid width"),
        preprocess: Preprocess { resize, mean: [0.0; 3], deviation: [1.0; 3] },
        precision: Precision::Fp32,
        method: NAME.into(),
    };
    recipe.card(b"ThreatExchange PDQ")
}

impl Card {
    /// Such a model has no network. Its file, which backups hold, is only the card.
    pub fn is_pdq(&self) -> bool {
        self.fingerprint == card().fingerprint
    }
}

/// The steps between neighbours, each in whole hundredths of the range so that noise counts for
/// nothing, on a scale that ends at 100.
fn quality(grid: &Grid) -> u8 {
    let across = grid.iter().flat_map(|row| row.iter().zip(&row[1..]));
    let down = grid.as_flattened().iter().zip(grid[1..].as_flattened());
    let steps: u32 = across.chain(down).map(|(a, b)| ((a - b).abs() * 100.0 / 255.0) as u32).sum();
    (steps / 90).min(100) as u8
}

/// The discrete cosine transform of the columns, and then of the rows.
fn spectrum(grid: &Grid) -> Spectrum {
    static COSINES: LazyLock<[[f32; SIDE]; FREQUENCIES]> = LazyLock::new(|| {
        let scale = f64::from((2.0 / SIDE as f32).sqrt());
        let angle = |k: usize, x: usize| PI / (2 * SIDE) as f64 * k as f64 * (2 * x + 1) as f64;
        array::from_fn(|row| array::from_fn(|x| (scale * angle(row + 1, x).cos()) as f32))
    });
    COSINES.each_ref().map(|vertical| {
        let mut sums = [0.0; SIDE];
        for (&cosine, row) in vertical.iter().zip(grid) {
            add_scaled(&mut sums, cosine, row);
        }
        COSINES.each_ref().map(|horizontal| dot(&sums, horizontal))
    })
}

/// Reversing an axis negates its odd frequencies, so no orientation needs a transform of its own.
fn outputs(spectrum: &Spectrum, Orientation { mirror, flip, transpose }: Orientation) -> Vec<f32> {
    let value = |index: usize| {
        let (row, column) = (index / FREQUENCIES, index % FREQUENCIES);
        let (row, column) = if transpose { (column, row) } else { (row, column) };
        let is_negated = (flip && row % 2 == 0) != (mirror && column % 2 == 0);
        if is_negated { -spectrum[row][column] } else { spectrum[row][column] }
    };
    // The reference prints the highest frequency first.
    let values: [f32; BITS] = array::from_fn(|bit| value(BITS - 1 - bit));
    let mut ranked = values;
    let median = *ranked.select_nth_unstable_by(BITS / 2 - 1, f32::total_cmp).1;
    values.map(|value| value - median).into()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_scaled(sums: &mut [f32], scale: f32, values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value);
}
