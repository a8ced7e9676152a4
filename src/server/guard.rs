//! What stands in front of every call to the two services: the key, the limits, and the record.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::HeaderMap;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use tracing::{Instrument, Span};

use super::budget::Budget;
use super::keys::{Access, Keys};
use super::traces;
use crate::domain::Result;
use crate::grpc::Holds;
use crate::metrics::{self, Counted};
use crate::wire::code_name;

/// A method that is not listed needs the read-write key.
const METHODS: [(&str, Access); 18] = [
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

/// Inserts have a share of their own, so that no number of them keeps a search out.
pub(super) struct Guard {
    keys: Keys,
    inserts: Share,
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
            others: share(capacity.calls),
        })
    }

    /// Lets a request in. It keeps its place, and its bytes, for as long as the result lives.
    fn admit(
        &self,
        request: Request,
        method: &str,
        access: Access,
    ) -> Result<(Request, Option<(OwnedSemaphorePermit, Holds)>)> {
        self.keys.authorise(request.headers(), access)?;
        let is_insert = method == "Insert";
        let share = if is_insert { &self.inserts } else { &self.others };
        let place = share.calls.clone().try_acquire_owned().map_err(|_| metrics::shed("calls"))?;

        // A stream outlives its handler, so its body carries its place, and each of its messages
        // gives its bytes back once it has been dealt with.
        let holds = Holds::default();
        let (streaming, unary) =
            if is_insert { (Some(place), None) } else { (None, Some((place, holds.clone()))) };
        let mut request = request.map(|body| share.bytes.meter(body, holds.clone(), streaming));
        request.extensions_mut().insert(holds);
        Ok((request, unary))
    }
}

pub(super) async fn guard(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    let name = request.uri().path().rsplit('/').next();
    let known = METHODS.into_iter().find(|&(method, _)| Some(method) == name);
    let (method, access) = known.unwrap_or(("unknown", Access::Write));
    let span = traces::span(request.uri().path(), method, request.headers());
    let mut call = Call {
        method,
        code: tonic::Code::Cancelled,
        started: Instant::now(),
        span,
        _open: metrics::call_began(),
    };

    let response = match guard.admit(request, method, access) {
        Ok((request, _held)) => next.run(request).instrument(call.span.clone()).await,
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

/// Records a call when it is dropped: as cancelled, unless a status has been sent.
struct Call {
    method: &'static str,
    code: tonic::Code,
    started: Instant,
    span: Span,
    _open: Counted,
}

impl Call {
    /// Says whether the headers hold a status.
    fn note(&mut self, headers: &HeaderMap) -> bool {
        let code = headers.get("grpc-status").map(|code| tonic::Code::from_bytes(code.as_bytes()));
        self.code = code.unwrap_or(self.code);
        code.is_some()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        traces::end(&self.span, self.code);
        metrics::call_ended(self.method, code_name(self.code), self.started.elapsed());
    }
}
