//! A backup is a tar archive of a store's files, as they would be at one sequence number.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;

use super::disk::{Disk, Folder};
use super::format::{FileName, Magic};
use super::keeper;
use super::manifest::{Manifest, PartEntry};
use super::recovery::{Recovered, files};
use super::segment::SegmentFile;
use super::snapshot::Snapshot;
use super::{Collection, CollectionId, Store};
use crate::domain::{Context, Error, Result, Shard};

/// An archive being written. The manifest comes last, so one that is cut short never restores.
pub struct Backup<W: Write> {
    archive: tar::Builder<W>,
    parts: HashMap<CollectionId, Vec<PartEntry>>,
    segments: u64,
    models: Vec<String>,
}

impl<W: Write> Backup<W> {
    pub fn new(out: W) -> Self {
        Self {
            archive: tar::Builder::new(out),
            parts: HashMap::new(),
            segments: 0,
            models: Vec::new(),
        }
    }

    pub fn has_model(&self, fingerprint: &str) -> bool {
        self.models.iter().any(|added| added == fingerprint)
    }

    pub fn add_model(&mut self, fingerprint: &str, onnx: &[u8]) -> Result<()> {
        self.models.push(fingerprint.into());
        self.add(&super::model_name(fingerprint, onnx)?, onnx)
    }

    /// Adds the items of a store's snapshot whose ids hash into a range. Deleted and replaced items
    /// are not in the archive at all.
    pub fn add_items(
        &mut self,
        store: &Store,
        snapshot: &Snapshot,
        hashes: Range<u64>,
    ) -> Result<()> {
        for collection in snapshot.collections().filter(|_| !hashes.is_empty()) {
            for part in &collection.parts {
                keeper::verify(&*store.writer.disk, collection, part)?;
                let part = if hashes == snapshot.shard.hashes() {
                    part.clone()
                } else {
                    part.within(&hashes)
                };
                if part.count() == 0 {
                    continue;
                }
                let purged = (!part.dead.is_empty())
                    .then(|| collection.draft(std::slice::from_ref(&part)).to_bytes());
                let bytes = purged.as_deref().unwrap_or(part.segment.bytes());
                self.segments += 1;
                self.add(&FileName::Segment(self.segments), bytes)?;
                let checksum = bytemuck::pod_read_unaligned(&bytes[bytes.len() - 4..]);
                let segment = SegmentFile { number: self.segments, checksum };
                let entry =
                    PartEntry { segment, dead: 0, examined: part.examined && purged.is_none() };
                self.parts.entry(collection.id).or_default().push(entry);
            }
        }
        Ok(())
    }

    /// Ends the archive of a shard. All the items must be as they were at the snapshot's sequence number.
    pub fn finish(mut self, snapshot: &Snapshot, shard: Shard) -> Result<W> {
        let parts =
            |collection: &Collection| Ok(self.parts.remove(&collection.id).unwrap_or_default());
        let mut manifest = Manifest::new(snapshot, 1, parts)?;
        manifest.shard = shard;

        let mut bytes = Vec::new();
        manifest.write(&mut bytes)?;
        self.add(&FileName::Log(1), &Magic::LOG.header())?;
        self.add(&FileName::Manifest, &bytes)?;
        let mut out = self.archive.into_inner()?;
        out.flush()?;
        Ok(out)
    }

    fn add(&mut self, name: &FileName, bytes: &[u8]) -> Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o600);
        Ok(self.archive.append_data(&mut header, name.to_string(), bytes)?)
    }
}

/// Unpacks a backup into a folder that holds no store, checks it, and returns what it holds.
/// Until the check has passed, the files wait in a subfolder.
pub fn restore(archive: impl Read, folder: &Path) -> Result<Snapshot> {
    let target = Folder::lock(folder)?;
    if !files(&target)?.is_empty() {
        return Err(Error::precondition(format!(
            "{} already holds a store; restore into another folder with --data, or move this one away",
            folder.display()
        )));
    }
    let waiting = tempfile::Builder::new().prefix("restoring-").tempdir_in(folder)?;
    let staged: &dyn Disk = &Folder::lock(waiting.path())?;
    unpack(archive, staged)?;
    let snapshot = Recovered::read(staged).context(|| "in the backup")?.latest;

    let mut names = files(staged)?;
    names.sort_by_key(|name| *name == FileName::Manifest);
    for name in names.iter().map(FileName::to_string) {
        std::fs::rename(staged.path(&name), target.path(&name))?;
    }
    target.sync_names()?;
    Ok(snapshot)
}

fn unpack(archive: impl Read, disk: &(dyn Disk + 'static)) -> Result<()> {
    let refusal =
        |why: &str| Error::corrupt(format!("this is not a whole Lookalike backup: {why}"));
    let unreadable = |_| refusal("it is cut short, or is not a tar archive");
    let mut archive = tar::Archive::new(archive);
    for entry in archive.entries().map_err(unreadable)? {
        let mut entry = entry.map_err(unreadable)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if FileName::parse(&name).is_none() || name.contains('/') {
            return Err(refusal(&format!("it holds {name:?}")));
        }
        disk.put(&name, |out| io::copy(&mut entry, out))?;
    }
    if files(disk)?.contains(&FileName::Manifest) {
        Ok(())
    } else {
        Err(refusal("it has no manifest"))
    }
}
