//! This node's copy of its shard, and what is known of how current it is. `follower` changes it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::cache::Cache;
use crate::domain::{Error, Result};
use crate::store::{Outcome, Store};

/// Reading an object costs about as much as reading this many more bytes.
const REQUEST_BYTES: u64 = 256 << 10;

/// The memory, in words, for what recent deletions and updates did to this shard.
const EFFECT_WORDS: usize = 1 << 21;

/// A node that has lacked for this long a write which a peer could read stops serving.
const MOST_LAG: Duration = Duration::from_secs(10);

pub(super) struct Replica {
    pub store: ArcSwap<Store>,
    pub cache: Cache,
    pub progress: watch::Sender<Progress>,
    /// Changes when peers should hear from this node at once: since when its writes have waited.
    pub news: watch::Sender<Option<Instant>>,
    /// The other nodes whose writes are waiting: since when, and when that was last heard.
    pub rivals: Mutex<HashMap<u64, (Instant, Instant)>>,
    /// The oldest write that it has heard of and may lack, and when it heard.
    awaited: Mutex<(u64, Instant)>,
    effects: Mutex<Effects>,
    /// A damaged file that an upload came across.
    damage: Mutex<Option<Error>>,
}

#[derive(Clone)]
pub(super) struct Progress {
    pub sequence: u64,
    /// When this was last seen to be the end of the log.
    pub confirmed: Instant,
    /// The cost of replaying all that this process has applied, in bytes.
    pub replayed: u64,
    /// Why the copy must not be read, if it is known to lack writes that it cannot get.
    pub stale: Option<Error>,
}

#[derive(Default)]
struct Effects {
    /// Earlier writes are forgotten, or came in a checkpoint.
    after: u64,
    /// Only those that did something.
    outcomes: BTreeMap<u64, Outcome>,
    words: usize,
}

impl Replica {
    pub fn new(store: Arc<Store>, cache: Cache) -> Self {
        let sequence = store.snapshot().sequence;
        let progress = Progress { sequence, confirmed: Instant::now(), replayed: 0, stale: None };
        Self {
            store: ArcSwap::new(store),
            cache,
            progress: watch::Sender::new(progress),
            news: watch::Sender::new(None),
            rivals: Mutex::default(),
            awaited: Mutex::new((0, Instant::now())),
            effects: Mutex::new(Effects { after: sequence, ..Effects::default() }),
            damage: Mutex::default(),
        }
    }

    /// Takes a store that was just restored.
    pub fn replace(&self, store: Arc<Store>) {
        *self.effects.lock() = Effects { after: store.snapshot().sequence, ..Effects::default() };
        self.store.store(store);
        self.damage.lock().take();
        self.note(Vec::new(), 0);
    }

    pub fn sequence(&self) -> u64 {
        self.progress.borrow().sequence
    }

    pub fn report_damage(&self, error: Error) {
        *self.damage.lock() = Some(error);
    }

    /// Why the copy must be restored from the bucket, if it must.
    pub fn damage(&self) -> Option<Error> {
        let snapshot = self.store.load().snapshot();
        let found = snapshot.collections().find_map(|collection| collection.intact().err());
        found.or_else(|| self.damage.lock().clone())
    }

    /// Takes note of how far a peer that can reach the bucket has got.
    pub fn hear_of(&self, sequence: u64) {
        let mut awaited = self.awaited.lock();
        if self.sequence() >= awaited.0 {
            *awaited = (sequence, Instant::now());
        } else if awaited.1.elapsed() > MOST_LAG {
            self.mark_stale("its peers have writes that it cannot get from the bucket");
        }
    }

    pub fn mark_stale(&self, why: impl std::fmt::Display) {
        let error = Error::unavailable(format!("this node is behind: {why}"));
        self.progress.send_modify(|progress| progress.stale = Some(error));
    }

    /// What an applied write did to this shard.
    pub fn effect(&self, sequence: u64) -> Result<Outcome> {
        let effects = self.effects.lock();
        if sequence <= effects.after {
            return Err(Error::unavailable("this replica has no record of the write's effect"));
        }
        Ok(effects.outcomes.get(&sequence).cloned().unwrap_or_default())
    }

    /// Records a batch that the store has taken.
    pub fn note(&self, outcomes: Vec<Outcome>, bytes: usize) {
        let words = |outcome: &Outcome| 16 + outcome.unknown.len();
        let mut effects = self.effects.lock();
        for outcome in outcomes.into_iter().filter(|did| did.deleted > 0 || !did.unknown.is_empty())
        {
            effects.words += words(&outcome);
            effects.outcomes.insert(outcome.sequence, outcome);
        }
        while effects.words > EFFECT_WORDS
            && let Some((sequence, oldest)) = effects.outcomes.pop_first()
        {
            (effects.after, effects.words) = (sequence, effects.words - words(&oldest));
        }
        self.progress.send_modify(|progress| {
            progress.sequence = self.store.load().snapshot().sequence;
            progress.replayed += bytes as u64 + REQUEST_BYTES;
        });
    }
}
