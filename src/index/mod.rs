//! Exact search, listing and near pairs over a snapshot of a collection.

mod cost;
mod join;
mod list;
mod plan;
mod pool;
mod scan;
mod shortlist;
#[cfg(test)]
mod tests;

pub use cost::{check_cost, may_be_costly};
pub use join::Join;
pub use list::list;
pub use pool::Pool;

use crate::domain::{Code, Id, SharedFilter};

/// A search, with its code already of the collection's width.
#[derive(Clone, Debug)]
pub struct Query {
    pub code: Code,
    /// At least 1.
    pub k: usize,
    /// Inclusive.
    pub max_distance: Option<u32>,
    pub filter: Option<SharedFilter>,
    /// Only what orders after this distance and id is wanted.
    pub after: Option<(u32, Id)>,
}

/// An item that a search found, and where in the collection's parts the rest of it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Match {
    pub distance: u32,
    pub id: Id,
    pub part: usize,
    pub rank: u32,
}
