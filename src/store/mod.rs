//! Durable collections: one log, immutable segments, and a manifest that is replaced atomically.
//!
//! Readers take a [`Snapshot`] and never wait. One thread commits writes in groups, a second seals
//! them into files, and a third compacts. `docs/storage.md` has the formats, and why a crash at any
//! point is safe.

mod backup;
mod blobs;
mod buffer;
mod collection;
mod compactor;
mod directory;
mod disk;
mod file_set;
mod format;
mod format1;
mod heap;
mod log;
mod manifest;
mod op;
mod part;
mod policy;
mod record;
mod recovery;
mod requests;
mod restore;
mod rewrite;
mod sealer;
mod segment;
mod snapshot;
mod space;
mod spool;
#[cfg(test)]
pub(crate) mod tests;
mod verify;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

pub use backup::Backup;
pub use collection::Collection;
use compactor::Compactor;
use directory::Files;
pub use disk::{Folder, make_private_folder};
pub use file_set::FileSet;
use format::FileName;
pub use format::{Magic, Version};
pub use op::{CollectionId, ModelRef, Op, Outcome, Series, Write};
use parking_lot::Mutex;
pub use part::Part;
pub use policy::Tuning;
pub use record::Record;
pub use requests::RequestId;
pub use restore::{Restore, restore};
use sealer::Sealer;
pub use segment::{Segment, Selection};
pub use snapshot::Snapshot;
use spool::closed;
use tokio::sync::{mpsc, oneshot};
use writer::Writer;

use crate::domain::Result;
use crate::metrics::{Counted, Queue};

/// Writes that may wait for the writer. Further callers wait to join the queue.
const QUEUE: usize = 1024;

/// A group takes no more writes once it weighs this much.
const GROUP_BYTES: usize = 4 << 20;

type Submission = (Write, oneshot::Sender<Result<Outcome>>, Counted);

/// An open store. Dropping it finishes the queued writes, seals them, and does the compaction that
/// is quick or overdue.
pub struct Store {
    writer: Arc<Writer>,
    sealer: Arc<Mutex<Sealer>>,
    files: Arc<Files>,
    /// `None` in the queue stops the writer.
    queue: mpsc::Sender<Option<Submission>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Held while a model's file is written.
    model_lock: Mutex<()>,
    _lock: Folder,
}

impl Store {
    /// Opens the store in a folder, making both if need be. It checks every file but the blob files.
    pub fn open(folder: &Path, tuning: Tuning) -> Result<Self> {
        let lock = Folder::lock(folder)?;
        restore::check_finished(folder)?;
        let (writer, sealer) = recovery::open(lock.disk(), tuning)?;
        let (files, sealer) = (sealer.directory.files.clone(), Arc::new(Mutex::new(sealer)));
        let (queue, submissions) = mpsc::channel(QUEUE);
        let (committing, sealing) = (writer.clone(), sealer.clone());
        let compactor = Compactor::new(writer.clone(), sealer.clone());
        let threads = Mutex::new(vec![
            in_background("compactor", 12, move || compactor.run())?,
            in_background("sealer", 8, move || Sealer::run(&sealing))?,
            in_background("writer", 8, move || commit_in_groups(&committing, submissions))?,
        ]);
        Ok(Self { writer, sealer, files, queue, threads, model_lock: Mutex::new(()), _lock: lock })
    }

    pub fn exists(folder: &Path) -> bool {
        folder.join(FileName::Manifest.to_string()).exists()
    }

    /// Checks every byte of a store that is not in use, changing none, and returns what it holds.
    pub fn verify(folder: &Path) -> Result<Snapshot> {
        let lock = Folder::lock(folder)?;
        let snapshot = recovery::Recovered::read(&lock.disk())?.latest;
        verify::blobs(&snapshot).map(|()| snapshot)
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.writer.snapshot()
    }

    /// Queues a write behind those submitted before it. The inner future ends once the write is
    /// durable and in every new snapshot; dropping it does not cancel the write.
    pub async fn submit(&self, write: Write) -> impl Future<Output = Result<Outcome>> + use<> {
        let (reply, outcome) = oneshot::channel();
        // A closed queue drops the reply, which the future below reports.
        _ = self.queue.send(Some((write, reply, Queue::Write.enter()))).await;
        async { outcome.await.unwrap_or_else(|_| Err(closed())) }
    }

