//! The one task that both follows the log and appends to it.
//!
//! Whether an op is accepted depends only on the collections and aliases, which every node knows.
//! So a writer can rehearse its batch, and if it then wins the next name in the log, nothing can
//! have come between: every node will give those ops the same sequence numbers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::bucket::{Followed, History, Race};
use super::cache::Cache;
use super::replica::Replica;
use super::tasks::blocking;
use crate::domain::{Error, ErrorKind, Result};
use crate::metrics::{self, Counted, Stage};
use crate::store::{Outcome, Record, Snapshot, Write};

/// How often the log is looked at when no peer has told of a write.
const POLL: Duration = Duration::from_secs(1);

/// A batch takes no more writes once it weighs this much.
const BATCH_BYTES: usize = 16 << 20;

/// The longest that a writer stands back for others.
const COURTESY: Duration = Duration::from_secs(2);

/// A write is not attempted after this long. Its sender may have given up and gone on through
/// another node, and this one must not then undo what it did there.
const WRITE_LIFETIME: Duration = Duration::from_secs(20);

pub(super) const END: u64 = u64::MAX;

pub(super) enum Job {
    Write(Write, Waiter),
    /// Follow the log to this sequence number, or to its end if that comes first.
    Reach(u64, oneshot::Sender<Result<()>>),
    /// End the log of format 1, unless that has been done.
    TakeOver(oneshot::Sender<Result<()>>),
}

/// Whoever is waiting for a write.
pub(super) struct Waiter {
    pub reply: oneshot::Sender<Result<Outcome>>,
    pub since: Instant,
    pub _waiting: Counted,
}

/// Returns once the copy has reached the end of the log.
pub(super) async fn start(
    history: History,
    cache: Cache,
    tasks: &mut JoinSet<()>,
) -> Result<(Arc<Replica>, mpsc::Sender<Job>)> {
    let store = match cache.reopen().await? {
        Some(store) => store,
        None => cache.refill(&history).await?,
    };
    let replica = Arc::new(Replica::new(store, cache));
    let follower = Follower { replica: replica.clone(), history };
    follower.check_log_is_whole().await?;
    follower.catch_up(END).await?;
    let (jobs, queue) = mpsc::channel(1024);
    tasks.spawn(follower.run(queue));
    Ok((replica, jobs))
}

type Writes = Vec<(Write, Waiter)>;

fn answer(writes: Writes, outcomes: impl IntoIterator<Item = Result<Outcome>>) {
    for ((write, waiter), outcome) in writes.into_iter().zip(outcomes) {
        if outcome.is_err() {
            write.note_failure();
        }
        _ = waiter.reply.send(outcome);
    }
}

/// The writes again, what each would come to, and the record of those that would be accepted.
fn rehearse(snapshot: &Snapshot, writes: Writes) -> (Writes, Vec<Result<Outcome>>, Vec<u8>) {
    let (ops, waiters): (Vec<_>, Vec<_>) = writes.into_iter().unzip();
    let outcomes = snapshot.rehearse(&ops);
    let accepted = ops
        .iter()
        .zip(&outcomes)
        .filter_map(|(op, outcome)| Outcome::is_new(outcome).then_some(op));
    let record = Record::encode(snapshot.sequence, &accepted.collect::<Vec<_>>());
    (ops.into_iter().zip(waiters).collect(), outcomes, record)
}

struct Follower {
    replica: Arc<Replica>,
    history: History,
}

