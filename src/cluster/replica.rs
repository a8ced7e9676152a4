//! This node's copy of its shard. One task both follows the log and appends to it.
//!
//! Whether an op is accepted depends only on the collections and aliases, which every node knows.
//! So a writer can rehearse its batch, and if it then wins the next name in the log, nothing can
//! have come between: every node will give those ops the same sequence numbers.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::cache::Cache;
use super::log::Race;
use super::restore::Followed;
use super::{Bucket, blocking};
use crate::domain::{Error, Result};
use crate::metrics::{self, Counted, Stage};
use crate::store::{Op, Outcome, Record, Store};

/// How often the log is looked at when no peer has told of a write.
const POLL: Duration = Duration::from_secs(1);

/// A batch takes no more writes once it weighs this much.
const BATCH_BYTES: usize = 16 << 20;

/// The longest that a writer stands back for others.
const COURTESY: Duration = Duration::from_secs(2);

/// Reading an object costs about as much as reading this many more bytes.
const REQUEST_BYTES: u64 = 256 << 10;

/// The memory, in words, for what recent deletions and updates did to this shard.
const EFFECT_WORDS: usize = 1 << 21;

pub(super) const END: u64 = u64::MAX;

pub(super) enum Job {
    Write(Op, oneshot::Sender<Result<Outcome>>, Counted),
    /// Follow the log to this sequence number, or to its end if that comes first.
    Reach(u64, oneshot::Sender<Result<()>>),
}

/// What the task lets others see.
pub(super) struct Replica {
    pub store: ArcSwap<Store>,
    pub cache: Cache,
    pub progress: watch::Sender<Progress>,
    /// Changes when peers should hear from this node at once: since when its writes have waited.
    pub news: watch::Sender<Option<Instant>>,
    /// The other nodes whose writes are waiting: since when, and when that was last heard.
    pub rivals: Mutex<HashMap<u64, (Instant, Instant)>>,
    effects: Mutex<Effects>,
}

#[derive(Clone)]
pub(super) struct Progress {
    pub sequence: u64,
    /// When this was last seen to be the end of the log.
    pub confirmed: Instant,
    /// The cost of replaying all that this process has applied, in bytes.
    pub replayed: u64,
    /// Why the copy must not be read, if it is known to lack writes that it cannot get.
    pub stale: Option<Error>,
}

#[derive(Default)]
struct Effects {
    /// Earlier writes are forgotten, or came in a checkpoint.
    after: u64,
    /// Only those that did something.
    outcomes: BTreeMap<u64, Outcome>,
    words: usize,
}

impl Replica {
    /// Returns once the copy has reached the end of the log.
    pub async fn start(
        bucket: Bucket,
        cache: Cache,
        tasks: &mut JoinSet<()>,
    ) -> Result<(Arc<Self>, mpsc::Sender<Job>)> {
        let store = match cache.reopen().await? {
            Some(store) => store,
            None => cache.refill(&bucket).await?,
        };
        let sequence = store.snapshot().sequence;
        let progress = Progress { sequence, confirmed: Instant::now(), replayed: 0, stale: None };
        let replica = Arc::new(Self {
            store: ArcSwap::new(store),
            cache,
            progress: watch::Sender::new(progress),
            news: watch::Sender::new(None),
            rivals: Mutex::default(),
            effects: Mutex::new(Effects { after: sequence, ..Effects::default() }),
        });
        let task = Task { replica: replica.clone(), bucket };
        task.catch_up(END).await?;
        task.check_log_is_whole().await?;
        let (jobs, queue) = mpsc::channel(1024);
        tasks.spawn(task.run(queue));
        Ok((replica, jobs))
    }

    pub fn sequence(&self) -> u64 {
        self.progress.borrow().sequence
    }

    /// What an applied write did to this shard.
    pub fn effect(&self, sequence: u64) -> Result<Outcome> {
        let effects = self.effects.lock();
        if sequence <= effects.after {
            return Err(Error::unavailable("this replica has no record of the write's effect"));
        }
        Ok(effects.outcomes.get(&sequence).cloned().unwrap_or_default())
    }

