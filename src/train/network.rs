//! The part of a model that is trained: any backbone layers that are not frozen, and the head.
//!
//! The head gives each block of features a mean square of one and normalises the result. Then come
//! whichever of these it has weights for: a fixed projection, a hidden layer, and the hash layer.

use burn_tensor::activation::relu;
use rand::seq::IndexedRandom;

use super::backbone::Body;
use super::bridge::{Matrix, array, tensor};
use super::inputs::{Inputs, Shot};
use super::pass::{Pass, pool};
use super::random::{self, Random};
use crate::dataset::View;
use crate::domain::Result;
use crate::model::convnet::{Layer, Parameters};
use crate::model::{Graph, Tensor as Array, Value};

pub const HEAD: &str = "head";
pub const BASIS: &str = "head.basis";
pub const HIDDEN: &str = "head.hidden";
pub const HASH: &str = "head.hash";

/// Keeps a block of zeros from being divided by zero.
const TINY: f32 = 1e-12;
/// The pictures in one pass when nothing is being learned.
const BATCH: usize = 64;
/// Bounds on the sample from which a run's starting point is worked out.
const SAMPLE_PICTURES: usize = 10_000;
const SAMPLE_PICTURES_THROUGH_LAYERS: usize = 1000;
const SAMPLE_FLOATS: usize = 1 << 26;

pub struct Network<'a> {
    pub body: &'a Body,
    pub inputs: Inputs,
}

/// What a learning pass does to the values in the head, so that it relies on none too much.
#[derive(Clone, Copy, Default)]
pub struct Noise {
    /// The shares dropped of the features and of the hidden layer.
    pub features: f32,
    pub hidden: f32,
    /// The deviation of what is added to each projected component.
    pub components: f32,
}

