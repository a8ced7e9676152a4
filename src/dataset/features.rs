//! Runs the frozen part of a network over pictures, once.
//!
//! A vector is filed under everything that decides it: the graph with its weights, the
//! preprocessing, the picture's bytes and the view. So every method, width and seed shares it, and
//! nothing needs invalidating.

use std::ops::Range;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::cache::{Cache, Key, Slot};
use super::{Photo, Trunk, View, for_each_picture};
use crate::domain::{Progress, Result};
use crate::model::{Tensor, cache_folder};
use crate::picture::Picture;

/// Where features are cached unless a caller has a folder of its own.
pub fn feature_folder() -> Result<PathBuf> {
    Ok(cache_folder()?.join("features"))
}

pub struct Extractor {
    trunk: Trunk,
    cache: Cache,
    features: usize,
}

impl Extractor {
    /// `trunk` gives one vector for a picture, and `folder` holds the cache.
    pub fn new(trunk: Trunk, folder: &Path) -> Result<Self> {
        let blank = Picture::from_fn(1, 1, |_, _| [128; 3]).resized(&trunk.preprocess().resize);
        let features = trunk.run(&blank)?.values.len();
        let rule = serde_json::to_vec(trunk.preprocess()).expect("numbers and names serialise");
        let hash = Sha256::new_with_prefix(trunk.onnx()).chain_update(rule).finalize();
        let cache = Cache::open(&folder.join(hex::encode(&hash[..16])), features)?;
        Ok(Self { trunk, cache, features })
    }

    /// The length of a vector.
    pub fn features(&self) -> usize {
        self.features
    }

    /// The slot of each view of each picture, computing those that the cache lacks.
    pub fn extract(
        &self,
        wanted: &[(&Photo, Vec<View>)],
        progress: &dyn Progress,
    ) -> Result<Vec<Vec<Slot>>> {
        for_each_picture(wanted, "Computing features", progress, |(photo, views)| {
            let mut decoded = None;
            let slot = |&view: &View| {
                let key = key(photo, view);
                if let Some(slot) = self.cache.find(&key) {
                    return Ok(slot);
                }
                let picture = match &decoded {
                    Some(picture) => picture,
                    None => decoded.insert(photo.decode(&self.trunk.preprocess().resize)?),
                };
                self.cache.add(key, &self.trunk.run(&view.apply(picture))?.values)
            };
            views.iter().map(slot).collect()
        })
    }

    /// A row for each slot, of these columns.
    pub fn read(&self, slots: &[Slot], columns: Range<usize>) -> Result<Tensor> {
        let mut values = vec![0.0; slots.len() * columns.len()];
        for (&slot, row) in slots.iter().zip(values.chunks_mut(columns.len())) {
            self.cache.read(slot, columns.start, row)?;
        }
        Ok(Tensor::new([slots.len(), columns.len()], values))
    }
}

fn key(photo: &Photo, view: View) -> Key {
    let hash = Sha256::new_with_prefix(photo.digest).chain_update(view.key().as_flattened());
    hash.finalize().as_chunks().0[0]
}
