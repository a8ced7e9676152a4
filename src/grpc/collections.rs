//! The `Collections` service.

use futures::TryStreamExt;
use tonic::{Request, Response};

use super::{Replies, Reply, Services, respond, stream};
use crate::wire::WriteRequest;
use crate::wire::v1::collections_server::Collections;
use crate::wire::v1::*;

#[tonic::async_trait]
impl Collections for Services {
    type BackupStream = Replies<BackupResponse>;

    async fn create_collection(
        &self,
        request: Request<CreateCollectionRequest>,
    ) -> Reply<Collection> {
        let id = request.get_ref().request_id()?;
        let CreateCollectionRequest { name, codes, thumbnails, .. } = request.into_inner();
        respond(
            "CreateCollection",
            self.engine()?.create_collection(&name, codes.map(Into::into), thumbnails, id).await,
        )
    }

    async fn get_collection(&self, request: Request<GetCollectionRequest>) -> Reply<Collection> {
        respond("GetCollection", self.engine()?.describe(&request.get_ref().name).await)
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

    async fn update_collection(
        &self,
        request: Request<UpdateCollectionRequest>,
    ) -> Reply<Collection> {
        let id = request.get_ref().request_id()?;
        let UpdateCollectionRequest { name, thumbnails, .. } = request.into_inner();
        respond("UpdateCollection", self.engine()?.update_collection(&name, thumbnails, id).await)
    }

    async fn delete_collection(
        &self,
        request: Request<DeleteCollectionRequest>,
    ) -> Reply<DeleteCollectionResponse> {
        let id = request.get_ref().request_id()?;
        let sequence = self.engine()?.delete_collection(&request.get_ref().name, id).await;
        respond("DeleteCollection", sequence.map(|sequence| DeleteCollectionResponse { sequence }))
    }

    async fn set_alias(&self, request: Request<SetAliasRequest>) -> Reply<SetAliasResponse> {
        let id = request.get_ref().request_id()?;
        let SetAliasRequest { alias, collection, replace_collection, .. } = request.into_inner();
        let sequence = self.engine()?.set_alias(&alias, &collection, replace_collection, id).await;
        respond("SetAlias", sequence.map(|sequence| SetAliasResponse { sequence }))
    }

    async fn delete_alias(
        &self,
        request: Request<DeleteAliasRequest>,
    ) -> Reply<DeleteAliasResponse> {
        let id = request.get_ref().request_id()?;
        let sequence = self.engine()?.delete_alias(&request.get_ref().alias, id).await;
        respond("DeleteAlias", sequence.map(|sequence| DeleteAliasResponse { sequence }))
    }

    async fn list_models(&self, _: Request<ListModelsRequest>) -> Reply<ListModelsResponse> {
        let models = self.engine()?.loaded_models().into_iter().map(Model::from).collect();
        Ok(Response::new(ListModelsResponse { models }))
    }

    async fn backup(&self, _: Request<BackupRequest>) -> Reply<Self::BackupStream> {
        let chunks = self.engine()?.backup();
        stream(
            "Backup",
            chunks.map(|chunks| chunks.map_ok(|chunk| BackupResponse { chunk: chunk.into() })),
        )
    }

    async fn compact(&self, _: Request<CompactRequest>) -> Reply<CompactResponse> {
        respond("Compact", self.engine()?.compact().await.map(|()| CompactResponse {}))
    }
}
