//! What a model says about itself.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::domain::Width;
use crate::picture::Preprocess;

/// The arithmetic of a network. It changes some bits of every code, so it belongs to the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    Fp32,
    Fp16,
    Int8,
}

/// A card before its fingerprint is known.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub name: String,
    pub bits: Width,
    pub preprocess: Preprocess,
    pub precision: Precision,
    pub method: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    pub bits: Width,
    pub preprocess: Preprocess,
    pub precision: Precision,
    /// How the bits were arrived at: `lsh`, `msfp`, `imported` and so on.
    pub method: String,
    /// Codes can be compared only if their models have the same fingerprint.
    pub fingerprint: String,
}

impl Recipe {
    /// The card of a model whose weights `source` identifies. Collections store fingerprints, so
    /// what is hashed here never changes. The name is left out, since it changes no code.
    pub(super) fn card(self, source: &[u8]) -> Card {
        let Self { name, bits, preprocess, precision, method } = self;
        let levels = [preprocess.mean, preprocess.deviation].map(|level| level.map(f32::to_bits));
        let settings = serde_json::to_vec(&(bits, preprocess.resize, levels, precision, &method))
            .expect("these fields always serialise");
        let hash =
            Sha256::new_with_prefix(Sha256::digest(source)).chain_update(settings).finalize();
        Card { name, bits, preprocess, precision, method, fingerprint: hex::encode(&hash[..16]) }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
