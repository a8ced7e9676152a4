//! A disk that tells written from synced, fails when told to, and can lose power.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::RngExt;

use crate::store::buffer::Buffer;
use crate::store::disk::{Disk, DiskFile, ReadAt, Usage};

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    files: Vec<Contents>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    /// The changes of name since the folder was synced. Each is atomic, but they are in no order.
    unsynced_names: Vec<Vec<(String, Option<usize>)>>,
    steps: usize,
    failing: std::ops::Range<usize>,
    capacity: Option<usize>,
    written: usize,
    reads: Vec<String>,
    interruption: Option<Box<dyn FnOnce() + Send>>,
}

#[derive(Default)]
struct Contents {
    written: Vec<u8>,
    synced: Vec<u8>,
}

impl State {
    fn step(&mut self) -> io::Result<()> {
        self.steps += 1;
        if self.failing.contains(&self.steps) {
            Err(io::Error::other("the disk failed"))
        } else {
            Ok(())
        }
    }

    fn change_names(&mut self, change: Vec<(String, Option<usize>)>) {
        apply(&mut self.names, &change);
        self.unsynced_names.push(change);
    }

    fn file(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn used(&self) -> usize {
        self.names.values().map(|&file| self.files[file].written.len()).sum()
    }
}

fn apply(names: &mut BTreeMap<String, usize>, change: &[(String, Option<usize>)]) {
    for (name, file) in change {
        match file {
            Some(file) => names.insert(name.clone(), *file),
            None => names.remove(name),
        };
    }
}

impl SimulatedDisk {
    /// The I/O steps taken so far.
    pub fn steps(&self) -> usize {
        self.0.lock().steps
    }

    pub fn fail(&self, steps: std::ops::Range<usize>) {
        self.0.lock().failing = steps;
    }

    /// Runs a test's own reads, which neither fail nor count as steps.
    pub fn unobserved<T>(&self, work: impl FnOnce() -> T) -> T {
        let (steps, failing) = {
            let mut state = self.0.lock();
            (state.steps, std::mem::take(&mut state.failing))
        };
        let value = work();
        let mut state = self.0.lock();
        (state.steps, state.failing) = (steps, failing);
        value
    }

    /// The bytes written so far, to any file.
    pub fn written(&self) -> usize {
        self.0.lock().written
    }

    /// The names of the files that have been read since the last call.
    pub fn take_reads(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().reads)
    }

    /// Runs something as the next file is opened for writing, as another thread might.
    pub fn before_next_write(&self, work: impl FnOnce() + Send + 'static) {
        self.0.lock().interruption = Some(Box::new(work));
    }

    pub fn set_capacity(&self, bytes: Option<usize>) {
        self.0.lock().capacity = bytes;
    }

    pub fn used(&self) -> usize {
        self.0.lock().used()
    }

    pub fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.0.lock();
        state
            .names
            .iter()
            .map(|(name, &file)| (name.clone(), state.files[file].written.clone()))
            .collect()
    }

    pub fn holding(contents: BTreeMap<String, Vec<u8>>) -> Self {
        let mut state = State::default();
        for (name, bytes) in contents {
            state.names.insert(name, state.files.len());
            state.files.push(Contents { written: bytes.clone(), synced: bytes });
        }
        state.durable_names = state.names.clone();
        Self(Arc::new(Mutex::new(state)))
    }

    /// What a power cut leaves: any subset of the unsynced names, and of the unsynced bytes none,
    /// all, or a torn part with holes and rubbish in it.
    pub fn after_power_cut(&self, rng: &mut impl RngExt) -> Self {
        let state = self.0.lock();
        let mut names = state.durable_names.clone();
        for change in state.unsynced_names.iter().filter(|_| rng.random()) {
            apply(&mut names, change);
        }
        let mut survive = |Contents { written, synced }: &Contents| {
            let safe = written.iter().zip(synced).take_while(|(a, b)| a == b).count();
            match rng.random_range(0..4) {
                0 => synced.clone(),
                1 => written.clone(),
                _ => {
                    let mut torn = written[..rng.random_range(safe..=written.len())].to_vec();
                    for sector in torn[safe..].chunks_mut(16) {
                        match rng.random_range(0..6) {
                            0 => sector.fill(0),
                            1 => rng.fill(sector),
                            _ => {}
                        }
                    }
                    torn
                }
            }
        };
        Self::holding(
            names.into_iter().map(|(name, file)| (name, survive(&state.files[file]))).collect(),
        )
    }
}

impl Disk for SimulatedDisk {
    fn append(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let interruption = self.0.lock().interruption.take();
        interruption.into_iter().for_each(|work| work());
        let mut state = self.0.lock();
        state.step()?;
        if !state.names.contains_key(name) {
            let file = state.files.len();
            state.files.push(Contents::default());
            state.change_names(vec![(name.into(), Some(file))]);
        }
        Ok(Box::new(Handle(self.clone(), state.file(name)?)))
    }

    fn map(&self, name: &str) -> io::Result<Buffer> {
        let mut state = self.0.lock();
        state.step()?;
        state.reads.push(name.into());
        Ok(Buffer::copy_of(&state.files[state.file(name)?].written))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadAt>> {
        let mut state = self.0.lock();
        state.step()?;
        state.reads.push(name.into());
        Ok(Box::new(Handle(self.clone(), state.file(name)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        state.step()?;
        let file = state.file(from)?;
        state.change_names(vec![(from.into(), None), (to.into(), Some(file))]);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        state.step()?;
        state.file(name)?;
        state.change_names(vec![(name.into(), None)]);
        Ok(())
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let mut state = self.0.lock();
        state.step()?;
        Ok(state.names.keys().cloned().collect())
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut state = self.0.lock();
        state.step()?;
        state.durable_names = state.names.clone();
        state.unsynced_names.clear();
        Ok(())
    }

    fn path(&self, name: &str) -> PathBuf {
        PathBuf::from("disk").join(name)
    }

    fn usage(&self) -> io::Result<Usage> {
        let state = self.0.lock();
        let total = state.capacity.unwrap_or(usize::MAX);
        Ok(Usage { free: total.saturating_sub(state.used()) as u64, total: total as u64 })
    }

    fn scratch(&self) -> PathBuf {
        std::env::temp_dir()
    }
}

struct Handle(SimulatedDisk, usize);

impl Write for Handle {
    /// A write that fails leaves half of itself behind.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.0.0.lock();
        let room =
            state.capacity.map_or(usize::MAX, |capacity| capacity.saturating_sub(state.used()));
        let (taken, result) = match state.step() {
            Err(error) => (bytes.len() / 2, Err(error)),
            Ok(()) if bytes.len() > room => (room, Err(io::ErrorKind::StorageFull.into())),
            Ok(()) => (bytes.len(), Ok(bytes.len())),
        };
        state.files[self.1].written.extend(&bytes[..taken]);
        state.written += taken;
        result
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl ReadAt for Handle {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.0.lock().files[self.1].written.len() as u64)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let state = self.0.0.lock();
        let mut rest = state.files[self.1].written.get(offset as usize..).unwrap_or_default();
        io::Read::read_exact(&mut rest, buffer)
    }
}

impl DiskFile for Handle {
    fn truncate(&mut self, length: u64) -> io::Result<()> {
        let mut state = self.0.0.lock();
        state.step()?;
        state.files[self.1].written.truncate(length as usize);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut state = self.0.0.lock();
        state.step()?;
        let file = &mut state.files[self.1];
        file.synced = file.written.clone();
        Ok(())
    }
}
