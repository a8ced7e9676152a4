//! Supervised hashing with multi-scale fusion pooling (Zhou, Xie and Cai, 2018).
//!
//! The pooled features pass through a hidden layer and the hash layer, and, only while training, a
//! classifier on the hash layer's outputs. The loss is softmax + contrastive + entropy.

use super::{Objective, Schedule, Step, TUNING_BATCH};
use crate::domain::Result;
use crate::model::convnet::Parameters;
use crate::train::Settings;
use crate::train::backbone::Body;
use crate::train::bridge::{Loss, Matrix};
use crate::train::corpus::Corpus;
use crate::train::losses::{self, Verdicts};
use crate::train::network::{HASH, HIDDEN, Noise, dense};
use crate::train::pass::Pass;
use crate::train::random::{self, Deck, Random};

const CLASSES: &str = "head.classes";
const HIDDEN_UNITS: usize = 500;
/// The paper's η.
const QUANTISATION: f32 = 0.01;
/// The contrastive term grows with the width and would drown the softmax, so it is scaled to what
/// it would be at this many bits.
const PAIRWISE_BITS: f32 = 4.0;
/// A few labels cannot unlearn large random weights.
const START_GAIN: f32 = 0.4;
const MIN_STEPS: usize = 200;
/// Frozen features never vary, and would otherwise be learned by heart.
const DROPOUT: Noise = Noise { features: 0.25, hidden: 0.1, components: 0.0 };

pub struct Msfp<'a> {
    corpus: &'a Corpus,
    deck: Deck<usize>,
    schedule: Schedule,
    frozen: bool,
}

pub fn head(
    settings: &Settings,
    sample: &Matrix,
    classes: usize,
    random: &mut Random,
) -> Parameters {
    let bits = settings.bits.bits();
    let layers = [
        (HIDDEN, [HIDDEN_UNITS, sample.dims()[1]]),
        (HASH, [bits, HIDDEN_UNITS]),
        (CLASSES, [classes, bits]),
    ];
    layers
        .iter()
        .flat_map(|(name, shape)| dense(name, random::weights(shape, START_GAIN, random)))
        .collect()
}

impl<'a> Msfp<'a> {
    pub fn new(settings: &Settings, body: &Body, corpus: &'a Corpus) -> Self {
        let frozen = body.trained.is_empty();
        let (batch, epochs, head_rate, layer_rate) = match body.typical_weight() {
            _ if frozen => (128, 20, 1e-3, 0.0),
            Some(weight) => (TUNING_BATCH, 5, 4e-3, 0.02 * weight),
            None => (64, 20, 5e-3, 5e-3),
        };
        let deck = Deck::new(&corpus.training, batch, settings.seed);
        let schedule = Schedule {
            steps: (epochs * deck.batches()).max(MIN_STEPS),
            head_rate,
            layer_rate,
            weight_decay: 0.1,
            teacher: None,
        };
        Self { corpus, schedule: schedule.adjusted(settings, deck.batches()), deck, frozen }
    }
}

impl Objective for Msfp<'_> {
    fn schedule(&self) -> Schedule {
        self.schedule
    }

    fn loss(&mut self, pass: &mut Pass, mut step: Step) -> Result<Loss> {
        let pictures = self.deck.deal(step.number);
        let labels: Vec<_> = pictures.iter().map(|&place| &self.corpus.labels[place]).collect();
        let noise = if self.frozen { DROPOUT } else { Noise::default() };
        let h = step.network.outputs(pass, &step.mixed(&pictures), noise)?;
        let pairwise = losses::contrastive(h.clone(), Verdicts::of(&labels))
            + losses::quantisation(h.clone()) * QUANTISATION;
        Ok(losses::classification(pass.dense(CLASSES, h.clone()), &labels)
            + pairwise * (PAIRWISE_BITS / h.dims()[1] as f32)
            + losses::entropy(h))
    }
}
