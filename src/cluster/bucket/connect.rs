//! From a bucket's URL and the provider's usual variables to a client.

use std::str::FromStr;
use std::sync::Arc;

use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, ObjectStoreScheme, RetryConfig};
use url::Url;

use super::aws;
use super::objects::{Objects, PATIENCE};
use crate::domain::{Context, Error, Result};

pub fn connect(text: &str) -> Result<Objects> {
    let url = Url::parse(text).ok().filter(|url| !url.cannot_be_a_base());
    let url = url.filter(|url| url.password().is_none() && url.query().is_none());
    let url = url.ok_or_else(|| {
        Error::invalid(
            "the store is a URL such as s3://BUCKET/PREFIX or file:///PATH, with no password or query",
        )
    })?;
    let connected = if url.scheme() == "file" { folder(&url) } else { cloud(&url) };
    connected.context(|| format!("cannot use the store {url}"))
}

fn folder(url: &Url) -> Result<Objects> {
    let folder = url.to_file_path();
    let folder = folder.map_err(|()| Error::invalid("write file:///PATH, with three slashes"))?;
    crate::store::make_private_folder(&folder)?;
    let store = LocalFileSystem::new_with_prefix(&folder).map_err(unusable)?;
    let store = store.with_fsync(true).with_automatic_cleanup(true);
    Ok(Objects::new(Arc::new(store), Some(folder), url.as_str()))
}

/// The providers' builders have the same methods, but no trait.
macro_rules! configured {
    ($builder:expr, $url:expr, $prefix:literal) => {{
        let builder = $builder.with_url($url.as_str()).with_retry(retries());
        let builder =
            settings($prefix).fold(builder, |it, (key, value)| it.with_config(key, value));
        Box::new(builder.build().map_err(unusable)?)
    }};
}

fn cloud(url: &Url) -> Result<Objects> {
    #[allow(deprecated, reason = "the post-quantum provider would need a large C library built")]
    let _already = rustls::crypto::ring::default_provider().install_default();
    let (provider, prefix) = ObjectStoreScheme::parse(url).map_err(unusable)?;
    let store: Box<dyn ObjectStore> = match provider {
        ObjectStoreScheme::AmazonS3 => configured!(aws::builder(client())?, url, "AWS_"),
        #[cfg(feature = "gcp")]
        ObjectStoreScheme::GoogleCloudStorage => {
            let builder = object_store::gcp::GoogleCloudStorageBuilder::new();
            configured!(builder.with_client_options(client()), url, "GOOGLE_")
        }
        #[cfg(feature = "azure")]
        ObjectStoreScheme::MicrosoftAzure => {
            let builder = object_store::azure::MicrosoftAzureBuilder::new();
            configured!(builder.with_client_options(client()), url, "AZURE_")
        }
        _ => {
            return Err(Error::invalid(
                "this build has no such provider; gs:// and az:// need the Cargo features `gcp` and \
                 `azure`, which the images have",
            ));
        }
    };
    Ok(Objects::new(Arc::new(PrefixStore::new(store, prefix)), None, url.as_str()))
}

/// The client gives up within our own time limit, so that its error, which has the cause, is the one
/// that is reported.
fn retries() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: PATIENCE / 8, ..BackoffConfig::default() };
    RetryConfig { backoff, max_retries: 8, retry_timeout: PATIENCE / 3 }
}

/// `Objects` limits the time by the size. An endpoint that says `http://` is taken at its word.
fn client() -> ClientOptions {
    let is_plain = |(name, value): (String, String)| {
        (name.contains("_ENDPOINT") || name.ends_with("_BASE_URL")) && value.starts_with("http://")
    };
    let is_plain = ["AWS_", "GOOGLE_", "AZURE_"].into_iter().flat_map(variables).any(is_plain);
    ClientOptions::new().with_timeout_disabled().with_allow_http(is_plain)
}

/// Those of a provider's variables that `object_store` knows.
fn settings<Key: FromStr>(prefix: &'static str) -> impl Iterator<Item = (Key, String)> {
    variables(prefix).filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value)))
}

fn variables(prefix: &'static str) -> impl Iterator<Item = (String, String)> {
    let texts = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    texts.filter(move |(name, _)| name.starts_with(prefix))
}

fn unusable(error: impl ToString) -> Error {
    Error::invalid(error.to_string())
}
