//! The changes that the log records. Applying them in order gives the same state anywhere.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::requests::RequestId;
use crate::domain::{Attributes, Error, Id, Item, Name, Result, Width};

/// The sequence number of a collection's creation. Unlike a name, it is never used again.
pub type CollectionId = u64;

/// The model that made a collection's codes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelRef {
    pub name: String,
    pub fingerprint: String,
}

#[derive(Clone, Debug)]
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
    /// Deletes each id that still has this code and these attributes, and so spares a later write.
    DeleteUnchanged {
        collection: CollectionId,
        items: Vec<Item>,
    },
}

impl Op {
    /// What it costs to hold this in memory and to replay it, counted in bytes.
    pub fn weight(&self) -> usize {
        let of_item = |item: &Item| {
            let contents = item.code.as_bytes().len() + item.attributes.size() + item.blobs.size();
            32 + item.id.as_str().len() + contents
        };
        let of_update =
            |(id, attributes): &(Id, Attributes)| 512 + id.as_str().len() + attributes.size();
        2048 + match self {
            Self::Put { items, .. } | Self::DeleteUnchanged { items, .. } => {
                items.iter().map(of_item).sum()
            }
            Self::SetAttributes { updates, .. } => updates.iter().map(of_update).sum(),
            Self::Delete { ids, .. } => ids.iter().map(|id| 64 + id.as_str().len()).sum(),
            // Sealing soon after these is what gives their space back.
            Self::DeleteWhere { .. } | Self::Drop { .. } => 1 << 20,
            Self::Create { .. }
            | Self::SetThumbnails { .. }
            | Self::SetAlias { .. }
            | Self::DropAlias { .. } => 0,
        }
    }

    /// Whether it is refused when the disk is nearly full. The rest are how room is made.
    pub(super) fn adds_data(&self) -> bool {
        matches!(self, Self::Put { .. } | Self::SetAttributes { .. } | Self::Create { .. })
    }
}

/// An op as a caller sent it.
#[derive(Clone, Debug)]
pub struct Write {
    pub op: Op,
    /// If a write with this id has been committed, the op is not applied again.
    pub request: Option<RequestId>,
    pub series: Option<Series>,
}

/// Writes that are queued one after another, none of which is committed once one has failed. Their
/// sender repeats them in order, so a later one that had been stored would be undone by an earlier.
#[derive(Clone, Debug, Default)]
pub struct Series(Arc<AtomicBool>);

impl Write {
    pub fn new(op: Op, request: Option<RequestId>) -> Self {
        Self { op, request, series: None }
    }

    /// Whoever refuses a write calls this before looking at any later one.
    pub fn note_failure(&self) {
        self.series.iter().for_each(|series| series.0.store(true, Relaxed));
    }

    pub fn check_series(&self) -> Result<()> {
        match &self.series {
            Some(series) if series.0.load(Relaxed) => Err(Error::unavailable(
                "the write was not stored: an earlier one of its stream failed",
            )),
            _ => Ok(()),
        }
    }
}

impl From<Op> for Write {
    fn from(op: Op) -> Self {
        Self::new(op, None)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub sequence: u64,
    /// The items that a deletion removed.
    pub deleted: u64,
    /// The places, in `SetAttributes`, of ids that the collection does not have.
    pub unknown: Vec<usize>,
    /// The write had been committed before, and this is what it came to then.
    pub repeated: bool,
}

impl Outcome {
    /// Whether a write took a sequence number, and so belongs in the log.
    pub fn is_new(outcome: &Result<Self>) -> bool {
        outcome.as_ref().is_ok_and(|outcome| !outcome.repeated)
    }
}
