//! A backup is a tar archive of a store's files, made from one snapshot.

use std::io::{self, Read, Write};
use std::path::Path;

use super::disk::{Disk, Folder};
use super::format::{FileName, Magic};
use super::keeper;
use super::manifest::{Manifest, PartEntry};
use super::recovery::{Recovered, files};
use super::segment::SegmentFile;
use super::snapshot::Snapshot;
use crate::domain::{Context, Error, Result};

/// An archive being written. The manifest comes last, so one that is cut short never restores.
pub struct Backup<'a, W: Write> {
    disk: &'a dyn Disk,
    archive: tar::Builder<W>,
}

impl<'a, W: Write> Backup<'a, W> {
    pub(super) fn new(disk: &'a dyn Disk, out: W) -> Self {
        Self { disk, archive: tar::Builder::new(out) }
    }

    pub fn add_model(&mut self, fingerprint: &str, onnx: &[u8]) -> Result<()> {
        self.add(&super::model_name(fingerprint, onnx)?, onnx)
    }

    /// Adds the items and ends the archive. Deleted and replaced items are not in it at all.
    pub fn finish(mut self, snapshot: &Snapshot) -> Result<W> {
        let mut number = 0;
        let manifest = Manifest::new(snapshot, 1, |collection, part| {
            keeper::verify(self.disk, collection, part)?;
            if part.count() == 0 {
                return Ok(None);
            }
            let purged = (!part.dead.is_empty())
                .then(|| collection.draft(std::slice::from_ref(part)).to_bytes());
            let bytes = purged.as_deref().unwrap_or(part.segment.bytes());
            number += 1;
            self.add(&FileName::Segment(number), bytes)?;
            let checksum = bytemuck::pod_read_unaligned(&bytes[bytes.len() - 4..]);
            let examined = part.examined && purged.is_none();
            Ok(Some(PartEntry { segment: SegmentFile { number, checksum }, dead: 0, examined }))
        })?;

        let mut bytes = Vec::new();
        manifest.write(&mut bytes)?;
        self.add(&FileName::Log(1), &Magic::LOG.header())?;
        self.add(&FileName::Manifest, &bytes)?;
        Ok(self.archive.into_inner()?)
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
