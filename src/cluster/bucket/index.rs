//! The list of a bucket's checkpoints, and the rules by which they come and go.
//!
//! Each checkpoint holds a range of hashes at a sequence number. Any range can be had from those that
//! cover it, whatever the shard count that they were made under.
//!
//! A checkpoint shares files with its shard's previous one, so it must never be added after those have
//! been deleted. Each shard therefore has a *turn*, which ends when a checkpoint is added, when its
//! latest one is removed, or when an upload is given up. A checkpoint is added only in the turn in which
//! it was begun. So a file from an earlier turn that no listed checkpoint uses will never be used.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::domain::Shard;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Index {
    /// In the order in which they were added.
    pub checkpoints: Vec<Checkpoint>,
    /// By the names of the shards' folders.
    pub turns: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// `None` for a catalogue, which has the collections and no items.
    pub shard: Option<u32>,
    pub shards: u32,
    pub sequence: u64,
    /// The subfolder of its shard's folder that has its list of files, and those that it added.
    pub upload: String,
    /// Of all its files, shared or not.
    pub bytes: u64,
    /// Whether its files have data that had been deleted by its sequence number.
    pub has_deleted_data: bool,
    /// In milliseconds since 1970.
    pub written: u64,
}

impl Checkpoint {
    pub fn shard(&self) -> Shard {
        Shard { index: self.shard, count: self.shards }
    }

    pub fn age(&self) -> Duration {
        Duration::from_millis(now().saturating_sub(self.written))
    }
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

pub fn folder(shard: Shard) -> String {
    shard.to_string().replace('/', "-of-")
}

/// How long checkpoints are kept.
#[derive(Clone, Copy, Default)]
pub struct Retention {
    /// What a checkpoint replaces is kept for this long, which is the time that a restoring node gets.
    pub grace: Duration,
    /// The same for a checkpoint with deleted data, when only one of another shard count replaces it.
    pub deleted_data: Duration,
}

impl Index {
    pub fn latest(&self, shard: Shard) -> Option<&Checkpoint> {
        self.checkpoints.iter().rfind(|found| found.shard() == shard)
    }

    pub fn turn(&self, folder: &str) -> u64 {
        self.turns.get(folder).copied().unwrap_or(0)
    }

    /// Says whether this was the present turn.
    pub fn end_turn(&mut self, folder: &str, turn: u64) -> bool {
        let is_present = self.turn(folder) == turn;
        if is_present {
            self.turns.insert(folder.into(), turn + 1);
        }
        is_present
    }

    /// Does nothing if the turn in which the checkpoint was begun has ended.
    pub fn add(&mut self, checkpoint: &Checkpoint, turn: u64) {
        if self.end_turn(&folder(checkpoint.shard()), turn) {
            self.checkpoints.push(checkpoint.clone());
        }
    }

    /// The size of the checkpoints that a backup would read.
    pub fn bytes(&self) -> u64 {
        needed(&self.aged(Duration::ZERO)).iter().flatten().map(|found| found.bytes).sum()
    }

    /// The sequence number up to which nobody needs the log, if every id has a checkpoint of this age.
    pub fn horizon(&self, age: Duration) -> Option<u64> {
        needed(&self.aged(age))?.iter().map(|found| found.sequence).min()
    }

    /// Removes the checkpoints that have been replaced for long enough.
    pub fn expire(&mut self, retention: Retention) {
        let settled = self.aged(retention.grace);
        let (needed, horizon) = (needed(&settled), self.horizon(retention.grace));
        let is_expired = |old: &Checkpoint| {
            let mut newer = settled.iter().skip_while(|&&found| found != old).skip(1);
            if needed.iter().flatten().any(|&found| found == old) || !settled.contains(&old) {
                return false;
            }
            newer.any(|found| found.shard() == old.shard())
                || horizon.is_some_and(|horizon| {
                    old.sequence < horizon
                        || old.has_deleted_data && old.age() >= retention.deleted_data
                })
        };
        let expired: Vec<_> =
            self.checkpoints.iter().filter(|old| is_expired(old)).cloned().collect();
        for old in expired {
            if self.latest(old.shard()) == Some(&old) {
                let folder = folder(old.shard());
                self.end_turn(&folder, self.turn(&folder));
            }
            self.checkpoints.retain(|found| *found != old);
        }
    }

