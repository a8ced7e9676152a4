//! TLS and mutual TLS, with the files read again whenever they change.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::domain::{Context, Error, Result};

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// PEM files.
#[derive(Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// If set, a client must show a certificate that one of these authorities signed.
    pub client_authorities: Option<PathBuf>,
}

#[derive(Clone)]
pub(super) struct Tls(Arc<ArcSwap<ServerConfig>>);

impl Tls {
    pub fn start(files: TlsFiles) -> Result<Self> {
        let contents = files.contents();
        let current = Arc::new(ArcSwap::from_pointee(files.load()?));
        let watched = Arc::downgrade(&current);
        std::thread::Builder::new()
            .name("tls".into())
            .spawn(move || files.watch(contents, &watched))?;
        Ok(Self(current))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.load_full().into()
    }
}

impl TlsFiles {
    /// Contents are compared, not times, since Kubernetes changes a secret by moving a link.
    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        let paths = [&self.certificate, &self.key].into_iter().chain(&self.client_authorities);
        paths.map(|path| std::fs::read(path).ok()).collect()
    }

    fn watch(&self, mut known: Vec<Option<Vec<u8>>>, current: &Weak<ArcSwap<ServerConfig>>) {
        while let Some(current) = current.upgrade() {
            if std::mem::replace(&mut known, self.contents()) != known {
                match self.load() {
                    Ok(config) => {
                        current.store(Arc::new(config));
                        tracing::info!("reloaded the certificates");
                    }
                    // Perhaps only one file of a pair has been replaced so far.
                    Err(error) => tracing::warn!(%error, "kept the old certificates"),
                }
            }
            std::thread::sleep(CHECK_EVERY);
        }
    }

    fn load(&self) -> Result<ServerConfig> {
        #[allow(
            deprecated,
            reason = "the post-quantum provider would need a large C library built"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone());
        let builder = builder.with_safe_default_protocol_versions().map_err(unusable)?;
        let builder = match &self.client_authorities {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(path)?);
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
                builder.with_client_cert_verifier(
                    verifier.map_err(unusable).context(|| path.display())?,
                )
            }
        };
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .map_err(unusable)
            .context(|| self.key.display())?;
        let config =
            builder.with_single_cert(certificates(&self.certificate)?, key).map_err(unusable);
        let mut config = config
            .context(|| format!("{} with {}", self.certificate.display(), self.key.display()))?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }
}

fn certificates(path: &PathBuf) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(unusable)
        .context(|| path.display())
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!(
        "not usable for TLS ({cause}); give a certificate and its key as PEM files"
    ))
}
