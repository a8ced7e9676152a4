//! One connection, from its first byte until it is closed.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use futures::future::OptionFuture;
use futures::{FutureExt, TryFutureExt};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::health::Phase;
use super::tls::Tls;

/// A new connection must send something, and finish any TLS handshake, within this long.
const SILENCE: Duration = Duration::from_secs(10);

/// It is asked to close if it has then made no call for this long.
const FIRST_CALL: Duration = Duration::from_secs(300);

/// How long a client that reaches a server which is not ready may stay. Without this pause, one
/// with nowhere else to go would reconnect in a tight loop.
const LEAST_STAY: Duration = Duration::from_secs(2);

/// A connection that was asked to close is cut once it has had no call for this long.
const GRACE: Duration = Duration::from_secs(30);
const GRACE_WHEN_STOPPING: Duration = Duration::from_secs(1);

/// What a call may have sent that the server has not read.
const STREAM_WINDOW: u32 = 1 << 20;
const STREAMS: u32 = 1024;

/// Pings find the peers that vanished without closing.
const PING_EVERY: Duration = Duration::from_secs(60);

/// Smaller parts of a response are written out at once.
const LARGE_CHUNK: usize = 16 << 10;

/// What all the connections of a port have in common.
#[derive(Clone)]
pub(super) struct Site {
    pub routes: Router,
    pub tls: Option<Tls>,
    pub accepts_http1: bool,
    pub max_age: Option<Duration>,
    pub phase: watch::Receiver<Phase>,
}

impl Site {
    pub async fn serve(self, socket: TcpStream) {
        match self.tls.clone() {
            None => {
                if self.in_time(socket.peek(&mut [0])).await.is_some() {
                    self.converse(socket).await;
                }
            }
            Some(tls) => {
                if let Some(stream) = self.in_time(tls.acceptor().accept(socket)).await {
                    self.converse(stream).await;
                }
            }
        }
    }

    pub async fn stopping(&self) {
        self.reaches(Phase::Stopping).await;
    }

    async fn reaches(&self, least: Phase) {
        // With no sender, the phase will never change.
        if self.phase.clone().wait_for(|&phase| phase >= least).await.is_err() {
            std::future::pending().await
        }
    }

    async fn in_time<T>(&self, opening: impl Future<Output = std::io::Result<T>>) -> Option<T> {
        let opened = tokio::select! {
            opened = timeout(SILENCE, opening) => opened.ok()?,
            () = self.stopping() => return None,
        };
        opened.inspect_err(|error| tracing::debug!(%error, "a connection did not open")).ok()
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let (calls, builder) = (Calls::default(), self.builder());
        let (routes, counter) = (self.routes.clone(), calls.clone());
        let service = service_fn(move |request| counter.answer(routes.clone(), request));
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        let ended = |ended: Result<(), _>| {
            _ = ended.inspect_err(|error| tracing::debug!(%error, "a connection failed"));
        };

        let unused = async {
            sleep(FIRST_CALL).await;
            if calls.0.borrow().is_some() {
                std::future::pending().await
            }
        };
        tokio::select! {
            outcome = &mut connection => return ended(outcome),
            Some(()) = OptionFuture::from(self.max_age.map(sleep)) => {}
            () = unused => {}
            () = sleep(LEAST_STAY).then(|()| self.reaches(Phase::NotReady)) => {}
            () = self.stopping() => {}
        }
        // On HTTP/2 this is GOAWAY: open calls go on, and the client makes new ones elsewhere.
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            outcome = connection => ended(outcome),
            () = calls.none_for(GRACE) => {}
            () = self.stopping().then(|()| calls.none_for(GRACE_WHEN_STOPPING)) => {}
        }
    }

    fn builder(&self) -> Builder<TokioExecutor> {
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new());
        // The connection's window holds all its calls' windows, so that one which is being held
        // back never stalls its neighbours. Calls that are refused under load are reset, so resets
        // are no reason to end the others.
        builder
            .http2()
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * STREAMS)
            .max_concurrent_streams(STREAMS)
            .max_pending_accept_reset_streams(STREAMS as usize)
            .max_local_error_reset_streams(None)
            .keep_alive_interval(PING_EVERY);
        if self.accepts_http1 { builder } else { builder.http2_only() }
    }
}

/// The number of a connection's open calls, or `None` until its first.
#[derive(Clone, Default)]
struct Calls(watch::Sender<Option<usize>>);

/// Counts as an open call until it is dropped.
struct Open(Calls);

impl Calls {
    fn open(&self) -> Open {
        self.0.send_modify(|open| *open.get_or_insert(0) += 1);
        Open(self.clone())
    }

    /// The call is open until the last of its response has been written.
    fn answer(
        &self,
        routes: Router,
        request: http::Request<Incoming>,
    ) -> impl Future<Output = Result<http::Response<Body>, Infallible>> + use<> {
        // Tools keep streams of health and reflection open for ever, and lose nothing if they are cut.
        let open = self.open();
        let open = (!request.uri().path().starts_with("/grpc.")).then_some(open);
        routes.oneshot(request).map_ok(|response| {
            let Some(open) = open else { return response };
            response.map(|body| {
                Body::new(
                    body.map_frame(move |frame| {
                        frame.map_data(|data| open.keep_until_written(data))
                    }),
                )
            })
        })
    }

    async fn none_for(&self, time: Duration) {
        let mut open = self.0.subscribe();
        loop {
            _ = open.wait_for(|open| open.unwrap_or(0) == 0).await;
            if timeout(time, open.changed()).await.is_err() {
                return;
            }
        }
    }
}

impl Open {
    fn keep_until_written(&self, data: Bytes) -> Bytes {
        match data.len() {
            ..LARGE_CHUNK => data,
            _ => Bytes::from_owner(Unwritten { data, _call: self.0.open() }),
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.0.send_modify(|open| *open = open.map(|open| open - 1));
    }
}

struct Unwritten {
    data: Bytes,
    _call: Open,
}

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}
