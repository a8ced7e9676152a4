//! What is kept of a picture so that it can be compared later: writing it, and reading it back.
//!
//! All of it is made from the decoded pixels, so none of the file's metadata survives.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::grey::Grey;
use super::inset::Inset;
use super::source::{Rank, Source};
use crate::domain::{Attributes, BlobKind, Blobs, Result, Value};
use crate::picture::{Decoder, LumaReader, Picture, Resize};

const THUMBNAIL_SIDE: u32 = 224;
const THUMBNAIL_QUALITY: u8 = 70;

/// At this size the digits of an A4 page in 10-point type are eight pixels high.
const DETAIL_SIDE: u32 = 1024;
const DETAIL_QUALITY: u8 = 75;
const CLOSE_UP_SIDE: u32 = 448;

/// The later frames of a file are kept only if they fit in this.
const FRAMES_BYTES: usize = 384 << 10;

/// Pages, screenshots, drawings and night skies have at least this share of plain ground.
const GROUND_SHARE: f32 = 0.3;
/// The side of a block that is plain ground if its levels span no more than `GROUND_SPAN`.
const GROUND_BLOCK: usize = 4;
const GROUND_SPAN: u8 = 3;
/// Dense print leaves little ground, but most of it is as light as this.
const PAPER: u8 = 176;
const PAPER_SHARE: f32 = 0.8;

/// How much is wanted of a picture besides its code. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keep {
    Nothing,
    Source,
    /// All that a collection with thumbnails stores.
    Pixels,
    /// All that matching it against stored pictures needs.
    CloseUp,
}

/// One frame or page, as JPEG files. Stored with postcard.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Frame {
    pub thumbnail: Bytes,
    pub detail: Option<Bytes>,
}

/// The picture in `file` under a model's rule, and its blobs. The file is decoded again only where
/// the rule leaves too little of it.
pub fn examine(
    decoder: &Decoder,
    file: &[u8],
    resize: &Resize,
    keep: Keep,
    luma_reader: Option<LumaReader>,
) -> Result<(Picture, Blobs)> {
    let (picture, shape) = decoder.decode_with(file, resize, luma_reader)?;
    let mut blobs = Vec::new();
    if keep >= Keep::Source {
        blobs.push((BlobKind::SOURCE, Source::new(file, &picture, shape).to_blob().into()));
    }
    if keep >= Keep::Pixels {
        let (small, large) = (within(shape, THUMBNAIL_SIDE), within(shape, DETAIL_SIDE));
        let is_whole = !matches!(resize, Resize::Crop { .. });
        let at = |(width, height): (u32, u32)| {
            if is_whole && picture.width() >= width && picture.height() >= height {
                Ok(picture.resized(&squeeze((width, height))))
            } else {
                decoder.decode(file, &squeeze((width, height)))
            }
        };
        let thumbnail = at(small)?;
        let has_detail = large != small && may_hold_print(&Grey::brightness(&thumbnail));
        let detail = has_detail.then(|| at(large)).transpose()?;
        if let Some(detail) = &detail {
            blobs.push((BlobKind::DETAIL, Grey::brightness(detail).to_jpeg(DETAIL_QUALITY).into()));
        }
        if keep == Keep::CloseUp {
            let size = within(shape, CLOSE_UP_SIDE);
            let close_up =
                detail.map_or_else(|| at(size), |all| Ok(all.resized(&squeeze(size))))?;
            let brightness = Grey::brightness(&close_up);
            blobs.extend(
                Inset::find(&close_up, &brightness).map(|i| (BlobKind::INSET, to_blob(&i))),
            );
            blobs.push((BlobKind::CLOSE_UP, to_blob(&brightness)));
        }
        blobs.push((BlobKind::THUMBNAIL, thumbnail.to_jpeg(THUMBNAIL_QUALITY).into()));
        let later = later_frames(decoder, file, small, large);
        if later.as_ref().is_none_or(|frames| !frames.is_empty()) {
            blobs.push((BlobKind::FRAMES, to_blob(&later)));
        }
    }
    Ok((picture, blobs.into_iter().collect()))
}

/// `None` if they could not all be kept.
fn later_frames(
    decoder: &Decoder,
    file: &[u8],
    small: (u32, u32),
    large: (u32, u32),
) -> Option<Vec<Frame>> {
    let (mut frames, mut bytes) = (Vec::new(), 0);
    let take = |picture: Picture| {
        let thumbnail = picture.resized(&squeeze(small));
        let detail = (large != small && may_hold_print(&Grey::brightness(&thumbnail)))
            .then(|| Bytes::from(Grey::brightness(&picture).to_jpeg(DETAIL_QUALITY)));
        let thumbnail = Bytes::from(thumbnail.to_jpeg(THUMBNAIL_QUALITY));
        bytes += thumbnail.len() + detail.as_ref().map_or(0, Bytes::len);
        frames.push(Frame { thumbnail, detail });
        bytes <= FRAMES_BYTES
    };
    decoder.later_frames(file, &squeeze(large), take).then_some(frames)
}

