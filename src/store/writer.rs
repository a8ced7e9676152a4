//! The one place where the store changes: apply, log, sync, publish, and only then acknowledge.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::{Condvar, Mutex};

use super::collection::Part;
use super::disk::Disk;
use super::log::Log;
use super::op::{CollectionId, Outcome, Write};
use super::policy::{IDLE, Tuning};
use super::record::Record;
use super::snapshot::Snapshot;
use crate::domain::{Error, Result};
use crate::metrics::Stage;

pub(super) struct Writer {
    pub disk: Arc<dyn Disk>,
    pub tuning: Tuning,
    /// Replaced only under the lock.
    published: ArcSwap<Snapshot>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    log: Log,
    /// The weight of the writes since the last checkpoint began.
    backlog: usize,
    last_write: Instant,
    /// Why the keeper's last step failed.
    trouble: Option<Error>,
    closing: bool,
}

impl Writer {
    pub fn new(
        disk: Arc<dyn Disk>,
        tuning: Tuning,
        latest: Snapshot,
        log: Log,
        backlog: usize,
    ) -> Self {
        let state =
            State { log, backlog, last_write: Instant::now(), trouble: None, closing: false };
        let published = ArcSwap::from_pointee(latest);
        Self { disk, tuning, published, state: Mutex::new(state), changed: Condvar::new() }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.published.load_full()
    }

    /// Commits a group of writes with one sync. If the log fails, they all do.
    pub fn commit(&self, writes: &[Write]) -> Vec<Result<Outcome>> {
        self.commit_with(writes, Snapshot::apply)
    }

    pub fn commit_with(
        &self,
        ops: &[Write],
        apply: impl FnOnce(&mut Snapshot, &[Write]) -> Vec<Result<Outcome>>,
    ) -> Vec<Result<Outcome>> {
        let mut state = self.state.lock();
        let mut next = Snapshot::clone(&self.snapshot());
        let follows = next.sequence;
        let outcomes = apply(&mut next, ops);
        let accepted: Vec<_> = ops
            .iter()
            .zip(&outcomes)
            .filter(|(_, o)| Outcome::is_new(o))
            .map(|(op, _)| op)
            .collect();
        if accepted.is_empty() {
            return outcomes;
        }

        let payload = Record::encode(follows, &accepted);
        if let Err(error) = Stage::Sync.time_batch(accepted.len(), || state.log.append(&payload)) {
            return vec![Err(error.context("the write was not stored")); ops.len()];
        }
        self.published.store(Arc::new(next));
        state.backlog += accepted.iter().map(|op| op.op.weight()).sum::<usize>();
        state.last_write = Instant::now();
        if state.backlog >= self.tuning.seal_bytes {
            self.changed.notify_all();
        }
        outcomes
    }

    /// Waits until sealing has caught up with the writes, and fails if it cannot.
    pub fn wait_for_room(&self) -> Result<()> {
        let mut state = self.state.lock();
        while state.backlog > self.tuning.backlog_limit() {
            if let Some(error) = &state.trouble {
                return Err(error
                    .clone()
                    .context("the write was not stored, as earlier ones cannot be sealed"));
            }
            self.changed.wait(&mut state);
        }
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        self.state.lock().backlog == 0
    }

    pub fn checkpoint_is_due(&self) -> bool {
        let state = self.state.lock();
        let resting = state.closing || state.last_write.elapsed() >= IDLE;
        state.backlog >= self.tuning.seal_bytes || state.backlog > 0 && resting
    }

    /// Starts a new log, and hands the keeper all that came before it.
    pub fn begin_checkpoint(&self) -> Result<(Snapshot, u64)> {
        let mut state = self.state.lock();
        state.log.repair()?;
        state.log = Log::create(&*self.disk, state.log.number + 1)?;
        state.backlog = 0;
        self.changed.notify_all();

        let mut snapshot = Snapshot::clone(&self.snapshot());
        for collection in snapshot.collections.values_mut().filter(|c| c.settled < c.parts.len()) {
            Arc::make_mut(collection).settled = collection.parts.len();
        }
        self.published.store(Arc::new(snapshot.clone()));
        Ok((snapshot, state.log.number))
    }

    /// Publishes a segment that the keeper has made of others. The items stay the same.
    pub fn replace(&self, collection: CollectionId, old: &[Part], new: Option<Part>) {
        let _state = self.state.lock();
        let mut next = Snapshot::clone(&self.snapshot());
        if let Ok(collection) = next.edit(collection) {
            collection.replace(old, new);
            self.published.store(Arc::new(next));
        }
    }

    pub fn report(&self, trouble: Option<Error>) {
        self.state.lock().trouble = trouble;
        self.changed.notify_all();
    }

    /// Lets the keeper sleep for a second, or until it is needed.
    pub fn rest(&self) {
        let idle = |state: &mut State| {
            !state.closing && (state.trouble.is_some() || state.backlog < self.tuning.seal_bytes)
        };
        self.changed.wait_while_for(&mut self.state.lock(), idle, Duration::from_secs(1));
    }

    pub fn close(&self) {
        self.state.lock().closing = true;
        self.changed.notify_all();
    }

    pub fn is_closing(&self) -> bool {
        self.state.lock().closing
    }
}
