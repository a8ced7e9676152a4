//! The network below the hashing head: which it is, what of it stays frozen, and its graph.
//!
//! Its output is a row of equally long blocks: the global feature (a class token, or the grid's
//! mean) and then the pooled regions. Every method reads some of those blocks, so that all of them
//! share one pass over the pictures.

use std::convert::Infallible;
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::str::FromStr;

use super::{Features, Method, Settings};
use crate::domain::{Error, Progress, Result};
use crate::model::convnet::{Convnet, Layer, Parameters};
use crate::model::{
    Attribute, BUILT_IN, Dinov2, Graph, IMAGENET_DEVIATION, IMAGENET_MEAN, Model, Pooling,
    Precision, Value, Weights,
};
use crate::picture::{Preprocess, Resize};

const NAMES: [(&str, Backbone); 5] = [
    ("dinov2-small", Backbone::Dinov2),
    ("resnet50", Backbone::Convnet(Convnet::Resnet50)),
    ("resnet18", Backbone::Convnet(Convnet::Resnet18)),
    ("vgg16", Backbone::Convnet(Convnet::Vgg16)),
    ("small", Backbone::Convnet(Convnet::Small)),
];
const SIDES: RangeInclusive<u32> = 32..=1024;
/// Every shape of [`Resize::Fit`] is whole patches of DINOv2 if its side is a multiple of this.
const WHOLE_PATCHES: u32 = 16 * Dinov2::PATCH as u32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backbone {
    Dinov2,
    Convnet(Convnet),
    /// A model's name or file, whose embedding is used as it is.
    Model(String),
}

impl FromStr for Backbone {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let named = NAMES.into_iter().find(|(name, _)| *name == text);
        Ok(named.map_or_else(|| Self::Model(text.into()), |(_, backbone)| backbone))
    }
}

/// A backbone that is loaded and divided into its frozen and trained layers.
pub struct Body {
    pub preprocess: Preprocess,
    pub precision: Precision,
    /// The layers that learn, and their published values if they have any.
    pub trained: Vec<Layer>,
    pub pretrained: Parameters,
    features: Features,
    graph: Graph,
    frozen: Frozen,
}

/// What the frozen part of the graph gives.
enum Frozen {
    Vector(Value),
    Tokens {
        class: Value,
        grid: Value,
    },
    /// The output of these layers.
    Maps(Value, Vec<Layer>),
}

impl Body {
    pub fn open(settings: &Settings, progress: &dyn Progress) -> Result<Self> {
        let Settings { ref backbone, input_size: side, finetune, .. } = *settings;
        let small = *backbone == Backbone::Convnet(Convnet::Small);
        let side = side.unwrap_or(if small { 32 } else { 224 });
        let squeezed = *backbone == Backbone::Dinov2 && !side.is_multiple_of(WHOLE_PATCHES);
        let resize = match squeezed {
            true => Resize::Squeeze { width: side, height: side },
            false => Resize::Fit { side },
        };
        let mut preprocess =
            Preprocess { resize, mean: IMAGENET_MEAN, deviation: IMAGENET_DEVIATION };
        let mut graph = Graph::new(squeezed.then_some([side as usize; 2]));
        let (mut precision, mut trained, mut pretrained) =
            (Precision::Fp32, Vec::new(), Parameters::new());
        let frozen = match backbone {
            Backbone::Dinov2 => {
                let tokens = Dinov2::fetch(progress)?.tokens(&mut graph)?;
                Frozen::Tokens { class: tokens.class, grid: tokens.grid }
            }
            Backbone::Convnet(network) => {
                let stages = network.stages();
                let (kept, freed) =
                    stages.split_at(if small { 0 } else { stages.len() - finetune });
                let (kept, mut maps) = (kept.concat(), graph.pixels());
                trained = freed.concat();
                if let Some(source) = network.source() {
                    let weights = Weights::fetch(&source, progress)?;
                    maps = Layer::write(&kept, &Layer::load(&kept, &weights)?, &mut graph, maps);
                    pretrained = Layer::load(&trained, &weights)?;
                }
                Frozen::Maps(maps, kept)
            }
            Backbone::Model(name) => {
                let model = Model::load(name, progress)?;
                (preprocess, precision) = (model.card().preprocess.clone(), model.card().precision);
                let embedding;
                (graph, embedding) = model.backbone()?;
                Frozen::Vector(embedding)
            }
        };
        let usual =
            if settings.method == Method::Msfp { Features::Fusion } else { Features::Global };
        let features = settings.features.unwrap_or(usual);
        Ok(Self { preprocess, precision, trained, pretrained, features, graph, frozen })
    }

    /// The pooling whose regions the head reads, if it reads any.
    pub fn regions(&self) -> Option<Pooling> {
        match self.features {
            Features::Global => None,
            Features::Fusion => Some(Pooling::Fusion),
            Features::Pyramid => Some(Pooling::Pyramid),
        }
    }

