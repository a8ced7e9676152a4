//! Reading whole requests from a body, as the memory budget allows, before anything parses them.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use bytes::{Buf, Bytes};
use futures::TryStreamExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tonic::Status;

use super::memory::{Budget, Buffer};
use crate::domain::{Context, Result};
use crate::grpc::{Received, largest_request};
use crate::picture::Limits;
use crate::wire::Shape;

/// The memory that one request may take once it is parsed, unless it is a larger picture.
const MOST_COST: usize = 320 << 20;

/// A sender that stops in the middle of a request is cut off after this long.
const STALL: Duration = Duration::from_secs(30);

/// The gRPC messages of one call.
pub(super) struct Messages {
    body: BodyDataStream,
    unread: Bytes,
    budget: Arc<Budget>,
    shape: Shape,
    largest: usize,
}

impl Messages {
    pub fn new(body: Body, budget: Arc<Budget>, shape: Shape, limits: &Limits) -> Self {
        let (body, largest) = (body.into_data_stream(), largest_request(limits));
        Self { body, unread: Bytes::new(), budget, shape, largest }
    }

    /// The length of the only message of a call that takes one.
    pub async fn only_length(&mut self) -> Result<usize, Status> {
        self.length(STALL).await?.ok_or_else(not_one)
    }

    /// That message.
    pub async fn only(mut self, length: usize) -> Result<Received, Status> {
        let message = self.read(length).await?;
        // Until the body has ended, the message holds only its own bytes.
        if self.fill(STALL).await? { Err(not_one()) } else { self.charge(message).await }
    }

    /// The next message of a stream, which may be idle for any time.
    pub async fn next(&mut self) -> Result<Option<Received>, Status> {
        let Some(length) = self.length(Duration::MAX).await? else { return Ok(None) };
        let message = self.read(length).await?;
        self.charge(message).await.map(Some)
    }

    /// Reads the prefix of a message, which must begin within `patience`.
    async fn length(&mut self, patience: Duration) -> Result<Option<usize>, Status> {
        if !self.fill(patience).await? {
            return Ok(None);
        }
        let mut prefix = [0; 5];
        for byte in &mut prefix {
            self.expect_more().await?;
            *byte = self.unread.get_u8();
        }
        let [compressed, length @ ..] = prefix;
        let length = u32::from_be_bytes(length) as usize;
        if compressed != 0 {
            return Err(Status::unimplemented("this server takes no compressed messages"));
        }
        if length > self.largest {
            return Err(Status::resource_exhausted(format!(
                "the request is {length} bytes long, and the limit is {}; send fewer pictures in \
                 each, or raise --max-image-bytes",
                self.largest
            )));
        }
        Ok(Some(length))
    }

    async fn read(&mut self, length: usize) -> Result<Buffer, Status> {
        let mut buffer = self.budget.buffer(length);
        while let left @ 1.. = length - buffer.bytes().len() {
            self.expect_more().await?;
            buffer.push(&self.unread.split_to(left.min(self.unread.len()))).await?;
        }
        Ok(buffer)
    }

    /// Waits for the memory that a whole message takes once it is parsed.
    async fn charge(&mut self, buffer: Buffer) -> Result<Received, Status> {
        let cost = self.shape.cost(buffer.bytes(), MOST_COST.max(self.largest + (1 << 20)))?;
        let (bytes, room) = buffer.finish(cost).await?;
        Ok(Received { bytes: bytes.into(), cost, room })
    }

    /// Says whether the body has more.
    async fn fill(&mut self, patience: Duration) -> Result<bool, Status> {
        while self.unread.is_empty() {
            let Some(chunk) = next_chunk(&mut self.body, patience).await? else { return Ok(false) };
            self.unread = chunk;
        }
        Ok(true)
    }

    async fn expect_more(&mut self) -> Result<(), Status> {
        let cut_short = || Status::invalid_argument("the request ends within a message");
        self.fill(STALL).await?.then_some(()).ok_or_else(cut_short)
    }
}

fn not_one() -> Status {
    Status::invalid_argument("this method takes exactly one message")
}

/// A whole upload over HTTP, with the memory that it holds. One of unknown length may be the largest.
pub(super) async fn file(
    body: &mut BodyDataStream,
    length: Option<u64>,
    budget: &Arc<Budget>,
    limits: &Limits,
) -> Result<(Bytes, Option<OwnedSemaphorePermit>)> {
    let most = length.unwrap_or(limits.max_bytes);
    limits.check_bytes(most)?;
    let mut buffer = budget.buffer(most as usize);
    while let Some(chunk) = next_chunk(body, STALL).await? {
        let size = buffer.bytes().len() + chunk.len();
        limits.check_bytes(size as u64).context(|| "the upload was cut short")?;
        buffer.push(&chunk).await?;
    }
    let size = buffer.bytes().len();
    buffer.finish(size).await.map(|(file, room)| (file.into(), room))
}

async fn next_chunk(
    body: &mut BodyDataStream,
    patience: Duration,
) -> Result<Option<Bytes>, Status> {
    let chunk = timeout(patience, body.try_next()).await;
    let chunk = chunk.map_err(|_| Status::unavailable("the rest of the request did not arrive"))?;
    chunk.map_err(|error| Status::from_error(error.into_inner()))
}
