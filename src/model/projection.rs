//! Seeded orthogonal projections.
//!
//! Stored codes depend on every bit of these matrices, so this file owns its generator and uses
//! only the arithmetic that IEEE 754 fixes exactly: no logarithm, no cosine, no reordered sum.

use super::Tensor;

/// A `[bits, inputs]` matrix of random unit rows, orthogonal within each run of `inputs` rows.
pub fn projection(inputs: usize, bits: usize, seed: u64) -> Tensor {
    let mut random = SplitMix64(seed);
    let mut rows: Vec<Vec<f64>> = Vec::with_capacity(bits);
    for index in 0..bits {
        let mut row: Vec<f64> = (0..inputs).map(|_| random.bell()).collect();
        for earlier in &rows[index - index % inputs..] {
            let overlap = dot(&row, earlier);
            row.iter_mut().zip(earlier).for_each(|(value, other)| *value -= overlap * other);
        }
        let length = dot(&row, &row).sqrt();
        rows.push(row.iter().map(|value| value / length).collect());
    }
    Tensor::new([bits, inputs], rows.iter().flatten().map(|&value| value as f32).collect())
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + a * b)
}

struct SplitMix64(u64);

impl SplitMix64 {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// Close to normal, and never zero: the centred sum of twelve uniform integers.
    fn bell(&mut self) -> f64 {
        (0..12).map(|_| i64::from((self.next() >> 32) as i32)).sum::<i64>() as f64 + 0.5
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn the_projection_of_the_built_in_models_never_changes() {
        let values = projection(384, 256, 0).values;
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        assert_eq!(
            hex::encode(Sha256::digest(bytes)),
            "9d4137206f3af679202a70d6523a8d2befb83301c63eba92d88dec3b76d9f982"
        );
    }

    #[test]
    fn rows_are_orthonormal_within_each_block() {
        let matrix = projection(8, 20, 7);
        for (i, a) in matrix.rows().enumerate() {
            for (j, b) in matrix.rows().enumerate().filter(|(j, _)| j / 8 == i / 8) {
                let dot: f32 = a.iter().zip(b).map(|(a, b)| a * b).sum();
                assert!((dot - f32::from(i == j)).abs() < 1e-6, "rows {i} and {j}: {dot}");
            }
        }
    }
}
