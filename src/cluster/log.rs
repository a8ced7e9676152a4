//! The log in the bucket: an object for each batch, named by the sequence number of its first op.
//!
//! A batch is committed by creating the next name, so of two writers only one succeeds. A name is
//! never freed, or a writer that had been paused could create it again and acknowledge a write that
//! nobody will read. Reclaiming leaves a *stub* in its place, with the batch's id and nothing else.

use std::io::Write;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::Bucket;
use crate::domain::{Context, Error, Result};
use crate::store::{Magic, Version};

const FOLDER: &str = "log";

/// Holds a sequence number up to which the log is all stubs.
const RECLAIMED: &str = "reclaimed";

/// Objects read or reclaimed at a time.
const AHEAD: usize = 16;
const AHEAD_BYTES: u64 = 48 << 20;

/// Drawn at random, so that a writer whose answer was lost can tell its own batch.
type BatchId = [u8; 16];

pub(super) struct Entry {
    id: BatchId,
    /// An encoded `store::Record`. A stub's is empty.
    pub record: Bytes,
    pub version: Version,
}

pub(super) struct Listed {
    pub follows: u64,
    bytes: u64,
}

pub(super) enum Race {
    Won,
    Lost,
}

fn name(first: u64) -> String {
    format!("{FOLDER}/{first:020}")
}

fn encode(id: BatchId, record: &[u8]) -> Bytes {
    let mut bytes = Vec::with_capacity(record.len() + 128);
    let body = |out: &mut dyn Write| out.write_all(&id).and_then(|()| out.write_all(record));
    Magic::BATCH.wrap(&mut bytes, |out| body(out)).expect("memory takes every write");
    bytes.into()
}

fn decode(object: Bytes) -> Result<Entry> {
    let body = Magic::BATCH.unwrap(&object, None)?;
    let (&id, record) =
        body.split_first_chunk().ok_or_else(|| Error::corrupt("it is cut short"))?;
    Ok(Entry { id, record: object.slice_ref(record), version: Magic::BATCH.check_header(&object)? })
}

impl Bucket {
    /// The batch that follows a sequence number, if there is one yet.
    pub(super) async fn batch_after(&self, sequence: u64) -> Result<Option<Entry>> {
        let name = name(sequence + 1);
        self.get(&name).await?.map(decode).transpose().context(|| format!("{name} in the bucket"))
    }

    /// Reads listed batches ahead of their use, each with the sequence number that it follows.
    pub(super) fn read_ahead(
        &self,
        listed: Vec<Listed>,
    ) -> impl Stream<Item = Result<(u64, Option<Entry>)>> {
        let largest = listed.iter().map(|batch| batch.bytes).fold(1, u64::max);
        let read = |Listed { follows, .. }| {
            let bucket = self.clone();
            super::spawned(async move { Ok((follows, bucket.batch_after(follows).await?)) })
        };
        stream::iter(listed).map(read).buffered(((AHEAD_BYTES / largest) as usize).clamp(2, AHEAD))
    }

    /// Tries to commit an encoded record after `follows`.
    pub(super) async fn append(&self, follows: u64, record: &[u8]) -> Result<Race> {
        let id = super::random();
        let (name, object) = (name(follows + 1), encode(id, record));
        // A store may refuse both of two writers that collide.
        for _ in 0..5 {
            let created = self.create(&name, object.clone()).await;
            if created == Ok(true) {
                return Ok(Race::Won);
            }
            // Whatever the answer was, the batch may be there.
            match (self.batch_after(follows).await, created) {
                (Ok(Some(entry)), _) if entry.id == id => return Ok(Race::Won),
                (Ok(Some(_)), _) => return Ok(Race::Lost),
                (_, Err(error)) | (Err(error), _) => return Err(error),
                (Ok(None), Ok(_)) => {}
            }
        }
        Err(Error::unavailable(format!(
            "the bucket says that {name} exists, and has no such object"
        )))
    }

    /// Turns the batches up to a checkpoint's sequence number into stubs.
    pub(super) async fn reclaim_log(&self, horizon: u64) -> Result<()> {
        let noted = self.get(RECLAIMED).await?.unwrap_or_default();
        let done = String::from_utf8_lossy(&noted).parse().unwrap_or(0);
        if done >= horizon {
            return Ok(());
        }
        let listed =
            self.listed_after(done).await?.into_iter().filter(|batch| batch.follows < horizon);
        let stub = |(follows, entry): (u64, Option<Entry>)| async move {
            let Some(entry) = entry else { return Ok(()) };
            self.put(&name(follows + 1), encode(entry.id, &[])).await
        };
        self.read_ahead(listed.collect()).try_for_each_concurrent(AHEAD, stub).await?;
        self.put(RECLAIMED, horizon.to_string().into()).await
    }

    /// A listing has every batch that was committed before it began, and may skip later ones.
    pub(super) async fn listed_after(&self, sequence: u64) -> Result<Vec<Listed>> {
        let listed = self.list(FOLDER, &format!("{sequence:020}")).await?.into_iter();
        let parse = |(name, object): (String, object_store::ObjectMeta)| {
            Some(Listed { follows: name.parse::<u64>().ok()?.checked_sub(1)?, bytes: object.size })
        };
        Ok(listed.filter_map(parse).collect())
    }
}
