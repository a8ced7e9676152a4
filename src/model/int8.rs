//! Dense layers in 8-bit integers.

use super::onnx::tensor_proto::DataType;
use super::{Graph, Tensor, Value};

/// Without VNNI, x86 adds pairs of products in 16 bits, which saturate. Two products of an
/// activation (up to 255) and a weight of at most this size always fit.
const MAX_WEIGHT: f32 = 63.0;

impl Graph {
    /// [`Self::linear`], with each output's weights rounded now and the input rounded as it comes.
    /// One scale serves the whole input, so this also limits the graph to one picture at a time.
    pub(super) fn int8_linear(
        &mut self,
        input: &Value,
        weight: &Tensor,
        bias: Option<&[f32]>,
    ) -> Value {
        self.isolate_pictures();
        let (levels, scales) = quantise(weight);
        let shape = [weight.row_len(), scales.len()];
        let levels = self.constant(DataType::Int8, &shape, bytemuck::cast_slice(&levels).into());
        let bias = bias.map_or(Value::absent(), |bias| self.vector(bias));
        let inputs = [input, &levels, &self.vector(&scales), &Value::absent(), &bias];
        self.op("com.microsoft.DynamicQuantizeMatMul", &inputs)
    }
}

/// The levels as `[inputs, outputs]`, and what one level is worth for each output.
fn quantise(weight: &Tensor) -> (Vec<i8>, Vec<f32>) {
    let largest = |row: &[f32]| row.iter().fold(f32::EPSILON, |most, value| most.max(value.abs()));
    let scales: Vec<f32> = weight.rows().map(|row| largest(row) / MAX_WEIGHT).collect();
    let values = weight.transposed().values.into_iter().zip(scales.iter().cycle());
    (values.map(|(value, scale)| (value / scale).round() as i8).collect(), scales)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pair_of_products_can_overflow_sixteen_bits() {
        let (levels, _) = quantise(&Tensor::new([3, 2], vec![4.0, -1.0, 0.0, 0.0, -0.01, -0.01]));
        assert_eq!(levels, [63, 0, -63, -16, 0, -63]);
        assert!(levels.iter().all(|&level| i16::try_from(2 * 255 * i32::from(level)).is_ok()));
    }
}
