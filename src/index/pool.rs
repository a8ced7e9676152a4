//! The scan threads, and the queue through which concurrent searches come to share one scan.
//!
//! There is no timer. A search that finds the pool idle starts at once; those that arrive during a
//! scan make up the next one.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Match, Query, scan};
use crate::domain::{Error, Result};
use crate::hamming::InstructionSet;
use crate::metrics::{self, Counted, Stage};
use crate::store::Collection;

/// The queries in one scan. More would gain nothing, and would keep later ones waiting.
const ROUND: usize = 128;

/// The places in a round that a query takes. A filter may need a bit for each row, so on a large
/// collection fewer such queries go together.
fn places(query: &Query, collection: &Collection) -> usize {
    let for_mask = query.filter.as_ref().map_or(0, |_| collection.count() as usize >> 22);
    (1 + for_mask).min(ROUND)
}

pub struct Pool {
    threads: rayon::ThreadPool,
    instructions: InstructionSet,
    queue: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// Whether a thread is taking jobs.
    running: bool,
}

/// The matches of each query, and the snapshot that they point into.
type Found = (Arc<Collection>, Vec<Vec<Match>>);

struct Job {
    collection: Arc<Collection>,
    sequence: u64,
    queries: Vec<Query>,
    places: usize,
    reply: oneshot::Sender<Found>,
    waiting: Option<Counted>,
}

impl Pool {
    pub fn new(threads: usize, instructions: InstructionSet) -> Result<Self> {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads);
        let threads = builder.thread_name(|number| format!("scan-{number}")).build();
        let threads =
            threads.map_err(|error| Error::internal(format!("cannot start threads: {error}")))?;
        Ok(Self { threads, instructions, queue: Arc::default() })
    }

    /// Searches a collection as it was at `sequence`, or as it has been since. Each query's matches
    /// come with the snapshot that they point into. Dropping the future withdraws the queries that
    /// have not begun.
    #[tracing::instrument(name = "scan", level = "debug", skip_all, fields(queries = queries.len()))]
    pub async fn search(
        &self,
        collection: &Arc<Collection>,
        sequence: u64,
        queries: Vec<Query>,
    ) -> Result<Vec<(Arc<Collection>, Vec<Match>)>> {
        let mut results = Vec::with_capacity(queries.len());
        let mut queries = queries.into_iter().peekable();
        // A long batch goes a round at a time, so that other callers get their turns in between.
        while queries.peek().is_some() {
            let (reply, found) = oneshot::channel();
            let mut job = Job {
                collection: collection.clone(),
                sequence,
                queries: Vec::new(),
                places: 0,
                reply,
                waiting: Some(metrics::Queue::Scan.enter()),
            };
            while let Some(query) = queries.next_if(|q| job.places + places(q, collection) <= ROUND)
            {
                job.places += places(&query, collection);
                job.queries.push(query);
            }
            self.push(job);
            let (collection, matches) =
                found.await.map_err(|_| Error::internal("the scan failed"))?;
            results.extend(matches.into_iter().map(|matches| (collection.clone(), matches)));
        }
        Ok(results)
    }

    /// Runs a short piece of parallel work on the scan threads, and blocks until it is done.
    pub(super) fn run<T: Send>(&self, work: impl FnOnce(InstructionSet) -> T + Send) -> T {
        self.threads.install(|| work(self.instructions))
    }

    fn push(&self, job: Job) {
        let mut queue = self.queue.lock();
        queue.jobs.push_back(job);
        if !std::mem::replace(&mut queue.running, true) {
            drop(queue);
            let (queue, instructions) = (self.queue.clone(), self.instructions);
            self.threads.spawn(move || {
                let next_round = || queue.lock().next_round();
                while let Some(jobs) = next_round() {
                    // A panic drops the replies, which fails this round's callers and no others.
                    _ = catch_unwind(AssertUnwindSafe(|| run(jobs, instructions)));
                }
            });
        }
    }
}

impl Queue {
    /// The oldest job, and as many others on its collection as fit.
    fn next_round(&mut self) -> Option<Vec<Job>> {
        self.jobs.retain(|job| !job.reply.is_closed());
        self.running = !self.jobs.is_empty();
        let collection = self.jobs.front()?.collection.id;
        let mut room = ROUND;
        let (round, rest): (Vec<_>, Vec<_>) = self.jobs.drain(..).partition(|job| {
            let fits = job.collection.id == collection && job.places <= room;
            room -= if fits { job.places } else { 0 };
            fits
        });
        self.jobs = rest.into();
        Some(round)
    }
}

fn run(mut jobs: Vec<Job>, instructions: InstructionSet) {
    jobs.iter_mut().for_each(|job| job.waiting = None);
    let Some(newest) = jobs.iter().max_by_key(|job| job.sequence) else { return };
    let collection = newest.collection.clone();
    let queries: Vec<_> = jobs.iter().flat_map(|job| &job.queries).collect();
    let scan = || scan::search(&collection, &queries, instructions);
    let mut matches = Stage::Scan.time_batch(queries.len(), scan).into_iter();
    for job in jobs {
        _ = job
            .reply
            .send((collection.clone(), matches.by_ref().take(job.queries.len()).collect()));
    }
}
