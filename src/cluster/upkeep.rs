//! When a node writes a checkpoint, and reclaims the bucket's space.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::bucket::{Draft, History, Index, Retention, folder_of};
use super::replica::Replica;
use super::uneven;
use crate::domain::{Error, ErrorKind, Result, Shard};
use crate::metrics;

/// What a checkpoint replaces is kept for this many intervals, and as long as it takes to read.
const GRACE_INTERVALS: u32 = 10;
const READ_BYTES_PER_SECOND: u64 = 20_000_000;

/// Deleted data leaves the bucket within `erase_within`, which is shared out: a half for the store to
/// rewrite its files, an eighth for a checkpoint to fall due, a quarter for readers of the old one,
/// and an eighth for the upload and the intervals.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub interval: Duration,
    pub erase_within: Duration,
}

impl Schedule {
    pub fn store_erases_within(self) -> Duration {
        self.erase_within / 2
    }

    /// However little has been written, a checkpoint this old is replaced.
    fn oldest(self) -> Duration {
        self.erase_within / 8
    }

    fn retention(self, index: &Index) -> Retention {
        let reading = Duration::from_secs(index.bytes() / READ_BYTES_PER_SECOND);
        let grace = (self.interval * GRACE_INTERVALS + reading).min(self.erase_within / 4);
        Retention { grace, deleted_data: self.oldest() + grace }
    }

    /// How long a node waits between steps.
    fn step(self) -> Duration {
        self.interval.min(self.erase_within / 64)
    }
}

pub(super) struct Upkeep {
    history: History,
    replica: Arc<Replica>,
    schedule: Schedule,
    /// Held while a draft lives, since that keeps deleted data in the cache.
    drafting: Mutex<()>,
}

/// What is remembered from one step to the next.
#[derive(Default)]
struct Memory {
    /// The shard's latest checkpoint.
    upload: String,
    /// What had been replayed when that was made. One that another node wrote is taken to be no
    /// newer than the step before it was seen.
    replayed_at_checkpoint: u64,
    replayed_at_last_step: u64,
    last_full_sweep: Option<Instant>,
}

impl Upkeep {
    pub fn new(history: History, replica: Arc<Replica>, schedule: Schedule) -> Self {
        Self { history, replica, schedule, drafting: Mutex::default() }
    }

    pub async fn run(self: Arc<Self>) {
        let (mut memory, mut complaint) = (Memory::default(), None);
        loop {
            tokio::time::sleep(uneven(self.schedule.step())).await;
            let failure = self.step(&mut memory).await.err();
            if let Some(error) = &failure {
                metrics::upkeep_failed();
                if failure != complaint {
                    tracing::warn!(%error, "a checkpoint or its reclaiming failed, and will be tried again");
                }
            }
            complaint = failure;
        }
    }

    /// Rids the cache of deleted data, and returns what a checkpoint of it would upload.
    pub async fn compact_cache(&self) -> Result<u64> {
        let (_alone, store) = (self.drafting.lock().await, self.replica.store.load_full());
        store.compact().await?;
        if self.shard().index.is_none() {
            return Ok(0);
        }
        let checkpoints = &self.history.checkpoints;
        Ok(checkpoints.draft(&checkpoints.index().await?, store).await?.new_bytes())
    }

    /// Writes a checkpoint, due or not, and returns its sequence number.
    pub async fn checkpoint_now(&self) -> Result<u64> {
        let (_alone, checkpoints) = (self.drafting.lock().await, &self.history.checkpoints);
        for _ in 0..5 {
            let index = checkpoints.index().await?;
            let draft = checkpoints.draft(&index, self.replica.store.load_full()).await?;
            let sequence = draft.sequence();
            if index.latest(self.shard()).is_some_and(|latest| latest.sequence > sequence) {
                tokio::time::sleep(Duration::from_millis(500)).await;
            } else if self.write(draft).await? {
                self.write_catalogue(&index).await?;
                return Ok(sequence);
            }
        }
        Err(Error::unavailable("other nodes kept writing this shard's checkpoint first"))
    }

    /// Deletes all that the newest checkpoints replace, and returns how far the log is gone.
    pub async fn reclaim_now(&self) -> Result<u64> {
        let checkpoints = &self.history.checkpoints;
        let index = checkpoints.expire(Retention::default()).await?;
        for folder in checkpoints.folders().await? {
            checkpoints.sweep(&folder, true).await?;
        }
        let horizon = index.horizon(Duration::ZERO).unwrap_or(0);
        self.history.log.reclaim(horizon).await.map(|()| horizon)
    }

    async fn step(&self, memory: &mut Memory) -> Result<()> {
        // Until the log has been taken over, the bucket stays as nodes of format 1 expect it.
        if self.history.log.root().await?.starts_after.is_none() {
            return Ok(());
        }
        let written = self.checkpoint_if_due(memory).await;
        if self.shard().index == Some(0) {
            self.reclaim(memory).await?;
        }
        written
    }

