//! Corners at several scales, each with a 256-bit description of its surroundings.
//!
//! This is ORB's design (Rublee and others, 2011) with two changes. Corners come from the structure
//! tensor and are spread over the picture, so that blurred and faint parts have some too. And the
//! tests come in mirrored pairs, so that the description of a mirror image is the same two halves in
//! the other order.

use std::f32::consts::{PI, TAU};
use std::sync::LazyLock;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::duplicates::grey::{Grey, combine};

/// Each level of a pyramid is smaller than the last by this factor, so three make an octave.
pub const STEP: f32 = 1.26;
/// A level smaller than this holds too few corners.
const LEAST_PIXELS: usize = 56 * 42;
const LEAST_SIDE: usize = 16;

/// How far from a corner its description looks.
const RADIUS: usize = 12;
const ANGLES: usize = 64;
const TESTS: usize = 256;

/// The least strength of a corner. Rounding and compression alone make weaker ones.
const FAINTEST: f32 = 6.0;
/// No corner is taken this near the edge.
const MARGIN: usize = 4;
/// Corners within one square of this side compete with each other first.
const NEIGHBOURHOOD: usize = 24;

/// A picture at falling sizes, each smoothed.
pub struct Pyramid(pub Vec<Grey>);

#[derive(Clone, Copy)]
pub struct Feature {
    /// In pixels of the pyramid's first level.
    pub x: f32,
    pub y: f32,
    pub angle: f32,
    pub level: u8,
    pub description: [u8; TESTS / 8],
}

impl Feature {
    /// The same feature once x is negated.
    pub fn mirrored(mut self) -> Self {
        self.description.rotate_left(TESTS / 16);
        Self { x: -self.x, angle: PI - self.angle, ..self }
    }
}

impl Pyramid {
    pub fn new(picture: &Grey) -> Self {
        let (mut levels, mut sharp) = (vec![picture.smoothed()], None);
        loop {
            let size = picture.scaled_size(STEP.powi(-(levels.len() as i32)));
            if size.0 * size.1 < LEAST_PIXELS || size.0.min(size.1) < LEAST_SIDE {
                return Self(levels);
            }
            let smaller = sharp.as_ref().unwrap_or(picture).shrunk(size);
            levels.push(smaller.smoothed());
            sharp = Some(smaller);
        }
    }

    /// How many pixels of the first level one of `level` spans, across and down.
    pub fn scale(&self, level: usize) -> [f32; 2] {
        let (first, this) = (&self.0[0], &self.0[level]);
        [first.width as f32 / this.width as f32, first.height as f32 / this.height as f32]
    }

    /// Up to `count`, shared among the levels in proportion to their sides.
    pub fn features(&self, count: usize) -> Vec<Feature> {
        let sides: usize = self.0.iter().map(|level| level.width).sum();
        let mut features = Vec::with_capacity(count);
        for (number, level) in self.0.iter().enumerate() {
            let (padded, [across, down]) = (level.padded(RADIUS), self.scale(number));
            features.extend(corners(level, count * level.width / sides).into_iter().map(
                |corner| {
                    let (angle, description) = describe(&padded, corner.column, corner.row);
                    let (x, y) = (corner.x * across, corner.y * down);
                    Feature { x, y, angle, level: number as u8, description }
                },
            ));
        }
        features
    }
}

struct Corner {
    column: usize,
    row: usize,
    x: f32,
    y: f32,
    strength: f32,
}

fn corners(picture: &Grey, count: usize) -> Vec<Corner> {
    let (width, height) = picture.size();
    if width.min(height) <= 2 * MARGIN {
        return Vec::new();
    }
    let (strengths, mut found) = (strengths(picture), Vec::new());
    let mut around = vec![0.0; width - 2 * MARGIN];
    for row in MARGIN..height - MARGIN {
        let from = |dx: usize, dy: usize| &strengths[(row + dy - 1) * width + MARGIN + dx - 1..];
        let ring = [(0, 0), (1, 0), (2, 0), (0, 1), (2, 1), (0, 2), (1, 2), (2, 2)];
        let max = |a: f32, b: f32| if a > b { a } else { b };
        combine(&mut around, ring.map(|(dx, dy)| from(dx, dy)), |[a, b, c, d, e, f, g, h]| {
            max(max(max(a, b), max(c, d)), max(max(e, f), max(g, max(h, FAINTEST))))
        });
        for (column, (&strength, &around)) in (MARGIN..).zip(from(1, 1).iter().zip(&around)) {
            if strength > around {
                let at = row * width + column;
                // The top of the parabola through three strengths.
                let peak = |step: usize| {
                    let (before, after) = (strengths[at - step], strengths[at + step]);
                    0.5 + (after - before) / (2.0 * (2.0 * strength - before - after))
                };
                let (x, y) = (column as f32 + peak(1), row as f32 + peak(width));
                found.push(Corner { column, row, x, y, strength });
            }
        }
    }

    let strongest_first = |a: &Corner, b: &Corner| b.strength.total_cmp(&a.strength);
    found.sort_unstable_by(strongest_first);
    let columns = width.div_ceil(NEIGHBOURHOOD);
    let mut handicaps = vec![1.0; columns * height.div_ceil(NEIGHBOURHOOD)];
    for corner in &mut found {
        let square = corner.row / NEIGHBOURHOOD * columns + corner.column / NEIGHBOURHOOD;
        corner.strength *= handicaps[square];
        handicaps[square] *= 0.25;
    }
    found.sort_unstable_by(strongest_first);
    found.truncate(count);
    found
}

