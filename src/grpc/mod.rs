//! The gRPC services, as calls to the engine.

mod collections;
mod image_search;
mod node;

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use crate::cluster::messages::node_service_server::NodeServiceServer;
use crate::domain::{Error, Result};
use crate::engine::Engine;
use crate::picture::Limits;
use crate::wire::v1::collections_server::CollectionsServer;
use crate::wire::v1::image_search_server::ImageSearchServer;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// All the services. They can listen before there is an engine, and then say that they are starting.
#[derive(Clone)]
pub struct Services {
    engine: Arc<OnceLock<Arc<Engine>>>,
    draining: watch::Sender<bool>,
}

/// A whole message that has not been parsed, and its share of the server's memory.
pub struct Received {
    pub bytes: Bytes,
    /// About the memory that it will take.
    pub cost: usize,
    pub room: Option<OwnedSemaphorePermit>,
}

/// The messages of a client's stream. A server that limits memory reads them itself, and puts this
/// in the request's extensions. tonic's own reader would keep a buffer as large as the stream's
/// largest message for as long as the stream is open.
#[derive(Clone)]
pub struct Inbox(Arc<Mutex<Option<Messages>>>);

type Messages = BoxStream<'static, Result<Received, Status>>;

impl Inbox {
    pub fn new(messages: BoxStream<'static, Result<Received, Status>>) -> Self {
        Self(Arc::new(Mutex::new(Some(messages))))
    }

    /// A request's messages, each with its memory if the server counts that.
    fn open<M: Message + Default + 'static>(
        request: Request<Streaming<M>>,
    ) -> BoxStream<'static, Result<(M, Option<OwnedSemaphorePermit>), Status>> {
        let Some(messages) = request.extensions().get::<Self>().and_then(|it| it.0.lock().take())
        else {
            return request.into_inner().map_ok(|message| (message, None)).boxed();
        };
        let parse = |received: Result<Received, Status>| {
            let Received { bytes, room, .. } = received?;
            let malformed = |error| Status::invalid_argument(format!("{error}"));
            Ok((M::decode(bytes).map_err(malformed)?, room))
        };
        messages.map(parse).boxed()
    }
}

/// The largest picture with room to spare, and never too little for a full message of codes.
pub fn largest_request(limits: &Limits) -> usize {
    (limits.max_bytes as usize).saturating_add(1 << 20).max(32 << 20)
}

impl Default for Services {
    fn default() -> Self {
        Self { engine: Arc::default(), draining: watch::Sender::new(false) }
    }
}

impl Services {
    pub fn routes(&self, limits: &Limits) -> Routes {
        Routes::new(
            ImageSearchServer::new(self.clone()).max_decoding_message_size(largest_request(limits)),
        )
        .add_service(
            CollectionsServer::new(self.clone()).max_decoding_message_size(largest_request(limits)),
        )
        .add_service(
            NodeServiceServer::new(self.clone()).max_decoding_message_size(largest_request(limits)),
        )
    }

    pub fn start(&self, engine: Arc<Engine>) {
        _ = self.engine.set(engine);
    }

    pub fn engine(&self) -> Result<&Arc<Engine>> {
        let starting =
            || Error::unavailable("the server is starting: the model and the index are loading");
        self.engine.get().ok_or_else(starting)
    }

    /// Has streams of inserts read no further, acknowledge what they have, and end.
    pub fn drain(&self) {
        self.draining.send_replace(true);
    }

    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        let draining = self.draining.clone();
        async move { _ = draining.subscribe().wait_for(|&draining| draining).await }
    }
}

fn respond<T, M: From<T>>(method: &str, result: Result<T>) -> Reply<M> {
    result.map(|answer| Response::new(answer.into())).map_err(|error| refuse(method, error))
}

fn stream<T: 'static, M: From<T> + 'static>(
    method: &'static str,
    results: Result<impl Stream<Item = Result<T>> + Send + 'static>,
) -> Reply<Replies<M>> {
    let refused = move |error| refuse(method, error);
    Ok(Response::new(results.map_err(refused)?.map_ok(M::from).map_err(refused).boxed()))
}

fn refuse(method: &str, error: Error) -> Status {
    error.log(method);
    error.into()
}
