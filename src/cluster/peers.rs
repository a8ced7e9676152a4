//! The other nodes: finding them, knowing which are well, and asking the first that answers.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use itertools::Itertools;
use tokio::sync::{Notify, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tonic::body::Body;
use tower::util::BoxCloneSyncService;

use super::messages::node_service_client::NodeServiceClient;
use super::messages::{AskRequest, GreetRequest, Standing};
use crate::domain::{Error, ErrorKind, Result};

const GREET_EVERY: Duration = Duration::from_millis(500);
const LOOK_UP_EVERY: Duration = Duration::from_secs(2);

/// A node that leaves a greeting unanswered for this long is silent.
const SILENCE: Duration = Duration::from_secs(2);

/// All that a silent node gets.
const BRIEFLY: Duration = Duration::from_millis(250);

/// The bounds on how long one node gets before another is asked too.
const LEAST_PATIENCE: Duration = Duration::from_millis(25);
const MOST_PATIENCE: Duration = Duration::from_millis(500);

const LONGEST_ANSWER: Duration = Duration::from_secs(60);

pub type Transport = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, tonic::Status>;

/// Makes a connection to an address that a host name gave. It opens when it is first used.
pub type Dial = Arc<dyn Fn(&str, SocketAddr) -> Result<Transport> + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    Well,
    /// It refused the last greeting or question, or is behind.
    Doubtful,
    Silent,
}

#[derive(Clone)]
struct Peer {
    transport: Transport,
    /// As it was when it last answered.
    standing: Arc<Standing>,
    health: Health,
    /// A moving average.
    answer_time: Duration,
}

pub(super) struct Peers {
    known: watch::Sender<HashMap<SocketAddr, Peer>>,
    /// For each address, when the last greeting that has ended began. `None` until the names are looked up.
    greeted: watch::Sender<Option<HashMap<SocketAddr, Option<Instant>>>>,
    joining: AtomicBool,
    /// Has every node greeted again now.
    nudge: Notify,
    turn: AtomicUsize,
    /// Why a greeting last failed, which may be why a shard is unknown.
    complaint: parking_lot::Mutex<String>,
}

/// This node, as the greetings need it.
pub(super) struct Own {
    pub standing: Box<dyn Fn() -> Standing + Send + Sync>,
    pub news: watch::Receiver<Option<Instant>>,
    pub dial: Dial,
}

impl Peers {
    pub fn new() -> Self {
        Self {
            known: watch::Sender::default(),
            greeted: watch::Sender::default(),
            joining: AtomicBool::new(false),
            nudge: Notify::new(),
            turn: AtomicUsize::new(0),
            complaint: Default::default(),
        }
    }

    /// Keeps in touch with every address that the names have, as those come and go.
    pub async fn keep_in_touch(self: Arc<Self>, names: Vec<String>, own: Own) {
        let (own, mut tasks) = (Arc::new(own), JoinSet::new());
        let mut greeters: Vec<HashMap<SocketAddr, AbortHandle>> = vec![HashMap::new(); names.len()];
        loop {
            for (name, greeters) in names.iter().zip(&mut greeters) {
                // While a name cannot be looked up, the addresses that it had are kept.
                let Ok(found) = tokio::net::lookup_host(name).await else { continue };
                let found: Vec<_> = found.collect();
                for (address, greeter) in greeters.extract_if(|address, _| !found.contains(address))
                {
                    greeter.abort();
                    self.known.send_modify(|known| _ = known.remove(&address));
                }
                let host = name.rsplit_once(':').map_or(&**name, |(host, _)| host);
                for address in found {
                    let greet =
                        || self.clone().greet_forever(host.to_owned(), address, own.clone());
                    greeters.entry(address).or_insert_with(|| tasks.spawn(greet()));
                }
            }
            self.greeted.send_modify(|greeted| {
                let before = greeted.take().unwrap_or_default();
                let addresses = greeters.iter().flat_map(HashMap::keys);
                *greeted =
                    Some(addresses.map(|&at| (at, before.get(&at).copied().flatten())).collect());
            });
            while tasks.try_join_next().is_some() {}
            sleep(LOOK_UP_EVERY).await;
            crate::metrics::set_missing_shards(self.missing_shards(&(own.standing)()));
        }
    }

