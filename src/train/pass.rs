//! One pass through some weights in burn: the interpreter of [`Layer`]s and of [`Pooling`].

use std::collections::BTreeMap;

use burn_tensor::Tensor;
use burn_tensor::activation::relu;
use burn_tensor::module::{avg_pool2d, batch_norm, batch_norm_train, conv2d, max_pool2d};
use burn_tensor::ops::{AvgPoolOptions, ConvOptions, MaxPoolOptions};
use itertools::iproduct;
use rand::Rng;

use super::bridge::{Loss, Matrix, array, indexes, tensor};
use super::random::{Random, weights};
use crate::model::convnet::{Layer, Parameters, Window};
use crate::model::{Pooling, Tensor as Array};

/// The most floats into which a convolution's input is unfolded.
const MAX_UNFOLDED: usize = 8_000_000;

pub struct Pass<'a> {
    parameters: &'a Parameters,
    /// Present while learning.
    tape: Option<Tape>,
}

struct Tape {
    random: Random,
    batch_statistics: bool,
    /// The flattened weights that have been used, and so will have gradients.
    leaves: BTreeMap<String, Tensor<1>>,
    statistics: Parameters,
}

/// What one batch has to teach.
pub struct Lesson {
    pub gradients: Parameters,
    /// The means and variances that it showed, named as the running ones.
    pub statistics: Parameters,
}

impl<'a> Pass<'a> {
    /// Computes what the exported model would.
    pub fn inferring(parameters: &'a Parameters) -> Self {
        Self { parameters, tape: None }
    }

    /// With `batch_statistics`, a normalisation uses those of the batch and not the running ones.
    pub fn learning(parameters: &'a Parameters, batch_statistics: bool, random: Random) -> Self {
        let (leaves, statistics) = Default::default();
        Self { parameters, tape: Some(Tape { random, batch_statistics, leaves, statistics }) }
    }

    pub fn finish(self, loss: Loss) -> Lesson {
        let Tape { leaves, statistics, .. } = self.tape.expect("only a learning pass has a loss");
        let mut found = loss.backward();
        let gradient =
            |(name, leaf): (_, Tensor<1>)| Some((name, array(leaf.grad_remove(&mut found)?)));
        Lesson { gradients: leaves.into_iter().filter_map(gradient).collect(), statistics }
    }

    pub fn has(&self, name: &str) -> bool {
        self.parameters.contains_key(name)
    }

    /// A tensor that no gradient changes.
    pub fn fixed<const RANK: usize>(&self, name: &str) -> Tensor<RANK> {
        tensor(self.parameters[name].clone())
    }

    fn learned<const RANK: usize>(&mut self, name: &str) -> Tensor<RANK> {
        let Some(tape) = &mut self.tape else { return self.fixed(name) };
        let Array { shape, values } = &self.parameters[name];
        let leaf = tape.leaves.entry(name.into()).or_insert_with(|| {
            tensor::<1>(Array::new([values.len()], values.clone())).autodiff().require_grad()
        });
        leaf.clone().reshape(std::array::from_fn::<_, RANK, _>(|axis| shape[axis]))
    }

    pub fn dense(&mut self, name: &str, x: Matrix) -> Matrix {
        let bias = self.learned::<1>(&format!("{name}.bias")).unsqueeze();
        // This way round, the large gradient comes out in the order in which the weights lie.
        self.learned::<2>(&format!("{name}.weight")).matmul(x.transpose()).transpose() + bias
    }

    /// While learning, zeroes this share of the values and scales up the rest.
    pub fn dropout(&mut self, x: Matrix, share: f32) -> Matrix {
        let Some(tape) = self.tape.as_mut().filter(|_| share > 0.0) else { return x };
        let mut draws = vec![0; x.dims().iter().product()];
        tape.random.fill_bytes(&mut draws);
        let (threshold, gain) = ((share * 256.0) as u8, 1.0 / (1.0 - share));
        let mask = draws.iter().map(|&draw| f32::from(draw >= threshold) * gain).collect();
        let mask = tensor(Array::new(x.dims(), mask));
        x * mask
    }

    /// While learning, adds uniform noise of this deviation.
    pub fn jitter(&mut self, x: Matrix, deviation: f32) -> Matrix {
        let Some(tape) = self.tape.as_mut().filter(|_| deviation > 0.0) else { return x };
        let shape = x.dims();
        x + tensor(weights(&shape, deviation * (shape[1] as f32).sqrt(), &mut tape.random))
    }

    /// Normalises each channel, then multiplies it by `scale` and adds `shift`.
    pub fn norm<const RANK: usize>(
        &mut self,
        name: &str,
        x: Tensor<RANK>,
        [scale, shift]: [Tensor<1>; 2],
    ) -> Tensor<RANK> {
        let [mean, variance] = ["mean", "var"].map(|part| format!("{name}.running_{part}"));
        let Some(tape) = self.tape.as_mut().filter(|tape| tape.batch_statistics) else {
            return batch_norm(
                x,
                scale,
                shift,
                self.fixed(&mean),
                self.fixed(&variance),
                Layer::EPSILON,
            );
        };
        let batch = batch_norm_train(x, scale, shift, Layer::EPSILON);
        tape.statistics.extend([(mean, array(batch.mean)), (variance, array(batch.variance))]);
        batch.output
    }

