//! Leaving copies out of an insert.

use std::collections::HashSet;

use super::{Engine, offload};
use crate::domain::{Id, Item, Result};
use crate::index::{Match, Query, Radii};
use crate::picture::Thumbnail;
use crate::store::{Collection, CollectionId};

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
        collection: CollectionId,
        items: Vec<Item>,
        places: Vec<usize>,
    ) -> Result<(Vec<Item>, Vec<SkippedCopy>)> {
        let snapshot = self.store.snapshot();
        // If it has just been deleted, the store will say so.
        let Some(collection) = snapshot.collections().find(|known| known.id == collection) else {
            return Ok((items, Vec::new()));
        };
        let radius = Radii::new(None, collection.width).copy;
        let query = |item: &Item| Query {
            code: item.code.clone(),
            k: CANDIDATES,
            max_distance: Some(radius),
            filter: None,
            after: None,
        };
        let found = self
            .pool
            .search(collection, snapshot.sequence, items.iter().map(query).collect())
            .await?;

        offload(items.len() * CANDIDATES, move || {
            let mut replaced = HashSet::new();
            let (mut kept, mut copies) = (Vec::<Item>::new(), Vec::new());
            for ((item, index), (collection, matches)) in items.into_iter().zip(places).zip(found) {
                let earlier =
                    kept.iter().position(|earlier| earlier.id == item.id).map(|at| kept.remove(at));
                let is_new = earlier.is_none() && collection.find(item.id.as_str()).is_none();
                let stored = matches.iter().filter(|found| !replaced.contains(&found.id));
                let near =
                    kept.iter().filter(|earlier| earlier.code.distance(&item.code) <= radius);
                match original(&item, &collection, stored, near).filter(|_| is_new) {
                    Some(copy_of) => copies.push(SkippedCopy { index, id: item.id, copy_of }),
                    None => {
                        replaced.insert(item.id.clone());
                        kept.push(item);
                    }
                }
            }
            (kept, copies)
        })
        .await
    }
}

fn original<'a>(
    item: &Item,
    collection: &'a Collection,
    stored: impl Iterator<Item = &'a Match>,
    earlier: impl Iterator<Item = &'a Item>,
) -> Option<Id> {
    let pixels = Thumbnail::read(&item.thumbnail)?;
    let stored =
        stored.map(|found| (&found.id, collection.parts[found.part].segment.thumbnail(found.rank)));
    let mut candidates = stored.chain(earlier.map(|item| (&item.id, &item.thumbnail[..])));
    let is_original =
        |bytes| Thumbnail::read(bytes).is_some_and(|theirs| pixels.is_copy_of(theirs));
    candidates.find(|(_, bytes)| is_original(bytes)).map(|(id, _)| id.clone())
}
