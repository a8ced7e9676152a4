//! How large a reply may be. Nothing else knows: the engine is given [`REPLY`] when it starts.

use super::v1;
use crate::domain::{Attributes, Id, Width};
use crate::engine::Failure;
use crate::engine::limits::MAX_ITEMS;
use crate::router::Quota;

/// Leaves room under a stock client's 4 MiB. The tags and lengths of an item or a hit take no more
/// than `per_entry`.
pub const REPLY: Quota = Quota { bytes: 4_000_000, per_entry: 24 };

/// So many items fit in a reply however large they are.
pub const ALWAYS_FIT: usize =
    REPLY.bytes / (REPLY.per_entry + Id::MAX_BYTES + Width::MAX_BITS / 8 + Attributes::MAX_BYTES);

/// Shortens the later failures as far as it takes for all of them to fit in a reply.
pub(super) fn item_errors(failures: Vec<Failure>) -> Vec<v1::ItemError> {
    const BRIEF: &str = "see earlier errors";
    let mut room = REPLY.bytes - MAX_ITEMS * (REPLY.per_entry + BRIEF.len());
    let convert = |Failure { index, mut id, error }| {
        let mut error = v1::Error::from(error);
        match room.checked_sub(id.len() + error.message.len()) {
            Some(left) => room = left,
            None => (id, error.message) = (String::new(), BRIEF.to_owned()),
        }
        v1::ItemError { index: index as u32, id, error: Some(error) }
    };
    failures.into_iter().map(convert).collect()
}
