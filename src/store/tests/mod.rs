//! The store against a plain map, on a disk that fails.

mod crashes;
mod damage;
mod history;
mod simulated;
mod upkeep;

use std::sync::Arc;

use simulated::SimulatedDisk;

use super::keeper::Keeper;
use super::writer::Writer;
use super::{Collection, Op, Tuning, recovery};
use crate::domain::{Name, Result};

/// So small that a few writes seal, compact and group.
const TINY: Tuning = Tuning { seal_bytes: 8000, segment_bytes: 1 << 20, group_rows: 32 };

/// A store with no threads: the test decides when the keeper takes a step.
pub(crate) struct Stepped {
    writer: Arc<Writer>,
    keeper: Keeper,
}

impl Stepped {
    fn open(disk: &SimulatedDisk) -> Result<Self> {
        let (writer, keeper) = recovery::open(Arc::new(disk.clone()), TINY)?;
        Ok(Self { writer, keeper })
    }

    pub fn new() -> Self {
        Self::open(&SimulatedDisk::default()).unwrap()
    }

    pub fn commit(&self, op: Op) {
        self.writer.commit(&[op.into()]).remove(0).unwrap();
    }

    /// Seals, compacts and groups until there is nothing left to do.
    pub fn settle(&mut self) {
        while self.keeper.step().unwrap() {}
    }

    pub fn collection(&self, name: &str) -> Arc<Collection> {
        self.writer.snapshot().collection(&Name::new(name).unwrap()).unwrap().clone()
    }
}
