//! The log in the bucket: an object for each batch, named by the sequence number of its first write.
//!
//! A batch is committed by creating the next name, so of two writers only one succeeds. Reclaiming
//! frees names, and a writer that had been paused can create one of them again. Such an object must
//! be neither acknowledged nor applied. So the *root* says how far the log may have been deleted, it
//! is raised before any deletion, and whoever creates or reads a batch reads the root afterwards.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::batch::{Batch, BatchId, ListedBatch, Next};
use super::document;
use super::format1::OldBucket;
use super::objects::Objects;
use crate::cluster::random;
use crate::cluster::tasks::spawned;
use crate::domain::{Context, Error, Result};

const ROOT: &str = "root";

/// Batches are read ahead of their use, up to this many and this many bytes.
const AHEAD: usize = 16;
const AHEAD_BYTES: u64 = 48 << 20;

/// A folder of the log has at most this many names.
const FOLDER_NAMES: u64 = 10_000;

const VOUCHERS: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Root {
    /// Batches up to this sequence number may have been deleted. It never falls.
    pub reclaimed: u64,
    /// This log has the writes after this number, and that of format 1 has the others. It is set
    /// once, when that one has been fenced.
    pub starts_after: Option<u64>,
}

impl Root {
    fn is_in_old_log(self, follows: u64) -> bool {
        self.starts_after.is_none_or(|start| follows < start)
    }
}

#[derive(Debug, PartialEq)]
pub enum Race {
    Won,
    Lost,
}

#[derive(Clone)]
pub struct Log {
    /// The folder that is named after the bucket's identity.
    home: Objects,
    batches: Objects,
    old: OldBucket,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    /// `None` in a bucket that only nodes of format 1 have used.
    root: Option<Root>,
    /// The newest batch that is known to be committed, with the sequence number that it follows.
    newest: Option<(u64, BatchId)>,
    /// Batches that peers know to be committed.
    vouched: VecDeque<BatchId>,
    /// The last look at the root showed another bucket, or none.
    is_replaced: bool,
}

impl Log {
    /// Writes nothing.
    pub async fn open(home: &Objects, old: OldBucket) -> Result<Self> {
        let seen = Arc::default();
        let log = Self { home: home.clone(), batches: home.within("log"), old, seen };
        log.root().await.map(|_| log)
    }

    /// Gives the log a root, unless it has one.
    pub async fn create_root(&self, root: Root) -> Result<()> {
        if self.seen.lock().root.is_none() {
            self.home.create(ROOT, document::encode(&root)).await?;
        }
        self.root().await.map(drop)
    }

    /// Reads the root. Since it lies under the bucket's identity, this also checks the bucket.
    pub async fn root(&self) -> Result<Root> {
        let before = self.seen.lock().root;
        let now: Option<Root> = document::read(&self.home, ROOT).await?;
        let order = |root: Option<Root>| root.map(|root| (root.reclaimed, root.starts_after));
        if order(now) < order(before) {
            return Err(self.replaced());
        }
        let mut seen = self.seen.lock();
        seen.root = std::cmp::max_by_key(seen.root, now, |&root| order(root));
        Ok(now.unwrap_or_default())
    }

    /// The root as it was last read.
    pub fn known_root(&self) -> Root {
        self.seen.lock().root.unwrap_or_default()
    }

    /// The id of a recent batch that is certainly committed.
    pub fn voucher(&self) -> Option<BatchId> {
        self.seen.lock().newest.map(|(_, id)| id)
    }

    /// Takes a peer's word for a batch, which saves reading the root after it.
    pub fn accept_voucher(&self, id: BatchId) {
        let vouched = &mut self.seen.lock().vouched;
        if !vouched.contains(&id) {
            vouched.truncate(VOUCHERS - 1);
            vouched.push_front(id);
        }
    }

    pub async fn after(&self, sequence: u64) -> Result<Next> {
        if self.known_root().is_in_old_log(sequence) {
            let (next, root) = (self.old.batch_after(sequence).await?, self.root().await?);
            if sequence < root.reclaimed {
                return Ok(Next::Reclaimed);
            } else if root.is_in_old_log(sequence) {
                return Ok(next);
            }
        }
        if self.seen.lock().is_replaced {
            self.check_bucket().await?;
        }
        let name = name(sequence);
        let batch = self.batches.get(&name).await?.map(|object| Batch::decode(&object));
        let is_vouched =
            matches!(&batch, Some(Ok(batch)) if self.seen.lock().vouched.contains(&batch.id));
        if !is_vouched && sequence < self.root().await?.reclaimed {
            return Ok(Next::Reclaimed);
        }
        let Some(batch) = batch else { return Ok(Next::End) };
        let batch = batch.context(|| self.batches.describe(&name))?;
        self.note_committed(sequence, batch.id);
        Ok(Next::Batch(batch))
    }

    /// A listing has every batch that was committed before it began, unless that is reclaimed.
    pub async fn list_after(&self, sequence: u64) -> Result<Vec<ListedBatch>> {
        let mut listed = Vec::new();
        if self.known_root().is_in_old_log(sequence) {
            listed = self.old.list_after(sequence).await?;
        }
        let objects = self.batches.list(&numbered(sequence)).await?;
        listed.extend(
            objects.iter().filter_map(|object| ListedBatch::parse(&object.name, object.size)),
        );
        Ok(listed)
    }

