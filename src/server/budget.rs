//! A bound on the bytes of requests in memory.
//!
//! A gRPC message announces its length in its first five bytes, so the server waits for room
//! before it reads the rest, and HTTP/2's flow control holds the sender back meanwhile.
//! An upload over HTTP announces its length in a header.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use bytes::Bytes;
use futures::{TryStreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tonic::Status;

use crate::domain::{Context, Result};
use crate::grpc::Holds;
use crate::metrics;
use crate::picture::Limits;

const PREFIX: usize = 5;

/// Smaller messages never wait: the limit on calls bounds them.
const SMALL: usize = 64 << 10;

/// Past this many unary calls waiting for room, the next is refused.
const MOST_WAITING: usize = 64;

/// A sender that stops in the middle of a message loses its room after this long.
const STALL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Budget {
    /// In KiB.
    room: Arc<Semaphore>,
    whole: usize,
    largest_request: usize,
    waiting: Arc<Semaphore>,
}

impl Budget {
    pub fn new(bytes: usize, largest_request: usize) -> Self {
        let whole = bytes.div_ceil(1024).min(u32::MAX as usize);
        let (room, waiting) =
            (Arc::new(Semaphore::new(whole)), Arc::new(Semaphore::new(MOST_WAITING)));
        Self { room, whole, largest_request, waiting }
    }

    /// The same body, read only as there is room. Each message's room goes into `holds`. A stream
    /// brings its place among the calls, and waits for room however many others are waiting.
    pub fn meter(
        &self,
        body: Body,
        holds: Holds,
        stream_place: Option<OwnedSemaphorePermit>,
    ) -> Body {
        let source = body.into_data_stream();
        let meter = Meter {
            budget: self.clone(),
            holds,
            stream_place,
            source,
            unsent: Bytes::new(),
            prefix: Vec::new(),
            left: 0,
        };
        Body::from_stream(stream::try_unfold(meter, |mut meter| async {
            Ok::<_, Status>(meter.next().await?.map(|chunk| (chunk, meter)))
        }))
    }

    /// A whole body, with the room that it takes. One of unknown length may be the largest.
    pub async fn read_file(
        &self,
        body: &mut BodyDataStream,
        length: Option<u64>,
        limits: &Limits,
    ) -> Result<(Bytes, Option<OwnedSemaphorePermit>)> {
        let most = length.unwrap_or(limits.max_bytes);
        limits.check_bytes(most)?;
        let (mut file, mut room) = (Vec::new(), None);
        while let Some(chunk) = next_chunk(body, STALL).await? {
            let size = file.len() + chunk.len();
            limits.check_bytes(size as u64).context(|| "the upload was cut short")?;
            if size > SMALL && room.is_none() {
                room = self.reserve(most as usize, false).await?;
                file.reserve_exact(length.map_or(0, |length| length as usize - file.len()));
            }
            file.extend_from_slice(&chunk);
        }
        Ok((file.into(), room))
    }

    /// A message larger than the whole budget takes it all, and goes alone.
    async fn reserve(
        &self,
        length: usize,
        patient: bool,
    ) -> Result<Option<OwnedSemaphorePermit>, Status> {
        if length > self.largest_request {
            return Err(Status::resource_exhausted(format!(
                "the request is {length} bytes long, and the limit is {}; send fewer pictures in \
                 each, or raise --max-image-bytes",
                self.largest_request
            )));
        }
        if length <= SMALL {
            return Ok(None);
        }
        let _waiting = match self.waiting.try_acquire() {
            Err(_) if !patient => return Err(metrics::shed("large requests").into()),
            place => place,
        };
        Ok(self
            .room
            .clone()
            .acquire_many_owned(length.div_ceil(1024).min(self.whole) as u32)
            .await
            .ok())
    }
}

async fn next_chunk(
    body: &mut BodyDataStream,
    patience: Duration,
) -> Result<Option<Bytes>, Status> {
    let chunk = timeout(patience, body.try_next()).await;
    let chunk = chunk.map_err(|_| Status::unavailable("the rest of the request did not arrive"))?;
    chunk.map_err(|error| Status::from_error(error.into_inner()))
}

struct Meter {
    budget: Budget,
    holds: Holds,
    stream_place: Option<OwnedSemaphorePermit>,
    source: BodyDataStream,
    unsent: Bytes,
    prefix: Vec<u8>,
    /// The bytes of the current message that are yet to be passed on.
    left: usize,
}

impl Meter {
    /// Never passes the end of a message, so that no room is taken for one before it is wanted.
    async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        while self.unsent.is_empty() {
            let idle = self.left == 0 && self.stream_place.is_some();
            match next_chunk(&mut self.source, if idle { Duration::MAX } else { STALL }).await? {
                Some(chunk) => self.unsent = chunk,
                None => return Ok(None),
            }
        }
        let mut passed = 0;
        if self.left == 0 {
            passed = self.unsent.len().min(PREFIX - self.prefix.len());
            self.prefix.extend(&self.unsent[..passed]);
            if let [_compressed, a, b, c, d] = self.prefix[..] {
                self.prefix.clear();
                self.left = u32::from_be_bytes([a, b, c, d]) as usize;
                self.holds.push(self.budget.reserve(self.left, self.stream_place.is_some()).await?);
            }
        }
        let of_message = self.left.min(self.unsent.len() - passed);
        self.left -= of_message;
        Ok(Some(self.unsent.split_to(passed + of_message)))
    }
}
