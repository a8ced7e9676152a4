//! One node, as the rest of the server sees it.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::bucket::{Bucket, History};
use super::cache::Cache;
use super::compaction;
use super::follower::{self, END, Job, Waiter};
use super::messages::{AskRequest, CompactRequest, CompactResponse, LoadedModel, Standing, Topic};
use super::peers::{self, Dial, Own, Peers, is_the_nodes_own};
use super::random;
use super::replica::Replica;
use super::tasks::spawned;
use super::upkeep::{Schedule, Upkeep};
use crate::domain::{Context, Error, Result, Shard};
use crate::metrics::Queue;
use crate::store::{Outcome, Store, Tuning, Write};

/// Changes with the questions and answers that nodes exchange.
const PROTOCOL: u32 = 2;

/// A node that has seen the end of the log within this long is in touch with the bucket.
const FRESH: Duration = Duration::from_secs(3);

/// How long a greeting's answer waits for this node to catch up with the greeter.
const CATCHING_UP: Duration = Duration::from_secs(1);

pub struct Config {
    pub bucket: Bucket,
    pub shard: Shard,
    /// Hosts and ports. A host may stand for many nodes.
    pub peers: Vec<String>,
    pub dial: Dial,
    pub checkpoint_interval: Duration,
}

pub struct Node {
    pub bucket: Bucket,
    pub shard: Shard,
    /// What never changes of its standing.
    identity: Standing,
    models: Arc<OnceLock<Vec<LoadedModel>>>,
    history: History,
    replica: Arc<Replica>,
    upkeep: Arc<Upkeep>,
    jobs: mpsc::Sender<Job>,
    peers: Arc<Peers>,
    background: Mutex<JoinSet<()>>,
    has_joined: AtomicBool,
}

impl Node {
    /// Returns once the shard is restored into `data` and has reached the end of the log.
    pub async fn start(config: Config, data: PathBuf, tuning: Tuning) -> Result<Arc<Self>> {
        let Config { bucket, shard, peers: names, dial, checkpoint_interval: interval } = config;
        let schedule = Schedule { interval, erase_within: tuning.erase_within };
        let tuning = Tuning { erase_within: schedule.store_erases_within(), ..tuning };
        let (cache, history) = Cache::attach(&data, &bucket, shard, tuning).await?;
        let identity = Standing {
            protocol: PROTOCOL,
            bucket: history.identity.clone(),
            node: u64::from_le_bytes(random()),
            shard: shard.index,
            shards: shard.count,
            ..Standing::default()
        };
        let mut background = JoinSet::new();
        let (replica, jobs) = follower::start(history.clone(), cache, &mut background).await?;
        tracing::info!(%shard, sequence = replica.sequence(), "caught up with the log");

        let (peers, models) = (Arc::new(Peers::new()), Arc::<OnceLock<_>>::default());
        let parts = (identity.clone(), replica.clone(), history.clone(), models.clone());
        let standing = Box::new(move || standing(&parts.0, &parts.1, &parts.2, &parts.3));
        let own = Own { standing, news: replica.news.subscribe(), dial };
        background.spawn(peers::keep_in_touch(peers.clone(), names, own));
        let upkeep = Arc::new(Upkeep::new(history.clone(), replica.clone(), schedule));
        if shard.index.is_some() {
            background.spawn(upkeep.clone().run());
        }
        let background = Mutex::new(background);
        Ok(Arc::new(Self {
            bucket,
            shard,
            identity,
            models,
            history,
            replica,
            upkeep,
            jobs,
            peers,
            background,
            has_joined: AtomicBool::new(false),
        }))
    }

    pub fn store(&self) -> Arc<Store> {
        self.replica.store.load_full()
    }

    /// A folder for files that do not outlive the process.
    pub fn scratch(&self) -> &Path {
        self.replica.cache.scratch()
    }

    /// Tells the other nodes what this one can encode with.
    pub fn offer(&self, models: Vec<LoadedModel>) {
        _ = self.models.set(models);
    }

    /// What the other nodes can encode with.
    pub fn offered(&self) -> Vec<LoadedModel> {
        let mut models: Vec<_> =
            self.peers.standings().iter().flat_map(|peer| peer.models.clone()).collect();
        models.sort_by(|a, b| (&a.name, &a.fingerprint).cmp(&(&b.name, &b.fingerprint)));
        models
    }

