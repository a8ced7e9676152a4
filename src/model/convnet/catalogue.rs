//! The networks themselves, up to their last convolution.

use super::{Layer, Window};
use crate::model::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convnet {
    Resnet18,
    Resnet50,
    Vgg16,
    /// The three convolutions of Deep Supervised Hashing (Liu et al., 2016), with batch
    /// normalisation where that has local response normalisation.
    Small,
}

impl Convnet {
    /// Where its ImageNet weights are, if it has any.
    pub fn source(self) -> Option<Source> {
        let (repo, sha256) = match self {
            Self::Resnet18 => (
                "timm/resnet18.a1_in1k",
                "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
            ),
            Self::Resnet50 => (
                "timm/resnet50.a1_in1k",
                "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
            ),
            Self::Vgg16 => (
                "timm/vgg16.tv_in1k",
                "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
            ),
            Self::Small => return None,
        };
        Some(Source { repo, sha256 })
    }

    /// Its layers, in the groups that fine-tuning frees one at a time.
    pub fn stages(self) -> Vec<Vec<Layer>> {
        match self {
            Self::Resnet18 => resnet([2, 2, 2, 2], basic_block, 1),
            Self::Resnet50 => resnet([3, 4, 6, 3], bottleneck_block, 4),
            Self::Vgg16 => vgg16(),
            Self::Small => vec![small()],
        }
    }
}

fn conv(name: String, [inputs, outputs]: [usize; 2], side: usize, stride: usize) -> Layer {
    Layer::Conv { name, inputs, outputs, window: Window::centred(side, stride), bias: false }
}

fn biased_conv(name: String, [inputs, outputs]: [usize; 2], side: usize) -> Layer {
    Layer::Conv { name, inputs, outputs, window: Window::centred(side, 1), bias: true }
}

fn norm(name: String, channels: usize) -> Layer {
    Layer::Norm { name, channels }
}

/// The side, stride and output channels of each convolution in a residual block.
type Block = Vec<(usize, usize, usize)>;

fn basic_block(outputs: usize, stride: usize) -> Block {
    vec![(3, stride, outputs), (3, 1, outputs)]
}

fn bottleneck_block(outputs: usize, stride: usize) -> Block {
    vec![(1, 1, outputs / 4), (3, stride, outputs / 4), (1, 1, outputs)]
}

fn resnet(
    depths: [usize; 4],
    block: fn(usize, usize) -> Block,
    widening: usize,
) -> Vec<Vec<Layer>> {
    let mut inputs = 64;
    let mut stages = vec![vec![
        conv("conv1".into(), [3, inputs], 7, 2),
        norm("bn1".into(), inputs),
        Layer::Relu,
        Layer::MaxPool(Window::centred(3, 2)),
    ]];
    for (stage, depth) in (1..).zip(depths) {
        let outputs = (32 << stage) * widening;
        let mut layers = Vec::new();
        for index in 0..depth {
            let name = format!("layer{stage}.{index}");
            let stride = if stage > 1 && index == 0 { 2 } else { 1 };
            let mut shortcut = Vec::new();
            if stride > 1 || inputs != outputs {
                shortcut.push(conv(format!("{name}.downsample.0"), [inputs, outputs], 1, stride));
                shortcut.push(norm(format!("{name}.downsample.1"), outputs));
            }
            let mut main = Vec::new();
            for (number, (side, stride, channels)) in (1..).zip(block(outputs, stride)) {
                main.extend((number > 1).then_some(Layer::Relu));
                main.push(conv(format!("{name}.conv{number}"), [inputs, channels], side, stride));
                main.push(norm(format!("{name}.bn{number}"), channels));
                inputs = channels;
            }
            layers.extend([Layer::Residual { main, shortcut }, Layer::Relu]);
        }
        stages.push(layers);
    }
    stages
}

fn vgg16() -> Vec<Vec<Layer>> {
    // PyTorch names a convolution by its place among all the layers.
    let (mut inputs, mut place) = (3, 0);
    let stage = |(depth, outputs)| {
        let mut layers =
            Vec::from_iter((place > 0).then_some(Layer::MaxPool(Window::centred(2, 2))));
        for _ in 0..depth {
            let name = format!("features.{}", place + layers.len());
            layers.extend([biased_conv(name, [inputs, outputs], 3), Layer::Relu]);
            inputs = outputs;
        }
        place += layers.len();
        layers
    };
    [(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)].map(stage).into()
}

fn small() -> Vec<Layer> {
    let pool = Window::centred(3, 2);
    vec![
        biased_conv("conv1".into(), [3, 32], 5),
        // A maximum and a ReLU commute, and this way the ReLU has a quarter of the work.
        Layer::MaxPool(pool),
        Layer::Relu,
        norm("norm1".into(), 32),
        biased_conv("conv2".into(), [32, 32], 5),
        Layer::Relu,
        Layer::AveragePool(pool),
        norm("norm2".into(), 32),
        biased_conv("conv3".into(), [32, 64], 5),
        Layer::Relu,
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_networks_have_their_published_sizes() {
        // torchvision's parameter counts, less the classifier.
        for (network, parameters, grid) in [
            (Convnet::Resnet18, 11_689_512 - 513_000, [512, 7, 7]),
            (Convnet::Resnet50, 25_557_032 - 2_049_000, [2048, 7, 7]),
            (Convnet::Vgg16, 138_357_544 - 123_642_856, [512, 14, 14]),
        ] {
            let layers = network.stages().concat();
            let learned = layers
                .iter()
                .flat_map(Layer::tensors)
                .filter(|(name, _)| !name.contains("running"));
            let count: usize = learned.map(|(_, shape)| shape.iter().product::<usize>()).sum();
            assert_eq!(count, parameters, "{network:?}");
            assert_eq!(Layer::output_shape(&layers, [3, 224, 224]), grid, "{network:?}");
        }
    }
}
