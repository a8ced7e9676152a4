//! Projections that need no gradient: principal components and iterative quantisation (Gong and
//! Lazebnik, 2011). Both are done with matrix products alone.

use super::bridge::{Matrix, array, indexes, tensor};
use crate::model::projection;

const POWER_ROUNDS: usize = 12;
/// Directions tracked beyond those wanted, which speeds up the last of the wanted ones.
const SPARE_DIRECTIONS: usize = 16;
/// A direction with less than this share of the largest variance is rounding noise.
const NEGLIGIBLE: f32 = 1e-5;
const ITQ_ROUNDS: usize = 50;
const MAX_POLAR_ROUNDS: usize = 40;

/// The directions in which centred `samples` vary most, as unit rows. There are fewer than `count`
/// if the samples span fewer, and always at least one.
pub fn principal_components(samples: &Matrix, count: usize, seed: u64) -> Matrix {
    let [rows, features] = samples.dims();
    let tracked = (count + SPARE_DIRECTIONS).min(rows).min(features);
    let mut basis: Matrix = tensor(projection(features, tracked, seed));
    for _ in 0..POWER_ROUNDS {
        let stretched = basis.matmul(samples.clone().transpose()).matmul(samples.clone());
        let longest: f32 = lengths(stretched.clone()).max().into_scalar();
        basis = orthonormal(stretched, longest * NEGLIGIBLE);
    }
    let kept = array(lengths(basis.clone())).values;
    let kept: Vec<_> =
        (0..tracked).filter(|&row| row == 0 || kept[row] > 0.5).take(count).collect();
    basis.select(0, indexes(&kept))
}

/// The rotation `[bits, components]` that brings `projected` samples closest to the corners of a cube.
pub fn quantising_rotation(projected: &Matrix, bits: usize, seed: u64) -> Matrix {
    let start: Matrix = tensor(projection(projected.dims()[1], bits, seed));
    (0..ITQ_ROUNDS).fold(start, |rotation, _| {
        let corners = rotation.matmul(projected.clone().transpose()).sign();
        nearest_orthogonal(corners.matmul(projected.clone()))
    })
}

/// The length of each row, as a column.
pub fn lengths(rows: Matrix) -> Matrix {
    (rows.square().sum_dim(1) + 1e-12).sqrt()
}

/// Gram-Schmidt, by halves. A row of which no more than `floor` is left becomes zero.
fn orthonormal(rows: Matrix, floor: f32) -> Matrix {
    let count = rows.dims()[0];
    if count == 1 {
        let length: f32 = lengths(rows.clone()).into_scalar();
        return rows * if length > floor { length.recip() } else { 0.0 };
    }
    let upper = orthonormal(rows.clone().narrow(0, 0, count / 2), floor);
    let clear =
        |rows: Matrix| rows.clone() - rows.matmul(upper.clone().transpose()).matmul(upper.clone());
    // The second clearing removes what rounding left of the first.
    let lower = clear(clear(rows.narrow(0, count / 2, count - count / 2)));
    Matrix::cat(vec![upper, orthonormal(lower, floor)], 0)
}

/// The `U Vᵀ` of a tall matrix's singular value decomposition, by the Newton-Schulz iteration.
fn nearest_orthogonal(matrix: Matrix) -> Matrix {
    let size: f32 = matrix.clone().square().sum().sqrt().into_scalar();
    let mut matrix = matrix / size.max(f32::MIN_POSITIVE);
    for _ in 0..MAX_POLAR_ROUNDS {
        let cubed = matrix.clone().matmul(matrix.clone().transpose().matmul(matrix.clone()));
        let change = (matrix.clone() - cubed) * 0.5;
        matrix = matrix + change.clone();
        if change.abs().max().into_scalar::<f32>() < 1e-6 {
            break;
        }
    }
    matrix
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::train::bridge::matrix;

    fn assert_magnitudes(found: Matrix, expected: &[f32]) {
        let found = array(found.abs()).values;
        assert_eq!(found.len(), expected.len());
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3), "{found:?}");
    }

    #[test]
    fn components_come_strongest_first_and_no_more_than_the_samples_span() {
        let samples = [[0.0, 0.0, 1.0], [0.0, 0.0, -1.0], [3.0, 4.0, 0.0], [-3.0, -4.0, 0.0]];
        let components = principal_components(&matrix(4, 3, |i, j| samples[i][j]), 3, 0);
        assert_magnitudes(components, &[0.6, 0.8, 0.0, 0.0, 0.0, 1.0]);
    }

    #[test]
    fn a_tilted_square_is_turned_onto_the_corners() {
        let corners = [[1.4, 0.2], [-0.2, 1.4], [-1.4, -0.2], [0.2, -1.4]];
        let samples = matrix(4, 2, |i, j| corners[i][j]);
        let rotation = quantising_rotation(&samples, 2, 0);
        assert_magnitudes(samples.matmul(rotation.transpose()), &[1.0; 8]);
    }
}
