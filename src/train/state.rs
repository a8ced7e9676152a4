//! Everything that a step of training changes, and the file that lets a run resume from it.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::pass::Lesson;
use crate::domain::{Context, Result};
use crate::model::Tensor as Array;
use crate::model::convnet::Parameters;

/// How much Adam keeps of the running means of the gradient and of its square.
const MOMENTA: [f32; 2] = [0.9, 0.99];
/// How much a normalisation keeps of its running statistics.
const STATISTICS_MOMENTUM: f32 = 0.9;
const CHUNK: usize = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// The steps taken.
    pub step: usize,
    pub weights: Parameters,
    /// A moving average of the weights; empty unless the method has a teacher.
    pub teacher: Parameters,
    moments: [Parameters; 2],
}

impl State {
    pub fn new(weights: Parameters, has_teacher: bool) -> Self {
        let teacher = if has_teacher { weights.clone() } else { Parameters::new() };
        Self { weights, teacher, ..Self::default() }
    }

    /// The weights that become the model.
    pub fn result(&self) -> &Parameters {
        if self.teacher.is_empty() { &self.weights } else { &self.teacher }
    }

    /// One step of AdamW, at the rate that `rate` gives for each tensor's name.
    pub fn learn(&mut self, lesson: &Lesson, rate: impl Fn(&str) -> f32, weight_decay: f32) {
        self.step += 1;
        let [first, second] = MOMENTA.map(|kept| 1.0 / (1.0 - kept.powf(self.step as f32)));
        for (name, weights) in &mut self.weights {
            if let Some(seen) = lesson.statistics.get(name) {
                blend(weights, seen, STATISTICS_MOMENTUM);
            }
            let Some(gradient) = lesson.gradients.get(name) else { continue };
            let zeros = || Array::new(weights.shape.clone(), vec![0.0; gradient.values.len()]);
            let [means, squares] = self
                .moments
                .each_mut()
                .map(|all| &mut all.entry(name.clone()).or_insert_with(zeros).values);
            let rate = rate(name);
            let kept = if weights.shape.len() > 1 { 1.0 - rate * weight_decay } else { 1.0 };
            let [weights, means, squares] =
                [&mut weights.values, means, squares].map(|v| v.par_chunks_mut(CHUNK));
            (weights, means, squares, gradient.values.par_chunks(CHUNK)).into_par_iter().for_each(
                |(weights, means, squares, gradients)| {
                    for (((weight, mean), square), gradient) in
                        weights.iter_mut().zip(means).zip(squares).zip(gradients)
                    {
                        // The tiny terms keep an idle weight's moments from becoming subnormal, and slow.
                        *mean = MOMENTA[0] * *mean + (1.0 - MOMENTA[0]) * gradient + 1e-24;
                        *square =
                            MOMENTA[1] * *square + (1.0 - MOMENTA[1]) * gradient * gradient + 1e-24;
                        *weight = kept * *weight
                            - rate * first * *mean / ((second * *square).sqrt() + 1e-8);
                    }
                },
            );
        }
    }

    /// Moves the teacher towards the student, keeping this share of it.
    pub fn teach(&mut self, kept: f32) {
        for (name, teacher) in &mut self.teacher {
            blend(teacher, &self.weights[name], kept);
        }
    }
}

fn blend(average: &mut Array, latest: &Array, kept: f32) {
    let pairs = average.values.iter_mut().zip(&latest.values);
    pairs.for_each(|(average, latest)| *average += (1.0 - kept) * (latest - *average));
}

/// A safetensors file that only the run with the same settings and pictures takes up.
pub struct Checkpoint {
    path: PathBuf,
    run: String,
}

impl Checkpoint {
    const GROUPS: [&str; 4] = ["weights", "teacher", "means", "squares"];

    pub fn new(model: &Path, run: String) -> Self {
        Self { path: model.with_added_extension("checkpoint"), run }
    }

    /// `None` if there is no file, or it is damaged or another run's.
    pub fn load(&self) -> Option<State> {
        let bytes = fs::read(&self.path).ok()?;
        let (_, header) = SafeTensors::read_metadata(&bytes).ok()?;
        let notes =
            header.metadata().as_ref().filter(|notes| notes.get("run") == Some(&self.run))?;
        let tensors = SafeTensors::deserialize(&bytes).ok()?;
        let [weights, teacher, means, squares] = Self::GROUPS.map(|group| {
            let member = |(name, view): (&str, TensorView)| {
                let values = view.data().as_chunks().0.iter().copied().map(f32::from_le_bytes);
                let name = name.strip_prefix(group)?.strip_prefix('/')?;
                Some((name.into(), Array::new(view.shape(), values.collect())))
            };
            tensors.iter().filter_map(member).collect()
        });
        Some(State {
            step: notes.get("step")?.parse().ok()?,
            weights,
            teacher,
            moments: [means, squares],
        })
    }

    /// Replaces the file whole.
    pub fn save(&self, state: &State) -> Result<()> {
        let write = || -> io::Result<()> {
            let groups = [&state.weights, &state.teacher, &state.moments[0], &state.moments[1]];
            let mut views = Vec::new();
            for (group, tensors) in Self::GROUPS.into_iter().zip(groups) {
                for (name, Array { shape, values }) in tensors {
                    let view =
                        TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values));
                    views.push((format!("{group}/{name}"), view.map_err(io::Error::other)?));
                }
            }
            let notes = [("run".into(), self.run.clone()), ("step".into(), state.step.to_string())];
            let bytes = safetensors::serialize(views, Some(HashMap::from(notes)));
            let partial = self.path.with_added_extension("partial");
            let mut file = fs::File::create(&partial)?;
            file.write_all(&bytes.map_err(io::Error::other)?)?;
            file.sync_all()?;
            fs::rename(partial, &self.path)
        };
        write().context(|| format!("cannot write the checkpoint {}", self.path.display()))
    }

    pub fn remove(&self) {
        // One that stays does no harm: it is either resumed or ignored.
        fs::remove_file(&self.path).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(values: [f32; 2]) -> Parameters {
        [("w".into(), Array::new([1, 2], values.into()))].into()
    }

    #[test]
    fn the_first_step_decays_each_weight_and_moves_it_by_the_rate_and_the_teacher_follows() {
        let mut state = State::new(named([1.0, 2.0]), true);
        let lesson = Lesson { gradients: named([30.0, -0.01]), statistics: Parameters::new() };
        state.learn(&lesson, |_| 0.1, 0.5);
        state.teach(0.9);
        let found = [&state.weights, &state.teacher].map(|all| all["w"].values.clone()).concat();
        let close = |(a, b): (&f32, f32)| (a - b).abs() < 1e-5;
        assert!(found.iter().zip([0.85, 2.0, 0.985, 2.0]).all(close), "{found:?}");
    }

    #[test]
    fn only_the_same_run_resumes_and_only_from_a_whole_file() {
        let folder = tempfile::tempdir().unwrap();
        let checkpoint = |run: &str| Checkpoint::new(&folder.path().join("m.onnx"), run.into());
        let state = State { step: 3, ..State::new(named([1.0, 2.0]), true) };
        checkpoint("a").save(&state).unwrap();
        assert_eq!((checkpoint("a").load(), checkpoint("b").load()), (Some(state), None));
        let bytes = fs::read(checkpoint("a").path).unwrap();
        fs::write(checkpoint("a").path, &bytes[..bytes.len() - 1]).unwrap();
        assert_eq!(checkpoint("a").load(), None);
    }
}
