//! Convolutional networks as data: lists of layers that the ONNX writer here and the trainer both
//! interpret.

mod catalogue;

use std::collections::BTreeMap;

pub use catalogue::Convnet;

use super::{Attribute, Graph, Tensor, Value, Weights};
use crate::domain::Result;

/// The tensors of some layers, under PyTorch's names.
pub type Parameters = BTreeMap<String, Tensor>;

#[derive(Clone, Debug)]
pub enum Layer {
    Conv {
        name: String,
        inputs: usize,
        outputs: usize,
        window: Window,
        bias: bool,
    },
    /// Batch normalisation.
    Norm {
        name: String,
        channels: usize,
    },
    Relu,
    MaxPool(Window),
    /// Padding counts as zeros.
    AveragePool(Window),
    /// The sum of two branches. An empty branch passes its input on.
    Residual {
        main: Vec<Layer>,
        shortcut: Vec<Layer>,
    },
}

/// A sliding square.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub side: usize,
    pub stride: usize,
    pub padding: usize,
}

impl Window {
    /// Padded so that only the stride shrinks the picture.
    pub const fn centred(side: usize, stride: usize) -> Self {
        Self { side, stride, padding: (side - 1) / 2 }
    }

    /// How many times it fits along an axis.
    pub fn positions(self, length: usize) -> usize {
        (length + 2 * self.padding).checked_sub(self.side).map_or(0, |room| room / self.stride + 1)
    }

    fn write(self, graph: &mut Graph, operator: &str, inputs: &[&Value]) -> Value {
        let (side, stride) = ([self.side as i64; 2], [self.stride as i64; 2]);
        let padding = [self.padding as i64; 4];
        let mut attributes = vec![
            ("kernel_shape", Attribute::Ints(&side)),
            ("strides", Attribute::Ints(&stride)),
            ("pads", Attribute::Ints(&padding)),
        ];
        if operator == "AveragePool" {
            attributes.push(("count_include_pad", Attribute::Int(1)));
        }
        graph.op_with(operator, inputs, &attributes)
    }
}

impl Layer {
    /// What [`Layer::Norm`] adds to the variance: the default of both PyTorch and ONNX.
    pub const EPSILON: f64 = 1e-5;

    /// The names and shapes of this layer's tensors, in the order that ONNX takes them.
    pub fn tensors(&self) -> Vec<(String, Vec<usize>)> {
        match self {
            Self::Conv { name, inputs, outputs, window, bias } => {
                let kernels = vec![*outputs, *inputs, window.side, window.side];
                let bias = bias.then(|| (format!("{name}.bias"), vec![*outputs]));
                [(format!("{name}.weight"), kernels)].into_iter().chain(bias).collect()
            }
            Self::Norm { name, channels } => ["weight", "bias", "running_mean", "running_var"]
                .map(|part| (format!("{name}.{part}"), vec![*channels]))
                .into(),
            Self::Residual { main, shortcut } => {
                main.iter().chain(shortcut).flat_map(Self::tensors).collect()
            }
            Self::Relu | Self::MaxPool(_) | Self::AveragePool(_) => Vec::new(),
        }
    }

    /// The channels, height and width that `layers` make of an input of this shape.
    pub fn output_shape(layers: &[Self], input: [usize; 3]) -> [usize; 3] {
        layers.iter().fold(input, |[channels, height, width], layer| match layer {
            Self::Conv { outputs, window, .. } => {
                [*outputs, window.positions(height), window.positions(width)]
            }
            Self::MaxPool(window) | Self::AveragePool(window) => {
                [channels, window.positions(height), window.positions(width)]
            }
            Self::Residual { main, .. } => Self::output_shape(main, [channels, height, width]),
            Self::Norm { .. } | Self::Relu => [channels, height, width],
        })
    }

    pub fn load(layers: &[Self], weights: &Weights) -> Result<Parameters> {
        let names = layers.iter().flat_map(Self::tensors).map(|(name, _)| name);
        names.map(|name| weights.tensor(&name).map(|tensor| (name, tensor))).collect()
    }

    /// Appends `layers` to a graph. ONNX Runtime folds each normalisation into the convolution
    /// before it when it loads the file.
    pub fn write(layers: &[Self], parameters: &Parameters, graph: &mut Graph, x: Value) -> Value {
        layers.iter().fold(x, |x, layer| layer.write_one(parameters, graph, x))
    }

    fn write_one(&self, parameters: &Parameters, graph: &mut Graph, x: Value) -> Value {
        if let Self::Residual { main, shortcut } = self {
            let main = Self::write(main, parameters, graph, x.clone());
            let shortcut = Self::write(shortcut, parameters, graph, x);
            return graph.op("Add", &[&main, &shortcut]);
        }
        let tensors: Vec<_> =
            self.tensors().iter().map(|(name, _)| graph.floats(&parameters[name])).collect();
        let inputs: Vec<_> = [&x].into_iter().chain(&tensors).collect();
        match self {
            Self::Conv { window, .. } => window.write(graph, "Conv", &inputs),
            Self::MaxPool(window) => window.write(graph, "MaxPool", &inputs),
            Self::AveragePool(window) => window.write(graph, "AveragePool", &inputs),
            Self::Norm { .. } => graph.op("BatchNormalization", &inputs),
            Self::Relu | Self::Residual { .. } => graph.op("Relu", &inputs),
        }
    }
}
