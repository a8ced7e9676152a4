//! Everything that is particular to format 1.
//!
//! Its manifests, logs, dead rows and segments are all read in place. Only the segments that hold
//! thumbnails are rewritten, when the store is first opened.

mod read;
mod upgrade;

pub(super) use read::{VERSION, outline, record};
pub(super) use upgrade::{has_thumbnails, upgrade};
