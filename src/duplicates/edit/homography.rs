//! A projective map between two pictures, and its least-squares fit to pairs of places.

pub type Point = [f32; 2];

/// Places are fitted in units of this many pixels, which keeps the equations well conditioned.
const UNIT: f64 = 64.0;
/// The pull towards an affine map. It decides where the places are few, or lie close together.
const STIFFNESS: f64 = 0.5;

#[derive(Clone, Copy, Debug)]
pub struct Homography(pub [[f32; 3]; 3]);

impl Homography {
    pub fn scaling([across, down]: [f32; 2]) -> Self {
        Self([[across, 0.0, 0.0], [0.0, down, 0.0], [0.0, 0.0, 1.0]])
    }

    /// The turn, scaling and shift that takes both first places to their second ones.
    pub fn similarity([from, to]: [Point; 2], [other_from, other_to]: [Point; 2]) -> Self {
        let (x, y) = (other_from[0] - from[0], other_from[1] - from[1]);
        let (u, v) = (other_to[0] - to[0], other_to[1] - to[1]);
        let (a, b) = ((x * u + y * v) / (x * x + y * y), (x * v - y * u) / (x * x + y * y));
        let shift = [to[0] - a * from[0] + b * from[1], to[1] - b * from[0] - a * from[1]];
        Self([[a, -b, shift[0]], [b, a, shift[1]], [0.0, 0.0, 1.0]])
    }

    /// `None` if the pairs do not determine one.
    pub fn fit(pairs: &[[Point; 2]]) -> Option<Self> {
        if pairs.len() < 4 {
            return None;
        }
        let mean = |side: usize| {
            let sum = |axis: usize| pairs.iter().map(|pair| pair[side][axis]).sum::<f32>();
            [sum(0), sum(1)].map(|sum| sum / pairs.len() as f32)
        };
        let (from, to) = (mean(0), mean(1));
        let centred = |place: Point, centre: Point| {
            [0, 1].map(|axis| f64::from(place[axis] - centre[axis]) / UNIT)
        };
        let mut normal = [[0.0; 9]; 8];
        (normal[6][6], normal[7][7]) = (STIFFNESS, STIFFNESS);
        for pair in pairs {
            let ([x, y], [u, v]) = (centred(pair[0], from), centred(pair[1], to));
            for equation in [
                [x, y, 1.0, 0.0, 0.0, 0.0, -u * x, -u * y, u],
                [0.0, 0.0, 0.0, x, y, 1.0, -v * x, -v * y, v],
            ] {
                for (row, factor) in normal.iter_mut().zip(equation) {
                    row.iter_mut().zip(equation).for_each(|(sum, term)| *sum += factor * term);
                }
            }
        }
        let [a, b, c, d, e, f, g, h] = solve(normal)?.map(|value| value as f32);
        let unit = UNIT as f32;
        let frame = |[x, y]: Point| Self([[unit, 0.0, x], [0.0, unit, y], [0.0, 0.0, 1.0]]);
        Some(
            frame(from).inverse().then(&Self([[a, b, c], [d, e, f], [g, h, 1.0]])).then(&frame(to)),
        )
    }

    /// Not a number for a place beyond the horizon.
    #[inline]
    pub fn apply(&self, [x, y]: Point) -> Point {
        let [[a, b, c], [d, e, f], [g, h, i]] = self.0;
        let (u, v, w) = (a * x + b * y + c, d * x + e * y + f, g * x + h * y + i);
        let scale = if w > 0.0 { 1.0 / w } else { f32::NAN };
        [u * scale, v * scale]
    }

    pub fn then(&self, next: &Self) -> Self {
        let product = |row: [f32; 3], column| (0..3).map(|k| row[k] * self.0[k][column]).sum();
        Self(next.0.map(|row| [0, 1, 2].map(|column| product(row, column))))
    }

    pub fn inverse(&self) -> Self {
        let at = |row: usize, column: usize| self.0[row % 3][column % 3];
        let cofactor = |r: usize, c: usize| {
            at(r + 1, c + 1) * at(r + 2, c + 2) - at(r + 1, c + 2) * at(r + 2, c + 1)
        };
        let determinant: f32 = (0..3).map(|c| at(0, c) * cofactor(0, c)).sum();
        Self([0, 1, 2].map(|row| [0, 1, 2].map(|column| cofactor(column, row) / determinant)))
    }

    /// The greatest and the least factor by which lengths change at a place.
    pub fn stretch(&self, [x, y]: Point) -> [f32; 2] {
        let [origin, across, down] = [[x, y], [x + 1.0, y], [x, y + 1.0]].map(|p| self.apply(p));
        let [a, c, b, d] = [
            across[0] - origin[0],
            across[1] - origin[1],
            down[0] - origin[0],
            down[1] - origin[1],
        ];
        let (turning, flipping) = ((a + d).hypot(c - b) / 2.0, (a - d).hypot(c + b) / 2.0);
        [turning + flipping, (turning - flipping).abs()]
    }
}

/// Gauss-Jordan elimination. Normal equations need no pivoting.
fn solve(mut rows: [[f64; 9]; 8]) -> Option<[f64; 8]> {
    for at in 0..8 {
        if rows[at][at] < 1e-6 {
            return None;
        }
        let pivot = rows[at].map(|value| value / rows[at][at]);
        for row in &mut rows {
            let factor = row[at];
            row.iter_mut().zip(pivot).for_each(|(value, pivot)| *value -= factor * pivot);
        }
        rows[at] = pivot;
    }
    Some(rows.map(|row| row[8]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fit_recovers_a_map_and_its_inverse_undoes_it() {
        let map = Homography([[0.9, -0.4, 30.0], [0.3, 1.2, -8.0], [4e-4, -6e-4, 1.0]]);
        let places = (0..100).map(|at| [(at % 10 * 22) as f32, (at / 10 * 17) as f32]);
        let pairs: Vec<_> = places.map(|place| [place, map.apply(place)]).collect();
        let fitted = Homography::fit(&pairs).unwrap();
        for &[from, to] in &pairs {
            let (there, back) = (fitted.apply(from), fitted.inverse().apply(to));
            assert!((there[0] - to[0]).hypot(there[1] - to[1]) < 0.2, "{there:?} for {to:?}");
            assert!((back[0] - from[0]).hypot(back[1] - from[1]) < 0.2, "{back:?} for {from:?}");
        }
        assert!(Homography::fit(&pairs[..10]).is_none(), "these lie on one line");
    }
}
