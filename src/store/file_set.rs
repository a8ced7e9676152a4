//! The store at one moment as a set of immutable files, for copying only those that are new.

use std::io::{Cursor, Read};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::blobs::BlobFile;
use super::collection::Collection;
use super::directory::Files;
use super::format::{FileName, Magic};
use super::manifest::{Manifest, PartEntry, encode_requests, requests_file};
use super::part::Part;
use super::snapshot::Snapshot;
use crate::domain::Result;

/// The files stay readable for as long as this lives, whatever compaction does meanwhile.
pub struct FileSet {
    pub snapshot: Snapshot,
    /// Whether bytes of deleted or replaced items are in the files.
    pub has_deleted_data: bool,
    /// The manifest is last. No model is among them.
    pub files: Vec<StoredFile>,
}

#[derive(Clone)]
pub struct StoredFile {
    pub name: String,
    pub size: u64,
    /// The XXH3 of the contents.
    pub digest: u64,
    contents: Contents,
}

#[derive(Clone)]
enum Contents {
    Bytes(Arc<[u8]>),
    Segment(Arc<Files>, Arc<Collection>, Part),
    Blobs(Arc<Collection>, Arc<BlobFile>),
}

impl FileSet {
    /// `manifest` is that of the sealed snapshot.
    pub(super) fn new(source: &Arc<Files>, snapshot: Snapshot, manifest: &Manifest) -> Self {
        let file = |name: FileName, size, digest, contents| StoredFile {
            name: name.to_string(),
            size,
            digest,
            contents,
        };
        let small = |name, bytes: Vec<u8>| {
            file(name, bytes.len() as u64, xxh3_64(&bytes), Contents::Bytes(bytes.into()))
        };
        let mut files = Vec::new();
        for collection in snapshot.collections() {
            for part in &collection.parts {
                let entry = PartEntry::of(part).expect("it is sealed");
                let (name, size) =
                    (FileName::Segment(entry.segment.number), part.segment.bytes().len());
                let contents = Contents::Segment(source.clone(), collection.clone(), part.clone());
                files.push(file(name, size as u64, part.segment.digest(), contents));
                files.extend(
                    entry.dead_file().map(|name| small(name, entry.encode_dead(&part.dead))),
                );
            }
            for blobs in collection.blobs.files.iter() {
                let (entry, contents) =
                    (blobs.entry, Contents::Blobs(collection.clone(), blobs.clone()));
                files.push(file(entry.name(), entry.bytes, entry.digest, contents));
            }
        }
        files.extend(
            snapshot
                .requests
                .files()
                .iter()
                .map(|run| small(requests_file(run), encode_requests(run))),
        );
        files.push(small(FileName::Log(manifest.log), Magic::LOG.header().into()));
        files.push(small(FileName::Manifest, manifest.encode()));
        Self { has_deleted_data: manifest.deleted_since.is_some(), snapshot, files }
    }
}

impl StoredFile {
    /// Checks the contents first. If they are damaged, their collection stops serving.
    pub fn reader(&self) -> Result<Box<dyn Read + Send>> {
        struct Mapped(Part);
        impl AsRef<[u8]> for Mapped {
            fn as_ref(&self) -> &[u8] {
                self.0.segment.bytes()
            }
        }
        Ok(match &self.contents {
            Contents::Bytes(bytes) => Box::new(Cursor::new(bytes.clone())),
            Contents::Segment(files, collection, part) => {
                files.verify(collection, part)?;
                Box::new(Cursor::new(Mapped(part.clone())))
            }
            Contents::Blobs(collection, file) => {
                Box::new(Cursor::new(file.whole().inspect_err(|error| {
                    if error.kind() == crate::domain::ErrorKind::Corrupt {
                        _ = collection.damage.set(error.clone());
                    }
                })?))
            }
        })
    }
}
