//! What training and evaluation read: sets of pictures with their labels, altered views of those
//! pictures, and a backbone's features of them, cached on disk.

mod cache;
mod features;
mod labels;
mod pairs;
mod photo;
mod set;
mod trunk;
mod view;

pub use cache::Slot;
pub use features::{Extractor, feature_folder};
pub use labels::{Classes, Labels};
pub use pairs::{Pair, Pairs};
pub use photo::{Photo, for_each_picture};
pub use set::{Sample, Set};
pub use trunk::Trunk;
pub use view::View;
