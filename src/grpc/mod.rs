//! The gRPC services, as calls to the engine.

mod collections;
mod image_search;
mod node;

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tonic::service::Routes;
use tonic::{Response, Status};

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

/// The room in memory that each message of a call was given, oldest first. A server that limits
/// memory puts this in a request's extensions.
#[derive(Clone, Default)]
pub struct Holds(Arc<Mutex<VecDeque<Option<OwnedSemaphorePermit>>>>);

impl Holds {
    pub fn push(&self, room: Option<OwnedSemaphorePermit>) {
        self.0.lock().push_back(room);
    }

    fn pop(&self) -> Option<OwnedSemaphorePermit> {
        self.0.lock().pop_front().flatten()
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
        .add_service(CollectionsServer::new(self.clone()))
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
