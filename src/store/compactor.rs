//! Compaction: merging segments, grouping them, rewriting blob files, and erasing deleted data.
//!
//! Each job reads the sealed snapshot, works with no lock held, and then publishes files that hold the
//! same live items. A collection whose job fails is set aside, and holds up no other.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use itertools::Itertools;
use parking_lot::Mutex;

use super::blobs::BlobFile;
use super::collection::Collection;
use super::directory::Files;
use super::heap;
use super::op::CollectionId;
use super::part::Part;
use super::policy::{self, QUICK_BYTES};
use super::rewrite::Rewrite;
use super::sealer::Sealer;
use super::segment::Segment;
use super::snapshot::Snapshot;
use super::spool::Scratch;
use super::writer::{Waiter, Writer};
use crate::domain::{Context, Error, Result};
use crate::metrics;

/// How long after a failure the same work is tried again.
const RETRY: Duration = Duration::from_secs(30);

/// A job rewrites about this much of a collection's blob files, and then lets others have a turn.
const BLOB_JOB_BYTES: u64 = 1 << 30;

enum Job {
    Merge(Vec<Part>),
    Group(Part),
    /// Rewrites the blob files in which an eighth of the records are dead.
    CollectBlobs,
    /// Rewrites those, below a file number, in which any is.
    EraseBlobs(u64),
    JoinBlobs(Vec<Arc<BlobFile>>),
}

/// A pass that rewrites every file which held deleted data when it began.
struct Erasure {
    began: SystemTime,
    /// Files from this number on were made since.
    first_clean: u64,
    /// What comes next in each collection that is not finished.
    left: BTreeMap<CollectionId, Stage>,
    failure: Option<Error>,
    /// Whether something failed that may yet succeed, as a damaged segment will not.
    should_retry: bool,
    waiters: Vec<Waiter>,
}

/// Blob files go first: they are small enough to fit on a full disk, and free the most of it.
#[derive(Clone, Copy)]
enum Stage {
    Blobs,
    Segments,
}

impl Erasure {
    /// The next job, for the first collection past `last` that has one.
    fn next(&mut self, sealed: &Snapshot, last: CollectionId) -> Option<(Arc<Collection>, Job)> {
        loop {
            let (&id, &stage) = self.left.range(last + 1..).chain(&self.left).next()?;
            let is_dirty = |part: &&Part| {
                !part.dead.is_empty()
                    && part.segment.file.is_some_and(|file| file.number < self.first_clean)
            };
            let next = sealed.collection_by_id(id).ok().and_then(|collection| {
                let job = match stage {
                    Stage::Blobs => Job::EraseBlobs(self.first_clean),
                    Stage::Segments => {
                        Job::Merge(vec![collection.parts.iter().find(is_dirty)?.clone()])
                    }
                };
                Some((collection.clone(), job))
            });
            if next.is_some() {
                return next;
            }
            self.left.remove(&id);
        }
    }

    fn end_stage(&mut self, id: CollectionId) {
        if let Some(Stage::Blobs) = self.left.remove(&id) {
            self.left.insert(id, Stage::Segments);
        }
    }
}

pub(super) struct Compactor {
    writer: Arc<Writer>,
    sealer: Arc<Mutex<Sealer>>,
    files: Arc<Files>,
    erasure: Option<Erasure>,
    erasure_failed: Option<Instant>,
    /// Erasure and the other jobs take turns, and so do the collections.
    erasures_turn: bool,
    last_collection: CollectionId,
    failed: HashMap<CollectionId, Instant>,
    /// The bytes of the files that the next manifest will free.
    replaced: usize,
    /// Replaced segments, kept until no reader has them: unmapping a deleted file is slow, and must
    /// not fall to a search.
    retired: Vec<Arc<Segment>>,
}

impl Compactor {
    pub fn new(writer: Arc<Writer>, sealer: Arc<Mutex<Sealer>>) -> Self {
        let files = sealer.lock().directory.files.clone();
        Self {
            writer,
            sealer,
            files,
            erasure: None,
            erasure_failed: None,
            erasures_turn: false,
            last_collection: 0,
            failed: HashMap::new(),
            replaced: 0,
            retired: Vec::new(),
        }
    }

