//! Finds the pictures under the files and folders that a user names.

mod found;
mod id;
mod skipped;
mod walk;

pub use found::Found;
pub use id::{id_to_path, path_to_id};
pub use skipped::{Reason, Skipped};
pub use walk::{Walk, walk};
