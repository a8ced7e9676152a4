//! What stands in front of every call, by gRPC or by HTTP: the key, the limits, and the record.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use futures::{Stream, TryStreamExt, stream};
use http::HeaderMap;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Code, Status};
use tracing::{Instrument, Span};

use super::budget::Budget;
use super::keys::{Access, Keys};
use super::traces;
use crate::domain::{Error, Result};
use crate::grpc::Holds;
use crate::metrics::{self, Counted};
use crate::wire::code_name;

/// A method that is not listed needs the read-write key.
const METHODS: [(&str, Access); 20] = [
    ("Search", Access::Read),
    ("BatchSearch", Access::Read),
    ("Encode", Access::Read),
    ("Get", Access::Read),
    ("List", Access::Read),
    ("FindDuplicates", Access::Read),
    ("GetCollection", Access::Read),
    ("ListCollections", Access::Read),
    ("ListModels", Access::Read),
    ("Backup", Access::Read),
    ("Insert", Access::Write),
    ("SetAttributes", Access::Write),
    ("Delete", Access::Write),
    ("CreateCollection", Access::Write),
    ("UpdateCollection", Access::Write),
    ("DeleteCollection", Access::Write),
    ("SetAlias", Access::Write),
    ("DeleteAlias", Access::Write),
    ("Greet", Access::Write),
    ("Ask", Access::Write),
];

/// How much the server takes on at once.
#[derive(Clone, Copy)]
pub struct Capacity {
    /// Calls other than `Insert`, which may have a quarter as many again.
    pub calls: usize,
    /// The bytes of large requests: half for `Insert`, and half for the other calls.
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
    inserts: Share,
    peers: Share,
    others: Share,
}

struct Share {
    calls: Arc<Semaphore>,
    bytes: Budget,
}

impl Guard {
    pub fn new(keys: Keys, capacity: Capacity, largest_request: usize) -> Arc<Self> {
        let share = |calls| Share {
            calls: Arc::new(Semaphore::new(calls)),
            bytes: Budget::new(capacity.request_bytes / 2, largest_request),
        };
        Arc::new(Self {
            keys,
            inserts: share(capacity.calls.div_ceil(4)),
            peers: share(capacity.calls * 4),
            others: share(capacity.calls),
        })
    }

    /// The call's place, which it keeps until that is dropped, and the memory that it draws on.
    pub fn admit(
        &self,
        call: &Call,
        headers: &HeaderMap,
    ) -> Result<(OwnedSemaphorePermit, &Budget)> {
        self.keys.authorise(headers, call.access)?;
        let share = match call.method {
            "Insert" => &self.inserts,
            "Greet" | "Ask" => &self.peers,
            _ => &self.others,
        };
        let place = share.calls.clone().try_acquire_owned().map_err(|_| metrics::shed("calls"))?;
        Ok((place, &share.bytes))
    }

    /// Lets a gRPC call in. It keeps its place, and its bytes, for as long as the result lives.
    fn admit_messages(
        &self,
        call: &Call,
        request: Request,
    ) -> Result<(Request, Option<(OwnedSemaphorePermit, Holds)>)> {
        let (place, budget) = self.admit(call, request.headers())?;

        // A stream outlives its handler, so its body carries its place, and each of its messages
        // gives its bytes back once it has been dealt with.
        let holds = Holds::default();
        let (streaming, unary) = if call.is_insert() {
            (Some(place), None)
        } else {
            (None, Some((place, holds.clone())))
        };
        let mut request = request.map(|body| budget.meter(body, holds.clone(), streaming));
        request.extensions_mut().insert(holds);
        Ok((request, unary))
    }
}

/// The guard as a layer over the gRPC services.
pub(super) async fn guard(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let mut call = Call::begin(path.rsplit('/').next().unwrap_or(path), path, request.headers());
    let response = match guard.admit_messages(&call, request) {
        Ok((request, _held)) => next.run(request).instrument(call.span()).await,
        Err(error) => Status::from(error).into_http(),
    };
    if call.note(response.headers()) {
        return response;
    }
    response.map(|body| {
        Body::new(body.map_frame(move |frame| {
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
    span: Span,
    _open: Counted,
}

impl Call {
    pub fn begin(name: &str, path: &str, headers: &HeaderMap) -> Self {
        let known = METHODS.into_iter().find(|&(method, _)| method == name);
        let (method, access) = known.unwrap_or(("unknown", Access::Write));
        Self {
            method,
            access,
            code: Code::Cancelled,
            started: Instant::now(),
            span: traces::span(path, method, headers),
            _open: metrics::call_began(),
        }
    }

    pub fn span(&self) -> Span {
        self.span.clone()
    }

    fn is_insert(&self) -> bool {
        self.method == "Insert"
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
        traces::end(&self.span, self.code);
        metrics::call_ended(self.method, code_name(self.code), self.started.elapsed());
    }
}
