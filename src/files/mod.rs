//! Users' files: finding the pictures under the paths that they name, and replacing a file safely.

mod found;
mod id;
mod replacement;
mod skipped;
mod temporary;
mod walk;

pub use found::Found;
pub use id::{id_to_path, path_to_id};
pub use replacement::Replacement;
pub use skipped::{Reason, Skipped};
pub use temporary::Temporary;
pub use walk::{Walk, walk};
