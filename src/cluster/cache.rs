//! A node's data folder: a store that the bucket can always give again.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Bucket, blocking};
use crate::domain::{Error, ErrorKind, Result, Shard};
use crate::store::{Folder, Store, Tuning, make_private_folder};

/// Everything is in a subfolder named after the bucket's identity, and nothing else is ever removed.
pub(super) struct Cache {
    folder: PathBuf,
    shard: Shard,
    tuning: Tuning,
    _lock: Folder,
}

impl Cache {
    pub fn lock(data: &Path, bucket: &str, shard: Shard, tuning: Tuning) -> Result<Self> {
        if Store::exists(data) {
            return Err(Error::precondition(format!(
                "{} holds a single node's store, which a cluster would not serve; move its items \
                 with `lookalike backup` and `lookalike restore --store`, and give --data another folder",
                data.display()
            )));
        }
        let (_lock, folder) = (Folder::lock(data)?, data.join(format!("cache-{bucket}")));
        make_private_folder(&folder)?;
        Ok(Self { folder, shard, tuning, _lock })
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
    pub async fn refill(&self, bucket: &Bucket) -> Result<Arc<Store>> {
        for old in self.stores()? {
            fs::remove_dir_all(old)?;
        }
        // A new name, since a closed store keeps its lock for as long as a search is using it.
        let (folder, tuning) =
            (self.folder.join(format!("store-{}", hex::encode(super::random::<4>()))), self.tuning);
        let restored = bucket.restore(self.shard, &folder, self.scratch()).await;
        restored.inspect_err(|_| _ = fs::remove_dir_all(&folder))?;
        blocking(move || Store::open(&folder, tuning).map(Arc::new)).await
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
