//! Reading items from the shards, by id or in id order.
//!
//! A shard stops once it has read more than a reply holds. Whatever comes after that in the merged
//! order would not have fitted either.

use std::collections::VecDeque;

use futures::future::try_join_all;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::limits::{ENTRY_BYTES, REPLY_BYTES};
use super::questions::Question;
use super::{Engine, offload};
use crate::cluster::messages::Topic;
use crate::domain::{BlobKind, Blobs, Filter, Id, Item, Result, Shard};
use crate::index;
use crate::picture::Thumbnail;
use crate::store::{Collection, CollectionId, Segment};

/// How much of an item is wanted besides its id and code.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Detail {
    Id,
    /// The attributes.
    Plain,
    /// The attributes and the thumbnail.
    Thumbnail,
    /// What tells copies.
    Likeness,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Fetch {
    pub collection: CollectionId,
    pub ids: Vec<Id>,
    pub detail: Detail,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Listing {
    pub collection: CollectionId,
    pub filter: String,
    pub id_prefix: String,
    pub after: Option<Id>,
    pub page_size: usize,
    pub detail: Detail,
}

/// At least the bytes that an item takes in a reply.
pub(super) fn size(item: &Item) -> usize {
    let contents = item.code.as_bytes().len() + item.attributes.size() + item.blobs.size();
    ENTRY_BYTES + item.id.as_str().len() + contents
}

impl Engine {
    /// Each id's item, if it has one.
    pub(super) async fn fetch(&self, fetch: Fetch, min_sequence: u64) -> Result<Vec<Option<Item>>> {
        let (Fetch { collection, ids, detail }, count) = (fetch, self.backing.shards().end);
        let shards: Vec<_> = ids.iter().map(|id| Shard::of(id.as_str(), count)).collect();
        let mut shares: Vec<_> =
            (0..count).map(|_| Fetch { collection, ids: Vec::new(), detail }).collect();
        ids.into_iter().zip(&shards).for_each(|(id, &shard)| shares[shard as usize].ids.push(id));
        let ask = async |(shard, share): (u32, Fetch)| match share.ids.is_empty() {
            true => Ok(VecDeque::new()),
            false => self.ask(shard, min_sequence.max(collection), &share).await,
        };
        let mut answers = try_join_all((0..).zip(shares).map(ask)).await?;
        Ok(shards.into_iter().map(|shard| answers[shard as usize].pop_front().flatten()).collect())
    }

    /// A page, and whether it is the last.
    pub(super) async fn page(
        &self,
        listing: &Listing,
        min_sequence: u64,
    ) -> Result<(Vec<Item>, bool)> {
        let shards = self.ask_all(min_sequence.max(listing.collection), listing).await?;
        let mut merged = shards.into_iter().kmerge_by(|a, b| a.id < b.id).peekable();
        let page = merged.peeking_take_while(room()).take(listing.page_size).collect();
        Ok((page, merged.peek().is_none()))
    }

    /// The shards that hold any of some ids.
    pub(super) fn shards_of<'a>(&self, ids: impl Iterator<Item = &'a Id>) -> Vec<u32> {
        let count = self.backing.shards().end;
        ids.map(|id| Shard::of(id.as_str(), count)).unique().take(count as usize).collect()
    }
}

impl Question for Fetch {
    const TOPIC: Topic = Topic::Fetch;
    type Answer = VecDeque<Option<Item>>;

    async fn answer(&self, engine: &Engine) -> Result<Self::Answer> {
        let ((collection, _), ids, detail) =
            (engine.share(self.collection)?, self.ids.clone(), self.detail);
        offload(ids.len(), move || {
            let mut has_room = room();
            let items = ids.iter().map(|id| {
                collection.find(id.as_str()).map(|place| detail.read(&collection, place))
            });
            items.take_while_inclusive(|item| item.as_ref().is_none_or(&mut has_room)).collect()
        })
        .await
    }
}

impl Question for Listing {
    const TOPIC: Topic = Topic::List;
    type Answer = Vec<Item>;

    async fn answer(&self, engine: &Engine) -> Result<Vec<Item>> {
        let ((collection, _), filter) =
            (engine.share(self.collection)?, Filter::parse(&self.filter)?);
        let Self { id_prefix, after, page_size, detail, .. } = self.clone();
        offload(usize::MAX, move || {
            let places = index::list(&collection, filter.as_ref(), &id_prefix, after.as_ref());
            places
                .take(page_size.saturating_add(1))
                .map(|place| detail.read(&collection, place))
                .take_while_inclusive(room())
                .collect()
        })
        .await
    }
}

/// Says of each item in turn whether it still fits in a reply.
fn room() -> impl FnMut(&Item) -> bool {
    let mut bytes = 0;
    move |item| {
        bytes += size(item);
        bytes <= REPLY_BYTES
    }
}

impl Detail {
    fn read(self, collection: &Collection, (segment, rank): (&Segment, u32)) -> Item {
        let attributes = match self {
            Self::Id | Self::Likeness => Default::default(),
            Self::Plain | Self::Thumbnail => segment.attributes(rank),
        };
        let blobs = match self {
            Self::Id | Self::Plain => Blobs::default(),
            Self::Likeness => Thumbnail::for_comparing(collection.blobs(segment, rank)),
            Self::Thumbnail => {
                collection.blobs(segment, rank).only(|kind| kind == BlobKind::THUMBNAIL)
            }
        };
        Item { id: segment.id(rank), code: segment.code(rank), attributes, blobs }
    }
}
