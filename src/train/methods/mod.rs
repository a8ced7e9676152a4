//! The methods: where each starts, which views it needs, and what it minimises.

mod controls;
mod deepbit;
mod msfp;
mod pts3h;

use rand::RngExt;

use super::backbone::Body;
use super::bridge::Loss;
use super::corpus::Corpus;
use super::inputs::{Alteration, Shot};
use super::network::Network;
use super::pass::Pass;
use super::random::{Purpose, Random, generator};
use super::{Method, Settings};
use crate::dataset::View;
use crate::domain::{Progress, Result, Unit};
use crate::model::convnet::Parameters;

/// By default a frozen backbone sees about this many altered views in all, and of each picture at
/// least one and at most four.
const VIEW_BUDGET: usize = 5000;
/// Past this many labelled pictures, altered views do not repay msfp their cost.
const FEW_PICTURES: usize = 250;
/// The pictures in a batch that goes through trained convolutions, whose maps all stay in memory.
const TUNING_BATCH: usize = 32;

pub trait Objective {
    fn schedule(&self) -> Schedule;
    /// The loss of one batch, computed through `pass`.
    fn loss(&mut self, pass: &mut Pass, step: Step) -> Result<Loss>;
}

#[derive(Clone, Copy)]
pub struct Schedule {
    pub steps: usize,
    /// The peak learning rates of the head and of any convolutions below it.
    pub head_rate: f32,
    pub layer_rate: f32,
    pub weight_decay: f32,
    /// How much of the teacher a step keeps, if there is a teacher.
    pub teacher: Option<f32>,
}

pub struct Step<'a> {
    /// Counted from 0.
    pub number: usize,
    /// The share of the run that lies behind.
    pub done: f32,
    pub random: Random,
    pub network: &'a Network<'a>,
    pub teacher: &'a Parameters,
}

impl Step<'_> {
    /// An altered view of each picture.
    pub fn altered(&mut self, pictures: &[usize]) -> Vec<Shot> {
        pictures.iter().map(|&at| self.network.inputs.altered(at, &mut self.random)).collect()
    }

    /// Half altered, and half plain as all the finished model's pictures are.
    pub fn mixed(&mut self, pictures: &[usize]) -> Vec<Shot> {
        let mut shots = self.altered(pictures);
        shots.iter_mut().filter(|_| self.random.random()).for_each(|shot| shot.1 = View::Plain);
        shots
    }
}

impl Schedule {
    /// Lets the user's choices replace the method's. An epoch is `batches` steps.
    fn adjusted(self, settings: &Settings, batches: usize) -> Self {
        let speed = settings.learning_rate.map_or(1.0, |rate| rate / self.head_rate);
        Self {
            steps: settings.epochs.map_or(self.steps, |epochs| epochs.saturating_mul(batches)),
            head_rate: self.head_rate * speed,
            layer_rate: self.layer_rate * speed,
            ..self
        }
    }

    /// The teacher keeps less at first, or in a short run it would never leave its start.
    pub fn teacher_decay(&self, step: usize) -> f32 {
        self.teacher.unwrap_or(1.0).min((step + 1) as f32 / (step + 10) as f32)
    }
}

/// The rate of convolutions under a head that starts as a projection of what they give at first.
fn gentle_rate(body: &Body) -> f32 {
    body.typical_weight().map_or(1e-4, |weight| 2.5e-4 * weight)
}

/// The pictures in a batch, for a method that would like this many.
fn batch(body: &Body, wanted: usize) -> usize {
    if body.trained.is_empty() { wanted } else { TUNING_BATCH }
}

/// How the method alters pictures, and how many such views of each a frozen backbone should see.
pub fn alteration(settings: &Settings, body: &Body, corpus: &Corpus) -> (Alteration, usize) {
    let affordable = (VIEW_BUDGET / corpus.training.len()).clamp(1, 4);
    let (alteration, views) = match settings.method {
        Method::Msfp if body.trained.is_empty() => (
            Alteration::Perturb,
            if corpus.training.len() <= FEW_PICTURES { affordable } else { 0 },
        ),
        Method::Msfp => (Alteration::Shift, 1),
        Method::Pts3h => (Alteration::Perturb, affordable),
        Method::Deepbit => (Alteration::Rotate, affordable),
        Method::Itq | Method::Lsh => (Alteration::None, 0),
    };
    match settings.views.unwrap_or(views) {
        0 => (Alteration::None, 0),
        views => (alteration, views),
    }
}

/// The first weights, and what to minimise from there unless they are already the answer.
pub fn start<'a>(
    settings: &Settings,
    network: &Network,
    corpus: &'a Corpus,
    progress: &dyn Progress,
) -> Result<(Parameters, Option<Box<dyn Objective + 'a>>)> {
    progress.start("Finding a starting point", None, Unit::Items);
    let mut random = generator(settings.seed, Purpose::Start, 0);
    let (mut weights, sample) = network.start(&corpus.training, &mut random)?;
    let objective: Option<Box<dyn Objective>> = match settings.method {
        Method::Msfp => {
            weights.extend(msfp::head(settings, &sample, corpus.classes, &mut random));
            Some(Box::new(msfp::Msfp::new(settings, network.body, corpus)))
        }
        Method::Pts3h => {
            weights.extend(pts3h::head(settings, &sample));
            Some(Box::new(pts3h::Pts3h::new(settings, network, corpus, &weights)?))
        }
        Method::Deepbit => {
            weights.extend(deepbit::head(settings, &sample));
            Some(Box::new(deepbit::Deepbit::new(settings, network.body, corpus)))
        }
        Method::Itq => {
            weights.extend(controls::itq(settings, &sample));
            None
        }
        Method::Lsh => {
            weights.extend(controls::lsh(settings, &sample));
            None
        }
    };
    progress.finish();
    Ok((weights, objective))
}
