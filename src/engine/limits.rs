//! The limits on requests. `docs/api.md` lists them for users.

use std::time::Duration;

use crate::domain::{Error, Result};

pub const MAX_K: usize = 10_000;
pub const MAX_PAGE: usize = 10_000;
/// Ids in a `Get`, and updates in a `SetAttributes`.
pub const MAX_IDS: usize = 10_000;
/// Items in an insert request, and ids in a deletion.
pub const MAX_ITEMS: usize = 50_000;
/// Queries in a batch, items in a `Rename`, and pictures in an `Encode` or in an insert that skips
/// copies.
pub const MAX_BATCH: usize = 1_000;
/// Pictures in a `Match`, and the matches of each.
pub const MAX_MATCHED: usize = 100;
pub const MAX_MATCHES: usize = 100;
/// Pictures in an insert request for a collection that keeps thumbnails.
pub const MAX_THUMBNAILS: usize = 5_000;
pub const MAX_REQUEST_ID_BYTES: usize = 128;
/// Ids in one message's part of a group of duplicates.
pub const MAX_GROUP: usize = 1_000;
/// Backups at a time, and likewise searches for duplicates. Each has a thread, and much memory.
pub(super) const LONG_JOBS: usize = 2;

/// A stream whose answers go unread for this long is ended.
pub const UNREAD: Duration = Duration::from_secs(60);

pub fn check_count(count: usize, limit: usize, things: &str) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "a request holds at most {limit} {things}, and this one has {count}"
    )))
}
