//! The scan threads, and the queue through which concurrent searches come to share one scan.
//!
//! There is no timer. A search that finds the pool idle starts at once; those that arrive during a
//! scan make up the next one. Long scans have a queue and threads of their own, so that the system
//! shares the cores between the two kinds and a short scan never waits for a long one to end.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::cost::{Estimate, check_cost, may_be_costly};
use super::{Match, Query, scan};
use crate::blocking;
use crate::domain::{Error, Result};
use crate::hamming::InstructionSet;
use crate::metrics::{self, Counted, Stage};
use crate::store::Collection;

/// The places in a round, and so the most queries. More would gain nothing, and would keep later
/// ones waiting.
const ROUND: usize = 128;

/// The estimated steps of the longest job that counts as short, and of a round of such jobs.
const SHORT_JOB: usize = 20_000_000;
const SHORT_ROUND: usize = 100_000_000;

/// The estimated steps of a long round, apart from the scan that its queries share.
const LONG_ROUND: usize = 4_000_000_000;

/// The memory for a round's filters.
const ROUND_BYTES: usize = 64 << 20;

/// The places in a round that a query takes.
fn places(estimate: &Estimate) -> usize {
    let share = (estimate.bytes / (ROUND_BYTES / ROUND)).max(estimate.own / (LONG_ROUND / ROUND));
    (1 + share).min(ROUND)
}

pub struct Pool {
    short: Lane,
    long: Lane,
    instructions: InstructionSet,
}

struct Lane {
    threads: rayon::ThreadPool,
    queue: Arc<Mutex<Queue>>,
}

struct Queue {
    jobs: VecDeque<Job>,
    /// Whether a thread is taking jobs.
    running: bool,
    /// The most steps in a round.
    steps: usize,
}

/// The matches of each query, and the snapshot that they point into.
type Found = (Arc<Collection>, Vec<Vec<Match>>);

struct Job {
    collection: Arc<Collection>,
    sequence: u64,
    queries: Vec<Query>,
    places: usize,
    steps: usize,
    reply: oneshot::Sender<Found>,
    waiting: Option<Counted>,
}

impl Pool {
    pub fn new(threads: usize, instructions: InstructionSet) -> Result<Self> {
        let short = Lane::new("scan", threads, SHORT_ROUND)?;
        Ok(Self { short, long: Lane::new("long-scan", threads, usize::MAX)?, instructions })
    }

    /// Searches a collection as it was at `sequence`, or as it has been since. Each query's matches
    /// come with the snapshot that they point into. Dropping the future withdraws the queries, and
    /// stops a scan that nobody else shares.
    #[tracing::instrument(name = "scan", level = "debug", skip_all, fields(queries = queries.len()))]
    pub async fn search(
        &self,
        collection: &Arc<Collection>,
        sequence: u64,
        queries: Vec<Query>,
    ) -> Result<Vec<(Arc<Collection>, Vec<Match>)>> {
        let mut results = Vec::with_capacity(queries.len());
        let estimated = queries.into_iter().map(|query| (Estimate::new(&query, collection), query));
        let mut queries = estimated.peekable();
        // A long batch goes a round at a time, so that other callers get their turns in between.
        while queries.peek().is_some() {
            let (reply, found) = oneshot::channel();
            let mut job = Job {
                collection: collection.clone(),
                sequence,
                queries: Vec::new(),
                places: 0,
                steps: 0,
                reply,
                waiting: Some(metrics::Queue::Scan.enter()),
            };
            while let Some((estimate, query)) =
                queries.next_if(|(estimate, _)| job.places + places(estimate) <= ROUND)
            {
                job.places += places(&estimate);
                job.steps += estimate.scan + estimate.own;
                job.queries.push(query);
            }
            check_filters(collection, &job.queries).await?;
            let lane = if job.steps <= SHORT_JOB { &self.short } else { &self.long };
            lane.push(job, self.instructions);
            let (collection, matches) =
                found.await.map_err(|_| Error::internal("the scan failed"))?;
            results.extend(matches.into_iter().map(|matches| (collection.clone(), matches)));
        }
        Ok(results)
    }

    /// Runs a short piece of parallel work on the scan threads, and blocks until it is done.
    pub(super) fn run<T: Send>(&self, work: impl FnOnce(InstructionSet) -> T + Send) -> T {
        self.long.threads.install(|| work(self.instructions))
    }
}

async fn check_filters(collection: &Arc<Collection>, queries: &[Query]) -> Result<()> {
    let filters = queries.iter().filter_map(|query| query.filter.as_ref());
    for filter in filters.filter(|f| may_be_costly(f)).unique_by(|f| f.text()).collect_vec() {
        let (collection, filter) = (collection.clone(), filter.clone());
        blocking::run(move || check_cost(&collection, &filter)).await?;
    }
    Ok(())
}

impl Lane {
    fn new(name: &'static str, threads: usize, steps: usize) -> Result<Self> {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads);
        let threads = builder.thread_name(move |number| format!("{name}-{number}")).build();
        let threads =
            threads.map_err(|error| Error::internal(format!("cannot start threads: {error}")))?;
        let queue = Queue { jobs: VecDeque::new(), running: false, steps };
        Ok(Self { threads, queue: Arc::new(Mutex::new(queue)) })
    }

    fn push(&self, job: Job, instructions: InstructionSet) {
        let mut queue = self.queue.lock();
        queue.jobs.push_back(job);
        if !std::mem::replace(&mut queue.running, true) {
            drop(queue);
            let queue = self.queue.clone();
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
        let (mut places, mut steps) = (ROUND, self.steps);
        let (round, rest): (Vec<_>, Vec<_>) = self.jobs.drain(..).partition(|job| {
            let fits =
                job.collection.id == collection && job.places <= places && job.steps <= steps;
            if fits {
                (places, steps) = (places - job.places, steps - job.steps);
            }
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
    let is_wanted = || jobs.iter().any(|job| !job.reply.is_closed());
    let scan = || scan::search(&collection, &queries, instructions, &is_wanted);
    let mut matches = Stage::Scan.time_batch(queries.len(), scan).into_iter();
    for job in jobs {
        _ = job
            .reply
            .send((collection.clone(), matches.by_ref().take(job.queries.len()).collect()));
    }
}
