//! The few requests that are made of an object store, each with a time limit.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::runtime::Handle;
use xxhash_rust::xxh3::Xxh3;

use super::cause;
use crate::cluster::tasks::{blocking, for_each, spawned};
use crate::domain::{Context, Error, ErrorKind, Result};

/// How long a small request gets, with the client's own retries. A download of any size may go this
/// long without progress.
pub const PATIENCE: Duration = Duration::from_secs(8);

/// An upload gets a further second for each of these, since the client does not show its progress.
const SLOWEST_BYTES_PER_SECOND: usize = 256 << 10;

/// A large object is read in ranges of this size, a few at a time.
const RANGE_BYTES: u64 = 8 << 20;
const RANGES_AHEAD: usize = 3;

/// A large object is written in parts of at least this size. S3 takes up to 10,000.
const PART_BYTES: u64 = 16 << 20;
const MOST_PARTS: u64 = 10_000;

const DELETED_AT_ONCE: usize = 50;

/// The objects under one prefix.
#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    /// Empty, or ends with a slash.
    prefix: String,
    /// Where the store is, if it is a folder.
    folder: Option<PathBuf>,
    /// With no credentials in it.
    url: Arc<str>,
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    pub size: u64,
    pub modified: SystemTime,
}

/// An object's contents at one moment, by which a change to it can be made conditional.
#[derive(Clone)]
pub struct Revision {
    pub bytes: Bytes,
    version: UpdateVersion,
}

impl Objects {
    pub fn new(store: Arc<dyn ObjectStore>, folder: Option<PathBuf>, url: &str) -> Self {
        Self { store, prefix: String::new(), folder, url: url.into() }
    }

    pub fn within(&self, folder: &str) -> Self {
        Self { prefix: format!("{}{folder}/", self.prefix), ..self.clone() }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn is_folder(&self) -> bool {
        self.folder.is_some()
    }

    /// An object's name for messages.
    pub fn describe(&self, name: &str) -> String {
        format!("{}/{}", self.url.trim_end_matches('/'), self.path(name))
    }

    pub async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        Ok(self.revision(name).await?.map(|revision| revision.bytes))
    }

    pub async fn revision(&self, name: &str) -> Result<Option<Revision>> {
        self.read(name, GetOptions::default()).await
    }

    pub async fn size(&self, name: &str) -> Result<Option<u64>> {
        let head = async { found(self.store.head(&self.path(name)).await) };
        Ok(self.timed(0, head).await?.map(|object| object.size))
    }

    /// Says whether the name was free, though it may be an earlier try of this call that took it.
    /// After an error the object may be there or not.
    pub async fn create(&self, name: &str, bytes: Bytes) -> Result<bool> {
        self.put_if(name, bytes, PutMode::Create).await
    }

    /// Replaces an object only if it is still at a revision. The same cautions apply as to `create`.
    pub async fn replace(&self, name: &str, old: Revision, new: Bytes) -> Result<bool> {
        let Some(folder) = &self.folder else {
            return self.put_if(name, new, PutMode::Update(old.version)).await;
        };
        let file = folder.join(self.path(name).as_ref());
        let replaced = blocking(move || Ok(replace_file(&file, &old.bytes, &new)?)).await;
        replaced.map_err(|error| self.failure(error))
    }

