//! The store's immutable files: writing new ones, saving the manifest, and removing the outlived.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use parking_lot::Mutex;

use super::blobs::{BlobFile, Keyed, pack};
use super::collection::Collection;
use super::disk::Disk;
use super::format::FileName;
use super::manifest::{ItemFiles, Manifest, PartEntry, encode_requests, requests_file};
use super::part::Part;
use super::policy::Tuning;
use super::segment::{Draft, SegmentFile};
use super::snapshot::Snapshot;
use super::spool::Scratch;
use crate::domain::{Context, Result};
use crate::metrics::Stage;

/// Makes files, for any thread. Until a manifest lists a file, it means nothing.
pub(super) struct Files {
    pub disk: Arc<dyn Disk>,
    pub tuning: Tuning,
    next_number: AtomicU64,
    /// Every blob file on the disk, by its number.
    blob_files: Mutex<HashMap<u64, Arc<BlobFile>>>,
}

impl Files {
    /// Files that are made from now on have this number or a greater one.
    pub fn next_number(&self) -> u64 {
        self.next_number.load(Relaxed)
    }

    pub fn scratch(&self) -> Scratch {
        let (folder, window_bytes) = (Some(self.disk.scratch()), self.tuning.window_bytes);
        Scratch { folder, window_bytes, cancelled: None }
    }

    /// `None` for a draft with no rows.
    pub fn write_segment(&self, draft: &Draft<'_>, scratch: &Scratch) -> Result<Option<Part>> {
        if draft.rows() == 0 {
            return Ok(None);
        }
        let number = self.next_number.fetch_add(1, Relaxed);
        let name = FileName::Segment(number).to_string();
        let write = || self.disk.write(&name, |out| draft.write(&mut Cancellable(out, scratch)));
        let segment = SegmentFile { number, checksum: Stage::Seal.time(write)? };
        let part = PartEntry { segment, dead: 0, examined: false }.load(&*self.disk)?;
        Ok(Some(Part { examined: part.segment.cells().is_some(), ..part }))
    }

    pub fn write_blobs(
        &self,
        blobs: impl Iterator<Item = Result<Keyed>>,
    ) -> Result<Vec<Arc<BlobFile>>> {
        let mut files = Vec::new();
        let next_number = || self.next_number.fetch_add(1, Relaxed);
        pack(blobs, self.tuning.window_bytes, next_number, |entry, bytes| {
            self.disk.write(&entry.name().to_string(), |out| out.write_all(bytes))?;
            let file = BlobFile::new(entry, &self.disk);
            self.blob_files.lock().insert(entry.number, file.clone());
            files.push(file);
            Ok(())
        })?;
        Ok(files)
    }

    /// Checks a segment that is about to be copied. If it is damaged, its collection stops serving.
    pub fn verify(&self, collection: &Collection, part: &Part) -> Result<()> {
        let Some(file) = part.segment.file else { return Ok(()) };
        let path = self.disk.path(&FileName::Segment(file.number).to_string());
        let checked = part.segment.verify().context(|| path.display());
        checked.inspect_err(|error| _ = collection.damage.set(error.clone()))
    }

    fn remove(&self, name: &FileName) -> Result<()> {
        if let FileName::Blobs(number) = name {
            let mut files = self.blob_files.lock();
            files
                .get(number)
                .filter(|file| Arc::strong_count(file) > 1)
                .map(|file| file.pin())
                .transpose()?;
            files.remove(number);
        }
        let name = name.to_string();
        self.disk
            .remove(&name)
            .context(|| format!("cannot remove {}", self.disk.path(&name).display()))
    }
}

struct Cancellable<'a>(&'a mut dyn Write, &'a Scratch);

impl Write for Cancellable<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.check().map_err(io::Error::other)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// The one owner of the manifest.
pub(super) struct Directory {
    pub files: Arc<Files>,
    /// As it was last written.
    pub manifest: Manifest,
    pub manifest_bytes: u64,
    /// The log that the next manifest names.
    pub log: u64,
    /// Since when the files have held deleted data.
    pub deleted_since: Option<SystemTime>,
    /// Files from this number on may be those of a compaction that is under way.
    pub busy_from: Option<u64>,
}

impl Directory {
    /// `sealed` is what the manifest lists.
    pub fn new(
        disk: Arc<dyn Disk>,
        tuning: Tuning,
        manifest: Manifest,
        sealed: &Snapshot,
    ) -> Result<Self> {
        // A listed blob file may be missing, and its number must still not be used again.
        let known = FileName::all(&*disk)?.into_iter().chain(manifest.files());
        let next_number =
            known.filter_map(|file| file.number()).max().map_or(1, |last| last + 1).into();
        let blob_files = sealed.collections().flat_map(|collection| collection.blobs.files.iter());
        let blob_files =
            Mutex::new(blob_files.map(|file| (file.entry.number, file.clone())).collect());
        Ok(Self {
            files: Arc::new(Files { disk, tuning, next_number, blob_files }),
            manifest_bytes: manifest.encode().len() as u64,
            log: manifest.log,
            deleted_since: manifest.deleted_since.map(|at| UNIX_EPOCH + Duration::from_secs(at)),
            busy_from: None,
            manifest,
        })
    }

