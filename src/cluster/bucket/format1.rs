//! Everything that is particular to a bucket of format 1.
//!
//! Its log is `log/N`, and its checkpoints are backups in `checkpoints/`. Its nodes take a successful
//! create for a commit, without reading anything afterwards. So the log is ended by a *fence*, an
//! object at the next name that they cannot read, and no name in it is ever freed: batches are
//! reclaimed by overwriting them. A new bucket is fenced too, at the first name.

use std::path::Path;

use bytes::Bytes;

use super::batch::{Batch, ListedBatch, Next};
use super::objects::{Listed, Objects};
use crate::cluster::tasks::for_each;
use crate::domain::{Context, Result, Shard};
use crate::store::{self, Magic};

/// Holds a sequence number up to which the log has no data.
const RECLAIMED: &str = "reclaimed";

#[derive(Clone)]
pub struct OldBucket {
    top: Objects,
    log: Objects,
    checkpoints: Objects,
}

/// A checkpoint.
#[derive(Clone, Debug)]
pub struct Archive {
    pub shard: Shard,
    pub sequence: u64,
    object: Listed,
}

impl OldBucket {
    pub fn new(top: &Objects) -> Self {
        Self { top: top.clone(), log: top.within("log"), checkpoints: top.within("checkpoints") }
    }

    pub fn describe(&self, follows: u64) -> String {
        self.log.describe(&name(follows))
    }

    pub async fn batch_after(&self, sequence: u64) -> Result<Next> {
        match self.log.get(&name(sequence)).await? {
            Some(object) if object != fence() => {
                let batch = Batch::decode(&object).context(|| self.describe(sequence))?;
                Ok(if batch.payload.is_empty() { Next::Reclaimed } else { Next::Batch(batch) })
            }
            _ => Ok(Next::End),
        }
    }

    pub async fn list_after(&self, sequence: u64) -> Result<Vec<ListedBatch>> {
        let (listed, fence) = (self.log.list(&format!("{sequence:020}")).await?, fence());
        let batches = listed.into_iter().filter(|object| object.size != fence.len() as u64);
        Ok(batches.filter_map(|object| ListedBatch::parse(&object.name, object.size)).collect())
    }

    /// Tries to end the log after a sequence number, and says whether a fence is there now.
    pub async fn fence(&self, follows: u64) -> Result<bool> {
        let name = name(follows);
        Ok(self.log.create(&name, fence()).await? || self.log.get(&name).await? == Some(fence()))
    }

    pub async fn archives(&self) -> Result<Vec<Archive>> {
        let parse = |object: Listed| {
            let stem = object.name.strip_suffix(".tar")?.split('.').next()?;
            let (sequence, shard) = stem.split_once('-')?;
            let (shard, sequence) = (shard.replace("-of-", "/").parse(), sequence.parse());
            Some(Archive { shard: shard.ok()?, sequence: sequence.ok()?, object })
        };
        Ok(self.checkpoints.list("").await?.into_iter().filter_map(parse).collect())
    }

    pub async fn unpack(&self, archive: &Archive, folder: &Path) -> Result<()> {
        let (Listed { name, size, .. }, folder) = (&archive.object, folder.to_owned());
        self.checkpoints
            .download(name, *size, move |tar| store::restore(tar, &folder).map(drop))
            .await
    }

    /// Removes all data from a bucket whose log was fenced after `end`, and has been checkpointed.
    pub async fn erase(&self, end: u64) -> Result<()> {
        let noted = self.top.get(RECLAIMED).await?.unwrap_or_default();
        let done = String::from_utf8_lossy(&noted).parse().unwrap_or(0);
        if done < end {
            let batches = self.list_after(done).await?;
            let overwrite = |batch: ListedBatch| async move {
                self.log.put(&name(batch.follows), fence()).await
            };
            for_each(batches, 16, overwrite).await?;
            self.log.discard_unfinished(|_| true).await?;
            self.top.put(RECLAIMED, end.to_string().into()).await?;
        }
        let archives = self.archives().await?;
        self.checkpoints.delete(archives.into_iter().map(|archive| archive.object.name)).await?;
        self.checkpoints.discard_unfinished(|_| true).await
    }
}

fn name(follows: u64) -> String {
    format!("{:020}", follows + 1)
}

/// A batch's header with the version 2, and its checksum.
fn fence() -> Bytes {
    let mut bytes = Magic::BATCH.header().to_vec();
    bytes[8..12].copy_from_slice(&2_u32.to_le_bytes());
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes.into()
}
