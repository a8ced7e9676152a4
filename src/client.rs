//! A client of `lookalike.v1`, over the network or in the same process.

use std::time::Duration;

use futures::{Stream, TryStreamExt, stream};
use http::HeaderValue;
use http::header::AUTHORIZATION;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::domain::{Error, Result};
use crate::wire::v1::collections_client::CollectionsClient;
use crate::wire::v1::image_search_client::ImageSearchClient;
use crate::wire::v1::*;

pub type Transport = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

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

/// Clones share one connection.
#[derive(Clone)]
pub struct Client(Transport);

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
        let mut endpoint = Endpoint::from_shared(url.clone()).map_err(|_| {
            Error::invalid(format!("{url:?} is not a URL such as http://127.0.0.1:50051"))
        })?;
        if let Some(tls) = credentials.tls(endpoint.uri().scheme_str() == Some("https"))? {
            endpoint = endpoint.tls_config(tls).map_err(|error| {
                Error::invalid(format!("cannot set up TLS: {}", root_cause(&error)))
            })?;
        }
        let channel = endpoint
            .connect_timeout(Duration::from_secs(10))
            .connect()
            .await
            .map_err(unreachable)?;

        let bearer =
            credentials.key.map(|key| HeaderValue::try_from(format!("Bearer {key}"))).transpose();
        let mut bearer = bearer.map_err(|_| Error::invalid("a key is printable ASCII"))?;
        bearer.iter_mut().for_each(|value| value.set_sensitive(true));
        let signed = channel.map_request(move |mut request: http::Request<Body>| {
            request.headers_mut().extend(bearer.clone().map(|value| (AUTHORIZATION, value)));
            request
        });
        Ok(Self(Transport::new(signed.map_err(move |error| {
            Status::unavailable(format!("the connection to {url} failed: {}", root_cause(&error)))
        }))))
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

    /// Groups and progress as they come, with the parts of a large group joined again.
    pub async fn find_duplicates(
        &self,
        request: FindDuplicatesRequest,
    ) -> Result<impl Stream<Item = Result<FindDuplicatesResponse>> + use<>> {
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
