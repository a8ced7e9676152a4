//! The counts that `add` ends with.

use serde::Serialize;

use crate::cli::output::counted;
use crate::files::Skipped;

#[derive(Default, Serialize)]
pub struct Summary {
    pub added: u64,
    pub unchanged: u64,
    pub moved: u64,
    pub copies: u64,
    /// Items of earlier runs that gave way to better copies.
    pub replaced: u64,
    pub failed: u64,
    /// Of those added, the pictures of one colour.
    pub flat: u64,
    pub pruned: u64,
    pub skipped: u64,
    #[serde(skip)]
    pub named_failed: bool,
}

impl Summary {
    pub fn describe(&self, skipped: &Skipped) -> String {
        let mut text = format!("Added {}", counted(self.added, "picture"));
        for (count, what) in [
            (self.unchanged, "unchanged"),
            (self.moved, "moved"),
            (self.copies, "left out as copies"),
            (self.replaced, "replaced by better copies"),
            (self.failed, "failed"),
            (self.pruned, "pruned"),
        ] {
            if count > 0 {
                text += &format!(", {} {what}", indicatif::HumanCount(count));
            }
        }
        if skipped.is_empty() { text + "." } else { format!("{text}. Skipped: {skipped}.") }
    }
}