/// For each pixel, the structure tensor's determinant over its trace, in a window of 5x5.
fn strengths(picture: &Grey) -> Vec<f32> {
    let (width, height) = picture.size();
    let (mut strengths, inner) = (vec![0.0; width * height], width - 2);
    let buffer = || vec![0.0f32; inner];
    let (mut across, mut down) = (buffer(), buffer());
    let mut products: [[_; 5]; 3] = std::array::from_fn(|_| std::array::from_fn(|_| buffer()));
    let (mut columns, mut sums) = (buffer(), [(); 3].map(|()| vec![0.0; inner - 4]));
    let difference = |[from, to]: [u8; 2]| f32::from(i16::from(to) - i16::from(from));
    let sum = |[a, b, c, d, e]: [f32; 5]| a + b + c + d + e;
    for y in 1..height - 1 {
        combine(&mut across, [picture.row(y), &picture.row(y)[2..]], difference);
        combine(&mut down, [&picture.row(y - 1)[1..], &picture.row(y + 1)[1..]], difference);
        let factors = [[&across[..], &across], [&down, &down], [&across, &down]];
        for ((rows, factors), sums) in products.iter_mut().zip(factors).zip(&mut sums) {
            combine(&mut rows[y % 5], factors, |[a, b]| a * b);
            combine(&mut columns, rows.each_ref().map(Vec::as_slice), sum);
            combine(sums, std::array::from_fn(|tap| &columns[tap..]), sum);
        }
        if y >= 5 {
            let row = &mut strengths[(y - 2) * width + 3..][..inner - 4];
            let strength = |[xx, yy, xy]: [f32; 3]| (xx * yy - xy * xy) / (xx + yy + 1.0);
            combine(row, sums.each_ref().map(Vec::as_slice), strength);
        }
    }
    strengths
}

/// The side of the square that holds all that a description looks at, and the stride of its copy.
const SIDE: usize = 2 * RADIUS + 1;
const STRIDE: usize = 32;

/// For each angle and test, the two places in a patch that are compared.
static PATTERNS: LazyLock<Vec<[[u16; 2]; TESTS]>> = LazyLock::new(|| {
    let mut chance = ChaCha8Rng::seed_from_u64(0);
    let reach = RADIUS as f32;
    let mut tests = Vec::new();
    while tests.len() < TESTS / 2 {
        let [x, y, u, v] = [(); 4].map(|()| chance.random_range(-reach..reach));
        // Brightness rises along x by the choice of angle, so a test along it would say little.
        let is_telling = (4.0..14.0).contains(&(x - u).hypot(y - v)) && (x - u).abs() < 6.0;
        if x.hypot(y) < reach && u.hypot(v) < reach && is_telling {
            tests.push([[x, y], [u, v]]);
        }
    }
    tests.extend(tests.clone().into_iter().map(|test| test.map(|[x, y]| [x, -y])));
    let turned = |angle: usize| {
        let (sin, cos) = (angle as f32 * TAU / ANGLES as f32).sin_cos();
        let place = |[x, y]: [f32; 2]| {
            let [x, y] = [x * cos - y * sin, x * sin + y * cos].map(|v| v.round() + reach);
            y as u16 * STRIDE as u16 + x as u16
        };
        std::array::from_fn(|test| tests[test].map(place))
    };
    (0..ANGLES).map(turned).collect()
});

/// For each place in a patch, its x and then its y, fading towards the rim of the circle.
static MOMENTS: LazyLock<[[i16; STRIDE * STRIDE]; 2]> = LazyLock::new(|| {
    [0, 1].map(|axis| {
        std::array::from_fn(|at| {
            let place = [at % STRIDE, at / STRIDE].map(|v| v as f32 - RADIUS as f32);
            let fade = (1.0 - (place[0].hypot(place[1]) / (RADIUS as f32 + 1.0)).powi(2)).max(0.0);
            (16.0 * place[axis] * fade).round() as i16
        })
    })
});

/// The direction in which a corner's surroundings are brightest, and their tests along it.
fn describe(padded: &Grey, column: usize, row: usize) -> (f32, [u8; TESTS / 8]) {
    let mut patch = [0; STRIDE * STRIDE];
    for y in 0..SIDE {
        patch[y * STRIDE..][..SIDE].copy_from_slice(&padded.row(row + y)[column..][..SIDE]);
    }
    let [x, y] = MOMENTS.each_ref().map(|weights| {
        let terms = patch[..SIDE * STRIDE].iter().zip(weights);
        terms.map(|(&level, &weight)| i32::from(level) * i32::from(weight)).sum::<i32>() as f32
    });
    let angle = y.atan2(x);
    let tests = &PATTERNS[((angle / TAU + 1.0) * ANGLES as f32 + 0.5) as usize % ANGLES];
    let level = |place: u16| patch[usize::from(place) % (STRIDE * STRIDE)];
    let mut description = [0; TESTS / 8];
    for (byte, tests) in description.iter_mut().zip(tests.as_chunks::<8>().0) {
        *byte = tests.iter().fold(0, |byte, &[a, b]| byte << 1 | u8::from(level(a) < level(b)));
    }
    (angle, description)
}
