//! Sealing: moving recent writes from the log and from memory into files.
//!
//! The sealer owns the *sealed* snapshot, which was taken as a new log file began. Sealing and
//! compaction change how that snapshot is stored and never what it holds, so a manifest of it,
//! followed by the log from that file on, is always the whole store.

use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;

use super::collection::Collection;
use super::directory::Directory;
use super::op::CollectionId;
use super::part::Part;
use super::policy;
use super::rewrite::Rewrite;
use super::snapshot::Snapshot;
use super::writer::Writer;
use crate::domain::{Error, Result};
use crate::metrics;

pub(super) struct Sealer {
    writer: Arc<Writer>,
    pub directory: Directory,
    pub sealed: Snapshot,
    /// Whether the manifest is behind `sealed`.
    pub unsaved: bool,
}

impl Sealer {
    pub fn new(writer: Arc<Writer>, directory: Directory, sealed: Snapshot) -> Self {
        let sealer = Self { writer, directory, sealed, unsaved: false };
        sealer.note_sizes();
        sealer
    }

    /// Works until the store closes, and then seals what is left. Compaction holds the lock only to
    /// choose and to publish, so sealing never waits for a merge.
    pub fn run(sealer: &Mutex<Self>) {
        let writer = sealer.lock().writer.clone();
        let _wake_the_writer = scopeguard::guard_on_unwind((), |()| {
            writer.report(Some(Error::internal(
                "background sealing has stopped; restart the server",
            )));
        });
        let mut failing = false;
        loop {
            let closing = writer.is_closing();
            let step = sealer.lock().step();
            if let (Err(error), false) = (&step, failing) {
                tracing::error!(%error, "sealing failed, and will be tried again");
            }
            failing = step.as_ref().inspect_err(|_| metrics::upkeep_failed()).is_err();
            match step {
                Ok(true) => {}
                _ if closing => return,
                _ => writer.wait_for_writes(),
            }
        }
    }

    /// Does the next thing, and says whether there was one.
    pub fn step(&mut self) -> Result<bool> {
        self.reporting(|sealer| {
            if sealer.sealed.collections().any(|collection| !collection.is_sealed()) {
                sealer.seal()?;
            } else if sealer.unsaved {
                sealer.save()?;
            } else if sealer.writer.sealing_is_due() {
                sealer.begin()?;
            } else {
                return Ok(false);
            }
            Ok(true)
        })
    }

    /// Returns once every write that has been committed is in the manifest's files.
    pub fn flush(&mut self) -> Result<()> {
        self.reporting(|sealer| {
            sealer.save()?;
            if sealer.writer.has_backlog() {
                sealer.begin()?;
            }
            sealer.save()
        })
    }

    /// Frees the files of deleted collections, for when sealing has no room without them.
    pub fn forget_dropped(&mut self) -> Result<()> {
        let latest = self.writer.snapshot();
        for (&id, collection) in &mut self.sealed.collections {
            if latest.collection_by_id(id).is_err() {
                (*collection, self.unsaved) = (Arc::new(collection.emptied()), true);
            }
        }
        self.directory.forget_dropped(&latest, &self.sealed)
    }

    pub fn save(&mut self) -> Result<()> {
        self.seal()?;
        if self.unsaved {
            self.directory.save(&self.sealed)?;
            self.unsaved = false;
            self.note_sizes();
        }
        Ok(())
    }

    /// Changes how a collection is stored, in the sealed snapshot and then in the latest one.
    pub fn publish(
        &mut self,
        id: CollectionId,
        sealed: impl FnOnce(&mut Collection),
        latest: impl FnOnce(&mut Collection),
    ) {
        if let Ok(collection) = self.sealed.edit(id) {
            sealed(collection);
            self.writer.rearrange(id, latest);
        }
        self.unsaved = true;
    }

    fn reporting<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outcome = work(self);
        self.writer.report(outcome.as_ref().err().cloned());
        outcome
    }

    fn begin(&mut self) -> Result<()> {
        (self.sealed, self.directory.log) = self.writer.start_new_log()?;
        self.unsaved = true;
        Ok(())
    }

    fn seal(&mut self) -> Result<()> {
        // Sealing could take the last bytes, which the manifest that frees them needs.
        if self.directory.busy_from.is_none()
            && self.sealed.collections().any(|collection| !collection.is_sealed())
            && self.writer.space.check(0).is_err()
        {
            _ = self.forget_dropped();
        }
        let unsealed = self.sealed.collections().filter(|collection| !collection.is_sealed());
        for id in unsealed.map(|collection| collection.id).collect_vec() {
            let first = self.directory.files.next_number();
            let sealed = self.seal_blobs(id).and_then(|()| self.seal_parts(id));
            // The files of a compaction that is under way cannot be told from these, and stay.
            sealed.inspect_err(|_| self.directory.discard(first, &self.sealed))?;
        }
        Ok(())
    }

    /// The blobs go first, while the parts that refer to them are still known by being unsealed.
    fn seal_blobs(&mut self, id: CollectionId) -> Result<()> {
        let collection = self.sealed.collection_by_id(id)?.clone();
        let blobs = &collection.blobs;
        let Some(first_key) = blobs.first_unsealed() else { return Ok(()) };
        let unsealed = collection.parts.iter().filter(|part| !part.is_sealed());
        let keys = unsealed.flat_map(Part::blob_keys).map(|(_, key)| key);
        let live = keys.filter(|&key| key >= first_key).sorted_unstable();
        let files =
            self.directory.files.write_blobs(live.map(|key| Ok((key, blobs.read(key)?))))?;
        let seal = |collection: &mut Collection| collection.blobs.seal(blobs.last_key, &files);
        self.publish(id, seal, seal);
        Ok(())
    }

    fn seal_parts(&mut self, id: CollectionId) -> Result<()> {
        let files = self.directory.files.clone();
        loop {
            let collection = self.sealed.collection_by_id(id)?.clone();
            let parts = policy::seal(&collection.parts, &files.tuning);
            if parts.is_empty() {
                return Ok(());
            }
            let mut sealed = Rewrite::merge(&files, &collection, parts, &files.scratch())?;
            let mut latest = sealed.clone();
            self.publish(
                id,
                |collection| sealed.apply(collection),
                |collection| latest.apply(collection),
            );
        }
    }

    fn note_sizes(&self) {
        let rewriting = |collection: &Arc<Collection>| {
            // A merge's temporary files are about as large as its result.
            let segments =
                collection.parts.iter().map(|part| 2 * part.segment.bytes().len() as u64);
            segments.chain(collection.blobs.files.iter().map(|file| file.entry.bytes)).max()
        };
        let most = self.sealed.collections().filter_map(rewriting).max();
        self.writer.space.note_files(self.directory.manifest_bytes, most.unwrap_or(0));
    }
}
