//! The changes that the log records. Applying them in order gives the same state anywhere.

use serde::{Deserialize, Serialize};

use super::disk::damaged;
use crate::domain::{Attributes, Id, Item, Name, Result, Width};

/// The sequence number of a collection's creation. Unlike a name, it is never used again.
pub type CollectionId = u64;

/// The model that made a collection's codes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelRef {
    pub name: String,
    pub fingerprint: String,
}

/// The log stores the variants by position: add new ones at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    Create {
        name: Name,
        width: Width,
        model: Option<ModelRef>,
        thumbnails: bool,
    },
    SetThumbnails {
        name: Name,
        thumbnails: bool,
    },
    Drop {
        name: Name,
    },
    /// With `replace`, a collection that has the alias's name is dropped in the same step.
    SetAlias {
        alias: Name,
        collection: Name,
        replace: bool,
    },
    DropAlias {
        alias: Name,
    },
    Put {
        collection: CollectionId,
        items: Vec<Item>,
    },
    SetAttributes {
        collection: CollectionId,
        updates: Vec<(Id, Attributes)>,
    },
    Delete {
        collection: CollectionId,
        ids: Vec<Id>,
    },
    DeleteWhere {
        collection: CollectionId,
        filter: String,
    },
}

impl Op {
    /// What it costs to hold this in memory and to replay it, counted in bytes.
    pub fn weight(&self) -> usize {
        let of_item = |item: &Item| {
            let contents =
                item.code.as_bytes().len() + item.attributes.size() + item.thumbnail.len();
            32 + item.id.as_str().len() + contents
        };
        let of_update =
            |(id, attributes): &(Id, Attributes)| 512 + id.as_str().len() + attributes.size();
        2048 + match self {
            Self::Put { items, .. } => items.iter().map(of_item).sum(),
            Self::SetAttributes { updates, .. } => updates.iter().map(of_update).sum(),
            Self::Delete { ids, .. } => ids.iter().map(|id| 64 + id.as_str().len()).sum(),
            // A checkpoint soon after these is what gives their space back.
            Self::DeleteWhere { .. } | Self::Drop { .. } => 1 << 20,
            Self::Create { .. }
            | Self::SetThumbnails { .. }
            | Self::SetAlias { .. }
            | Self::DropAlias { .. } => 0,
        }
    }

    pub(super) fn adds_data(&self) -> bool {
        matches!(self, Self::Put { .. } | Self::SetAttributes { .. })
    }
}

/// Ops that were committed together: a frame of a log file, or an object of a bucket's log.
#[derive(Deserialize)]
pub struct Record {
    /// The sequence number before the first op's.
    pub follows: u64,
    pub ops: Vec<Op>,
}

impl Record {
    pub fn encode(follows: u64, ops: &[&Op]) -> Vec<u8> {
        postcard::to_stdvec(&(follows, ops)).expect("ops are plain data")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map_err(damaged)
    }

    pub(super) fn check_follows(&self, sequence: u64) -> Result<()> {
        if self.follows == sequence {
            return Ok(());
        }
        Err(damaged(format!("the writes before it, from number {}, are missing", sequence + 1)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub sequence: u64,
    /// The items that a deletion removed.
    pub deleted: u64,
    /// The places, in `SetAttributes`, of ids that the collection does not have.
    pub unknown: Vec<usize>,
    /// The bytes of thumbnails that `SetAttributes` copied into memory, which its weight leaves out.
    pub(super) copied: usize,
}