    /// Has the peers wait for this node before they acknowledge a write. It must be taking calls.
    pub async fn join(&self) {
        self.peers.join().await;
        // Taking over the log stops the nodes of format 1, so their shards must be served first.
        let must_wait = || {
            self.history.log.known_root().starts_after.is_none()
                && self.peers.is_refused()
                && self.peers.missing_shards(&self.identity) > 0
        };
        if must_wait() {
            tracing::warn!("waiting for every shard to have a node of this release");
        }
        while must_wait() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.has_joined.store(true, Relaxed);
        _ = self.order(Job::TakeOver).await;
        _ = self.reach_end().await;
    }

    /// Any write takes over the log of format 1, so none is made until [`Node::join`] allows that.
    pub fn check_may_write(&self) -> Result<()> {
        let is_old = self.history.log.known_root().starts_after.is_none();
        if !is_old || self.has_joined.load(Relaxed) || self.replica.sequence() == 0 {
            return Ok(());
        }
        Err(Error::unavailable(
            "nothing was changed: this node is waiting for every shard to have a node of this release",
        ))
    }

    /// Whether the copy may be read: now, and after each change.
    pub fn readiness(&self) -> impl Stream<Item = bool> + use<> {
        let progress = self.replica.progress.subscribe();
        futures::stream::unfold((progress, None), async |(mut progress, was)| {
            let is = progress
                .wait_for(|now| Some(now.stale.is_none()) != was)
                .await
                .ok()?
                .stale
                .is_none();
            Some((is, (progress, Some(is))))
        })
        .boxed()
    }

    /// Catches up to a sequence number, or to the end of the log if that comes first.
    pub async fn reach(&self, sequence: u64) -> Result<()> {
        let mut progress = self.replica.progress.subscribe();
        progress.borrow().stale.clone().map_or(Ok(()), Err)?;
        let following = self.order(|reply| Job::Reach(sequence, reply));
        let reached = async {
            progress.wait_for(|now| now.sequence >= sequence && now.stale.is_none()).await.map(drop)
        };
        tokio::select! {
            biased;
            _ = reached => Ok(()),
            followed = following => followed,
        }
    }

    pub async fn reach_end(&self) -> Result<()> {
        self.reach(END).await
    }

    /// As [`Store::submit`], but durable means in the bucket. The outcome has the sequence number
    /// only: each shard has its own [`Node::effect`].
    pub async fn submit(&self, write: Write) -> impl Future<Output = Result<Outcome>> + use<> {
        let ((reply, outcome), peers) = (oneshot::channel(), self.peers.clone());
        match self.check_may_write() {
            Ok(()) => {
                let waiter =
                    Waiter { reply, since: Instant::now(), _waiting: Queue::Write.enter() };
                _ = self.jobs.send(Job::Write(write, waiter)).await;
            }
            Err(error) => {
                write.note_failure();
                _ = reply.send(Err(error));
            }
        }
        async move {
            let outcome = outcome.await.unwrap_or_else(|_| Err(stopping()))?;
            peers.spread(outcome.sequence).await;
            Ok(outcome)
        }
    }

    pub fn effect(&self, sequence: u64) -> Result<Outcome> {
        self.replica.effect(sequence)
    }

    /// Returns once all that was deleted before the call has left the bucket and every node's cache.
    /// If some node cannot be reached, the rest is done, and the error names it.
    pub async fn compact(&self) -> Result<()> {
        self.check_may_write()?;
        self.order(Job::TakeOver).await?;
        self.reach_end().await?;
        let mut nodes = self.peers.standings();
        nodes.push(Arc::new(self.identity.clone()));
        let min_sequence = self.replica.sequence();
        let call = |node, checkpoint| async move {
            let request = CompactRequest { node, min_sequence, checkpoint };
            if node == self.identity.node {
                self.compact_own(request).await
            } else {
                peers::compact(&self.peers, request).await
            }
        };
        let mut report = compaction::rewrite(nodes, call).await;
        let unanswered = self.peers.unanswered().into_iter();
        report
            .failures
            .extend(unanswered.map(|at| Error::unavailable(format!("{at} does not answer"))));

        // A node that has not read the log by the time it goes must restore a checkpoint.
        self.peers.spread(report.sequence).await;
        let horizon = self.upkeep.reclaim_now().await.context(|| "the bucket was not reclaimed")?;
        report.outcome(horizon >= min_sequence && self.peers.missing_shards(&self.identity) == 0)
    }

    /// This node's part of a compaction.
    pub async fn compact_own(&self, request: CompactRequest) -> Result<CompactResponse> {
        if request.node != self.identity.node {
            return Err(Error::unavailable("the node has restarted"));
        }
        self.reach(request.min_sequence).await?;
        let upkeep = self.upkeep.clone();
        // An upload that is dropped would leave parts behind.
        spawned(async move {
            if request.checkpoint {
                let sequence = upkeep.checkpoint_now().await?;
                return Ok(CompactResponse { sequence, upload_bytes: 0 });
            }
            Ok(CompactResponse { sequence: 0, upload_bytes: upkeep.compact_cache().await? })
        })
        .await
    }

