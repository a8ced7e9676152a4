//! The insert pipeline. Later requests are checked and encoded while earlier ones are synced, and
//! they reach the store, and are acknowledged, in the order in which they came.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::RemoteHandle;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, RwLock, Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tracing::Instrument;

use super::coder::Coder;
use super::limits::{ENTRY_BYTES, MAX_BATCH, MAX_ITEMS, REPLY_BYTES, UNREAD, check_count};
use super::{Engine, SkippedCopy, check_fingerprint};
use crate::domain::{Attributes, Blobs, Code, Error, ErrorKind, Id, Item, Result};
use crate::encoder::{Encoded, Lane};
use crate::store::{Collection, Op};

/// A stream reads no further while this many requests, or bytes, wait for their answers.
const WINDOW_REQUESTS: usize = 1024;
const WINDOW_BYTES: usize = 24 << 20;

/// The least that a picture counts for, so that a stream takes no more than it can soon encode.
const PICTURE_BYTES: usize = WINDOW_BYTES / 96;

pub enum Content {
    Image(Bytes),
    Code(Bytes),
}

pub struct NewItem {
    pub id: String,
    pub content: Option<Content>,
    /// Attributes that could not be read fail their item alone.
    pub attributes: Result<Attributes>,
}

pub struct InsertRequest {
    pub collection: String,
    pub fingerprint: String,
    pub items: Vec<NewItem>,
    pub skip_copies: bool,
    /// The request's share of the server's memory, given back once its pictures are encoded.
    pub room: Option<OwnedSemaphorePermit>,
}

#[derive(Debug, Default)]
pub struct Inserted {
    pub stored: usize,
    pub errors: Vec<Failure>,
    /// The places of pictures that are of one colour.
    pub flat: Vec<usize>,
    pub copies: Vec<SkippedCopy>,
    pub sequence: u64,
}

/// A request that is checked and encoded.
struct Prepared {
    /// `None` if no item is good.
    collection: Option<Arc<Collection>>,
    items: Vec<Item>,
    /// If copies are to be skipped, each item's place in the request.
    places: Option<Vec<usize>>,
    answer: Inserted,
}

/// One item that was refused.
#[derive(Debug)]
pub struct Failure {
    pub index: usize,
    pub id: String,
    pub error: Error,
}

impl Failure {
    /// Shortens the later failures as far as it takes for all of them to fit in a reply.
    pub(super) fn fit(failures: &mut [Self]) {
        const BRIEF: &str = "see earlier errors";
        let mut room = REPLY_BYTES - MAX_ITEMS * (ENTRY_BYTES + BRIEF.len());
        for failure in failures {
            failure.id.truncate(failure.id.floor_char_boundary(Id::MAX_BYTES));
            match room.checked_sub(failure.id.len() + failure.error.message().len()) {
                Some(left) => room = left,
                None => {
                    (failure.id, failure.error) =
                        (String::new(), Error::new(failure.error.kind(), BRIEF))
                }
            }
        }
    }
}

impl InsertRequest {
    /// About the memory that it holds.
    fn size(&self) -> usize {
        let of_item = |item: &NewItem| {
            let content = match &item.content {
                Some(Content::Image(image)) => image.len().max(PICTURE_BYTES),
                Some(Content::Code(code)) => code.len(),
                None => 0,
            };
            // The least that a map takes is one node of its tree.
            let attributes = item.attributes.as_ref().map_or(0, Attributes::size);
            192 + item.id.len() + content + if attributes == 0 { 0 } else { 640 + attributes * 8 }
        };
        self.items.iter().map(of_item).sum()
    }
}

impl Engine {
    /// One answer for each request. The first error ends the stream, and dropping it stops the work.
    pub fn insert<S>(self: &Arc<Self>, requests: S) -> impl Stream<Item = Result<Inserted>> + use<S>
    where
        S: Stream<Item = Result<InsertRequest>> + Send + 'static,
    {
        let (engine, window) = (self.clone(), Arc::new(Semaphore::new(WINDOW_BYTES)));
        let preparing = requests.and_then(move |request| {
            // It starts before it has a place, so that nothing shared waits on this client.
            let (engine, size) = (engine.clone(), request.size().min(WINDOW_BYTES));
            let task = spawn(async move { engine.prepare(request).await });
            window.clone().acquire_many_owned(size as u32).map(|place| Ok((task, place)))
        });
        // Each write holds this for reading until it is durable.
        let (engine, writes) = (self.clone(), Arc::new(RwLock::new(())));
        let committing = run_ahead(preparing, Duration::MAX).and_then(move |(task, place)| {
            let (engine, writes) = (engine.clone(), writes.clone());
            async move {
                let Prepared { collection, mut items, places, mut answer } = task.await?;
                if let Some((collection, places)) = collection.as_ref().zip(places) {
                    drop(writes.write().await);
                    (items, answer.copies) =
                        engine.without_copies(collection, items, places).await?;
                    answer.flat.retain(|&flat| answer.copies.iter().all(|copy| copy.index != flat));
                }
                (answer.stored, answer.sequence) = (items.len(), engine.snapshot().sequence);
                let Some(collection) = collection.filter(|_| !items.is_empty()) else {
                    return Ok(std::future::ready(Ok(answer)).boxed());
                };
                let writing = writes.read_owned().await;
                let outcome =
                    engine.backing.submit(Op::Put { collection: collection.id, items }).await;
                let outcome = outcome.instrument(tracing::debug_span!("commit"));
                Ok(spawn(async move {
                    let _held_until_durable = (place, writing);
                    Ok(Inserted { sequence: outcome.await?.sequence, ..answer })
                })
                .boxed())
            }
        });
        run_ahead(committing, UNREAD).and_then(|acknowledgement| acknowledgement)
    }

