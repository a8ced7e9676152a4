//! Leaving copies out of an insert.

use std::collections::HashSet;

use super::nearest::{Judge, Nearest, Probe};
use super::reading::{Detail, Fetch};
use super::{Engine, offload};
use crate::domain::{Id, Item, Result};
use crate::index::Radii;
use crate::picture::Thumbnail;
use crate::store::Collection;

/// The nearest stored items whose pixels are looked at.
const CANDIDATES: usize = 64;

/// An item that was not stored.
#[derive(Debug)]
pub struct SkippedCopy {
    pub index: usize,
    pub id: Id,
    pub copy_of: Id,
}

impl Engine {
    /// Parts the items to store from the copies. `places` has each item's index in its request.
    pub(super) async fn without_copies(
        &self,
        collection: &Collection,
        items: Vec<Item>,
        places: Vec<usize>,
    ) -> Result<(Vec<Item>, Vec<SkippedCopy>)> {
        let (radius, sequence) =
            (Radii::new(None, collection.width).copy, self.snapshot().sequence);
        let probe = |item: &Item| Probe {
            code: item.code.clone(),
            k: CANDIDATES,
            max_distance: Some(radius),
            filter: String::new(),
            after: None,
            judge: Judge::Pixels(Thumbnail::for_comparing(item.blobs.clone())),
        };
        let Nearest { lists, mut missing } =
            self.nearest(collection.id, sequence, items.iter().map(probe).collect()).await?;
        missing.pop().map_or(Ok(()), |(_, error)| Err(error))?;
        let ids = items.iter().map(|item| item.id.clone()).collect();
        let known = self
            .fetch(Fetch { collection: collection.id, ids, detail: Detail::Id }, sequence)
            .await?;

        offload(items.len(), move || {
            let known: HashSet<_> = known.into_iter().flatten().map(|item| item.id).collect();
            let (mut kept, mut written, mut copies) =
                (Vec::<Item>::new(), HashSet::new(), Vec::new());
            for ((item, index), candidates) in items.into_iter().zip(places).zip(lists) {
                kept.retain(|earlier| earlier.id != item.id);
                let stored = candidates
                    .iter()
                    .filter(|found| found.score.is_some() && !written.contains(&found.id));
                let earlier = kept.iter().filter(|earlier| {
                    earlier.code.distance(&item.code) <= radius
                        && Thumbnail::are_copies(&earlier.blobs, &item.blobs)
                });
                let original =
                    stored.map(|found| &found.id).chain(earlier.map(|item| &item.id)).next();
                match original
                    .filter(|_| !known.contains(&item.id) && !written.contains(&item.id))
                    .cloned()
                {
                    Some(copy_of) => copies.push(SkippedCopy { index, id: item.id, copy_of }),
                    None => {
                        written.insert(item.id.clone());
                        kept.push(item);
                    }
                }
            }
            (kept, copies)
        })
        .await
    }
}
