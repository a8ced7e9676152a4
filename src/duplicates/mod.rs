//! Whether two pictures are copies, edits of each other, or only similar, and the groups that a
//! collection falls into by those verdicts.
//!
//! Codes only propose candidates. The verdict comes from the `evidence` that is kept of each picture:
//! `copy` asks whether the worst place agrees, and `edit` whether the two can be aligned.

mod copy;
mod edit;
mod evidence;
mod grey;
mod groups;
mod inset;
mod source;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;

pub use copy::are_copies;
use edit::Aligner;
pub use edit::{Overlap, Region};
pub use evidence::{Evidence, Keep, examine};
pub use groups::{Group, Member, Report, Set, find_groups};
pub use inset::Inset;
pub use source::Source;

use crate::domain::Width;

/// In the order of their strength.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The same picture everywhere, in colour too, in every frame: only resized, recompressed or
    /// converted. Dropping the worse file loses nothing. In doubt, it is not a copy.
    Copy,
    /// Part or all of one picture is in the other, shown by aligning them.
    Edit,
    /// Only the codes are near.
    Similar,
}

/// How many of the nearest codes are compared with a picture that is looked for.
pub const CANDIDATES: usize = 24;

/// How far apart the codes of each kind may be.
#[derive(Clone, Copy)]
pub struct Radii {
    pub copy: u32,
    pub edit: u32,
    pub similar: u32,
}

impl Radii {
    /// Copies and edits have their pixels to vouch for them, so by default they are sought much
    /// further out. An edit may be at any distance, if few others are nearer.
    pub fn new(max_distance: Option<u32>, width: Width) -> Self {
        let share = |parts: u32| max_distance.unwrap_or(width.bits() as u32 * parts / 32);
        Self { copy: share(13), edit: share(32), similar: share(5) }
    }
}

/// A picture that is to be compared with several others.
pub struct Query {
    evidence: Evidence,
    aligner: OnceLock<Aligner>,
}

impl Query {
    pub fn new(evidence: Evidence) -> Self {
        Self { evidence, aligner: OnceLock::new() }
    }

    /// [`Kind::Copy`] or [`Kind::Edit`], if the pixels show either.
    pub fn verdict(&self, item: &Evidence) -> Option<(Kind, Overlap)> {
        if are_copies(&self.evidence, item) {
            return Some((Kind::Copy, Overlap::WHOLE));
        }
        Some((Kind::Edit, self.overlap(item)?))
    }

    /// Does now the work that the first alignment would.
    pub fn prepare(&self) {
        self.aligner();
    }

    fn overlap(&self, item: &Evidence) -> Option<Overlap> {
        self.aligner().align(&item.brightness)
    }

    fn aligner(&self) -> &Aligner {
        self.aligner.get_or_init(|| Aligner::new(&self.evidence.largest()))
    }
}