    fn note(&self, outcomes: Vec<Outcome>, bytes: usize) {
        let words = |outcome: &Outcome| 16 + outcome.unknown.len();
        let mut effects = self.effects.lock();
        for outcome in outcomes.into_iter().filter(|did| did.deleted > 0 || !did.unknown.is_empty())
        {
            effects.words += words(&outcome);
            effects.outcomes.insert(outcome.sequence, outcome);
        }
        while effects.words > EFFECT_WORDS
            && let Some((sequence, oldest)) = effects.outcomes.pop_first()
        {
            (effects.after, effects.words) = (sequence, effects.words - words(&oldest));
        }
        self.progress.send_modify(|progress| {
            progress.sequence = self.store.load().snapshot().sequence;
            progress.replayed += bytes as u64 + REQUEST_BYTES;
        });
    }
}

struct Task {
    replica: Arc<Replica>,
    bucket: Bucket,
}

impl Task {
    async fn run(self, mut queue: mpsc::Receiver<Job>) {
        let mut failing = false;
        loop {
            let (mut ops, mut replies, mut readers, mut weight) =
                (Vec::new(), Vec::new(), Vec::new(), 0);
            let mut next = tokio::time::timeout(POLL, queue.recv()).await.ok();
            let mut goal =
                if self.replica.progress.borrow().confirmed.elapsed() >= POLL { END } else { 0 };
            while let Some(job) = next {
                match job {
                    None => return,
                    Some(Job::Write(op, reply, waiting)) => {
                        drop(waiting);
                        weight += op.weight();
                        ops.push(op);
                        replies.push(reply);
                    }
                    Some(Job::Reach(sequence, reply)) => {
                        goal = goal.max(sequence);
                        readers.push(reply);
                    }
                }
                next = (weight < BATCH_BYTES).then(|| queue.try_recv().ok().map(Some)).flatten();
            }

            let done = if ops.is_empty() {
                self.catch_up(goal).await
            } else {
                let outcomes = self.commit(ops, goal).await;
                self.replica.news.send_replace(None);
                for (place, reply) in replies.into_iter().enumerate() {
                    _ = reply.send(
                        outcomes
                            .as_ref()
                            .map_or_else(|error| Err(error.clone()), |all| all[place].clone()),
                    );
                }
                outcomes.map(drop)
            };
            readers.into_iter().for_each(|reply| _ = reply.send(done.clone()));
            _ = done.as_ref().inspect_err(|_| metrics::log_failed());
            match (&done, std::mem::replace(&mut failing, done.is_err())) {
                (Err(error), false) => {
                    tracing::error!(%error, "the log is out of reach; searches go on")
                }
                (Ok(()), true) => tracing::info!("the log is back"),
                _ => {}
            }
            // Those that queued meanwhile would each wait as long, to hear the same.
            while let Err(error) = &done
                && let Ok(job) = queue.try_recv()
            {
                match job {
                    Job::Write(_, reply, _) => {
                        _ = reply.send(Err(error.clone().context("the write was not stored")))
                    }
                    Job::Reach(_, reply) => _ = reply.send(Err(error.clone())),
                }
            }
        }
    }

    /// `known` is a sequence number that the log has been said to have, or [`END`].
    async fn commit(&self, ops: Vec<Op>, known: u64) -> Result<Vec<Result<Outcome>>> {
        let not_stored = |error: Error| error.context("the write was not stored");
        let since = Instant::now();
        self.catch_up(if known == END { 0 } else { known }).await.map_err(not_stored)?;
        let ops = Arc::new(ops);
        loop {
            self.wait_for_turn(since).await;
            let (store, rehearsed) = (self.replica.store.load_full(), ops.clone());
            let snapshot = store.snapshot();
            let follows = snapshot.sequence;
            let (outcomes, record) = blocking(move || {
                let outcomes = snapshot.rehearse(&rehearsed);
                let accepted =
                    rehearsed.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
                let record =
                    Record::encode(follows, &accepted.map(|(op, _)| op).collect::<Vec<_>>());
                Ok((outcomes, record))
            })
            .await?;

            // A refusal too must be made at the end of the log.
            if outcomes.iter().all(Result::is_err) {
                self.catch_up(END).await.map_err(not_stored)?;
                if self.replica.sequence() == follows {
                    return Ok(outcomes);
                }
                continue;
            }
            let started = Instant::now();
            let race = self.bucket.append(follows, &record).await;
            Stage::Append.took(started.elapsed());
            match race.map_err(|error| {
                error.context("the write may not have been stored; send it again")
            })? {
                Race::Won => {
                    let ops = Arc::unwrap_or_clone(ops).into_iter().zip(&outcomes);
                    let ops =
                        ops.filter(|(_, outcome)| outcome.is_ok()).map(|(op, _)| op).collect();
                    // The write is durable. If the cache cannot take it, following the log will say so.
                    if let Ok(effects) =
                        blocking(move || store.replay(&Record { follows, ops })).await
                    {
                        self.replica.note(effects, record.len());
                        self.replica.progress.send_modify(|progress| progress.confirmed = started);
                    }
                    return Ok(outcomes);
                }
                Race::Lost => {
                    self.replica.news.send_replace(Some(since));
                    self.catch_up(END).await.map_err(not_stored)?;
                }
            }
        }
    }

