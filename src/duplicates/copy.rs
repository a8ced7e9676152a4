//! Whether two pictures are the same everywhere, but for what resizing and compression do.
//!
//! They are brought to the smaller one's size, with no alignment, and the worst place decides: in
//! brightness and in colour, in every frame, and in the finer detail where that was kept.

use bytes::Bytes;
use itertools::{Itertools, izip};

use super::evidence::{Evidence, Frame, is_paper};
use super::grey::{Grey, combine};

/// How many levels two smoothed pictures may differ by at any one place.
struct Tolerance {
    /// For the compression of what is stored.
    base: f32,
    /// More if one file was resized, which each program does in its own way.
    resized: f32,
    /// More for each step of the coarser file's quantiser, scaled to the size that is compared.
    per_step: f32,
    /// More for each level that the place's surroundings span, since edges ring.
    per_span: f32,
    /// The share of all that which is left for a picture with hardly any contrast.
    if_dim: f32,
}

const THUMBNAIL: Tolerance =
    Tolerance { base: 6.0, resized: 4.0, per_step: 0.12, per_span: 0.1, if_dim: 0.7 };
const DETAIL: Tolerance =
    Tolerance { base: 6.0, resized: 4.0, per_step: 0.12, per_span: 0.1, if_dim: 1.0 };
/// Noise averages out over a wide area, so there a fainter change of tone or colour counts.
const BROAD: Tolerance =
    Tolerance { base: 3.0, resized: 1.0, per_step: 0.04, per_span: 0.1, if_dim: 0.7 };
const BROAD_SCALE: f32 = 1.0 / 4.0;

/// A file that is coarser than this gets no more allowance: too little is left to be sure of.
const MOST_STEP: f32 = 100.0;

/// A picture whose levels span less than this is held to less.
const DIM: f32 = 64.0;

/// The loss of a file of which nothing is known: that of JPEG at quality 75.
const UNKNOWN_LOSS: f32 = 29.0;
/// A picture is marks on a ground if half of its pixels lie within this many neighbouring levels.
const GROUND_LEVELS: usize = 9;

/// The mean brightness of each sixteenth of a picture, which rules out most pairs at once.
#[derive(Clone, Copy)]
pub struct Outline([u8; 16]);

impl Outline {
    const FURTHEST: u8 = 8;

    pub fn of(picture: &Evidence) -> Self {
        Self(picture.brightness.resized((4, 4)).levels.try_into().expect("it has 16 pixels"))
    }

    pub fn may_be_copy_of(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).all(|(ours, theirs)| ours.abs_diff(theirs) <= Self::FURTHEST)
    }
}

pub fn are_copies(a: &Evidence, b: &Evidence) -> bool {
    if a.source.zip(b.source).is_some_and(|(a, b)| a.sha256 == b.sha256) {
        return true;
    }
    if !have_one_shape(a, b) || !Outline::of(a).may_be_copy_of(&Outline::of(b)) {
        return false;
    }
    let files = Files([a, b]);
    let Some((later_a, later_b)) = a.later_frames().zip(b.later_frames()) else { return false };
    later_a.len() == later_b.len()
        && !files.are_in_doubt()
        && files.agree(&a.first, &b.first)
        && later_a.iter().zip(&later_b).all(|(a, b)| files.agree(a, b))
}

/// To within the rounding of the thumbnails' sides.
fn have_one_shape(a: &Evidence, b: &Evidence) -> bool {
    let ((width, height), (other_width, other_height)) = (a.brightness.size(), b.brightness.size());
    let slack = width.max(height) + other_width.max(other_height);
    (width * other_height).abs_diff(other_width * height) <= slack
}

struct Files<'a>([&'a Evidence; 2]);

