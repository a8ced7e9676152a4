//! A client of `lookalike.v1`, over the network or in the same process.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::{Stream, TryStreamExt, stream};
use http::HeaderValue;
use http::header::AUTHORIZATION;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tower::ServiceExt;

pub use crate::cluster::Transport;
use crate::domain::{Error, Result};
use crate::wire::v1::collections_client::CollectionsClient;
use crate::wire::v1::image_search_client::ImageSearchClient;
use crate::wire::v1::*;

/// What a client shows to a server, and whom it trusts. Certificates and their keys are PEM.
#[derive(Clone, Default)]
pub struct Credentials {
    pub key: Option<String>,
    /// Without one, the system's authorities are trusted.
    pub authority: Option<Vec<u8>>,
    /// A certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Credentials {
    /// A connection that opens when it is first used, to a server whose certificate has this name.
    pub fn dial(&self, url: &str, name: &str) -> Result<Transport> {
        self.signed(self.endpoint(url, Some(name))?.connect_lazy(), url.into())
    }

    fn endpoint(&self, url: &str, name: Option<&str>) -> Result<Endpoint> {
        let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| {
            Error::invalid(format!("{url:?} is not a URL such as http://127.0.0.1:50051"))
        })?;
        let endpoint = endpoint.connect_timeout(Duration::from_secs(10));
        let Some(tls) = self.tls(endpoint.uri().scheme_str() == Some("https"))? else {
            return Ok(endpoint);
        };
        let secured = endpoint.tls_config(name.into_iter().fold(tls, ClientTlsConfig::domain_name));
        secured
            .map_err(|error| Error::invalid(format!("cannot set up TLS: {}", root_cause(&error))))
    }

    fn signed(&self, channel: Channel, url: String) -> Result<Transport> {
        let bearer = self.key.as_ref().map(|key| HeaderValue::try_from(format!("Bearer {key}")));
        let mut bearer =
            bearer.transpose().map_err(|_| Error::invalid("a key is printable ASCII"))?;
        bearer.iter_mut().for_each(|value| value.set_sensitive(true));
        let signed = channel.map_request(move |mut request: http::Request<Body>| {
            request.headers_mut().extend(bearer.clone().map(|value| (AUTHORIZATION, value)));
            request
        });
        Ok(Transport::new(signed.map_err(move |error| {
            Status::unavailable(format!("the connection to {url} failed: {}", root_cause(&error)))
        })))
    }

    fn tls(&self, https: bool) -> Result<Option<ClientTlsConfig>> {
        if !https {
            let wanted = self.authority.is_some() || self.identity.is_some();
            return if wanted {
                Err(Error::invalid("certificates need a URL that starts with https://"))
            } else {
                Ok(None)
            };
        }
        let tls = match &self.authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Ok(Some(self.identity.iter().fold(tls, |tls, (certificate, key)| {
            tls.identity(Identity::from_pem(certificate, key))
        })))
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |&cause| cause.source()).last().unwrap_or(error).to_string()
}

/// Clones share one connection. The methods that read see what those that write have written, on
/// whichever node of a cluster they land.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    /// The greatest sequence number that a write was given.
    written: Arc<AtomicU64>,
}

impl Client {
    /// Connects to `http://host:port`, or to `host:port`.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(url, Credentials::default()).await
    }

    /// The same, or with TLS to `https://host:port`.
    pub async fn connect_with(url: &str, credentials: Credentials) -> Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let unreachable = |error: tonic::transport::Error| {
            Error::unavailable(format!(
                "cannot reach {url}: {}; is `lookalike serve` running there?",
                root_cause(&error)
            ))
        };
        let channel = credentials.endpoint(&url, None)?.connect().await.map_err(unreachable)?;
        Ok(Self::over(credentials.signed(channel, url)?))
    }

    /// Calls services directly, with no socket in between.
    pub fn in_process(routes: Routes) -> Self {
        Self::over(Transport::new(ServiceExt::<http::Request<Body>>::map_err(routes, |never| {
            match never {}
        })))
    }

    fn over(transport: Transport) -> Self {
        Self { transport, written: Arc::default() }
    }

    /// The generated client, whose callers pass [`Client::min_sequence`] themselves.
    pub fn image_search(&self) -> ImageSearchClient<Transport> {
        ImageSearchClient::new(self.transport.clone())
    }

    pub fn collections(&self) -> CollectionsClient<Transport> {
        CollectionsClient::new(self.transport.clone())
    }

    pub fn min_sequence(&self) -> u64 {
        self.written.load(Relaxed)
    }

    pub async fn search(&self, mut request: SearchRequest) -> Result<SearchResponse> {
        request.min_sequence = request.min_sequence.max(self.min_sequence());
        Ok(self.image_search().search(request).await?.into_inner())
    }

    pub async fn get(&self, mut request: GetRequest) -> Result<Vec<Item>> {
        request.min_sequence = request.min_sequence.max(self.min_sequence());
        Ok(self.image_search().get(request).await?.into_inner().items)
    }

    /// Returns the number of items deleted.
    pub async fn delete(&self, request: DeleteRequest) -> Result<u64> {
        let response = self.image_search().delete(request).await?.into_inner();
        self.written.fetch_max(response.sequence, Relaxed);
        Ok(response.deleted)
    }

    pub async fn set_attributes(
        &self,
        request: SetAttributesRequest,
    ) -> Result<SetAttributesResponse> {
        let response = self.image_search().set_attributes(request).await?.into_inner();
        self.written.fetch_max(response.sequence, Relaxed);
        Ok(response)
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
        let (responses, written) =
            (self.image_search().insert(requests).await?.into_inner(), self.written.clone());
        Ok(responses
            .map_err(Error::from)
            .inspect_ok(move |stored| _ = written.fetch_max(stored.sequence, Relaxed)))
    }

    /// Groups and progress as they come, with the parts of a large group joined again.
    pub async fn find_duplicates(
        &self,
        mut request: FindDuplicatesRequest,
    ) -> Result<impl Stream<Item = Result<FindDuplicatesResponse>> + use<>> {
        request.min_sequence = request.min_sequence.max(self.min_sequence());
        let responses = self.image_search().find_duplicates(request).await?.into_inner();
        let mut unfinished = Vec::<DuplicateGroup>::new();
        Ok(responses.map_err(Error::from).map_ok(
            move |FindDuplicatesResponse { groups, progress }| {
                for group in groups {
                    match unfinished.last_mut().filter(|_| group.continued) {
                        Some(start) => {
                            start.ids.extend(group.ids.into_iter().skip(1));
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
