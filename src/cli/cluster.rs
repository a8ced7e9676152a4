//! The options that make a server a node of a cluster.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;

use crate::client::Credentials;
use crate::cluster::{self, Bucket, Dial};
use crate::domain::{Context, Error, Result, Shard};
use crate::server::TlsFiles;

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct Cluster {
    /// Keep the data in a bucket, s3://BUCKET/PREFIX or file:///PATH; --data is then a cache
    #[arg(long, env = "LOOKALIKE_STORE", value_name = "URL")]
    store: Option<String>,

    /// Hold shard I of N, counting from 0; none/N holds no items, and only encodes [default: 0/1]
    #[arg(long, env = "LOOKALIKE_SHARD", requires = "store", value_name = "I/N")]
    shard: Option<Shard>,

    /// Every node's --listen address, or one DNS name and port for them all
    #[arg(long, env = "LOOKALIKE_PEERS", requires = "store", value_delimiter = ',', value_name = "HOST:PORT", value_parser = peer)]
    peers: Vec<String>,

    /// Trust the peers that this authority signed [default: --tls-client-ca, or the system's authorities]
    #[arg(long, env = "LOOKALIKE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// The name in the peers' certificates [default: the host in --peers]
    #[arg(long, env = "LOOKALIKE_PEER_TLS_NAME", value_name = "NAME")]
    peer_tls_name: Option<String>,

    /// How often to consider a checkpoint; what it replaces is kept for ten times as long
    #[arg(
        long,
        env = "LOOKALIKE_CHECKPOINT_INTERVAL",
        default_value = "60",
        value_name = "SECONDS"
    )]
    checkpoint_interval: NonZeroU32,
}

fn peer(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_whole = |(host, port): (&str, &str)| {
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
    };
    text.rsplit_once(':')
        .is_some_and(is_whole)
        .then(|| text.into())
        .ok_or("write a host and a port, such as 10.0.0.7:50051")
}

impl Cluster {
    /// Peers are shown this server's own read-write key and certificate.
    pub fn config(
        self,
        key: Result<Option<String>>,
        tls: Option<TlsFiles>,
    ) -> Result<Option<cluster::Config>> {
        let Some(url) = self.store else { return Ok(None) };
        let (shard, key) = (self.shard.unwrap_or_default(), key?);
        if self.peers.is_empty() && shard != Shard::WHOLE {
            return Err(Error::invalid(format!(
                "shard {shard} needs --peers, to find the other shards"
            )));
        }
        let (authority, name) = (self.tls_ca, self.peer_tls_name);
        let dial: Dial = Arc::new(move |host, address| {
            let read = |path: &PathBuf| std::fs::read(path).context(|| path.display());
            let mut credentials = Credentials { key: key.clone(), ..Credentials::default() };
            if let Some(tls) = &tls {
                credentials.authority =
                    authority.as_ref().or(tls.client_authorities.as_ref()).map(read).transpose()?;
                credentials.identity = Some((read(&tls.certificate)?, read(&tls.key)?));
            }
            let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
            credentials.dial(&url, name.as_deref().unwrap_or(host.trim_matches(['[', ']'])))
        });
        let checkpoint_interval = Duration::from_secs(self.checkpoint_interval.get().into());
        Ok(Some(cluster::Config {
            bucket: Bucket::open(&url)?,
            shard,
            peers: self.peers,
            dial,
            checkpoint_interval,
        }))
    }
}
