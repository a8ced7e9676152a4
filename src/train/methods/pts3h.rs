//! PTS3H: semi-supervised hashing by a teacher and a student (Zhang, Li and Zhang, CN109766463B).
//!
//! The student learns from the labelled pairs, and, on altered views of all the pictures, to agree
//! with a teacher that sees them plain: in its similarities, and in which pairs are the closest.
//! The teacher is a moving average of the student, and becomes the model.

use super::{Objective, Schedule, Step, batch, controls, gentle_rate};
use crate::dataset::Pair;
use crate::domain::{Code, Result};
use crate::model::convnet::Parameters;
use crate::train::Settings;
use crate::train::bridge::{Loss, Matrix, array};
use crate::train::corpus::Corpus;
use crate::train::losses::{self, Verdicts};
use crate::train::network::{Network, Noise, plain};
use crate::train::pass::Pass;
use crate::train::random::Deck;

/// The principal components that the layer may draw on, unless it has more bits than this.
const COMPONENTS: usize = 128;
const LABELLED_BATCH: usize = 64;
const BATCH: usize = 128;
const MIN_STEPS: usize = 600;
const NOISE: Noise = Noise { features: 0.0, hidden: 0.0, components: 0.5 };
const TEACHER_DECAY: f32 = 0.995;
/// ω, the weight of the teacher's terms once the first `RAMP` of the run is over.
const TEACHER_WEIGHT: f32 = 0.8;
const RAMP: f32 = 0.3;
/// γ, the weight of the teacher's pairs beside the consistency term.
const TEACHER_PAIRS: f32 = 2.0;
/// η.
const QUANTISATION: f32 = 0.004;
/// How many pairs are measured to estimate the share of similar ones.
const MEASURED_PAIRS: usize = 2000;

pub struct Pts3h<'a> {
    corpus: &'a Corpus,
    supervision: Supervision,
    everything: Deck<usize>,
    /// Of two pictures drawn at random, the chance that they are similar.
    similar_share: f32,
    schedule: Schedule,
}

enum Supervision {
    Labels(Deck<usize>),
    Pairs(Deck<Pair>),
}

pub fn head(settings: &Settings, sample: &Matrix) -> Parameters {
    controls::itq_within(settings, sample, COMPONENTS.max(settings.bits.bits()), 1.0)
}

impl<'a> Pts3h<'a> {
    pub fn new(
        settings: &Settings,
        network: &Network,
        corpus: &'a Corpus,
        start: &Parameters,
    ) -> Result<Self> {
        let (supervision, batches, similar_share) = if corpus.pairs.is_empty() {
            let deck = Deck::new(&corpus.labelled, LABELLED_BATCH, settings.seed);
            let batches = deck.batches();
            (Supervision::Labels(deck), batches, share_by_labels(corpus))
        } else {
            let deck = Deck::new(&corpus.pairs, LABELLED_BATCH, settings.seed);
            let batches = deck.batches();
            (Supervision::Pairs(deck), batches, share_by_pairs(network, corpus, start)?)
        };
        let everything = Deck::new(&corpus.training, batch(network.body, BATCH), settings.seed);
        let schedule = Schedule {
            steps: MIN_STEPS.max(5 * everything.batches()).max(20 * batches),
            layer_rate: gentle_rate(network.body),
            head_rate: 0.06,
            weight_decay: 0.0,
            teacher: Some(TEACHER_DECAY),
        };
        let schedule = schedule.adjusted(settings, everything.batches());
        Ok(Self { corpus, supervision, everything, similar_share, schedule })
    }

    fn labelled_batch(&mut self, step: usize) -> (Vec<usize>, Verdicts) {
        match &mut self.supervision {
            Supervision::Labels(deck) => {
                let pictures = deck.deal(step);
                let verdicts = Verdicts::of(&Vec::from_iter(
                    pictures.iter().map(|&at| &self.corpus.labels[at]),
                ));
                (pictures, verdicts)
            }
            Supervision::Pairs(deck) => {
                let pairs = deck.deal(step);
                let verdict = |a: usize, b: usize| (a / 2 == b / 2).then_some(pairs[a / 2].similar);
                (Pair::pictures(&pairs), Verdicts::new(2 * pairs.len(), verdict))
            }
        }
    }
}

