//! The training loop that the methods share.

use std::time::Instant;

use super::corpus::Corpus;
use super::methods::{Objective, Step};
use super::network::{HEAD, Network};
use super::pass::Pass;
use super::random::{Purpose, generator};
use super::state::{Checkpoint, State};
use super::verdict::{self, Validation};
use super::{Method, Plan};
use crate::domain::{Progress, Result, Unit};

/// The share of a run over which the learning rate rises. It then falls to zero in a straight line.
const WARM_UP: f32 = 0.1;
/// How many times in a run the held-out pictures are scored.
const VALIDATIONS: usize = 5;
/// How much of the loss that is shown comes from earlier steps.
const SMOOTHING: f32 = 0.95;

pub struct Fit<'a> {
    pub plan: &'a Plan,
    pub network: &'a Network<'a>,
    pub corpus: &'a Corpus,
    pub checkpoint: &'a Checkpoint,
    pub progress: &'a dyn Progress,
}

impl Fit<'_> {
    /// Takes the steps that `state` has not yet taken, and gives the recent loss.
    pub fn run(&self, objective: &mut dyn Objective, state: &mut State) -> Result<Option<f32>> {
        let schedule = objective.schedule();
        let (body, method) = (self.network.body, self.plan.settings.method);
        // The other methods start from a projection that other statistics would spoil.
        let batch_statistics = method == Method::Msfp && !body.trained.is_empty();
        let (mut shown, mut validation, mut saved) = (None, None, Instant::now());
        let task = if state.step > 0 { "Training, resumed" } else { "Training" };
        self.progress.start(task, Some((schedule.steps - state.step) as u64), Unit::Items);
        for number in state.step..schedule.steps {
            let done = (number as f32 + 0.5) / schedule.steps as f32;
            let [random, dropout] =
                [0, 1].map(|n| generator(self.plan.settings.seed, Purpose::Step, 2 * number + n));
            let mut pass = Pass::learning(&state.weights, batch_statistics, dropout);
            let step =
                Step { number, done, random, network: self.network, teacher: &state.teacher };
            let loss = objective.loss(&mut pass, step)?;
            let value: f32 = loss.clone().into_scalar();
            if !value.is_finite() {
                self.checkpoint.remove();
                return Err(verdict::collapse(format!(
                    "the loss became {value} at step {}",
                    number + 1
                )));
            }
            let lesson = pass.finish(loss);
            let share = (done / WARM_UP).min((1.0 - done) / (1.0 - WARM_UP));
            let peak = |name: &str| {
                if name.starts_with(HEAD) { schedule.head_rate } else { schedule.layer_rate }
            };
            state.learn(&lesson, |name| share * peak(name), schedule.weight_decay);
            state.teach(schedule.teacher_decay(number));

            if saved.elapsed() >= self.plan.checkpoint_interval && state.step < schedule.steps {
                self.checkpoint.save(state)?;
                saved = Instant::now();
            }
            if state.step.is_multiple_of(schedule.steps.div_ceil(VALIDATIONS))
                && state.step < schedule.steps
            {
                validation = Validation::of(self.network, state.result(), self.corpus)?;
            }
            let loss =
                *shown.insert(shown.map_or(value, |old: f32| value + SMOOTHING * (old - value)));
            let score = validation.as_ref().map(|score| format!(", {score}")).unwrap_or_default();
            self.progress.detail(&format!("loss {loss:.3}{score}"));
            self.progress.advance(1);
        }
        self.progress.finish();
        Ok(shown)
    }
}