    pub async fn commit(&self, op: Op) -> Result<Outcome> {
        self.submit(op.into()).await.await
    }

    /// Keeps a copy of a model with the store, until an opening finds that no collection uses it.
    pub fn keep_model(&self, fingerprint: &str, onnx: &[u8]) -> Result<()> {
        let _alone = self.model_lock.lock();
        if self.kept_model(fingerprint).is_none() {
            let name = FileName::of_model(fingerprint, onnx)?.to_string();
            self.files.disk.put(&name, |out| out.write_all(onnx))?;
        }
        Ok(())
    }

    pub fn kept_model(&self, wanted: &str) -> Option<PathBuf> {
        let disk = &*self.files.disk;
        let is_wanted =
            |file: &_| matches!(file, FileName::Model { fingerprint, .. } if fingerprint == wanted);
        let file = FileName::all(disk).ok()?.into_iter().find(is_wanted)?;
        Some(disk.path(&file.to_string()))
    }

    /// Commits a record that another store accepted, and blocks until it is searchable.
    pub fn replay(&self, record: &Record) -> Result<Vec<Outcome>> {
        self.writer.wait_for_sealer();
        self.writer.replay(record)
    }

    /// Returns once all that was deleted or replaced before the call has left the folder. Dropping
    /// the future does not stop the work.
    pub async fn compact(&self) -> Result<()> {
        let (waiter, erased) = oneshot::channel();
        self.writer.request_erasure(waiter);
        erased.await.unwrap_or_else(|_| Err(closed()))
    }

    /// Blocks until the writes so far are sealed, and returns the files that hold them.
    pub fn files(&self) -> Result<FileSet> {
        let mut sealer = self.sealer.lock();
        // Its folder may be another store's by now.
        if self.writer.is_closing() {
            return Err(closed());
        }
        sealer.flush()?;
        let (sealed, manifest) = (sealer.sealed.clone(), sealer.directory.manifest.clone());
        drop(sealer);
        Ok(FileSet::new(&self.files, sealed, &manifest))
    }

    /// Blocks until the queued writes are committed and sealed, and abandons any compaction. Later
    /// writes fail.
    pub fn close(&self) {
        self.stop(true);
    }

    fn stop(&self, hurried: bool) {
        let mut threads = self.threads.lock();
        // Not `blocking_send`, which refuses to run where a runtime might be.
        _ = futures::executor::block_on(tokio::task::unconstrained(self.queue.send(None)));
        while let Some(thread) = threads.pop() {
            // A thread that panicked has said so, and the others must still be told to stop.
            _ = thread.join();
            self.writer.close(hurried);
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.stop(false);
    }
}

/// Starts a thread that gives way to searches, and still gets a part of a busy core.
fn in_background(
    name: &str,
    nice: i32,
    work: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>> {
    Ok(thread::Builder::new().name(name.into()).spawn(move || {
        // Elsewhere this would slow the whole process.
        if cfg!(target_os = "linux") {
            _ = rustix::process::nice(nice);
        }
        work();
    })?)
}

/// Takes whatever queued during the last sync as the next group: batching with no timer.
fn commit_in_groups(writer: &Writer, mut queue: mpsc::Receiver<Option<Submission>>) {
    while let Some(first) = queue.blocking_recv() {
        writer.wait_for_sealer();
        let (mut writes, mut replies, mut weight) = (Vec::new(), Vec::new(), 0);
        let mut next = Some(first);
        while let Some(submission) = next {
            match submission {
                None => queue.close(),
                Some((write, reply, _)) if let Err(error) = write.check_series() => {
                    _ = reply.send(Err(error));
                }
                Some((write, reply, _)) => {
                    weight += write.op.weight();
                    writes.push(write);
                    replies.push(reply);
                }
            }
            next = (weight < GROUP_BYTES).then(|| queue.try_recv().ok()).flatten();
        }
        for (write, reply, outcome) in itertools::izip!(&writes, replies, writer.commit(&writes)) {
            if outcome.is_err() {
                write.note_failure();
            }
            _ = reply.send(outcome);
        }
    }
}
