//! What encodes a collection's pictures: an encoder of this process, or of another node.

use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Engine;
use super::questions::{Question, decode, encode};
use crate::cluster::Node;
use crate::cluster::messages::{LoadedModel, Topic};
use crate::domain::{Context, Error, Result, excerpt};
use crate::encoder::{Encoded, Encoder, Lane};
use crate::store::Collection;

/// The pictures that one call has at other nodes at a time.
const REMOTE_WINDOW: usize = 32;

pub(super) enum Coder {
    Here(Arc<Encoder>),
    Elsewhere { node: Arc<Node>, fingerprint: String },
}

impl Coder {
    /// How many calls in flight keep it busy.
    pub fn window(&self) -> usize {
        if let Self::Here(encoder) = self { encoder.window() } else { REMOTE_WINDOW }
    }

    pub async fn encode(&self, image: Bytes, lane: Lane, thumbnail: bool) -> Result<Encoded> {
        match self {
            Self::Here(encoder) => encoder.encode_with(image, lane, thumbnail).await,
            Self::Elsewhere { node, fingerprint } => {
                let question = Encode {
                    fingerprint: fingerprint.clone(),
                    image: image.into(),
                    lane,
                    thumbnail,
                };
                let answer = node.ask_encoder(fingerprint, encode(&question)).await;
                decode::<Result<Encoded>>(&answer.context(|| "no node with the model answers")?)?
            }
        }
    }
}

impl Engine {
    /// The models that pictures can be encoded with, here or by a peer.
    pub fn loaded_models(&self) -> Vec<LoadedModel> {
        let others = self.backing.node().map(|node| node.offered()).unwrap_or_default();
        self.models
            .described()
            .into_iter()
            .chain(others)
            .unique_by(|model| model.fingerprint.clone())
            .collect()
    }

    pub(super) fn model_named(&self, name: &str) -> Result<LoadedModel> {
        let all = self.loaded_models();
        match &all
            .iter()
            .filter(|model| model.name == name || model.fingerprint == name)
            .collect_vec()[..]
        {
            [model] => Ok((*model).clone()),
            [] => Err(Error::not_found(format!(
                "the model {} is not loaded; the server has {}, and loads others with --model",
                excerpt(name),
                super::models::listed(&all)
            ))),
            _ => Err(Error::invalid(format!(
                "several models are called {name:?}; name one by its fingerprint: {}",
                super::models::listed(&all)
            ))),
        }
    }

    pub(super) fn coder(&self, collection: &Collection) -> Result<Coder> {
        self.models.of(collection, &self.backing.store()).map(Coder::Here).or_else(|error| {
            let elsewhere = self.backing.node().zip(collection.model.as_ref());
            let elsewhere = elsewhere.filter(|(node, used)| {
                node.offered().iter().any(|model| model.fingerprint == used.fingerprint)
            });
            let (node, used) = elsewhere.ok_or(error)?;
            Ok(Coder::Elsewhere { node: node.clone(), fingerprint: used.fingerprint.clone() })
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Encode {
    fingerprint: String,
    image: Vec<u8>,
    lane: Lane,
    thumbnail: bool,
}

impl Question for Encode {
    const TOPIC: Topic = Topic::Encode;
    /// A picture that one node cannot read is not offered to the next.
    type Answer = Result<Encoded>;

    async fn answer(&self, engine: &Engine) -> Result<Self::Answer> {
        let encoder = engine.models.with_fingerprint(&self.fingerprint);
        let encoder = encoder.ok_or_else(|| Error::unavailable("it no longer has the model"))?;
        let _turn = (self.lane == Lane::Query).then(|| engine.picture_turn()).transpose()?;
        Ok(encoder.encode_with(self.image.clone().into(), self.lane, self.thumbnail).await)
    }
}
