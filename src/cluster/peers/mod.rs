//! The other nodes: which are known, and how well each is. `discovery` keeps that up to date, and
//! `calls` relies on it.

mod calls;
mod discovery;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub use calls::is_the_nodes_own;
pub(super) use calls::{ask, compact};
pub(super) use discovery::{Own, keep_in_touch};
use itertools::Itertools;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tonic::body::Body;
use tower::util::BoxCloneSyncService;

use super::messages::Standing;
use crate::domain::{ErrorKind, Result};

/// A node that leaves a greeting unanswered for this long is silent.
const SILENCE: Duration = Duration::from_secs(2);

/// All that a silent node gets.
const BRIEFLY: Duration = Duration::from_millis(250);

/// How long a joining node's greeting waits for this one to greet it back.
const GREETING_BACK: Duration = Duration::from_millis(500);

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

#[derive(Clone, Copy)]
struct Greeting {
    began: Instant,
    failure: Option<ErrorKind>,
}

pub(super) struct Peers {
    known: watch::Sender<HashMap<SocketAddr, Peer>>,
    /// For each address, the last greeting that has ended. `None` until the names are looked up.
    greeted: watch::Sender<Option<HashMap<SocketAddr, Option<Greeting>>>>,
    joining: AtomicBool,
    /// Has every node greeted again now.
    nudge: Notify,
    turn: AtomicUsize,
    /// Why a greeting last failed, which may be why a shard is unknown.
    complaint: parking_lot::Mutex<String>,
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

    /// Greets every node once more, so that each counts this one as well from now on.
    pub async fn join(&self) {
        self.joining.store(true, Relaxed);
        let (now, mut greeted) = (Instant::now(), self.greeted.subscribe());
        let is_new = |last: &Option<Greeting>| last.is_some_and(|last| last.began >= now);
        self.nudge.notify_waiters();
        let all_answered = greeted
            .wait_for(|greeted| greeted.as_ref().is_some_and(|all| all.values().all(is_new)));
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
                GREETING_BACK,
                self.known.subscribe().wait_for(|known| is(known, Health::Well)),
            )
            .await;
        }
    }

    pub fn standings(&self) -> Vec<Arc<Standing>> {
        self.known.borrow().values().map(|peer| peer.standing.clone()).collect()
    }

    /// Whether some node refuses this one, as those of another protocol or bucket do.
    pub fn is_refused(&self) -> bool {
        self.failures().iter().any(|&(_, failure)| failure == Some(ErrorKind::Precondition))
    }

    /// The addresses at which no node has answered. A name often has an IPv6 address on which nobody
    /// listens, so a family of addresses counts only if some node, such as this one, answers on it.
    pub fn unanswered(&self) -> Vec<SocketAddr> {
        let (all, known) = (self.failures(), self.known.borrow());
        let is_in_use = |address: &SocketAddr| {
            all.iter().any(|(at, failure)| failure.is_none() && at.is_ipv4() == address.is_ipv4())
        };
        let failed = all.iter().filter(|(_, failure)| failure.is_some()).map(|&(at, _)| at);
        failed.filter(|at| !known.contains_key(at) && is_in_use(at)).sorted().collect()
    }

    fn failures(&self) -> Vec<(SocketAddr, Option<ErrorKind>)> {
        let greeted = self.greeted.borrow();
        greeted.iter().flatten().filter_map(|(&at, last)| Some((at, (*last)?.failure))).collect()
    }

    pub fn missing_shards(&self, ours: &Standing) -> usize {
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

    fn update(&self, address: SocketAddr, change: impl FnOnce(&mut Peer)) {
        self.known.send_modify(|known| _ = known.get_mut(&address).map(change));
    }
}