    async fn greet_forever(self: Arc<Self>, host: String, address: SocketAddr, own: Arc<Own>) {
        let (mut news, mut connection, mut complaint) = (own.news.clone(), None, None);
        let mut settled = 0;
        loop {
            let nudged = self.nudge.notified();
            let (began, joining) = (Instant::now(), self.joining.load(Relaxed));
            let ours = (own.standing)();
            let greeting = async {
                // A new connection after each failure also picks up renewed certificates.
                let transport = connection.take().map_or_else(|| (own.dial)(&host, address), Ok)?;
                let request = GreetRequest { standing: Some(ours.clone()), joining };
                let answer = NodeServiceClient::new(transport.clone()).greet(request).await?;
                Ok::<_, Error>((transport, answer.into_inner().standing.unwrap_or_default()))
            };
            match timeout(SILENCE, greeting).await {
                Ok(Ok((transport, theirs))) => {
                    let health =
                        if theirs.sequence >= settled { Health::Well } else { Health::Doubtful };
                    (connection, settled) = (Some(transport.clone()), ours.sequence);
                    let is_self = theirs.node == ours.node;
                    self.known.send_modify(|known| {
                        let answer_time =
                            known.remove(&address).map_or(Duration::ZERO, |peer| peer.answer_time);
                        let peer =
                            Peer { transport, standing: Arc::new(theirs), health, answer_time };
                        known.extend((!is_self).then_some((address, peer)));
                    });
                    if complaint.take().is_some() {
                        tracing::info!(%address, "a peer answers");
                    }
                }
                failed => {
                    let (health, error) = match failed {
                        Ok(Err(error)) => (Health::Doubtful, error),
                        _ => (Health::Silent, Error::unavailable("it is silent")),
                    };
                    self.update(address, |peer| peer.health = health);
                    *self.complaint.lock() =
                        format!(" (the last greeting to fail was of {address}: {error})");
                    if complaint.replace(error.kind()) != Some(error.kind()) {
                        tracing::warn!(%address, %error, "a peer does not answer");
                    }
                }
            }
            self.greeted.send_modify(|greeted| {
                greeted.iter_mut().for_each(|all| _ = all.insert(address, Some(began)))
            });
            tokio::select! {
                () = sleep(GREET_EVERY) => {}
                () = nudged => {}
                Ok(()) = news.changed(), if complaint.is_none() => {}
            }
        }
    }

    /// Greets every node once more, so that each counts this one as well from now on.
    pub async fn join(&self) {
        self.joining.store(true, Relaxed);
        let (now, mut greeted) = (Some(Instant::now()), self.greeted.subscribe());
        self.nudge.notify_waiters();
        let all_answered = greeted.wait_for(|greeted| {
            greeted.as_ref().is_some_and(|all| all.values().all(|&at| at >= now))
        });
        _ = timeout(SILENCE, all_answered).await;
        self.joining.store(false, Relaxed);
    }

    /// Greets back a node that is not known to be well, and if it is joining, waits until it is.
    pub async fn heard_from(&self, node: u64, joining: bool) {
        let is = |known: &HashMap<_, Peer>, health| {
            known.values().any(|peer| peer.standing.node == node && peer.health <= health)
        };
        if !is(&self.known.borrow(), if joining { Health::Well } else { Health::Doubtful }) {
            self.nudge.notify_waiters();
        }
        if joining {
            _ = timeout(
                MOST_PATIENCE,
                self.known.subscribe().wait_for(|known| is(known, Health::Well)),
            )
            .await;
        }
    }

    pub fn standings(&self) -> Vec<Arc<Standing>> {
        self.known.borrow().values().map(|peer| peer.standing.clone()).collect()
    }

    fn missing_shards(&self, ours: &Standing) -> usize {
        let known = self.known.borrow();
        let well =
            known.values().filter(|peer| peer.health == Health::Well).map(|peer| &*peer.standing);
        let served = well
            .chain([ours])
            .filter(|node| node.shards == ours.shards)
            .filter_map(|node| node.shard);
        (ours.shards as usize).saturating_sub(served.unique().count())
    }

    /// Waits, but not for long, until every node that is well has a write.
    pub async fn spread(&self, sequence: u64) {
        let has_it =
            |peer: &Peer| peer.health != Health::Well || peer.standing.sequence >= sequence;
        _ = timeout(SILENCE, self.known.subscribe().wait_for(|known| known.values().all(has_it)))
            .await;
    }

