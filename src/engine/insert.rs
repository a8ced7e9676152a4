//! The insert pipeline. Later requests are checked and encoded while earlier ones are synced, and
//! they reach the store, and are acknowledged, in the order in which they came.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, RwLock, Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tracing::Instrument;

use super::copies::{Copies, Sifted};
use super::encoding::PictureEncoder;
use super::limits::{MAX_BATCH, MAX_ITEMS, MAX_THUMBNAILS, UNREAD, check_count};
use super::{Engine, Failure, check_fingerprint, check_thumbnails};
use crate::blocking::spawn_bulk;
use crate::domain::{Attributes, Blobs, Code, Error, ErrorKind, Id, Item, Result};
use crate::duplicates::Keep;
use crate::encoder::Lane;
use crate::store::{Collection, Op, Outcome, RequestId, Series, Write};

/// A stream reads no further while this many requests, or bytes, wait for their answers.
const WINDOW_REQUESTS: usize = 1024;
const WINDOW_BYTES: usize = 24 << 20;

/// The least that a picture counts for, so that a stream takes no more than it can soon encode.
const PICTURE_BYTES: usize = WINDOW_BYTES / 96;

/// The blobs that one request's pictures may leave, besides the length of their files. A small file
/// can have large blobs, and all are held until the request is stored.
const BLOB_BYTES: usize = 32 << 20;
const BLOB_BYTES_A_PICTURE: usize = 32 << 10;
/// Storing them takes as much again.
const MOST_BLOB_BYTES: usize = 96 << 20;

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
    pub request: Option<RequestId>,
    /// The request's share of the server's memory, given back once it is stored.
    pub room: Option<OwnedSemaphorePermit>,
}

#[derive(Debug, Default)]
pub struct Inserted {
    pub stored: usize,
    pub errors: Vec<Failure>,
    /// The places of pictures that are of one colour.
    pub flat: Vec<usize>,
    /// The items that were left out, each for a copy of it.
    pub copies: Vec<Copies>,
    /// The items that were stored, each in place of a worse copy.
    pub replaced: Vec<Copies>,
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
    request: Option<RequestId>,
    room: Option<OwnedSemaphorePermit>,
}

impl InsertRequest {
    /// What it takes of its stream's window: about the memory that it holds. Pictures count for
    /// less on a machine with many `threads`, which needs more of them in flight to stay busy.
    fn size(&self, threads: usize) -> usize {
        let of_item = |item: &NewItem| {
            let content = match &item.content {
                Some(Content::Image(image)) => {
                    image.len().max(PICTURE_BYTES) / (threads / 2).clamp(1, 8)
                }
                Some(Content::Code(code)) => code.len(),
                None => 0,
            };
            // The least that a map takes is one node of its tree.
            let attributes = item.attributes.as_ref().map_or(0, Attributes::size);
            192 + item.id.len() + content + if attributes == 0 { 0 } else { 640 + attributes * 8 }
        };
        self.items
            .iter()
            .map(of_item)
            .sum::<usize>()
            .clamp(WINDOW_BYTES / WINDOW_REQUESTS, WINDOW_BYTES)
    }
}

impl Engine {
    /// One answer for each request. The first error ends the stream, and dropping it stops the work.
    pub fn insert<S>(self: &Arc<Self>, requests: S) -> impl Stream<Item = Result<Inserted>> + use<S>
    where
        S: Stream<Item = Result<InsertRequest>> + Send + 'static,
    {
        let (engine, window) = (self.clone(), Arc::new(Semaphore::new(WINDOW_BYTES)));
        // A request takes its part of the window only after it has been passed on. It is then stored,
        // and gives back the server's memory, whether or not this client reads its answers.
        let reading = (requests.boxed(), engine, window.clone(), 0);
        let preparing =
            stream::try_unfold(reading, async |(mut requests, engine, window, owed)| {
                window.acquire_many(owed as u32).await.expect("it is never closed").forget();
                let Some(request) = requests.try_next().await? else { return Ok(None) };
                let (preparer, size) = (engine.clone(), request.size(engine.models.threads()));
                let task = spawn_bulk(async move { preparer.prepare(request).await });
                Ok(Some(((task, size), (requests, engine, window, size))))
            });
        // Each write holds this for reading until it is durable.
        let (engine, writes, series) = (self.clone(), Arc::new(RwLock::new(())), Series::default());
        let preparing = run_ahead(preparing, WINDOW_REQUESTS + 2, Duration::MAX);
        let committing = preparing.and_then(move |(task, size)| {
            let (engine, writes, series) = (engine.clone(), writes.clone(), series.clone());
            async move { Ok((engine.submit(task.await?, writes, series).await?, size)) }
        });
        let committing = run_ahead(committing, WINDOW_REQUESTS + 2, Duration::MAX);
        let answers = committing.and_then(async |(answer, size)| Ok((answer.await?, size)));
        run_ahead(answers, 16, UNREAD).map_ok(move |(answer, size)| {
            window.add_permits(size);
            answer
        })
    }

