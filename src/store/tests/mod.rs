//! The store against a plain map, on a disk that fails.

mod blobs;
mod crashes;
mod damage;
mod erasure;
mod history;
mod simulated;
mod space;
mod upgrade;
mod upkeep;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use history::Model;
use parking_lot::Mutex;
use simulated::SimulatedDisk;
use tokio::sync::oneshot;

use super::compactor::Compactor;
use super::sealer::Sealer;
use super::writer::Writer;
use super::{Collection, Op, Outcome, Tuning, recovery};
use crate::domain::{Name, Result};

/// So small that a few writes seal, compact and group.
const TINY: Tuning = Tuning {
    seal_bytes: 8000,
    segment_bytes: 1 << 20,
    group_rows: 32,
    window_bytes: 64 << 10,
    reserve_bytes: 512,
    erase_within: Duration::from_secs(3600),
    reclaim_wait: Duration::ZERO,
};

/// A store with no threads: the test decides when sealing and compaction take a step.
pub(crate) struct Stepped {
    disk: SimulatedDisk,
    writer: Arc<Writer>,
    sealer: Arc<Mutex<Sealer>>,
    compactor: Compactor,
}

impl Stepped {
    fn open(disk: &SimulatedDisk) -> Result<Self> {
        Self::tuned(disk, TINY)
    }

    fn tuned(disk: &SimulatedDisk, tuning: Tuning) -> Result<Self> {
        let (writer, sealer) = recovery::open(Arc::new(disk.clone()), tuning)?;
        let sealer = Arc::new(Mutex::new(sealer));
        let compactor = Compactor::new(writer.clone(), sealer.clone());
        Ok(Self { disk: disk.clone(), writer, sealer, compactor })
    }

    pub fn new() -> Self {
        Self::open(&SimulatedDisk::default()).unwrap()
    }

    pub fn commit(&self, op: Op) {
        self.try_commit(op).unwrap();
    }

    fn try_commit(&self, op: Op) -> Result<Outcome> {
        self.writer.commit(&[op.into()]).remove(0)
    }

    /// Seals, compacts and groups until there is nothing left to do.
    pub fn settle(&mut self) {
        while self.step().unwrap() {}
    }

    /// Lets each background thread take a step, and says whether either had one.
    fn step(&mut self) -> Result<bool> {
        let sealed = self.sealer.lock().step();
        let compacted = self.compactor.step();
        Ok(sealed? | compacted?)
    }

    /// Seals what is not yet due.
    fn flush(&mut self) {
        self.sealer.lock().flush().unwrap();
    }

    /// What [`super::Store::compact`] does.
    fn erase(&mut self) -> Result<()> {
        let (waiter, mut erased) = oneshot::channel();
        self.writer.request_erasure(waiter);
        loop {
            _ = self.compactor.step();
            if let Ok(outcome) = erased.try_recv() {
                return outcome;
            }
        }
    }

    fn model(&self) -> Model {
        self.disk.unobserved(|| Model::of(&self.writer.snapshot()))
    }

    pub fn collection(&self, name: &str) -> Arc<Collection> {
        self.writer.snapshot().collection(&Name::new(name).unwrap()).unwrap().clone()
    }
}
