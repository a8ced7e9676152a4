//! The `Collections` service.

use std::io::{self, BufWriter, Write};

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Services, refuse, respond};
use crate::wire::v1::collections_server::Collections;
use crate::wire::v1::*;

type Reply<T> = Result<Response<T>, Status>;

const CHUNK_BYTES: usize = 1 << 20;

#[tonic::async_trait]
impl Collections for Services {
    type BackupStream = ReceiverStream<Result<BackupResponse, Status>>;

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
        let (sender, chunks) = mpsc::channel(4);
        tokio::task::spawn_blocking(move || {
            let out = BufWriter::with_capacity(CHUNK_BYTES, Chunks(sender.clone()));
            let written = engine.backup(out).and_then(|mut out| Ok(out.flush()?));
            if let (Err(error), false) = (written, sender.is_closed()) {
                _ = sender.blocking_send(Err(refuse("Backup", error)));
            }
        });
        Ok(Response::new(ReceiverStream::new(chunks)))
    }
}

/// Sends what is written to it as messages, and fails once the client has gone.
struct Chunks(mpsc::Sender<Result<BackupResponse, Status>>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(CHUNK_BYTES);
        let message = BackupResponse { chunk: Bytes::copy_from_slice(&bytes[..length]) };
        self.0.blocking_send(Ok(message)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
