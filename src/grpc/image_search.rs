//! The `ImageSearch` service.

use futures::stream::try_unfold;
use futures::{FutureExt, TryStreamExt};
use tonic::{Request, Streaming};

use super::{Inbox, Replies, Reply, Services, respond, stream};
use crate::domain::Error;
use crate::engine;
use crate::wire::WriteRequest;
use crate::wire::v1::image_search_server::ImageSearch;
use crate::wire::v1::*;

const STOPPING: &str = "the server is stopping; send the requests that got no response again";

#[tonic::async_trait]
impl ImageSearch for Services {
    type InsertStream = Replies<InsertResponse>;
    type FindDuplicatesStream = Replies<FindDuplicatesResponse>;

    async fn encode(&self, request: Request<EncodeRequest>) -> Reply<EncodeResponse> {
        let EncodeRequest { collection, images } = request.into_inner();
        respond("Encode", self.engine()?.encode(&collection, images).await)
    }

    async fn insert(
        &self,
        requests: Request<Streaming<InsertRequest>>,
    ) -> Reply<Self::InsertStream> {
        let reading = (Inbox::open(requests), self.draining().boxed());
        let requests = try_unfold(reading, |(mut messages, mut draining)| async {
            let next = tokio::select! {
                biased;
                () = &mut draining => return Err(Error::unavailable(STOPPING)),
                next = messages.try_next() => next?,
            };
            let Some((message, room)) = next else { return Ok(None) };
            let request = engine::InsertRequest { room, ..message.try_into()? };
            Ok(Some((request, (messages, draining))))
        });
        stream("Insert", Ok(self.engine()?.insert(requests)))
    }

    async fn search(&self, request: Request<SearchRequest>) -> Reply<SearchResponse> {
        respond("Search", self.engine()?.search(request.into_inner().into()).await)
    }

    async fn batch_search(
        &self,
        request: Request<BatchSearchRequest>,
    ) -> Reply<BatchSearchResponse> {
        let requests = request.into_inner().requests.into_iter().map(Into::into).collect();
        respond("BatchSearch", self.engine()?.batch_search(requests).await)
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<GetResponse> {
        respond("Get", self.engine()?.get(request.into_inner().into()).await)
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<ListResponse> {
        respond("List", self.engine()?.list(request.into_inner().into()).await)
    }

    async fn set_attributes(
        &self,
        request: Request<SetAttributesRequest>,
    ) -> Reply<SetAttributesResponse> {
        let id = request.get_ref().request_id()?;
        let SetAttributesRequest { collection, items, .. } = request.into_inner();
        let items = items.into_iter().map(Into::into).collect();
        respond("SetAttributes", self.engine()?.set_attributes(&collection, items, id).await)
    }

    async fn rename(&self, request: Request<RenameRequest>) -> Reply<RenameResponse> {
        let id = request.get_ref().request_id()?;
        let RenameRequest { collection, items, .. } = request.into_inner();
        let pairs = items.into_iter().map(|item| (item.id, item.new_id)).collect();
        respond("Rename", self.engine()?.rename(&collection, pairs, id).await)
    }

    async fn r#match(&self, request: Request<MatchRequest>) -> Reply<MatchResponse> {
        respond("Match", self.engine()?.find_matches(request.into_inner().into()).await)
    }

    async fn find_duplicates(
        &self,
        request: Request<FindDuplicatesRequest>,
    ) -> Reply<Self::FindDuplicatesStream> {
        stream("FindDuplicates", self.engine()?.find_duplicates(request.into_inner().into()).await)
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Reply<DeleteResponse> {
        let id = request.get_ref().request_id()?;
        let DeleteRequest { collection, ids, filter, .. } = request.into_inner();
        respond("Delete", self.engine()?.delete(&collection, ids, filter, id).await)
    }
}
