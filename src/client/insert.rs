//! The insert stream. A request is kept until it is acknowledged, so that it can be sent again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures::stream::{self, BoxStream, Fuse};
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use prost::Message;
use tonic::{Status, Streaming};

use super::Client;
use super::retry::Backoff;
use crate::domain::Result;
use crate::wire::v1::{InsertRequest, InsertResponse};

/// No further request is taken while this much is unacknowledged. It is more than the server reads
/// ahead, so that the server never waits for us.
const WINDOW_BYTES: usize = 48 << 20;

pub(super) struct Insertion {
    client: Client,
    outbox: Arc<Mutex<Outbox>>,
    backoff: Backoff,
}

/// Shared with the transport, which takes the requests from a task of its own.
struct Outbox {
    source: Fuse<BoxStream<'static, InsertRequest>>,
    /// Each with its size. A client that never retries keeps none.
    unacknowledged: VecDeque<(InsertRequest, usize)>,
    keeps: bool,
    bytes: usize,
    /// How many of `unacknowledged` the current attempt has sent.
    sent: usize,
    attempt: u64,
    waker: Option<Waker>,
}

impl Insertion {
    pub async fn start(
        client: Client,
        requests: BoxStream<'static, InsertRequest>,
    ) -> Result<impl Stream<Item = Result<InsertResponse>>> {
        let backoff = Backoff::new(client.retry_for);
        let outbox = Outbox {
            source: requests.fuse(),
            unacknowledged: VecDeque::new(),
            keeps: backoff.may_retry(),
            bytes: 0,
            sent: 0,
            attempt: 0,
            waker: None,
        };
        let mut insertion = Self { client, outbox: Arc::new(Mutex::new(outbox)), backoff };
        let responses = insertion.open().await?;
        Ok(stream::try_unfold((insertion, responses), |(mut insertion, mut responses)| async {
            let response = insertion.next(&mut responses).await?;
            Ok(response.map(|response| (response, (insertion, responses))))
        }))
    }

    async fn open(&mut self) -> Result<Streaming<InsertResponse>> {
        loop {
            let (outbox, attempt) = (self.outbox.clone(), self.outbox.lock().attempt);
            let requests = stream::poll_fn(move |context| outbox.lock().poll(attempt, context));
            match self.client.image_search().insert(requests).await {
                Ok(responses) => return Ok(responses.into_inner()),
                Err(failure) => self.recover(failure).await?,
            }
        }
    }

    async fn next(
        &mut self,
        responses: &mut Streaming<InsertResponse>,
    ) -> Result<Option<InsertResponse>> {
        loop {
            let failure = match responses.message().await {
                Ok(Some(response)) => {
                    self.outbox.lock().acknowledge();
                    self.backoff = Backoff::new(self.client.retry_for);
                    return Ok(Some(response));
                }
                Ok(None) if self.outbox.lock().is_finished() => return Ok(None),
                Ok(None) => {
                    Status::unavailable("the server ended an insert before it was finished")
                }
                Err(failure) => failure,
            };
            self.recover(failure).await?;
            *responses = self.open().await?;
        }
    }

    async fn recover(&mut self, failure: Status) -> Result<()> {
        self.outbox.lock().end_attempt();
        self.backoff.wait(failure).await
    }
}

impl Drop for Insertion {
    fn drop(&mut self) {
        self.outbox.lock().end_attempt();
    }
}

impl Outbox {
    fn poll(&mut self, attempt: u64, context: &mut Context<'_>) -> Poll<Option<InsertRequest>> {
        if attempt != self.attempt {
            return Poll::Ready(None);
        }
        self.waker = Some(context.waker().clone());
        if self.sent == self.unacknowledged.len() {
            if self.bytes >= WINDOW_BYTES {
                return Poll::Pending;
            }
            match ready!(self.source.poll_next_unpin(context)) {
                Some(request) if self.keeps => {
                    let size = request.encoded_len();
                    self.bytes += size;
                    self.unacknowledged.push_back((request, size));
                }
                request => return Poll::Ready(request),
            }
        }
        self.sent += 1;
        Poll::Ready(Some(self.unacknowledged[self.sent - 1].0.clone()))
    }

    fn acknowledge(&mut self) {
        if let Some((_, size)) = self.unacknowledged.pop_front() {
            (self.bytes, self.sent) = (self.bytes - size, self.sent.saturating_sub(1));
            self.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Cuts the current attempt off from the source, which the next one takes over.
    fn end_attempt(&mut self) {
        (self.attempt, self.sent) = (self.attempt + 1, 0);
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    fn is_finished(&self) -> bool {
        self.source.is_done() && self.unacknowledged.is_empty()
    }
}
