//! Durable collections: one log, immutable segments, and a manifest that is replaced atomically.
//!
//! Readers take a [`Snapshot`] and never wait. One thread commits writes in groups, and another
//! seals and compacts. `docs/storage.md` has the formats, and why a crash at any point is safe.

mod backup;
mod buffer;
mod collection;
mod disk;
mod format;
mod format1;
mod heap;
mod keeper;
mod log;
mod manifest;
mod op;
mod policy;
mod record;
mod recovery;
mod requests;
mod segment;
mod snapshot;
#[cfg(test)]
pub(crate) mod tests;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

pub use backup::{Backup, restore};
pub use collection::{Collection, Part};
pub use disk::{Folder, make_private_folder};
use format::FileName;
pub use format::{Magic, Version};
pub use op::{CollectionId, ModelRef, Op, Outcome, Write};
use parking_lot::Mutex;
pub use policy::Tuning;
pub use record::Record;
pub use requests::{REMEMBERED, RequestId};
pub use segment::{Segment, Selection};
pub use snapshot::Snapshot;
use tokio::sync::{mpsc, oneshot};
use writer::Writer;

use crate::domain::{Error, Result};
use crate::metrics::{Counted, Queue};

/// Writes that may wait for the writer. Further callers wait to join the queue.
const QUEUE: usize = 1024;

/// A group takes no more writes once it weighs this much.
const GROUP_BYTES: usize = 4 << 20;

type Submission = (Write, oneshot::Sender<Result<Outcome>>, Counted);

/// An open store. Dropping it finishes the queued writes and seals them.
pub struct Store {
    writer: Arc<Writer>,
    /// `None` in the queue stops the writer.
    queue: mpsc::Sender<Option<Submission>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Held while a model's file is written.
    model_lock: Mutex<()>,
}

impl Store {
    /// Opens the store in a folder, making both if need be, and checks every file.
    pub fn open(folder: &Path, tuning: Tuning) -> Result<Self> {
        let (writer, keeper) = recovery::open(Arc::new(Folder::lock(folder)?), tuning)?;
        let (queue, submissions) = mpsc::channel(QUEUE);
        let committing = writer.clone();
        let threads = vec![
            in_background("keeper", move || keeper.run())?,
            in_background("writer", move || {
                commit_in_groups(&committing, submissions);
                committing.close();
            })?,
        ];
        Ok(Self { writer, queue, threads: Mutex::new(threads), model_lock: Mutex::new(()) })
    }

    pub fn exists(folder: &Path) -> bool {
        folder.join(FileName::Manifest.to_string()).exists()
    }

    /// Checks every file of a store that is not in use, changing none, and returns what it holds.
    pub fn verify(folder: &Path) -> Result<Snapshot> {
        Ok(recovery::Recovered::read(&Folder::lock(folder)?)?.latest)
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
        async { outcome.await.unwrap_or_else(|_| Err(Error::unavailable("the store has closed"))) }
    }

    pub async fn commit(&self, op: Op) -> Result<Outcome> {
        self.submit(op.into()).await.await
    }

    /// Keeps a copy of a model with the store, until an opening finds that no collection uses it.
    pub fn keep_model(&self, fingerprint: &str, onnx: &[u8]) -> Result<()> {
        let _alone = self.model_lock.lock();
        if self.kept_model(fingerprint).is_none() {
            let name = model_name(fingerprint, onnx)?.to_string();
            self.writer.disk.put(&name, |out| out.write_all(onnx))?;
        }
        Ok(())
    }

    pub fn kept_model(&self, wanted: &str) -> Option<PathBuf> {
        let disk = &*self.writer.disk;
        let is_wanted =
            |file: &_| matches!(file, FileName::Model { fingerprint, .. } if fingerprint == wanted);
        let file = recovery::files(disk).ok()?.into_iter().find(is_wanted)?;
        Some(disk.path(&file.to_string()))
    }

    /// Commits a record that another store accepted, and blocks until it is searchable.
    pub fn replay(&self, record: &Record) -> Result<Vec<Outcome>> {
        self.writer.wait_for_room()?;
        record.check_follows(self.snapshot().sequence)?;
        self.writer.commit_with(&record.writes, Snapshot::replay).into_iter().collect()
    }

    /// Blocks until the queued writes are committed and sealed. Later writes fail.
    pub fn close(&self) {
        let mut threads = self.threads.lock();
        // Not `blocking_send`, which refuses to run where a runtime might be.
        _ = futures::executor::block_on(tokio::task::unconstrained(self.queue.send(None)));
        while let Some(thread) = threads.pop() {
            // A thread that panicked has said so, and the keeper must still be told to stop.
            _ = thread.join();
            self.writer.close();
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.close();
    }
}

/// Starts a thread that gives way to searches, and still gets a fair part of a busy core.
fn in_background(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    Ok(thread::Builder::new().name(name.into()).spawn(|| {
        // Elsewhere this would slow the whole process.
        if cfg!(target_os = "linux") {
            _ = rustix::process::nice(8);
        }
        work();
    })?)
}

fn model_name(fingerprint: &str, onnx: &[u8]) -> Result<FileName> {
    if fingerprint.len() > 128 || !fingerprint.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(Error::invalid("a model's fingerprint is letters and digits"));
    }
    Ok(FileName::Model { fingerprint: fingerprint.to_owned(), checksum: crc32fast::hash(onnx) })
}

/// Takes whatever queued during the last sync as the next group: batching with no timer.
fn commit_in_groups(writer: &Writer, mut queue: mpsc::Receiver<Option<Submission>>) {
    while let Some(first) = queue.blocking_recv() {
        // Deletions go ahead even when sealing cannot, since they are the way to make room.
        let room = writer.wait_for_room();
        let (mut ops, mut replies, mut weight) = (Vec::new(), Vec::new(), 0);
        let mut next = Some(first);
        while let Some(submission) = next {
            match (submission, &room) {
                (None, _) => queue.close(),
                (Some((op, reply, _)), Err(error)) if op.op.adds_data() => {
                    _ = reply.send(Err(error.clone()))
                }
                (Some((op, reply, _)), _) => {
                    weight += op.op.weight();
                    ops.push(op);
                    replies.push(reply);
                }
            }
            next = (weight < GROUP_BYTES).then(|| queue.try_recv().ok()).flatten();
        }
        for (reply, outcome) in replies.into_iter().zip(writer.commit(&ops)) {
            _ = reply.send(outcome);
        }
    }
}