    /// Queues a request's write. The inner future ends once that is durable.
    async fn submit(
        &self,
        prepared: Prepared,
        writes: Arc<RwLock<()>>,
        series: Series,
    ) -> Result<impl Future<Output = Result<Inserted>> + use<>> {
        let Prepared { collection, mut items, places, mut answer, request, room } = prepared;
        let mut worse = Vec::new();
        if let Some((collection, places)) = collection.as_ref().zip(places) {
            drop(writes.write().await);
            let mut sifted = self.sift(collection, places.into_iter().zip(items).collect()).await?;
            worse = sifted.take_worse();
            let Sifted { kept, skipped, replacing, .. } = sifted;
            (answer.copies, answer.replaced) = (skipped, replacing);
            items = kept.into_iter().map(|(_, item)| item).collect();
            answer.flat.retain(|&flat| answer.copies.iter().all(|copy| copy.index != flat));
        }
        (answer.stored, answer.sequence) = (items.len(), self.snapshot().sequence);
        let Some(collection) = collection.filter(|_| !items.is_empty()) else {
            return Ok(std::future::ready(Ok(answer)).left_future());
        };
        let writing = writes.read_owned().await;
        let op = Op::Put { collection: collection.id, items };
        let write = Write { op, request, series: Some(series) };
        let outcome = self.router.backend().submit(write).await;
        let outcome = outcome.instrument(tracing::debug_span!("commit"));
        if !answer.replaced.is_empty() {
            // The worse files go only once the better are durable, and before any later request.
            let outcome = outcome.await?;
            let deletion = Op::DeleteUnchanged { collection: collection.id, items: worse };
            let answer = self.delete_replaced(deletion, outcome, answer).await;
            return Ok(std::future::ready(Ok(answer)).left_future());
        }
        let durable = spawn_bulk(async move {
            let _held_until_durable = (room, writing);
            Ok(Inserted { sequence: outcome.await?.sequence, ..answer })
        });
        Ok(durable.right_future())
    }

    /// The items are stored, so a failure here is not the request's: the worse files then stay.
    async fn delete_replaced(&self, deletion: Op, stored: Outcome, answer: Inserted) -> Inserted {
        if !stored.repeated {
            match self.router.backend().submit(deletion.into()).await.await {
                Ok(Outcome { sequence, .. }) => return Inserted { sequence, ..answer },
                Err(error) => tracing::warn!(%error, "worse copies could not be deleted"),
            }
        }
        Inserted { sequence: stored.sequence, replaced: Vec::new(), ..answer }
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
            if request.skip_copies {
                check_thumbnails(&collection)?;
            }
            Ok(collection)
        });
        let is_picture = |item: &&NewItem| matches!(item.content, Some(Content::Image(_)));
        let pictures = request.items.iter().filter(is_picture).count();
        if collection.as_ref().is_ok_and(|collection| collection.thumbnails) {
            check_count(pictures, MAX_THUMBNAILS, "pictures if thumbnails are kept")?;
        }
        let encoder = match &collection {
            Ok(collection) if pictures > 0 => self.encoder(collection),
            _ => Err(Error::internal("no encoder is needed")),
        };

        let allowance = |item: &NewItem| match &item.content {
            Some(Content::Image(file)) => BLOB_BYTES_A_PICTURE + file.len(),
            _ => 0,
        };
        let room = BLOB_BYTES + request.items.iter().map(allowance).sum::<usize>();
        let mut room = room.min(MOST_BLOB_BYTES);
        let (mut inserted, mut places) = (Inserted::default(), request.skip_copies.then(Vec::new));
        let mut items = Vec::with_capacity(request.items.len());
        let window = encoder.as_ref().map_or(1, |encoder| encoder.window());
        let mut checked = stream::iter(request.items)
            .map(|item| check(item, &collection, &encoder))
            .buffered(window);
        while let Some(outcome) = checked.next().await {
            let index = items.len() + inserted.errors.len();
            match outcome {
                Ok((item, _)) if item.blobs.size() > room => {
                    let full = "the request's thumbnails take too much memory; send fewer pictures in each";
                    inserted.errors.push(Failure::new(
                        index,
                        item.id.as_str(),
                        Error::invalid(full),
                    ));
                }
                Ok((item, flat)) => {
                    room -= item.blobs.size();
                    inserted.flat.extend(flat.then_some(index));
                    places.iter_mut().for_each(|places| places.push(index));
                    items.push(item);
                }
                // The item is not at fault, and may be sent again.
                Err((_, error)) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Err((id, error)) => inserted.errors.push(Failure::new(index, &id, error)),
            }
        }
        let collection = collection.as_ref().ok().filter(|_| !items.is_empty()).cloned();
        Ok(Prepared {
            collection,
            items,
            places,
            answer: inserted,
            request: request.request,
            room: request.room,
        })
    }
}

/// The item with its code, and whether its picture is flat; or else its id and what is wrong.
async fn check(
    NewItem { id, content, attributes }: NewItem,
    collection: &Result<Arc<Collection>>,
    encoder: &Result<PictureEncoder>,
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
                let keep = if collection.thumbnails { Keep::Pixels } else { Keep::Source };
                let encoded = encoder.encode(image, Lane::Bulk, keep).await?;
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

/// Drives a stream from a task of its own, up to its first error, so that it goes on while its
/// consumer is waiting for something else. It gives up on one that takes nothing for `patience`.
fn run_ahead<T: Send + 'static>(
    source: impl Stream<Item = Result<T>> + Send + 'static,
    capacity: usize,
    patience: Duration,
) -> impl Stream<Item = Result<T>> {
    let (sender, receiver) = mpsc::channel(capacity);
    let task = spawn_bulk(async move {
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
