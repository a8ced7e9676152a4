//! The models in a bucket: one file for each fingerprint, and none for a model that is built in.

use std::io::Cursor;

use bytes::Bytes;
use itertools::Itertools;

use super::objects::Objects;
use crate::domain::Result;
use crate::model::BUILT_IN;
use crate::store::Snapshot;

#[derive(Clone)]
pub struct Models(Objects);

impl Models {
    pub fn new(top: &Objects) -> Self {
        Self(top.within("models"))
    }

    pub async fn keep(&self, fingerprint: &str, onnx: Bytes) -> Result<()> {
        let is_built_in = BUILT_IN.iter().any(|model| model.card().fingerprint == fingerprint);
        let name = name(fingerprint);
        if !is_built_in && self.0.size(&name).await?.is_none() {
            self.0.upload(&name, onnx.len() as u64, Box::new(Cursor::new(onnx))).await?;
        }
        Ok(())
    }

    pub async fn get(&self, fingerprint: &str) -> Result<Option<Bytes>> {
        self.0.get(&name(fingerprint)).await
    }
}

fn name(fingerprint: &str) -> String {
    format!("{fingerprint}.onnx")
}

/// The fingerprints of the models that a snapshot's collections were made with.
pub fn used_by(snapshot: &Snapshot) -> Vec<String> {
    let models = snapshot.collections().flat_map(|collection| &collection.model);
    models.map(|model| model.fingerprint.clone()).unique().collect()
}
