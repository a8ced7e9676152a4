//! Keeping enough of the disk free that deleting always works, and gives space back.
//!
//! Against the store's own growth, writes that add data are refused while there is still room to
//! seal the log and to rewrite the largest file. Against other programs, a reserve file holds room
//! that is given up when a deletion needs it.

use std::io::{self, Write};
use std::sync::Arc;

use indicatif::HumanBytes;
use parking_lot::Mutex;
use rand::{Rng, SeedableRng};

use super::disk::{Disk, Usage};
use super::policy::Tuning;
use crate::domain::{Context, Error, ErrorKind, Result};

pub(super) const RESERVE: &str = "lookalike.reserve";

/// With less than this free, the reserve grows to hold the largest deletion and a sealing of the log.
const LOW: u64 = 4 << 30;
const LARGEST_RESERVE: u64 = 64 << 20;

pub(super) struct Space {
    disk: Arc<dyn Disk>,
    least_reserve: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    reserved: u64,
    manifest: u64,
    /// The room that rewriting the largest file takes.
    rewriting: u64,
}

impl Space {
    pub fn new(disk: Arc<dyn Disk>, tuning: &Tuning) -> Self {
        let reserved = disk.open(RESERVE).and_then(|file| file.length()).unwrap_or(0);
        let state = Mutex::new(State { reserved, ..State::default() });
        Self { disk, least_reserve: tuning.reserve_bytes, state }
    }

    pub fn note_files(&self, manifest: u64, rewriting: u64) {
        let mut state = self.state.lock();
        (state.manifest, state.rewriting) = (manifest, rewriting);
    }

    /// Fails unless so many more bytes leave room for the reserve and for compaction.
    pub fn check(&self, bytes: u64) -> Result<()> {
        let (state, usage) = (self.state.lock(), self.usage()?);
        let lacking = self.wanted(&state, usage).saturating_sub(state.reserved);
        let needed = bytes + lacking + state.rewriting + 2 * state.manifest;
        if usage.free >= needed { Ok(()) } else { Err(full(usage.free, needed)) }
    }

    /// Grows the reserve towards its size, taking at most half of what is free.
    pub fn replenish(&self) {
        let (mut state, Ok(usage)) = (self.state.lock(), self.usage()) else { return };
        let lacking = self.wanted(&state, usage).saturating_sub(state.reserved).min(usage.free / 2);
        if lacking > 0 {
            _ = self.disk.append(RESERVE).and_then(|mut file| fill(&mut file, lacking));
            state.reserved = self.disk.open(RESERVE).and_then(|file| file.length()).unwrap_or(0);
        }
    }

    /// Gives up the reserve, and says whether there was one.
    pub fn release(&self) -> bool {
        let mut state = self.state.lock();
        let released = state.reserved > 0 && self.disk.remove(RESERVE).is_ok();
        if released {
            state.reserved = 0;
        }
        released
    }

    fn wanted(&self, state: &State, usage: Usage) -> u64 {
        let is_low = usage.free.saturating_add(state.reserved) < LOW;
        let bytes = if is_low { (usage.total / 16).min(LARGEST_RESERVE) } else { 0 };
        bytes.max(self.least_reserve).max(4 * state.manifest)
    }

    fn usage(&self) -> Result<Usage> {
        self.disk.usage().context(|| format!("cannot measure {}", self.disk.path("").display()))
    }
}

/// Writes noise, since a file system that compresses would not store zeros.
fn fill(file: &mut dyn Write, bytes: u64) -> io::Result<()> {
    const PIECE: u64 = 1 << 20;
    let mut noise = vec![0; bytes.min(PIECE) as usize];
    rand_chacha::ChaCha8Rng::seed_from_u64(0).fill_bytes(&mut noise);
    let mut starts = (0..bytes).step_by(PIECE as usize);
    starts.try_for_each(|start| file.write_all(&noise[..(bytes - start).min(PIECE) as usize]))
}

pub(super) fn full(free: u64, needed: u64) -> Error {
    Error::new(
        ErrorKind::Exhausted,
        format!(
            "No space left on the disk: {} is free, and {} is needed; delete items or a \
             collection, or make room",
            HumanBytes(free),
            HumanBytes(needed)
        ),
    )
}