    pub fn layers(&mut self, layers: &[Layer], x: Tensor<4>) -> Tensor<4> {
        layers.iter().fold(x, |x, layer| match layer {
            Layer::Conv { name, window, bias, .. } => {
                let bias = bias.then(|| self.learned(&format!("{name}.bias")));
                convolve(x, self.learned(&format!("{name}.weight")), bias, *window)
            }
            Layer::Norm { name, .. } => {
                let affine = ["weight", "bias"].map(|part| self.learned(&format!("{name}.{part}")));
                self.norm(name, x, affine)
            }
            Layer::Relu => relu(x),
            Layer::MaxPool(Window { side, stride, padding }) => {
                let options = MaxPoolOptions::new([*side; 2]).with_stride([*stride; 2]);
                max_pool2d(x, options.with_padding([*padding; 2]))
            }
            Layer::AveragePool(Window { side, stride, padding }) => {
                let options = AvgPoolOptions::new([*side; 2]).with_stride([*stride; 2]);
                avg_pool2d(x, options.with_padding([*padding; 2]))
            }
            Layer::Residual { main, shortcut } => {
                self.layers(main, x.clone()) + self.layers(shortcut, x)
            }
        })
    }
}

/// burn multiplies one picture at a time, which on a small grid is mostly reading the kernels. So
/// where they fit, the windows of the whole batch are laid side by side and multiplied at once.
fn convolve(
    x: Tensor<4>,
    kernels: Tensor<4>,
    bias: Option<Tensor<1>>,
    window: Window,
) -> Tensor<4> {
    let Window { side, stride, padding } = window;
    let ([batch, channels, height, width], outputs) = (x.dims(), kernels.dims()[0]);
    let [rows, columns] = [height, width].map(|length| window.positions(length));
    let (cells, depth, windows) =
        (batch * height * width, channels * side * side, batch * rows * columns);
    if depth * windows > MAX_UNFOLDED {
        return conv2d(x, kernels, bias, ConvOptions::new([stride; 2], [padding; 2], [1; 2], 1));
    }
    // Padding reads one more cell, of zeros.
    let zeros = tensor(Array::new([channels, 1], vec![0.0; channels]));
    let planes = Matrix::cat(vec![x.swap_dims(0, 1).reshape([channels, cells]), zeros], 1);
    let mut places = Vec::with_capacity(side * side * windows);
    for (down, right, picture, row) in iproduct!(0..side, 0..side, 0..batch, 0..rows) {
        let y = (row * stride + down).wrapping_sub(padding);
        places.extend((0..columns).map(|column| {
            let x = (column * stride + right).wrapping_sub(padding);
            if y < height && x < width { (picture * height + y) * width + x } else { cells }
        }));
    }
    let unfolded = planes.select(1, indexes(&places)).reshape([depth, windows]);
    let mut product = kernels.reshape([outputs, depth]).matmul(unfolded);
    if let Some(bias) = bias {
        product = product + bias.reshape([outputs, 1]);
    }
    product.reshape([outputs, batch, rows, columns]).swap_dims(0, 1)
}

/// From `[batch, channels, height, width]` to `[batch, blocks * channels]`; the mean if `None`.
pub fn pool(grid: Tensor<4>, pooling: Option<Pooling>) -> Matrix {
    let [batch, channels, height, width] = grid.dims();
    let cells = grid.reshape([batch * channels, height * width]);
    let Some(pooling) = pooling else { return cells.mean_dim(1).reshape([batch, channels]) };
    let blocks = pooling.levels([height, width]).map(|level| {
        let regions = level.regions.len();
        let gathered = cells.clone().select(1, indexes(&level.regions.concat()));
        let maxima =
            gathered.reshape([batch * channels * regions, level.regions[0].len()]).max_dim(1);
        let mixed =
            maxima.reshape([batch * channels, regions]).matmul(tensor(level.weights.transposed()));
        mixed.reshape([batch, channels, level.weights.shape[0]])
    });
    Tensor::cat(blocks.into(), 2).swap_dims(1, 2).reshape([batch, pooling.blocks() * channels])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::train::random::{Purpose, generator};

    #[test]
    fn the_unfolded_convolution_has_the_outputs_and_gradients_of_burns_own() {
        let mut random = generator(0, Purpose::Start, 0);
        let [x, kernels] =
            [[2, 3, 7, 6], [4, 3, 3, 3]].map(|shape| weights(&shape, 3.0, &mut random));
        let measure = |convolve: &dyn Fn(Tensor<4>, Tensor<4>) -> Tensor<4>| {
            let leaves =
                [&x, &kernels].map(|array| tensor::<4>(array.clone()).autodiff().require_grad());
            let output = convolve(leaves[0].clone(), leaves[1].clone());
            let gradients = output.clone().square().sum().backward();
            let [by_x, by_kernels] = leaves.map(|leaf| leaf.grad(&gradients).unwrap());
            [output, by_x, by_kernels].map(|values| array(values).values).concat()
        };
        let unfolded = measure(&|x, kernels| convolve(x, kernels, None, Window::centred(3, 2)));
        let direct = measure(&|x, kernels| {
            conv2d(x, kernels, None, ConvOptions::new([2; 2], [1; 2], [1; 2], 1))
        });
        crate::train::tests::assert_close(&unfolded, &direct);
    }
}
