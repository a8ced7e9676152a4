//! The loaded models, and which collection may use which.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use crate::cluster::messages::LoadedModel;
use crate::domain::{Error, Progress, Result};
use crate::encoder::{Encoder, Options};
use crate::model::{BUILT_IN, Card, Model};
use crate::picture::{Decoder, Limits};
use crate::store::{Collection, ModelRef, Store};

/// A model that this node or another has loaded.
#[derive(Clone)]
pub struct ModelInfo {
    pub name: String,
    pub bits: u32,
    pub fingerprint: String,
}

#[derive(Default)]
pub struct Models(Vec<Arc<Encoder>>);

impl Models {
    /// Starts an encoder for each distinct model. They share one decoding budget.
    pub fn start(
        models: Vec<Model>,
        options: Options,
        limits: Limits,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let decoder = Arc::new(Decoder::new(limits));
        let distinct = models.into_iter().unique_by(|model| model.card().fingerprint.clone());
        let start = |model: Model| {
            let encoder = Encoder::start(model, decoder.clone(), options, progress)?;
            let Card { name, bits, fingerprint, .. } = encoder.model().card();
            tracing::info!(model = name, %bits, fingerprint, device = %options.device, "the model is loaded");
            Ok(Arc::new(encoder))
        };
        distinct.map(start).collect::<Result<_>>().map(Self)
    }

    /// Reads a model by its path or name. A copy that the store keeps saves a download.
    pub fn read(store: &Store, name: &str, progress: &dyn Progress) -> Result<Model> {
        let snapshot = store.snapshot();
        let used = snapshot.collections().filter_map(|collection| collection.model.as_ref());
        let built_in = BUILT_IN.iter().find(|model| model.name == name).map(|model| model.card());
        let mut meant = used.filter(|model| match &built_in {
            Some(card) => model.fingerprint == card.fingerprint,
            None => model.name == name && !Path::new(name).exists(),
        });
        match meant.find_map(|model| store.kept_model(&model.fingerprint)) {
            Some(path) => Model::open(&path),
            None => Model::load(name, progress),
        }
    }

    /// Reads the model that a collection was made with.
    pub fn read_used(store: &Store, used: &ModelRef, progress: &dyn Progress) -> Result<Model> {
        match (store.kept_model(&used.fingerprint), built_in_name(&used.fingerprint)) {
            (Some(path), _) => Model::open(&path),
            (None, Some(name)) => Model::load(name, progress),
            (None, None) => Err(Error::not_found(format!(
                "the data folder has lost its copy of the model {:?} (fingerprint {}); give the \
                 file with --model",
                used.name, used.fingerprint
            ))),
        }
    }

    /// The threads that decode pictures for each model.
    pub(super) fn threads(&self) -> usize {
        self.0.first().map_or(0, |encoder| encoder.threads())
    }

    /// The pictures that the encoders work on at once.
    pub(super) fn window(&self) -> usize {
        self.0.iter().map(|encoder| encoder.window()).max().unwrap_or(0)
    }

    pub(super) fn with_fingerprint(&self, fingerprint: &str) -> Option<&Arc<Encoder>> {
        self.0.iter().find(|encoder| encoder.model().card().fingerprint == fingerprint)
    }

    /// The encoder of the very model that made a collection's codes.
    pub(super) fn of(&self, collection: &Collection, store: &Store) -> Result<Arc<Encoder>> {
        let name = &collection.name;
        let Some(ModelRef { name: model, fingerprint }) = &collection.model else {
            return Err(Error::precondition(format!(
                "the collection {name} takes codes only, since it was made with no model; send \
                 codes, or make a collection with a model for pictures"
            )));
        };
        self.with_fingerprint(fingerprint).cloned().ok_or_else(|| {
            let kept = store.kept_model(fingerprint);
            let file = kept.as_deref().and_then(Path::file_name).map(|file| file.to_string_lossy());
            let source = match (built_in_name(fingerprint), file) {
                (Some(name), _) => name.to_owned(),
                (None, Some(file)) => format!("FILE (the data folder has a copy, {file})"),
                (None, None) => "FILE".to_owned(),
            };
            Error::precondition(format!(
                "the collection {name} was made with the model {model:?} (fingerprint \
                 {fingerprint}), and what is loaded is {}; start with --model {source}, or fill a \
                 new collection with the new model. Its codes can still be read and searched",
                listed(&self.described())
            ))
        })
    }

    pub(super) fn described(&self) -> Vec<ModelInfo> {
        let describe = |Card { name, bits, fingerprint, .. }: &Card| ModelInfo {
            name: name.clone(),
            bits: bits.bits() as u32,
            fingerprint: fingerprint.clone(),
        };
        self.0.iter().map(|encoder| describe(encoder.model().card())).collect()
    }

    /// Those that cannot be had again by name, so that a store must keep their files.
    pub(super) fn not_built_in(&self) -> impl Iterator<Item = &Model> {
        let all = self.0.iter().map(|encoder| encoder.model());
        all.filter(|model| built_in_name(&model.card().fingerprint).is_none())
    }
}

pub(super) fn listed(models: &[ModelInfo]) -> String {
    let listed =
        models.iter().map(|model| format!("{:?} ({})", model.name, model.fingerprint)).join(", ");
    if listed.is_empty() { "no model".into() } else { listed }
}

fn built_in_name(fingerprint: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|model| model.card().fingerprint == fingerprint).map(|model| model.name)
}

impl From<LoadedModel> for ModelInfo {
    fn from(LoadedModel { name, bits, fingerprint }: LoadedModel) -> Self {
        Self { name, bits, fingerprint }
    }
}

impl From<ModelInfo> for LoadedModel {
    fn from(ModelInfo { name, bits, fingerprint }: ModelInfo) -> Self {
        Self { name, bits, fingerprint }
    }
}
