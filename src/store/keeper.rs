//! Background work: sealing, compaction and grouping, one step at a time.
//!
//! The keeper works on the last *checkpoint*, a snapshot taken as a new log file began. Each step
//! changes how that snapshot is stored and never what it holds, so a manifest of it, followed by
//! the log from that file on, is always the whole store.

use std::sync::Arc;

use super::collection::{Collection, Part};
use super::disk::Disk;
use super::format::FileName;
use super::manifest::{Manifest, PartEntry};
use super::recovery::files;
use super::segment::{Draft, Segment, SegmentFile, assign_cells};
use super::snapshot::Snapshot;
use super::writer::Writer;
use super::{heap, policy};
use crate::domain::{Context, Error, Result};
use crate::metrics::{self, Stage};

pub(super) struct Keeper {
    writer: Arc<Writer>,
    checkpoint: Snapshot,
    log: u64,
    next_segment: u64,
    /// Whether the manifest is behind the checkpoint.
    unsaved: bool,
    /// Set when compaction or grouping fails. Neither may stand in the way of sealing, so they wait
    /// for the next checkpoint.
    postponed: bool,
    /// Replaced segments, kept until no reader has them: unmapping a deleted file is slow, and must
    /// not fall to a search.
    retired: Vec<Arc<Segment>>,
}

impl Keeper {
    pub fn new(writer: Arc<Writer>, checkpoint: Snapshot, log: u64, next_segment: u64) -> Self {
        Self {
            writer,
            checkpoint,
            log,
            next_segment,
            unsaved: false,
            postponed: false,
            retired: Vec::new(),
        }
    }

    /// Works until the store closes, and then seals what is left.
    pub fn run(mut self) {
        let writer = self.writer.clone();
        let _wake_the_writer = scopeguard::guard_on_unwind((), |()| {
            writer.report(Some(Error::internal(
                "background sealing has stopped; restart the server",
            )));
        });
        let (mut failing, mut has_worked) = (false, false);
        loop {
            let closing = writer.is_closing();
            let step = self.step();
            if let (Err(error), false) = (&step, failing) {
                tracing::error!(%error, "sealing or compaction failed, and will be tried again");
            }
            failing = step.as_ref().inspect_err(|_| metrics::upkeep_failed()).is_err();
            writer.report(step.clone().err());
            match step {
                Ok(true) => has_worked = true,
                _ if closing => return,
                _ => {
                    writer.rest();
                    if writer.is_idle()
                        && self.retired.is_empty()
                        && std::mem::take(&mut has_worked)
                    {
                        heap::trim();
                    }
                }
            }
        }
    }