    fn aged(&self, age: Duration) -> Vec<&Checkpoint> {
        self.checkpoints.iter().filter(|found| found.age() >= age).collect()
    }
}

/// Those that a new node of any shard would be restored from.
fn needed<'a>(all: &[&'a Checkpoint]) -> Option<Vec<&'a Checkpoint>> {
    let place = |found: &&Checkpoint| (found.shard(), found.sequence);
    let pieces = [cover(all, place, Shard::WHOLE)?, cover(all, place, Shard::EMPTY)?].concat();
    Some(pieces.into_iter().map(|(&found, _)| found).collect())
}

/// The newest checkpoints that together hold a shard, each with the hashes to take from it. Of equals,
/// the last is taken. `None` if some hash is in no checkpoint.
pub fn cover<T>(
    all: &[T],
    place: impl Fn(&T) -> (Shard, u64),
    shard: Shard,
) -> Option<Vec<(&T, Range<u64>)>> {
    let newest = |suits: &dyn Fn(Shard) -> bool| {
        all.iter().filter(|found| suits(place(found).0)).max_by_key(|found| place(found).1)
    };
    if shard.index.is_none() {
        return Some(vec![(newest(&|held| held.index.is_none())?, 0..0)]);
    }
    let (Range { mut start, end }, mut pieces) = (shard.hashes(), Vec::new());
    while start < end {
        let holder = newest(&|held| held.hashes().contains(&start))?;
        let stop = place(holder).0.hashes().end.min(end);
        pieces.push((holder, std::mem::replace(&mut start, stop)..stop));
    }
    Some(pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is a sequence number and a shard, and then `!` if it has deleted data.
    fn listed(names: &[&str]) -> Index {
        let mut index = Index::default();
        for name in names {
            let (sequence, shard) = name.trim_end_matches('!').split_once(' ').unwrap();
            let shard: Shard = shard.parse().unwrap();
            let checkpoint = Checkpoint {
                shard: shard.index,
                shards: shard.count,
                sequence: sequence.parse().unwrap(),
                upload: name.to_string(),
                bytes: 1,
                has_deleted_data: name.ends_with('!'),
                written: 0,
            };
            index.add(&checkpoint, index.turn(&folder(shard)));
        }
        index
    }

    fn kept(names: &[&str]) -> Vec<String> {
        let mut index = listed(names);
        index.expire(Retention::default());
        index.checkpoints.into_iter().map(|found| found.upload).collect()
    }

    #[test]
    fn the_log_is_kept_from_the_oldest_state_that_some_hash_still_needs() {
        let horizon = |names| listed(names).horizon(Duration::ZERO);
        assert_eq!(horizon(&["9 none/1", "9 0/2"]), None);
        assert_eq!(horizon(&["9 0/1"]), None);
        assert_eq!(horizon(&["9 none/1", "9 0/2", "2 0/1", "7 2/3"]), Some(2));
        assert_eq!(horizon(&["9 none/1", "9 0/2", "2 0/1", "7 2/3", "5 1/3"]), Some(5));
    }

    #[test]
    fn a_new_shard_takes_each_hash_once_from_the_old_shards_that_overlap_it() {
        let all = listed(&["1 0/3", "2 1/3", "4 1/3", "3 2/3"]).checkpoints;
        let pieces = cover(&all, |found| (found.shard(), found.sequence), "1/2".parse().unwrap());
        let pieces = pieces.unwrap().into_iter().map(|(found, hashes)| (found.sequence, hashes));
        assert!(pieces.eq([(4, 1 << 31..0xaaaa_aaab), (3, 0xaaaa_aaab..1 << 32)]));
    }

    #[test]
    fn only_checkpoints_that_others_replace_expire() {
        assert_eq!(kept(&["1 0/2!", "2 0/2!"]), ["2 0/2!"]);
        assert_eq!(kept(&["5 none/1", "1 0/1", "5 0/2"]), ["5 none/1", "1 0/1", "5 0/2"]);
        let new = ["5 none/1", "5 0/2", "5 1/2"];
        assert_eq!(kept(&[&["4 0/1"], &new[..]].concat()), new);
        assert_eq!(kept(&[&["5 0/1!"], &new[..]].concat()), new);
        assert_eq!(kept(&[&["5 0/1"], &new[..]].concat()).len(), 4);
    }

    #[test]
    fn a_checkpoint_is_refused_once_the_one_that_it_builds_on_is_replaced_or_removed() {
        let begun = listed(&["1 0/1"]);
        let (late, turn) = (&listed(&["9 0/1"]).checkpoints[0], begun.turn("0-of-1"));
        for names in [&["1 0/1", "2 0/1"][..], &["1 0/1", "5 none/1", "5 0/2", "5 1/2"]] {
            let mut index = listed(names);
            index.expire(Retention::default());
            index.add(late, turn);
            assert!(!index.checkpoints.contains(late));
        }
    }
}