impl Files<'_> {
    /// Format 1 kept only a first frame's thumbnail. That cannot show that two pages have the same
    /// print, unless it is the very same, nor that two blank frames are followed by the same.
    fn are_in_doubt(&self) -> bool {
        let [a, b] = self.0;
        let is_whole = |file: &Evidence| file.shape() == Some(file.thumbnail_shape());
        let may_have_lost_print =
            !is_whole(a) && !is_whole(b) && a.first.thumbnail != b.first.thumbnail;
        self.0.iter().filter(|file| file.source.is_none()).any(|old| {
            span(&old.brightness) < GROUND_LEVELS as f32
                || (may_have_lost_print && is_marks_on_a_ground(&old.brightness))
        })
    }

    fn agree(&self, a: &Frame, b: &Frame) -> bool {
        let [ours, theirs] = [a, b].map(|frame| Grey::channels_of_jpeg(&frame.thumbnail));
        let Some((ours, theirs)) = ours.zip(theirs) else { return false };
        let contrast = span(&ours[0]).max(span(&theirs[0])) / DIM;
        let is_within = |tolerance: &Tolerance, ours: &Grey, theirs: &Grey, scale: f32| {
            let smaller = if ours.levels.len() <= theirs.levels.len() { ours } else { theirs };
            let allowed =
                contrast.clamp(tolerance.if_dim, 1.0) * self.allowance(tolerance, smaller.width);
            let size = smaller.scaled_size(scale);
            let [ours, theirs] = [ours, theirs].map(|channel| channel.resized(size).smoothed());
            let mut places = izip!(&ours.levels, &theirs.levels, spans(&ours), spans(&theirs));
            places.all(|(ours, &theirs, our_span, their_span)| {
                let ringing = tolerance.per_span * f32::from(our_span.min(their_span));
                f32::from(ours.abs_diff(theirs)) <= allowed + ringing
            })
        };
        let details_agree = |(a, b): (&Bytes, &Bytes)| {
            let decoded = Grey::from_jpeg(a).zip(Grey::from_jpeg(b));
            decoded.is_some_and(|(ours, theirs)| is_within(&DETAIL, &ours, &theirs, 1.0))
        };
        // Most files keep colour at half the resolution of brightness.
        izip!(&ours, &theirs, [1.0, 0.5, 0.5]).all(|(ours, theirs, scale)| {
            is_within(&BROAD, ours, theirs, BROAD_SCALE)
                && is_within(&THUMBNAIL, ours, theirs, scale)
        }) && a.detail.as_ref().zip(b.detail.as_ref()).is_none_or(details_agree)
    }

    /// For pictures that are compared at this width.
    fn allowance(&self, tolerance: &Tolerance, width: usize) -> f32 {
        let step = |file: &Evidence| {
            let loss = file.source.map_or(UNKNOWN_LOSS, |source| source.loss.into());
            loss * width as f32 / file.shape().unwrap_or(file.thumbnail_shape()).0 as f32
        };
        let [a, b] = self.0;
        let is_resized = a.shape().is_none() || a.shape() != b.shape();
        let step = step(a).max(step(b)).min(MOST_STEP);
        if !is_resized && step == 0.0 {
            // Lossless copies have the same pixels, which compress in the same way.
            return tolerance.base / 2.0;
        }
        tolerance.base
            + tolerance.per_step * step
            + if is_resized { tolerance.resized } else { 0.0 }
    }
}

fn is_marks_on_a_ground(picture: &Grey) -> bool {
    let mut counts = [0; 256];
    picture.levels.iter().for_each(|&level| counts[usize::from(level)] += 1);
    let is_half = |counts: &[usize]| 2 * counts.iter().sum::<usize>() >= picture.levels.len();
    counts.windows(GROUND_LEVELS).any(is_half) || is_paper(picture)
}

fn span(picture: &Grey) -> f32 {
    picture.levels.iter().minmax().into_option().map_or(0.0, |(low, high)| f32::from(high - low))
}

/// For each pixel, how far apart the levels within two pixels of it lie.
fn spans(picture: &Grey) -> Vec<u8> {
    let padded = picture.padded(2);
    let mut spans = vec![0; picture.levels.len()];
    let (mut lows, mut highs) = (vec![0; padded.width], vec![0; padded.width]);
    let least = |[a, b, c, d, e]: [u8; 5]| a.min(b).min(c).min(d).min(e);
    let most = |[a, b, c, d, e]: [u8; 5]| a.max(b).max(c).max(d).max(e);
    let mut low = vec![0; picture.width];
    for (y, row) in spans.chunks_exact_mut(picture.width).enumerate() {
        let rows = std::array::from_fn(|tap| padded.row(y + tap));
        combine(&mut lows, rows, least);
        combine(&mut highs, rows, most);
        combine(&mut low, std::array::from_fn(|tap| &lows[tap..]), least);
        combine(row, std::array::from_fn(|tap| &highs[tap..]), most);
        row.iter_mut().zip(&low).for_each(|(high, low)| *high -= low);
    }
    spans
}