    /// Does the most urgent thing, and says whether there was one.
    pub fn step(&mut self) -> Result<bool> {
        self.retired.retain(|segment| Arc::strong_count(segment) > 1);
        let tuning = self.writer.tuning;
        let in_memory = |parts: &[Part]| {
            let parts: Vec<_> =
                parts.iter().filter(|p| p.segment.file.is_none()).cloned().collect();
            (!parts.is_empty()).then_some(parts)
        };
        let unexamined = |parts: &[Part]| {
            parts.iter().find(|part| !part.examined && part.count() >= tuning.group_rows).cloned()
        };
        let optional = !self.postponed;

        if let Some((collection, parts)) = self.find(in_memory) {
            self.rewrite(&collection, &parts, |_| {})?;
        } else if self.unsaved {
            self.save()?;
        } else if optional
            && let Some((collection, parts)) = self.find(|p| policy::compact(p, &tuning))
        {
            // A merge is the peak of the heap, so neither it nor what came before may add to the other.
            heap::trim();
            self.rewrite(&collection, &parts, |_| {}).inspect_err(|_| self.postponed = true)?;
            heap::trim();
        } else if self.writer.checkpoint_is_due() {
            (self.checkpoint, self.log) = self.writer.begin_checkpoint()?;
            (self.unsaved, self.postponed) = (true, false);
        } else if optional
            && !self.writer.is_closing()
            && let Some((collection, part)) = self.find(unexamined)
        {
            self.group(&collection, part).inspect_err(|_| self.postponed = true)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn find<T>(&self, pick: impl Fn(&[Part]) -> Option<T>) -> Option<(Arc<Collection>, T)> {
        self.checkpoint.collections().find_map(|c| pick(&c.parts).map(|picked| (c.clone(), picked)))
    }

    /// Writes the live rows of some parts as one segment, and puts it in their place.
    fn rewrite(
        &mut self,
        collection: &Collection,
        old: &[Part],
        arrange: impl FnOnce(&mut Draft),
    ) -> Result<()> {
        let disk = self.writer.disk.clone();
        old.iter().try_for_each(|part| verify(&*disk, collection, part))?;
        let mut draft = collection.draft(old);
        arrange(&mut draft);

        let mut new = None;
        if draft.rows() > 0 {
            let number = self.next_segment;
            let name = FileName::Segment(number).to_string();
            let file = SegmentFile {
                number,
                checksum: Stage::Seal.time(|| disk.put(&name, |out| draft.write(out)))?,
            };
            let part = Part::new(disk.load(&name, |bytes| Segment::open(bytes, Some(file)))?);
            new = Some(Part { examined: part.segment.cells().is_some(), ..part });
            self.next_segment += 1;
        }
        tracing::debug!(
            collection = collection.name.as_str(),
            merged = old.len(),
            rows = draft.rows(),
            "wrote a segment"
        );
        self.retired.extend(old.iter().map(|part| part.segment.clone()));
        self.replace(collection, old, new)
    }

    fn replace(&mut self, collection: &Collection, old: &[Part], new: Option<Part>) -> Result<()> {
        self.checkpoint.edit(collection.id)?.replace(old, new.clone());
        self.writer.replace(collection.id, old, new);
        self.unsaved = true;
        Ok(())
    }

    fn group(&mut self, collection: &Collection, part: Part) -> Result<()> {
        match assign_cells(part.segment.planes()) {
            // The segment is still in id order, so its live rows are the draft's ranks.
            Some(cells) => {
                let live = cells.into_iter().zip(0..).filter(|&(_, row)| part.is_live(row));
                let cells: Vec<_> = live.map(|(cell, _)| cell).collect();
                self.rewrite(collection, &[part], |draft| draft.group(&cells))
            }
            None => {
                let examined = Part { examined: true, ..part.clone() };
                self.replace(collection, &[part], Some(examined))
            }
        }
    }

    /// Writes the dead rows and the manifest, and only then removes what they replace.
    fn save(&mut self) -> Result<()> {
        let disk = &*self.writer.disk;
        let present = files(disk)?;
        let entry = |part: &Part| {
            let segment =
                part.segment.file.expect("segments are sealed before the manifest is saved");
            let entry = PartEntry { segment, dead: part.dead.len(), examined: part.examined };
            if let Some(name) = entry.dead_file().filter(|name| !present.contains(name)) {
                disk.put(&name.to_string(), |out| entry.write_dead(&part.dead, out))?;
            }
            Ok(entry)
        };
        let parts = |collection: &Collection| collection.parts.iter().map(entry).collect();
        let manifest = Manifest::new(&self.checkpoint, self.log, parts)?;
        let folder = || format!("cannot tidy {}", disk.path("").display());
        // A file from an attempt that failed may be present without its name being durable.
        disk.sync_names().context(folder)?;
        disk.put(&FileName::Manifest.to_string(), |out| manifest.write(out))?;
        manifest.sweep(disk).context(folder)?;
        self.unsaved = false;
        Ok(())
    }
}

/// Checks a segment that is about to be copied. If it is damaged, its collection stops serving.
pub(super) fn verify(disk: &dyn Disk, collection: &Collection, part: &Part) -> Result<()> {
    let Some(file) = part.segment.file else { return Ok(()) };
    let path = || disk.path(&FileName::Segment(file.number).to_string()).display().to_string();
    part.segment
        .verify()
        .context(path)
        .inspect_err(|error| _ = collection.damage.set(error.clone()))
}
