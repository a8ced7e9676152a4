//! The models that need no file: published weights with a fixed projection to bits, and PDQ.

use std::fs;

use super::{Card, Dinov2, Graph, Model, Precision, Recipe, cache, pdq, projection};
use crate::domain::{Error, Progress, Result, Width};
use crate::picture::{Preprocess, Resize};

pub const DEFAULT: &str = "dinov2-small";
pub const BUILT_IN: [BuiltIn; 3] = [
    BuiltIn::dinov2(DEFAULT, 224, Precision::Fp32),
    BuiltIn::dinov2("dinov2-small-fast", 182, Precision::Int8),
    BuiltIn { name: pdq::NAME, kind: Kind::Pdq },
];

pub const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
pub const IMAGENET_DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

const BITS: usize = 256;
const SEED: u64 = 0;
/// Raise this with any change to the graphs, so that cached ones are written again.
const GRAPH_REVISION: u32 = 1;
const FILE: &str = "model.onnx";

#[derive(Clone, Copy, Debug)]
pub struct BuiltIn {
    pub name: &'static str,
    kind: Kind,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Network(Network),
    Pdq,
}

#[derive(Clone, Copy, Debug)]
struct Network {
    name: &'static str,
    side: u32,
    precision: Precision,
}

impl BuiltIn {
    const fn dinov2(name: &'static str, side: u32, precision: Precision) -> Self {
        Self { name, kind: Kind::Network(Network { name, side, precision }) }
    }

    pub fn card(&self) -> Card {
        match self.kind {
            Kind::Network(network) => network.card(),
            Kind::Pdq => pdq::card(),
        }
    }

    pub(super) fn load(&self, progress: &dyn Progress) -> Result<Model> {
        match self.kind {
            Kind::Network(network) => network.load(progress),
            Kind::Pdq => Ok(Model::seal(Vec::new(), pdq::card())),
        }
    }
}

impl Network {
    /// The fingerprint comes from the published weights, so a faster graph keeps it.
    fn card(&self) -> Card {
        let recipe = Recipe {
            name: self.name.into(),
            bits: Width::new(BITS).expect("a valid width"),
            preprocess: Preprocess {
                resize: Resize::Squeeze { width: self.side, height: self.side },
                mean: IMAGENET_MEAN,
                deviation: IMAGENET_DEVIATION,
            },
            precision: self.precision,
            method: "lsh".into(),
        };
        recipe.card(format!("{} projection {SEED}", Dinov2::SOURCE.sha256).as_bytes())
    }

    fn load(&self, progress: &dyn Progress) -> Result<Model> {
        let folder = format!("{}-{:.12}-{GRAPH_REVISION}", self.name, self.card().fingerprint);
        let entry = cache::cache_folder()?.join("models").join(folder);
        cache::ensure(&entry, progress, |folder| self.build(progress)?.save(folder.join(FILE)))?;
        let read = || Model::from_bytes(fs::read(entry.join(FILE))?.into());
        read().map_err(|_| {
            Error::corrupt(format!(
                "the cached model {} is damaged or unreadable; delete it to have it made again",
                entry.display()
            ))
        })
    }

    fn build(&self, progress: &dyn Progress) -> Result<Model> {
        let mut graph = Graph::new(Some([self.side as usize; 2]));
        let mut backbone = Dinov2::fetch(progress)?;
        if self.precision == Precision::Int8 {
            backbone = backbone.int8();
        }
        let class = backbone.class_token(&mut graph)?;
        graph.mark_embedding(&class);
        let outputs = graph.linear(&class, &projection(Dinov2::FEATURES, BITS, SEED), None);
        Ok(Model::seal(graph.finish_as_encoder(&outputs, BITS), self.card()))
    }
}
