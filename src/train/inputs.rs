//! What the trained part of a network is fed. It stays on disk, and a batch at a time is read.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rayon::prelude::*;

use super::Plan;
use super::backbone::Body;
use super::corpus::Corpus;
use super::random::Random;
use crate::dataset::{Extractor, Photo, Slot, Trunk, View, for_each_picture};
use crate::domain::{Context, Progress, Result};
use crate::model::Tensor as Array;
use crate::model::convnet::Parameters;
use crate::picture::{Picture, Preprocess, Resize};

/// DeepBit's angles, in steps of five degrees.
pub const ROTATIONS: [i8; 4] = [-1, 1, -2, 2];

/// One view of the picture at one place in the corpus.
pub type Shot = (usize, View);

/// How a method alters pictures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alteration {
    None,
    Shift,
    Perturb,
    Rotate,
}

impl Alteration {
    /// Successive numbers give different views.
    fn view(self, number: u64) -> View {
        match self {
            Self::None => View::Plain,
            Self::Shift => View::Shifted(number),
            Self::Perturb => View::Perturbed(number),
            Self::Rotate => View::Rotated(ROTATIONS[(number % 4) as usize]),
        }
    }
}

pub enum Inputs {
    /// The features of a frozen backbone, for a few fixed views of each picture.
    Features { extractor: Extractor, columns: Range<usize>, slots: Vec<Vec<(View, Slot)>> },
    /// Pixels, altered afresh for every batch and passed through whatever layers are frozen.
    Pixels { store: Store, alteration: Alteration, preprocess: Preprocess, frozen: Option<Trunk> },
}

impl Inputs {
    /// Computes what the cache lacks of each picture and `views` alterations of it.
    pub fn features(
        plan: &Plan,
        body: &Body,
        corpus: &Corpus,
        (alteration, views): (Alteration, usize),
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (graph, output) = body.write(&Parameters::new());
        let trunk =
            Trunk::new(graph.trunk(&output), body.preprocess.clone(), plan.device, progress)?;
        let extractor = Extractor::new(trunk, &plan.cache)?;
        let mut wanted: Vec<_> =
            corpus.photos.iter().map(|photo| (photo, vec![View::Plain])).collect();
        for &place in &corpus.training {
            let (photo, list) = &mut wanted[place];
            list.extend((0..views as u64).map(|n| alteration.view(photo.seed().wrapping_add(n))));
        }
        let found = extractor.extract(&wanted, progress)?;
        let pair = |((_, views), slots): ((_, Vec<_>), _)| views.into_iter().zip(slots).collect();
        let slots = wanted.into_iter().zip(found).map(pair).collect();
        let (channels, blocks) = (extractor.features() / body.blocks(), body.selection());
        Ok(Self::Features {
            extractor,
            columns: blocks.start * channels..blocks.end * channels,
            slots,
        })
    }

    /// Decodes every picture once.
    pub fn pixels(
        plan: &Plan,
        body: &Body,
        corpus: &Corpus,
        alteration: Alteration,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let preprocess = body.preprocess.clone();
        let runner = |onnx| Trunk::new(onnx, preprocess.clone(), plan.device, progress);
        let frozen = body.frozen_layers().map(runner).transpose()?;
        let scratch =
            || fs::create_dir_all(&plan.cache).and_then(|()| tempfile::tempfile_in(&plan.cache));
        let file = scratch().context(|| format!("cannot write in {}", plan.cache.display()))?;
        let store = Store::fill(file, &corpus.photos, &preprocess.resize, progress)?;
        Ok(Self::Pixels { store, alteration, preprocess, frozen })
    }

    /// One of the altered views of a picture, or the plain one if it has no other.
    pub fn altered(&self, place: usize, random: &mut Random) -> Shot {
        match self {
            Self::Features { slots, .. } => {
                (place, slots[place][1..].choose(random).map_or(View::Plain, |(view, _)| *view))
            }
            Self::Pixels { alteration, .. } => (place, alteration.view(random.random())),
        }
    }

    /// A row for each shot: features, or maps `[channels, height, width]`.
    pub fn load(&self, shots: &[Shot]) -> Result<Array> {
        match self {
            Self::Features { extractor, columns, slots } => {
                let slot = |&(place, view): &Shot| {
                    let cached = slots[place].iter().find(|(cached, _)| *cached == view);
                    cached.expect("a shot is plain or comes from `altered`").1
                };
                extractor.read(&Vec::from_iter(shots.iter().map(slot)), columns.clone())
            }
            Self::Pixels { store, preprocess, frozen, .. } => {
                let row = |&(place, view): &Shot| {
                    let picture = view.apply(&store.get(place)?);
                    let shape = [1, 3, picture.height() as usize, picture.width() as usize];
                    match frozen {
                        Some(layers) => layers.run(&picture),
                        None => Ok(Array::new(shape, preprocess.tensor(&picture))),
                    }
                };
                let rows: Vec<_> = shots.par_iter().map(row).collect::<Result<_>>()?;
                let shape = [&[rows.len()], &rows[0].shape[1..]].concat();
                Ok(Array::new(shape, rows.into_iter().flat_map(|row| row.values).collect()))
            }
        }
    }
}

/// Decoded pictures in a scratch file. A batch needs one size, so all take the commonest shape of
/// the first few; the pooling lets the finished network take the other shapes as well.
pub struct Store {
    file: File,
    size: (u32, u32),
}

impl Store {
    const POLLED: usize = 64;

    fn fill(
        file: File,
        photos: &[Photo],
        resize: &Resize,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let mut votes = BTreeMap::new();
        for picture in photos.iter().take(Self::POLLED).flat_map(|p| p.decode(resize)) {
            *votes.entry((picture.width(), picture.height())).or_insert(0) += 1;
        }
        let commonest = votes.into_iter().max_by_key(|&(_, count)| count);
        let (width, height) = commonest.map_or(resize.size(1, 1), |(size, _)| size);
        let store = Self { file, size: (width, height) };
        let places: Vec<_> = photos.iter().enumerate().collect();
        for_each_picture(&places, "Decoding pictures", progress, |&(place, photo)| {
            let picture = photo.decode(&Resize::Squeeze { width, height })?;
            let written = store.file.write_all_at(picture.rgb(), (place * store.bytes()) as u64);
            written.context(|| "cannot keep the decoded pictures in the cache folder")
        })?;
        Ok(store)
    }

    fn get(&self, place: usize) -> Result<Picture> {
        let mut rgb = vec![0; self.bytes()];
        self.file.read_exact_at(&mut rgb, (place * self.bytes()) as u64)?;
        Ok(Picture::from_rgb(self.size.0, self.size.1, rgb))
    }

    fn bytes(&self) -> usize {
        3 * self.size.0 as usize * self.size.1 as usize
    }
}
