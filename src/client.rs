//! A client of `lookalike.v1`, over the network or in the same process.

use std::error::Error as _;
use std::time::Duration;

use futures::{Stream, TryStreamExt, stream};
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::Endpoint;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::domain::{Error, Result};
use crate::wire::v1::collections_client::CollectionsClient;
use crate::wire::v1::image_search_client::ImageSearchClient;
use crate::wire::v1::*;

pub type Transport = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

/// Clones share one connection.
#[derive(Clone)]
pub struct Client(Transport);

impl Client {
    /// Connects to `http://host:port`, or to `host:port`.
    pub async fn connect(url: &str) -> Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let endpoint = Endpoint::from_shared(url.clone()).map_err(|_| {
            Error::invalid(format!("{url:?} is not a URL such as http://127.0.0.1:50051"))
        })?;
        let channel =
            endpoint.connect_timeout(Duration::from_secs(10)).connect().await.map_err(|error| {
                let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
                let cause = cause.map_or(error.to_string(), ToString::to_string);
                Error::unavailable(format!(
                    "cannot reach {url}: {cause}; is `lookalike serve` running there?"
                ))
            })?;
        Ok(Self(Transport::new(channel.map_err(|error| Status::from_error(error.into())))))
    }

    /// Calls services directly, with no socket in between.
    pub fn in_process(routes: Routes) -> Self {
        Self(Transport::new(ServiceExt::<http::Request<Body>>::map_err(
            routes,
            |never| match never {},
        )))
    }

    pub fn image_search(&self) -> ImageSearchClient<Transport> {
        ImageSearchClient::new(self.0.clone())
    }

    pub fn collections(&self) -> CollectionsClient<Transport> {
        CollectionsClient::new(self.0.clone())
    }

    pub async fn collection(&self, name: &str) -> Result<Collection> {
        let request = GetCollectionRequest { name: name.to_owned() };
        Ok(self.collections().get_collection(request).await?.into_inner())
    }

    /// Streams requests in and their acknowledgements out.
    pub async fn insert<S>(
        &self,
        requests: S,
    ) -> Result<impl Stream<Item = Result<InsertResponse>> + use<S>>
    where
        S: Stream<Item = InsertRequest> + Send + 'static,
    {
        Ok(self.image_search().insert(requests).await?.into_inner().map_err(Error::from))
    }

    /// Every page of a search, each fetched when it is asked for.
    pub fn search_pages(
        &self,
        request: SearchRequest,
    ) -> impl Stream<Item = Result<SearchResponse>> + use<> {
        self.pages(move |client, page_token| {
            let request = SearchRequest { page_token, ..request.clone() };
            async move {
                let page = client.image_search().search(request).await?.into_inner();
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
            let request = ListRequest { page_token, ..request.clone() };
            async move {
                let page = client.image_search().list(request).await?.into_inner();
                Ok((page.next_page_token, page.items))
            }
        })
    }

    pub async fn all_collections(&self) -> Result<Vec<Collection>> {
        let pages = self.pages(|client, page_token| async move {
            let request = ListCollectionsRequest { page_size: 0, page_token };
            let page = client.collections().list_collections(request).await?.into_inner();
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