impl Objective for Pts3h<'_> {
    fn schedule(&self) -> Schedule {
        self.schedule
    }

    fn loss(&mut self, pass: &mut Pass, mut step: Step) -> Result<Loss> {
        let (labelled, verdicts) = self.labelled_batch(step.number);
        let pictures = self.everything.deal(step.number);
        let known = student(pass, &mut step, &labelled)?;
        let h = student(pass, &mut step, &pictures)?;
        let mut teacher = Pass::inferring(step.teacher);
        let taught =
            step.network.outputs(&mut teacher, &plain(&pictures), Noise::default())?.tanh();

        let closest = closest_pairs(taught.clone(), self.similar_share);
        let agreement = losses::consistency(h.clone(), taught)
            + losses::contrastive(h.clone(), closest) * TEACHER_PAIRS;
        let ramp = (-5.0 * (1.0 - step.done / RAMP).max(0.0).powi(2)).exp();
        Ok(losses::contrastive(known, verdicts)
            + agreement * (TEACHER_WEIGHT * ramp)
            + losses::quantisation(h) * QUANTISATION)
    }
}

/// The tanh makes distances behave as Hamming distances do. Without it, a few large outputs meet
/// every margin and leave the other bits to chance.
fn student(pass: &mut Pass, step: &mut Step, pictures: &[usize]) -> Result<Matrix> {
    Ok(step.network.outputs(pass, &step.mixed(pictures), NOISE)?.tanh())
}

/// Calls this share of a batch's pairs similar, the closest ones, and the rest dissimilar.
fn closest_pairs(h: Matrix, share: f32) -> Verdicts {
    let rows = h.dims()[0];
    let similarities = array(losses::similarities(h)).values;
    let mut ranked: Vec<_> = (0..rows).flat_map(|a| &similarities[a * rows..][..a]).collect();
    let place = ((share * ranked.len() as f32) as usize).min(ranked.len() - 1);
    let threshold = **ranked.select_nth_unstable_by(place, |a, b| b.total_cmp(a)).1;
    Verdicts::new(rows, |a, b| Some(similarities[a.max(b) * rows + a.min(b)] > threshold))
}

/// Each picture is paired with itself too, or a few labels a class would give too low a share.
fn share_by_labels(corpus: &Corpus) -> f32 {
    let labels: Vec<_> =
        corpus.labelled.iter().take(MEASURED_PAIRS).map(|&at| &corpus.labels[at]).collect();
    let similar: usize =
        labels.iter().map(|a| labels.iter().filter(|b| a.similar(b)).count()).sum();
    similar as f32 / labels.len().pow(2) as f32
}

/// A table of pairs is usually half similar, however rare such pairs are, so the share is worked
/// out from how often pairs of each kind, and random ones, are close under the starting weights.
fn share_by_pairs(network: &Network, corpus: &Corpus, start: &Parameters) -> Result<f32> {
    let codes = |pictures: &[usize]| -> Result<Vec<_>> {
        Ok(network.encode(start, pictures)?.iter().map(|h| Code::from_outputs(h)).collect())
    };
    let distances = |similar| -> Result<Vec<_>> {
        let pairs = corpus.pairs.iter().filter(|pair| pair.similar == similar).take(MEASURED_PAIRS);
        let codes = codes(&Pair::pictures(&Vec::from_iter(pairs.copied())))?;
        Ok(codes.chunks(2).map(|pair| pair[0].distance(&pair[1])).collect())
    };
    let some = codes(&corpus.training[..corpus.training.len().min(BATCH)])?;
    let random = (0..some.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
    let random = random.map(|(a, b)| some[a].distance(&some[b])).collect();
    Ok(mixture(distances(true)?, distances(false)?, random))
}

/// The share of `random` that is drawn like `similar` and not like `dissimilar`.
fn mixture(mut similar: Vec<u32>, dissimilar: Vec<u32>, random: Vec<u32>) -> f32 {
    similar.sort_unstable();
    let median = similar[similar.len() / 2];
    let close =
        |all: &[u32]| all.iter().filter(|&&d| d <= median).count() as f32 / all.len() as f32;
    let contrast = (close(&similar) - close(&dissimilar)).max(0.05);
    ((close(&random) - close(&dissimilar)) / contrast).clamp(0.0, 0.5)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::train::bridge::matrix;

    #[test]
    fn the_teacher_calls_its_closest_pairs_similar() {
        let angles = [0.0, 0.1, 1.0f32];
        let h = || matrix(3, 2, |row, axis| [angles[row].cos(), angles[row].sin()][axis]);
        let loss = |verdicts| losses::contrastive(h(), verdicts).into_scalar::<f32>();
        assert_eq!(loss(closest_pairs(h(), 0.34)), loss(Verdicts::new(3, |a, b| Some(a + b == 1))));
    }

    #[test]
    fn the_share_of_similar_pairs_is_recovered_from_a_mixture() {
        let (similar, dissimilar) = (vec![1, 2, 3, 9], vec![3, 8, 9, 9]);
        let random = [&similar[..], &dissimilar, &dissimilar, &dissimilar].concat();
        assert_eq!(mixture(similar, dissimilar, random), 0.25);
    }
}