    /// Works until the store closes. Unless that is hurried, it then finishes what is quick or overdue.
    pub fn run(mut self) {
        let writer = self.writer.clone();
        let _refuse_waiters = scopeguard::guard((), |()| writer.stop_erasing());
        let mut trimmed_at = None;
        while !writer.is_hurried() {
            let (closing, seen) = (writer.is_closing(), writer.log_number());
            if closing {
                _ = self.sealer.lock().flush();
            }
            match self.step() {
                Ok(true) => trimmed_at = None,
                Err(error) if !writer.is_closing() => {
                    metrics::upkeep_failed();
                    tracing::error!(%error, "compaction failed, and will be tried again");
                    writer.wait_for_sealing(seen);
                }
                _ if closing => break,
                _ => {
                    writer.wait_for_sealing(seen);
                    let is_quiet = !writer.has_backlog() && self.retired.is_empty();
                    if is_quiet
                        && trimmed_at.replace(writer.log_number()) != Some(writer.log_number())
                    {
                        heap::trim();
                    }
                }
            }
        }
        _ = self.sealer.lock().save();
    }

    /// Does the most urgent job, and says whether there was one.
    pub fn step(&mut self) -> Result<bool> {
        self.retired.retain(|segment| Arc::strong_count(segment) > 1);
        if self.erasure.is_none() {
            self.begin_erasure();
        }
        let Some((collection, job, erases)) = self.choose() else { return self.end_erasure() };
        let (id, name, first) = (collection.id, collection.name.clone(), self.files.next_number());
        let outcome =
            self.work(collection, job, erases).context(|| format!("the collection {name}"));

        let mut sealer = self.sealer.lock();
        sealer.directory.busy_from = None;
        // A manifest that was saved meanwhile has spared this job's leftovers.
        sealer.unsaved |= outcome.is_ok();
        if let Err(error) = &outcome {
            sealer.directory.discard(first, &sealer.sealed);
            self.failed.insert(id, Instant::now());
            if let Some(erasure) = self.erasure.as_mut().filter(|_| erases) {
                erasure.end_stage(id);
                erasure.should_retry |=
                    sealer.sealed.collection_by_id(id).is_ok_and(|c| c.intact().is_ok());
                erasure.failure.get_or_insert_with(|| error.clone());
            }
        }
        drop(sealer);
        outcome.map(|()| true)
    }

    /// The next job, and whether it is part of an erasure.
    fn choose(&mut self) -> Option<(Arc<Collection>, Job, bool)> {
        self.failed.retain(|_, when| when.elapsed() < RETRY);
        let sealer = self.sealer.clone();
        let mut sealer = sealer.lock();
        // An erasure ends as soon as it can, however much else there is to do.
        let erasing = match &mut self.erasure {
            Some(erasure) => Some(erasure.next(&sealer.sealed, self.last_collection)?),
            None => None,
        };
        let erasing = erasing.map(|(collection, job)| (collection, job, true));
        let (tuning, all) = (&self.files.tuning, &sealer.sealed.collections);
        let in_turn =
            || all.range(self.last_collection + 1..).chain(all.range(..=self.last_collection));
        let find = |job_of: &dyn Fn(&Collection) -> Option<Job>| {
            let mut able =
                in_turn().filter(|(id, c)| !self.failed.contains_key(id) && c.intact().is_ok());
            able.find_map(|(_, collection)| Some((collection.clone(), job_of(collection)?, false)))
        };
        // Tidying is not worth the last of the disk.
        let fits = |parts: &[Part], times: usize| {
            let bytes = parts.iter().map(policy::size).sum::<usize>();
            self.writer.space.check((bytes * times) as u64).is_ok()
                && (bytes <= QUICK_BYTES || !self.writer.is_closing())
        };
        let quick = |collection: &Collection| {
            let parts = policy::compact(&collection.parts, tuning).filter(|parts| fits(parts, 2));
            let small = || policy::small_blob_files(&collection.blobs, tuning);
            let may_collect =
                || !self.writer.is_closing() && policy::has_dead_blobs(&collection.blobs);
            (parts.map(Job::Merge))
                .or_else(|| may_collect().then_some(Job::CollectBlobs))
                .or_else(|| small().map(|files| Job::JoinBlobs(files.to_vec())))
        };
        let is_idle = !self.writer.has_backlog();
        let long = |collection: &Collection| {
            let large = |is_idle| {
                let parts = policy::merge_large(&collection.parts, tuning, is_idle);
                parts.filter(|parts| fits(parts, 4)).map(Job::Merge)
            };
            let mut ungrouped =
                collection.parts.iter().filter(|part| policy::should_group(part, tuning));
            let mut group = || ungrouped.find(|part| fits(std::slice::from_ref(part), 2)).cloned();
            large(false).or_else(|| group().map(Job::Group)).or_else(|| large(is_idle))
        };

        // While sealing fails, no manifest can be saved, and so nothing would be freed.
        let tidying = || find(&quick).filter(|_| !self.writer.is_in_trouble());
        let chosen = match self.erasures_turn {
            true => erasing.or_else(tidying),
            false => tidying().or(erasing),
        };
        let may_be_long =
            self.erasure.is_none() && !self.writer.is_closing() && !self.writer.is_in_trouble();
        let (collection, job, erases) = chosen.or_else(|| may_be_long.then(|| find(&long))?)?;
        (self.erasures_turn, self.last_collection) = (!erases, collection.id);
        sealer.directory.busy_from = Some(self.files.next_number());
        Some((collection, job, erases))
    }

