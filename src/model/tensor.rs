//! Dense arrays of floats.

use std::slice::ChunksExact;

/// Floats in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Tensor {
    pub fn new(shape: impl Into<Vec<usize>>, values: Vec<f32>) -> Self {
        let shape = shape.into();
        assert_eq!(shape.iter().product::<usize>(), values.len(), "a tensor of shape {shape:?}");
        Self { shape, values }
    }

    /// The number of values in one slice along the first axis.
    pub fn row_len(&self) -> usize {
        self.shape.iter().skip(1).product()
    }

    /// The slices along the first axis.
    pub fn rows(&self) -> ChunksExact<'_, f32> {
        self.values.chunks_exact(self.row_len().max(1))
    }

    /// The matrix whose columns are [`Self::rows`].
    pub fn transposed(&self) -> Self {
        let columns = self.row_len();
        let column = |index| self.values.iter().skip(index).step_by(columns).copied();
        Self::new([columns, self.shape[0]], (0..columns).flat_map(column).collect())
    }
}