impl Follower {
    async fn run(self, mut queue: mpsc::Receiver<Job>) {
        let mut complaint = None;
        loop {
            let (mut writes, mut readers, mut weight, mut goal) = (Vec::new(), Vec::new(), 0, 0);
            let mut takes_over = false;
            let mut next = match tokio::time::timeout(POLL, queue.recv()).await {
                Ok(None) => return,
                waited => waited.ok().flatten(),
            };
            while let Some(job) = next {
                match job {
                    Job::Write(op, waiter) => {
                        weight += op.op.weight();
                        writes.push((op, waiter));
                    }
                    Job::Reach(sequence, reply) => {
                        goal = goal.max(sequence);
                        readers.push(reply);
                    }
                    Job::TakeOver(reply) => {
                        takes_over = true;
                        readers.push(reply);
                    }
                }
                next = (weight < BATCH_BYTES).then(|| queue.try_recv().ok()).flatten();
            }
            if self.replica.progress.borrow().confirmed.elapsed() >= POLL {
                goal = END;
            }

            let is_writing = !writes.is_empty();
            let done = async {
                if takes_over {
                    self.take_over().await?;
                }
                if writes.is_empty() {
                    self.catch_up(goal).await
                } else {
                    self.commit(&mut writes, goal).await
                }
            };
            let done = done.await;
            // Those that queued meanwhile would each wait as long, to hear the same.
            while done.is_err()
                && let Ok(job) = queue.try_recv()
            {
                match job {
                    Job::Write(op, waiter) => writes.push((op, waiter)),
                    Job::Reach(_, reply) | Job::TakeOver(reply) => readers.push(reply),
                }
            }
            readers.into_iter().for_each(|reply| _ = reply.send(done.clone()));
            if let Err(error) = &done {
                metrics::log_failed();
                answer(
                    writes,
                    std::iter::repeat(Err(error.clone().context("the write was not stored"))),
                );
            }
            match done {
                Err(error) => {
                    // A bucket that can be read but not written has not come back with the next poll.
                    let was_writing = complaint.as_ref().is_some_and(|&(_, was)| was);
                    if complaint.as_ref().is_none_or(|(said, _)| *said != error) {
                        tracing::error!(%error, "the log is out of reach");
                    }
                    complaint = Some((error, is_writing && (was_writing || complaint.is_none())));
                }
                Ok(()) if complaint.take_if(|(_, was)| is_writing || !*was).is_some() => {
                    tracing::info!("the log is back");
                }
                Ok(()) => {}
            }
        }
    }

    async fn take_over(&self) -> Result<()> {
        while self.history.log.prepare(self.replica.sequence()).await? == Race::Lost {
            self.catch_up_after_losing().await?;
        }
        Ok(())
    }

    async fn catch_up_after_losing(&self) -> Result<()> {
        let before = self.replica.sequence();
        self.catch_up(END).await?;
        if self.replica.sequence() > before { Ok(()) } else { Err(self.lost_batch(before)) }
    }

    fn lost_batch(&self, follows: u64) -> Error {
        Error::corrupt(format!(
            "the bucket has lost {}, and later writes exist; put the object back, or restore a \
             backup into another prefix",
            self.history.log.describe(follows)
        ))
    }