    /// A busy writer always reaches the next name first, so it stands back for any that has waited
    /// longer. This is for fairness alone: the log is safe without it.
    async fn wait_for_turn(&self, since: Instant) {
        let has_rival = || {
            let mut rivals = self.replica.rivals.lock();
            rivals.retain(|_, (_, heard)| heard.elapsed() < COURTESY);
            rivals.values().any(|&(theirs, _)| theirs < since)
        };
        let until = Instant::now() + COURTESY;
        if has_rival() {
            self.replica.news.send_replace(Some(since));
            while has_rival()
                && Instant::now() < until
                && self.catch_up(self.replica.sequence() + 1).await.is_ok()
            {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        }
    }

    async fn catch_up(&self, goal: u64) -> Result<()> {
        let (replica, started) = (&*self.replica, Instant::now());
        let was_stale = replica.progress.borrow().stale.is_some();
        let goal = if was_stale { END } else { goal };
        let mark = |stale| replica.progress.send_modify(|progress| progress.stale = stale);
        let follow = async || {
            self.bucket
                .follow(&replica.store.load_full(), goal, |did, bytes| replica.note(did, bytes))
                .await
        };
        loop {
            match follow().await {
                Ok(Followed::Arrived) => break,
                Ok(Followed::Overtaken) => {
                    mark(Some(Error::unavailable(
                        "this node fell behind, and is restoring its shard",
                    )));
                    self.start_over().await?;
                }
                Err(error) => {
                    // With the bucket down nobody can write, so the copy is as good as any.
                    if error.kind() != crate::domain::ErrorKind::Unavailable {
                        mark(Some(Error::unavailable(format!(
                            "this node cannot follow the log: {error}"
                        ))));
                    }
                    return Err(error);
                }
            }
        }
        if goal == END {
            replica
                .progress
                .send_modify(|progress| (progress.confirmed, progress.stale) = (started, None));
        }
        Ok(())
    }

    async fn start_over(&self) -> Result<()> {
        tracing::warn!("the log has been reclaimed past this node, which restores a checkpoint");
        let (old, before) = (self.replica.store.load_full(), self.replica.sequence());
        blocking(move || Ok(old.close())).await?;
        let store = self.replica.cache.refill(&self.bucket).await?;
        let sequence = store.snapshot().sequence;
        self.replica.store.store(store);
        *self.replica.effects.lock() = Effects { after: sequence, ..Effects::default() };
        self.replica.note(Vec::new(), 0);
        if sequence <= before {
            return Err(Error::corrupt(format!(
                "the bucket has neither the log after write {before} nor a later checkpoint of this shard"
            )));
        }
        Ok(())
    }

    /// Something else, such as an expiry rule, may have deleted objects. Writing into the gap would lose data.
    async fn check_log_is_whole(&self) -> Result<()> {
        let known = self.bucket.end_of_log(&self.bucket.checkpoints().await?).await?;
        self.catch_up(known).await?;
        match self.replica.sequence() {
            reached if known > reached => Err(Error::corrupt(format!(
                "the bucket has lost log/{:020}, and later writes exist; put the object back, or \
                 restore a backup into another prefix",
                reached + 1
            ))),
            _ => Ok(()),
        }
    }
}
