//! Leaving copies out of an insert.

use std::collections::HashSet;

use super::Engine;
use crate::blocking;
use crate::domain::{Id, Item, Result};
use crate::index::{Query, Radii};
use crate::picture::Thumbnail;
use crate::router::{Detail, Fetch, Nearest, Scorer, ShardQuery};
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
        let query = |item: &Item| ShardQuery {
            query: Query {
                code: item.code.clone(),
                k: CANDIDATES,
                max_distance: Some(radius),
                filter: None,
                after: None,
            },
            scorer: Scorer::Pixels(Thumbnail::for_comparing(item.blobs.clone())),
        };
        let (mut queries, mut lists): (Vec<_>, _) = (items.iter().map(query).collect(), Vec::new());
        while !queries.is_empty() {
            let round = queries.drain(..self.router.round(queries.iter())).collect();
            let Nearest { lists: found, mut missing } =
                self.router.nearest(collection.id, sequence, round, 0).await?;
            missing.pop().map_or(Ok(()), |(_, error)| Err(error))?;
            lists.extend(found);
        }
        let ids = items.iter().map(|item| item.id.clone()).collect();
        let known = self
            .router
            .fetch(Fetch { collection: collection.id, ids, detail: Detail::Id }, sequence)
            .await?;

        blocking::run_if_many(items.len(), move || {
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
            Ok((kept, copies))
        })
        .await
    }
}
