//! One listening port, in plain text or over TLS.

use std::net::SocketAddr;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tonic::service::Routes;
use tonic::transport::Server;

use super::tls::Tls;
use crate::domain::{Context, Result};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const HANDSHAKES: usize = 1024;

/// What a call may have sent that the server has not read.
const STREAM_WINDOW: u32 = 1 << 20;
const STREAMS: u32 = 1024;

/// Pings find the peers that vanished without closing.
const PING_EVERY: Duration = Duration::from_secs(60);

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

    /// Serves until `stop`, and ends once the calls in progress have.
    pub fn serve(
        self,
        server: Server,
        routes: Routes,
        tls: Option<Tls>,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<()> {
        // The connection's window holds all its calls' windows, so that one which is being held
        // back never stalls its neighbours.
        let server = server
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * STREAMS)
            .max_concurrent_streams(STREAMS)
            .http2_keepalive_interval(Some(PING_EVERY));
        let plain = self.connections();
        let serving = match tls {
            None => server
                .serve_with_incoming_shutdown(
                    routes.prepare(),
                    plain.map(std::io::Result::Ok),
                    stop,
                )
                .boxed(),
            Some(tls) => {
                let handshakes =
                    plain.map(move |socket| timeout(HANDSHAKE_TIME, tls.acceptor().accept(socket)));
                let secure =
                    handshakes.buffer_unordered(HANDSHAKES).filter_map(async |handshake| {
                        let stream = handshake
                            .ok()?
                            .inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed"));
                        stream.ok().map(std::io::Result::Ok)
                    });
                server.serve_with_incoming_shutdown(routes.prepare(), secure, stop).boxed()
            }
        };
        tokio::spawn(
            serving.map(|ended| {
                _ = ended.inspect_err(|error| tracing::error!(%error, "a port closed"))
            }),
        )
    }

    fn connections(self) -> impl Stream<Item = TcpStream> {
        stream::unfold(self.listener, |listener| async {
            loop {
                match listener
                    .accept()
                    .await
                    .and_then(|(socket, _)| socket.set_nodelay(true).map(|()| socket))
                {
                    Ok(socket) => return Some((socket, listener)),
                    // Most often there are no file descriptors left, and asking again at once would spin.
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                }
            }
        })
    }
}
