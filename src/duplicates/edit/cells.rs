//! Lays one picture over another, and says cell by cell whether they show the same.
//!
//! Outlines are what look-alikes share: any two round things on one backdrop, or any two pictures
//! between black bars. So a cell's gradients are whitened before they are correlated, which gives the
//! faint detail across an edge's direction as much say as the edge, and a bare edge has no say.

use super::homography::{Homography, Point};
use crate::duplicates::grey::{Grey, combine};

const CELL: usize = 12;
/// Cells overlap, so that a small shared part still has enough of them.
const PITCH: usize = 8;

/// The mean square of the gradient, over two pixels, that compression and rounding leave.
const NOISE: f32 = 2.0;
/// The share of an edge's mean square that they leave across its direction.
const EDGE_NOISE: f32 = 0.03;

/// With less weight of cells than this, agreement may be chance.
const LEAST_WEIGHT: f32 = 6.0;
/// The score is the correlation that this share of the cells' weight lies below.
const SCORE_QUANTILE: f32 = 0.7;

/// How often the cells may correct the map. A cell has a say from this correlation and weight on.
const CORRECTIONS: usize = 2;
const LEAST_SAY: (f32, f32) = (0.4, 0.2);
/// No correction makes a match of a lower score.
const BEYOND_CORRECTION: f32 = 0.4;

/// Correlations, from -1 to 1.
#[derive(Clone, Copy, Default)]
pub struct Agreement {
    pub score: f32,
    pub median: f32,
}

struct Cell {
    centre: Point,
    correlation: f32,
    /// From 0, for a plain cell or a bare edge, to 1.
    weight: f32,
    /// From the centre to where the other picture shows the same, to first order.
    shift: Point,
}

/// The sums of the products of two gradients: xx, xy and yy.
#[derive(Clone, Copy, Default)]
struct Tensor([f32; 3]);

/// How well `ours` agrees with `theirs` under `map`, which is corrected while the score is short of
/// `enough`.
pub fn settle(ours: &Grey, theirs: &Grey, map: Homography, enough: f32) -> (Agreement, Homography) {
    let mut cells = compare(ours, theirs, &map);
    let mut best = (Agreement::of(&mut cells), map);
    for _ in 0..CORRECTIONS {
        if !(BEYOND_CORRECTION..enough).contains(&best.0.score) {
            break;
        }
        let has_say = |cell: &&Cell| cell.correlation > LEAST_SAY.0 && cell.weight > LEAST_SAY.1;
        let pair = |&Cell { centre: [x, y], shift: [across, down], .. }| {
            [[x, y], best.1.apply([x + across, y + down])]
        };
        let pairs: Vec<_> = cells.iter().filter(has_say).map(pair).collect();
        let Some(map) = Homography::fit(&pairs) else { break };
        cells = compare(ours, theirs, &map);
        match Agreement::of(&mut cells) {
            better if better.score > best.0.score => best = (better, map),
            _ => break,
        }
    }
    best
}

impl Agreement {
    fn of(cells: &mut [Cell]) -> Self {
        let total: f32 = cells.iter().map(|cell| cell.weight).sum();
        if total < LEAST_WEIGHT {
            return Self::default();
        }
        cells.sort_unstable_by(|a, b| a.correlation.total_cmp(&b.correlation));
        let quantile = |share: f32| {
            let mut left = share * total;
            let reached = cells.iter().find(|cell| {
                left -= cell.weight;
                left < 0.0
            });
            reached.map_or(0.0, |cell| cell.correlation)
        };
        Self { score: quantile(SCORE_QUANTILE), median: quantile(0.5) }
    }
}

/// The cells of `ours` that `map` takes into `theirs`.
fn compare(ours: &Grey, theirs: &Grey, map: &Homography) -> Vec<Cell> {
    let (width, height) = ours.size();
    let mut laid = Vec::with_capacity(width * height);
    for y in 0..height {
        laid.extend((0..width).map(|x| {
            let [u, v] = map.apply([x as f32 + 0.5, y as f32 + 0.5]);
            theirs.sample(u, v).unwrap_or(f32::NAN)
        }));
    }
    let ours: Vec<_> = ours.levels.iter().map(|&level| f32::from(level)).collect();
    let starts = |side: usize| {
        let room = side.checked_sub(CELL + 2);
        room.into_iter().flat_map(|room| (1 + room % PITCH / 2..=1 + room).step_by(PITCH))
    };
    let corners = starts(height).flat_map(|top| starts(width).map(move |left| (left, top)));
    corners.filter_map(|corner| cell(&ours, &laid, width, corner)).collect()
}

