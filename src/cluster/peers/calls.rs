//! Calls to the other nodes: a question for whichever answers first, or an order for one of them.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use super::{BRIEFLY, Health, Peer, Peers};
use crate::cluster::messages::node_service_client::NodeServiceClient;
use crate::cluster::messages::{AskRequest, CompactRequest, CompactResponse, Standing};
use crate::domain::{Context, Error, ErrorKind, Result};

/// The bounds on how long one node gets before another is asked too.
const LEAST_PATIENCE: Duration = Duration::from_millis(25);
const MOST_PATIENCE: Duration = Duration::from_millis(500);

const LONGEST_ANSWER: Duration = Duration::from_secs(60);

/// Asks a suitable node, and then another whenever one fails or, if `hurried`, is slow.
pub async fn ask(
    peers: &Peers,
    suits: impl Fn(&Standing) -> bool,
    request: AskRequest,
    hurried: bool,
) -> Result<bytes::Bytes> {
    peers.expect(&suits).await;
    let mut suitable: Vec<_> = peers
        .known
        .borrow()
        .iter()
        .filter(|(_, peer)| suits(&peer.standing))
        .map(|(&at, peer)| (at, peer.clone()))
        .collect();
    // Those that are well take turns.
    let turn = peers.turn.fetch_add(1, Relaxed) as u64;
    suitable.sort_by_key(|(_, peer)| {
        (peer.health, xxhash_rust::xxh3::xxh3_64_with_seed(&turn.to_le_bytes(), peer.standing.node))
    });
    let usual = suitable.iter().map(|(_, peer)| peer.answer_time).min().unwrap_or_default();
    let patience =
        if hurried { (4 * usual).clamp(LEAST_PATIENCE, MOST_PATIENCE) } else { LONGEST_ANSWER };

    let (mut untried, mut asked) = (suitable.into_iter(), FuturesUnordered::new());
    let mut failure =
        Error::unavailable(format!("no such node is known; see --peers{}", peers.complaint.lock()));
    loop {
        asked.extend(
            untried
                .next()
                .map(|(address, peer)| ask_one(peers, address, peer, request.clone(), hurried)),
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
    peers: &Peers,
    address: SocketAddr,
    peer: Peer,
    request: AskRequest,
    timed: bool,
) -> Result<bytes::Bytes> {
    let started = Instant::now();
    let mut client = NodeServiceClient::new(peer.transport).max_decoding_message_size(usize::MAX);
    let answer = while_heard(peers, address, LONGEST_ANSWER, client.ask(request)).await;
    let answer = answer.map(|answer| answer.answer);
    // Nobody waits for this, so nobody is woken.
    peers.known.send_if_modified(|known| {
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

/// Has the node that the request names do its part of a compaction, however long that takes.
pub async fn compact(peers: &Peers, request: CompactRequest) -> Result<CompactResponse> {
    let found = peers.known.borrow().iter().find_map(|(&address, peer)| {
        (peer.standing.node == request.node).then(|| (address, peer.transport.clone()))
    });
    let (address, transport) = found.ok_or_else(|| Error::unavailable("a node has left"))?;
    let mut client = NodeServiceClient::new(transport);
    while_heard(peers, address, Duration::MAX, client.compact(request)).await.context(|| address)
}

/// Waits for an answer until the node falls silent.
async fn while_heard<T>(
    peers: &Peers,
    address: SocketAddr,
    limit: Duration,
    call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> Result<T> {
    let mut known = peers.known.subscribe();
    let is_silent = |known: &HashMap<_, Peer>| {
        known.get(&address).is_none_or(|peer| peer.health == Health::Silent)
    };
    let given_up = async {
        sleep(BRIEFLY).await;
        _ = timeout(limit, known.wait_for(is_silent)).await;
    };
    tokio::select! {
        answer = call => Ok(answer?.into_inner()),
        () = given_up => Err(Error::unavailable("it does not answer")),
    }
}

/// Whether another node might do better with the same question.
pub fn is_the_nodes_own(error: &Error) -> bool {
    !matches!(
        error.kind(),
        ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::Precondition | ErrorKind::Exhausted
    )
}