    /// The pooling in the graph. Fusion costs so little that it is there even if it goes unread.
    fn pooling(&self) -> Pooling {
        self.regions().unwrap_or(Pooling::Fusion)
    }

    /// The root mean square of the published kernels that learn. Adam's steps are absolute, and
    /// these differ tenfold between networks, so learning rates are given as shares of it.
    pub fn typical_weight(&self) -> Option<f32> {
        let kernels = self.pretrained.values().filter(|tensor| tensor.shape.len() > 1);
        let values = kernels.flat_map(|kernel| &kernel.values);
        let (count, squares) =
            values.fold((0, 0.0), |(n, sum), &x| (n + 1, sum + f64::from(x * x)));
        (count > 0).then(|| (squares / f64::from(count)).sqrt() as f32)
    }

    /// The number of blocks in the output.
    pub fn blocks(&self) -> usize {
        match self.frozen {
            Frozen::Vector(_) => 1,
            _ => 1 + self.pooling().blocks(),
        }
    }

    /// The blocks that a head reads. Regions go with a class token, and instead of a mean.
    pub fn selection(&self) -> Range<usize> {
        let regions = self.regions().is_some();
        match self.frozen {
            Frozen::Tokens { .. } if regions => 0..self.blocks(),
            Frozen::Maps(..) if regions => 1..self.blocks(),
            _ => 0..1,
        }
    }

    /// An ONNX file of the layers below the trained ones, if there are any.
    pub fn frozen_layers(&self) -> Option<Vec<u8>> {
        match &self.frozen {
            Frozen::Maps(maps, layers) if !layers.is_empty() => Some(self.graph.trunk(maps)),
            _ => None,
        }
    }

    /// The whole backbone and its output, given the values of the trained layers.
    pub fn write(&self, parameters: &Parameters) -> (Graph, Value) {
        let mut graph = self.graph.clone();
        let shapes = shapes(&self.preprocess.resize).into_iter();
        let (global, grid, grids): (_, _, Vec<_>) = match &self.frozen {
            Frozen::Vector(embedding) => return (graph, embedding.clone()),
            Frozen::Tokens { class, grid } => {
                let grids = shapes.map(|shape| shape.map(|side| side / Dinov2::PATCH));
                (class.clone(), grid.clone(), grids.collect())
            }
            Frozen::Maps(maps, frozen) => {
                let grid = Layer::write(&self.trained, parameters, &mut graph, maps.clone());
                let layers = [&frozen[..], &self.trained].concat();
                let grids = shapes.map(|[height, width]| {
                    let [_, height, width] = Layer::output_shape(&layers, [3, height, width]);
                    [height, width]
                });
                let mean = graph.op("GlobalAveragePool", &[&grid]);
                (graph.reshape(&mean, &[0, -1]), grid, grids.collect())
            }
        };
        let regions = self.pooling().write(&mut graph, &grid, &grids);
        let output = graph.op_with("Concat", &[&global, &regions], &[("axis", Attribute::Int(1))]);
        (graph, output)
    }
}

impl Backbone {
    /// Refuses what this backbone cannot do, before anything is downloaded.
    pub(super) fn check(&self, side: Option<u32>, finetune: usize) -> Result<()> {
        let stages = match self {
            Self::Convnet(network) => network.stages().len(),
            _ => 0,
        };
        let fault = match (self, side) {
            (Self::Model(name), _) if !is_model(name) => format!(
                "there is no backbone {name:?}; choose {}, or the path of a model file",
                NAMES.map(|(name, _)| name).join(", ")
            ),
            _ if finetune > 0 && stages == 0 => {
                "this backbone can only be frozen; --finetune takes resnet18, resnet50 or vgg16"
                    .into()
            }
            _ if finetune > stages => format!("--finetune is at most {stages} for this backbone"),
            (Self::Model(_), Some(_)) => {
                "a model file has its own input size; leave out --input-size".into()
            }
            (_, Some(side)) if !SIDES.contains(&side) => {
                format!("--input-size is {} to {} pixels", SIDES.start(), SIDES.end())
            }
            (Self::Dinov2, Some(side)) if !(side as usize).is_multiple_of(Dinov2::PATCH) => {
                format!("DINOv2's --input-size is a multiple of {}", Dinov2::PATCH)
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(fault))
    }
}

fn is_model(name: &str) -> bool {
    Path::new(name).exists() || BUILT_IN.iter().any(|m| m.name == name)
}

/// Every height and width that a rule can give.
fn shapes(resize: &Resize) -> Vec<[usize; 2]> {
    let sizes = (16..=64).flat_map(|long| [resize.size(long, 16), resize.size(16, long)]);
    let mut shapes: Vec<_> =
        sizes.map(|(width, height)| [height as usize, width as usize]).collect();
    shapes.sort_unstable();
    shapes.dedup();
    shapes
}