fn cell(ours: &[f32], theirs: &[f32], width: usize, (left, top): (usize, usize)) -> Option<Cell> {
    const COUNT: f32 = (CELL * CELL) as f32;
    let read = |levels: &[f32]| {
        let mut out = [[0.0; CELL * CELL]; 3];
        for y in 0..CELL {
            let row = |at: usize| &levels[at + (top + y - 1) * width + left - 1..][..CELL];
            let (above, before, middle) = (row(1), row(width), row(width + 1));
            let (after, below) = (row(width + 2), row(2 * width + 1));
            for x in 0..CELL {
                out[0][y * CELL + x] = middle[x];
                out[1][y * CELL + x] = after[x] - before[x];
                out[2][y * CELL + x] = below[x] - above[x];
            }
        }
        out
    };
    let mean = |a: &[f32; CELL * CELL], b: &[f32; CELL * CELL]| {
        let mut sums = [0.0; 8];
        for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
            (0..8).for_each(|lane| sums[lane] += a[lane] * b[lane]);
        }
        sums.iter().sum::<f32>() / COUNT
    };
    let [b, bx, by] = read(theirs);
    let of_theirs = Tensor([mean(&bx, &bx), mean(&bx, &by), mean(&by, &by)]);
    if of_theirs.trace().is_nan() {
        return None;
    }
    let [a, ax, ay] = read(ours);
    let of_ours = Tensor([mean(&ax, &ax), mean(&ax, &ay), mean(&ay, &ay)]);
    let shared = Tensor([mean(&ax, &bx), (mean(&ax, &by) + mean(&ay, &bx)) / 2.0, mean(&ay, &by)]);

    let both = Tensor(std::array::from_fn(|at| (of_ours.0[at] + of_theirs.0[at]) / 2.0));
    let floor = NOISE + EDGE_NOISE * both.trace();
    let whiten = both.inverse(floor);
    let correlation =
        whiten.dot(shared) / (whiten.dot(of_ours) * whiten.dot(of_theirs)).sqrt().max(1e-3);
    let detail =
        |tensor: Tensor| tensor.least() / (tensor.least() + NOISE + EDGE_NOISE * tensor.trace());
    let weight = (detail(of_ours) + detail(of_theirs)) / 2.0;

    let gain = ((of_ours.trace() + NOISE) / (of_theirs.trace() + NOISE)).sqrt();
    let mut residual = [0.0; CELL * CELL];
    combine(&mut residual, [&a, &b], |[a, b]| a - gain * b);
    let offset = mean(&residual, &[1.0; CELL * CELL]);
    residual.iter_mut().for_each(|value| *value -= offset);
    let ([xx, xy, yy], x, y) =
        (of_ours.inverse(floor).0, mean(&ax, &residual), mean(&ay, &residual));
    let shift = [2.0 * (xx * x + xy * y), 2.0 * (xy * x + yy * y)];
    Some(Cell { centre: [left, top].map(|v| (v + CELL / 2) as f32), correlation, weight, shift })
}

impl Tensor {
    fn trace(self) -> f32 {
        self.0[0] + self.0[2]
    }

    /// The smaller eigenvalue.
    fn least(self) -> f32 {
        let [xx, xy, yy] = self.0;
        ((xx + yy - ((xx - yy).powi(2) + 4.0 * xy * xy).sqrt()) / 2.0).max(0.0)
    }

    /// Once `floor` is added to both eigenvalues.
    fn inverse(self, floor: f32) -> Self {
        let [xx, xy, yy] = [self.0[0] + floor, self.0[1], self.0[2] + floor];
        Self([yy, -xy, xx].map(|value| value / (xx * yy - xy * xy)))
    }

    /// The trace of the product.
    fn dot(self, other: Self) -> f32 {
        self.0[0] * other.0[0] + 2.0 * self.0[1] * other.0[1] + self.0[2] * other.0[2]
    }
}
