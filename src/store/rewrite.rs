//! A new segment that takes the place of others, while writes go on killing their rows.

use std::sync::Arc;

use super::collection::Collection;
use super::directory::Files;
use super::part::Part;
use super::segment::{Merged, Renumbering, Segment, assign_cells, group};
use super::spool::Scratch;
use crate::domain::Result;

#[derive(Clone)]
pub(super) struct Rewrite {
    /// With the dead rows that `new` already allows for.
    pub old: Vec<Part>,
    /// `None` if no row was live.
    pub new: Option<Part>,
    /// `None` if the ranks are those of the one old part.
    new_ranks: Option<Arc<Renumbering>>,
}

impl Rewrite {
    /// Writes the live rows of the parts as one segment. If that would be larger than the tuning
    /// allows, it takes only the first few.
    pub fn merge(
        files: &Files,
        collection: &Collection,
        mut old: Vec<Part>,
        scratch: &Scratch,
    ) -> Result<Self> {
        old.iter().try_for_each(|part| files.verify(collection, part))?;
        loop {
            let Merged { draft, new_ranks } =
                Part::merge(collection.width, &old, Segment::blob_key, scratch)?;
            if draft.size() > files.tuning.segment_bytes && old.len() > 1 {
                old.truncate(old.len() / 2);
                continue;
            }
            let (new, name) = (files.write_segment(&draft, scratch)?, collection.name.as_str());
            tracing::debug!(
                collection = name,
                merged = old.len(),
                rows = draft.rows(),
                "wrote a segment"
            );
            return Ok(Self { old, new, new_ranks: Some(Arc::new(new_ranks)) });
        }
    }

    /// A part in its own place.
    pub fn unchanged(part: Part) -> Self {
        Self { old: vec![part.clone()], new: Some(part), new_ranks: None }
    }

    /// Searches the new segment for clusters, and writes it again cell by cell if it has them.
    pub fn group(
        &mut self,
        files: &Files,
        collection: &Collection,
        scratch: &Scratch,
    ) -> Result<()> {
        let Some(part) = &mut self.new else { return Ok(()) };
        part.examined = true;
        let Some(cells) = assign_cells(part.segment.planes(), scratch)? else { return Ok(()) };
        files.verify(collection, part)?;
        let draft = group(&part.segment, cells, scratch)?;
        if draft.size() <= files.tuning.segment_bytes {
            let mut grouped = files.write_segment(&draft, scratch)?.expect("it has the same rows");
            grouped.dead =
                Arc::new(part.dead.iter().map(|rank| grouped.segment.row_of(rank)).collect());
            drop(draft);
            *part = grouped;
        }
        Ok(())
    }

    /// Kills the rows that have died in a later state of the collection, and says whether that still
    /// has the old parts. Calling it before taking a lock leaves little to do under the lock.
    pub fn catch_up(&mut self, collection: &Collection) -> bool {
        for (source, then) in self.old.iter_mut().enumerate() {
            let Some(now) = collection.parts.iter().find(|part| part.is(then)) else {
                return false;
            };
            if let Some(new) = self.new.as_mut().filter(|_| !Arc::ptr_eq(&now.dead, &then.dead)) {
                let ranks =
                    (&*now.dead - &*then.dead).into_iter().map(|row| now.segment.rank_of(row));
                let new_ranks = self.new_ranks.as_ref().map(|all| all.source(source));
                let renumber = |rank| new_ranks.map_or(rank, |new_ranks| new_ranks[rank as usize]);
                Arc::make_mut(&mut new.dead)
                    .extend(ranks.map(|rank| new.segment.row_of(renumber(rank))));
            }
            then.dead = now.dead.clone();
        }
        true
    }

    pub fn apply(&mut self, collection: &mut Collection) {
        if self.catch_up(collection) {
            collection.replace(&self.old, self.new.clone());
        }
    }
}
