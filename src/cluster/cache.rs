//! A node's data folder: a store that the bucket can always give again.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::bucket::{Bucket, History};
use super::random_name;
use super::tasks::blocking;
use crate::domain::{Error, ErrorKind, Result, Shard};
use crate::store::{Folder, Store, Tuning, make_private_folder};

const PREFIX: &str = "cache-";

/// The file, in a cache, that says where its bucket was.
const URL: &str = "bucket.url";

/// Everything is in a subfolder named after the bucket's identity, and nothing else is ever removed.
pub(super) struct Cache {
    folder: PathBuf,
    shard: Shard,
    tuning: Tuning,
    _lock: Folder,
}

impl Cache {
    /// Locks the data folder, and claims the bucket unless it has been swapped for another.
    pub async fn attach(
        data: &Path,
        bucket: &Bucket,
        shard: Shard,
        tuning: Tuning,
    ) -> Result<(Self, History)> {
        if Store::exists(data) {
            return Err(Error::precondition(format!(
                "{} holds a single node's store, which a cluster would not serve; move its items \
                 with `lookalike backup` and `lookalike restore --store`, and give --data another folder",
                data.display()
            )));
        }
        let _lock = Folder::lock(data)?;
        check_same_bucket(data, bucket.url(), bucket.identity().await?.as_deref())?;
        let history = bucket.claim().await?;
        let folder = data.join(format!("{PREFIX}{}", history.identity));
        make_private_folder(&folder)?;
        if fs::read_to_string(folder.join(URL)).ok().as_deref() != Some(bucket.url()) {
            fs::write(folder.join(URL), bucket.url())?;
        }
        Ok((Self { folder, shard, tuning, _lock }, history))
    }

    /// For files that do not outlive the process.
    pub fn scratch(&self) -> &Path {
        &self.folder
    }

    /// The store that an earlier run left, if it is whole and of this shard.
    pub async fn reopen(&self) -> Result<Option<Arc<Store>>> {
        let (last, tuning) = (self.stores()?.pop(), self.tuning);
        self.remove_all_but(last.as_deref())?;
        let Some(last) = last else { return Ok(None) };
        match blocking(move || Store::open(&last, tuning)).await {
            Ok(store) => Ok((store.snapshot().shard == self.shard).then(|| Arc::new(store))),
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                tracing::warn!(%error, "the cache is damaged, and will be filled again");
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// A new store from the checkpoints, in place of any other, which must be closed.
    pub async fn refill(&self, history: &History) -> Result<Arc<Store>> {
        for old in self.stores()? {
            fs::remove_dir_all(old)?;
        }
        let mut tries = 0..3;
        loop {
            // A new name, since a closed store keeps its lock for as long as a search is using it.
            let folder = self.folder.join(format!("store-{}", random_name::<4>()));
            let (restored, tuning) =
                (history.restore(self.shard, &folder, self.scratch()).await, self.tuning);
            match restored.inspect_err(|_| _ = fs::remove_dir_all(&folder)) {
                Ok(()) => {
                    return blocking(move || Store::open(&folder, tuning).map(Arc::new)).await;
                }
                // A compaction removes checkpoints without waiting for their readers.
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    tries.next().ok_or_else(|| Error::corrupt(error.message()))?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn stores(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(&self.folder)?.flatten();
        let named =
            entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"store-"));
        Ok(named.map(|entry| entry.path()).filter(|folder| Store::exists(folder)).collect())
    }

    fn remove_all_but(&self, kept: Option<&Path>) -> Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if Some(&*path) != kept && path.is_dir() {
                fs::remove_dir_all(path)?;
            }
        }
        Ok(())
    }
}

/// A disk that is not mounted looks like a new bucket. Writes to it would be lost once it is mounted.
fn check_same_bucket(data: &Path, url: &str, identity: Option<&str>) -> Result<()> {
    for entry in fs::read_dir(data)? {
        let (name, cache) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        let Some(cached) = name.to_str().and_then(|name| name.strip_prefix(PREFIX)) else {
            continue;
        };
        let was_here =
            fs::read_to_string(cache.join(URL)).map_or(identity.is_none(), |was| was == url);
        if was_here && identity != Some(cached) {
            return Err(Error::precondition(format!(
                "the bucket {url} no longer holds the data that this node followed: it was emptied, \
                 replaced or unmounted; put it back, or start afresh by deleting {}",
                cache.display()
            )));
        }
    }
    Ok(())
}
