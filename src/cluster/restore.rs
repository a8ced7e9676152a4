//! From the bucket to a local store or a backup, and from a backup to the bucket.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use itertools::Itertools;

use super::checkpoint::{self, Checkpoint, cover};
use super::log::Entry;
use super::{Bucket, blocking};
use crate::domain::{Error, Result, Shard};
use crate::store::{self, Backup, Outcome, Record, Snapshot, Store, Tuning};

/// How following the log ended.
#[derive(PartialEq)]
pub(super) enum Followed {
    /// At the goal, or at the end of the log.
    Arrived,
    /// At a stub: the store can only go on from a checkpoint.
    Overtaken,
}

impl Bucket {
    /// Applies the log to a store as far as `goal`, or as it went when this began. It tells
    /// `applied` of each batch and its size.
    pub(super) async fn follow(
        &self,
        store: &Arc<Store>,
        goal: u64,
        applied: impl Fn(Vec<Outcome>, usize),
    ) -> Result<Followed> {
        let sequence = || store.snapshot().sequence;
        // Most often there is nothing or one batch, and reading costs less than listing.
        let next = if sequence() < goal { self.batch_after(sequence()).await? } else { None };
        let Some(next) = next else { return Ok(Followed::Arrived) };
        let mut followed = apply(store, next, &applied).await?;
        if followed == Followed::Arrived && sequence() < goal {
            let mut later = pin!(self.read_ahead(self.listed_after(sequence()).await?));
            while followed == Followed::Arrived
                && sequence() < goal
                && let Some((follows, Some(entry))) = later.try_next().await?
                && follows == sequence()
            {
                followed = apply(store, entry, &applied).await?;
            }
        }
        Ok(followed)
    }

    /// Makes a store of a shard in `folder`, from the newest checkpoints.
    pub(super) async fn restore(&self, shard: Shard, folder: &Path, scratch: &Path) -> Result<()> {
        let (all, folder) = (self.checkpoints().await?, folder.to_owned());
        if let Some([(own, _)]) = cover(&all, shard).as_deref()
            && own.shard == shard
        {
            return self
                .download(&own.object, move |tar| store::restore(tar, &folder).map(drop))
                .await;
        }
        let backup = Backup::new(io::BufWriter::new(tempfile::tempfile_in(scratch)?));
        let (backup, snapshot) = match cover(&all, shard) {
            Some(_) => self.assemble(&all, shard, 0, backup, scratch).await?,
            None => (backup, Snapshot::default()),
        };
        blocking(move || {
            let mut archive =
                backup.finish(&snapshot, shard)?.into_inner().map_err(io::Error::from)?;
            io::Seek::rewind(&mut archive)?;
            store::restore(io::BufReader::new(archive), &folder).map(drop)
        })
        .await
    }

