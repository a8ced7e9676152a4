//! How fully codes use their bits: each should be set half the time, and tell nothing of another.

use std::collections::HashSet;
use std::fmt;

use rayon::prelude::*;
use serde::Serialize;

use crate::domain::Code;

#[derive(Debug, Serialize)]
pub struct BitUse {
    /// 1 if every bit is set in half the codes, 0 if every bit is constant.
    pub balance: f64,
    /// The mean absolute correlation of two bits that both vary.
    pub correlation: f64,
    pub constant_bits: usize,
    pub distinct_codes: usize,
    /// The share of codes in which each bit is set.
    #[serde(skip)]
    pub shares: Vec<f64>,
}

impl BitUse {
    pub fn of(codes: &[&Code], bits: usize) -> Self {
        let share =
            |bit| codes.iter().filter(|code| code.bit(bit)).count() as f64 / codes.len() as f64;
        let shares: Vec<f64> = (0..bits).map(share).collect();
        let varying: Vec<_> =
            (0..bits).filter(|&bit| shares[bit] > 0.0 && shares[bit] < 1.0).collect();
        let products = sign_products(codes, bits);
        let (mut total, mut pairs) = (0.0, 0);
        for (index, &a) in varying.iter().enumerate() {
            for &b in &varying[..index] {
                let [mean_a, mean_b] = [a, b].map(|bit| 2.0 * shares[bit] - 1.0);
                let covariance = products[a][b] / codes.len() as f64 - mean_a * mean_b;
                total +=
                    covariance.abs() / ((1.0 - mean_a.powi(2)) * (1.0 - mean_b.powi(2))).sqrt();
                pairs += 1;
            }
        }
        Self {
            balance: shares.iter().map(|share| 2.0 * share.min(1.0 - share)).sum::<f64>()
                / bits as f64,
            correlation: total / f64::from(pairs.max(1)),
            constant_bits: bits - varying.len(),
            distinct_codes: codes.iter().collect::<HashSet<_>>().len(),
            shares,
        }
    }
}

impl fmt::Display for BitUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { balance, correlation, constant_bits, .. } = self;
        write!(f, "balance {balance:.2}, correlation {correlation:.2}, {constant_bits} constant")
    }
}

/// For each bit and each bit up to it, the sum over the codes of their product, read as ±1.
pub(super) fn sign_products(codes: &[&Code], bits: usize) -> Vec<Vec<f64>> {
    let column = |bit| Code::from_bits(codes.iter().map(|code| code.bit(bit)));
    let columns: Vec<Code> = (0..bits).into_par_iter().map(column).collect();
    let product = |a: &Code, b: &Code| codes.len() as f64 - 2.0 * f64::from(a.distance(b));
    let row = |a: usize| columns[..=a].iter().map(|b| product(&columns[a], b)).collect();
    (0..bits).into_par_iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bit_use_matches_a_worked_example() {
        // Two opposite bits, a third independent of them, and a constant one.
        let codes = ["1011", "1001", "0111", "0101", "1011", "1001", "0111", "0101"];
        let codes = codes.map(|text| Code::from_bits(text.bytes().map(|digit| digit == b'1')));
        let used = BitUse::of(&codes.each_ref(), 4);
        assert_eq!((used.balance, used.correlation), (0.75, 1.0 / 3.0));
        assert_eq!((used.constant_bits, used.distinct_codes), (1, 4));
    }
}
