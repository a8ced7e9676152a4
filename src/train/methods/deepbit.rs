//! DeepBit: unsupervised hashing (Lin, Lu, Chen and Zhou, 2016).
//!
//! One layer learns outputs that lie near the corners of a cube, set each bit half the time, do not
//! repeat each other, and hold still when the picture turns. From random weights these losses learn
//! next to nothing, so the layer starts as ITQ's solution.

use super::{Objective, Schedule, Step, batch, controls, gentle_rate};
use crate::dataset::View;
use crate::domain::Result;
use crate::model::convnet::Parameters;
use crate::train::Settings;
use crate::train::backbone::Body;
use crate::train::bridge::{Loss, Matrix};
use crate::train::corpus::Corpus;
use crate::train::inputs::ROTATIONS;
use crate::train::losses;
use crate::train::network::{Noise, plain};
use crate::train::pass::Pass;
use crate::train::random::Deck;

/// The correlations of a smaller batch would be mostly noise.
const BATCH: usize = 256;
const MIN_STEPS: usize = 300;
const MIN_COMPONENTS: usize = 32;
const CORRELATION: f32 = 0.5;
const ROTATION: f32 = 0.01;

pub struct Deepbit {
    deck: Deck<usize>,
    schedule: Schedule,
}

/// The quantisation loss wants outputs of ±½. Given many components and few pictures, the layer
/// would reach that by magnifying the weakest components, which are noise; so it is given few.
pub fn head(settings: &Settings, sample: &Matrix) -> Parameters {
    let components = (settings.bits.bits() / 2).min(sample.dims()[0] / 5).max(MIN_COMPONENTS);
    controls::itq_within(settings, sample, components, 0.5)
}

impl Deepbit {
    pub fn new(settings: &Settings, body: &Body, corpus: &Corpus) -> Self {
        let deck = Deck::new(&corpus.training, batch(body, BATCH), settings.seed);
        let schedule = Schedule {
            steps: MIN_STEPS.max(5 * deck.batches()),
            layer_rate: gentle_rate(body),
            head_rate: 0.005,
            weight_decay: 0.0,
            teacher: None,
        };
        Self { schedule: schedule.adjusted(settings, deck.batches()), deck }
    }
}

impl Objective for Deepbit {
    fn schedule(&self) -> Schedule {
        self.schedule
    }

    fn loss(&mut self, pass: &mut Pass, mut step: Step) -> Result<Loss> {
        let pictures = self.deck.deal(step.number);
        let h = step.network.outputs(pass, &plain(&pictures), Noise::default())?;
        // A hard bit has no gradient.
        let signs = (h.clone() * 2.0).tanh();
        let loss = losses::half_quantisation(h.clone())
            + losses::balance(signs.clone())
            + losses::correlation(signs) * CORRELATION;

        let shots = step.altered(&pictures);
        let angle =
            |(_, view): &_| if let View::Rotated(steps) = *view { Some(steps) } else { None };
        let Some(angles) = shots.iter().map(angle).collect::<Option<Vec<_>>>() else {
            return Ok(loss);
        };
        let rotated = step.network.outputs(pass, &shots, Noise::default())?;
        // One angle drawn for each picture stands for the sum over all of them.
        Ok(loss + losses::rotation(h, rotated, &angles) * (ROTATION * ROTATIONS.len() as f32))
    }
}
