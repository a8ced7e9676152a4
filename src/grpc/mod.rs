//! The gRPC way in: the two services, health and reflection.

mod collections;
mod image_search;
mod server;

use std::sync::{Arc, OnceLock};

pub use server::Server;
use tonic::service::Routes;
use tonic::{Response, Status};

use crate::domain::{Error, ErrorKind, Result};
use crate::engine::Engine;
use crate::picture::Limits;
use crate::wire::v1::collections_server::CollectionsServer;
use crate::wire::v1::image_search_server::ImageSearchServer;

/// Both services. They listen before there is an engine, and say that they are starting.
#[derive(Clone, Default)]
struct Services(Arc<OnceLock<Arc<Engine>>>);

/// The services over an engine, for a client in the same process.
pub fn in_process(engine: Arc<Engine>, limits: &Limits) -> Routes {
    Services(Arc::new(engine.into())).routes(limits)
}

impl Services {
    fn routes(&self, limits: &Limits) -> Routes {
        // The largest picture with room to spare, and never too little for a full batch of codes.
        let largest_request = (limits.max_bytes as usize).saturating_add(1 << 20).max(32 << 20);
        Routes::new(ImageSearchServer::new(self.clone()).max_decoding_message_size(largest_request))
            .add_service(CollectionsServer::new(self.clone()))
    }

    fn engine(&self) -> Result<&Arc<Engine>> {
        let starting =
            || Error::unavailable("the server is starting: the model and the index are loading");
        self.0.get().ok_or_else(starting)
    }
}

fn respond<T, M: From<T>>(method: &str, result: Result<T>) -> Result<Response<M>, Status> {
    result.map(|answer| Response::new(answer.into())).map_err(|error| refuse(method, error))
}

/// Logs a failed call, once: loudly if the fault is the server's.
fn refuse(method: &str, error: Error) -> Status {
    match error.kind() {
        ErrorKind::Internal | ErrorKind::Corrupt | ErrorKind::Exhausted => {
            tracing::error!(method, error = error.message(), "a call failed");
        }
        _ => tracing::debug!(method, error = error.message(), "a call was refused"),
    }
    error.into()
}
