//! A client of `lookalike.v1`, over the network or in the same process.

mod connection;
mod insert;
mod retry;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub use connection::Credentials;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use retry::Backoff;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Response, Status};
use tower::ServiceExt;

pub use crate::cluster::Transport;
use crate::domain::{Error, Result};
use crate::wire::v1::collections_client::CollectionsClient;
use crate::wire::v1::image_search_client::ImageSearchClient;
use crate::wire::v1::*;

/// A method of a generated client, through [`Client::call`].
macro_rules! call {
    ($client:expr, $service:ident.$method:ident($request:expr)) => {
        $client
            .call(
                $request,
                |client, request| async move { client.$service().$method(request).await },
            )
            .await
    };
}

/// Clones share one connection. The methods that read see what those that write have written, on
/// whichever node of a cluster they land. A write that has no `request_id` is given one.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    /// The greatest sequence number that a write was given.
    written: Arc<AtomicU64>,
    retry_for: Duration,
}

impl Client {
    /// Connects to `http://host:port`, or to `host:port`.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(url, Credentials::default()).await
    }

    /// The same, or with TLS to `https://host:port`.
    pub async fn connect_with(url: &str, credentials: Credentials) -> Result<Self> {
        credentials.connect(url).await.map(Self::over)
    }

    /// Calls services directly, with no socket in between.
    pub fn in_process(routes: Routes) -> Self {
        Self::over(Transport::new(ServiceExt::<http::Request<Body>>::map_err(routes, |never| {
            match never {}
        })))
    }

    fn over(transport: Transport) -> Self {
        Self { transport, written: Arc::default(), retry_for: Duration::ZERO }
    }

    /// Keeps trying a server that is down or busy, for this long in each outage. A write that is
    /// sent again keeps its `request_id`, and so takes effect once. By default nothing is retried.
    pub fn retrying(self, retry_for: Duration) -> Self {
        Self { retry_for, ..self }
    }

    /// The generated client, whose callers pass [`Client::min_sequence`], and retry, themselves.
    pub fn image_search(&self) -> ImageSearchClient<Transport> {
        ImageSearchClient::new(self.transport.clone())
    }

    pub fn collections(&self) -> CollectionsClient<Transport> {
        CollectionsClient::new(self.transport.clone())
    }

    pub fn min_sequence(&self) -> u64 {
        self.written.load(Relaxed)
    }

    /// Sends a request until it is answered, or the server has been away for too long.
    async fn call<Q: Clone, A, F>(&self, request: Q, send: impl Fn(Self, Q) -> F) -> Result<A>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        let mut backoff = Backoff::new(self.retry_for);
        while backoff.may_retry() {
            match send(self.clone(), request.clone()).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => backoff.wait(status).await?,
            }
        }
        Ok(send(self.clone(), request).await?.into_inner())
    }

    fn wrote(&self, sequence: u64) {
        self.written.fetch_max(sequence, Relaxed);
    }

    pub async fn encode(&self, request: EncodeRequest) -> Result<EncodeResponse> {
        call!(self, image_search.encode(request))
    }

    pub async fn search(&self, mut request: SearchRequest) -> Result<SearchResponse> {
        request.min_sequence = request.min_sequence.max(self.min_sequence());
        call!(self, image_search.search(request))
    }

    /// The copies and edits of each picture, in order.
    pub async fn match_pictures(&self, mut request: MatchRequest) -> Result<Vec<MatchResult>> {
        request.min_sequence = request.min_sequence.max(self.min_sequence());
        Ok(call!(self, image_search.r#match(request))?.results)
    }

    pub async fn get(&self, mut request: GetRequest) -> Result<Vec<Item>> {
        request.min_sequence = request.min_sequence.max(self.min_sequence());
        Ok(call!(self, image_search.get(request))?.items)
    }

    /// Returns the number of items deleted.
    pub async fn delete(&self, request: DeleteRequest) -> Result<u64> {
        Ok(self.delete_with_details(request).await?.deleted)
    }

    /// Also says whether a shard that is down is missing from that number.
    pub async fn delete_with_details(&self, mut request: DeleteRequest) -> Result<DeleteResponse> {
        identify(&mut request.request_id);
        call!(self, image_search.delete(request)).inspect(|done| self.wrote(done.sequence))
    }

    pub async fn set_attributes(
        &self,
        mut request: SetAttributesRequest,
    ) -> Result<SetAttributesResponse> {
        identify(&mut request.request_id);
        call!(self, image_search.set_attributes(request)).inspect(|done| self.wrote(done.sequence))
    }

    pub async fn rename(&self, mut request: RenameRequest) -> Result<RenameResponse> {
        identify(&mut request.request_id);
        call!(self, image_search.rename(request)).inspect(|done| self.wrote(done.sequence))
    }

    pub async fn collection(&self, name: &str) -> Result<Collection> {
        let request = GetCollectionRequest { name: name.to_owned() };
        call!(self, collections.get_collection(request))
    }

    /// The collection's own name. Work that takes several calls uses it in place of an alias, which
    /// could move between them.
    pub async fn resolve(&self, name: &str) -> Result<String> {
        Ok(self.collection(name).await?.name)
    }

    pub async fn create_collection(
        &self,
        mut request: CreateCollectionRequest,
    ) -> Result<Collection> {
        identify(&mut request.request_id);
        call!(self, collections.create_collection(request))
    }

    pub async fn update_collection(
        &self,
        mut request: UpdateCollectionRequest,
    ) -> Result<Collection> {
        identify(&mut request.request_id);
        call!(self, collections.update_collection(request))
    }

    pub async fn delete_collection(&self, mut request: DeleteCollectionRequest) -> Result<()> {
        identify(&mut request.request_id);
        call!(self, collections.delete_collection(request)).map(|done| self.wrote(done.sequence))
    }

    pub async fn set_alias(&self, mut request: SetAliasRequest) -> Result<()> {
        identify(&mut request.request_id);
        call!(self, collections.set_alias(request)).map(|done| self.wrote(done.sequence))
    }

    pub async fn delete_alias(&self, mut request: DeleteAliasRequest) -> Result<()> {
        identify(&mut request.request_id);
        call!(self, collections.delete_alias(request)).map(|done| self.wrote(done.sequence))
    }

    /// Returns once deleted data has left the files.
    pub async fn compact(&self) -> Result<()> {
        call!(self, collections.compact(CompactRequest {})).map(drop)
    }

    pub async fn models(&self) -> Result<Vec<Model>> {
        Ok(call!(self, collections.list_models(ListModelsRequest {}))?.models)
    }

    /// Streams requests in and their acknowledgements out, one for each and in order. A retry sends
    /// only the requests that have not been acknowledged.
    pub async fn insert<S>(
        &self,
        requests: S,
    ) -> Result<impl Stream<Item = Result<InsertResponse>> + use<S>>
    where
        S: Stream<Item = InsertRequest> + Send + 'static,
    {
        let identified = requests.map(|mut request| {
            identify(&mut request.request_id);
            request
        });
        let client = self.clone();
        let responses = insert::Insertion::start(self.clone(), identified.boxed()).await?;
        Ok(responses.inspect_ok(move |stored| client.wrote(stored.sequence)))
    }

    /// Groups and progress as they come, with the parts of a large group joined again.
    pub async fn find_duplicates(
        &self,
        mut request: FindDuplicatesRequest,
    ) -> Result<impl Stream<Item = Result<FindDuplicatesResponse>> + use<>> {
        request.min_sequence = request.min_sequence.max(self.min_sequence());
        let responses = call!(self, image_search.find_duplicates(request))?;
        let mut unfinished = Vec::<DuplicateGroup>::new();
        Ok(responses.map_err(Error::from).map_ok(
            move |FindDuplicatesResponse { groups, progress }| {
                for group in groups {
                    match unfinished.last_mut().filter(|_| group.continued) {
                        Some(start) => {
                            start.ids.extend(group.ids.into_iter().skip(1));
                            start.scores.extend(group.scores.into_iter().skip(1));
                            start.sources.extend(group.sources.into_iter().skip(1));
                            start.distances.extend(group.distances.into_iter().skip(1));
                        }
                        None => unfinished.push(group),
                    }
                }
                let whole = unfinished.len().saturating_sub(usize::from(progress < 1.0));
                FindDuplicatesResponse { groups: unfinished.drain(..whole).collect(), progress }
            },
        ))
    }

    /// Every page of a search, each fetched when it is asked for.
    pub fn search_pages(
        &self,
        request: SearchRequest,
    ) -> impl Stream<Item = Result<SearchResponse>> + use<> {
        self.pages(move |client, page_token| {
            let request = SearchRequest { page_token, ..request.clone() };
            async move {
                let page = client.search(request).await?;
                Ok((page.next_page_token.clone(), page))
            }
        })
    }

    /// Every page of a listing.
    pub fn list_pages(
        &self,
        request: ListRequest,
    ) -> impl Stream<Item = Result<Vec<Item>>> + use<> {
        self.pages(move |client, page_token| {
            let min_sequence = request.min_sequence.max(client.min_sequence());
            let request = ListRequest { page_token, min_sequence, ..request.clone() };
            async move {
                let page = call!(client, image_search.list(request))?;
                Ok((page.next_page_token, page.items))
            }
        })
    }

    pub async fn all_collections(&self) -> Result<Vec<Collection>> {
        let pages = self.pages(|client, page_token| async move {
            let request = ListCollectionsRequest { page_size: 0, page_token };
            let page = call!(client, collections.list_collections(request))?;
            Ok((page.next_page_token, page.collections))
        });
        pages.try_concat().await
    }

    fn pages<T, F, P>(&self, fetch: F) -> impl Stream<Item = Result<T>> + use<T, F, P>
    where
        F: Fn(Self, String) -> P,
        P: Future<Output = Result<(String, T)>>,
    {
        let client = self.clone();
        stream::try_unfold(Some(String::new()), move |token| {
            let page = token.map(|token| fetch(client.clone(), token));
            async {
                let Some(page) = page else { return Ok(None) };
                let (next, page) = page.await?;
                Ok(Some((page, (!next.is_empty()).then_some(next))))
            }
        })
    }
}

/// Gives a write a random id, unless its caller has chosen one.
fn identify(request_id: &mut String) {
    if request_id.is_empty() {
        let mut random = [0; 16];
        getrandom::fill(&mut random).expect("the system gives random numbers");
        *request_id = hex::encode(random);
    }
}
