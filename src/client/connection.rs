//! Connections to a server, with their keys and certificates.

use std::time::Duration;

use http::HeaderValue;
use http::header::AUTHORIZATION;
use tonic::Status;
use tonic::body::Body;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tower::ServiceExt;

use super::Transport;
use crate::domain::{Error, Result};

/// During a call, a server that has been silent for this long is pinged, and has as long to answer.
/// That finds one which vanished without closing the connection.
const PING: Duration = Duration::from_secs(30);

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

    /// A connection that is open now, and opens again by itself if it breaks.
    pub(super) async fn connect(&self, url: &str) -> Result<Transport> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let endpoint = self.endpoint(&url, None)?;
        let endpoint = endpoint.http2_keep_alive_interval(PING).keep_alive_timeout(PING);
        let channel = endpoint.connect().await.map_err(|error| {
            Error::unavailable(format!(
                "cannot reach {url}: {}; is `lookalike serve` running there?",
                root_cause(&error)
            ))
        })?;
        self.signed(channel, url)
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