/// Whether a mark that is too small for this thumbnail could be all that tells it from another.
fn may_hold_print(thumbnail: &Grey) -> bool {
    let (columns, rows) = (thumbnail.width / GROUND_BLOCK, thumbnail.height / GROUND_BLOCK);
    let is_ground = |block: &usize| {
        let (left, top) = (block % columns * GROUND_BLOCK, block / columns * GROUND_BLOCK);
        let levels =
            (0..GROUND_BLOCK).flat_map(|y| &thumbnail.row(top + y)[left..][..GROUND_BLOCK]);
        let (low, high) = levels.fold((u8::MAX, 0), |(l, h), &v| (l.min(v), h.max(v)));
        high - low <= GROUND_SPAN
    };
    let ground = (0..columns * rows).filter(is_ground).count();
    ground as f32 >= GROUND_SHARE * (columns * rows) as f32 || is_paper(thumbnail)
}

pub(super) fn is_paper(thumbnail: &Grey) -> bool {
    let paper = thumbnail.levels.iter().filter(|&&level| level >= PAPER).count();
    paper as f32 >= PAPER_SHARE * thumbnail.levels.len() as f32
}

/// The size of a picture of this shape once it fits a square. A small one is not enlarged.
fn within((width, height): (u32, u32), side: u32) -> (u32, u32) {
    let scale = (f64::from(side) / f64::from(width.max(height))).min(1.0);
    let scaled = |side: u32| ((f64::from(side) * scale).round() as u32).max(1);
    (scaled(width), scaled(height))
}

fn squeeze((width, height): (u32, u32)) -> Resize {
    Resize::Squeeze { width, height }
}

fn to_blob(value: &impl Serialize) -> Bytes {
    postcard::to_vec(value).expect("it is plain data").into()
}

/// An item's blobs, read for comparing.
pub struct Evidence {
    pub(super) source: Option<Source>,
    pub(super) first: Frame,
    /// The first frame's thumbnail, decoded.
    pub(super) brightness: Grey,
    blobs: Blobs,
}

impl Evidence {
    /// `None` if there is no thumbnail.
    pub fn new(blobs: Blobs) -> Option<Self> {
        let thumbnail = blobs.get(BlobKind::THUMBNAIL)?.clone();
        let brightness = Grey::from_jpeg(&thumbnail)?;
        let first = Frame { thumbnail, detail: blobs.get(BlobKind::DETAIL).cloned() };
        Some(Self { source: Source::of(&blobs), first, brightness, blobs })
    }

    /// Format 1 kept nothing of the file, but `lookalike add` gave its length as an attribute.
    pub fn rank(&self, attributes: &Attributes) -> Rank {
        let bytes = match attributes.values().get("bytes") {
            Some(&Value::Number(bytes)) => bytes as u64,
            _ => 0,
        };
        let guessed = || Rank::guessed(&self.first.thumbnail, self.thumbnail_shape(), bytes);
        self.source.as_ref().map_or_else(guessed, Source::rank)
    }

    /// Whether that is known for sure.
    pub fn is_better_than(&self, other: &Self) -> bool {
        let pixels = |file: &Self| file.shape().map(|(x, y)| u64::from(x) * u64::from(y));
        match self.source.zip(other.source) {
            Some((ours, theirs)) => ours.rank() < theirs.rank(),
            None => pixels(self).zip(pixels(other)).is_some_and(|(ours, theirs)| ours > theirs),
        }
    }

    /// The file's width and height, unless all that is known is that they exceed the thumbnail's.
    pub(super) fn shape(&self) -> Option<(u32, u32)> {
        let (width, height) = self.thumbnail_shape();
        let whole = (width.max(height) < THUMBNAIL_SIDE).then_some((width, height));
        self.source.map(|source| (source.width, source.height)).or(whole)
    }

    pub(super) fn thumbnail_shape(&self) -> (u32, u32) {
        (self.brightness.width as u32, self.brightness.height as u32)
    }

    /// `None` if the file has frames that were not kept.
    pub(super) fn later_frames(&self) -> Option<Vec<Frame>> {
        let stored = self.blobs.get(BlobKind::FRAMES);
        stored.map_or(Some(Vec::new()), |frames| postcard::from_bytes(frames).ok()?)
    }

    /// The first frame's brightness, as large as it is known.
    pub(super) fn largest(&self) -> Grey {
        let close_up = self.blobs.get(BlobKind::CLOSE_UP);
        (close_up.and_then(|grey| postcard::from_bytes(grey).ok()))
            .or_else(|| Grey::from_jpeg(self.first.detail.as_ref()?))
            .unwrap_or_else(|| self.brightness.clone())
    }
}