    /// Writes the dead rows, the request ids and the manifest, and only then removes what they replace.
    pub fn save(&mut self, sealed: &Snapshot) -> Result<()> {
        assert!(sealed.collections().all(|collection| collection.is_sealed()));
        let disk = &*self.files.disk;
        let present = FileName::all(disk)?;
        let write = |name: FileName, contents: &dyn Fn() -> Vec<u8>| match present.contains(&name) {
            true => Ok(()),
            false => disk.write(&name.to_string(), |out| out.write_all(&contents())),
        };
        for part in sealed.collections().flat_map(|collection| &collection.parts) {
            let entry = PartEntry::of(part).expect("it is sealed");
            entry
                .dead_file()
                .map(|name| write(name, &|| entry.encode_dead(&part.dead)))
                .transpose()?;
        }
        for run in sealed.requests.files() {
            write(requests_file(&run), &|| encode_requests(&run))?;
        }

        let has_deleted_data = sealed.collections().any(|collection| collection.has_deleted_data());
        self.deleted_since =
            has_deleted_data.then(|| self.deleted_since.unwrap_or_else(SystemTime::now));
        let mut manifest = Manifest::new(sealed, self.log, ItemFiles::of);
        let seconds =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        manifest.deleted_since = self.deleted_since.map(seconds);
        self.replace_manifest(manifest)?;
        self.sweep(&HashSet::new())
    }

    /// Frees the files of the collections that `latest` no longer has, without sealing anything. The
    /// log drops them anyway, and no item has a say in whether a write is accepted, so replaying it
    /// onto empty ones comes to the same. `sealing` has files that must stay.
    pub fn forget_dropped(&mut self, latest: &Snapshot, sealing: &Snapshot) -> Result<()> {
        let mut manifest = self.manifest.clone();
        for entry in &mut manifest.collections {
            if latest.collection_by_id(entry.id).is_err() {
                entry.items = ItemFiles::default();
            }
        }
        if manifest.files().len() < self.manifest.files().len() {
            self.replace_manifest(manifest)?;
            self.sweep(&Manifest::new(sealing, self.log, ItemFiles::of).files())?;
        }
        Ok(())
    }

    /// Removes the files that the manifest has outlived, but for some. The manifest must be durable.
    pub fn sweep(&self, spared: &HashSet<FileName>) -> Result<()> {
        let listed = self.manifest.files();
        let is_busy =
            |file: &FileName| file.number().zip(self.busy_from).is_some_and(|(n, from)| n >= from);
        let mut outlived: Vec<_> = FileName::all(&*self.files.disk)?.into_iter().collect();
        outlived.retain(|file| match file {
            FileName::Log(number) => *number < self.manifest.log,
            FileName::Manifest | FileName::Model { .. } => false,
            _ => !listed.contains(file) && !spared.contains(file) && !is_busy(file),
        });
        outlived.sort();
        outlived.iter().try_for_each(|file| self.files.remove(file))
    }

    /// Removes the files from a number on that a failed attempt wrote, so that trying again and again
    /// does not fill the disk. Whatever stays goes with the next manifest.
    pub fn discard(&self, first: u64, sealing: &Snapshot) {
        let mut used = Manifest::new(sealing, self.log, ItemFiles::of).files();
        used.extend(self.manifest.files());
        let end = self.busy_from.unwrap_or(u64::MAX);
        for file in FileName::all(&*self.files.disk).unwrap_or_default().into_iter().sorted() {
            if file.number().is_some_and(|number| (first..end).contains(&number))
                && !used.contains(&file)
            {
                _ = self.files.remove(&file);
            }
        }
    }

    pub fn sync(&self) -> Result<()> {
        let disk = &self.files.disk;
        disk.sync_names().context(|| format!("cannot sync {}", disk.path("").display()))
    }

    fn replace_manifest(&mut self, manifest: Manifest) -> Result<()> {
        let bytes = manifest.encode();
        // The names of the files that it lists must be durable before it is.
        self.sync()?;
        self.files.disk.put(&FileName::Manifest.to_string(), |out| out.write_all(&bytes))?;
        (self.manifest, self.manifest_bytes) = (manifest, bytes.len() as u64);
        Ok(())
    }
}