    /// Each picture's code, and the model's fingerprint.
    pub async fn encode(
        &self,
        collection: &str,
        images: Vec<Bytes>,
    ) -> Result<(Vec<Result<Encoded>>, String)> {
        check_count(images.len(), MAX_BATCH, "pictures")?;
        let collection = self.resolve(collection, 0).await?;
        let encoder = self.coder(&collection)?;
        let _turn = self.picture_turn()?;
        let lane = if images.len() == 1 { Lane::Query } else { Lane::Bulk };
        let encoded = stream::iter(images).map(|image| encoder.encode(image, lane, false));
        let results = encoded.buffered(encoder.window()).collect().await;
        Ok((results, collection.model.iter().map(|model| &*model.fingerprint).collect()))
    }

    async fn prepare(&self, request: InsertRequest) -> Result<Prepared> {
        let (limit, things) = if request.skip_copies {
            (MAX_BATCH, "items if it skips copies")
        } else {
            (MAX_ITEMS, "items")
        };
        check_count(request.items.len(), limit, things)?;
        // What is wrong with the node ends the stream, and what is wrong with the request fails its items.
        let collection = match self.resolve_to_write(&request.collection).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            resolved => resolved,
        };
        let collection = collection.and_then(|collection| {
            check_fingerprint(&collection, &request.fingerprint)?;
            if request.skip_copies && !collection.thumbnails {
                return Err(Error::precondition(format!(
                    "copies are told by their thumbnails, which the collection {0} does not keep; \
                     turn them on with `lookalike collection set {0} --thumbnails true`",
                    collection.name
                )));
            }
            Ok(collection)
        });
        let has_image =
            request.items.iter().any(|item| matches!(item.content, Some(Content::Image(_))));
        let encoder = match &collection {
            Ok(collection) if has_image => self.coder(collection),
            _ => Err(Error::internal("no encoder is needed")),
        };

        let (mut inserted, mut places) = (Inserted::default(), request.skip_copies.then(Vec::new));
        let mut items = Vec::with_capacity(request.items.len());
        let window = encoder.as_ref().map_or(1, |encoder| encoder.window());
        let mut checked = stream::iter(request.items)
            .map(|item| check(item, &collection, &encoder))
            .buffered(window);
        while let Some(outcome) = checked.next().await {
            let index = items.len() + inserted.errors.len();
            match outcome {
                Ok((item, flat)) => {
                    inserted.flat.extend(flat.then_some(index));
                    places.iter_mut().for_each(|places| places.push(index));
                    items.push(item);
                }
                // The item is not at fault, and may be sent again.
                Err((_, error)) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Err((id, error)) => inserted.errors.push(Failure { index, id, error }),
            }
        }
        Failure::fit(&mut inserted.errors);
        let collection = collection.as_ref().ok().filter(|_| !items.is_empty()).cloned();
        Ok(Prepared { collection, items, places, answer: inserted })
    }
}

/// The item with its code, and whether its picture is flat; or else its id and what is wrong.
async fn check(
    NewItem { id, content, attributes }: NewItem,
    collection: &Result<Arc<Collection>>,
    encoder: &Result<Coder>,
) -> Result<(Item, bool), (String, Error)> {
    let checked = async {
        let collection = collection.as_ref().map_err(Error::clone)?;
        Id::check(&id)?;
        let attributes = attributes?;
        match content.ok_or_else(|| Error::invalid("the item has neither an image nor a code"))? {
            Content::Code(packed) => {
                Ok((Code::new(packed, collection.width)?, attributes, Blobs::default(), false))
            }
            Content::Image(image) => {
                let encoder = encoder.as_ref().map_err(Error::clone)?;
                let encoded = encoder.encode(image, Lane::Bulk, collection.thumbnails).await?;
                Ok((encoded.code, attributes, encoded.blobs, encoded.flat))
            }
        }
    };
    match checked.await {
        Ok((code, attributes, blobs, flat)) => Ok((
            Item { id: Id::new(id).expect("the id was checked"), code, attributes, blobs },
            flat,
        )),
        Err(error) => Err((id, error)),
    }
}

/// Starts a task that stops when its handle is dropped.
fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> RemoteHandle<T> {
    let (task, handle) = work.in_current_span().remote_handle();
    tokio::spawn(task);
    handle
}

/// Drives a stream from a task of its own, up to its first error, so that it goes on while its
/// consumer is waiting for something else. It gives up on one that takes nothing for `patience`.
fn run_ahead<T: Send + 'static>(
    source: impl Stream<Item = Result<T>> + Send + 'static,
    patience: Duration,
) -> impl Stream<Item = Result<T>> {
    let (sender, receiver) = mpsc::channel(WINDOW_REQUESTS / 2);
    let task = spawn(async move {
        let mut source = std::pin::pin!(source);
        while let Some(next) = source.try_next().await? {
            let sent = sender.send_timeout(next, patience).await;
            sent.map_err(|_| Error::unavailable("the responses were not being read"))?;
        }
        Ok(())
    });
    let failure = task.into_stream().filter_map(|ended: Result<()>| async { ended.err().map(Err) });
    ReceiverStream::new(receiver).map(Ok).chain(failure)
}
