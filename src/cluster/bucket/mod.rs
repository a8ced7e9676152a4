//! A cluster's bucket, which holds a log, checkpoints and models. `docs/cluster.md` has the layout.

mod aws;
mod batch;
mod cause;
mod checkpoints;
mod conditions;
mod connect;
mod document;
mod format1;
mod history;
mod index;
mod log;
mod models;
mod objects;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
pub(super) use checkpoints::Draft;
use format1::OldBucket;
pub(super) use history::{Followed, History};
pub(super) use index::{Index, Retention, folder as folder_of};
pub(super) use log::Race;
use log::Root;
use models::Models;
use objects::Objects;

use super::random_name;
use super::tasks::blocking;
use crate::domain::{Error, Result, Shard};
use crate::store::{self, Backup, Snapshot, Store, Tuning};

/// Holds a random name, whose hash is the bucket's identity.
const NAME: &str = "lookalike.id";

#[derive(Clone)]
pub struct Bucket {
    objects: Objects,
    models: Models,
}

impl Bucket {
    /// Credentials and endpoints come from the provider's usual variables, such as `AWS_ENDPOINT_URL`.
    pub fn open(url: &str) -> Result<Self> {
        let objects = connect::connect(url)?;
        Ok(Self { models: Models::new(&objects), objects })
    }

    pub(super) fn url(&self) -> &str {
        self.objects.url()
    }

    /// What tells this bucket's contents from any other's, if it has any.
    pub(super) async fn identity(&self) -> Result<Option<String>> {
        Ok(self.objects.get(NAME).await?.map(|name| identity(&name)))
    }

    /// Opens the history for writing, having named the bucket if it is new.
    pub(super) async fn claim(&self) -> Result<History> {
        conditions::check(&self.objects).await?;
        self.objects.create(NAME, random_name::<16>().into()).await?;
        let history = self.history().await?;
        history.create(Root::default()).await.map(|()| history)
    }

    async fn history(&self) -> Result<History> {
        let unused = || Error::not_found(format!("no cluster has used the bucket {}", self.url()));
        History::open(&self.objects, self.identity().await?.ok_or_else(unused)?).await
    }

    /// Adds every item and model to a backup, as of the end of the log, and returns the snapshot to
    /// finish it with. It needs room in `scratch` for one checkpoint at a time, and only reads the bucket.
    pub async fn back_up<W: Write + Send + 'static>(
        &self,
        backup: Backup<W>,
        scratch: &Path,
    ) -> Result<(Backup<W>, Snapshot)> {
        let (mut backup, snapshot) = self.history().await?.back_up(backup, scratch).await?;
        for fingerprint in models::used_by(&snapshot) {
            if let Some(onnx) = self.models.get(&fingerprint).await? {
                let add = move || backup.add_model(&fingerprint, &onnx).map(|()| backup);
                backup = blocking(add).await?;
            }
        }
        Ok((backup, snapshot))
    }

    /// Makes a backup the first checkpoint of an unused bucket, and returns what it holds.
    pub async fn seed(&self, archive: PathBuf, scratch: &Path) -> Result<Snapshot> {
        if self.identity().await?.is_some() {
            return Err(in_use());
        }
        conditions::check(&self.objects).await?;
        let room = tempfile::tempdir_in(scratch)?;
        let folder = room.path().to_owned();
        let store = blocking(move || {
            store::restore(BufReader::new(File::open(archive)?), &folder)?;
            Store::open(&folder, Tuning::default()).map(Arc::new)
        });
        let store = store.await?;
        let snapshot = store.snapshot();
        if snapshot.shard != Shard::WHOLE {
            return Err(Error::invalid("this is one shard's checkpoint, and not a whole backup"));
        }

        // The name is written last, so until then no node sees any of this.
        let name = Bytes::from(random_name::<16>());
        let identity = identity(&name);
        if let Err(error) = self.fill(identity.clone(), store).await {
            self.discard(&identity).await;
            return Err(error);
        }
        self.objects.create(NAME, name).await?;
        if self.identity().await?.as_ref() != Some(&identity) {
            self.discard(&identity).await;
            return Err(in_use());
        }
        Ok(Snapshot::clone(&snapshot))
    }

    async fn fill(&self, identity: String, store: Arc<Store>) -> Result<()> {
        let snapshot = store.snapshot();
        for fingerprint in models::used_by(&snapshot) {
            if let Some(path) = store.kept_model(&fingerprint) {
                self.models.keep(&fingerprint, tokio::fs::read(path).await?.into()).await?;
            }
        }
        let history = History::open(&self.objects, identity).await?;
        history.create(Root { reclaimed: snapshot.sequence, starts_after: Some(0) }).await?;
        let (checkpoints, index) = (&history.checkpoints, Index::default());
        checkpoints.write(checkpoints.draft(&index, store).await?).await?;
        checkpoints.write(checkpoints.draft_catalogue(&index, snapshot).await?).await?;
        let old = OldBucket::new(&self.objects);
        let is_unused = self.identity().await?.is_none() && old.archives().await?.is_empty();
        if is_unused && old.fence(0).await? { Ok(()) } else { Err(in_use()) }
    }

    /// Removes, if it can, a history that the bucket was never named for.
    async fn discard(&self, identity: &str) {
        let home = self.objects.within(&history::folder(identity));
        let listed = home.list("").await.unwrap_or_default();
        _ = home.delete(listed.into_iter().map(|object| object.name)).await;
    }

    /// Keeps a model's file, so that any node can load it and any backup hold it.
    pub async fn keep_model(&self, fingerprint: &str, onnx: Bytes) -> Result<()> {
        self.models.keep(fingerprint, onnx).await
    }

    /// Copies to a store the models that its collections use, and that it lacks.
    pub async fn fetch_models(&self, store: Arc<Store>) -> Result<()> {
        for fingerprint in models::used_by(&store.snapshot()) {
            if store.kept_model(&fingerprint).is_none()
                && let Some(onnx) = self.models.get(&fingerprint).await?
            {
                let store = store.clone();
                blocking(move || store.keep_model(&fingerprint, &onnx)).await?;
            }
        }
        Ok(())
    }
}

fn identity(name: &[u8]) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(name))
}

fn in_use() -> Error {
    Error::precondition(
        "the bucket has been used by a cluster already, or by a restore; restore into another prefix",
    )
}
