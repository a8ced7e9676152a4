//! Whether a run is working: its score on what was held out, and the signs of collapse.

use std::fmt;

use serde::Serialize;

use super::corpus::Corpus;
use super::network::Network;
use crate::dataset::Pair;
use crate::domain::{Code, Error, Result, Silent};
use crate::eval::{BitUse, Entry, Matching, Query, Retrieval};
use crate::model::convnet::Parameters;

/// How many training pictures are examined for collapse.
const EXAMINED: usize = 1000;

/// The score of the labelled pictures or pairs that were held out.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Validation {
    /// Each picture is looked up among the others.
    Retrieval {
        pictures: usize,
        map: f64,
        chance: f64,
    },
    Matching(Matching),
}

impl Validation {
    pub(super) fn of(
        network: &Network,
        weights: &Parameters,
        corpus: &Corpus,
    ) -> Result<Option<Self>> {
        if !corpus.held_out_pairs.is_empty() {
            let pairs = &corpus.held_out_pairs;
            let codes = codes(&network.encode(weights, &Pair::pictures(pairs))?);
            let distances = codes.chunks(2).map(|pair| pair[0].distance(&pair[1]));
            return Ok(Some(Self::Matching(Matching::of(
                distances.zip(pairs.iter().map(|p| p.similar)),
            ))));
        }
        if corpus.held_out.is_empty() {
            return Ok(None);
        }
        let query = |(outputs, &place): (Vec<f32>, &usize)| {
            let (labels, digest) = (corpus.labels[place].clone(), corpus.photos[place].digest);
            Query { entry: Entry { code: Code::from_outputs(&outputs), labels, digest }, outputs }
        };
        let outputs = network.encode(weights, &corpus.held_out)?;
        let queries: Vec<_> = outputs.into_iter().zip(&corpus.held_out).map(query).collect();
        let database: Vec<_> = queries.iter().map(|query| &query.entry).collect();
        let found = Retrieval::measure(&Vec::from_iter(&queries), &database, &[], &Silent);
        Ok(Some(Self::Retrieval {
            pictures: found.queries,
            map: found.hamming.map,
            chance: found.chance,
        }))
    }
}

impl fmt::Display for Validation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retrieval { map, .. } => write!(f, "held-out mAP {map:.3}"),
            Self::Matching(matching) => {
                write!(f, "held-out false positives {:.3}", matching.false_positives_at_95_recall)
            }
        }
    }
}

/// How the training pictures use the bits. Fails if the codes are of no use.
pub(super) fn examine(network: &Network, weights: &Parameters, corpus: &Corpus) -> Result<BitUse> {
    judge(&network.encode(weights, &corpus.training[..corpus.training.len().min(EXAMINED)])?)
}

fn judge(outputs: &[Vec<f32>]) -> Result<BitUse> {
    if outputs.iter().flatten().any(|output| !output.is_finite()) {
        return Err(collapse("some outputs are not finite numbers"));
    }
    let bits = outputs[0].len();
    let used = BitUse::of(&Vec::from_iter(&codes(outputs)), bits);
    if 2 * used.constant_bits > bits {
        let constant = used.constant_bits;
        return Err(collapse(format!(
            "{constant} of the {bits} bits are the same for every picture"
        )));
    }
    Ok(used)
}

pub(super) fn collapse(sign: impl fmt::Display) -> Error {
    Error::precondition(format!(
        "training collapsed, so no model was written: {sign}. Check that the pictures differ from \
         one another, or try a lower --learning-rate"
    ))
}

fn codes(outputs: &[Vec<f32>]) -> Vec<Code> {
    outputs.iter().map(|outputs| Code::from_outputs(outputs)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mostly_constant_or_undefined_outputs_are_a_collapse() {
        let with =
            |second: [f32; 3]| judge(&[vec![1.0; 3], second.into()]).map_err(|e| e.to_string());
        assert!(with([-1.0, -1.0, 2.0]).is_ok());
        assert!(with([-1.0, 3.0, 2.0]).unwrap_err().contains("2 of the 3 bits"));
        assert!(with([-1.0, -1.0, f32::NAN]).unwrap_err().contains("not finite"));
    }
}
