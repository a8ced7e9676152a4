//! Checkpoints: backups of single shards, kept in the bucket so that the log need not be.
//!
//! Each holds a range of hashes at a sequence number. Any range can be had from the checkpoints
//! that cover it, whatever the shard count that they were made under.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object_store::ObjectMeta;

use super::Bucket;
use crate::domain::{Result, Shard};
use crate::store::{Backup, Snapshot, Store};

const FOLDER: &str = "checkpoints";

#[derive(Clone)]
pub(super) struct Checkpoint {
    pub shard: Shard,
    pub sequence: u64,
    pub object: ObjectMeta,
}

/// Replicas may write the same checkpoint with different bytes, so no two writers share a name.
pub(super) fn name(shard: Shard, sequence: u64) -> String {
    let (shard, writer) =
        (shard.to_string().replace('/', "-of-"), hex::encode(super::random::<4>()));
    format!("{FOLDER}/{sequence:020}-{shard}.{writer}.tar")
}

impl Checkpoint {
    fn parse((name, object): (String, ObjectMeta)) -> Option<Self> {
        let (sequence, shard) = name.strip_suffix(".tar")?.split('.').next()?.split_once('-')?;
        Some(Self {
            shard: shard.replace("-of-", "/").parse().ok()?,
            sequence: sequence.parse().ok()?,
            object,
        })
    }

    pub fn age(&self) -> Duration {
        SystemTime::from(self.object.last_modified).elapsed().unwrap_or_default()
    }
}

/// The newest checkpoints that together hold a shard, each with the hashes to take from it.
/// `None` if some hash is in no checkpoint.
pub(super) fn cover(all: &[Checkpoint], shard: Shard) -> Option<Vec<(&Checkpoint, Range<u64>)>> {
    let Range { mut start, end } = shard.hashes();
    if shard.index.is_none() {
        let catalogues = all.iter().filter(|found| found.shard.index.is_none());
        return Some(vec![(catalogues.max_by_key(|found| found.sequence)?, 0..0)]);
    }
    let mut pieces = Vec::new();
    while start < end {
        let holders = all.iter().filter(|found| found.shard.hashes().contains(&start));
        let newest = holders.max_by_key(|found| (found.sequence, found.shard == shard))?;
        let stop = newest.shard.hashes().end.min(end);
        pieces.push((newest, std::mem::replace(&mut start, stop)..stop));
    }
    Some(pieces)
}

/// The sequence number up to which nobody needs the log.
fn horizon(all: &[Checkpoint]) -> u64 {
    let oldest = |shard| cover(all, shard)?.into_iter().map(|(found, _)| found.sequence).min();
    oldest(Shard::WHOLE).min(oldest(Shard::EMPTY)).unwrap_or(0)
}

impl Bucket {
    pub(super) async fn checkpoints(&self) -> Result<Vec<Checkpoint>> {
        Ok(self.list(FOLDER, "0").await?.into_iter().filter_map(Checkpoint::parse).collect())
    }

    pub(super) async fn write_checkpoint(&self, store: Arc<Store>) -> Result<()> {
        let snapshot = store.snapshot();
        self.write_catalogue(&snapshot).await?;
        let shard = snapshot.shard;
        self.upload(&name(shard, snapshot.sequence), move |out| {
            let mut backup = Backup::new(out);
            backup.add_items(&store, &snapshot, shard.hashes())?;
            backup.finish(&snapshot, shard).map(drop)
        })
        .await
    }

    /// A checkpoint of the collections alone, for the nodes that hold no items.
    pub(super) async fn write_catalogue(&self, snapshot: &Snapshot) -> Result<()> {
        let archive = Backup::new(Vec::new()).finish(snapshot, Shard::EMPTY)?;
        self.put(&name(Shard::EMPTY, snapshot.sequence), archive.into()).await
    }

    /// Frees what has been of no use for `grace`, which is the time that a restoring node gets.
    pub(super) async fn reclaim(&self, all: &[Checkpoint], grace: Duration) -> Result<()> {
        let settled: Vec<_> = all.iter().filter(|found| found.age() >= grace).cloned().collect();
        let horizon = horizon(&settled);
        self.reclaim_log(horizon).await?;
        for old in all {
            let mut same_shard = settled.iter().filter(|other| other.shard == old.shard);
            if old.sequence < horizon
                || same_shard.any(|other| other.object.location > old.object.location)
            {
                self.delete(old.object.location.as_ref()).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(names: &[&str]) -> Vec<Checkpoint> {
        let object = ObjectMeta {
            location: "".into(),
            last_modified: Default::default(),
            size: 0,
            e_tag: None,
            version: None,
        };
        names
            .iter()
            .map(|name| Checkpoint::parse((format!("{name}.tar"), object.clone())).unwrap())
            .collect()
    }

    #[test]
    fn the_log_is_kept_from_the_oldest_state_that_some_hash_still_needs() {
        assert_eq!(horizon(&listed(&["9-none-of-1", "9-0-of-2"])), 0);
        assert_eq!(horizon(&listed(&["9-0-of-1"])), 0);
        assert_eq!(horizon(&listed(&["9-none-of-1", "9-0-of-2", "2-0-of-1", "7-2-of-3"])), 2);
        assert_eq!(
            horizon(&listed(&["9-none-of-1", "9-0-of-2", "2-0-of-1", "7-2-of-3", "5-1-of-3"])),
            5
        );
    }

    #[test]
    fn a_new_shard_takes_each_hash_once_from_the_old_shards_that_overlap_it() {
        let all = listed(&["1-0-of-3", "2-1-of-3", "4-1-of-3", "3-2-of-3"]);
        let pieces = cover(&all, "1/2".parse().unwrap()).unwrap();
        let pieces: Vec<_> =
            pieces.into_iter().map(|(found, hashes)| (found.sequence, hashes)).collect();
        assert_eq!(pieces, [(4, 1 << 31..0xaaaa_aaab), (3, 0xaaaa_aaab..1 << 32)]);
    }
}