    pub async fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.timed(bytes.len(), self.store.put(&self.path(name), bytes.into())).await.map(drop)
    }

    /// It is no error if some of them have gone already.
    pub async fn delete(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let paths: Vec<_> = names.into_iter().map(|name| self.path(&name)).collect();
        let groups: Vec<_> = paths.chunks(DELETED_AT_ONCE).map(<[_]>::to_vec).collect();
        for_each(groups, 4, |group| async move {
            // A request for the whole group ends with the first answer. The client itself repeats
            // those for one object.
            let begin = || async {
                let paths = stream::iter(group.clone()).map(Ok).boxed();
                let mut deleted = self.store.delete_stream(paths).map(found);
                deleted.try_next().await.map(|_| deleted)
            };
            let mut rest = self.timed(0, despite_hang_ups(begin)).await?;
            while self.timed(0, rest.try_next()).await?.is_some() {}
            Ok(())
        })
        .await
    }

    /// The objects whose names come after `after`, in order. A listing has every object that was
    /// there from its start to its end, and may have others.
    pub async fn list(&self, after: &str) -> Result<Vec<Listed>> {
        let mut listed = match self.folder {
            Some(_) => self.walk(after, |name| !is_unfinished(name)).await?,
            None => {
                let (all, offset) = (self.path(""), self.path(after));
                let mut listing = self.store.list_with_offset(Some(&all), &offset);
                let mut listed = Vec::new();
                while let Some(object) = self.timed(0, listing.try_next()).await? {
                    let name = object.location.as_ref().strip_prefix(&self.prefix);
                    // Some stores ignore the offset.
                    listed.extend(name.filter(|&name| name > after).map(|name| Listed {
                        name: name.into(),
                        size: object.size,
                        modified: object.last_modified.into(),
                    }));
                }
                listed
            }
        };
        listed.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(listed)
    }

    /// Removes what killed writers left in a folder while they were writing unwanted objects. Other
    /// stores keep such parts out of sight, until an expiry rule aborts them.
    pub async fn discard_unfinished(&self, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        for Listed { name, .. } in self.walk("", is_unfinished).await? {
            if name.rsplit_once('#').is_some_and(|(object, _)| is_unwanted(object)) {
                _ = tokio::fs::remove_file(folder.join(&self.prefix).join(name)).await;
            }
        }
        Ok(())
    }

    /// Copies `size` bytes to an object that appears whole or not at all, and returns their XXH3.
    pub async fn upload(&self, name: &str, size: u64, source: Box<dyn Read + Send>) -> Result<u64> {
        let part_bytes = PART_BYTES.max(size.div_ceil(MOST_PARTS));
        let mut parts = Parts { source, left: size, part_bytes, digest: Box::default() };
        if size <= part_bytes {
            let (parts, part) = parts.next().await?;
            self.put(name, part).await?;
            return Ok(parts.digest.digest());
        }
        let path = self.path(name);
        let mut upload =
            self.timed(0, despite_hang_ups(|| self.store.put_multipart(&path))).await?;
        let send = async {
            while parts.left > 0 {
                let part;
                (parts, part) = parts.next().await?;
                self.timed(part.len(), upload.put_part(part.into())).await?;
            }
            // A store may take a while to join the parts, and a folder to sync them.
            self.timed((size / 16) as usize, upload.complete()).await?;
            Ok(parts.digest.digest())
        };
        let sent = send.await;
        if sent.is_err() {
            _ = self.timed(0, upload.abort()).await;
        }
        sent
    }

    /// Hands an object to `read`, on a thread, as it arrives. A missing one is `NotFound`.
    pub async fn download<T: Send + 'static>(
        &self,
        name: &str,
        size: u64,
        read: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (objects, subject, name) = (self.clone(), self.describe(name), name.to_owned());
        let range = move |start| {
            let (objects, name) = (objects.clone(), name.clone());
            spawned(async move { objects.range(&name, start..size.min(start + RANGE_BYTES)).await })
        };
        let starts = stream::iter((0..size).step_by(RANGE_BYTES as usize));
        let ranges = starts.map(range).buffered(RANGES_AHEAD).boxed();
        blocking(move || {
            let mut download = Download { ranges, unread: Bytes::new(), failure: None };
            let outcome = read(&mut download).context(|| subject);
            download.failure.map_or(outcome, Err)
        })
        .await
    }

    pub fn failure(&self, cause: impl std::fmt::Display) -> Error {
        Error::unavailable(format!("the bucket {} failed: {cause}", self.url))
    }

    /// One stalled connection should not end a restore of thousands of ranges, so each has two tries.
    async fn range(&self, name: &str, range: std::ops::Range<u64>) -> Result<Bytes> {
        let options = GetOptions::default().with_range(Some(range));
        let read = match self.read(name, options.clone()).await {
            Err(_) => self.read(name, options).await?,
            Ok(read) => read,
        };
        let missing =
            || Error::new(ErrorKind::NotFound, format!("{} is missing", self.describe(name)));
        Ok(read.ok_or_else(missing)?.bytes)
    }

    async fn read(&self, name: &str, options: GetOptions) -> Result<Option<Revision>> {
        let get = async { found(self.store.get_opts(&self.path(name), options).await) };
        let Some(object) = self.timed(0, get).await? else { return Ok(None) };
        let version = UpdateVersion {
            e_tag: object.meta.e_tag.clone(),
            version: object.meta.version.clone(),
        };
        let size = (object.range.end - object.range.start) as usize;
        if self.is_folder() {
            return Ok(Some(Revision { bytes: self.timed(size, object.bytes()).await?, version }));
        }
        let (mut chunks, mut bytes) = (object.into_stream(), Vec::with_capacity(size));
        while let Some(chunk) = self.timed(0, chunks.try_next()).await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(Some(Revision { bytes: bytes.into(), version }))
    }

    async fn put_if(&self, name: &str, bytes: Bytes, mode: PutMode) -> Result<bool> {
        use object_store::Error::{AlreadyExists, Precondition};
        let path = self.path(name);
        let attempt = || self.store.put_opts(&path, bytes.clone().into(), mode.clone().into());
        let put = async {
            match despite_hang_ups(attempt).await {
                Err(AlreadyExists { .. } | Precondition { .. }) => Ok(false),
                put => put.map(|_| true),
            }
        };
        self.timed(bytes.len(), put).await
    }

    /// It has no time limit, as the time depends on the folder. Subfolders before `after` are not opened.
    async fn walk(&self, after: &str, is_wanted: fn(&str) -> bool) -> Result<Vec<Listed>> {
        let top = self.folder.as_ref().map(|folder| folder.join(&self.prefix)).unwrap_or_default();
        let after = after.to_owned();
        let walk = move || {
            let (mut folders, mut listed) = (vec![String::new()], Vec::new());
            while let Some(folder) = folders.pop() {
                for entry in unless_gone(fs::read_dir(top.join(&folder)))?.into_iter().flatten() {
                    let Some(entry) = unless_gone(entry)? else { continue };
                    let name = format!("{folder}{}", entry.file_name().to_string_lossy());
                    if unless_gone(entry.file_type())?.is_some_and(|kind| kind.is_dir()) {
                        let inside = name + "/";
                        if inside > after || after.starts_with(&inside) {
                            folders.push(inside);
                        }
                    } else if name > after
                        && is_wanted(&name)
                        && let Some(file) = unless_gone(entry.metadata())?
                    {
                        listed.push(Listed { name, size: file.len(), modified: file.modified()? });
                    }
                }
            }
            Ok(listed)
        };
        blocking(walk).await.map_err(|error| self.failure(error))
    }

    async fn timed<T>(
        &self,
        bytes: usize,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let limit = time_limit(bytes);
        match tokio::time::timeout(limit, request).await {
            Ok(answer) => answer.map_err(|error| self.failure(cause::explain(&error))),
            Err(_) => Err(self.failure(format!("no answer in {} seconds", limit.as_secs()))),
        }
    }

    fn path(&self, name: &str) -> Path {
        format!("{}{name}", self.prefix).into()
    }
}

