//! What a collection keeps of a picture: a small JPEG to show, and a likeness to compare.

use super::likeness::Likeness;
use super::{Picture, Resize};
use crate::domain::{BlobKind, Blobs};

const LONG_SIDE: u32 = 224;
const QUALITY: u8 = 70;

pub struct Thumbnail;

impl Thumbnail {
    /// The size for a picture of this shape. A small picture is not enlarged.
    pub(super) fn size((width, height): (u32, u32)) -> (u32, u32) {
        let scale = (f64::from(LONG_SIDE) / f64::from(width.max(height))).min(1.0);
        let scaled = |side: u32| ((f64::from(side) * scale).round() as u32).max(1);
        (scaled(width), scaled(height))
    }

    /// The blobs to store, from the whole picture, however it is stretched. They are made of its
    /// pixels alone, so none of the file's metadata survives.
    pub(super) fn write(picture: &Picture, (width, height): (u32, u32)) -> Blobs {
        let jpeg = picture.resized(&Resize::Squeeze { width, height }).to_jpeg(QUALITY);
        let likeness = bytemuck::bytes_of(&Likeness::of(picture)).to_vec();
        Blobs::from_iter([(BlobKind::LIKENESS, likeness), (BlobKind::THUMBNAIL, jpeg)])
    }

    /// Stored blobs, less what only people need.
    pub fn for_comparing(stored: Blobs) -> Blobs {
        stored.only(|kind| kind == BlobKind::LIKENESS)
    }

    /// Whether two items both have thumbnails, whose pixels say that they are one picture.
    pub fn are_copies(stored: &Blobs, other: &Blobs) -> bool {
        likeness(stored).zip(likeness(other)).is_some_and(|(ours, theirs)| ours.agrees_with(theirs))
    }
}

fn likeness(stored: &Blobs) -> Option<&Likeness> {
    bytemuck::try_from_bytes(stored.get(BlobKind::LIKENESS)?).ok()
}