    /// Waits a moment for a suitable node to be known, as one that has just started may not be.
    async fn expect(&self, suits: impl Fn(&Standing) -> bool) {
        let is_known = |known: &HashMap<_, Peer>| known.values().any(|peer| suits(&peer.standing));
        if !is_known(&self.known.borrow()) {
            self.nudge.notify_waiters();
            _ = timeout(BRIEFLY, self.known.subscribe().wait_for(is_known)).await;
        }
    }

    /// Asks a suitable node, and then another whenever one fails or, if `hurried`, is slow.
    pub async fn ask(
        &self,
        suits: impl Fn(&Standing) -> bool,
        request: AskRequest,
        hurried: bool,
    ) -> Result<bytes::Bytes> {
        self.expect(&suits).await;
        let mut peers: Vec<_> = self
            .known
            .borrow()
            .iter()
            .filter(|(_, peer)| suits(&peer.standing))
            .map(|(&at, peer)| (at, peer.clone()))
            .collect();
        // Those that are well take turns.
        let turn = self.turn.fetch_add(1, Relaxed) as u64;
        peers.sort_by_key(|(_, peer)| {
            (
                peer.health,
                xxhash_rust::xxh3::xxh3_64_with_seed(&turn.to_le_bytes(), peer.standing.node),
            )
        });
        let usual = peers.iter().map(|(_, peer)| peer.answer_time).min().unwrap_or_default();
        let patience =
            if hurried { (4 * usual).clamp(LEAST_PATIENCE, MOST_PATIENCE) } else { LONGEST_ANSWER };

        let (mut untried, mut asked) = (peers.into_iter(), FuturesUnordered::new());
        let mut failure = Error::unavailable(format!(
            "no such node is known; see --peers{}",
            self.complaint.lock()
        ));
        loop {
            asked.extend(
                untried
                    .next()
                    .map(|(address, peer)| self.ask_one(address, peer, request.clone(), hurried)),
            );
            // One that may be behind is a last resort.
            let next_is_well =
                untried.as_slice().first().is_some_and(|(_, peer)| peer.health == Health::Well);
            let patience = if next_is_well { patience } else { patience.max(MOST_PATIENCE) };
            tokio::select! {
                answer = asked.next() => match answer {
                    None => return Err(failure),
                    Some(Err(error)) if is_the_nodes_own(&error) => failure = error,
                    Some(answer) => return answer,
                },
                () = sleep(patience), if untried.len() > 0 => {}
            }
        }
    }

    async fn ask_one(
        &self,
        address: SocketAddr,
        peer: Peer,
        request: AskRequest,
        timed: bool,
    ) -> Result<bytes::Bytes> {
        let (started, mut known) = (Instant::now(), self.known.subscribe());
        let mut client =
            NodeServiceClient::new(peer.transport).max_decoding_message_size(usize::MAX);
        let given_up = async {
            sleep(BRIEFLY).await;
            let is_silent = |known: &HashMap<_, Peer>| {
                known.get(&address).is_none_or(|peer| peer.health == Health::Silent)
            };
            _ = timeout(LONGEST_ANSWER, known.wait_for(is_silent)).await;
        };
        let answer = tokio::select! {
            answer = client.ask(request) => answer.map(|answer| answer.into_inner().answer).map_err(Error::from),
            () = given_up => Err(Error::unavailable("it does not answer")),
        };
        // Nobody waits for this, so nobody is woken.
        self.known.send_if_modified(|known| {
            match (known.get_mut(&address), &answer) {
                (Some(peer), Ok(_)) if timed => {
                    peer.answer_time = (peer.answer_time * 7 + started.elapsed()) / 8
                }
                (Some(peer), Err(error)) if is_the_nodes_own(error) => {
                    peer.health = peer.health.max(Health::Doubtful)
                }
                _ => {}
            }
            false
        });
        answer.map_err(|error| {
            if is_the_nodes_own(&error) {
                Error::unavailable(format!("{address}: {error}"))
            } else {
                error
            }
        })
    }

    fn update(&self, address: SocketAddr, change: impl FnOnce(&mut Peer)) {
        self.known.send_modify(|known| _ = known.get_mut(&address).map(change));
    }
}

/// Whether another node might do better with the same question.
pub fn is_the_nodes_own(error: &Error) -> bool {
    !matches!(
        error.kind(),
        ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::Precondition | ErrorKind::Exhausted
    )
}
