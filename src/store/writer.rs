//! The one place where the store changes: apply, log, sync, publish, and only then acknowledge.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::collection::Collection;
use super::disk::Disk;
use super::log::Log;
use super::op::{CollectionId, Outcome, Write};
use super::policy::{IDLE, Tuning};
use super::record::Record;
use super::snapshot::Snapshot;
use super::space::Space;
use crate::domain::{Context, Error, ErrorKind, Result};
use crate::metrics::Stage;

/// How long a background thread sleeps if nothing wakes it.
const TICK: Duration = Duration::from_secs(1);

/// Someone who is waiting for an erasure.
pub(super) type Waiter = oneshot::Sender<Result<()>>;

type Apply = fn(&mut Snapshot, &[Write]) -> Vec<Result<Outcome>>;

pub(super) struct Writer {
    disk: Arc<dyn Disk>,
    tuning: Tuning,
    pub space: Space,
    /// Replaced only under the lock.
    published: ArcSwap<Snapshot>,
    state: Mutex<State>,
    changed: Condvar,
    closing: Arc<AtomicBool>,
    hurried: Arc<AtomicBool>,
}

struct State {
    log: Log,
    /// The weight of the writes since the last sealing began.
    backlog: usize,
    /// When the first and the last of them were committed.
    written: (Instant, Instant),
    /// Why sealing last failed.
    trouble: Option<Error>,
    erasure: Erasures,
}

#[derive(Default)]
struct Erasures {
    requested: bool,
    waiters: Vec<Waiter>,
    running: bool,
    /// Whether one has begun since the last write, so that another would free nothing.
    is_current: bool,
    stopped: bool,
}

