//! Recognition: a linear classifier on the bits, read as ±1.
//!
//! It is ridge regression, one class against the rest, with a penalty equal to the number of bits.
//! That has one exact solution, so the score depends on the codes and on no optimiser's settings.

use rayon::prelude::*;

use super::Entry;
use super::bits::sign_products;
use crate::domain::Code;

/// The share of `asked` whose best-scoring class is one of their labels.
pub fn accuracy(known: &[&Entry], asked: &[&Entry], bits: usize, classes: usize) -> f64 {
    // A last bit that is always set stands for the intercept.
    let extend =
        |entry: &&Entry| Code::from_bits((0..bits + 1).map(|i| i == bits || entry.code.bit(i)));
    let sign = |code: &Code, bit| if code.bit(bit) { 1.0 } else { -1.0 };
    let codes: Vec<_> = known.iter().map(extend).collect();

    let mut gram = sign_products(&Vec::from_iter(&codes), bits + 1);
    gram.iter_mut().enumerate().for_each(|(bit, row)| row[bit] += bits as f64);
    let factor = cholesky(gram);
    let mut weights = vec![vec![0.0; bits + 1]; classes];
    for (entry, code) in known.iter().zip(&codes) {
        for &class in &entry.labels.0 {
            weights[class].iter_mut().enumerate().for_each(|(bit, sum)| *sum += sign(code, bit));
        }
    }
    weights.par_iter_mut().for_each(|weights| solve(&factor, weights));

    let is_right = |entry: &&&Entry| {
        let code = extend(entry);
        let signs: Vec<_> = (0..=bits).map(|bit| sign(&code, bit)).collect();
        let scores = weights.iter().map(|weights| dot(weights, &signs)).enumerate();
        let best = scores.max_by(|a, b| a.1.total_cmp(&b.1));
        best.is_some_and(|(class, _)| entry.labels.0.contains(&class))
    };
    asked.par_iter().filter(is_right).count() as f64 / asked.len() as f64
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// From the lower triangle of a positive definite matrix to the `L` for which it is `L Lᵀ`.
fn cholesky(mut rows: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    for index in 0..rows.len() {
        let (done, rest) = rows.split_at_mut(index);
        let (left, diagonal) = rest[0].split_at_mut(index);
        substitute(done, left);
        diagonal[0] = (diagonal[0] - dot(left, left)).sqrt();
    }
    rows
}

/// Replaces `values` by the `x` for which `L x` equals them.
fn substitute(factor: &[Vec<f64>], values: &mut [f64]) {
    for (index, row) in factor.iter().enumerate() {
        values[index] = (values[index] - dot(row, &values[..index])) / row[index];
    }
}

/// Replaces `values` by the `x` for which `L Lᵀ x` equals them.
fn solve(factor: &[Vec<f64>], values: &mut [f64]) {
    substitute(factor, values);
    for (index, row) in factor.iter().enumerate().rev() {
        values[index] /= row[index];
        let known = values[index];
        values[..index].iter_mut().zip(row).for_each(|(value, weight)| *value -= weight * known);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eval::retrieval::tests::entry;

    #[test]
    fn a_system_is_solved_exactly() {
        let factor = cholesky(vec![vec![4.0], vec![2.0, 10.0], vec![2.0, 7.0, 6.0]]);
        let mut values = [6.0, 3.0, 6.0];
        solve(&factor, &mut values);
        assert_eq!(values, [1.0, -2.0, 3.0]);
    }

    #[test]
    fn the_classifier_finds_the_one_bit_that_tells_the_classes_apart() {
        let sample = |n: u8| {
            let outputs = [1, 2, 4].map(|bit| f32::from(n & bit));
            entry(&outputs, &[usize::from(n & 2 != 0)], n)
        };
        let known: Vec<_> = (0..8).map(sample).collect();
        let mislabelled = entry(&[0.0; 3], &[1], 9);
        let asked = [&known[0], &known[2], &known[7], &mislabelled];
        assert_eq!(accuracy(&Vec::from_iter(&known), &asked, 3, 2), 0.75);
    }
}
