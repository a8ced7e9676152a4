//! Moving thumbnails out of segments and into blob files.
//!
//! It goes a segment at a time, and each step is an ordinary compaction: new files, a new manifest,
//! and only then the removal of the old file. So it needs room for one segment, and goes on from
//! wherever it was stopped.

use super::read::{blobs, thumbnails};
use crate::domain::{Context, Result};
use crate::store::directory::Directory;
use crate::store::part::Part;
use crate::store::snapshot::Snapshot;
use crate::store::space::full;

/// Room for the part-filled blocks of a few small files.
const BLOCKS: u64 = 1 << 20;

pub(in crate::store) fn has_thumbnails(snapshot: &Snapshot) -> bool {
    remaining(snapshot).next().is_some()
}

fn remaining(snapshot: &Snapshot) -> impl Iterator<Item = (u64, &Part)> {
    let parts = snapshot.collections().flat_map(|c| c.parts.iter().map(|part| (c.id, part)));
    parts.filter(|(_, part)| thumbnails(&part.segment).is_some())
}

/// `sealed` is what the manifest lists. Nothing else may hold its segments, or their space stays taken.
pub(in crate::store) fn upgrade(directory: &mut Directory, mut sealed: Snapshot) -> Result<()> {
    let mut steps = || {
        // Refusing now, before the manifest changes, leaves a store that the last release still opens.
        let sizes = remaining(&sealed).map(|(_, part)| part.segment.bytes().len() as u64);
        let (needed, free) = (sizes.max().unwrap_or(0) * 5 / 4, directory.files.disk.usage()?.free);
        if free < needed {
            return Err(full(free, needed));
        }
        tracing::info!(segments = remaining(&sealed).count(), "upgrading the store to format 2");
        let parts: Vec<_> = remaining(&sealed).map(|(id, part)| (id, part.clone())).collect();
        let (files, mut replaced) = (directory.files.clone(), 0);
        for (id, part) in parts {
            replaced += part.segment.bytes().len();
            split(directory, &mut sealed, id, part)?;
            // With thousands of small collections, a manifest for each would take long.
            let is_tight =
                files.disk.usage()?.free < 4 * (needed + directory.manifest_bytes) + BLOCKS;
            if is_tight || replaced >= files.tuning.seal_bytes {
                directory.save(&sealed)?;
                replaced = 0;
            }
        }
        directory.save(&sealed)
    };
    steps().context(|| "cannot upgrade the store from format 1 (nothing is lost; try again)")
}

fn split(directory: &Directory, sealed: &mut Snapshot, id: u64, part: Part) -> Result<()> {
    let (files, collection) = (&directory.files, sealed.edit(id)?);
    let thumbnail = thumbnails(&part.segment).expect("it was chosen for them");
    let first_key = collection.blobs.last_key + 1;
    let key = |rank| if thumbnail(rank).is_empty() { 0 } else { first_key + u64::from(rank) };

    let ranks = 0..part.segment.rows() as u32;
    let kept = ranks.filter(|&rank| key(rank) != 0 && part.is_live(part.segment.row_of(rank)));
    let written =
        files.write_blobs(kept.map(|rank| Ok((key(rank), Some(blobs(thumbnail(rank)))))))?;
    let old = std::slice::from_ref(&part);
    let merged = Part::merge(collection.width, old, |_, rank| key(rank), &files.scratch())?;
    let new = files.write_segment(&merged.draft, &files.scratch())?;

    collection.blobs.last_key += part.segment.rows() as u64;
    collection.blobs.live += written.iter().map(|file| file.entry.records).sum::<u64>();
    collection.blobs.replace(&[], &written);
    collection.replace(old, new);
    Ok(())
}
