//! What stands in front of every call, by gRPC or by HTTP: the key, the limits, and the record.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::HeaderMap;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Code, Status};
use tracing::{Instrument, Span};

use super::deadline::Deadline;
use super::keys::{Access, Keys};
use super::memory::Budget;
use super::receive::Messages;
use super::traces;
use crate::blocking::spawn_bulk;
use crate::domain::{Error, Result};
use crate::grpc::{Inbox, Received};
use crate::metrics::{self, Counted};
use crate::picture::Limits;
use crate::status::code_name;
use crate::wire::Shape;

/// A method that is not listed needs the read-write key.
const METHODS: &[(&str, Access)] = &[
    ("Search", Access::Read),
    ("BatchSearch", Access::Read),
    ("Encode", Access::Read),
    ("Get", Access::Read),
    ("List", Access::Read),
    ("FindDuplicates", Access::Read),
    ("Match", Access::Read),
    ("GetCollection", Access::Read),
    ("ListCollections", Access::Read),
    ("ListModels", Access::Read),
    ("Backup", Access::Read),
    ("Insert", Access::Write),
    ("SetAttributes", Access::Write),
    ("Rename", Access::Write),
    ("Delete", Access::Write),
    ("CreateCollection", Access::Write),
    ("UpdateCollection", Access::Write),
    ("DeleteCollection", Access::Write),
    ("SetAlias", Access::Write),
    ("DeleteAlias", Access::Write),
    ("Compact", Access::Write),
    ("Greet", Access::Write),
    ("Ask", Access::Write),
];

/// How much the server takes on at once.
#[derive(Clone, Copy)]
pub struct Capacity {
    /// Calls other than `Insert`, which may have a quarter as many again.
    pub calls: usize,
    /// The memory of large requests once they are parsed, and as much again while they arrive: half
    /// for `Insert`, and half for the other calls.
    pub request_bytes: usize,
}

impl Default for Capacity {
    fn default() -> Self {
        Self { calls: 1024, request_bytes: 512 << 20 }
    }
}

/// Inserts have a share of their own, so that no number of them keeps a search out. So have a
/// cluster's peers, or two full nodes would each wait for the other.
pub(super) struct Guard {
    pub keys: Keys,
    limits: Limits,
    inserts: Share,
    peers: Share,
    others: Share,
}

struct Share {
    calls: Arc<Semaphore>,
    bytes: Arc<Budget>,
}

impl Guard {
    pub fn new(keys: Keys, capacity: Capacity, limits: Limits) -> Arc<Self> {
        let share = |calls, is_patient| Share {
            calls: Arc::new(Semaphore::new(calls)),
            bytes: Budget::new(capacity.request_bytes / 2, is_patient),
        };
        Arc::new(Self {
            keys,
            limits,
            inserts: share(capacity.calls.div_ceil(4), true),
            peers: share(capacity.calls * 4, false),
            others: share(capacity.calls, false),
        })
    }

    /// The call's place, which it keeps until that is dropped, and the memory that it draws on.
    pub fn admit(
        &self,
        call: &Call,
        headers: &HeaderMap,
    ) -> Result<(OwnedSemaphorePermit, &Arc<Budget>)> {
        self.keys.authorise(headers, call.access)?;
        let share = match call.method {
            "Insert" => &self.inserts,
            "Greet" | "Ask" => &self.peers,
            _ => &self.others,
        };
        let place = share.calls.clone().try_acquire_owned().map_err(|_| metrics::shed("calls"))?;
        Ok((place, &share.bytes))
    }

    /// Lets a gRPC call in, and hands on only messages that are whole and paid for.
    async fn pass(&self, call: &Call, request: Request, next: Next) -> Result<Response, Status> {
        let (place, budget) = self.admit(call, request.headers())?;
        let (mut head, body) = request.into_parts();
        let shape = Shape::of(head.uri.path());
        let shape = shape.ok_or_else(|| Status::unimplemented("there is no such method"))?;
        let mut messages = Messages::new(body, budget.clone(), shape, &self.limits);

        if shape.is_stream {
            // A stream outlives its handler, so it carries the call's place.
            let messages = stream::try_unfold((messages, place), async |(mut messages, place)| {
                let next = messages.next().await?;
                Ok(next.map(|next| (next, (messages, place))))
            });
            head.extensions.insert(Inbox::new(messages.boxed()));
            return Ok(next.run(Request::from_parts(head, Body::empty())).await);
        }
        let length = messages.only_length().await?;
        let answering = async move {
            let Received { bytes, cost, room: _held } = messages.only(length).await?;
            let prefix = [&[0][..], &(length as u32).to_be_bytes()].concat();
            let body = stream::iter([Bytes::from(prefix), bytes].map(Ok::<_, Status>));
            Ok(by_size(cost, next.run(Request::from_parts(head, Body::from_stream(body)))).await)
        };
        by_size(length, answering).await
    }
}

/// Runs the work on a large request where it holds up no small one.
async fn by_size<T: Send + 'static>(
    bytes: usize,
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    if bytes <= 1 << 20 { work.await } else { spawn_bulk(work).await }
}

/// The guard as a layer over the gRPC services.
pub(super) async fn guard(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let mut call = Call::begin(path.rsplit('/').next().unwrap_or(path), path, request.headers());
    let answering = guard.pass(&call, request, next).instrument(call.span());
    let response = call.deadline.limit(answering).await.flatten().unwrap_or_else(Status::into_http);
    if call.note(response.headers()) {
        return response;
    }
    response.map(|body| {
        Body::new(call.deadline.limit_body(body).map_frame(move |frame| {
            frame.trailers_ref().map(|trailers| call.note(trailers));
            frame
        }))
    })
}

/// Records a call when it is dropped: as cancelled, unless it was told of another end.
pub(super) struct Call {
    method: &'static str,
    access: Access,
    code: Code,
    started: Instant,
    deadline: Deadline,
    span: Span,
    _open: Counted,
}

impl Call {
    pub fn begin(name: &str, path: &str, headers: &HeaderMap) -> Self {
        let known = METHODS.iter().copied().find(|&(method, _)| method == name);
        let (method, access) = known.unwrap_or(("unknown", Access::Write));
        Self {
            method,
            access,
            code: Code::Cancelled,
            started: Instant::now(),
            deadline: Deadline::of(headers),
            span: traces::span(path, method, headers),
            _open: metrics::call_began(),
        }
    }

    pub fn span(&self) -> Span {
        self.span.clone()
    }

    /// Says whether the headers hold a gRPC status.
    fn note(&mut self, headers: &HeaderMap) -> bool {
        let code = headers.get("grpc-status").map(|code| Code::from_bytes(code.as_bytes()));
        self.code = code.unwrap_or(self.code);
        code.is_some()
    }

    pub fn succeed(&mut self) {
        self.code = Code::Ok;
    }

    pub fn fail(&mut self, error: &Error) {
        error.log(self.method);
        self.code = error.into();
    }

    /// The same results up to the first error. The call lasts as long as they do.
    pub fn follow<T>(
        self,
        results: impl Stream<Item = Result<T>> + Unpin,
    ) -> impl Stream<Item = Result<T>> {
        stream::try_unfold((self, results), |(mut call, mut results)| async move {
            let next = results.try_next().await.inspect_err(|error| call.fail(error))?;
            if next.is_none() {
                call.succeed();
            }
            Ok(next.map(|next| (next, (call, results))))
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.code == Code::Cancelled && self.deadline.is_due() {
            self.code = Code::DeadlineExceeded;
        }
        traces::end(&self.span, self.code);
        metrics::call_ended(self.method, code_name(self.code), self.started.elapsed());
    }
}