impl Network<'_> {
    /// The weights up to the head's normalisation, and what they make of a sample of `pictures`.
    pub fn start(&self, pictures: &[usize], random: &mut Random) -> Result<(Parameters, Matrix)> {
        let mut parameters = self.body.pretrained.clone();
        for (name, shape) in self.body.trained.iter().flat_map(Layer::tensors) {
            parameters.entry(name).or_insert_with_key(|name| untrained(name, &shape, random));
        }
        let mut pass = Pass::inferring(&parameters);
        let width = self.features(&mut pass, &plain(&pictures[..1]))?.dims()[1];
        let most = if self.body.trained.is_empty() {
            SAMPLE_PICTURES
        } else {
            SAMPLE_PICTURES_THROUGH_LAYERS
        };
        let chosen = pictures.sample(random, most.min(SAMPLE_FLOATS / width).max(2));
        let shots = plain(&Vec::from_iter(chosen.copied()));
        let batches = shots.chunks(BATCH).map(|shots| self.features(&mut pass, shots));
        let features = Matrix::cat(batches.collect::<Result<_>>()?, 0);

        // One variance for all: scaling each feature alone would magnify those that are only noise.
        let mean = features.clone().mean_dim(0);
        let centred = features - mean.clone();
        let variance: f32 = centred.clone().square().mean().into_scalar();
        parameters.insert(format!("{HEAD}.running_mean"), Array::new([width], array(mean).values));
        parameters
            .insert(format!("{HEAD}.running_var"), Array::new([width], vec![variance; width]));
        Ok((parameters, centred * gain(variance)))
    }

    /// The real outputs `[shots, bits]`.
    pub fn outputs(&self, pass: &mut Pass, shots: &[Shot], noise: Noise) -> Result<Matrix> {
        let features = self.features(pass, shots)?;
        let width = [features.dims()[1]];
        let identity = [1.0, 0.0].map(|value| tensor(Array::new(width, vec![value; width[0]])));
        let normalised = pass.norm(HEAD, features, identity);
        let mut x = pass.dropout(normalised, noise.features);
        if pass.has(BASIS) {
            x = x.matmul(pass.fixed::<2>(BASIS).transpose());
            x = pass.jitter(x, noise.components);
        }
        if pass.has(&format!("{HIDDEN}.weight")) {
            x = relu(pass.dense(HIDDEN, x));
            x = pass.dropout(x, noise.hidden);
        }
        Ok(pass.dense(HASH, x))
    }

    /// What a model with these weights gives for each picture.
    pub fn encode(&self, parameters: &Parameters, pictures: &[usize]) -> Result<Vec<Vec<f32>>> {
        let mut all = Vec::new();
        for shots in plain(pictures).chunks(BATCH) {
            let outputs =
                self.outputs(&mut Pass::inferring(parameters), shots, Noise::default())?;
            all.extend(array(outputs).rows().map(<[f32]>::to_vec));
        }
        Ok(all)
    }

    fn features(&self, pass: &mut Pass, shots: &[Shot]) -> Result<Matrix> {
        let loaded = self.inputs.load(shots)?;
        let features: Matrix = match self.inputs {
            Inputs::Features { .. } => tensor(loaded),
            Inputs::Pixels { .. } => {
                pool(pass.layers(&self.body.trained, tensor(loaded)), self.body.regions())
            }
        };
        let ([rows, width], count) = (features.dims(), self.body.selection().len());
        let blocks = features.reshape([rows * count, width / count]);
        let scale = (blocks.clone().square().mean_dim(1) + TINY).sqrt();
        Ok((blocks / scale).reshape([rows, width]))
    }

    /// The whole model as a graph, and its outputs. An imported backbone may be in any opset, so
    /// with a single block only operators that never changed are used.
    pub fn write(&self, parameters: &Parameters) -> (Graph, Value) {
        let (mut graph, embedding) = self.body.write(parameters);
        graph.mark_embedding(&embedding);
        let [mean, variance] =
            ["mean", "var"].map(|part| &parameters[&format!("{HEAD}.running_{part}")].values);
        let blocks = self.body.selection();
        let channels = mean.len() / blocks.len();
        let mut x = embedding;
        if self.body.blocks() > 1 {
            let rows = graph.reshape(&x, &[0, -1, channels as i64]);
            x = graph.slice(&rows, 1, blocks.start as i64, blocks.end as i64);
        }
        let squares = graph.op("Mul", &[&x, &x]);
        let average = Array::new([1, channels], vec![1.0 / channels as f32; channels]);
        let mean_square = graph.linear(&squares, &average, Some(&[TINY]));
        let scale = graph.op("Sqrt", &[&mean_square]);
        x = graph.op("Div", &[&x, &scale]);
        if self.body.blocks() > 1 {
            x = graph.reshape(&x, &[0, -1]);
        }
        let gains: Vec<_> = variance.iter().copied().map(gain).collect();
        for (operator, values) in [("Sub", mean), ("Mul", &gains)] {
            let operand = graph.vector(values);
            x = graph.op(operator, &[&x, &operand]);
        }
        if let Some(basis) = parameters.get(BASIS) {
            x = graph.linear(&x, basis, None);
        }
        for layer in [HIDDEN, HASH] {
            let Some(weight) = parameters.get(&format!("{layer}.weight")) else { continue };
            x = graph.linear(&x, weight, Some(&parameters[&format!("{layer}.bias")].values));
            if layer == HIDDEN {
                x = graph.op("Relu", &[&x]);
            }
        }
        (graph, x)
    }
}

pub fn plain(pictures: &[usize]) -> Vec<Shot> {
    pictures.iter().map(|&place| (place, View::Plain)).collect()
}

/// The tensors of a dense layer with these `[outputs, inputs]` weights and no bias yet.
pub fn dense(name: &str, weight: Array) -> [(String, Array); 2] {
    let bias = Array::new([weight.shape[0]], vec![0.0; weight.shape[0]]);
    [(format!("{name}.weight"), weight), (format!("{name}.bias"), bias)]
}

fn gain(variance: f32) -> f32 {
    (variance + Layer::EPSILON as f32).sqrt().recip()
}

/// Where a tensor of a network with no published weights starts.
fn untrained(name: &str, shape: &[usize], random: &mut Random) -> Array {
    if shape.len() > 1 {
        return random::weights(shape, 1.0, random);
    }
    let is_scale = name.ends_with("weight") || name.ends_with("running_var");
    Array::new(shape, vec![f32::from(is_scale); shape[0]])
}