    /// Asks the replicas of a shard, other than this node.
    pub async fn ask_shard(
        &self,
        shard: u32,
        topic: Topic,
        question: Bytes,
        min_sequence: u64,
    ) -> Result<Bytes> {
        let holds = |peer: &Standing| (peer.shard, peer.shards) == (Some(shard), self.shard.count);
        let request =
            AskRequest { shard: Some(shard), min_sequence, ..self.request(topic, question) };
        peers::ask(&self.peers, holds, request, true).await.map_err(|error| match is_the_nodes_own(
            &error,
        ) {
            true => error.context(format!("shard {shard} of {} is missing", self.shard.count)),
            false => error,
        })
    }

    /// Asks the nodes that have a model loaded.
    pub async fn ask_encoder(&self, fingerprint: &str, question: Bytes) -> Result<Bytes> {
        let has_it =
            |peer: &Standing| peer.models.iter().any(|model| model.fingerprint == fingerprint);
        peers::ask(&self.peers, has_it, self.request(Topic::Encode, question), false).await
    }

    /// Refuses a question that was meant for another node.
    pub fn check_addressee(&self, request: &AskRequest) -> Result<()> {
        let is_ours = |index| (Some(index), request.shards) == (self.shard.index, self.shard.count);
        if request.bucket == self.identity.bucket && request.shard.is_none_or(is_ours) {
            return Ok(());
        }
        Err(Error::unavailable(format!("this is now shard {} of another set of nodes", self.shard)))
    }

    pub async fn greeted(&self, theirs: Standing, joining: bool) -> Result<Standing> {
        if (theirs.protocol, &theirs.bucket) != (PROTOCOL, &self.identity.bucket) {
            return Err(Error::precondition(
                "this node follows another bucket, or is of a release with another protocol",
            ));
        }
        if theirs.node != self.identity.node {
            self.peers.heard_from(theirs.node, joining).await;
            let (now, waited) = (Instant::now(), theirs.waiting_milliseconds);
            match waited.and_then(|waited| now.checked_sub(Duration::from_millis(waited.into()))) {
                Some(since) => _ = self.replica.rivals.lock().insert(theirs.node, (since, now)),
                None => _ = self.replica.rivals.lock().remove(&theirs.node),
            }
            if let Ok(batch) = theirs.committed_batch[..].try_into() {
                self.history.log.accept_voucher(batch);
            }
            if Duration::from_millis(theirs.confirmed_milliseconds.into()) < FRESH {
                self.replica.hear_of(theirs.sequence);
            }
            _ = tokio::time::timeout(CATCHING_UP, self.reach(theirs.sequence)).await;
        }
        self.replica.progress.borrow().stale.clone().map_or(Ok(()), Err)?;
        Ok(standing(&self.identity, &self.replica, &self.history, &self.models))
    }

    /// Stops following the log. Whatever was acknowledged is in the bucket already.
    pub fn close(&self) {
        self.background.lock().abort_all();
        self.store().close();
    }

    async fn order(&self, job: impl FnOnce(oneshot::Sender<Result<()>>) -> Job) -> Result<()> {
        let (reply, done) = oneshot::channel();
        _ = self.jobs.send(job(reply)).await;
        done.await.unwrap_or_else(|_| Err(stopping()))
    }

    fn request(&self, topic: Topic, question: Bytes) -> AskRequest {
        let (bucket, shards) = (self.identity.bucket.clone(), self.shard.count);
        AskRequest { topic: topic.into(), question, bucket, shards, shard: None, min_sequence: 0 }
    }
}

fn standing(
    identity: &Standing,
    replica: &Replica,
    history: &History,
    models: &OnceLock<Vec<LoadedModel>>,
) -> Standing {
    let waiting = *replica.news.borrow();
    Standing {
        sequence: replica.sequence(),
        waiting_milliseconds: waiting.map(|since| since.elapsed().as_millis() as u32),
        confirmed_milliseconds: u32::try_from(
            replica.progress.borrow().confirmed.elapsed().as_millis(),
        )
        .unwrap_or(u32::MAX),
        committed_batch: history.log.voucher().map(Vec::from).unwrap_or_default().into(),
        models: models.get().cloned().unwrap_or_default(),
        ..identity.clone()
    }
}

fn stopping() -> Error {
    Error::unavailable("the node is stopping")
}