impl Writer {
    pub fn new(
        disk: Arc<dyn Disk>,
        tuning: Tuning,
        latest: Snapshot,
        log: Log,
        backlog: usize,
    ) -> Self {
        let written = (Instant::now(), Instant::now());
        let state = State { log, backlog, written, trouble: None, erasure: Erasures::default() };
        Self {
            space: Space::new(disk.clone(), &tuning),
            disk,
            tuning,
            published: ArcSwap::from_pointee(latest),
            state: Mutex::new(state),
            changed: Condvar::new(),
            closing: Arc::default(),
            hurried: Arc::default(),
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.published.load_full()
    }

    /// Commits a group of writes with one sync. If there is no room, those that add data are refused
    /// and the rest go ahead.
    pub fn commit(&self, writes: &[Write]) -> Vec<Result<Outcome>> {
        let mut state = self.state.lock();
        let room = self.wait_for_room(&mut state, writes);
        let refusal = match room.and_then(|()| self.append(&mut state, writes, Snapshot::apply)) {
            Ok(outcomes) => return outcomes,
            Err(error) => error,
        };
        if refusal.kind() == ErrorKind::Exhausted {
            tracing::error!(error = refusal.message(), "the disk is full");
        }
        let known = self.snapshot();
        let is_repeat =
            |write: &Write| write.request.is_some_and(|id| known.requests.find(id).is_some());
        let is_let_in = |write: &&Write| !write.op.adds_data() || is_repeat(write);
        let let_in: Vec<_> = writes.iter().filter(is_let_in).cloned().collect();
        let outcomes = self.append_on_reserve(&mut state, &let_in, Snapshot::apply);
        let mut outcomes =
            outcomes.unwrap_or_else(|error| vec![Err(error); let_in.len()]).into_iter();
        let answer = |write| if is_let_in(&write) { outcomes.next() } else { None };
        writes
            .iter()
            .map(answer)
            .map(|outcome| outcome.unwrap_or_else(|| Err(refusal.clone())))
            .collect()
    }

    /// Commits all of a record that another store accepted, or none of it.
    pub fn replay(&self, record: &Record) -> Result<Vec<Outcome>> {
        let mut state = self.state.lock();
        let room = self.wait_for_room(&mut state, &record.writes);
        record.check_follows(self.snapshot().sequence)?;
        room?;
        self.append_on_reserve(&mut state, &record.writes, Snapshot::replay)?.into_iter().collect()
    }

    fn append_on_reserve(
        &self,
        state: &mut State,
        writes: &[Write],
        apply: Apply,
    ) -> Result<Vec<Result<Outcome>>> {
        match self.append(state, writes, apply) {
            Err(error) if error.kind() == ErrorKind::Exhausted && self.space.release() => {
                self.append(state, writes, apply)
            }
            appended => appended,
        }
    }

    /// If the log fails, all the writes do.
    fn append(
        &self,
        state: &mut State,
        writes: &[Write],
        apply: Apply,
    ) -> Result<Vec<Result<Outcome>>> {
        let mut next = Snapshot::clone(&self.snapshot());
        let follows = next.sequence;
        let outcomes = apply(&mut next, writes);
        let accepted = writes.iter().zip(&outcomes).filter(|(_, outcome)| Outcome::is_new(outcome));
        let accepted: Vec<_> = accepted.map(|(write, _)| write).collect();
        if accepted.is_empty() {
            return Ok(outcomes);
        }

        let payload = Record::encode(follows, &accepted);
        Stage::Sync
            .time_batch(accepted.len(), || state.log.append(&payload))
            .context(|| NOT_STORED)?;
        self.published.store(Arc::new(next));
        let now = Instant::now();
        state.written = (if state.backlog == 0 { now } else { state.written.0 }, now);
        state.backlog += accepted.iter().map(|write| write.op.weight()).sum::<usize>();
        state.erasure.is_current = false;
        if state.backlog >= self.tuning.seal_bytes {
            self.changed.notify_all();
        }
        if accepted.iter().any(|write| !write.op.adds_data())
            && (state.trouble.is_some() || self.space.check(state.backlog as u64).is_err())
        {
            self.reclaim(state);
        }
        Ok(outcomes)
    }

    /// Backpressure: returns once sealing has caught up with the writes, or is failing.
    pub fn wait_for_sealer(&self) {
        let must_wait = |state: &mut State| self.is_behind(state) && state.trouble.is_none();
        self.changed.wait_while(&mut self.state.lock(), must_wait);
    }

    fn is_behind(&self, state: &State) -> bool {
        state.backlog > self.tuning.backlog_limit()
    }

    /// Fails if the writes that add data cannot be taken, even once deleted data has been reclaimed.
    fn wait_for_room(&self, state: &mut MutexGuard<'_, State>, writes: &[Write]) -> Result<()> {
        let adding = writes.iter().filter(|write| write.op.adds_data());
        let added: usize = adding.map(|write| write.op.weight()).sum();
        let check = |state: &State| match &state.trouble {
            _ if added == 0 => Ok(()),
            Some(error) if self.is_behind(state) => {
                Err(error.clone().context("earlier ones cannot be sealed"))
            }
            // The new writes go into the log, and then with the backlog into files.
            _ => self.space.check((2 * added + state.backlog) as u64),
        };
        if check(state).is_err() {
            self.reclaim(state);
            let is_reclaiming =
                |state: &mut State| state.erasure.requested || state.erasure.running;
            let patience =
                if state.erasure.stopped { Duration::ZERO } else { self.tuning.reclaim_wait };
            self.changed.wait_while_for(state, is_reclaiming, patience);
            check(state).context(|| NOT_STORED)?;
        }
        if added > 0 {
            self.space.replenish();
        }
        Ok(())
    }

    /// Has the space of all deleted data given back now.
    fn reclaim(&self, state: &mut State) {
        if !state.erasure.is_current {
            state.erasure.requested = true;
            self.changed.notify_all();
        }
    }

    pub fn request_erasure(&self, waiter: Waiter) {
        let erasure = &mut self.state.lock().erasure;
        if !erasure.stopped {
            erasure.requested = true;
            erasure.waiters.retain(|waiter| !waiter.is_closed());
            erasure.waiters.push(waiter);
            self.changed.notify_all();
        }
    }

    /// The waiters of an erasure that is to begin now, because it is due or was asked for.
    pub fn take_erasure_request(&self, is_due: bool) -> Option<Vec<Waiter>> {
        let erasure = &mut self.state.lock().erasure;
        (std::mem::take(&mut erasure.requested) || is_due).then(|| {
            (erasure.running, erasure.is_current) = (true, true);
            std::mem::take(&mut erasure.waiters)
        })
    }

    pub fn erasure_ended(&self) {
        self.state.lock().erasure.running = false;
        self.changed.notify_all();
    }

    /// Says that no thread takes requests for an erasure, so that nobody waits for one.
    pub fn stop_erasing(&self) {
        self.state.lock().erasure = Erasures { stopped: true, ..Erasures::default() };
        self.changed.notify_all();
    }

    pub fn has_backlog(&self) -> bool {
        self.state.lock().backlog > 0
    }

    pub fn is_in_trouble(&self) -> bool {
        self.state.lock().trouble.is_some()
    }

    pub fn log_number(&self) -> u64 {
        self.state.lock().log.number
    }

    pub fn sealing_is_due(&self) -> bool {
        let State { backlog, written: (first, last), .. } = *self.state.lock();
        let has_waited =
            last.elapsed() >= IDLE || first.elapsed() >= self.tuning.longest_unsealed();
        backlog >= self.tuning.seal_bytes || backlog > 0 && (has_waited || self.is_closing())
    }

    /// Returns the snapshot of all that came before the new log, and the log's number.
    pub fn start_new_log(&self) -> Result<(Snapshot, u64)> {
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

    /// Publishes a change to how a collection is stored. The items stay the same.
    pub fn rearrange(&self, collection: CollectionId, change: impl FnOnce(&mut Collection)) {
        let _state = self.state.lock();
        let mut next = Snapshot::clone(&self.snapshot());
        if let Ok(collection) = next.edit(collection) {
            change(collection);
            self.published.store(Arc::new(next));
        }
    }

    /// Says how the last step of sealing went.
    pub fn report(&self, trouble: Option<Error>) {
        self.state.lock().trouble = trouble;
        self.changed.notify_all();
    }

    /// Lets the sealer sleep for a moment, or until it is needed.
    pub fn wait_for_writes(&self) {
        let mut state = self.state.lock();
        let is_calm =
            |state: &mut State| state.trouble.is_some() || state.backlog < self.tuning.seal_bytes;
        self.changed.wait_while_for(&mut state, |state| !self.is_closing() && is_calm(state), TICK);
        // Another program may be filling the disk.
        if state.trouble.is_none() && !state.erasure.requested && !state.erasure.running {
            self.space.replenish();
        }
    }

    /// Lets the compactor sleep for a moment, or until there is a later log or an erasure to do.
    pub fn wait_for_sealing(&self, log: u64) {
        let is_calm = |state: &mut State| {
            !self.is_closing() && !state.erasure.requested && state.log.number == log
        };
        self.changed.wait_while_for(&mut self.state.lock(), is_calm, TICK);
    }

    /// Has the background threads finish. If `hurried`, they only seal.
    pub fn close(&self, hurried: bool) {
        let _state = self.state.lock();
        self.hurried.fetch_or(hurried, Relaxed);
        self.closing.store(true, Relaxed);
        self.changed.notify_all();
    }

    pub fn is_closing(&self) -> bool {
        self.closing.load(Relaxed)
    }

    pub fn is_hurried(&self) -> bool {
        self.hurried.load(Relaxed)
    }

    /// The flag that calls a job off: at any closing, or if it `persists`, only at a hurried one.
    pub fn cancellation(&self, persists: bool) -> Arc<AtomicBool> {
        if persists { self.hurried.clone() } else { self.closing.clone() }
    }
}

const NOT_STORED: &str = "the write was not stored";