    /// Adds every item and model to a backup, as of the end of the log, and returns the snapshot to
    /// finish it with. It needs room in `scratch` for one checkpoint at a time.
    pub async fn back_up<W: Write + Send + 'static>(
        &self,
        backup: Backup<W>,
        scratch: &Path,
    ) -> Result<(Backup<W>, Snapshot)> {
        let all = self.checkpoints().await?;
        let end = self.end_of_log(&all).await?;
        let (mut backup, snapshot) =
            self.assemble(&all, Shard::WHOLE, end, backup, scratch).await?;
        for fingerprint in models_of(&snapshot) {
            if let Some(onnx) = self.model(fingerprint).await? {
                let fingerprint = fingerprint.to_owned();
                backup = blocking(move || backup.add_model(&fingerprint, &onnx).map(|()| backup))
                    .await?;
            }
        }
        Ok((backup, snapshot))
    }

    /// A sequence number in the last batch.
    pub(super) async fn end_of_log(&self, checkpoints: &[Checkpoint]) -> Result<u64> {
        let newest = checkpoints.iter().map(|found| found.sequence).max().unwrap_or(0);
        Ok(self.listed_after(newest).await?.pop().map_or(newest, |last| last.follows + 1))
    }

    /// Brings each checkpoint that covers a shard to one sequence number, and takes its share of the items.
    async fn assemble<W: Write + Send + 'static>(
        &self,
        all: &[Checkpoint],
        shard: Shard,
        least: u64,
        mut backup: Backup<W>,
        scratch: &Path,
    ) -> Result<(Backup<W>, Snapshot)> {
        // Until every hash is in a checkpoint, the log is whole.
        let pieces = match cover(all, shard) {
            Some(pieces) => {
                pieces.into_iter().map(|(found, hashes)| (Some(found), hashes)).collect()
            }
            None => vec![(None, shard.hashes())],
        };
        let mut goal = pieces
            .iter()
            .flat_map(|piece| piece.0)
            .map(|found| found.sequence)
            .fold(least, u64::max);
        let mut catalogue = Snapshot::default();
        for (checkpoint, hashes) in pieces {
            let room = tempfile::tempdir_in(scratch)?;
            let folder = room.path().to_owned();
            if let Some(Checkpoint { object, .. }) = checkpoint {
                let folder = folder.clone();
                self.download(object, move |tar| store::restore(tar, &folder).map(drop)).await?;
            }
            let store = Arc::new(blocking(move || Store::open(&folder, Tuning::default())).await?);
            if self.follow(&store, goal, |_, _| {}).await? == Followed::Overtaken {
                return Err(Error::unavailable(
                    "a checkpoint was replaced while it was being read; try again",
                ));
            }
            let snapshot = store.snapshot();
            if snapshot.sequence < goal {
                return Err(Error::corrupt(format!(
                    "the bucket has lost the log after write {}",
                    snapshot.sequence
                )));
            }
            (goal, catalogue) = (snapshot.sequence, snapshot.emptied());
            backup = blocking(move || {
                let added = backup.add_items(&store, &snapshot, hashes);
                drop((store, room));
                added.map(|()| backup)
            })
            .await?;
        }
        Ok((backup, catalogue))
    }

    /// Makes a backup the first checkpoint of an unused bucket, and returns what it holds.
    pub async fn seed(&self, archive: PathBuf, scratch: &Path) -> Result<Snapshot> {
        let in_use = || {
            Error::precondition(
                "the bucket has been used by a cluster already, or by a restore; restore into another prefix",
            )
        };
        if self.identity().await?.is_some() || !self.checkpoints().await?.is_empty() {
            return Err(in_use());
        }
        let room = tempfile::tempdir_in(scratch)?;
        let (file, folder) = (archive.clone(), room.path().to_owned());
        let store = blocking(move || {
            store::restore(io::BufReader::new(File::open(file)?), &folder)?;
            Store::open(&folder, Tuning::default())
        });
        let store = store.await?;
        let snapshot = store.snapshot();
        if snapshot.shard != Shard::WHOLE {
            return Err(Error::invalid("this is one shard's checkpoint, and not a whole backup"));
        }
        for fingerprint in models_of(&snapshot) {
            if let Some(path) = store.kept_model(fingerprint) {
                self.keep_model(fingerprint, tokio::fs::read(path).await?.into()).await?;
            }
        }
        let copy =
            move |out: &mut dyn Write| Ok(io::copy(&mut File::open(archive)?, out).map(drop)?);
        let name = checkpoint::name(Shard::WHOLE, snapshot.sequence);
        self.upload(&name, copy).await?;
        // A node that started meanwhile has begun another history.
        if self.identity().await?.is_some() {
            self.delete(&name).await?;
            return Err(in_use());
        }
        self.write_catalogue(&snapshot).await?;
        self.claim().await?;
        Ok(Snapshot::clone(&snapshot))
    }

    /// Keeps a model's file, so that any node can load it and any backup hold it.
    pub async fn keep_model(&self, fingerprint: &str, onnx: Bytes) -> Result<()> {
        if self.model_object(fingerprint).await?.is_some() {
            return Ok(());
        }
        self.upload(&format!("models/{fingerprint}.onnx"), move |out| Ok(out.write_all(&onnx)?))
            .await
    }

    /// Copies to a store the models that its collections use, and that it lacks.
    pub async fn fetch_models(&self, store: Arc<Store>) -> Result<()> {
        for fingerprint in models_of(&store.snapshot()) {
            if store.kept_model(fingerprint).is_none()
                && let Some(onnx) = self.model(fingerprint).await?
            {
                let (store, fingerprint) = (store.clone(), fingerprint.to_owned());
                blocking(move || store.keep_model(&fingerprint, &onnx)).await?;
            }
        }
        Ok(())
    }

    async fn model(&self, fingerprint: &str) -> Result<Option<Vec<u8>>> {
        let Some(object) = self.model_object(fingerprint).await? else { return Ok(None) };
        let mut onnx = Vec::new();
        self.download(&object, move |file| Ok(file.read_to_end(&mut onnx).map(|_| Some(onnx))?))
            .await
    }

    async fn model_object(&self, fingerprint: &str) -> Result<Option<object_store::ObjectMeta>> {
        let mut listed = self.list("models", fingerprint).await?.into_iter();
        Ok(listed
            .find(|(name, _)| name.strip_suffix(".onnx") == Some(fingerprint))
            .map(|(_, object)| object))
    }
}

async fn apply(
    store: &Arc<Store>,
    entry: Entry,
    applied: impl Fn(Vec<Outcome>, usize),
) -> Result<Followed> {
    if entry.record.is_empty() {
        return Ok(Followed::Overtaken);
    }
    let (store, bytes) = (store.clone(), entry.record.len());
    applied(
        blocking(move || store.replay(&Record::decode(entry.version, &entry.record)?)).await?,
        bytes,
    );
    Ok(Followed::Arrived)
}

fn models_of(snapshot: &Snapshot) -> Vec<&str> {
    snapshot
        .collections()
        .flat_map(|collection| &collection.model)
        .map(|model| &*model.fingerprint)
        .unique()
        .collect()
}
