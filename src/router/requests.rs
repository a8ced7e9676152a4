//! What a shard is asked, and what it answers.

use std::cmp::Ordering;

use bytes::Bytes;

use crate::domain::{Attributes, Blobs, Id, SharedFilter};
use crate::duplicates::Keep;
use crate::encoder::Lane;
use crate::index::Query;
use crate::store::CollectionId;

/// The nearest items for each of some queries.
pub(super) struct Scan {
    pub collection: CollectionId,
    pub queries: Vec<ShardQuery>,
    /// The bytes that the candidates which come with their attributes may take.
    pub room: usize,
}

#[derive(Clone)]
pub struct ShardQuery {
    pub query: Query,
    pub scorer: Scorer,
}

/// What gives the candidates their scores.
#[derive(Clone, PartialEq)]
pub enum Scorer {
    None,
    /// A network's real outputs.
    Outputs(Vec<f32>),
    /// A picture's blobs. Only its copies have a score.
    Pixels(Blobs),
}

pub struct Candidate {
    pub distance: u32,
    pub id: Id,
    pub score: Option<f32>,
    /// `None` where better candidates have already used up the room.
    pub attributes: Option<Attributes>,
}

impl Candidate {
    /// Highest first.
    pub fn by_score(&self, other: &Self) -> Ordering {
        other.score.unwrap_or(0.0).total_cmp(&self.score.unwrap_or(0.0))
    }

    /// The bytes of its id and attributes.
    pub fn size(&self) -> usize {
        self.id.as_str().len() + self.attributes.as_ref().map_or(0, Attributes::size)
    }
}

/// How much of an item is wanted besides its id and code.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Id,
    /// The attributes.
    Plain,
    /// The attributes, the thumbnail and the source.
    Thumbnail,
    /// The attributes and the source.
    Source,
    /// The attributes and every blob.
    Whole,
}

/// Items by id.
#[derive(Clone)]
pub struct Fetch {
    pub collection: CollectionId,
    pub ids: Vec<Id>,
    pub detail: Detail,
}

/// Items in id order.
#[derive(Clone)]
pub struct Listing {
    pub collection: CollectionId,
    pub filter: Option<SharedFilter>,
    pub id_prefix: String,
    pub after: Option<Id>,
    pub page_size: usize,
    pub detail: Detail,
}

/// The number of items in each of some collections.
pub(super) struct Count(pub Vec<CollectionId>);

/// What the write with this sequence number did.
pub(super) struct Effect(pub u64);

/// A picture for a node that has the model.
pub struct Encode {
    pub fingerprint: String,
    pub image: Bytes,
    pub lane: Lane,
    pub keep: Keep,
}
