//! The terms of the three methods' losses. Throughout, `h` is a batch of real outputs, one row a
//! picture and one column for each of the `q` bits.

use burn_tensor::activation::{log_softmax, relu};

use super::bridge::{Loss, Matrix, matrix};
use super::linear::lengths;
use crate::dataset::Labels;

/// Which pairs of a batch are similar and which dissimilar, as square matrices of ones and zeros.
pub struct Verdicts {
    similar: Matrix,
    dissimilar: Matrix,
}

impl Verdicts {
    /// `verdict` is `None` for a pair of which nothing is known. No row is paired with itself.
    pub fn new(rows: usize, verdict: impl Fn(usize, usize) -> Option<bool>) -> Self {
        let mask =
            |kind| matrix(rows, rows, |a, b| f32::from(a != b && verdict(a, b) == Some(kind)));
        Self { similar: mask(true), dissimilar: mask(false) }
    }

    pub fn of(labels: &[&Labels]) -> Self {
        Self::new(labels.len(), |a, b| Some(labels[a].similar(labels[b])))
    }
}

/// The mean over known pairs, with `d = ‖hᵢ − hⱼ‖²`, of `d / 2` if they are similar and
/// `max(2q − d, 0) / 2` if not.
pub fn contrastive(h: Matrix, verdicts: Verdicts) -> Loss {
    let Verdicts { similar, dissimilar } = verdicts;
    let margin = 2.0 * h.dims()[1] as f32;
    let pairs = (similar.clone() + dissimilar.clone()).sum().clamp_min(1.0);
    let d = squared_distances(h);
    (d.clone() * similar + relu(d.neg() + margin) * dissimilar).sum() / (pairs * 2.0)
}

/// The mean of `‖|h| − 1‖₁`, which equals `‖sign h − h‖₁`.
pub fn quantisation(h: Matrix) -> Loss {
    (h.abs() - 1.0).abs().sum_dim(1).mean()
}

/// `‖mean of h‖² / q`: zero if every output is centred, which lets a bit carry the most.
pub fn entropy(h: Matrix) -> Loss {
    h.mean_dim(0).square().mean()
}

/// Softmax cross-entropy. A picture with several labels shares its target evenly among them.
pub fn classification(scores: Matrix, labels: &[&Labels]) -> Loss {
    let [rows, classes] = scores.dims();
    let target = matrix(rows, classes, |row, class| {
        f32::from(labels[row].0.contains(&class)) / labels[row].0.len() as f32
    });
    (log_softmax(scores, 1) * target).sum_dim(1).mean().neg()
}

/// `−‖â − b̂‖²` for every two rows, scaled to unit length.
pub fn similarities(h: Matrix) -> Matrix {
    squared_distances(h.clone() / lengths(h)).neg()
}

/// The mean over all pairs of the squared difference between two networks' [`similarities`].
pub fn consistency(student: Matrix, teacher: Matrix) -> Loss {
    (similarities(student) - similarities(teacher)).square().mean()
}

/// The mean of `‖(bit − ½) − h‖²`.
pub fn half_quantisation(h: Matrix) -> Loss {
    (h.abs() - 0.5).square().sum_dim(1).mean()
}

/// `Σ (mean of a bit − ½)²`, for soft bits given as −1 to 1.
pub fn balance(signs: Matrix) -> Loss {
    (signs.mean_dim(0) * 0.5).square().sum()
}

/// The sum over pairs of different bits of their squared mean product, divided by `q`.
pub fn correlation(signs: Matrix) -> Loss {
    let [rows, bits] = signs.dims();
    let products = signs.clone().transpose().matmul(signs) / rows as f32;
    (products.square() * matrix(bits, bits, |a, b| f32::from(a != b))).sum() / bits as f32
}

/// The mean of `exp(−θ² / 2) ‖h(rotated) − h‖²`, where each row's `θ` is in steps of five degrees.
pub fn rotation(h: Matrix, rotated: Matrix, steps: &[i8]) -> Loss {
    let weights = matrix(steps.len(), 1, |row, _| (-f32::from(steps[row]).powi(2) / 2.0).exp());
    ((rotated - h).square().sum_dim(1) * weights).mean()
}

fn squared_distances(h: Matrix) -> Matrix {
    let squares = h.clone().square().sum_dim(1);
    squares.clone() + squares.transpose() - h.clone().matmul(h.transpose()) * 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows<const Q: usize>(rows: &[[f32; Q]]) -> Matrix {
        matrix(rows.len(), Q, |row, column| rows[row][column])
    }

    fn batch() -> Matrix {
        rows(&[[1.0, 1.0], [1.0, 0.5], [-2.0, 0.5]])
    }

    #[track_caller]
    fn assert_is(loss: Loss, expected: f32) {
        let found: f32 = loss.into_scalar();
        assert!((found - expected).abs() < 1e-5, "{found} is not {expected}");
    }

    #[test]
    fn contrastive_pulls_similar_pairs_and_pushes_others_up_to_the_margin() {
        // The squared distances are 0.25, 9.25 and 9, and the margin is 4.
        let labelled =
            |labels: [&[usize]; 3]| Verdicts::of(&labels.map(|l| Labels(l.into())).each_ref());
        assert_is(contrastive(batch(), labelled([&[0], &[0], &[1]])), 0.125 / 3.0);
        assert_is(contrastive(batch(), labelled([&[0], &[1, 2], &[2]])), (1.875 + 4.5) / 3.0);
        let one_pair = Verdicts::new(3, |a, b| (a + b == 1).then_some(false));
        assert_is(contrastive(batch(), one_pair), 1.875);
    }

    #[test]
    fn quantisation_measures_the_way_to_the_nearest_corner() {
        assert_is(quantisation(batch()), (0.0 + 0.5 + 1.5) / 3.0);
        assert_is(half_quantisation(batch()), (0.5 + 0.25 + 2.25) / 3.0);
    }

    #[test]
    fn entropy_and_balance_measure_how_far_the_means_are_from_the_middle() {
        assert_is(entropy(batch()), (0.0 + 4.0 / 9.0) / 2.0);
        assert_is(balance(batch().sign()), (2.0 / 3.0 - 0.5f32).powi(2) + 0.25);
    }

    #[test]
    fn classification_shares_the_target_among_a_pictures_labels() {
        let scores = rows(&[[2f32.ln(), 0.0, 0.0]; 2]);
        let loss = classification(scores, &[&Labels(vec![0]), &Labels(vec![0, 2])]);
        assert_is(loss, (2f32.ln() + (2f32.ln() + 4f32.ln()) / 2.0) / 2.0);
    }

    #[test]
    fn consistency_compares_angles_and_ignores_lengths() {
        let (square, opposite) =
            (rows(&[[3.0, 0.0], [0.0, 2.0]]), rows(&[[1.0, 1.0], [-5.0, -5.0]]));
        // Two of the four ordered pairs have similarities of -2 and -4.
        assert_is(consistency(square, opposite), 2.0 * 4.0 / 4.0);
    }

    #[test]
    fn correlation_counts_only_bits_that_repeat_each_other() {
        let signs = rows(&[[1.0, -1.0, 1.0], [-1.0, 1.0, 1.0]]);
        assert_is(correlation(signs), 2.0 / 3.0);
    }

    #[test]
    fn rotation_counts_small_angles_for_more() {
        let loss = rotation(rows(&[[0.0, 0.0]; 2]), rows(&[[1.0, 2.0], [3.0, 0.0]]), &[1, -2]);
        assert_is(loss, (5.0 * (-0.5f32).exp() + 9.0 * (-2f32).exp()) / 2.0);
    }
}