    /// Reads listed batches ahead of their use, each with the sequence number that it follows.
    pub fn read_ahead(
        &self,
        listed: Vec<ListedBatch>,
    ) -> impl Stream<Item = Result<(u64, Next)>> + use<> {
        let (log, largest) =
            (self.clone(), listed.iter().map(|batch| batch.bytes).fold(1, u64::max));
        let read = move |ListedBatch { follows, .. }| {
            let log = log.clone();
            spawned(async move { Ok((follows, log.after(follows).await?)) })
        };
        stream::iter(listed).map(read).buffered(((AHEAD_BYTES / largest) as usize).clamp(2, AHEAD))
    }

    /// Where the batch after a sequence number is, for messages.
    pub fn describe(&self, follows: u64) -> String {
        if self.known_root().is_in_old_log(follows) {
            self.old.describe(follows)
        } else {
            self.batches.describe(&name(follows))
        }
    }

    /// Does what must come before an `append` after `follows`. An error here stores nothing.
    pub async fn prepare(&self, follows: u64) -> Result<Race> {
        // Appending to a folder would fill the mount point of a disk that has gone.
        if self.home.is_folder() || self.seen.lock().is_replaced {
            self.check_bucket().await?;
        }
        if self.known_root().starts_after.is_none() && self.old.fence(follows).await? {
            let start = |root: &mut Root| _ = root.starts_after.get_or_insert(follows);
            document::update(&self.home, ROOT, start).await?;
            self.root().await?;
        }
        Ok(if self.known_root().is_in_old_log(follows) { Race::Lost } else { Race::Won })
    }

    /// Tries to commit an encoded record after `follows`. After an error it may be committed or not.
    pub async fn append(&self, follows: u64, record: &[u8]) -> Result<Race> {
        let id = random();
        let (name, object) = (name(follows), Batch::encode(id, record));
        // A store may refuse both of two writers that collide.
        for _ in 0..5 {
            let created = self.batches.create(&name, object.clone()).await;
            // Whatever the answer was, the batch may be there.
            let found = match &created {
                Ok(true) => Some(object.clone()),
                _ => self
                    .batches
                    .get(&name)
                    .await
                    .or_else(|error| created.clone().and(Err(error)))?,
            };
            if follows < self.check_bucket().await?.reclaimed {
                _ = self.batches.delete([name]).await;
                return Err(Error::unavailable(
                    "the log was reclaimed while this node wrote to it",
                ));
            }
            match found {
                Some(found) if found == object => {
                    self.note_committed(follows, id);
                    return Ok(Race::Won);
                }
                Some(_) => return Ok(Race::Lost),
                None => _ = created?,
            }
        }
        Err(self.home.failure(format!("it says that {name} exists, and has no such object")))
    }

    /// Deletes the batches up to a sequence number that every id has a checkpoint of.
    pub async fn reclaim(&self, horizon: u64) -> Result<()> {
        let raise = |root: &mut Root| {
            if !root.is_in_old_log(horizon) {
                root.reclaimed = root.reclaimed.max(horizon);
            }
        };
        let root = document::update(&self.home, ROOT, raise).await?;
        let is_free = |name: &str| {
            ListedBatch::parse(name, 0).is_some_and(|batch| batch.follows < root.reclaimed)
        };
        let names = self.batches.list("").await?.into_iter().map(|object| object.name);
        self.batches.delete(names.filter(|name| is_free(name))).await?;
        self.batches.discard_unfinished(is_free).await?;
        match root.starts_after {
            Some(end) if end > 0 && root.reclaimed >= end => self.old.erase(end).await,
            _ => Ok(()),
        }
    }

    /// Reads the root, and checks that this is not an older copy of the bucket either.
    async fn check_bucket(&self) -> Result<Root> {
        let (newest, is_replaced) = {
            let seen = self.seen.lock();
            (seen.newest, seen.is_replaced)
        };
        let lost = async {
            let kept = newest.filter(|&(follows, _)| follows >= self.known_root().reclaimed);
            let Some((follows, id)) = kept else { return Ok(None) };
            // An older copy that has since been written to has another batch by this name.
            let is_there = if is_replaced {
                let object = self.batches.get(&name(follows)).await?;
                object
                    .is_some_and(|object| Batch::decode(&object).is_ok_and(|batch| batch.id == id))
            } else {
                self.batches.size(&name(follows)).await?.is_some()
            };
            Ok((!is_there).then_some(follows))
        };
        let (mut root, lost) = tokio::try_join!(self.root(), lost)?;
        if let Some(follows) = lost {
            root = self.root().await?;
            if follows >= root.reclaimed {
                return Err(self.replaced());
            }
        }
        self.seen.lock().is_replaced = false;
        Ok(root)
    }

    fn replaced(&self) -> Error {
        self.seen.lock().is_replaced = true;
        Error::unavailable(format!(
            "the bucket {} no longer holds the data that this node follows: it was emptied, \
             replaced or unmounted; put it back",
            self.home.url()
        ))
    }

    fn note_committed(&self, follows: u64, id: BatchId) {
        let newest = &mut self.seen.lock().newest;
        *newest = (*newest).max(Some((follows, id)));
    }
}

fn name(follows: u64) -> String {
    numbered(follows + 1)
}

fn numbered(first: u64) -> String {
    format!("{:016}/{first:020}", first / FOLDER_NAMES)
}
