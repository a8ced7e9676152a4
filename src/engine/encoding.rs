//! Encoding a collection's pictures, with an encoder of this process or of another node.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::limits::{MAX_BATCH, check_count};
use super::{Engine, ModelInfo};
use crate::cluster::Node;
use crate::domain::{Error, Result, excerpt};
use crate::duplicates::Keep;
use crate::encoder::{Encoded, Encoder, Lane};
use crate::router::{Encode, encode_elsewhere};
use crate::store::Collection;

/// The pictures that one call has at other nodes at a time.
const REMOTE_WINDOW: usize = 32;

pub(super) enum PictureEncoder {
    Local(Arc<Encoder>),
    Remote { node: Arc<Node>, fingerprint: String },
}

impl PictureEncoder {
    /// How many calls in flight keep it busy.
    pub fn window(&self) -> usize {
        if let Self::Local(encoder) = self { encoder.window() } else { REMOTE_WINDOW }
    }

    pub async fn encode(&self, image: Bytes, lane: Lane, keep: Keep) -> Result<Encoded> {
        match self {
            Self::Local(encoder) => encoder.encode_with(image, lane, keep).await,
            Self::Remote { node, fingerprint } => {
                let fingerprint = fingerprint.clone();
                encode_elsewhere(node, &Encode { fingerprint, image, lane, keep }).await
            }
        }
    }
}

impl Engine {
    /// Each picture's code, and the model's fingerprint.
    pub async fn encode(
        &self,
        collection: &str,
        images: Vec<Bytes>,
    ) -> Result<(Vec<Result<Encoded>>, String)> {
        check_count(images.len(), MAX_BATCH, "pictures")?;
        let collection = self.resolve(collection, 0).await?;
        let encoder = self.encoder(&collection)?;
        let _turn = self.picture_turn()?;
        let lane = if images.len() == 1 { Lane::Query } else { Lane::Bulk };
        let encoded = stream::iter(images).map(|image| encoder.encode(image, lane, Keep::Nothing));
        let results = encoded.buffered(encoder.window()).collect().await;
        Ok((results, collection.model.iter().map(|model| &*model.fingerprint).collect()))
    }

    /// The models that pictures can be encoded with, here or by a peer.
    pub fn loaded_models(&self) -> Vec<ModelInfo> {
        let others = self.router.node().map(|node| node.offered()).unwrap_or_default();
        self.models
            .described()
            .into_iter()
            .chain(others.into_iter().map(Into::into))
            .unique_by(|model| model.fingerprint.clone())
            .collect()
    }

    pub(super) fn model_named(&self, name: &str) -> Result<ModelInfo> {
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

    pub(super) fn encoder(&self, collection: &Collection) -> Result<PictureEncoder> {
        self.models
            .of(collection, &self.router.backend().store())
            .map(PictureEncoder::Local)
            .or_else(|error| {
                let elsewhere = self.router.node().zip(collection.model.as_ref());
                let elsewhere = elsewhere.filter(|(node, used)| {
                    node.offered().iter().any(|model| model.fingerprint == used.fingerprint)
                });
                let (node, used) = elsewhere.ok_or(error)?;
                Ok(PictureEncoder::Remote {
                    node: node.clone(),
                    fingerprint: used.fingerprint.clone(),
                })
            })
    }

    /// The outer error is this node's, and the inner one is the picture's.
    pub(super) async fn encode_for_peer(&self, request: Encode) -> Result<Result<Encoded>> {
        let Encode { fingerprint, image, lane, keep } = request;
        let encoder = self.models.with_fingerprint(&fingerprint);
        let encoder = encoder.ok_or_else(|| Error::unavailable("it no longer has the model"))?;
        let _turn = (lane == Lane::Query).then(|| self.picture_turn()).transpose()?;
        Ok(encoder.encode_with(image, lane, keep).await)
    }
}