    /// Answers the writes, but for those that an error kept it from attempting. `known` is a
    /// sequence number that the log has been said to have, or [`END`].
    async fn commit(&self, writes: &mut Writes, known: u64) -> Result<()> {
        let since = Instant::now();
        let _tell_the_peers = scopeguard::guard((), |()| _ = self.replica.news.send_replace(None));
        // After a long silence the next name may have been reclaimed, which would leave a write in doubt.
        let is_in_touch = self.replica.progress.borrow().confirmed.elapsed() < 3 * POLL;
        let known = if known == END { 0 } else { known };
        self.catch_up(if is_in_touch { known } else { END }).await?;
        let mut has_seen_the_end = false;
        loop {
            self.wait_for_turn(since).await;
            let is_late = |(write, waiter): &mut (Write, Waiter)| {
                let is_late = waiter.reply.is_closed() || waiter.since.elapsed() > WRITE_LIFETIME;
                if is_late {
                    write.note_failure();
                }
                is_late || write.check_series().is_err()
            };
            let late =
                Error::unavailable("the write was not stored: it waited too long for the log");
            answer(writes.extract_if(.., is_late).collect(), std::iter::repeat(Err(late)));

            let store = self.replica.store.load_full();
            let (snapshot, taken) = (store.snapshot(), std::mem::take(writes));
            let follows = snapshot.sequence;
            let (outcomes, record);
            (*writes, outcomes, record) = blocking(move || Ok(rehearse(&snapshot, taken))).await?;

            // A refusal too must know of every write that was acknowledged before it.
            if !outcomes.iter().any(Outcome::is_new) {
                if std::mem::replace(&mut has_seen_the_end, true) {
                    answer(std::mem::take(writes), outcomes);
                    return Ok(());
                }
                self.catch_up(END).await?;
                continue;
            }
            if self.history.log.prepare(follows).await? == Race::Lost {
                self.catch_up_after_losing().await?;
                continue;
            }
            let started = Instant::now();
            let race = self.history.log.append(follows, &record).await;
            Stage::Append.took(started.elapsed());
            match race {
                Ok(Race::Lost) => {
                    self.replica.news.send_replace(Some(since));
                    self.catch_up(END).await?;
                }
                Ok(Race::Won) => {
                    let (ops, waiters): (Vec<_>, Vec<_>) = writes.drain(..).unzip();
                    let ops = ops
                        .into_iter()
                        .zip(&outcomes)
                        .filter_map(|(op, outcome)| Outcome::is_new(outcome).then_some(op))
                        .collect();
                    // The write is durable. If the cache cannot take it, following the log will say so.
                    if let Ok(effects) =
                        blocking(move || store.replay(&Record { follows, writes: ops })).await
                    {
                        self.replica.note(effects, record.len());
                        self.replica.progress.send_modify(|progress| progress.confirmed = started);
                    }
                    waiters
                        .into_iter()
                        .zip(outcomes)
                        .for_each(|(waiter, outcome)| _ = waiter.reply.send(outcome));
                    return Ok(());
                }
                Err(error) => {
                    let unknown =
                        error.clone().context("the write may not have been stored; send it again");
                    answer(std::mem::take(writes), std::iter::repeat(Err(unknown)));
                    return Err(error);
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
        if let Some(damage) = replica.damage() {
            self.start_over(damage).await?;
        }
        let mut goal = if replica.progress.borrow().stale.is_some() { END } else { goal };
        loop {
            let store = replica.store.load_full();
            match self.history.follow(&store, goal, |did, bytes| replica.note(did, bytes)).await {
                Ok(Followed::Arrived) => break,
                Ok(Followed::Overtaken) => {
                    let before = replica.sequence();
                    self.start_over("the log has been reclaimed past it").await?;
                    if replica.sequence() <= before {
                        return Err(Error::corrupt(format!(
                            "the bucket has neither the log after write {before} nor a later checkpoint of this shard"
                        )));
                    }
                    goal = END;
                }
                // If the bucket is down for all, nobody can write, and the copy is as good as any.
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Err(error) => {
                    replica.mark_stale(&error);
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

    async fn start_over(&self, why: impl std::fmt::Display) -> Result<()> {
        tracing::warn!(%why, "restoring a checkpoint");
        self.replica.mark_stale("it is restoring its shard");
        let old = self.replica.store.load_full();
        blocking(move || {
            old.close();
            Ok(())
        })
        .await?;
        self.replica.replace(self.replica.cache.refill(&self.history).await?);
        Ok(())
    }

    /// Something else, such as an expiry rule, may have deleted objects. Writing into the gap would lose data.
    async fn check_log_is_whole(&self) -> Result<()> {
        let (cached, end) = (self.replica.sequence(), self.history.end().await?);
        if cached > end {
            return Err(Error::precondition(format!(
                "this node has write {cached}, and the bucket ends at {end}, so it is an older copy \
                 or has lost objects; put them back, or give up those writes by deleting {}",
                self.replica.cache.scratch().display()
            )));
        }
        self.catch_up(end).await?;
        match self.replica.sequence() {
            reached if reached < end => Err(self.lost_batch(reached)),
            _ => Ok(()),
        }
    }
}
