//! Users' files: finding the pictures under the paths that they name, and replacing a file safely.

mod exclude;
mod found;
mod id;
mod replacement;
mod skipped;
mod temporary;
mod vanished;
mod walk;

pub use exclude::Exclusions;
pub use found::{FileKey, Found};
pub use id::{id_to_path, path_to_id};
pub use replacement::Replacement;
pub use skipped::{Reason, Skipped};
pub use temporary::Temporary;
pub use vanished::{is_bare, is_missing, surviving_folder};
pub use walk::{Walk, walk, walk_excluding};
