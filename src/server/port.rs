//! One listening port.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use super::connection::Site;
use crate::domain::{Context, Result};

pub(super) struct Port {
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Port {
    /// `option` is the one that chose the address.
    pub async fn bind(address: &str, option: &str) -> Result<Self> {
        let listener = TcpListener::bind(address).await;
        let listener = listener
            .context(|| format!("cannot listen on {address} ({option} chooses another address)"))?;
        Ok(Self { address: listener.local_addr()?, listener })
    }

    pub fn is_loopback(&self) -> bool {
        self.address.ip().to_canonical().is_loopback()
    }

    /// Serves until the site is stopping, and ends once its connections have.
    pub fn serve(self, site: Site) -> JoinHandle<()> {
        tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    socket = self.accept() => drop(connections.spawn(site.clone().serve(socket))),
                    Some(_) = connections.join_next() => {}
                    () = site.stopping() => break,
                }
            }
            drop(self);
            while connections.join_next().await.is_some() {}
        })
    }

    async fn accept(&self) -> TcpStream {
        loop {
            let accepted = self.listener.accept().await;
            match accepted.and_then(|(socket, _)| socket.set_nodelay(true).map(|()| socket)) {
                Ok(socket) => return socket,
                // Most often there are no file descriptors left, and asking again at once would spin.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

/// Each connection takes a file descriptor, and the usual soft limit is only 1,024.
pub(super) fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current: Some(soft), maximum } = getrlimit(Resource::Nofile) else { return };
    // macOS reports no hard limit, yet refuses more than 10,240.
    let wanted = maximum.unwrap_or(10_240).max(soft);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }) {
        tracing::warn!(%error, limit = soft, "cannot raise the limit on open files");
    }
}