    /// A checkpoint is due once replaying the log since the last would cost more than uploading it,
    /// which bounds the bytes uploaded for each byte written. Replicas have different files, so the
    /// one that wrote the last checkpoint has the least to upload, and writes the next as well.
    async fn checkpoint_if_due(&self, memory: &mut Memory) -> Result<()> {
        let (_alone, checkpoints) = (self.drafting.lock().await, &self.history.checkpoints);
        let (progress, index) = {
            let index = checkpoints.index().await?;
            (self.replica.progress.borrow().clone(), index)
        };
        let latest = index.latest(self.shard());
        let before = std::mem::replace(&mut memory.replayed_at_last_step, progress.replayed);
        if let Some(latest) = latest.filter(|latest| latest.upload != memory.upload) {
            memory.upload.clone_from(&latest.upload);
            let is_current = latest.sequence >= progress.sequence;
            memory.replayed_at_checkpoint = if is_current { progress.replayed } else { before };
        }

        // Spacing them by the grace bounds how many are kept.
        let spacing = self.schedule.retention(&index).grace / GRACE_INTERVALS / 2;
        let is_aged =
            |share| latest.is_none_or(|last| last.age() >= self.schedule.oldest() / share);
        let is_wanted = match latest {
            None => progress.sequence > 0,
            Some(last) if last.age() < spacing || last.sequence > progress.sequence => false,
            Some(last) => last.sequence < progress.sequence || last.has_deleted_data && is_aged(2),
        };
        if is_wanted && progress.stale.is_none() {
            let draft = checkpoints.draft(&index, self.replica.store.load_full()).await?;
            let has_most = draft.new_bytes() <= draft.bytes() / 2;
            let replayed = progress.replayed - memory.replayed_at_checkpoint;
            if replayed >= draft.new_bytes() || is_aged(if has_most { 2 } else { 1 }) {
                self.write(draft).await?;
            }
        }
        Ok(())
    }

    async fn write(&self, draft: Draft) -> Result<bool> {
        let checkpoints = &self.history.checkpoints;
        checkpoints.upload(&draft).await.inspect_err(|error| {
            if error.kind() == ErrorKind::Corrupt {
                self.replica.report_damage(error.clone());
            }
        })?;
        let (sequence, bytes, uploaded) = (draft.sequence(), draft.bytes(), draft.new_bytes());
        let is_added = checkpoints.add(draft).await?;
        if is_added {
            tracing::info!(shard = %self.shard(), sequence, bytes, uploaded, "wrote a checkpoint");
        }
        Ok(is_added)
    }

    /// Every shard has the same catalogue, so the first one writes it for all.
    async fn write_catalogue(&self, index: &Index) -> Result<()> {
        let (checkpoints, mut index) = (&self.history.checkpoints, index.clone());
        let snapshot = self.replica.store.load().snapshot();
        while self.shard().index == Some(0)
            && index.latest(Shard::EMPTY).is_none_or(|latest| latest.sequence < snapshot.sequence)
        {
            checkpoints.write(checkpoints.draft_catalogue(&index, snapshot.clone()).await?).await?;
            index = checkpoints.index().await?;
        }
        Ok(())
    }

    async fn reclaim(&self, memory: &mut Memory) -> Result<()> {
        let (checkpoints, log) = (&self.history.checkpoints, &self.history.log);
        let before = checkpoints.index().await?;
        let catalogue = before.latest(Shard::EMPTY).map(|latest| latest.sequence);
        if before.latest(self.shard()).map(|latest| latest.sequence) > catalogue {
            self.write_catalogue(&before).await?;
        }

        // A full sweep finds what crashes and paused writers have left. Any failure leads to one.
        let last =
            memory.last_full_sweep.take().filter(|at| at.elapsed() < self.schedule.oldest() / 2);
        let retention = self.schedule.retention(&before);
        let index = checkpoints.expire(retention).await?;
        let folders: HashSet<_> = if last.is_some() {
            let expired = before.checkpoints.iter().filter(|old| !index.checkpoints.contains(old));
            expired.map(|old| folder_of(old.shard())).collect()
        } else {
            checkpoints.folders().await?
        };
        for folder in folders {
            checkpoints.sweep(&folder, false).await?;
        }
        let horizon = index.horizon(retention.grace).unwrap_or(0);
        if last.is_none() || horizon > log.known_root().reclaimed {
            log.reclaim(horizon).await?;
        }
        memory.last_full_sweep = Some(last.unwrap_or_else(Instant::now));
        Ok(())
    }

    fn shard(&self) -> Shard {
        self.replica.store.load().snapshot().shard
    }
}
