//! Keeping only the best file of each picture in an insert.

use std::collections::HashSet;

use itertools::Itertools;

use super::Engine;
use crate::blocking;
use crate::domain::{Attributes, Blobs, Id, Item, Result};
use crate::duplicates::{CANDIDATES, Evidence, Radii, are_copies};
use crate::index::Query;
use crate::router::{Detail, Fetch, Scorer, ShardQuery};
use crate::store::Collection;

/// The items whose blobs travel to the shards together.
const AT_ONCE: usize = 16;

/// Two files of one picture, of which only one is kept.
#[derive(Debug)]
pub struct Copies {
    /// The place of `id` in its request.
    pub index: usize,
    pub id: Id,
    pub other: Id,
}

/// What is left of a request.
#[derive(Default)]
pub(super) struct Sifted {
    /// Each with its place in the request.
    pub kept: Vec<(usize, Item)>,
    /// The items that are left out, each for an `other` that is no worse.
    pub skipped: Vec<Copies>,
    /// The kept items that are better than a stored `other`, which is to be deleted.
    pub replacing: Vec<Copies>,
    /// Those others, as they were when their attributes were taken over.
    worse: Vec<Item>,
    /// The request's ids that the collection has already.
    known: HashSet<Id>,
}

impl Engine {
    pub(super) async fn sift(
        &self,
        collection: &Collection,
        items: Vec<(usize, Item)>,
    ) -> Result<Sifted> {
        let (radius, sequence) =
            (Radii::new(None, collection.width).copy, self.snapshot().sequence);
        let query = |(_, item): &(usize, Item)| {
            let (code, max_distance) = (item.code.clone(), Some(radius));
            let query = Query { code, k: CANDIDATES, max_distance, filter: None, after: None };
            ShardQuery { query, scorer: Scorer::Pixels(item.blobs.clone()) }
        };
        let (mut sifted, mut items) = (Sifted::default(), items.into_iter());
        while items.len() > 0 {
            let some = items.by_ref().take(AT_ONCE).collect_vec();
            let ids = some.iter().map(|(_, item)| item.id.clone()).collect();
            let fetch = Fetch { collection: collection.id, ids, detail: Detail::Id };
            let known = self.router.fetch(fetch, sequence).await?;
            sifted.known.extend(known.into_iter().flatten().map(|item| item.id));
            let queries = some.iter().map(query).collect();
            let lists = self.router.nearest_of_all(collection.id, sequence, queries).await?;

            for ((index, item), candidates) in some.into_iter().zip(lists) {
                if sifted.known.contains(&item.id) || sifted.has_kept(&item.id) {
                    sifted.overwrite(index, item);
                    continue;
                }
                let copies = candidates.into_iter().filter(|found| found.score.is_some());
                let ids = copies.map(|found| found.id).filter(|id| sifted.leaves(id)).collect_vec();
                let stored = self.router.fetch_whole(collection.id, &ids, sequence).await?;
                let stored = stored.into_iter().flatten().collect();
                sifted = blocking::run(move || {
                    sifted.offer(index, item, stored, radius);
                    Ok(sifted)
                })
                .await?;
            }
        }
        sifted.skipped.sort_by_key(|skipped| skipped.index);
        Ok(sifted)
    }
}

impl Sifted {
    /// The stored items that are to be deleted.
    pub fn take_worse(&mut self) -> Vec<Item> {
        let is_replaced = |item: &Item| self.replacing.iter().any(|copies| copies.other == item.id);
        std::mem::take(&mut self.worse).into_iter().filter(is_replaced).collect()
    }

    fn has_kept(&self, id: &Id) -> bool {
        self.kept.iter().any(|(_, item)| item.id == *id)
    }

    /// Whether the request, so far, leaves a stored item as it is.
    fn leaves(&self, id: &Id) -> bool {
        !self.has_kept(id) && self.replacing.iter().all(|copies| copies.other != *id)
    }

    /// An item whose id is known is a new version of that item, and is always stored. What it takes
    /// the place of no longer stands in for a stored copy.
    fn overwrite(&mut self, index: usize, item: Item) {
        self.kept.retain(|(_, earlier)| earlier.id != item.id);
        self.replacing.retain(|copies| copies.id != item.id && copies.other != item.id);
        self.kept.push((index, item));
    }

    /// `stored` are its copies in the collection.
    fn offer(&mut self, index: usize, mut item: Item, stored: Vec<Item>, radius: u32) {
        let Some(ours) = Evidence::new(item.blobs.clone()) else {
            return self.kept.push((index, item));
        };
        let read = |other: &Item| Some((Evidence::new(other.blobs.clone())?, other.clone()));
        let earlier = (self.kept.iter().map(|(_, other)| (other.code.distance(&item.code), other)))
            .filter(|&(distance, _)| distance <= radius)
            .k_smallest_by_key(CANDIDATES, |&(distance, _)| distance)
            .filter_map(|(_, other)| read(other))
            .filter(|(theirs, _)| are_copies(&ours, theirs));
        // One file replaces one. Any others were stored side by side on purpose.
        let best = (stored.iter().filter_map(read).chain(earlier)).min_by_key(|(theirs, other)| {
            (ours.is_better_than(theirs), theirs.rank(&other.attributes))
        });
        let Some((theirs, other)) = best else { return self.kept.push((index, item)) };
        if !ours.is_better_than(&theirs) {
            return self.skipped.push(Copies { index, id: item.id, other: other.id });
        }

        let place = self.kept.iter().position(|(_, earlier)| earlier.id == other.id);
        let merged =
            other.attributes.values().clone().into_iter().chain(item.attributes.values().clone());
        // To leave out a new version of an item would leave its old version in the collection.
        let is_fixed = place.is_some() && self.known.contains(&other.id);
        // If the attributes do not fit together, both items stay, so that none are lost.
        if let Some(merged) = Attributes::new(merged.collect()).ok().filter(|_| !is_fixed) {
            item.attributes = merged;
            let (id, worse) = (item.id.clone(), other.id.clone());
            for skipped in self.skipped.iter_mut().filter(|skipped| skipped.other == worse) {
                skipped.other = id.clone();
            }
            for copies in self.replacing.iter_mut().filter(|copies| copies.id == worse) {
                (copies.index, copies.id) = (index, id.clone());
            }
            match place.map(|place| self.kept.remove(place)) {
                Some((index, _)) => self.skipped.push(Copies { index, id: worse, other: id }),
                None => {
                    self.replacing.push(Copies { index, id, other: worse });
                    self.worse.push(Item { blobs: Blobs::default(), ..other });
                }
            }
        }
        self.kept.push((index, item));
    }
}
