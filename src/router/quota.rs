//! Room that is used up entry by entry.

use crate::domain::Item;

/// So many bytes, of which each entry takes its contents and a fixed overhead. `wire` gives the
/// quota of a reply.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub bytes: usize,
    pub per_entry: usize,
}

impl Quota {
    /// Takes an entry's room if there is enough, and says whether there was.
    pub fn take(&mut self, contents: usize) -> bool {
        let left = self.bytes.checked_sub(self.per_entry + contents);
        self.bytes = left.unwrap_or(self.bytes);
        left.is_some()
    }

    pub fn take_item(&mut self, item: &Item) -> bool {
        let Item { id, code, attributes, blobs } = item;
        self.take(id.as_str().len() + code.as_bytes().len() + attributes.size() + blobs.size())
    }

    /// Takes bytes that must be given room, even if nothing is then left.
    pub fn set_aside(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_sub(bytes);
    }

    pub const fn most_entries(self) -> usize {
        self.bytes / self.per_entry
    }
}
