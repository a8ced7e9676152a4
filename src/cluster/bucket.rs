//! The object store, and the few things that are asked of it.

use std::io::{self, BufWriter, Read, Write};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::Handle;
use url::Url;

use crate::domain::{Context, Error, Result};
use crate::feed::{CHUNK_BYTES, feed};

/// How long a request gets, with the client's own retries.
const PATIENCE: Duration = Duration::from_secs(8);

/// A large object is read in ranges of this size, a few at a time.
const RANGE: u64 = 8 << 20;

const IDENTITY: &str = "lookalike.id";

#[derive(Clone)]
pub struct Bucket {
    objects: Arc<dyn ObjectStore>,
    /// With no credentials in it.
    shown: String,
}

impl Bucket {
    /// Credentials and endpoints come from the provider's usual variables, such as `AWS_ENDPOINT_URL`.
    pub fn open(text: &str) -> Result<Self> {
        let url = Url::parse(text).ok().filter(|url| !url.cannot_be_a_base());
        let url = url.filter(|url| url.password().is_none() && url.query().is_none());
        let url = url.ok_or_else(|| {
            Error::invalid("the store is a URL such as s3://BUCKET/PREFIX or file:///PATH, with no password or query")
        })?;
        let unusable = |error| Error::invalid(format!("cannot use the store {url}: {error}"));
        let objects: Arc<dyn ObjectStore> = if url.scheme() == "file" {
            let folder = url
                .to_file_path()
                .map_err(|()| Error::invalid("write file:///PATH, with three slashes"))?;
            crate::store::make_private_folder(&folder).context(|| folder.display())?;
            Arc::new(LocalFileSystem::new_with_prefix(folder).map_err(unusable)?.with_fsync(true))
        } else {
            #[allow(
                deprecated,
                reason = "the post-quantum provider would need a large C library built"
            )]
            let _already = rustls::crypto::ring::default_provider().install_default();
            let (objects, prefix) =
                object_store::parse_url_opts(&url, settings()).map_err(unusable)?;
            Arc::new(PrefixStore::new(objects, prefix))
        };
        Ok(Self { objects, shown: url.to_string() })
    }

    /// The name that tells this bucket's contents from any other's, if it has any.
    pub async fn identity(&self) -> Result<Option<String>> {
        let name = self.get(IDENTITY).await?;
        Ok(name.map(|name| format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&name))))
    }

    /// The same, having named the bucket if it is new.
    pub async fn claim(&self) -> Result<String> {
        self.check_atomic_create().await?;
        self.create(IDENTITY, hex::encode(super::random::<16>()).into()).await?;
        self.identity().await?.ok_or_else(|| self.failure("what was just written cannot be read"))
    }

    /// The log is safe only if, of several who create one name, exactly one succeeds.
    async fn check_atomic_create(&self) -> Result<()> {
        let race = async |_| {
            let name = format!("probes/{}", hex::encode(super::random::<16>()));
            let racers = (0..4).map(|racer| self.create(&name, Bytes::from(vec![racer])));
            let mut won = try_join_all(racers).await?;
            won.push(self.create(&name, Bytes::from_static(&[4])).await?);
            let kept = self.get(&name).await?;
            self.delete(&name).await?;
            // A winner whose answer was lost is told, when it tries again, that it lost.
            let mut winners = (0..).zip(won).filter(|&(_, won)| won);
            Ok::<_, Error>(winners.all(|(racer, _)| racer < 4 && kept.as_deref() == Some(&[racer])))
        };
        if try_join_all((0..4).map(race)).await?.contains(&false) {
            return Err(Error::precondition(format!(
                "the store {} let two writers create one object, so it could lose acknowledged \
                 writes; use one that honours If-None-Match atomically",
                self.shown
            )));
        }
        Ok(())
    }

    pub(super) async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let get = async {
            match self.objects.get(&name.into()).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                found => found?.bytes().await.map(Some),
            }
        };
        self.patiently(get).await
    }

    /// Says whether the name was free, though it may be an earlier try of this call that took it.
    /// After an error the object may be there or not.
    pub(super) async fn create(&self, name: &str, bytes: Bytes) -> Result<bool> {
        let create = async {
            let mut tries = 0..8;
            loop {
                match self
                    .objects
                    .put_opts(&name.into(), bytes.clone().into(), PutMode::Create.into())
                    .await
                {
                    Err(object_store::Error::AlreadyExists { .. }) => return Ok(false),
                    // Some stores close a connection unannounced, and the client will not repeat a create.
                    Err(object_store::Error::Generic { .. }) if tries.next().is_some() => {}
                    created => return created.map(|_| true),
                }
            }
        };
        self.patiently(create).await
    }

    pub(super) async fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.patiently(self.objects.put(&name.into(), bytes.into())).await.map(drop)
    }

    pub(super) async fn delete(&self, name: &str) -> Result<()> {
        let delete = async {
            match self.objects.delete(&name.into()).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                deleted => deleted,
            }
        };
        self.patiently(delete).await
    }

    /// The objects of a folder whose names come after `after`, in order, with their names in it.
    pub(super) async fn list(
        &self,
        folder: &str,
        after: &str,
    ) -> Result<Vec<(String, ObjectMeta)>> {
        let after = Path::from(format!("{folder}/{after}"));
        let (mut listing, mut found) =
            (self.objects.list_with_offset(Some(&folder.into()), &after), Vec::new());
        while let Some(object) = self.patiently(listing.try_next()).await? {
            found.push((object.location.filename().unwrap_or_default().to_owned(), object));
        }
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(found)
    }

    /// Streams what `fill` writes, on a thread, to an object that appears whole or not at all.
    pub(super) async fn upload(
        &self,
        name: &str,
        fill: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let mut chunks = pin!(feed(Duration::MAX, |feed| {
            let mut out = BufWriter::with_capacity(CHUNK_BYTES, feed);
            fill(&mut out)?;
            Ok(out.flush()?)
        }));
        // An upload has at most 10,000 parts, so this allows 320 GiB.
        let upload = object_store::buffered::BufWriter::with_capacity(
            self.objects.clone(),
            name.into(),
            32 << 20,
        );
        let mut upload = upload.with_max_concurrency(2);
        let sent = async {
            while let Some(chunk) = chunks.try_next().await? {
                upload.put(chunk.into()).await.map_err(|error| self.failure(error))?;
            }
            Ok(())
        };
        if let Err(error) = sent.await {
            _ = upload.abort().await;
            return Err(error);
        }
        tokio::io::AsyncWriteExt::shutdown(&mut upload).await.map_err(|error| self.failure(error))
    }

    /// Hands an object to `read`, on a thread, as it arrives.
    pub(super) async fn download<T: Send + 'static>(
        &self,
        object: &ObjectMeta,
        read: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (bucket, name, size) = (self.clone(), object.location.clone(), object.size);
        let subject = format!("{} in {}", name, self.shown);
        let range = move |start| {
            let (bucket, name) = (bucket.clone(), name.clone());
            super::spawned(async move {
                let bytes = bucket.objects.get_range(&name, start..size.min(start + RANGE)).await;
                bytes.map_err(|error| bucket.failure(error))
            })
        };
        let ranges = stream::iter((0..size).step_by(RANGE as usize)).map(range).buffered(6).boxed();
        super::blocking(move || {
            let mut download = Download { ranges, unread: Bytes::new(), failure: None };
            let outcome = read(&mut download).context(|| subject);
            download.failure.map_or(outcome, Err)
        })
        .await
    }

    async fn patiently<T>(
        &self,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let answer = tokio::time::timeout(PATIENCE, request).await;
        let answer = answer
            .map_err(|_| self.failure(format!("no answer in {} seconds", PATIENCE.as_secs())))?;
        answer.map_err(|error| self.failure(error))
    }

    fn failure(&self, cause: impl std::fmt::Display) -> Error {
        Error::unavailable(format!("the bucket {} failed: {cause}", self.shown))
    }
}

/// The providers' variables. An endpoint that says `http://` is taken at its word.
fn settings() -> Vec<(String, String)> {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        name.into_string().ok().zip(value.into_string().ok())
    };
    let ours = |(name, _): &(String, String)| {
        ["AWS_", "GOOGLE_", "AZURE_"].iter().any(|start| name.starts_with(start))
    };
    let mut settings: Vec<_> = std::env::vars_os().filter_map(text).filter(ours).collect();
    if settings
        .iter()
        .any(|(name, value)| name.contains("_ENDPOINT") && value.starts_with("http://"))
    {
        settings.insert(0, ("allow_http".into(), "true".into()));
    }
    settings
}

struct Download {
    ranges: BoxStream<'static, Result<Bytes>>,
    unread: Bytes,
    /// Kept, so that an outage is not reported as a damaged object.
    failure: Option<Error>,
}

impl Read for Download {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let next = Handle::current().block_on(self.ranges.try_next());
            let next =
                next.map_err(|error| io::Error::other(self.failure.insert(error).clone()))?;
            self.unread = next.unwrap_or_default();
        }
        (&mut self.unread).reader().read(into)
    }
}
