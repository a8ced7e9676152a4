//! Checking the blob files, which opening a store does not read.

use rayon::prelude::*;

use super::blobs::BlobFile;
use super::collection::Collection;
use super::snapshot::Snapshot;
use crate::domain::{Error, Result, excerpt};

/// Fails unless every blob file is as it was written.
pub(super) fn blob_files(snapshot: &Snapshot) -> Result<()> {
    let files: Vec<_> = snapshot.collections().flat_map(|c| c.blobs.files.iter()).collect();
    files.into_par_iter().try_for_each(|file| file.whole().map(drop))
}

/// Fails unless, besides, every item that had blobs still has them. The error names some that do not.
pub(super) fn blobs(snapshot: &Snapshot) -> Result<()> {
    snapshot.collections().try_for_each(|collection| items(collection))?;
    blob_files(snapshot)
}

fn items(collection: &Collection) -> Result<()> {
    let (blobs, mut lost) = (&collection.blobs, roaring::RoaringTreemap::new());
    for key in collection.live_keys() {
        if blobs.read(key)?.is_none() {
            lost.insert(key);
        }
    }
    let Some(first) = lost.min() else { return Ok(()) };
    let ids = collection.parts.iter().flat_map(|part| {
        let ranks = part.blob_keys().filter(|&(_, key)| lost.contains(key));
        ranks.map(|(rank, _)| excerpt(part.segment.id(rank).as_str()))
    });
    Err(Error::corrupt(format!(
        "{}: damaged: in the collection {}, {} of the thumbnails cannot be read ({}{}); the codes \
         and attributes are whole, so insert those pictures again, or restore a backup",
        blobs.file_of(first).map_or_else(|| "a blob file".into(), |file| BlobFile::path(file)),
        collection.name,
        lost.len(),
        ids.take(5).collect::<Vec<_>>().join(", "),
        if lost.len() > 5 { " and others" } else { "" },
    )))
}