    fn work(&mut self, collection: Arc<Collection>, job: Job, erases: bool) -> Result<()> {
        let is_quick = match &job {
            Job::Merge(parts) => parts.iter().map(policy::size).sum::<usize>() <= QUICK_BYTES,
            _ => false,
        };
        let cancelled = Some(self.writer.cancellation(erases || is_quick));
        let scratch = Scratch { cancelled, ..self.files.scratch() };
        if !matches!(job, Job::Merge(_) | Job::Group(_)) {
            // A damaged key would make a live blob look dead.
            let mut keyed =
                collection.parts.iter().filter(|part| !part.segment.blob_keys().is_empty());
            keyed.try_for_each(|part| self.files.verify(&collection, part))?;
        }
        let rewrite = match job {
            Job::Merge(parts) => self.merge(&collection, parts, &scratch)?,
            Job::Group(part) => {
                let mut rewrite = Rewrite::unchanged(part);
                rewrite.group(&self.files, &collection, &scratch)?;
                rewrite
            }
            Job::CollectBlobs => {
                let is_wasteful = |file: &BlobFile, live| live * 8 <= file.entry.records * 7;
                return self.collect_blobs(collection, is_wasteful, &scratch).map(drop);
            }
            Job::EraseBlobs(first_clean) => {
                let id = collection.id;
                let is_dirty = |file: &BlobFile, live| {
                    live < file.entry.records && file.entry.number < first_clean
                };
                if self.collect_blobs(collection, is_dirty, &scratch)? {
                    self.erasure.iter_mut().for_each(|erasure| erasure.end_stage(id));
                }
                return Ok(());
            }
            Job::JoinBlobs(files) => {
                let is_theirs =
                    |key: &u64| files.iter().any(|file| file.entry.key_range().contains(key));
                let keys = collection.parts.iter().flat_map(Part::blob_keys).map(|(_, key)| key);
                let (id, keys) = (collection.id, keys.filter(is_theirs).sorted_unstable());
                drop(collection);
                return self.rewrite_blobs(id, files, keys);
            }
        };
        let id = collection.id;
        drop(collection);
        self.publish(id, rewrite)
    }

    /// Segments that were grouped are replaced by one that is, so that no search slows down meanwhile.
    fn merge(
        &self,
        collection: &Collection,
        parts: Vec<Part>,
        scratch: &Scratch,
    ) -> Result<Rewrite> {
        // A merge is the peak of the heap, so neither it nor what came before may add to the other.
        let bytes: usize = parts.iter().map(policy::size).sum();
        let trim = || (bytes > self.files.tuning.window_bytes).then(heap::trim);
        trim();
        let mut rewrite = Rewrite::merge(&self.files, collection, parts, scratch)?;
        if rewrite.old.iter().any(|part| part.segment.cells().is_some())
            && rewrite.new.as_ref().is_some_and(|new| policy::should_group(new, &self.files.tuning))
            && self.writer.space.check(2 * bytes as u64).is_ok()
            && !self.writer.is_closing()
        {
            rewrite.group(&self.files, collection, scratch)?;
        }
        trim();
        Ok(rewrite)
    }

    fn publish(&mut self, id: CollectionId, mut sealed: Rewrite) -> Result<()> {
        let current = self.sealer.lock().sealed.collection_by_id(id).cloned();
        _ = current.map(|collection| sealed.catch_up(&collection));
        let mut latest = sealed.clone();
        _ = self
            .writer
            .snapshot()
            .collection_by_id(id)
            .map(|collection| latest.catch_up(collection));
        self.sealer.lock().publish(
            id,
            |collection| sealed.apply(collection),
            |collection| latest.apply(collection),
        );

        let is_kept = |part: &Part| sealed.new.as_ref().is_some_and(|new| new.is(part));
        let gone: Vec<_> = sealed
            .old
            .iter()
            .filter(|part| !is_kept(part))
            .map(|part| part.segment.clone())
            .collect();
        let bytes = gone.iter().map(|segment| segment.bytes().len()).sum();
        self.retired.extend(gone);
        self.note_replaced(bytes)
    }