/// Some stores close a connection unannounced, and the client repeats neither a conditional write nor
/// a POST, which is how many objects are deleted.
async fn despite_hang_ups<T, F: Future<Output = object_store::Result<T>>>(
    attempt: impl Fn() -> F,
) -> object_store::Result<T> {
    let mut tries = 0..8;
    loop {
        match attempt().await {
            Err(error @ object_store::Error::Generic { .. })
                if cause::is_broken_connection(&error) && tries.next().is_some() => {}
            answer => return answer,
        }
    }
}

fn time_limit(bytes: usize) -> Duration {
    PATIENCE + Duration::from_secs((bytes / SLOWEST_BYTES_PER_SECOND) as u64)
}

fn found<T>(answer: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match answer {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        answer => answer.map(Some),
    }
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// `object_store` writes a file as `NAME#NUMBER`, and then gives it its name.
fn is_unfinished(name: &str) -> bool {
    name.contains('#')
}

/// A file system has no conditional write, so those who replace a file take turns by a lock.
fn replace_file(path: &std::path::Path, old: &[u8], new: &[u8]) -> io::Result<bool> {
    let lock = File::create(path.with_file_name(".lock"))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(false),
        locked => locked?,
    }
    if fs::read(path)? != old {
        return Ok(false);
    }
    let staged = path.with_file_name(".replacement");
    let mut file = File::create(&staged)?;
    file.write_all(new)?;
    file.sync_all()?;
    fs::rename(staged, path)?;
    File::open(path.with_file_name("."))?.sync_all().map(|()| true)
}

struct Parts {
    source: Box<dyn Read + Send>,
    left: u64,
    part_bytes: u64,
    digest: Box<Xxh3>,
}

impl Parts {
    async fn next(mut self) -> Result<(Self, Bytes)> {
        blocking(move || {
            let mut part = vec![0; self.left.min(self.part_bytes) as usize];
            self.source.read_exact(&mut part).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => Error::corrupt("it is cut short"),
                _ => error.into(),
            })?;
            self.left -= part.len() as u64;
            self.digest.update(&part);
            Ok((self, part.into()))
        })
        .await
    }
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
