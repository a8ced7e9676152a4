//! When a node writes a checkpoint, and reclaims the bucket's space.

use std::sync::Arc;
use std::time::Duration;

use super::Bucket;
use super::replica::Replica;
use crate::domain::Result;
use crate::metrics;

/// However little has been written, a checkpoint this old is replaced, and deleted items go with it.
const OLDEST: Duration = Duration::from_secs(24 * 60 * 60);

/// What a checkpoint replaces is kept for this many intervals.
const GRACE: u32 = 10;

pub(super) struct Upkeep {
    pub bucket: Bucket,
    pub replica: Arc<Replica>,
    pub interval: Duration,
}

/// What had been replayed at two moments. A checkpoint is taken to be no newer than the step before it was seen.
#[derive(Default)]
struct Tally {
    checkpoint: u64,
    at_checkpoint: u64,
    at_last_step: u64,
}

impl Upkeep {
    pub async fn run(self) {
        let mut tally = Tally::default();
        loop {
            // Uneven waits keep the replicas of a shard from all writing the same checkpoint.
            let share = f64::from(super::random::<1>()[0]) / 255.0;
            tokio::time::sleep(self.interval.mul_f64(0.5 + share)).await;
            if let Err(error) = self.step(&mut tally).await {
                metrics::upkeep_failed();
                tracing::warn!(%error, "a checkpoint or its reclaiming failed, and will be tried again");
            }
        }
    }

    /// A checkpoint is due once replaying the log since the last would cost more than reading it.
    /// That bounds both the time to restore and the bytes uploaded for each byte written.
    async fn step(&self, tally: &mut Tally) -> Result<()> {
        let (store, progress) =
            (self.replica.store.load_full(), self.replica.progress.borrow().clone());
        let (shard, all) = (store.snapshot().shard, self.bucket.checkpoints().await?);
        let last =
            all.iter().filter(|found| found.shard == shard).max_by_key(|found| found.sequence);
        let sequence = last.map_or(0, |last| last.sequence);
        if std::mem::replace(&mut tally.checkpoint, sequence) != sequence {
            tally.at_checkpoint =
                if progress.sequence == sequence { progress.replayed } else { tally.at_last_step };
        }
        tally.at_last_step = progress.replayed;
        let since = tally.at_checkpoint;

        let is_due = last.is_none_or(|last| {
            progress.replayed - since >= last.object.size || last.age() >= OLDEST
        });
        let is_recent = last.is_some_and(|last| last.age() < self.interval / 2);
        if is_due && !is_recent && progress.sequence > sequence && progress.stale.is_none() {
            self.bucket.write_checkpoint(store).await?;
            tracing::info!(%shard, sequence = progress.sequence, "wrote a checkpoint");
        }
        if shard.index == Some(0) {
            self.bucket.reclaim(&all, self.interval * GRACE).await?;
        }
        Ok(())
    }
}
