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
use crate::store::{Magic, Record};

const FOLDER: &str = "log";

/// Holds a sequence number up to which the log is all stubs.
const RECLAIMED: &str = "reclaimed";

/// Objects read or reclaimed at a time.
const AHEAD: usize = 16;

/// Drawn at random, so that a writer whose answer was lost can tell its own batch.
type BatchId = [u8; 16];

pub(super) struct Entry {
    id: BatchId,
    /// `None` for a stub.
    pub record: Option<Record>,
    pub bytes: usize,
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

fn decode(object: &[u8], with_record: bool) -> Result<Entry> {
    let body = Magic::BATCH.unwrap(object, None)?;
    let (&id, record) =
        body.split_first_chunk().ok_or_else(|| Error::corrupt("it is cut short"))?;
    let record = (with_record && !record.is_empty()).then(|| Record::decode(record)).transpose()?;
    Ok(Entry { id, record, bytes: object.len() })
}

impl Bucket {
    /// The batch that follows a sequence number, if there is one yet.
    pub(super) async fn batch_after(&self, sequence: u64) -> Result<Option<Entry>> {
        self.batch(sequence + 1, true).await
    }

    /// The later batches that a listing shows, read ahead, each with the number that it follows.
    /// A listing can skip one that is being written.
    pub(super) async fn batches_after(
        &self,
        sequence: u64,
    ) -> Result<impl Stream<Item = Result<(u64, Option<Entry>)>>> {
        let read = async |first: u64| Ok((first - 1, self.batch(first, true).await?));
        Ok(stream::iter(self.firsts_after(sequence).await?).map(read).buffered(AHEAD))
    }

    /// Tries to commit an encoded [`Record`] after `follows`.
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
            match (self.batch(follows + 1, false).await, created) {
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
        let firsts = self.firsts_after(done).await?.into_iter().filter(|&first| first <= horizon);
        let stub = async |first| match self.batch(first, false).await? {
            Some(entry) => self.put(&name(first), encode(entry.id, &[])).await,
            None => Ok(()),
        };
        stream::iter(firsts).map(stub).buffer_unordered(AHEAD).try_collect::<()>().await?;
        self.put(RECLAIMED, horizon.to_string().into()).await
    }

    pub(super) async fn firsts_after(&self, sequence: u64) -> Result<Vec<u64>> {
        let listed = self.list(FOLDER, &format!("{sequence:020}")).await?;
        Ok(listed.into_iter().filter_map(|(name, _)| name.parse().ok()).collect())
    }

    async fn batch(&self, first: u64, with_record: bool) -> Result<Option<Entry>> {
        let Some(object) = self.get(&name(first)).await? else { return Ok(None) };
        let decode = move || {
            decode(&object, with_record).context(|| format!("{} in the bucket", name(first)))
        };
        super::blocking(decode).await.map(Some)
    }
}
