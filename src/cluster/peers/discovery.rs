//! Finding the other nodes by their names, and greeting each of them over and over.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::{Dial, Greeting, Health, Peer, Peers, SILENCE};
use crate::cluster::messages::node_service_client::NodeServiceClient;
use crate::cluster::messages::{GreetRequest, Standing};
use crate::domain::Error;

const GREET_EVERY: Duration = Duration::from_millis(500);
const LOOK_UP_EVERY: Duration = Duration::from_secs(2);

/// This node, as the greetings need it.
pub struct Own {
    pub standing: Box<dyn Fn() -> Standing + Send + Sync>,
    pub news: watch::Receiver<Option<Instant>>,
    pub dial: Dial,
}

/// Keeps in touch with every address that the names have, as those come and go.
pub async fn keep_in_touch(peers: Arc<Peers>, names: Vec<String>, own: Own) {
    let (own, mut tasks) = (Arc::new(own), JoinSet::new());
    let mut greeters: Vec<HashMap<SocketAddr, AbortHandle>> = vec![HashMap::new(); names.len()];
    loop {
        for (name, greeters) in names.iter().zip(&mut greeters) {
            // While a name cannot be looked up, the addresses that it had are kept.
            let Ok(found) = tokio::net::lookup_host(name).await else { continue };
            let found: Vec<_> = found.collect();
            for (address, greeter) in greeters.extract_if(|address, _| !found.contains(address)) {
                greeter.abort();
                peers.known.send_modify(|known| _ = known.remove(&address));
            }
            let host = name.rsplit_once(':').map_or(&**name, |(host, _)| host);
            for address in found {
                let greet = || greet_forever(peers.clone(), host.to_owned(), address, own.clone());
                greeters.entry(address).or_insert_with(|| tasks.spawn(greet()));
            }
        }
        peers.greeted.send_modify(|greeted| {
            let before = greeted.take().unwrap_or_default();
            let addresses = greeters.iter().flat_map(HashMap::keys);
            *greeted =
                Some(addresses.map(|&at| (at, before.get(&at).copied().flatten())).collect());
        });
        while tasks.try_join_next().is_some() {}
        sleep(LOOK_UP_EVERY).await;
        crate::metrics::set_missing_shards(peers.missing_shards(&(own.standing)()));
    }
}

async fn greet_forever(peers: Arc<Peers>, host: String, address: SocketAddr, own: Arc<Own>) {
    let (mut news, mut connection, mut complaint) = (own.news.clone(), None, None);
    let mut settled = 0;
    loop {
        let nudged = peers.nudge.notified();
        let (began, joining) = (Instant::now(), peers.joining.load(Relaxed));
        let ours = (own.standing)();
        let greeting = async {
            // A new connection after each failure also picks up renewed certificates.
            let transport = connection.take().map_or_else(|| (own.dial)(&host, address), Ok)?;
            let request = GreetRequest { standing: Some(ours.clone()), joining };
            let answer = NodeServiceClient::new(transport.clone()).greet(request).await?;
            Ok::<_, Error>((transport, answer.into_inner().standing.unwrap_or_default()))
        };
        let mut failure = None;
        match timeout(SILENCE, greeting).await {
            Ok(Ok((transport, theirs))) => {
                let health =
                    if theirs.sequence >= settled { Health::Well } else { Health::Doubtful };
                (connection, settled) = (Some(transport.clone()), ours.sequence);
                let is_self = theirs.node == ours.node;
                peers.known.send_modify(|known| {
                    let answer_time =
                        known.remove(&address).map_or(Duration::ZERO, |peer| peer.answer_time);
                    let peer = Peer { transport, standing: Arc::new(theirs), health, answer_time };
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
                failure = Some(error.kind());
                peers.update(address, |peer| peer.health = health);
                *peers.complaint.lock() =
                    format!(" (the last greeting to fail was of {address}: {error})");
                if complaint.replace(error.kind()) != Some(error.kind()) {
                    tracing::warn!(%address, %error, "a peer does not answer");
                }
            }
        }
        peers.greeted.send_modify(|greeted| {
            greeted
                .iter_mut()
                .for_each(|all| _ = all.insert(address, Some(Greeting { began, failure })))
        });
        tokio::select! {
            () = sleep(GREET_EVERY) => {}
            () = nudged => {}
            Ok(()) = news.changed(), if complaint.is_none() => {}
        }
    }
}
