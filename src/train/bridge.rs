//! Arrays into burn and out again. Weights live outside it, where they are saved, averaged and
//! exported; burn computes outputs and gradients.

use burn_tensor::{Device, Int, Tensor, TensorData};

use crate::model::Tensor as Array;

pub type Matrix = Tensor<2>;
/// One number that carries a gradient.
pub type Loss = Tensor<1>;

fn device() -> Device {
    Device::flex()
}

pub fn tensor<const RANK: usize>(array: Array) -> Tensor<RANK> {
    Tensor::from_data(TensorData::new(array.values, array.shape), &device())
}

pub fn matrix(rows: usize, columns: usize, value: impl Fn(usize, usize) -> f32) -> Matrix {
    let places = (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column)));
    tensor(Array::new([rows, columns], places.map(|(row, column)| value(row, column)).collect()))
}

pub fn indexes(places: &[usize]) -> Tensor<1, Int> {
    let places: Vec<_> = places.iter().map(|&place| place as i64).collect();
    let shape = [places.len()];
    Tensor::from_data(TensorData::new(places, shape), &device())
}

pub fn array<const RANK: usize>(tensor: Tensor<RANK>) -> Array {
    Array::new(tensor.dims(), tensor.try_into_vec_as().expect("a tensor of floats can be read"))
}
