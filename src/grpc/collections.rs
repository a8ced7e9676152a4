//! The `Collections` service.

use std::io::{self, BufWriter, Write};

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Reply, Services, refuse, respond};
use crate::domain::Error;
use crate::engine::limits::UNREAD;
use crate::metrics;
use crate::wire::v1::collections_server::Collections;
use crate::wire::v1::*;

const CHUNK_BYTES: usize = 1 << 20;

#[tonic::async_trait]
impl Collections for Services {
    type BackupStream = BoxStream<'static, Result<BackupResponse, Status>>;

    async fn create_collection(
        &self,
        request: Request<CreateCollectionRequest>,
    ) -> Reply<Collection> {
        let CreateCollectionRequest { name, codes } = request.into_inner();
        respond(
            "CreateCollection",
            self.engine()?.create_collection(&name, codes.map(Into::into)).await,
        )
    }

    async fn get_collection(&self, request: Request<GetCollectionRequest>) -> Reply<Collection> {
        respond("GetCollection", self.engine()?.describe(&request.get_ref().name))
    }

    async fn list_collections(
        &self,
        request: Request<ListCollectionsRequest>,
    ) -> Reply<ListCollectionsResponse> {
        let ListCollectionsRequest { page_size, page_token } = request.into_inner();
        respond(
            "ListCollections",
            self.engine()?.list_collections(page_size as usize, &page_token).await,
        )
    }

    async fn delete_collection(
        &self,
        request: Request<DeleteCollectionRequest>,
    ) -> Reply<DeleteCollectionResponse> {
        let sequence = self.engine()?.delete_collection(&request.get_ref().name).await;
        respond("DeleteCollection", sequence.map(|sequence| DeleteCollectionResponse { sequence }))
    }

    async fn set_alias(&self, request: Request<SetAliasRequest>) -> Reply<SetAliasResponse> {
        let SetAliasRequest { alias, collection, replace_collection } = request.into_inner();
        let sequence = self.engine()?.set_alias(&alias, &collection, replace_collection).await;
        respond("SetAlias", sequence.map(|sequence| SetAliasResponse { sequence }))
    }

    async fn delete_alias(
        &self,
        request: Request<DeleteAliasRequest>,
    ) -> Reply<DeleteAliasResponse> {
        let sequence = self.engine()?.delete_alias(&request.get_ref().alias).await;
        respond("DeleteAlias", sequence.map(|sequence| DeleteAliasResponse { sequence }))
    }

    async fn list_models(&self, _: Request<ListModelsRequest>) -> Reply<ListModelsResponse> {
        let models = self.engine()?.models().cards().map(Model::from).collect();
        Ok(Response::new(ListModelsResponse { models }))
    }

    async fn backup(&self, _: Request<BackupRequest>) -> Reply<Self::BackupStream> {
        let engine = self.engine()?.clone();
        let place =
            self.backups.clone().try_acquire_owned().map_err(|_| metrics::shed("backups"))?;
        let (sender, chunks) = mpsc::channel(4);
        let writing = tokio::task::spawn_blocking(move || {
            let _place = place;
            Ok(engine.backup(BufWriter::with_capacity(CHUNK_BYTES, Chunks(sender)))?.flush()?)
        });
        // The stream ends well only if the writing did.
        let failure = writing.into_stream().filter_map(async |written| {
            let written = written.unwrap_or_else(|_| Err(Error::internal("the backup failed")));
            written.err().map(|error| Err(refuse("Backup", error)))
        });
        Ok(Response::new(ReceiverStream::new(chunks).map(Ok).chain(failure).boxed()))
    }
}

/// Sends what is written to it as messages, and fails once the client has gone or stopped reading.
struct Chunks(mpsc::Sender<BackupResponse>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(CHUNK_BYTES);
        let message = BackupResponse { chunk: Bytes::copy_from_slice(&bytes[..length]) };
        let sent = Handle::current().block_on(self.0.send_timeout(message, UNREAD));
        sent.map_err(|_| io::Error::other("the client stopped reading"))?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
