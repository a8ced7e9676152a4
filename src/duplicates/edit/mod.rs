//! Whether part or all of one picture is in another, shown by aligning them.
//!
//! The `features` of both are paired, a `consensus` of the pairs gives a `homography`, and the
//! `cells` of the overlap are compared. Only the last step tells an edit from a look-alike.

mod cells;
mod consensus;
mod features;
mod homography;

use itertools::iproduct;
use serde::{Deserialize, Serialize};

use self::consensus::{Consensus, Sought};
use self::features::{Feature, Pyramid, STEP};
use self::homography::Homography;
use super::grey::Grey;

/// The query is brought to about this many pixels, so that a thumbnail that fills half of its side
/// is seen at its own size.
const QUERY_PIXELS: f32 = 400.0 * 300.0;
const MOST_ENLARGEMENT: f32 = 1.6;
const QUERY_FEATURES: usize = 1000;
const ITEM_FEATURES: usize = 320;

/// An edit stretches one direction by at most this much more than the other.
const MOST_STRETCH: f32 = 2.0;

/// How many levels coarser than the finest the cells are compared, and the score that is needed
/// there. The second attempt is for blurred pictures. Look-alikes agree better there too.
const ATTEMPTS: [(usize, f32); 2] = [(0, 0.9), (2, 0.95)];
/// After a score below this, there is no further attempt.
const HOPELESS: f32 = 0.6;
/// Stickers and captions may spoil many cells, but not most.
const LEAST_MEDIAN: f32 = 0.5;

/// A part of a picture, as fractions of its width and height.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
}

impl Region {
    /// Whether each side is within a tenth of the other's.
    pub fn is_like(&self, other: &Self) -> bool {
        let sides = |region: &Self| [region.left, region.top, region.right, region.bottom];
        sides(self).iter().zip(sides(other)).all(|(ours, theirs)| (ours - theirs).abs() <= 0.1)
    }
}

/// What two pictures share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overlap {
    /// From 0 to 1.
    pub score: f32,
    pub in_query: Region,
    pub in_item: Region,
    pub mirrored: bool,
}

impl Overlap {
    pub const WHOLE: Self = {
        let whole = Region { left: 0.0, top: 0.0, right: 1.0, bottom: 1.0 };
        Self { score: 1.0, in_query: whole, in_item: whole, mirrored: false }
    };
}

/// A picture that is ready to be aligned with many others.
pub struct Aligner {
    pyramid: Pyramid,
    /// Levels before this one are enlargements.
    first_true_level: isize,
    sought: Sought,
}

impl Aligner {
    pub fn new(query: &Grey) -> Self {
        let scale = (QUERY_PIXELS / query.levels.len() as f32).sqrt().min(MOST_ENLARGEMENT);
        let pyramid = Pyramid::new(&query.resized(query.scaled_size(scale)));
        let sought = Sought::new(pyramid.features(QUERY_FEATURES));
        Self { pyramid, first_true_level: scale.log(STEP).round() as isize, sought }
    }

    pub fn align(&self, item: &Grey) -> Option<Overlap> {
        let item = Pyramid::new(item);
        let features = item.features(ITEM_FEATURES);
        let as_it_is =
            self.sought.consensus(&features).and_then(|found| self.verify(&item, &found));
        as_it_is.or_else(|| {
            let mirrored: Vec<_> = features.into_iter().map(Feature::mirrored).collect();
            let Consensus { map, centre: [x, y] } = self.sought.consensus(&mirrored)?;
            let map = Homography::scaling([-1.0, 1.0]).then(&map);
            let overlap = self.verify(&item, &Consensus { map, centre: [-x, y] })?;
            Some(Overlap { mirrored: true, ..overlap })
        })
    }

    fn verify(&self, item: &Pyramid, found: &Consensus) -> Option<Overlap> {
        let [most, least] = found.map.stretch(found.centre);
        (most <= MOST_STRETCH * least).then_some(())?;
        let levels_apart = (most * least).sqrt().log(STEP).round() as isize;
        let finest = self.first_true_level.max(levels_apart).max(0) as usize;
        let mut map = found.map;
        for (coarser, least_score) in ATTEMPTS {
            let ours = finest + coarser;
            let theirs = ours.checked_add_signed(-levels_apart)?;
            let (query, stored) = (self.pyramid.0.get(ours)?, item.0.get(theirs)?);
            let from_query = Homography::scaling(self.pyramid.scale(ours));
            let from_item = Homography::scaling(item.scale(theirs));
            let between = from_item.then(&map).then(&from_query.inverse());
            let (agreement, between) = cells::settle(stored, query, between, least_score);
            map = from_item.inverse().then(&between).then(&from_query);
            if agreement.median >= LEAST_MEDIAN && agreement.score >= least_score {
                let (query, item) = (&self.pyramid.0[0], &item.0[0]);
                return Some(Overlap {
                    score: agreement.score.min(1.0),
                    in_query: covered(query, item, &map.inverse())?,
                    in_item: covered(item, query, &map)?,
                    mirrored: false,
                });
            }
            (agreement.score >= HOPELESS).then_some(())?;
        }
        None
    }
}

/// The box around the part of `picture` that `map` takes into `other`.
fn covered(picture: &Grey, other: &Grey, map: &Homography) -> Option<Region> {
    const STEPS: usize = 100;
    let is_covered = |&(column, row): &(usize, usize)| {
        let place = |step: usize, side: usize| (step as f32 + 0.5) * side as f32 / STEPS as f32;
        let [x, y] = map.apply([place(column, picture.width), place(row, picture.height)]);
        (0.0..other.width as f32).contains(&x) && (0.0..other.height as f32).contains(&y)
    };
    let boxes = iproduct!(0..STEPS, 0..STEPS).filter(is_covered).map(|(x, y)| (x, y, x + 1, y + 1));
    let all = boxes.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1), a.2.max(b.2), a.3.max(b.3)))?;
    let [left, top, right, bottom] = <[usize; 4]>::from(all).map(|at| at as f32 / STEPS as f32);
    Some(Region { left, top, right, bottom })
}