    /// Rewrites the files that `is_due` picks by their count of live records, and says whether that
    /// was all of them.
    fn collect_blobs(
        &mut self,
        collection: Arc<Collection>,
        is_due: impl Fn(&BlobFile, u64) -> bool,
        scratch: &Scratch,
    ) -> Result<bool> {
        if collection.blobs.files.is_empty() {
            return Ok(true);
        }
        let (id, live, files) =
            (collection.id, collection.live_keys(), collection.blobs.files.to_vec());
        // Whoever holds a replaced file keeps its space from being freed.
        drop(collection);
        let (mut live, mut budget) = (live.into_iter().peekable(), BLOB_JOB_BYTES);
        for file in files {
            scratch.check()?;
            let range = file.entry.key_range();
            let keys = std::iter::from_fn(|| live.next_if(|&key| key < range.end));
            let keys: Vec<_> = keys.filter(|&key| key >= range.start).collect();
            if is_due(&file, keys.len() as u64) {
                let Some(left) = budget.checked_sub(file.entry.bytes) else { return Ok(false) };
                budget = left;
                self.rewrite_blobs(id, vec![file], keys.into_iter())?;
            }
        }
        Ok(true)
    }

    fn rewrite_blobs(
        &mut self,
        id: CollectionId,
        old: Vec<Arc<BlobFile>>,
        keys: impl Iterator<Item = u64>,
    ) -> Result<()> {
        let new = self.files.write_blobs(keys.map(|key| {
            let file = old.iter().find(|file| file.entry.key_range().contains(&key));
            Ok((key, file.expect("the keys are those of the files").read(key)?))
        }))?;
        let replace = |collection: &mut Collection| collection.blobs.replace(&old, &new);
        self.sealer.lock().publish(id, replace, replace);
        let bytes = old.into_iter().map(|file| file.entry.bytes as usize).sum();
        self.note_replaced(bytes)
    }

    /// Saves the manifest if that frees enough. With many small collections, once for each would be slow.
    fn note_replaced(&mut self, bytes: usize) -> Result<()> {
        self.replaced += bytes;
        if self.replaced >= self.files.tuning.seal_bytes / 2 || self.writer.space.check(0).is_err()
        {
            self.replaced = 0;
            self.sealer.lock().save()?;
        }
        Ok(())
    }

    fn begin_erasure(&mut self) {
        let mut sealer = self.sealer.lock();
        let age = sealer.directory.deleted_since.map(|since| since.elapsed().unwrap_or_default());
        let is_due = age.is_some_and(|age| age >= self.files.tuning.erase_within / 2)
            && self.erasure_failed.is_none_or(|when| when.elapsed() >= RETRY);
        let Some(waiters) = self.writer.take_erasure_request(is_due) else { return };

        let began = SystemTime::now();
        if self.writer.space.check(0).is_err() {
            self.writer.space.release();
        }
        let flushed = sealer.flush().or_else(|_| {
            self.writer.space.release();
            sealer.forget_dropped().and_then(|()| sealer.flush())
        });
        let dirty = sealer.sealed.collections().filter(|c| flushed.is_ok() && c.has_deleted_data());
        self.erasure = Some(Erasure {
            began,
            first_clean: self.files.next_number(),
            left: dirty.map(|collection| (collection.id, Stage::Blobs)).collect(),
            should_retry: flushed.is_err(),
            failure: flushed.err(),
            waiters,
        });
        self.failed.clear();
    }

    /// Says whether there was one to end.
    fn end_erasure(&mut self) -> Result<bool> {
        let Some(Erasure { began, failure, should_retry, waiters, .. }) = self.erasure.take()
        else {
            return Ok(false);
        };
        let mut sealer = self.sealer.lock();
        if !should_retry {
            sealer.directory.deleted_since = Some(began);
        }
        sealer.unsaved = true;
        let saved = sealer.save().and_then(|()| sealer.directory.sync());
        drop(sealer);
        self.retired.retain(|segment| Arc::strong_count(segment) > 1);

        let outcome = failure.map_or(saved, Err).context(|| "deleted data could not be erased");
        self.erasure_failed = outcome.is_err().then(Instant::now);
        self.writer.erasure_ended();
        waiters.into_iter().for_each(|waiter| _ = waiter.send(outcome.clone()));
        outcome.map(|()| true)
    }
}
