//! Learns a hashing network from pictures, with labels, a few labels or none, and writes it as a
//! model file. `docs/training.md` describes the methods.

mod backbone;
mod bridge;
mod corpus;
mod fit;
mod inputs;
mod linear;
mod losses;
mod methods;
mod network;
mod pass;
mod plan;
mod random;
mod state;
#[cfg(test)]
mod tests;
mod verdict;

use std::path::Path;

use serde::Serialize;
use sha2::{Digest, Sha256};

pub use backbone::Backbone;
pub use plan::{Features, Method, Plan, Settings};
pub use verdict::Validation;

use self::backbone::Body;
use self::corpus::Corpus;
use self::fit::Fit;
use self::inputs::Inputs;
use self::network::Network;
use self::state::{Checkpoint, State};
use crate::domain::{Context, Error, Progress, Result};
use crate::eval::BitUse;
use crate::model::convnet::Parameters;
use crate::model::{Card, Model, Recipe};

/// What a finished run tells of itself.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub model: Card,
    pub bytes: usize,
    /// The pictures learned from, and how many of them had labels or stood in pairs.
    pub pictures: usize,
    pub labelled: usize,
    pub classes: usize,
    pub steps: usize,
    /// How many of the steps an earlier, interrupted run had taken.
    pub resumed_steps: usize,
    pub loss: Option<f32>,
    pub validation: Option<Validation>,
    /// Over the training pictures.
    pub bit_use: BitUse,
}

/// Carries out `plan`, resuming an interrupted run of the same one, and writes the model.
pub fn train(plan: &Plan, progress: &dyn Progress) -> Result<Summary> {
    plan.check()?;
    check_writable(&plan.out)?;
    let corpus = Corpus::gather(plan, progress)?;
    let body = Body::open(&plan.settings, progress)?;
    let network = assemble(plan, &body, &corpus, progress)?;
    let Learned { state, checkpoint, resumed_steps, loss } =
        learn(plan, &network, &corpus, progress)?;

    let weights = state.result();
    let bit_use =
        verdict::examine(&network, weights, &corpus).inspect_err(|_| checkpoint.remove())?;
    let validation = Validation::of(&network, weights, &corpus)?;
    let model = export(plan, &network, weights);
    model.save(&plan.out)?;
    checkpoint.remove();
    Ok(Summary {
        model: model.card().clone(),
        bytes: model.to_bytes().len(),
        pictures: corpus.training.len(),
        labelled: corpus.labelled.len(),
        classes: corpus.classes,
        steps: state.step,
        resumed_steps,
        loss,
        validation,
        bit_use,
    })
}

fn assemble<'a>(
    plan: &Plan,
    body: &'a Body,
    corpus: &Corpus,
    progress: &dyn Progress,
) -> Result<Network<'a>> {
    let (alteration, views) = methods::alteration(&plan.settings, body, corpus);
    let inputs = match body.trained.is_empty() {
        true => Inputs::features(plan, body, corpus, (alteration, views), progress)?,
        false => Inputs::pixels(plan, body, corpus, alteration, progress)?,
    };
    Ok(Network { body, inputs })
}

struct Learned {
    state: State,
    checkpoint: Checkpoint,
    resumed_steps: usize,
    loss: Option<f32>,
}

fn learn(
    plan: &Plan,
    network: &Network,
    corpus: &Corpus,
    progress: &dyn Progress,
) -> Result<Learned> {
    let (start, objective) = methods::start(&plan.settings, network, corpus, progress)?;
    let checkpoint = Checkpoint::new(&plan.out, identify(&plan.settings, corpus, &start));
    let has_teacher = objective.as_ref().is_some_and(|method| method.schedule().teacher.is_some());
    let mut state = checkpoint.load().unwrap_or_else(|| State::new(start, has_teacher));
    let resumed_steps = state.step;
    let fit = Fit { plan, network, corpus, checkpoint: &checkpoint, progress };
    let loss = objective.map_or(Ok(None), |mut method| fit.run(method.as_mut(), &mut state))?;
    Ok(Learned { state, checkpoint, resumed_steps, loss })
}

fn export(plan: &Plan, network: &Network, weights: &Parameters) -> Model {
    let (graph, outputs) = network.write(weights);
    let recipe = Recipe {
        name: plan.out.file_stem().unwrap_or_default().to_string_lossy().into(),
        bits: plan.settings.bits,
        preprocess: network.body.preprocess.clone(),
        precision: network.body.precision,
        method: plan.settings.method.to_string(),
    };
    Model::new(graph, &outputs, recipe)
}

/// Finds out now, and not after hours of work, that the model has nowhere to go.
fn check_writable(out: &Path) -> Result<()> {
    let try_folder = || {
        if out.is_dir() {
            return Err(Error::invalid("it is a folder; name a file, such as model.onnx"));
        }
        Ok(tempfile::tempfile_in(std::path::absolute(out)?.with_file_name("")).map(drop)?)
    };
    try_folder().context(|| format!("cannot write the model {}", out.display()))
}

/// A hash of all that decides a run. The starting weights stand for the backbone.
fn identify(settings: &Settings, corpus: &Corpus, start: &Parameters) -> String {
    let mut hash = Sha256::new_with_prefix(format!("{} {settings:?}", env!("CARGO_PKG_VERSION")));
    for (photo, labels) in corpus.photos.iter().zip(&corpus.labels) {
        hash.update(photo.digest);
        hash.update(format!("{labels:?}"));
    }
    hash.update(format!("{:?}", corpus.pairs));
    start.values().for_each(|tensor| hash.update(bytemuck::cast_slice(&tensor.values)));
    hex::encode(hash.finalize())
}
